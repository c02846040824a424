"""Palette detection and quantization for images of few colors, such as pixel art, where blending adds new colors."""

import numpy as np

from synth.imaging.arrays import ImageArray, Mask, get_white_level, has_alpha
from synth.runtime.types import Float32Array

_MAX_COLOR_COUNT = 256
_MAX_GRAY_COUNT = 16  # lower, because every 8-bit grayscale photo has at most 256 levels
_TRANSPARENT_COLOR_WEIGHT = 0.1
_SAMPLE_PIXEL_COUNT = 4096
_MAX_CHUNK_ELEMENTS = 2**20


def find_palette(image: ImageArray, hole_mask: Mask | None = None) -> ImageArray | None:
    """Return the `(n, C)` unique colors of an `(H, W, C)` image outside `hole_mask`.

    Return None if there are none, if any is not finite, or if there are more than 256 (16 for a gray image).
    """
    strides = (1 + int((image.shape[0] * image.shape[1] / _SAMPLE_PIXEL_COUNT) ** 0.5), 1)
    for stride in strides:  # a subsample rejects a photo early
        sample = image[::stride, ::stride]
        colors = _find_unique_colors(
            sample.reshape(-1, sample.shape[2]) if hole_mask is None else sample[~hole_mask[::stride, ::stride]]
        )
        is_gray = colors.shape[1] < 3 or bool((colors[:, :3] == colors[:, :1]).all())
        if len(colors) > (_MAX_GRAY_COUNT if is_gray else _MAX_COLOR_COUNT):
            return None
    return colors if len(colors) and np.isfinite(colors).all() else None


def quantize_to_palette(values: ImageArray, palette: ImageArray) -> ImageArray:
    """Return the nearest `palette` color for each of the `(n, C)` `values`."""
    _, first_indices, inverse_indices = np.unique(_view_rows_as_void(values), return_index=True, return_inverse=True)
    chunks = np.array_split(
        _weight_by_alpha(values[first_indices]), 1 + len(first_indices) * palette.size // _MAX_CHUNK_ELEMENTS
    )
    nearest = [((chunk[:, None] - _weight_by_alpha(palette)) ** 2).sum(axis=2).argmin(axis=1) for chunk in chunks]
    return palette.take(np.concatenate(nearest)[inverse_indices], axis=0)


def _weight_by_alpha(colors: ImageArray) -> Float32Array:
    """Return `colors` as float32, with the color channels scaled by opacity plus `_TRANSPARENT_COLOR_WEIGHT`."""
    weighted = colors.astype(np.float32)
    if has_alpha(colors[None]):
        weighted[:, :-1] *= _TRANSPARENT_COLOR_WEIGHT + weighted[:, -1:] / get_white_level(colors)
    return weighted


def _find_unique_colors(colors: ImageArray) -> ImageArray:
    """Return the unique rows. Runs, which are long in palette images, are collapsed before sorting."""
    items = _view_rows_as_void(colors)
    run_start_mask = np.ones(len(items), bool)
    run_start_mask[1:] = items[1:] != items[:-1]
    return np.unique(items[run_start_mask]).view(colors.dtype).reshape(-1, colors.shape[1])


def _view_rows_as_void(colors: ImageArray) -> ImageArray:
    """View each row as one opaque scalar, so that rows can be compared and sorted."""
    return np.ascontiguousarray(colors).view(f"V{colors.shape[1] * colors.itemsize}")[:, 0]
