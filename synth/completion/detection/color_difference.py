"""Color comparison of two aligned images: histograms, boundary edges and shift-tolerant pixel differences."""

import numpy as np

from synth.geometry.registration.masked_image import MaskedImage
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.morphology import dilate
from synth.imaging.pyramid import as_float32_hwc
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array, Float64Array, IndexArray

_BOUNDARY_RADIUS_PX = 3  # on each side of a region's outline
_BINS_PER_CHANNEL = 24
_BIN_SMOOTHING = (4 * np.eye(_BINS_PER_CHANNEL) + np.eye(_BINS_PER_CHANNEL, k=1) + np.eye(_BINS_PER_CHANNEL, k=-1)) / 6
SINGLE_PIXEL_BIN_WEIGHT = float(_BIN_SMOOTHING[0, 0] ** 3)  # what one pixel contributes to its bin after smoothing


def compute_color_bin_indices(values: Float32Array) -> IndexArray:
    """Return each pixel's flat bin index for `compute_color_histogram`. CMYK uses its first three channels."""
    levels = np.clip(values[..., :3] * _BINS_PER_CHANNEL, 0, _BINS_PER_CHANNEL - 1).astype(np.intp)
    first, second, third = (levels[..., channel % levels.shape[2]] for channel in range(3))
    return (first * _BINS_PER_CHANNEL + second) * _BINS_PER_CHANNEL + third


def compute_color_histogram(bins: IndexArray) -> Float64Array:
    """Return the flat 3-D histogram, smoothed because a slight tone change moves a color to the next bin."""
    counts = np.bincount(bins, minlength=_BINS_PER_CHANNEL**3).reshape((_BINS_PER_CHANNEL,) * 3).astype(float)
    for axis in range(3):
        counts = (counts.swapaxes(axis, -1) @ _BIN_SMOOTHING).swapaxes(axis, -1)
    return counts.ravel()


def compute_boundary_edge_fraction(
    first: Float32Array, second: Float32Array, region_mask: Mask, valid_mask: Mask
) -> float:
    """Return the fraction of the difference across the outline of `region_mask` that is an edge in `first`.

    It is 1 if `first` contains the object and 0 if `second` does. Gradients normal to the outline are averaged along
    it, so that texture cancels.
    """
    if min(region_mask.shape) < 2:
        return 0.5
    normal_y, normal_x = (
        gradient * ~dilate(~valid_mask, _BOUNDARY_RADIUS_PX)
        for gradient in np.gradient(gaussian_blur(region_mask, _BOUNDARY_RADIUS_PX / 2))
    )
    gradients = np.gradient(gaussian_blur(np.concatenate([first, first - second], axis=2), 1.0), axis=(0, 1))
    first_edges, difference_edges = np.split(
        gaussian_blur(gradients[0] * normal_y[..., None] + gradients[1] * normal_x[..., None], _BOUNDARY_RADIUS_PX),
        2,
        axis=2,
    )
    return float(((first_edges * difference_edges).sum() + 1e-9) / ((difference_edges**2).sum() + 2e-9))


def compute_range_dissimilarity(first: MaskedImage, second: MaskedImage, radius: int) -> Float32Array:
    """Return how far each color of `first` lies outside the range of `second` within `radius` pixels.

    The (H, W) result is insensitive to slight shifts, and infinite where `second` has no known pixel in range. It is
    the dissimilarity of Birchfield and Tomasi (1998), over a wider window.
    """
    first_rows, second_rows = (
        as_float32_hwc(masked_image.values).reshape(masked_image.shape[0], -1) for masked_image in (first, second)
    )
    channel_count, differences = first.values.shape[2], np.empty(first.shape, np.float32)
    unknown_mask = np.repeat(~second.known_mask, channel_count, axis=1)
    _write_range_dissimilarity(
        first_rows,
        second_rows,
        unknown_mask,
        channel_count,
        radius,
        np.empty((4, first_rows.shape[1] + 2 * radius * channel_count), "f4"),
        differences,
    )
    return differences


@kernel
def _write_range_dissimilarity(
    first_rows: Float32Array,
    second_rows: Float32Array,
    unknown_mask: Mask,
    channel_count: int,
    radius: int,
    scratch: Float32Array,
    out: Float32Array,
) -> None:
    """Write the range dissimilarity of two (H, W * C) images to `out`, using a separable min/max filter.

    `scratch` holds four rows: the vertical minimum and maximum, then those of the full window.
    """
    height, row_length = first_rows.shape
    infinity = np.float32(np.inf)
    column_min, column_max, window_min, window_max = (
        scratch[0, radius * channel_count :],
        scratch[1, radius * channel_count :],
        scratch[2],
        scratch[3],
    )
    for y in range(height):
        for i in range(scratch.shape[1]):
            scratch[0, i], scratch[1, i], window_min[i], window_max[i] = infinity, -infinity, infinity, -infinity
        for neighbor_y in range(max(y - radius, 0), min(y + radius + 1, height)):
            row, is_unknown = second_rows[neighbor_y], unknown_mask[neighbor_y]
            for i in range(row_length):
                column_min[i] = min(column_min[i], infinity if is_unknown[i] else row[i])
                column_max[i] = max(column_max[i], -infinity if is_unknown[i] else row[i])
        for shift in range(0, 2 * radius * channel_count + 1, channel_count):
            shifted_min, shifted_max = scratch[0, shift:], scratch[1, shift:]
            for i in range(row_length):
                window_min[i], window_max[i] = min(window_min[i], shifted_min[i]), max(window_max[i], shifted_max[i])
        row = first_rows[y]
        for i in range(row_length):
            window_min[i] = max(window_min[i] - row[i], row[i] - window_max[i])
        for x in range(out.shape[1]):
            difference = np.float32(0)
            for i in range(np.uintp(x * channel_count), np.uintp(x * channel_count + channel_count)):
                difference = max(difference, window_min[i])
            out[y, x] = difference
