"""Separable Gaussian blur. `scipy.ndimage` is several times slower and takes 0.3 s to import."""

from functools import cache

import numpy as np

from synth.imaging.arrays import ImageArray
from synth.imaging.pyramid import as_float32_hwc
from synth.runtime.jit import kernel
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

_TRUNCATE_SIGMAS = 2.5  # the filter radius, in standard deviations
_MULTIPLICATIONS_PER_TASK = 2**23  # about a millisecond


def gaussian_blur(image: ImageArray, sigma: float) -> Float32Array:
    """Blur an `(H, W)` or `(H, W, C)` image with edge replication. Return float32 of the same shape."""
    image_hwc = as_float32_hwc(image)
    taps, rows, channel_count = _make_gaussian_taps(sigma), image_hwc.reshape(len(image_hwc), -1), image_hwc.shape[2]
    blurred = np.zeros_like(rows)

    def blur_rows(start: int, stop: int) -> None:
        padded = np.empty(rows.shape[1] + (len(taps) - 1) * channel_count, np.float32)
        _convolve_separable(rows, channel_count, taps, padded, blurred, start, stop)

    parallel_map_ranges(blur_rows, len(rows), 1 + _MULTIPLICATIONS_PER_TASK // (rows.shape[1] * len(taps)))
    return blurred.reshape(image.shape)


@cache
def _make_gaussian_taps(sigma: float) -> Float32Array:
    radius = int(np.ceil(_TRUNCATE_SIGMAS * sigma))
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.array(taps / taps.sum(), np.float32)


@kernel
def _convolve_separable(
    rows: Float32Array,
    channel_count: int,
    taps: Float32Array,
    padded: Float32Array,
    blurred: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Convolve rows `start:stop` with `taps` vertically, then horizontally, and add the result to `blurred`.

    `rows` and `blurred` are `(H, W * channel_count)`. `padded` is scratch space for one row and its margins.
    """
    height, length = rows.shape
    radius = len(taps) // 2
    margin = radius * channel_count
    interior = padded[margin:]
    for y in range(start, stop):
        for i in range(length):
            interior[i] = 0
        for tap in range(len(taps)):
            row, weight = rows[min(max(y + tap - radius, 0), height - 1)], taps[tap]
            for i in range(length):
                interior[i] += weight * row[i]
        for i in range(margin):
            padded[i], interior[length + i] = (
                interior[i % channel_count],
                interior[length - channel_count + i % channel_count],
            )
        out = blurred[y]
        for tap in range(len(taps)):
            row, weight = padded[tap * channel_count :], taps[tap]
            for i in range(length):
                out[i] += weight * row[i]
