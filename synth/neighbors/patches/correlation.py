"""Cross-correlation of a square window with an image, to find where the same detail recurs."""

import numpy as np

from synth.runtime.jit import kernel
from synth.runtime.simd import load, splat, store
from synth.runtime.types import Float32Array, IndexArray

_POSITIONS_PER_BLOCK = 64  # adjacent positions that are accumulated together


class Correlator:
    """Cross-correlates square windows of `window_size` pixels with a zero-padded (H, W) image."""

    def __init__(self, image: Float32Array, window_size: int) -> None:
        self._shape, self._window_size = image.shape, window_size
        self._padded = np.zeros(
            (image.shape[0] + window_size, image.shape[1] + window_size + _POSITIONS_PER_BLOCK), np.float32
        )
        self._padded[window_size // 2 :, window_size // 2 :][: image.shape[0], : image.shape[1]] = image

    def get_window(self, y: int, x: int) -> Float32Array:
        """Return the image window whose center pixel, at index `window_size // 2` on both axes, is (y, x)."""
        return self._padded[y : y + self._window_size, x : x + self._window_size]

    def correlate(self, window: Float32Array, rows: slice, columns: slice) -> Float32Array:
        """Return the correlation with `window` at each position in `rows` x `columns`. Zero taps are skipped."""
        y, x = np.nonzero(window)
        width = columns.stop - columns.start
        sums = np.empty((rows.stop - rows.start, -(-width // _POSITIONS_PER_BLOCK) * _POSITIONS_PER_BLOCK), np.float32)
        _correlate(self._padded, (y + rows.start) * self._padded.shape[1] + x + columns.start, window[y, x], sums)
        return sums[:, :width]


@kernel
def _correlate(image: Float32Array, offsets: IndexArray, values: Float32Array, sums: Float32Array) -> None:
    """Set `sums[y, x]` to the dot product of `values` with the pixels at flat `offsets` from (y, x)."""
    for y in range(len(sums)):
        for x in range(0, sums.shape[1], _POSITIONS_PER_BLOCK):
            a = b = c = d = splat(np.float32(0), 16)
            for tap in range(len(offsets)):
                flat_index, value = y * image.shape[1] + x + offsets[tap], splat(values[tap], 16)
                a, b = a + value * load(image, flat_index, 16), b + value * load(image, flat_index + 16, 16)
                c, d = c + value * load(image, flat_index + 32, 16), d + value * load(image, flat_index + 48, 16)
            flat_index = y * sums.shape[1] + x
            store(sums, flat_index, a)
            store(sums, flat_index + 16, b)
            store(sums, flat_index + 32, c)
            store(sums, flat_index + 48, d)
