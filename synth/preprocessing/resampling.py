"""Resampling of a photo, its maps and its masks into a rectified view."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from synth.geometry.points import sample_nearest
from synth.geometry.rectification.cropping import RectifyingTransform
from synth.imaging.arrays import ImageArray, ImageLike, Mask, has_alpha
from synth.imaging.casting import compute_headroom_divisor, saturate_cast
from synth.imaging.discrete_images import can_interpolate
from synth.imaging.interpolation import interpolate_at
from synth.materials.normal_maps import NormalMap, TextureMap, as_texture_map
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size
from synth.runtime.threads import parallel_map
from synth.runtime.types import Float32Array, Float64Array, IndexArray

_TILE_SIZE_PX = 256  # the view is resampled in square tiles of this size
_LANCZOS_RADIUS = 3
_JACOBIAN_STEP_PX = 4  # finite difference step


@dataclass(frozen=True, eq=False)
class View:
    """A rectified view of a photo, returned by `find_view`, that also applies to the photo's maps and masks.

    Attributes
    ----------
    shape : (height, width)
    corners : (4, 2) array
        The `(x, y)` in the photo of the view's corner pixels, clockwise from the top left.
    is_whole : bool
        Whether the view is the identity transform.
    measured : bool
        False if part of the perspective was assumed to be zero: the photo has lines in one direction only, or has no
        clear lines or pattern and only appears fronto-parallel.
    """

    frame: RectifyingTransform
    photo_shape: tuple[int, int]
    measured: bool = True

    def __post_init__(self) -> None:
        check_image_size(*self.shape, "the straightened image")

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape

    @property
    def corners(self) -> Float64Array:
        coords = self.frame.compute_source_coords(*((0, size - 1) for size in self.shape))
        return coords[(0, 0, 1, 1), (0, 1, 1, 0)].astype(np.float64)

    @property
    def is_whole(self) -> bool:
        return self.shape == self.photo_shape and np.allclose(
            self.frame.view_to_image / self.frame.view_to_image[2, 2], np.eye(3)
        )

    def apply(self, picture: ImageLike | NormalMap | TextureMap) -> ImageArray:
        """Rectify `picture`, which has the photo's size, to an array of `shape` with the same channels and dtype.

        Normals are rotated with the image. Labels and binary alpha are not interpolated.
        """
        texture_map = as_texture_map(picture, "the picture")
        self._check_photo_size(texture_map.image)
        if texture_map.packed:
            return np.dstack([self.apply(part) for part in texture_map.split_channels()])
        if self.is_whole:
            return texture_map.image.copy()
        if texture_map.invalid_normals_name:
            raise InputError(
                f"cannot straighten {texture_map.invalid_normals_name}: its RGB values are not unit vectors"
            )
        return self._resample(texture_map, nearest=not (texture_map.convention or can_interpolate(texture_map.image)))

    def apply_mask(self, mask: ImageLike) -> Mask:
        """Return a boolean array of `shape` that is True wherever the interpolation footprint touches `mask`."""
        from synth.imaging.masks import as_mask
        from synth.imaging.morphology import dilate

        bool_mask = as_mask(mask, self.photo_shape, "the mask")
        return (
            bool_mask
            if self.is_whole
            else self._resample(TextureMap(dilate(bool_mask, 2 * _LANCZOS_RADIUS).view(np.uint8)), True) > 0
        )

    def _check_photo_size(self, image: ImageArray) -> None:
        """Raise `InputError` unless the height and width of `image` equal `photo_shape`."""
        if image.shape[:2] != self.photo_shape:
            sizes = ["{1}x{0}".format(*shape) for shape in (image.shape, self.photo_shape)]
            raise InputError(f"the image is {sizes[0]} but the view's photo is {sizes[1]}; they must be the same size")

    def _resample(self, texture_map: TextureMap, nearest: bool) -> ImageArray:
        """Resample `texture_map` into the view, by nearest neighbor if `nearest` is set and else by Lanczos."""
        source = np.atleast_3d(texture_map.image)
        result = np.empty((*self.shape, source.shape[2]), source.dtype)

        def resample_tile(start: tuple[int, int]) -> None:
            tile = result[start[0] : start[0] + _TILE_SIZE_PX, start[1] : start[1] + _TILE_SIZE_PX]
            rows, columns = start[0] + np.arange(len(tile)), start[1] + np.arange(tile.shape[1])
            crop, points = _crop_to_footprint(source, self.frame.compute_source_coords(rows, columns))
            if nearest:
                tile[:] = sample_nearest(crop, points.clip(0, (crop.shape[1] - 1, len(crop) - 1)))
                return
            divisor = compute_headroom_divisor(crop)
            values = _interpolate_lanczos(crop if divisor == 1 else crop / divisor, points)
            if texture_map.convention:
                self._rotate_normals(values, texture_map, rows, columns)
            values = values if source.dtype.kind == "f" else np.floor(values + 0.5)
            with np.errstate(over="ignore"):
                tile[:] = saturate_cast(values if divisor == 1 else values * np.float64(divisor), source.dtype)
            if texture_map.convention:
                tile[:] = texture_map.renormalize(tile)

        parallel_map(
            resample_tile, product(range(0, self.shape[0], _TILE_SIZE_PX), range(0, self.shape[1], _TILE_SIZE_PX))
        )
        return result.reshape(self.shape + texture_map.image.shape[2:])

    def _rotate_normals(
        self, values: Float32Array, texture_map: TextureMap, rows: IndexArray, columns: IndexArray
    ) -> None:
        """Rotate the normals in `values` in place, preserving their tilt and keeping them perpendicular to edges."""
        y_sign = -1 if texture_map.convention == "opengl" else 1
        x, y = values[..., 0] - texture_map.zero_level, y_sign * (values[..., 1] - texture_map.zero_level)
        source_coords = self.frame.compute_source_coords(rows, columns)
        jacobian = (
            self.frame.compute_source_coords(rows, columns + _JACOBIAN_STEP_PX) - source_coords,
            self.frame.compute_source_coords(rows + _JACOBIAN_STEP_PX, columns) - source_coords,
        )
        rotated_x, rotated_y = (x * derivative[..., 0] + y * derivative[..., 1] for derivative in jacobian)
        scale = np.hypot(x, y) / (np.hypot(rotated_x, rotated_y) + 1e-30)
        values[..., 0], values[..., 1] = (
            rotated_x * scale + texture_map.zero_level,
            y_sign * rotated_y * scale + texture_map.zero_level,
        )


def _crop_to_footprint(source: ImageArray, points: Float32Array) -> tuple[ImageArray, Float32Array]:
    """Crop `source` to the interpolation footprint of `(h, w, 2)` `points`. Return the crop and the points in it."""
    left, top = (max(int(coord) - _LANCZOS_RADIUS, 0) for coord in points.min(axis=(0, 1)))
    right, bottom = (int(coord) + _LANCZOS_RADIUS + 2 for coord in points.max(axis=(0, 1)))
    return source[top:bottom, left:right], points - np.array((left, top), np.float32)


def _interpolate_lanczos(crop: ImageArray, points: Float32Array) -> Float32Array:
    """Interpolate `crop` without bleeding the color of transparent pixels. Floats are clipped to the crop's range."""
    values = interpolate_at(crop, points, _LANCZOS_RADIUS)
    if has_alpha(crop) and (transparent_mask := crop[..., -1] == 0).any():
        premultiplied = interpolate_at(
            np.dstack([np.where(transparent_mask[..., None], 0, crop), ~transparent_mask]), points
        )
        boundary_mask = (interpolate_at(transparent_mask, points, _LANCZOS_RADIUS) != 0) & (premultiplied[..., -1] > 0)
        values[boundary_mask] = premultiplied[boundary_mask, :-1] / premultiplied[boundary_mask, -1:]
        values[..., -1] = premultiplied[..., -2]
    if crop.dtype.kind == "f":  # ringing next to a highlight would produce negative values
        np.clip(values, np.fmin.reduce(crop, (0, 1)), np.fmax.reduce(crop, (0, 1)), out=values)
    return values
