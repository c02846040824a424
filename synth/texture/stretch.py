"""Linear resampling of an example, to fit an integer number of periods in a tile or a cutout in a strip."""

from dataclasses import dataclass, replace

import numpy as np

from synth.imaging.arrays import PIXELS_PER_STRIP, ImageArray, Mask, has_alpha
from synth.imaging.casting import compute_headroom_divisor, saturate_cast
from synth.imaging.discrete_images import can_interpolate
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import interpolate_at
from synth.imaging.morphology import dilate
from synth.materials.normal_maps import TextureMap
from synth.runtime.limits import check_image_size
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Float64Array
from synth.texture.indexing import Shape

_LANCZOS_RADIUS = 3
_MIN_ROWS_PER_STRIP = 128
_MIN_ALPHA = 1e-9  # preserves color in fully transparent regions
_MAX_UNFILTERED_DOWNSCALE = 1.25  # a stronger downscale needs an anti-aliasing blur


@dataclass(frozen=True, eq=False)
class Stretch:
    """A linear transform about the example's center, followed by a centered crop to `shape`."""

    matrix: Float64Array
    """`(2, 2)`: maps a (dy, dx) in the example to one in the stretched example."""
    example_shape: Shape
    shape: Shape
    """The shape of the stretched example."""
    interpolates: bool
    """If False, nearest-neighbor sampling is used."""

    @classmethod
    def from_matrix(cls, matrix: Float64Array, example_shape: Shape, interpolates: bool) -> Stretch | None:
        """Create a stretch cropped to the largest axis-aligned rectangle inside the example, or None if it is empty."""
        extents = np.abs(np.linalg.inv(matrix))
        height, width = np.floor(np.linalg.solve(extents, example_shape) + 1e-6).astype(int).tolist()
        if min(height, width) < 1:
            return None
        check_image_size(height, width, "the stretched example")
        return cls(matrix, example_shape, (height, width), interpolates)

    def is_within_example(self) -> bool:
        """Return whether the crop lies within the example, as it does for any result of `from_matrix`."""
        if not np.isfinite(self.matrix).all() or abs(np.linalg.det(self.matrix)) < 1e-12:
            return False
        return bool((np.abs(np.linalg.inv(self.matrix)) @ self.shape <= np.add(self.example_shape, 1)).all())

    def format_summary(self) -> str:
        """Describe the stretch, for example `stretched by +2.1% horizontally and -1.3% vertically`."""
        (y_factor, y_shear), (x_shear, x_factor) = self.matrix
        shear_degrees = np.degrees(np.arctan(max(abs(y_shear), abs(x_shear))))
        summary = (
            f"stretched by {round(x_factor - 1, 3) + 0:+.1%} horizontally "
            f"and {round(y_factor - 1, 3) + 0:+.1%} vertically"
        )
        return f"{summary}, and slanted by {shear_degrees:.1f} degrees" if shear_degrees >= 0.05 else summary

    def to_example_coords(self, y: ImageArray, x: ImageArray, scale: int = 1) -> tuple[ImageArray, ...]:
        """Map pixels (`y`, `x`) of the stretched example to the nearest row and column of the original.

        Both are in a map whose size is `scale` times the example's.
        """
        points = zip(self._compute_source_points(y, x, scale), self.example_shape, strict=True)
        return tuple(coords.astype(np.intp).clip(0, size * scale - 1) for coords, size in points)

    def warp_map(self, texture_map: TextureMap) -> TextureMap:
        """Stretch `texture_map`, whose size may be an integer multiple of the example's."""
        if texture_map.packed:
            return replace(
                texture_map, image=np.dstack([self.warp_map(part).image for part in texture_map.split_channels()])
            )
        image, scale = np.atleast_3d(texture_map.image), len(texture_map.image) // self.example_shape[0]
        result = np.empty((self.shape[0] * scale, self.shape[1] * scale, image.shape[2]), image.dtype)
        interpolates = self.interpolates and can_interpolate(image)
        limits = float(np.nanmin(image)), float(np.nanmax(image))
        is_cutout = has_alpha(image) and image[..., -1].min() == 0
        divisor = compute_headroom_divisor(image)
        scaled = image if divisor == 1 else image / divisor

        def warp_rows(top: int, bottom: int) -> None:
            y, x = np.ogrid[top:bottom, : result.shape[1]]
            if not interpolates:
                result[top:bottom] = image[self.to_example_coords(y, x, scale)]
                return
            values = self._resample(scaled, self._compute_source_points(y, x, scale), is_cutout)
            values = (values if divisor == 1 else values * np.float64(divisor)).clip(*limits)
            result[top:bottom] = texture_map.renormalize(saturate_cast(values, image.dtype))

        parallel_map_ranges(warp_rows, len(result), max(_MIN_ROWS_PER_STRIP, PIXELS_PER_STRIP // result.shape[1]))
        return replace(texture_map, image=result.reshape(result.shape[:2] + texture_map.image.shape[2:]))

    def warp_mask(self, source_mask: Mask) -> Mask:
        """Return the stretched pixels whose interpolation footprint is inside `source_mask`.

        Falls back to nearest-neighbor sampling of the mask if there are none.
        """
        if source_mask.all():
            return np.ones(self.shape, bool)
        source_coords = self.to_example_coords(np.arange(self.shape[0])[:, None], np.arange(self.shape[1]))
        eroded_mask: Mask = ~dilate(~source_mask, 2 * _LANCZOS_RADIUS - 1)[source_coords]
        return eroded_mask if eroded_mask.any() else source_mask[source_coords]

    def _compute_source_points(self, y: ImageArray, x: ImageArray, scale: int) -> list[Float32Array]:
        """Map stretched pixels to continuous [y, x] in the example, with pixel centers at half-integers."""
        y, x = y + 0.5 - self.shape[0] * scale / 2, x + 0.5 - self.shape[1] * scale / 2
        rows = zip(np.linalg.inv(self.matrix), self.example_shape, strict=True)
        return [
            np.add(y_factor * y, x_factor * x + size * scale / 2, dtype=np.float32)
            for (y_factor, x_factor), size in rows
        ]

    def _resample(self, image: ImageArray, points: list[Float32Array], is_cutout: bool) -> Float32Array:
        """Interpolate `image` at `points`, with anti-aliasing, and with premultiplied alpha if `is_cutout` is set."""
        ys, xs = points
        downscale_factor = 1 / np.linalg.svd(self.matrix, compute_uv=False).min()
        margin = _LANCZOS_RADIUS + 1 + int(downscale_factor)
        top = max(int(ys.min()) - margin, 0)
        values = np.nan_to_num(image[top : int(ys.max()) + margin + 1].astype(np.float32), posinf=0, neginf=0)
        if is_cutout:  # premultiply, so that the color of transparent pixels does not bleed
            values[..., -1] += _MIN_ALPHA
            values[..., :-1] *= values[..., -1:]
        values = (
            gaussian_blur(values, 0.4 * downscale_factor) if downscale_factor > _MAX_UNFILTERED_DOWNSCALE else values
        )
        # Lanczos would cause ringing in transparent regions.
        values = interpolate_at(values, np.stack([xs, ys - top], axis=-1) - 0.5, 1 if is_cutout else _LANCZOS_RADIUS)
        if is_cutout:
            values[..., :-1] /= values[..., -1:]
            values[..., -1] *= values[..., -1] > 2 * _MIN_ALPHA
        return values
