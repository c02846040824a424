"""Detection, reorientation and renormalization of tangent-space normal maps."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from synth.imaging.arrays import ImageArray, ImageLike, Mask, as_image_array, get_white_level, has_alpha
from synth.materials.naming import NormalConvention, is_packed_name, parse_map_role, parse_normal_convention
from synth.runtime.errors import InputError
from synth.runtime.validation import check_choice

MIRROR_BIT = 4  # an orientation is a horizontal flip if this bit is set, then 0 to 3 counterclockwise rotations
_MAX_SAMPLES_PER_AXIS = 128
_CONVENTION_CROP_SIZE_PX = 512  # the top-left crop from which the convention is detected
_UNIT_TOLERANCE = 0.12  # JPEG and downscaling leave normals this far from unit length
_MIN_MEDIAN_Z = 0.3
_MAX_NORMAL_LENGTH = 1.5  # longer vectors are the black or white padding around atlas islands
_MIN_DIRECTX_CORRELATION = 0.1


@dataclass(frozen=True)
class NormalMap:
    """Marks an image as a tangent-space normal map.

    The vectors are then rotated with the image, and renormalized after interpolation or blending.

    Parameters
    ----------
    pixels : (H, W, 3) or (H, W, 4) array, or Pillow image
        X, Y and Z in red, green and blue. Floats may run from 0 to 1 or from -1 to 1. A map that is packed in another
        way is copied as raw values, and cannot be mirrored or rotated. An alpha channel that is mostly between 0 and
        opaque is data, such as roughness, and not transparency.
    convention : {"opengl", "directx"}, optional
        Green points up in OpenGL, and down in DirectX. By default it is detected from the slopes, with OpenGL as
        the fallback.

    Examples
    --------
    >>> import synth
    >>> tilted_right = np.full((32, 32, 3), (204, 128, 230), np.uint8)
    >>> grown = synth.grow(synth.NormalMap(tilted_right), mirror=True)
    >>> mirrored = grown.source_map.orientation == 4
    >>> np.array_equal(grown.image[..., 0], np.where(mirrored, 255 - 204, 204))
    True
    """

    pixels: ImageLike
    convention: NormalConvention | None = None


@dataclass(frozen=True)
class TextureMap:
    """A validated map of a material. `convention` is None unless it is a normal map."""

    image: ImageArray
    convention: NormalConvention | None = None
    zero_level: float = 0  # the stored value of a zero component
    invalid_normals_name: str | None = None  # for error messages; set if a normal map's RGB is not unit vectors
    packed: bool = False  # the alpha channel is a scalar map, not transparency
    display_range: tuple[float, float] | None = None  # black and white, for samples that have no white level

    def split_channels(self) -> list[TextureMap]:
        """Split a packed map into a color map and an alpha map. Any other map is returned as the only item."""
        if not self.packed:
            return [self]
        return [replace(self, image=self.image[..., :-1], packed=False), TextureMap(self.image[..., -1:])]

    def reorient_normals(self, values: ImageArray, orientation: int) -> ImageArray:
        """Mirror and rotate the vectors in `values`, `(..., C)` pixels of this map, to match `orientation`.

        Returns `values` unchanged if this is not a normal map. Raises `InputError` if its normals are invalid.
        """
        if not (self.convention and orientation):
            return values
        self._check_unit_normals("mirror or rotate")

        def negate_component(component: ImageArray) -> Any:
            return values.dtype.type(2 * self.zero_level) - component

        x, y = negate_component(values[..., 0]) if orientation & MIRROR_BIT else values[..., 0], values[..., 1]
        for _ in range(orientation % 4):
            x, y = (negate_component(y), x) if self.convention == "opengl" else (y, negate_component(x))
        return np.concatenate([x[..., None], y[..., None], values[..., 2:]], axis=-1)

    def renormalize(self, values: ImageArray) -> ImageArray:
        """Rescale the normals in `values`, `(..., C)` pixels in this map's dtype and encoding, to unit length.

        Returns `values` unchanged unless this is a valid normal map. Vectors beyond `_MAX_NORMAL_LENGTH` are preserved.
        """
        if not self.convention or self.invalid_normals_name:
            return values
        radius = get_white_level(self.image) - self.zero_level
        vectors = (values[..., :3].astype(np.float32) - self.zero_level) / radius
        vectors[..., 2] += np.float32(1e-12)  # opposite vectors may cancel
        lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
        encoded = vectors / np.where(lengths < _MAX_NORMAL_LENGTH, lengths, 1) * radius + self.zero_level
        result = values.copy()
        result[..., :3] = encoded if values.dtype.kind == "f" else encoded.round()
        return result

    def match_encoding(self, other: TextureMap) -> TextureMap:
        """Convert this normal map to the convention and value range of `other`, so that the two can be mixed.

        Returns `self` unless both are normal maps. Raises `InputError` if exactly one has invalid normals.
        """
        if not (self.convention and other.convention) or (self.invalid_normals_name and other.invalid_normals_name):
            return self
        for texture_map in (self, other):
            texture_map._check_unit_normals("mix other normals with")
        if (self.convention, self.zero_level) == (other.convention, other.zero_level):
            return self
        image = self.image.copy()
        if self.convention != other.convention:
            image[..., 1] = image.dtype.type(2 * self.zero_level) - image[..., 1]
        if self.zero_level != other.zero_level:  # floats from 0 to 1, and from -1 to 1
            image[..., :3] = (image[..., :3] - self.zero_level) * (1 - other.zero_level) / (
                1 - self.zero_level
            ) + other.zero_level
        return replace(other, image=image)

    def _check_unit_normals(self, operation: str) -> None:
        """Raise `InputError` if this normal map's RGB is not unit vectors. `operation` is for the message."""
        if self.invalid_normals_name:
            raise InputError(
                f"cannot {operation} {self.invalid_normals_name}: it is named or declared a normal map, "
                "but its RGB values are not outward-facing unit vectors"
            )


def orient_image(image: ImageArray, orientation: int, axes: tuple[int, int] = (0, 1)) -> ImageArray:
    """Return a view of `image`, mirrored and rotated in `axes` according to `orientation`."""
    return np.rot90(np.flip(image, axes[1]) if orientation & MIRROR_BIT else image, orientation % 4, axes)


def as_texture_map(source: ImageLike | NormalMap | TextureMap, name: str) -> TextureMap:
    """Validate `source` and convert it to a `TextureMap`. `name` identifies it in error messages.

    The result is a normal map if `source` is a `NormalMap`, or a Pillow image whose file is named as one.
    """
    if isinstance(source, TextureMap):
        return source
    if not isinstance(source, NormalMap):
        path = Path(os.fsdecode(getattr(source, "filename", "")))
        image = as_image_array(source, name)
        is_normal_map = is_normal_map_role(parse_map_role(path), image)
        texture_map = (
            as_texture_map(NormalMap(image, parse_normal_convention(path)), name)
            if is_normal_map
            else TextureMap(image)
        )
        return replace(texture_map, packed=True) if is_packed_file(path, image) else texture_map
    check_choice(source.convention, f"the convention of {name}", ("opengl", "directx", None))
    image = as_image_array(source.pixels, name)
    zero_level, vectors = _sample_vectors(image)
    if not _are_normals(vectors):
        return TextureMap(image, source.convention or "opengl", zero_level, invalid_normals_name=name)
    # A cutout or an erased hole has mostly transparent or opaque pixels.
    packed = has_alpha(image) and bool(np.isin(image[::4, ::4, -1], (0, get_white_level(image))).mean() < 1 / 2)
    return TextureMap(image, source.convention or _detect_convention(image), zero_level, packed=packed)


def is_packed_file(path: Path, image: ImageArray) -> bool:
    """Return whether the file name marks the alpha channel as data. A fully opaque channel holds no data."""
    return has_alpha(image) and is_packed_name(path) and bool(image[..., -1].min() < get_white_level(image))


def is_normal_map_role(role: str | None, image: ImageArray) -> bool:
    """Return whether a map holds normals. For a bump map (normals in Unity) or a packed map, `image` decides."""
    return role == "normal" or (role in ("bump", "packed") and is_likely_normal_map(image))


def has_unit_normals(image: ImageArray) -> bool:
    """Return whether the pixels decode to outward-facing unit vectors."""
    return _are_normals(_sample_vectors(image)[1])


def is_likely_normal_map(image: ImageArray) -> bool:
    """Return whether `image` could be the normals of a level surface. Not conclusive: blue cloth passes too."""
    _, vectors = _sample_vectors(image)
    x, y, z = vectors.mean(axis=0)
    return _are_normals(vectors) and bool(4 * max(abs(x), abs(y)) < z)


def renormalize_normals(image: ImageArray, hole_mask: Mask) -> None:
    """Rescale the normals of `image` within `hole_mask` to unit length, in place. Other packings are unchanged."""
    texture_map = as_texture_map(NormalMap(image, "opengl"), "the normal map")
    image[hole_mask] = texture_map.renormalize(image[hole_mask])


def _sample_vectors(image: ImageArray) -> tuple[float, ImageArray]:
    """Return the stored value of a zero component, and an `(N, 3)` sample of the decoded vectors."""
    zero_level = get_white_level(image) / 2
    if np.atleast_3d(image).shape[2] not in (3, 4):
        return zero_level, np.zeros((1, 3))
    y_stride, x_stride = (1 + size // _MAX_SAMPLES_PER_AXIS for size in image.shape[:2])
    sample = np.nan_to_num(image[::y_stride, ::x_stride, :3].astype(np.float32)).clip(-1e6, 1e6).reshape(-1, 3)
    vectors = sample / zero_level - 1
    if image.dtype.kind == "f" and _compute_length_error(sample) < _compute_length_error(vectors):
        return 0, sample  # signed encoding, from -1 to 1
    return zero_level, vectors


def _are_normals(vectors: ImageArray) -> bool:
    """Return whether most `vectors` are unit length and face outward.

    This is false for two-channel, swizzled and object-space maps.
    """
    return _compute_length_error(vectors) < _UNIT_TOLERANCE and bool(np.median(vectors[:, 2]) > _MIN_MEDIAN_Z)


def _compute_length_error(vectors: ImageArray) -> float:
    """Return the median absolute deviation of the vector lengths from 1."""
    return float(np.median(np.abs(np.linalg.norm(vectors, axis=1) - 1)))


def _detect_convention(image: ImageArray) -> NormalConvention:
    """Detect the sign of green from integrability: the mixed partial derivatives of a height field are equal."""
    crop = np.nan_to_num(image[:_CONVENTION_CROP_SIZE_PX, :_CONVENTION_CROP_SIZE_PX, :2].astype(np.float64))
    red_dy, green_dx = np.diff(crop[..., 0], axis=0), np.diff(crop[..., 1], axis=1)
    red_dy, green_dx = red_dy[:, 1:] + red_dy[:, :-1], green_dx[1:] + green_dx[:-1]
    scale = np.sqrt((red_dy**2).sum() * (green_dx**2).sum())
    return "directx" if (red_dy * green_dx).sum() > _MIN_DIRECTX_CORRELATION * scale else "opengl"
