"""Approximate index: an inverted file of k-means cells over quantized codes, with exact reranking."""

import math

import numpy as np

from synth.neighbors.topk import NO_ROW
from synth.neighbors.vectors.heaps import NeighborHeaps, allocate_uniform_heaps, reset_heaps, sort_heaps
from synth.neighbors.vectors.kmeans import build_center_index, run_lloyd
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import Matrix, get_relative_cost
from synth.neighbors.vectors.scan.blocked import rerank_candidates, scan_cells
from synth.neighbors.vectors.scan.exact import ScanIndex
from synth.neighbors.vectors.scan.lower_bounds import ROWS_PER_PANEL
from synth.neighbors.vectors.scan.quantizer import Quantizer, pad_to_panels
from synth.neighbors.vectors.validation import downcast_to_uint8, sample_row_indices
from synth.runtime.progress import ProgressCallback, scale_progress
from synth.runtime.threads import get_thread_count, parallel_map_ranges
from synth.runtime.types import IndexArray, Int32Array
from synth.runtime.validation import check_integer

DEFAULT_EFFORT = 8
_EXPECTED_QUERY_COUNT = 4096
_SAMPLES_PER_CELL = 32
_KMEANS_ITERATIONS = 4
_MAX_QUERIES_PER_TASK = 1024
_MAX_ELEMENTS_PER_TASK = 2**28


class ApproximateIndex(ScanIndex):
    """Inverted-file index. It may miss neighbors, but the returned distances and radius queries are exact.

    A query probes its `effort` nearest cells and reranks a number of candidates that grows with `effort`. `effort`
    may be changed at any time. With `effort >= cells`, the results are exact.
    """

    name = "approximate"

    def __init__(self, space: MetricSpace, effort: int | None, progress: ProgressCallback) -> None:
        super().__init__(space)
        space = self._space
        self.effort = check_integer(DEFAULT_EFFORT if effort is None else effort, "effort")
        self.cells = max(math.isqrt(len(space.points)) // 2, 1)  # the number of k-means cells
        space.points = downcast_to_uint8(space.points)
        self._quantizer = quantizer = Quantizer(space, _EXPECTED_QUERY_COUNT, bounds_only=False)
        words, _ = quantizer.encode(space.points, space.scales, scale_progress(progress, 0, 0.5))
        sample = quantizer.unpack_codes(
            words[sample_row_indices(len(space.points), self.cells * _SAMPLES_PER_CELL)]
        ).astype(np.float32)
        centers = run_lloyd(sample, sample[: self.cells], _KMEANS_ITERATIONS, 0, scale_progress(progress, 0.5, 0.6))
        self._centers = build_center_index(centers)
        labels = self._find_nearest_cells(words, 1, scale_progress(progress, 0.6, 0.9))[:, 0]
        cell_sizes = np.bincount(labels, minlength=self.cells)
        rows_by_cell = np.split(np.argsort(labels.astype(np.uint16), kind="stable"), cell_sizes.cumsum()[:-1])
        self._codes = quantizer.pack_panels(
            words,
            np.concatenate([pad_to_panels(cell_rows) for cell_rows in rows_by_cell]),
            scale_progress(progress, 0.9, 1),
        )
        self._first_panels = np.concatenate([[0], (-(-cell_sizes // ROWS_PER_PANEL)).cumsum()])

    def _find_nearest_cells(self, words: Int32Array, count: int, progress: ProgressCallback) -> IndexArray:
        """Return the indices of the `count` nearest cells for each code in `words`."""
        return self._centers.query(self._quantizer.unpack_codes(words), count, progress=progress)[1]

    def _search(self, queries: Matrix, heaps: NeighborHeaps, progress: ProgressCallback) -> None:
        """Scan each query's nearest cells and rerank the candidates. Radius queries use the exact scan instead.

        So do all queries if `effort` covers every cell or row, and any query whose cells hold fewer than k rows.
        """
        space, effort, k = self._space, check_integer(self.effort, "effort"), len(heaps.rows) // len(queries)
        candidate_count = k + (k + 4) * effort // 4
        if not heaps.is_unbounded or effort >= self.cells or candidate_count >= len(space.points):
            return super()._search(queries, heaps, progress)
        if space.points.dtype == np.uint8:
            queries = downcast_to_uint8(queries)
        words, _ = self._quantizer.encode(queries, MetricSpace.scales, scale_progress(progress, 0, 0.2))
        cells = self._find_nearest_cells(words, effort, scale_progress(progress, 0.2, 0.3))
        query_order = np.argsort(cells[:, 0], kind="stable")  # similar queries use the same cells and candidates
        reset_heaps(heaps)

        def search_range(start: int, stop: int) -> None:
            progress(0.3 + 0.7 * start / len(queries))
            query_indices = query_order[start:stop]
            candidates = reset_heaps(allocate_uniform_heaps(len(query_indices), candidate_count))
            # Scan the nearest cell first, for a tight threshold.
            for probed_cells in cells[query_indices, :1], cells[query_indices, 1:]:
                scan_cells(space, words[query_indices], probed_cells, self._codes, self._first_panels, candidates)
            rerank_candidates(space, queries, candidates.rows.reshape(-1, candidate_count), query_indices, heaps)

        elements_per_query = (
            effort * len(space.points) // self.cells + candidate_count * get_relative_cost(space.norm)
        ) * space.column_count
        step = min(
            _MAX_QUERIES_PER_TASK,
            _MAX_ELEMENTS_PER_TASK // elements_per_query + 1,
            -(-len(queries) // get_thread_count()),
        )
        parallel_map_ranges(search_range, len(queries), step)
        sort_heaps(heaps)
        if len(incomplete := np.flatnonzero(heaps.rows[k - 1 :: k] == NO_ROW)):  # their cells have fewer than k rows
            exact_heaps = allocate_uniform_heaps(len(incomplete), k)
            super()._search(queries[incomplete], exact_heaps, scale_progress(progress, 1, 1))
            heaps.distances.reshape(-1, k)[incomplete], heaps.rows.reshape(-1, k)[incomplete] = (
                exact_heaps.distances.reshape(-1, k),
                exact_heaps.rows.reshape(-1, k),
            )
