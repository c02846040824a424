"""Reconstruction of hole pixels from the matched patches that overlap them."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import Mask
from synth.neighbors.patches.patchmatch import PATCH_SIZE
from synth.runtime.jit import kernel
from synth.runtime.simd import broadcast_pixel, broadcast_weights, load, splat, store
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array, Int32Array

_PIXELS_PER_TASK = 2**14


class PatchVotes(NamedTuple):
    """One vote per target patch, sorted by y.

    `corners` (in the canvas) and `matches` (in the source atlas) are `(n, 2)` integer (y, x) top-left corners.
    """

    corners: Int32Array
    matches: Int32Array
    color_offsets: Float32Array  # added to the source patch
    weights: Float32Array


def make_gaussian_window(sigma: float) -> Float32Array:
    """Return `(PATCH_SIZE, PATCH_SIZE)` Gaussian weights for the pixels of a patch."""
    profile = np.exp(-0.5 * ((np.arange(PATCH_SIZE) - (PATCH_SIZE - 1) / 2) / sigma) ** 2)
    return np.outer(profile, profile).astype(np.float32)


def reconstruct_from_weighted_mean(
    source_planes: Float32Array, votes: PatchVotes, window: Float32Array, hole_mask: Mask, canvas: Float32Array
) -> None:
    """Set each hole pixel of `canvas` to the weighted mean of the source patches that overlap it.

    `window` weights the pixels within a patch, and multiplies the weight of each vote.
    """
    plane_count, height, width, _ = canvas.shape

    def process_rows(start: int, stop: int) -> None:
        sums = np.zeros((plane_count, stop - start, width, 4), np.float32)
        weight_sums = np.zeros((stop - start, width), np.float32)
        _average_votes(
            source_planes,
            votes,
            window,
            hole_mask,
            canvas,
            sums,
            weight_sums,
            start,
            *_find_patch_range(votes, start, stop),
        )

    parallel_map_ranges(process_rows, height, max(4 * PATCH_SIZE, _PIXELS_PER_TASK // width))


def reconstruct_from_best_patch(
    source_planes: Float32Array, votes: PatchVotes, window: Float32Array, hole_mask: Mask, canvas: Float32Array
) -> Int32Array:
    """Set each hole pixel of `canvas` from its highest-weighted vote. Return the (H, W) indices of those patches."""
    best_patch_index, max_weights = np.zeros(hole_mask.shape, np.int32), np.zeros(hole_mask.shape, np.float32)

    def process_rows(start: int, stop: int) -> None:
        _copy_best_votes(
            source_planes,
            votes,
            window,
            hole_mask,
            canvas,
            best_patch_index,
            max_weights,
            start,
            stop,
            *_find_patch_range(votes, start, stop),
        )

    parallel_map_ranges(process_rows, len(hole_mask), max(4 * PATCH_SIZE, _PIXELS_PER_TASK // hole_mask.shape[1]))
    return best_patch_index


def _find_patch_range(votes: PatchVotes, start: int, stop: int) -> tuple[int, int]:
    """Return the (start, stop) index range of the patches that overlap rows `start:stop`."""
    rows = votes.corners[:, 0]
    return bisect_left(rows, start - PATCH_SIZE + 1), bisect_left(rows, stop)


@kernel
def _average_votes(
    source_planes: Float32Array,
    votes: PatchVotes,
    window: Float32Array,
    hole_mask: Mask,
    canvas: Float32Array,
    sums: Float32Array,
    weight_sums: Float32Array,
    top: int,
    patch_start: int,
    patch_stop: int,
) -> None:
    """Accumulate votes in the zeroed `sums` and `weight_sums`, and write the means to the rows starting at `top`."""
    plane_count, row_count, width, _ = sums.shape
    for patch_index in range(patch_start, patch_stop):
        y, x = votes.corners[patch_index, 0] - top, votes.corners[patch_index, 1]
        patch_weight = splat(votes.weights[patch_index], 4)
        for plane in range(plane_count):
            color_offset = broadcast_pixel(load(votes.color_offsets, 4 * (patch_index * plane_count + plane), 4))
            source_offset = (plane * source_planes.shape[1] + votes.matches[patch_index, 0]) * source_planes.shape[
                2
            ] + votes.matches[patch_index, 1]
            for row in range(max(0, -y), min(PATCH_SIZE, row_count - y)):
                for column in range(0, PATCH_SIZE, 4):
                    weight = patch_weight * load(window, row * PATCH_SIZE + column, 4)
                    values = (
                        load(source_planes, 4 * (source_offset + row * source_planes.shape[2] + column), 16)
                        + color_offset
                    )
                    offset = (y + row) * width + x + column
                    if plane == 0:
                        store(weight_sums, offset, load(weight_sums, offset, 4) + weight)
                    offset = 4 * (offset + plane * row_count * width)
                    store(sums, offset, load(sums, offset, 16) + values * broadcast_weights(weight))
    for plane in range(plane_count):
        for y in range(row_count):
            for x in range(width):
                if hole_mask[top + y, x]:
                    mean = load(sums, 4 * ((plane * row_count + y) * width + x), 4) * splat(
                        np.float32(1) / weight_sums[y, x], 4
                    )
                    store(canvas, 4 * ((plane * canvas.shape[1] + top + y) * width + x), mean)


@kernel
def _copy_best_votes(
    source_planes: Float32Array,
    votes: PatchVotes,
    window: Float32Array,
    hole_mask: Mask,
    canvas: Float32Array,
    best_patch_index: Int32Array,
    max_weights: Float32Array,
    start: int,
    stop: int,
    patch_start: int,
    patch_stop: int,
) -> None:
    """Find the highest-weighted vote of each pixel in rows `start:stop`, and copy it to the hole pixels."""
    plane_count, height, width, _ = canvas.shape
    for patch_index in range(patch_start, patch_stop):
        top, left = votes.corners[patch_index, 0], votes.corners[patch_index, 1]
        for y in range(max(top, start), min(top + PATCH_SIZE, stop)):
            for x in range(left, left + PATCH_SIZE):
                weight = votes.weights[patch_index] * window[y - top, x - left]
                if weight > max_weights[y, x]:
                    max_weights[y, x], best_patch_index[y, x] = weight, patch_index
    for y in range(start, stop):
        for x in range(width):
            if hole_mask[y, x]:
                patch_index = best_patch_index[y, x]
                source_y = votes.matches[patch_index, 0] + y - votes.corners[patch_index, 0]
                source_x = votes.matches[patch_index, 1] + x - votes.corners[patch_index, 1]
                for plane in range(plane_count):
                    pixel = load(
                        source_planes,
                        4 * ((plane * source_planes.shape[1] + source_y) * source_planes.shape[2] + source_x),
                        4,
                    )
                    pixel += load(votes.color_offsets, 4 * (patch_index * plane_count + plane), 4)
                    store(canvas, 4 * ((plane * height + y) * width + x), pixel)
