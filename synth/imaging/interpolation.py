"""Resizing, weighted local means and subpixel interpolation of `(H, W)` or `(H, W, C)` images."""

from functools import cache

import numpy as np
from PIL import Image

from synth.imaging.arrays import ImageArray
from synth.imaging.filters import gaussian_blur
from synth.runtime.jit import kernel
from synth.runtime.simd import load, reduce_add, splat
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

Resampling = Image.Resampling

_PHASE_COUNT = 128  # subpixel positions per pixel in `interpolate_at`
_LANE_COUNT = 16  # SIMD width, and thus the maximum number of horizontal taps
_POINTS_PER_TASK = 2**15


def resize(image: ImageArray, shape: tuple[int, ...], resampling: Resampling = Resampling.HAMMING) -> Float32Array:
    """Resize `image` to the height and width in `shape`, as float32."""
    if image.shape[:2] == shape[:2]:
        return np.asarray(image, np.float32)
    if image.ndim == 3:
        return np.stack([resize(plane, shape, resampling) for plane in np.moveaxis(image, 2, 0)], axis=2)
    return _resize_with_pillow(np.asarray(image, np.float32), shape, resampling)


def resize_uint8(image: ImageArray, shape: tuple[int, ...], resampling: Resampling = Resampling.HAMMING) -> ImageArray:
    """Resize from uint8 to uint8, several times faster than `resize`. With 2 or 4 channels, the last is alpha."""
    return _resize_with_pillow(np.asarray(image, np.uint8), shape, resampling)


def _resize_with_pillow(image: ImageArray, shape: tuple[int, ...], resampling: Resampling) -> ImageArray:
    return np.array(Image.fromarray(image).resize((shape[1], shape[0]), resampling))


def scale_shape(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    """Return the height and width multiplied by `factor`, rounded, and at least 1."""
    return max(round(shape[0] * factor), 1), max(round(shape[1] * factor), 1)


def limit_shape(shape: tuple[int, ...], max_size_px: int) -> tuple[int, int]:
    """Return the height and width, scaled down if necessary so that neither exceeds `max_size_px`."""
    return scale_shape(shape, min(max_size_px / max(shape[:2]), 1))


def upscale_bilinear(
    image: ImageArray, factor: int, shape: tuple[int, ...], origin: tuple[int, int] = (0, 0)
) -> Float32Array:
    """Enlarge `image` by `factor`, and return the window of `shape` whose top-left (row, column) is `origin`."""
    if image.ndim == 3:
        return np.stack([upscale_bilinear(plane, factor, shape, origin) for plane in np.moveaxis(image, 2, 0)], axis=2)
    (top, left), (height, width) = origin, shape[:2]
    box = left / factor, top / factor, (left + width) / factor, (top + height) / factor
    return np.array(Image.fromarray(np.asarray(image, np.float32)).resize((width, height), Resampling.BILINEAR, box))


def compute_local_mean(image: ImageArray, weights: ImageArray, sigma: float) -> Float32Array:
    """Compute the Gaussian local mean of `image` with `(H, W)` pixel `weights` (normalized convolution)."""
    weights = weights[..., None] if image.ndim == 3 else weights
    return gaussian_blur(image * weights, sigma) / (gaussian_blur(weights, sigma) + np.float32(1e-6))


def interpolate_at(image: ImageArray, points: ImageArray, lanczos_radius: int = 1) -> Float32Array:
    """Sample `image` at `(..., 2)` `points` (x, y), with pixel centers at integers and the edges replicated.

    Interpolation is bilinear if `lanczos_radius` is 1, and Lanczos otherwise. The result has one value per point,
    followed by the channel axis of `image`, if any.
    """
    height, width = image.shape[:2]
    # Planar layout, with the edges replicated as far as a vector of taps can extend.
    planes = np.zeros((np.atleast_3d(image).shape[2], height, lanczos_radius + width + _LANE_COUNT), np.float32)
    planes[..., lanczos_radius:-_LANE_COUNT] = np.atleast_3d(image).transpose(2, 0, 1)
    planes[..., :lanczos_radius], planes[..., -_LANE_COUNT:] = (
        planes[..., lanczos_radius, None],
        planes[..., -_LANE_COUNT - 1, None],
    )
    tap_table = _make_tap_table(lanczos_radius)
    xs, ys = np.require(np.moveaxis(points, -1, 0), np.float32, ["C", "W"]).reshape(2, -1)
    values = np.empty((len(xs), len(planes)), np.float32)

    def interpolate_range(start: int, stop: int) -> None:
        _interpolate_points(planes, ys[start:stop], xs[start:stop], lanczos_radius, tap_table, values[start:stop])

    parallel_map_ranges(interpolate_range, len(xs), _POINTS_PER_TASK)
    return values.reshape(points.shape[:-1] + image.shape[2:])


@cache
def _make_tap_table(lanczos_radius: int) -> Float32Array:
    """Return the normalized filter taps of each subpixel phase, zero-padded to `(_PHASE_COUNT, _LANE_COUNT)`."""
    offsets = np.arange(1 - lanczos_radius, lanczos_radius + 1) - np.arange(_PHASE_COUNT)[:, None] / _PHASE_COUNT
    taps = 1 - abs(offsets) if lanczos_radius == 1 else np.sinc(offsets) * np.sinc(offsets / lanczos_radius)
    return np.pad(taps / taps.sum(axis=1, keepdims=True), ((0, 0), (0, _LANE_COUNT - 2 * lanczos_radius))).astype(
        np.float32
    )


@kernel
def _interpolate_points(
    planes: Float32Array,
    ys: Float32Array,
    xs: Float32Array,
    lanczos_radius: int,
    tap_table: Float32Array,
    values: Float32Array,
) -> None:
    """Interpolate the padded `(C, H, W)` `planes` at each point into the `(N, C)` array `values`."""
    channel_count, height, stride = planes.shape
    last_y, last_x = (height - 1) * _PHASE_COUNT, (stride - lanczos_radius - _LANE_COUNT - 1) * _PHASE_COUNT
    for point_index in range(len(ys)):
        y = min(max(int(ys[point_index] * _PHASE_COUNT + 0.5), 0), last_y)
        x = min(max(int(xs[point_index] * _PHASE_COUNT + 0.5), 0), last_x)
        x_taps = load(tap_table, x % _PHASE_COUNT * _LANE_COUNT, _LANE_COUNT)
        for channel in range(channel_count):
            column_sums = splat(np.float32(0), _LANE_COUNT)
            for tap in range(2 * lanczos_radius):
                row = channel * height + min(max(y // _PHASE_COUNT + 1 - lanczos_radius + tap, 0), height - 1)
                column_sums += load(planes, row * stride + x // _PHASE_COUNT + 1, _LANE_COUNT) * splat(
                    tap_table[y % _PHASE_COUNT, tap], _LANE_COUNT
                )
            values[point_index, channel] = reduce_add(column_sums * x_taps)
