"""The query for source retrieval: a downscaled sRGB copy of the photo with the hole masked out."""

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.color import compute_luma, to_display
from synth.imaging.interpolation import limit_shape, resize_uint8
from synth.imaging.poisson import solve_laplace
from synth.runtime.types import Float32Array

_MAX_QUERY_SIZE_PX = 640  # the largest size that any caller requests


class QueryImage:
    """A downscaled sRGB copy of a photo whose alpha is zero in the hole. `shape` is the original (H, W)."""

    def __init__(self, image: ImageArray, hole_mask: Mask, profile: bytes | None) -> None:
        self.shape = hole_mask.shape
        # The stride leaves at least four samples per output pixel.
        stride = max(1, min(max(hole_mask.shape) // (2 * _MAX_QUERY_SIZE_PX), min(hole_mask.shape)))
        sample_slices = np.s_[stride // 2 :: stride, stride // 2 :: stride]
        srgb = to_display(image[sample_slices], profile, keep_alpha=True)
        channels = [*np.moveaxis(srgb, 2, 0), np.uint8(255)][:4]
        rgba = np.stack([*channels[:3], channels[3] * ~hole_mask[sample_slices]], axis=2)
        # Resizing weights colors by alpha, so hole pixels contribute nothing.
        self._rgba = resize_uint8(rgba, limit_shape(hole_mask.shape, _MAX_QUERY_SIZE_PX))

    def resize_rgb(self, shape: tuple[int, int]) -> tuple[Float32Array, Float32Array]:
        """Return (H, W, 3) colors in [0, 255], interpolated over the hole, and each pixel's (H, W) known fraction."""
        colors, known_fraction = self._resize_with_alpha(shape)
        return solve_laplace(colors, known_fraction < 0.5, cycle_count=0), known_fraction

    def resize_gray(self, shape: tuple[int, int]) -> tuple[Float32Array, Float32Array]:
        """Return the same as `resize_rgb`, with (H, W) luma instead of colors."""
        colors, known_fraction = self._resize_with_alpha(shape)
        return solve_laplace(compute_luma(colors), known_fraction < 0.5, cycle_count=0), known_fraction

    def _resize_with_alpha(self, shape: tuple[int, int]) -> tuple[Float32Array, Float32Array]:
        """Return the resized colors in [0, 255] and the alpha in [0, 1]."""
        values = resize_uint8(self._rgba, shape).astype(np.float32)
        return values[..., :3], values[..., 3] / np.float32(255)
