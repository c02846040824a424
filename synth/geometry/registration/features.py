"""Multiscale Harris corners with gradient histogram descriptors (Lowe 2004), and descriptor matching.

scikit-image has equivalents, but importing them takes longer than an entire `fill` from a second view does with this
module.
"""

from typing import NamedTuple

import numpy as np

from synth.geometry.homography import make_resize_transform, project_points
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import resize, scale_shape
from synth.neighbors import build_index
from synth.runtime.jit import inlined, kernel
from synth.runtime.simd import load, maximum, reduce_add, splat, store
from synth.runtime.types import Float32Array, Float64Array

_SAMPLES_PER_AXIS = 12  # gradient samples in a patch
_SAMPLE_SPACING_PX = 1.7
_CELLS_PER_AXIS = 4  # spatial histogram cells
_ORIENTATION_BINS = 8
_DESCRIPTOR_LENGTH = _CELLS_PER_AXIS**2 * _ORIENTATION_BINS
_PATCH_RADIUS_PX = 10
_BORDER_PX = 4
_TILE_SIZE_PX = 10  # only the strongest corner of each tile is kept, which distributes corners evenly
_MIN_CORNER_RESPONSE = 0.5  # in squared gray levels per pixel; weaker corners are noise
_ANGLES = 2 * np.pi * np.arange(_ORIENTATION_BINS) / _ORIENTATION_BINS
_COSINES = np.cos(_ANGLES).astype(np.float32)
_SINES = np.sin(_ANGLES).astype(np.float32)
_SAMPLE_POSITIONS = (np.arange(_SAMPLES_PER_AXIS) + 0.5) * _CELLS_PER_AXIS / _SAMPLES_PER_AXIS - 0.5  # in cells
# Linear interpolation weight of each sample row or column for each cell row or column.
_POOLING_WEIGHTS = np.maximum(1 - abs(_SAMPLE_POSITIONS - np.arange(_CELLS_PER_AXIS)[:, None]), 0).astype(np.float32)


class Features(NamedTuple):
    """Keypoints and their descriptors."""

    points: Float64Array  # (N, 2), in pixels of the input image
    descriptors: Float32Array
    radii_px: Float32Array  # radius of each descriptor's patch, in the same pixels

    def select(self, mask: Mask) -> Features:
        """Return the features where `mask` is True."""
        return Features(self.points[mask], self.descriptors[mask], self.radii_px[mask])

    def mirror(self, width: int) -> Features:
        """Return the features of the horizontally flipped image. Flipping only permutes a descriptor's entries."""
        cells = self.descriptors.reshape(-1, _CELLS_PER_AXIS, _CELLS_PER_AXIS, _ORIENTATION_BINS)[
            :, ::-1, :, -np.arange(_ORIENTATION_BINS)
        ]
        return Features(self.points * (-1, 1) + (width - 1, 0), cells.reshape(-1, _DESCRIPTOR_LENGTH), self.radii_px)


def detect_features(gray: Float32Array, scales: tuple[float, ...] = (1.0,), *, upright: bool = False) -> Features:
    """Detect features in an `(H, W)` image with values from 0 to 255, at each of the decreasing `scales`.

    `upright` descriptors are not rotation invariant, and so distinguish the four corners of a window.
    """
    feature_sets = [Features(np.empty((0, 2)), np.empty((0, _DESCRIPTOR_LENGTH), np.float32), np.empty(0, np.float32))]
    level = gray
    for scale in scales:
        shape = scale_shape(gray.shape, scale)
        if min(shape) >= 2 * _PATCH_RADIUS_PX + _TILE_SIZE_PX:
            level = resize(level, shape)
            smoothed = gaussian_blur(level, 0.8)
            points = detect_corners(smoothed)
            descriptors = np.zeros((len(points), _DESCRIPTOR_LENGTH), np.float32)
            scratch = np.empty((_SAMPLES_PER_AXIS + 1, _SAMPLES_PER_AXIS + 1), np.float32)
            _compute_descriptors(
                smoothed, points[:, 0].astype("f4"), points[:, 1].astype("f4"), upright, scratch, descriptors
            )
            full_size_points = project_points(make_resize_transform(shape, gray.shape), points)
            feature_sets.append(
                Features(full_size_points, descriptors, np.full(len(points), _PATCH_RADIUS_PX / scale, np.float32))
            )
    return Features(*map(np.concatenate, zip(*feature_sets, strict=True)))


def detect_corners(gray: Float32Array) -> Float64Array:
    """Return the `(N, 2)` subpixel peaks (x, y) of Noble's Harris measure, at most one per tile."""
    dx, dy = gray[1:-1, 2:] - gray[1:-1, :-2], gray[2:, 1:-1] - gray[:-2, 1:-1]
    xx, yy, xy = (gaussian_blur(product, 1.5) for product in (dx * dx, dy * dy, dx * dy))
    response = (xx * yy - xy * xy) / (xx + yy + np.float32(1e-3))
    rows, columns = ((size - 2 * _BORDER_PX) // _TILE_SIZE_PX for size in response.shape)
    tiles = response[_BORDER_PX:, _BORDER_PX:][: rows * _TILE_SIZE_PX, : columns * _TILE_SIZE_PX].reshape(
        rows, _TILE_SIZE_PX, columns, _TILE_SIZE_PX
    )
    y, x = np.divmod(tiles.swapaxes(1, 2).reshape(rows, columns, -1).argmax(axis=2), _TILE_SIZE_PX)
    y, x = (
        (y + _BORDER_PX + _TILE_SIZE_PX * np.arange(rows)[:, None]).ravel(),
        (x + _BORDER_PX + _TILE_SIZE_PX * np.arange(columns)).ravel(),
    )
    peak, neighbors = response[y, x], response[[y, y, y - 1, y + 1], [x - 1, x + 1, x, x]]
    keep_mask = (peak > _MIN_CORNER_RESPONSE) & (peak > neighbors.max(axis=0))
    left, right, above, below = (peak - neighbors)[:, keep_mask]  # for a parabola fit along each axis
    offsets = np.column_stack([left / (left + right), above / (above + below)]) - 0.5
    return np.asarray(np.column_stack([x, y])[keep_mask] + 1.0 + offsets)  # `response` omits a border of 1 pixel


def match_features(reference: Features, moving: Features, max_ratio: float) -> tuple[Float64Array, Float64Array]:
    """Return the matched (reference, moving) points, best first. Each moving feature is matched at most once.

    The nearest descriptor distance must be below `max_ratio` times the second nearest (Lowe's ratio test).
    """
    if not len(reference.points) or len(moving.points) < 2:
        return reference.points[:0], moving.points[:0]
    distances, indices = build_index(moving.descriptors).query(reference.descriptors, k=2)
    ratios = distances[:, 0] / (distances[:, 1] + 1e-6)
    order = np.argsort(ratios, kind="stable")[: np.count_nonzero(ratios < max_ratio)]
    order = order[np.sort(np.unique(indices[order, 0], return_index=True)[1])]
    return reference.points[order], moving.points[indices[order, 0]]


@inlined
def _interpolate_bilinear(gray: Float32Array, x: np.float32, y: np.float32) -> np.float32:
    """Interpolate `gray` at (x, y), clamping to the image bounds."""
    x = min(max(x, np.float32(0)), np.float32(gray.shape[1] - 1.01))
    y = min(max(y, np.float32(0)), np.float32(gray.shape[0] - 1.01))
    left, top, one = np.uint32(x), np.uint32(y), np.uint32(1)
    fraction_x = x - np.float32(left)
    above = gray[top, left] + fraction_x * (gray[top, left + one] - gray[top, left])
    below = gray[top + one, left] + fraction_x * (gray[top + one, left + one] - gray[top + one, left])
    return np.float32(above + (y - np.float32(top)) * (below - above))


@kernel
def _compute_descriptors(
    gray: Float32Array,
    xs: Float32Array,
    ys: Float32Array,
    upright: bool,
    patch: Float32Array,
    descriptors: Float32Array,
) -> None:
    """Write RootSIFT descriptors for the points (xs, ys).

    Unless `upright` is set, each patch is oriented toward its intensity centroid.
    """
    cosines, sines, zero = load(_COSINES, 0, 8), load(_SINES, 0, 8), splat(np.float32(0), 8)
    for point_index in range(len(xs)):
        axis_x, axis_y = np.float32(1e-3), np.float32(0)
        if not upright:
            for row in range(-3, 4):
                for column in range(-3, 4):
                    value = _interpolate_bilinear(
                        gray, xs[point_index] + np.float32(2 * column), ys[point_index] + np.float32(2 * row)
                    )
                    value *= np.float32(max(14 - row * row - column * column, 0))
                    axis_x, axis_y = axis_x + value * np.float32(column), axis_y + value * np.float32(row)
        step = np.float32(_SAMPLE_SPACING_PX) / (np.sqrt(axis_x * axis_x + axis_y * axis_y) + np.float32(1e-9))
        axis_x, axis_y = axis_x * step, axis_y * step
        for row in range(_SAMPLES_PER_AXIS + 1):
            for column in range(_SAMPLES_PER_AXIS + 1):
                u, v = np.float32(column - _SAMPLES_PER_AXIS // 2), np.float32(row - _SAMPLES_PER_AXIS // 2)
                x, y = xs[point_index] + u * axis_x - v * axis_y, ys[point_index] + u * axis_y + v * axis_x
                patch[row, column] = _interpolate_bilinear(gray, x, y)
        histograms = descriptors[point_index]
        for row in range(_SAMPLES_PER_AXIS):
            first = second = third = fourth = zero
            for column in range(_SAMPLES_PER_AXIS):
                diagonal = patch[row + 1, column + 1] - patch[row, column]
                antidiagonal = patch[row, column + 1] - patch[row + 1, column]
                dx, dy = diagonal + antidiagonal, diagonal - antidiagonal
                # Limits a bin's response to its adjacent bins.
                floor = splat(np.float32(0.7) * np.sqrt(dx * dx + dy * dy), 8)
                bins = maximum(splat(dx, 8) * cosines + splat(dy, 8) * sines - floor, zero)
                first += bins * splat(_POOLING_WEIGHTS[0, column], 8)
                second += bins * splat(_POOLING_WEIGHTS[1, column], 8)
                third += bins * splat(_POOLING_WEIGHTS[2, column], 8)
                fourth += bins * splat(_POOLING_WEIGHTS[3, column], 8)
            for cell in range(_CELLS_PER_AXIS):
                weight, offset = splat(_POOLING_WEIGHTS[cell, row], 8), cell * _CELLS_PER_AXIS * 8
                store(histograms, offset, load(histograms, offset, 8) + weight * first)
                store(histograms, offset + 8, load(histograms, offset + 8, 8) + weight * second)
                store(histograms, offset + 16, load(histograms, offset + 16, 8) + weight * third)
                store(histograms, offset + 24, load(histograms, offset + 24, 8) + weight * fourth)
        scale = np.float32(1) / (reduce_add(load(histograms, 0, _DESCRIPTOR_LENGTH)) + np.float32(1e-6))
        for offset in range(_DESCRIPTOR_LENGTH):
            histograms[offset] = np.sqrt(histograms[offset] * scale)
