"""Rescaling by integer factors, for float32 images of shape `(H, W)` or `(H, W, C)`."""

import numpy as np

from synth.imaging.arrays import ImageArray
from synth.runtime.jit import kernel
from synth.runtime.simd import load, splat, store
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

_VALUES_PER_TASK = 2**20  # about 1 ms: amortizes thread dispatch without delaying Ctrl-C


def as_float32_hwc(image: ImageArray) -> Float32Array:
    """Return `image` as contiguous, writable float32 `(H, W, C)`, the only layout that kernels are compiled for."""
    return np.require(image[..., None] if image.ndim == 2 else image, np.float32, ("C", "W"))


def downscale_local_mean(image: ImageArray, factor: int = 2, out: Float32Array | None = None) -> Float32Array:
    """Return the mean of each `factor` x `factor` block. Sizes round up; partial blocks replicate the edge.

    `out` is an optional contiguous `(h, w, C)` output array.
    """
    fine = as_float32_hwc(image)
    height, width, channel_count = fine.shape
    coarse = np.empty((-(-height // factor), -(-width // factor), channel_count), np.float32) if out is None else out
    rows_per_task = 1 + _VALUES_PER_TASK // (width * channel_count * factor)
    parallel_map_ranges(
        lambda start, stop: _downscale_rows(fine, factor, coarse, start, stop), len(coarse), rows_per_task
    )
    return coarse[..., 0] if image.ndim == 2 else coarse


def upsample_2x(image: ImageArray, shape: tuple[int, ...], origin: tuple[int, int] = (0, 0)) -> Float32Array:
    """Upsample `image` bilinearly by 2, and return the window of `shape` whose top-left (y, x) is `origin`."""
    coarse = as_float32_hwc(image)
    fine = np.empty((shape[0], shape[1], coarse.shape[2]), np.float32)
    rows_per_task = 1 + _VALUES_PER_TASK // fine[0].size
    parallel_map_ranges(
        lambda start, stop: _upsample_rows(coarse, *origin, fine, start, stop), len(fine), rows_per_task
    )
    return fine[..., 0] if image.ndim == 2 else fine


@kernel
def _downscale_rows(fine: Float32Array, factor: int, coarse: Float32Array, start: int, stop: int) -> None:
    """Fill rows `start:stop` of `coarse` with the block means of `fine`."""
    height, width, channel_count = fine.shape
    weight = np.float32(1 / (factor * factor))
    for y in range(start, stop):
        if channel_count == 4 and factor == 2:  # fast path for the inpainting pyramid
            upper, lower = 2 * y * width, min(2 * y + 1, height - 1) * width
            for x in range(coarse.shape[1]):
                right = min(2 * x + 1, width - 1)
                block = load(fine, 4 * (upper + 2 * x), 4) + load(fine, 4 * (upper + right), 4)
                block += load(fine, 4 * (lower + 2 * x), 4) + load(fine, 4 * (lower + right), 4)
                store(coarse, 4 * (y * coarse.shape[1] + x), block * splat(weight, 4))
            continue
        for x in range(coarse.shape[1]):
            for channel in range(channel_count):
                total = np.float32(0)
                for row in range(y * factor, (y + 1) * factor):
                    for column in range(x * factor, (x + 1) * factor):
                        total += fine[np.uintp(min(row, height - 1)), np.uintp(min(column, width - 1)), channel]
                coarse[y, x, channel] = total * weight


@kernel
def _upsample_rows(coarse: Float32Array, top: int, left: int, fine: Float32Array, start: int, stop: int) -> None:
    """Fill rows `start:stop` of `fine` from `coarse` by bilinear interpolation, offset by (`top`, `left`)."""
    height, width, channel_count = coarse.shape
    for y in range(start, stop):
        near_y = np.uintp(min(max((y + top) >> 1, 0), height - 1))
        far_y = np.uintp(min(max(((y + top) >> 1) + 2 * ((y + top) & 1) - 1, 0), height - 1))
        for x in range(fine.shape[1]):
            near_x = np.uintp(min(max((x + left) >> 1, 0), width - 1))
            far_x = np.uintp(min(max(((x + left) >> 1) + 2 * ((x + left) & 1) - 1, 0), width - 1))
            for channel in range(channel_count):
                near = 0.75 * coarse[near_y, near_x, channel] + 0.25 * coarse[near_y, far_x, channel]
                far = 0.75 * coarse[far_y, near_x, channel] + 0.25 * coarse[far_y, far_x, channel]
                fine[y, x, channel] = 0.75 * near + 0.25 * far
