"""Branch-and-bound search for all tree types. It descends three levels at a time, bounding eight nodes per vector."""

from typing import Any, NamedTuple

import numpy as np

from synth.neighbors import topk
from synth.neighbors.vectors.heaps import NeighborHeaps, get_heap, push_neighbor, reset_heap
from synth.neighbors.vectors.norms import (
    MINKOWSKI,
    PANEL_SIZE,
    Matrix,
    Norm,
    compute_panel_distances,
    get_reduction_exponent,
    to_true_distances,
)
from synth.neighbors.vectors.powers import simd_pow
from synth.runtime.intrinsics import masked_argmin, prefetch, select_lanes, strict_div
from synth.runtime.jit import inlined, kernel, subkernel
from synth.runtime.simd import count_trailing_zeros, full_like, less_equal_mask, load, maximum, splat, store
from synth.runtime.types import Float64Array, IndexArray

LEVELS_PER_STEP = 3  # 2 ** LEVELS_PER_STEP == PANEL_SIZE
MAX_STACK_DEPTH = 16  # in steps; enough for more leaves than fit in memory
_RELATIVE_TOLERANCE = 1e-9  # far more than the relative error of any distance
_PREFETCH_QUERIES = 4


class TreeNodes(NamedTuple):
    """Tree arrays. A node is bounded by a box or, if `centers` is not empty, by spherical shells around them."""

    start_level: int  # see `compute_start_level`
    points: Float64Array  # (columns, points), grouped by leaf
    row_indices: IndexArray  # the original row of each point
    spans: IndexArray
    min_rows: IndexArray  # the minimum row index in each node
    lower_bounds: Float64Array  # (columns, nodes) corners of boxes, or (shells, nodes) inner radii
    upper_bounds: Float64Array
    centers: Float64Array  # (shells, columns, nodes)


def compute_start_level(depth: int) -> int:
    """Return the first level to bound, such that steps of `LEVELS_PER_STEP` end at the leaves."""
    return (depth - 1) % LEVELS_PER_STEP + 1 if depth else 0


@subkernel
def _compute_shell_bounds(norm: Norm, nodes: TreeNodes, first: int, query: Float64Array) -> Any:
    """Return the triangle-inequality lower bounds for a panel of nodes. Balls containing the query get values < 0."""
    shell_distance = center_distance = splat(0.0, PANEL_SIZE)
    for shell in range(len(nodes.centers)):
        centers, flat_index = nodes.centers[shell], shell * nodes.lower_bounds.shape[1] + first
        center_distance = to_true_distances(norm, compute_panel_distances(norm, centers, centers, False, first, query))
        inside = load(nodes.lower_bounds, flat_index, PANEL_SIZE) - center_distance * full_like(
            shell_distance, 1 + _RELATIVE_TOLERANCE
        )
        outside = center_distance * full_like(shell_distance, 1 - _RELATIVE_TOLERANCE) - load(
            nodes.upper_bounds, flat_index, PANEL_SIZE
        )
        shell_distance = maximum(outside, maximum(inside, shell_distance))
    bounds = simd_pow(shell_distance, get_reduction_exponent(norm))
    # Balls overlap: among those that contain the query, visit the one with the nearest center first.
    if len(nodes.centers) == 1:
        bounds = select_lanes(
            less_equal_mask(shell_distance, full_like(shell_distance, 0)),
            strict_div(full_like(shell_distance, -1), center_distance),
            bounds,
        )
    return bounds


@inlined
def _compute_lower_bounds(norm: Norm, nodes: TreeNodes, first: int, query: Float64Array) -> Any:
    """Return lower bounds on the reduced distance from `query` to the `PANEL_SIZE` nodes that start at `first`."""
    if len(nodes.centers):
        return _compute_shell_bounds(norm, nodes, first, query)
    bounds = compute_panel_distances(norm, nodes.lower_bounds, nodes.upper_bounds, True, first, query)
    # Rounded sums and products are monotonic in each difference, so their bounds are exact. Powers are not.
    return bounds * full_like(bounds, 1 - _RELATIVE_TOLERANCE) if norm.kind >= MINKOWSKI else bounds


@kernel
def search_tree(
    norm: Norm,
    nodes: TreeNodes,
    queries: Float64Array,
    query_order: IndexArray,
    heaps: NeighborHeaps,
    max_panels: int,
    stack: Float64Array,
) -> tuple[int, int]:
    """Search the queries in `query_order` until over `max_panels` panels have been evaluated.

    Returns the number of completed queries and of evaluated panels. Each descent step uses one row of `stack`: the
    bounds of its nodes, the first node index, and the bit mask of pending nodes.
    """
    first_leaf, start_level, panel_count, scratch = len(nodes.spans) // 2, nodes.start_level, 0, stack[-1]
    for position in range(len(query_order)):
        if panel_count > max_panels:
            return position, panel_count
        if position + 2 * _PREFETCH_QUERIES < len(query_order):
            prefetch(heaps.starts, query_order[position + 2 * _PREFETCH_QUERIES])
            prefetch(queries, query_order[position + _PREFETCH_QUERIES] * queries.shape[1])
            prefetch(heaps.distances, heaps.starts[query_order[position + _PREFETCH_QUERIES]])
            prefetch(heaps.rows, heaps.starts[query_order[position + _PREFETCH_QUERIES]])
        query = queries[query_order[position]]
        distances, rows = get_heap(heaps, query_order[position])
        if len(rows) == 0:
            continue
        reset_heap(heaps, distances, rows)
        level, first, pending_mask, needs_bounds = 0, 1 << start_level, (1 << (1 << start_level)) - 1, True
        while True:
            if needs_bounds:
                store(stack[level], 0, _compute_lower_bounds(norm, nodes, first, query))
                panel_count, needs_bounds = panel_count + 1, False
            bounds = load(stack[level], 0, PANEL_SIZE)
            pending_mask &= less_equal_mask(bounds, full_like(bounds, distances[0]))
            if not pending_mask:
                if level == 0:
                    break
                level -= 1
                first, pending_mask = int(stack[level, PANEL_SIZE]), int(stack[level, PANEL_SIZE + 1])
                continue
            lane = masked_argmin(bounds, pending_mask, np.inf)
            pending_mask ^= 1 << lane
            node = first + lane
            if (
                max(stack[level, lane], 0.0) == distances[0]
                and not heaps.is_count_only
                and nodes.min_rows[node] > rows[0]
            ):
                continue  # the node could only tie and lose on row index; skipping it keeps duplicates fast
            if node < first_leaf:
                stack[level, PANEL_SIZE], stack[level, PANEL_SIZE + 1] = first, pending_mask
                level, first, pending_mask, needs_bounds = (
                    level + 1,
                    node << LEVELS_PER_STEP,
                    (1 << PANEL_SIZE) - 1,
                    True,
                )
                continue
            stop = nodes.spans[node, 1]
            for start in range(nodes.spans[node, 0], stop, PANEL_SIZE):
                bounds = compute_panel_distances(norm, nodes.points, nodes.points, False, start, query)
                mask = less_equal_mask(bounds, full_like(bounds, distances[0])) & (
                    (1 << min(stop - start, PANEL_SIZE)) - 1
                )
                panel_count += 1
                store(scratch, 0, bounds)
                while mask:
                    lane = count_trailing_zeros(mask)
                    push_neighbor(heaps, distances, rows, scratch[lane], nodes.row_indices[start + lane])
                    mask &= mask - 1
        topk.sort_heap(distances, rows)
    return len(query_order), panel_count


@kernel
def find_query_nodes(
    axes: IndexArray, pivots: Float64Array, level_count: int, queries: Float64Array, node_offsets: Matrix
) -> None:
    """Write each query's node offset within level `level_count` to `node_offsets`, which must start as zeros."""
    for level in range(level_count):  # outermost, so that the loads of many queries overlap
        for query in range(len(queries)):
            node = np.uint64((1 << level) + node_offsets[query])
            node_offsets[query] = 2 * node_offsets[query] + (queries[query, np.uint64(axes[node])] >= pivots[node])
