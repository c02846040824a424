"""Template-matching kernels: weighted sum of squared differences (SSD), for 64 adjacent windows at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.neighbors import topk
from synth.runtime import simd
from synth.runtime.jit import inlined, kernel, subkernel
from synth.runtime.types import Float32Array

LANES = 16
ACCUMULATOR_COUNT = 4  # independent accumulators hide the latency of each addition
WINDOWS_PER_BLOCK = ACCUMULATOR_COUNT * LANES
_TAPS_PER_CHECK = 6

type Int64Array = NDArray[np.int64]


class WindowSet(NamedTuple):
    """The windows to search. A window's position is the flat index of its top-left corner in one plane."""

    planes: Float32Array  # (channels, rows, stride)
    exclusion_costs: Float32Array  # (rows, stride): inf where no window may start, else 0
    block_starts: Int64Array  # the first position of each block that contains a valid window


class TemplateTaps(NamedTuple):
    """Sparse template: the offset, value and weight of each known sample (tap)."""

    offsets: Int64Array  # flat offsets into `planes`, relative to a window's position
    values: Float32Array
    weights: Float32Array


@inlined
def _weighted_squared_diff(planes: Float32Array, position: int, value: Any, weight: Any) -> Any:
    """Return `weight * (planes.flat[position : position + LANES] - value) ** 2`."""
    difference = simd.load(planes, position, LANES) - value
    return difference * difference * weight


@inlined
def _compute_block_ssd(
    windows: WindowSet,
    block_start: int,
    taps: TemplateTaps,
    tap_count: int,
    bound: float,
    out: Float32Array,
    out_index: int,
) -> float:
    """Write one block's distances to `out[out_index:]` and return their minimum.

    Returns inf early, without writing, as soon as all partial sums exceed `bound`.
    """
    a = simd.load(windows.exclusion_costs, block_start, LANES)
    b = simd.load(windows.exclusion_costs, block_start + LANES, LANES)
    c = simd.load(windows.exclusion_costs, block_start + 2 * LANES, LANES)
    d = simd.load(windows.exclusion_costs, block_start + 3 * LANES, LANES)
    bounds = simd.splat(np.float32(bound), LANES)
    for group in range(0, tap_count, _TAPS_PER_CHECK):
        for tap in range(np.uint64(group), np.uint64(min(group + _TAPS_PER_CHECK, tap_count))):
            position = block_start + taps.offsets[tap]
            value, weight = simd.splat(taps.values[tap], LANES), simd.splat(taps.weights[tap], LANES)
            a += _weighted_squared_diff(windows.planes, position, value, weight)
            b += _weighted_squared_diff(windows.planes, position + LANES, value, weight)
            c += _weighted_squared_diff(windows.planes, position + 2 * LANES, value, weight)
            d += _weighted_squared_diff(windows.planes, position + 3 * LANES, value, weight)
        if not simd.less_equal_mask(simd.minimum(simd.minimum(a, b), simd.minimum(c, d)), bounds):
            return np.inf
    simd.store(out, out_index, a)
    simd.store(out, out_index + LANES, b)
    simd.store(out, out_index + 2 * LANES, c)
    simd.store(out, out_index + 3 * LANES, d)
    return float(simd.reduce_min(simd.minimum(simd.minimum(a, b), simd.minimum(c, d))))


@kernel
def compute_block_distances(windows: WindowSet, taps: TemplateTaps, out: Float32Array) -> None:
    """Write the distance of each window in `windows.block_starts` to its flat position in `out`."""
    for block_start in windows.block_starts:
        _compute_block_ssd(windows, block_start, taps, len(taps.offsets), np.inf, out, block_start)


@kernel
def select_top_k(distances: Float32Array, positions: Int64Array, all_distances: Float32Array) -> None:
    """Push `all_distances` with their indices onto the empty heap `distances` and `positions`, and sort it."""
    for position in range(len(all_distances)):
        topk.push_candidate(distances, positions, all_distances[position], position)
    topk.sort_heap(distances, positions)


@subkernel
def collect_near_best(
    windows: WindowSet,
    taps: TemplateTaps,
    tap_count: int,
    hints: Int64Array,
    tolerance: float,
    distances: Float32Array,
    positions: Int64Array,
) -> int:
    """Collect the windows with distance <= (1 + `tolerance`) * minimum, in position order, and return their count.

    Only the first `tap_count` taps are used. The search is fastest with taps sorted by descending weight and with
    `hints`, positions that are likely to match; neither changes the result. The outputs `distances` and `positions`
    need capacity for every position.
    """
    bound = float(np.finfo(np.float32).max)
    candidate_count = 0
    for block_index in range(-len(hints), len(windows.block_starts)):
        block_start = hints[block_index] if block_index < 0 else windows.block_starts[block_index]
        min_distance = _compute_block_ssd(windows, block_start, taps, tap_count, bound, distances, candidate_count)
        if min_distance <= bound:
            bound = min(bound, min_distance * (1 + tolerance))
            if block_index >= 0:
                block_offset = candidate_count
                for lane in range(WINDOWS_PER_BLOCK):
                    distances[candidate_count], positions[candidate_count] = (
                        distances[block_offset + lane],
                        block_start + lane,
                    )
                    candidate_count += int(distances[candidate_count] <= bound)
    match_count = 0
    for entry in range(candidate_count):  # filter again, because `bound` has decreased since the early entries
        distances[match_count], positions[match_count] = distances[entry], positions[entry]
        match_count += int(distances[match_count] <= bound)
    return match_count


@kernel
def find_near_best(
    windows: WindowSet, taps: TemplateTaps, tolerance: float, distances: Float32Array, positions: Int64Array
) -> int:
    """Run `collect_near_best` with all taps and no hints."""
    return collect_near_best(
        windows, taps, len(taps.offsets), windows.block_starts[:0], tolerance, distances, positions
    )
