"""Scan kernels: score panels of codes for a block of queries, and compute exact distances for the rows that pass."""

from typing import NamedTuple

import numpy as np

from synth.neighbors import topk
from synth.neighbors.vectors.heaps import NeighborHeaps, get_heap, push_neighbor
from synth.neighbors.vectors.matmul import MatrixMultiplier, compute_squared_norms
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import (
    HAMMING,
    MAX_UINT8_COLUMNS,
    Matrix,
    Norm,
    compute_row_distance,
    compute_uint8_distance,
)
from synth.neighbors.vectors.scan.lower_bounds import (
    MAX_THRESHOLD,
    MIN_THRESHOLD,
    NO_FILTER,
    QUERIES_PER_GROUP,
    ROWS_PER_PANEL,
    QuantizedCodes,
    compute_half_squared_norm,
    compute_score_threshold,
    prepare_query_code,
    score_panel,
)
from synth.neighbors.vectors.validation import CACHE_LINE_BYTES, as_read_only, view_as_bytes
from synth.runtime.intrinsics import masked_argmin, prefetch
from synth.runtime.jit import inlined, kernel
from synth.runtime.simd import count_trailing_zeros, less_equal_mask, load, splat
from synth.runtime.types import Float64Array, IndexArray, Int32Array

_ELEMENTS_PER_TILE = 2**16
_PRODUCT_TOLERANCE = 4e-15  # relative to K(x,x) + K(q,q), per column and degree; far above float64 error
_EMPTY_FLOAT64 = np.empty((0, 0))
_EMPTY_UINT8 = np.empty((0, 0), np.uint8)


class _Operands(NamedTuple):
    """Inputs of the exact distance. The queries are in `uint8_queries` or `float_queries`; the other is empty."""

    norm: Norm
    points: Matrix
    scales: Float64Array
    float_queries: Float64Array
    uint8_queries: Matrix


def can_use_uint8_kernel(space: MetricSpace, queries: Matrix) -> bool:
    """Return whether `compute_uint8_distance` supports this space and these queries."""
    is_unscaled_uint8 = space.points.dtype == queries.dtype == np.uint8 and not len(space.scales)
    return is_unscaled_uint8 and space.norm.kind <= HAMMING and queries.shape[1] <= MAX_UINT8_COLUMNS


def _make_operands(space: MetricSpace, queries: Matrix) -> _Operands:
    """Bundle the points of `space` with `queries`, as uint8 if that kernel applies and otherwise as float64."""
    use_uint8 = can_use_uint8_kernel(space, queries)
    query_arrays = (_EMPTY_FLOAT64, queries) if use_uint8 else (queries.astype(np.float64, copy=False), _EMPTY_UINT8)
    return _Operands(space.norm, view_as_bytes(space.points), space.scales, *map(as_read_only, query_arrays))


@inlined
def _compute_exact_distance(operands: _Operands, query: int, row: int) -> float:
    """Return the reduced distance between query `query` and point `row`."""
    if len(operands.uint8_queries):
        return compute_uint8_distance(operands.norm.kind, operands.points, row, operands.uint8_queries[query])
    return compute_row_distance(
        operands.norm,
        operands.points,
        row,
        operands.scales[row] if len(operands.scales) else 1.0,
        operands.float_queries[query],
    )


@inlined
def _compute_threshold(codes: QuantizedCodes, use_scores: bool, max_distance: float, base_score: int) -> int:
    """Return the maximum passing score. With `use_scores`, `max_distance` is already a score."""
    return (
        int(min(max_distance, MAX_THRESHOLD))
        if use_scores
        else compute_score_threshold(codes, max_distance, base_score)
    )


class _Scratch(NamedTuple):
    """Per-query work buffers for `_scan_panels`."""

    query_codes: Int32Array
    thresholds: Int32Array
    base_scores: Int32Array
    tail_norms: Int32Array  # |q|^2 / 2 of the words after the prefix, rounded up
    scores: Int32Array
    passed_queries: IndexArray


def _allocate_scratch(query_count: int, word_count: int) -> _Scratch:
    size = query_count + QUERIES_PER_GROUP
    query_codes, scores = np.zeros((size, word_count), np.int32), np.empty((size, ROWS_PER_PANEL), np.int32)
    thresholds, base_scores, tail_norms = np.zeros((3, size), np.int32)
    return _Scratch(query_codes, thresholds, base_scores, tail_norms, scores, np.empty(size, np.intp))


@kernel
def _scan_panels(
    operands: _Operands,
    codes: QuantizedCodes,
    words: Int32Array,
    visits: IndexArray,
    queries: IndexArray,
    panels: IndexArray,
    heaps: NeighborHeaps,
    scratch: _Scratch,
) -> None:
    """Score panels for groups of queries, and push the rows that pass onto `heaps`.

    Each row of `visits` is a (start, stop) range of `queries` followed by one of `panels`. If `operands` has no
    queries, scores are pushed instead of exact distances.
    """
    use_scores = len(operands.float_queries) + len(operands.uint8_queries) == 0
    thresholds, base_scores, tail_norms, scores = (
        scratch.thresholds,
        scratch.base_scores,
        scratch.tail_norms,
        scratch.scores,
    )
    for visit in range(len(visits)):
        query_indices = queries[visits[visit, 0] : visits[visit, 1]]
        query_codes = scratch.query_codes[
            : (len(query_indices) + QUERIES_PER_GROUP - 1) // QUERIES_PER_GROUP * QUERIES_PER_GROUP
        ]
        for query in range(len(query_codes)):
            thresholds[query] = MIN_THRESHOLD
        for query in range(len(query_indices)):
            query_words, distances = words[query_indices[query]], get_heap(heaps, query_indices[query])[0]
            base_scores[query] = prepare_query_code(codes.code_type, query_words, query_codes[query])
            if codes.prefix_word_count:
                tail_norms[query] = (
                    compute_half_squared_norm(codes.code_type, query_words[codes.prefix_word_count :]) + 1
                )
            if len(distances):
                thresholds[query] = _compute_threshold(codes, use_scores, distances[0], base_scores[query])
        for position in range(visits[visit, 2], visits[visit, 3]):
            panel = panels[position]
            for entry in range(
                score_panel(codes, panel, query_codes, thresholds, tail_norms, scores, scratch.passed_queries)
            ):
                query, score = scratch.passed_queries[entry], load(scores, entry * ROWS_PER_PANEL, ROWS_PER_PANEL)
                distances, rows = get_heap(heaps, query_indices[query])
                mask = less_equal_mask(score, splat(thresholds[query], ROWS_PER_PANEL))
                while mask:
                    lane = count_trailing_zeros(mask)
                    # While the heap is not full, take the lowest score first, for a tight bound.
                    if distances[0] == np.inf and codes.code_type != NO_FILTER:
                        lane = masked_argmin(score, mask, MAX_THRESHOLD)
                    mask ^= 1 << lane
                    row = codes.rows[panel * ROWS_PER_PANEL + lane]
                    if row < 0:
                        continue
                    distance = (
                        float(scores[entry, lane]) if use_scores else _compute_exact_distance(operands, query, row)
                    )
                    if distance <= distances[0]:
                        push_neighbor(heaps, distances, rows, distance, row)
                        thresholds[query] = _compute_threshold(codes, use_scores, distances[0], base_scores[query])
                        mask &= less_equal_mask(score, splat(thresholds[query], ROWS_PER_PANEL))


def scan_block(
    space: MetricSpace,
    queries: Matrix,
    words: Int32Array,
    query_indices: IndexArray,
    codes: QuantizedCodes,
    panels: IndexArray,
    heaps: NeighborHeaps,
) -> None:
    """Scan `panels` for the queries at `query_indices`, pushing exact reduced distances onto `heaps`.

    `words` holds the codes of all `queries`, and `codes` those of the points.
    """
    operands, visits = (
        _make_operands(space, queries[query_indices]),
        np.array([[0, len(query_indices), 0, len(panels)]]),
    )
    _scan_panels(
        operands,
        codes,
        words,
        visits,
        query_indices,
        panels,
        heaps,
        _allocate_scratch(len(query_indices), words.shape[1]),
    )


def scan_cells(
    space: MetricSpace,
    words: Int32Array,
    cells: IndexArray,
    codes: QuantizedCodes,
    first_panels: IndexArray,
    heaps: NeighborHeaps,
) -> None:
    """Scan the cells `cells[q]` for each query q, pushing code scores instead of exact distances onto `heaps`.

    `words` holds the codes of the queries. Cell c has the panels `first_panels[c]:first_panels[c + 1]` of `codes`.
    """
    if cells.size:
        unique_cells, query_counts = np.unique_counts(cells)
        query_indices, ends = np.argsort(cells, axis=None, kind="stable") // cells.shape[1], query_counts.cumsum()
        visits = np.column_stack(
            [ends - query_counts, ends, first_panels[unique_cells], first_panels[unique_cells + 1]]
        )
        scratch = _allocate_scratch(int(query_counts.max()), words.shape[1])
        _scan_panels(
            _make_operands(space, _EMPTY_FLOAT64),
            codes,
            words,
            visits,
            query_indices,
            np.arange(len(codes.panels)),
            heaps,
            scratch,
        )


@kernel
def _filter_products(
    operands: _Operands,
    products: Float64Array,
    point_squares: Float64Array,
    query_squares: Float64Array,
    first_row: int,
    first_query: int,
    heaps: NeighborHeaps,
    scratch: Float64Array,
) -> None:
    """Bound polynomial kernel distances by the dot `products`, and push exact distances for the pairs that pass."""
    norm, (query_kernels, thresholds, terms, powers) = operands.norm, (scratch[0], scratch[1], scratch[2], scratch[3])
    safety_factor = 1 - _PRODUCT_TOLERANCE * norm.degree * (operands.float_queries.shape[1] + 8)
    for query in range(len(query_kernels)):
        distances = get_heap(heaps, first_query + query)[0]
        query_kernels[query] = safety_factor * (norm.gamma * query_squares[query] + norm.coef0) ** norm.degree
        thresholds[query] = distances[0] - query_kernels[query] if len(distances) else -np.inf
    for row in range(len(products)):
        for query in range(len(query_kernels)):
            powers[query] = terms[query] = norm.gamma * products[row, query] + norm.coef0
        for _ in range(1, norm.degree):
            for query in range(len(query_kernels)):
                powers[query] *= terms[query]
        point_kernel = safety_factor * (norm.gamma * point_squares[row] + norm.coef0) ** norm.degree
        for query in range(len(query_kernels)):
            if point_kernel - 2 * powers[query] <= thresholds[query]:
                distances, rows = get_heap(heaps, first_query + query)
                push_neighbor(
                    heaps, distances, rows, _compute_exact_distance(operands, query, first_row + row), first_row + row
                )
                thresholds[query] = distances[0] - query_kernels[query]


def scan_polynomial_block(
    space: MetricSpace, queries: Matrix, query_range: range, rows: range, heaps: NeighborHeaps
) -> None:
    """Like `scan_block`, for a polynomial kernel, whose distances a matrix product gives up to rounding error."""
    operands = _make_operands(space, queries[query_range.start : query_range.stop])
    multiply, query_squares = MatrixMultiplier(operands.float_queries.T), compute_squared_norms(operands.float_queries)
    step, scratch = (
        max(_ELEMENTS_PER_TILE // max(space.column_count, len(query_range)), 16),
        np.empty((4, len(query_range))),
    )
    for start in rows[::step]:
        tile = space.get_scaled_points(slice(start, min(start + step, rows.stop)))
        _filter_products(
            operands,
            multiply(tile),
            compute_squared_norms(tile),
            query_squares,
            start,
            query_range.start,
            heaps,
            scratch,
        )


@kernel
def _rerank(operands: _Operands, candidates: IndexArray, query_indices: IndexArray, heaps: NeighborHeaps) -> None:
    """Implement `rerank_candidates`. Query i of `operands` has `candidates[i]` and the heap `query_indices[i]`."""
    row_bytes = operands.points.shape[1]
    for query in range(len(query_indices)):
        distances, rows = get_heap(heaps, query_indices[query])
        candidate_rows = candidates[query]
        for i in range(len(candidate_rows) - 1, -1, -1):  # the nearest entries of a heap are at its end
            for byte_offset in range(0, row_bytes, CACHE_LINE_BYTES):
                prefetch(operands.points, candidate_rows[max(i - 2, 0)] * row_bytes + byte_offset)
            if candidate_rows[i] != topk.NO_ROW:
                topk.push_candidate(
                    distances, rows, _compute_exact_distance(operands, query, candidate_rows[i]), candidate_rows[i]
                )


def rerank_candidates(
    space: MetricSpace, queries: Matrix, candidates: IndexArray, query_indices: IndexArray, heaps: NeighborHeaps
) -> None:
    """Push each query's candidate rows onto its heap with their exact reduced distances."""
    _rerank(_make_operands(space, queries[query_indices]), candidates, query_indices, heaps)
