"""KD-trees (Friedman, Bentley and Finkel), ball trees (Omohundro) and vantage-point trees (Yianilos)."""

import math
from abc import abstractmethod
from itertools import product

import numpy as np

from synth.neighbors.vectors import norms
from synth.neighbors.vectors.heaps import NeighborHeaps, allocate_uniform_heaps
from synth.neighbors.vectors.index import Index
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import PANEL_SIZE, Matrix, get_relative_cost
from synth.neighbors.vectors.trees.build import (
    MAX_PIVOT_SAMPLES,
    PARTITION_BATCH_SIZE,
    compute_center_distances,
    compute_node_bounds,
    find_farthest_points,
    split_nodes,
)
from synth.neighbors.vectors.trees.search import (
    LEVELS_PER_STEP,
    MAX_STACK_DEPTH,
    TreeNodes,
    compute_start_level,
    find_query_nodes,
    search_tree,
)
from synth.neighbors.vectors.validation import allocate_aligned, as_contiguous, map_row_chunks, stack_row_chunks
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, scale_progress
from synth.runtime.threads import get_thread_count, parallel_map, parallel_map_ranges
from synth.runtime.types import Float64Array, IndexArray

_LEAF_SIZE = 36  # points per leaf, within a factor of sqrt(2)
_MAX_SUBTREE_ELEMENTS = 2**17  # one thread builds a subtree of this size within its cache
_MIN_QUERIES_TO_SORT = 256
_MAX_SORT_LEVELS = 16
_MAX_QUERIES_PER_TASK = 2048
_MAX_ELEMENTS_PER_TASK = 2**26
_PANEL_OVERHEAD_ELEMENTS = 64  # per-panel overhead, as a number of elements compared
_RADIUS_TOLERANCE = 1e-9
_SINGLE_QUERY_ORDER = np.zeros(1, np.int64)


class TreeIndex(Index):
    """Complete binary tree, split near the median of each node's maximum-variance axis or of a subclass's keys."""

    _splits_by_keys = False

    def __init__(self, space: MetricSpace, progress: ProgressCallback) -> None:
        super().__init__(space)
        space = self._space
        if not norms.obeys_triangle_inequality(space.norm):
            raise InputError(
                f"a {self.name} requires the triangle inequality (p >= 1), got p = {space.norm.exponent:g}; use a scan"
            )
        point_count, column_count = space.points.shape
        self._depth = max(round(math.log2(point_count / _LEAF_SIZE)), min(point_count - 1, 1))
        self._panel_cost = PANEL_SIZE * column_count * get_relative_cost(space.norm)
        node_count = 2 << self._depth
        # The last row holds the keys, and uses no memory unless written.
        self._storage = _allocate_columns(column_count + 1, point_count)
        self._points, self._keys = self._storage[:-1], self._storage[-1]
        self._row_indices, self._spans = np.arange(point_count), np.empty((node_count, 2), np.int64)
        self._axes, self._pivots = np.zeros(node_count // 2, np.int64), np.zeros(node_count // 2)
        self._spans[1] = 0, point_count
        map_row_chunks(
            lambda rows: np.copyto(self._points[:, rows], space.get_scaled_points(rows).T),
            (point_count, column_count),
            scale_progress(progress, 0, 0.1),
        )
        self._build_nodes(scale_progress(progress, 0.1, 0.8))

    def _build_nodes(self, progress: ProgressCallback) -> None:
        """Split all nodes and compute their bounds: the top levels node by node, then one subtree per task."""
        low, high = (_allocate_columns(len(self._points), len(self._spans)) for _ in range(2))
        min_rows = np.empty(len(self._spans), np.int64)
        top_levels = min(((self._points.size - 1) // _MAX_SUBTREE_ELEMENTS).bit_length(), self._depth)

        def compute_bounds(first_node: int, stop_node: int) -> None:
            compute_node_bounds(
                self._points, self._row_indices, self._spans, first_node, stop_node, low, high, min_rows
            )

        def split_node(node: int) -> None:
            progress(math.log2(node) / self._depth)
            self._split_nodes(node, node + 1)

        def build_subtree(root: int) -> None:
            progress((top_levels + (root / 2**top_levels - 1) * (self._depth - top_levels)) / max(self._depth, 1))
            for level in range(self._depth - top_levels):
                self._split_nodes(root << level, (root + 1) << level)
            for level in range(self._depth - top_levels, -1, -1):
                compute_bounds(root << level, (root + 1) << level)

        for level in range(top_levels):
            parallel_map(split_node, range(1 << level, 2 << level))
        parallel_map(build_subtree, range(1 << top_levels, 2 << top_levels))
        for level in reversed(range(top_levels)):
            compute_bounds(1 << level, 2 << level)
        self._nodes = TreeNodes(
            compute_start_level(self._depth),
            self._points,
            self._row_indices,
            self._spans,
            min_rows,
            low,
            high,
            np.empty((0, 0, 0)),
        )

    def _split_nodes(self, first_node: int, stop_node: int) -> None:
        """Split the nodes `first_node:stop_node`, which are on one level."""
        points, min_child_size = (
            self._storage if self._splits_by_keys else self._points,
            1 << (self._depth - first_node.bit_length()),
        )
        scratch = (
            np.empty(MAX_PIVOT_SAMPLES, np.int64),
            np.empty(MAX_PIVOT_SAMPLES),
            np.empty((2, PARTITION_BATCH_SIZE), np.int64),
        )
        weights, results = self._space.norm.weights, (self._spans, self._axes, self._pivots)
        split_nodes(
            points,
            self._row_indices,
            weights,
            self._splits_by_keys,
            first_node,
            stop_node,
            min_child_size,
            *results,
            *scratch,
        )

    def _order_queries(self, queries: Float64Array) -> IndexArray:
        """Return the query indices sorted by tree node, for cache locality."""
        if len(queries) < _MIN_QUERIES_TO_SORT or self._splits_by_keys:
            return np.arange(len(queries))

        def find_nodes(rows: slice) -> Matrix:
            node_offsets = np.zeros(rows.stop - rows.start, np.uint16)
            find_query_nodes(self._axes, self._pivots, min(self._depth, _MAX_SORT_LEVELS), queries[rows], node_offsets)
            return node_offsets

        return np.argsort(stack_row_chunks(find_nodes, queries.shape), kind="stable")

    def _run_search(self, queries: Float64Array, query_order: IndexArray, heaps: NeighborHeaps) -> tuple[int, int]:
        """Run `search_tree` with one task's budget. Return the counts of completed queries and evaluated panels."""
        max_panels = _MAX_ELEMENTS_PER_TASK // (
            self._panel_cost + _PANEL_OVERHEAD_ELEMENTS * (len(heaps.rows) // len(queries)).bit_length()
        )
        return search_tree(
            self._space.norm,
            self._nodes,
            queries,
            query_order,
            heaps,
            max_panels,
            np.empty((MAX_STACK_DEPTH, 2 * PANEL_SIZE)),
        )

    def _search(self, queries: Matrix, heaps: NeighborHeaps, progress: ProgressCallback) -> None:
        """Search the tree in parallel batches of queries, in rounds until every query has completed."""
        queries = as_contiguous(queries, np.float64)
        if len(queries) == 1:
            self._run_search(queries, _SINGLE_QUERY_ORDER, heaps)
            return
        query_order, completed_count = self._order_queries(queries), 0

        def search_batch(batch: IndexArray) -> IndexArray:
            """Search the query indices in `batch` within one task's budget, and return those that remain."""
            nonlocal completed_count
            progress(completed_count / len(queries))
            count = self._run_search(queries, batch, heaps)[0]
            completed_count += count
            return batch[count:]

        while len(query_order):  # a task that exceeds its budget returns its remaining queries
            batch_size = min(-(-len(query_order) // get_thread_count()), _MAX_QUERIES_PER_TASK)
            query_order = np.concatenate(
                parallel_map(
                    search_batch,
                    [query_order[start : start + batch_size] for start in range(0, len(query_order), batch_size)],
                )
            )

    def measure_panels_per_query(self, queries: Matrix, k: int) -> float:
        """Return the mean number of point and node panels that a k-nearest query evaluates."""
        query_count, panel_count = self._run_search(
            as_contiguous(queries, np.float64), np.arange(len(queries)), allocate_uniform_heaps(len(queries), k)
        )
        return panel_count / query_count


def _allocate_columns(count: int, length: int) -> Float64Array:
    """Allocate `count` zeroed arrays of `length`, padded so that a panel can be loaded at any index.

    The stride is an odd number of cache lines, to avoid cache conflicts.
    """
    return allocate_aligned((count, (length // PANEL_SIZE + 2 | 1) * PANEL_SIZE), np.float64)


class KDTree(TreeIndex):
    """KD-tree: each node is bounded by the axis-aligned bounding box of its points."""

    name = "kd-tree"

    def __init__(self, space: MetricSpace, progress: ProgressCallback) -> None:
        if space.norm.kind == norms.POLYNOMIAL:
            raise InputError("a kd-tree does not support the polynomial metric; use a ball-tree, a vp-tree or a scan")
        super().__init__(space, progress)

    @property
    def root(self) -> int:
        """The row index of the point on the root's splitting plane."""
        if not self._depth:
            return 0
        row = self._row_indices[self._points[self._axes[1], : len(self._row_indices)] == self._pivots[1]].min()
        return int(row if self._duplicates is None else self._duplicates.unique_rows[row])


class _ShellTree(TreeIndex):
    """Tree whose nodes are bounded by their minimum and maximum distance to one or more centers."""

    def _build_shells(self, shell_count: int, progress: ProgressCallback) -> None:
        """Compute `shell_count` centers, with inner and outer radii, for each node that the search visits."""
        inner_radii, outer_radii = (_allocate_columns(shell_count, len(self._spans)) for _ in range(2))
        centers = _allocate_columns(shell_count * len(self._points), len(self._spans)).reshape(
            shell_count, len(self._points), -1
        )
        levels = range(compute_start_level(self._depth), self._depth + 1, LEVELS_PER_STEP)
        for step, (level, shell) in enumerate(product(levels, range(shell_count))):
            progress(step / len(levels) / shell_count)
            nodes = slice(1 << level, 2 << level)
            node_centers, spans = self._compute_centers(nodes, shell), self._spans[nodes]
            self._compute_keys(spans, node_centers)
            centers[shell, :, nodes] = node_centers.T
            inner_radii[shell, nodes] = np.minimum.reduceat(self._keys[: len(self._row_indices)], spans[:, 0]) * (
                1 - _RADIUS_TOLERANCE
            )
            outer_radii[shell, nodes] = np.maximum.reduceat(self._keys[: len(self._row_indices)], spans[:, 0]) * (
                1 + _RADIUS_TOLERANCE
            )
        self._nodes = self._nodes._replace(lower_bounds=inner_radii, upper_bounds=outer_radii, centers=centers)

    def _compute_keys(self, spans: IndexArray, centers: Float64Array) -> None:
        """Set the key of each point in `spans` to its distance from the center of its span."""
        norm, centers = self._space.norm, np.ascontiguousarray(centers)
        step = max(_MAX_SUBTREE_ELEMENTS * 4 // len(self._points), PANEL_SIZE)
        point_count = spans[-1, 1] - spans[0, 0]

        def compute_range(start: int, stop: int) -> None:
            start, stop = start + spans[0, 0], stop + spans[0, 0]
            span_slice = slice(np.searchsorted(spans[:, 1], start, "right"), np.searchsorted(spans[:, 0], stop))
            compute_center_distances(
                norm,
                self._points,
                spans[span_slice].clip(start, stop),
                centers[span_slice],
                self._keys,
                np.empty(PANEL_SIZE),
            )

        parallel_map_ranges(compute_range, point_count, step)

    @abstractmethod
    def _compute_centers(self, nodes: slice, shell: int) -> Float64Array:
        """Return the (nodes, columns) centers of shell number `shell` for a slice of nodes."""


class BallTree(_ShellTree):
    """Ball tree: each node is bounded by a ball around the mean of its points."""

    name = "ball-tree"

    def __init__(self, space: MetricSpace, progress: ProgressCallback) -> None:
        super().__init__(space, progress)
        self._build_shells(1, scale_progress(progress, 0.8, 1))

    def _compute_centers(self, nodes: slice, shell: int) -> Float64Array:
        """Return the mean of each node's points, or its first point for the Hamming distance."""
        starts, stops = self._spans[nodes].T
        if self._space.norm.kind == norms.HAMMING:  # a mean would differ from every point in every column
            return self._points[:, starts].T
        return (np.add.reduceat(self._points[:, : len(self._row_indices)], starts, axis=1) / (stops - starts)).T  # type: ignore[no-any-return]


class VantagePointTree(_ShellTree):
    """VP-tree: each node is split near the median distance from its vantage point.

    The vantage point is the node's point farthest from the parent's vantage point.
    """

    name = "vp-tree"
    _splits_by_keys = True

    def _build_nodes(self, progress: ProgressCallback) -> None:
        """Build the tree from distances to vantage points, then compute the shells that bound its nodes."""
        self._vantage_points: Float64Array = np.empty((len(self._axes), len(self._points)))
        self._vantage_points[0] = self._points[:, 0]
        self._compute_keys(self._spans[1:2], self._vantage_points[:1])
        super()._build_nodes(scale_progress(progress, 0, 0.6))
        self._build_shells(LEVELS_PER_STEP, scale_progress(progress, 0.6, 1))

    def _split_nodes(self, first_node: int, stop_node: int) -> None:
        """Select each node's vantage point, and split the node near the median distance from that point."""
        spans, farthest_indices = self._spans[first_node:stop_node], np.empty(stop_node - first_node, np.int64)
        find_farthest_points(spans, self._keys, farthest_indices)
        self._vantage_points[first_node:stop_node] = self._points[:, farthest_indices].T
        self._compute_keys(spans, self._vantage_points[first_node:stop_node])
        super()._split_nodes(first_node, stop_node)

    def _compute_centers(self, nodes: slice, shell: int) -> Float64Array:
        """Return each node's ancestor's vantage point: the parent for shell 0, the grandparent for 1, and so on."""
        return self._vantage_points.take(np.arange(nodes.start, nodes.stop) >> (shell + 1), 0)
