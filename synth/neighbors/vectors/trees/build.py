"""Kernels that build a complete binary tree over a (columns, points) array, by reordering the points in place.

Node 1 is the root, and node i has the children 2i and 2i + 1. `spans[i]` is the (start, stop) range of its points.
"""

import numpy as np

from synth.neighbors.vectors.norms import PANEL_SIZE, Norm, compute_panel_distances, to_true_distances
from synth.runtime.jit import inlined, kernel, subkernel
from synth.runtime.rng import splitmix64
from synth.runtime.simd import store
from synth.runtime.types import Float64Array, IndexArray

MAX_PIVOT_SAMPLES = 1024
PARTITION_BATCH_SIZE = 512
_MAX_AXIS_SAMPLES = 32
_IMBALANCE_DIVISOR = 5  # a split may deviate from the middle by the node size divided by this


@inlined
def _sample_stratified(start: int, stop: int, sample_indices: IndexArray) -> int:
    """Fill `sample_indices` with a stratified sample of `start:stop` (all of a small range), and return its size."""
    size = stop - start
    count = min(size, int(2 * np.sqrt(size)) + 4, MAX_PIVOT_SAMPLES)
    stratum_size, bits = size / count, splitmix64(start, stop)
    for i in range(count):
        bits = bits * np.uint64(6364136223846793005) + np.uint64(1)  # Knuth's linear congruential generator
        sample_indices[i] = start + min(int((i + np.int64(bits >> np.uint64(48)) * 2.0**-16) * stratum_size), size - 1)
    return count


@inlined
def _find_max_variance_axis(points: Float64Array, weights: Float64Array, sample_indices: IndexArray, count: int) -> int:
    """Return the axis with the largest weighted variance over a subset of the sampled points."""
    best_axis, best_variance = 0, -1.0
    step = (count + _MAX_AXIS_SAMPLES - 1) // _MAX_AXIS_SAMPLES
    for axis in range(len(points)):
        values = points[axis]
        origin, total, squares, used_count = values[sample_indices[0]], 0.0, 0.0, 0
        for i in range(0, count, step):
            value = values[np.uint64(sample_indices[i])] - origin
            total, squares, used_count = total + value, squares + value * value, used_count + 1
        variance = (squares * used_count - total * total) * (weights[axis] if len(weights) else 1.0)
        if variance > best_variance:
            best_axis, best_variance = axis, variance
    return best_axis


@inlined
def _quickselect(values: Float64Array, count: int, rank: int) -> float:
    """Return the `rank`-th smallest (0-based) of `values[:count]`, which is overwritten, by a branchless loop."""
    low, high = 0, count
    while True:
        pivot, below, above = values[rank], low, 0
        values[rank] = values[high - 1]
        for index in range(low, high - 1):
            value = values[np.uint64(index)]
            values[np.uint64(index)] = values[np.uint64(below)]
            values[np.uint64(below)] = value
            below += value < pivot
            above += value > pivot
        if rank < below:
            high = below
        elif rank < high - above:
            return pivot  # type: ignore[no-any-return]
        else:
            values[high - 1] = values[below]
            low = below + 1


@subkernel
def _partition(
    points: Float64Array, row_indices: IndexArray, axis: int, start: int, stop: int, pivot: float, misplaced: IndexArray
) -> int:
    """Move the points with `axis` coordinate < `pivot` to the front, and return the index where they end.

    Only misplaced points are swapped.
    """
    keys, left, right = points[axis], misplaced[0], misplaced[1]
    split = start
    for index in range(start, stop):
        split += keys[np.uint64(index)] < pivot
    front, back = start, split
    while front < split:
        count, end = 0, min(front + PARTITION_BATCH_SIZE, split)
        for index in range(front, end):
            left[np.uint64(count)] = index
            count += keys[np.uint64(index)] >= pivot
        front, paired_count = end, 0
        while paired_count < count:
            right[np.uint64(paired_count)] = back
            paired_count += keys[np.uint64(back)] < pivot
            back += 1
        for column in range(len(points)):
            values = points[column]
            for pair in range(count):
                a, b = np.uint64(left[pair]), np.uint64(right[pair])
                values[a], values[b] = values[b], values[a]
        for pair in range(count):
            a, b = np.uint64(left[pair]), np.uint64(right[pair])
            row_indices[a], row_indices[b] = row_indices[b], row_indices[a]
    return split


@kernel
def split_nodes(
    points: Float64Array,
    row_indices: IndexArray,
    weights: Float64Array,
    use_last_axis: bool,
    first_node: int,
    stop_node: int,
    min_child_size: int,
    spans: IndexArray,
    axes: IndexArray,
    pivots: Float64Array,
    sample_indices: IndexArray,
    sample: Float64Array,
    misplaced: IndexArray,
) -> None:
    """Split each node near the median of its maximum-variance axis, or of the last axis with `use_last_axis`.

    Each child gets at least `min_child_size` points. The results are written to `spans`, `axes` and `pivots`.
    """
    for node in range(first_node, stop_node):
        start, stop = spans[node, 0], spans[node, 1]
        middle, tolerance = (
            (start + stop) // 2,
            min((stop - start) // _IMBALANCE_DIVISOR, (stop - start) // 2 - min_child_size),
        )
        count = _sample_stratified(start, stop, sample_indices)
        axis = len(points) - 1 if use_last_axis else _find_max_variance_axis(points, weights, sample_indices, count)
        low, high = start, stop
        while True:
            for i in range(count):
                sample[i] = points[axis, np.uint64(sample_indices[i])]
            pivot = _quickselect(sample, count, (middle - low) * count // (high - low))
            split = _partition(points, row_indices, axis, low, high, pivot, misplaced)
            if split > middle + tolerance:
                high = split
            elif split >= middle - tolerance:
                break
            else:  # points equal to the pivot may go to either child
                split = low = _partition(points, row_indices, axis, split, high, np.nextafter(pivot, np.inf), misplaced)
                if split >= middle - tolerance:
                    split = split if split <= middle + tolerance else middle
                    break
            count = _sample_stratified(low, high, sample_indices)
        axes[node], pivots[node] = axis, pivot
        spans[2 * node, 0], spans[2 * node, 1] = start, split
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = split, stop


@kernel
def compute_node_bounds(
    points: Float64Array,
    row_indices: IndexArray,
    spans: IndexArray,
    first_node: int,
    stop_node: int,
    low: Float64Array,
    high: Float64Array,
    min_rows: IndexArray,
) -> None:
    """Compute each node's bounding box and minimum row index: from its points for a leaf, else from its children."""
    is_leaf_level = 2 * first_node >= len(spans)
    for node in range(first_node, stop_node):
        start, stop = (spans[node, 0], spans[node, 1]) if is_leaf_level else (2 * node, 2 * node + 2)
        for column in range(len(points)):
            lows, highs = (points[column], points[column]) if is_leaf_level else (low[column], high[column])
            minimum, maximum = lows[start], highs[start]
            for index in range(start + 1, stop):
                minimum, maximum = min(minimum, lows[np.uint64(index)]), max(maximum, highs[np.uint64(index)])
            low[column, node], high[column, node] = minimum, maximum
        rows = row_indices if is_leaf_level else min_rows
        row = rows[start]
        for index in range(start + 1, stop):
            row = min(row, rows[np.uint64(index)])
        min_rows[node] = row


@kernel
def compute_center_distances(
    norm: Norm,
    points: Float64Array,
    spans: IndexArray,
    centers: Float64Array,
    keys: Float64Array,
    scratch: Float64Array,
) -> None:
    """Set `keys` to the distance of each point in `spans` from the center of its span."""
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        for start_index in range(start, stop, PANEL_SIZE):
            store(
                scratch,
                0,
                to_true_distances(
                    norm, compute_panel_distances(norm, points, points, False, start_index, centers[node])
                ),
            )
            for lane in range(min(PANEL_SIZE, stop - start_index)):
                keys[start_index + lane] = scratch[lane]


@kernel
def find_farthest_points(spans: IndexArray, keys: Float64Array, farthest_indices: IndexArray) -> None:
    """Write the index of the point with the largest key in each span to `farthest_indices`."""
    for node in range(len(spans)):
        farthest = spans[node, 0]
        for index in range(farthest, spans[node, 1]):
            if keys[index] > keys[farthest]:
                farthest = index
        farthest_indices[node] = farthest
