"""Exact linear scan. Exact distances are computed only for the rows that a lower bound cannot exclude."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from synth.neighbors.vectors import norms
from synth.neighbors.vectors.heaps import NeighborHeaps, allocate_heaps, merge_heaps, reset_heaps, sort_heaps
from synth.neighbors.vectors.index import Index
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import Matrix, get_relative_cost
from synth.neighbors.vectors.scan.blocked import can_use_uint8_kernel, scan_block, scan_polynomial_block
from synth.neighbors.vectors.scan.lower_bounds import QUERIES_PER_GROUP, ROWS_PER_PANEL, QuantizedCodes
from synth.neighbors.vectors.scan.quantizer import Quantizer, add_tolerance, make_empty_codes, pad_to_panels
from synth.neighbors.vectors.scan.seeding import argsort_by_cell, seed_heaps
from synth.neighbors.vectors.validation import as_contiguous, downcast_to_uint8
from synth.runtime.progress import ProgressCallback, scale_progress
from synth.runtime.threads import get_thread_count, parallel_map
from synth.runtime.types import IndexArray

_MIN_QUERIES_FOR_CODES = 12  # encoding costs about as much as this many unfiltered scans
_MIN_ELEMENTS_FOR_CODES = 2**21  # fitting the quantizer costs about as much as comparing this many elements
_MIN_EXPECTED_QUERIES = 256  # more queries may follow those that trigger the encoding
_MIN_ELEMENTS_FOR_THREADS = 2**20
_ROW_OVERHEAD_ELEMENTS = 32  # per-row overhead, as a number of elements compared
_MAX_BLOCK_QUERIES = 256
_MAX_BLOCK_BYTES = 2**19  # a block's queries and heaps must fit in a core's cache
_MIN_BLOCK_QUERIES = 64  # fewer queries do not amortize loading a panel from memory
_PREFIX_DIVISOR = 4  # the first quarter of the principal coordinates is scored first
_MAX_ELEMENTS_PER_TASK = 2**30  # a task takes a fraction of a second even if no row is excluded


def _make_low_discrepancy_order(count: int) -> IndexArray:
    """Permute `range(count)` by the golden-ratio sequence, so that sorted data also gives tight bounds early."""
    return np.argsort(np.arange(count) * ((math.sqrt(5) - 1) / 2) % 1)


def _partition_work(query_count: int, query_bytes: int, k: int, elements_per_query: int) -> tuple[int, int]:
    """Return the number of queries per block, and the number of threads that split the rows for one block."""
    thread_count = get_thread_count() if query_count * elements_per_query >= _MIN_ELEMENTS_FOR_THREADS else 1
    if query_count < QUERIES_PER_GROUP * thread_count:
        return query_count, thread_count
    max_block_size = min(
        max(_MAX_BLOCK_BYTES // query_bytes, _MIN_BLOCK_QUERIES),
        max(_MAX_BLOCK_BYTES // (16 * k), QUERIES_PER_GROUP),
        _MAX_BLOCK_QUERIES,
    )
    block_count = math.ceil(query_count / max_block_size / thread_count) * thread_count
    return math.ceil(query_count / block_count / QUERIES_PER_GROUP) * QUERIES_PER_GROUP, 1


class _ScanPlan(NamedTuple):
    """The codes to scan and their order. `quantizer` is None until the points have been encoded."""

    quantizer: Quantizer | None
    codes: QuantizedCodes
    panels: IndexArray  # in scan order
    first_panels: IndexArray | None = None  # of each cell, if the rows are sorted by cell for `seed_heaps`


class ScanIndex(Index):
    """Exact scan index. Codes are built once enough queries amortize them; they affect speed, never results."""

    name = "scan"

    def __init__(self, space: MetricSpace) -> None:
        super().__init__(space)
        self._total_query_count = 0
        codes = make_empty_codes(len(self._space.points))
        self._plan = _ScanPlan(None, codes, np.arange(len(codes.panels)))

    def _encode_if_worthwhile(self, query_count: int, progress: ProgressCallback) -> ProgressCallback:
        """Build the codes if the queries so far justify the cost. Return the callback for the remaining progress."""
        space = self._space
        self._total_query_count += query_count
        element_count = (
            self._total_query_count
            * len(space.points)
            * (space.column_count + _ROW_OVERHEAD_ELEMENTS)
            * get_relative_cost(space.norm)
        )
        is_worthwhile = self._total_query_count >= _MIN_QUERIES_FOR_CODES and element_count >= _MIN_ELEMENTS_FOR_CODES
        if self._plan.quantizer or not is_worthwhile or space.norm.kind == norms.POLYNOMIAL:
            return progress
        space.points = downcast_to_uint8(space.points)
        quantizer = Quantizer(space, max(self._total_query_count, _MIN_EXPECTED_QUERIES), bounds_only=True)
        words, tolerance = quantizer.encode(space.points, space.scales, scale_progress(progress, 0, 0.15))
        rows, first_panels = argsort_by_cell(words) if quantizer.reduction.is_pca else (np.arange(len(words)), None)
        codes = add_tolerance(
            quantizer.pack_panels(words, pad_to_panels(rows), scale_progress(progress, 0.15, 0.2)), tolerance
        )
        codes = codes._replace(prefix_word_count=words.shape[1] // _PREFIX_DIVISOR * quantizer.reduction.is_pca)
        self._plan = _ScanPlan(quantizer, codes, _make_low_discrepancy_order(len(codes.panels)), first_panels)
        return scale_progress(progress, 0.2, 1)

    def _search(self, queries: Matrix, heaps: NeighborHeaps, progress: ProgressCallback) -> None:
        """Scan all panels for blocks of queries in parallel, after encoding the points if that is worthwhile."""
        progress = self._encode_if_worthwhile(len(queries), progress)
        space, (quantizer, codes, panels, first_panels) = self._space, self._plan
        if space.points.dtype == np.uint8:
            queries = downcast_to_uint8(queries)
        words = np.empty((len(queries), 0), np.int32)
        if quantizer:
            words, tolerance = quantizer.encode(queries, MetricSpace.scales, scale_progress(progress, 0, 0.05))
            codes = add_tolerance(codes, tolerance)

        k = len(heaps.rows) // len(queries) + 1
        row_cost = space.column_count * get_relative_cost(space.norm) + _ROW_OVERHEAD_ELEMENTS * k.bit_length()
        query_bytes = space.column_count * (1 if can_use_uint8_kernel(space, queries) else 8)
        block_size, split_count = _partition_work(len(queries), query_bytes, k, len(space.points) * row_cost)
        extra_heaps = [
            allocate_heaps(heaps.starts, heaps.max_distance, heaps.is_count_only) for _ in range(split_count - 1)
        ]
        split_heaps = [reset_heaps(split) for split in (heaps, *extra_heaps)]
        tasks = list(product(range(0, len(queries), block_size), range(split_count)))
        panel_step = max(_MAX_ELEMENTS_PER_TASK // (block_size * row_cost * ROWS_PER_PANEL), 1) * split_count
        if len(panels) > 2 * panel_step and not can_use_uint8_kernel(space, queries):  # convert once
            queries = as_contiguous(queries, np.float64)
        # Similar queries access the same rows, which are then cached.
        query_order = np.arange(len(queries)) if first_panels is None else argsort_by_cell(words)[0]

        def run_task(first_panel: int, task: tuple[int, int]) -> None:
            """Scan from `first_panel` for one `task`: a block's first query and the index of its panel split."""
            start, split = task
            task_panels, query_indices = (
                panels[first_panel : first_panel + panel_step],
                query_order[start : start + block_size],
            )
            progress(0.05 + 0.95 * (first_panel + len(task_panels) * start / len(queries)) / len(panels))
            task_panels = task_panels[
                len(task_panels) * split // split_count : len(task_panels) * (split + 1) // split_count
            ]
            if first_panel == 0 and first_panels is not None and split_count == 1 and heaps.is_unbounded:
                seed_heaps(space, queries, words, query_indices, codes, first_panels, heaps)
            if space.norm.kind == norms.POLYNOMIAL and len(query_indices) > QUERIES_PER_GROUP and len(task_panels):
                rows = range(len(space.points))[
                    task_panels[0] * ROWS_PER_PANEL : (task_panels[-1] + 1) * ROWS_PER_PANEL
                ]
                scan_polynomial_block(
                    space, queries, range(start, start + len(query_indices)), rows, split_heaps[split]
                )
            else:
                scan_block(space, queries, words, query_indices, codes, task_panels, split_heaps[split])

        for first_panel in range(0, len(panels), panel_step):
            parallel_map(partial(run_task, first_panel), tasks)
        for split in extra_heaps:
            merge_heaps(heaps, split)
        sort_heaps(heaps)
