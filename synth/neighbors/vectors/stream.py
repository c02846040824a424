"""Weighted k-nearest search in one pass over uint8 rows, which may exceed memory. No index or copy is made."""

import numpy as np
from numpy.typing import NDArray

from synth.neighbors import topk
from synth.neighbors.vectors.norms import Matrix
from synth.neighbors.vectors.validation import allocate_aligned, as_read_only
from synth.runtime.errors import InputError
from synth.runtime.intrinsics import load_partial, prefetch
from synth.runtime.jit import inlined, kernel
from synth.runtime.progress import ProgressCallback, ignore_progress
from synth.runtime.simd import convert, load, madd_int16, reduce_add, splat
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float64Array, IndexArray
from synth.runtime.validation import check_integer

MAX_WEIGHT = 127  # a difference times its weight must fit in int16
_LANES = 64  # two registers, to hide the latency of a single accumulator
_SUM_LANES = _LANES // 2
_MAX_COLUMNS_PER_SUM = 4096  # more could overflow the int32 lanes
_PREFETCH_BYTES = 4096  # hardware prefetching stops at page boundaries
_BYTES_PER_TASK = 2**26


@inlined
def _compute_weighted_ssd(points: Matrix, offset: int, query: Matrix, weights: Matrix) -> float:
    """Return the weighted sum of squared differences between `query` and the row at flat `offset` in `points`."""
    column_count, result = len(query), 0
    vector_end = column_count - column_count % _LANES
    for start in range(0, vector_end, _MAX_COLUMNS_PER_SUM):
        sums = splat(np.int32(0), _SUM_LANES)
        for column in range(start, min(start + _MAX_COLUMNS_PER_SUM, vector_end), _LANES):
            prefetch(points, offset + column + _PREFETCH_BYTES)
            diff = convert(load(points, offset + column, _LANES), np.int16) - load(query, column, _LANES)
            sums += madd_int16(diff * load(weights, column, _LANES), diff)
        result += reduce_add(convert(sums, np.int64))
    if vector_end < column_count:
        tail_count = column_count - vector_end
        diff = convert(load_partial(points, offset + vector_end, tail_count, _LANES), np.int16) - load_partial(
            query, vector_end, tail_count, _LANES
        )
        result += reduce_add(madd_int16(diff * load_partial(weights, vector_end, tail_count, _LANES), diff))
    return float(result)


@kernel
def _scan_rows(
    points: Matrix,
    alive_mask: Matrix,
    start: int,
    stop: int,
    queries: Matrix,
    weights: Matrix,
    distances: Float64Array,
    rows: IndexArray,
) -> None:
    """Push rows `start:stop` onto each query's heap. An empty `alive_mask` selects all rows."""
    for row in range(start, stop):
        if len(alive_mask) == 0 or alive_mask[row]:
            for query in range(len(queries)):
                distance = _compute_weighted_ssd(points, row * points.shape[1], queries[query], weights[query])
                topk.push_candidate(distances[query], rows[query], distance, row)


def scan_bytes(
    points: NDArray[np.uint8],
    queries: NDArray[np.uint8],
    weights: Matrix,
    k: int,
    alive: NDArray[np.bool_] | None = None,
    *,
    progress: ProgressCallback = ignore_progress,
) -> tuple[Float64Array, IndexArray]:
    """Find the `k` rows with the smallest `sum(weights * (point - query) ** 2)`, for all queries in one pass.

    Parameters
    ----------
    points : (n, d) C-ordered uint8 array
        It may be a read-only memory map.
    queries : (m, d) uint8 array
    weights : (m, d) array of integers from 0 to `MAX_WEIGHT`
    k : int
    alive : (n,) boolean array, optional
        Rows where it is False are skipped.

    Returns
    -------
    sums : (m, k) float64 array
        In ascending order. If fewer than `k` rows are selected, all of them are returned.
    rows : (m, k) int64 array

    Examples
    --------
    >>> scan_bytes(np.uint8([[0, 9], [4, 0]]), np.uint8([[1, 0]]), np.array([[2, 0]]), 1)
    (array([[2.]]), array([[0]]))
    """
    points, queries, weights, k = np.asarray(points), np.asarray(queries), np.asarray(weights), check_integer(k, "k")
    if points.dtype != np.uint8 or points.ndim != 2 or not points.flags.c_contiguous:
        raise InputError(f"points must be a C-contiguous 2-D uint8 array, got {points.shape} of {points.dtype}")
    if queries.dtype != np.uint8 or queries.shape[1:] != points.shape[1:]:
        raise InputError(f"queries must be (m, {points.shape[1]}) uint8, got {queries.shape} of {queries.dtype}")
    if weights.shape != queries.shape or not np.isin(weights, np.arange(MAX_WEIGHT + 1)).all():
        raise InputError(f"weights must be a {queries.shape} array of integers from 0 to {MAX_WEIGHT}")
    if alive is not None and np.shape(alive) != (len(points),):
        raise InputError(f"alive must have shape ({len(points)},), one flag per row, got {np.shape(alive)}")
    alive_mask = as_read_only(np.ascontiguousarray(() if alive is None else alive, bool))
    shape = len(queries), min(k, len(points) if alive is None else np.count_nonzero(alive_mask))
    if 0 in shape:
        return np.empty(shape), np.empty(shape, np.int64)
    operands = allocate_aligned((2, *queries.shape), np.int16)
    operands[0], operands[1] = queries, weights

    def scan_range(start: int, stop: int) -> tuple[Float64Array, IndexArray]:
        progress(start / len(points))
        heaps = np.full(shape, np.inf), np.full(shape, topk.NO_ROW)
        _scan_rows(as_read_only(points), alive_mask, start, stop, operands[0], operands[1], *heaps)
        return heaps

    task_results = parallel_map_ranges(scan_range, len(points), max(_BYTES_PER_TASK // max(queries.size, 1), 1))
    distances, rows = (np.hstack(arrays) for arrays in zip(*task_results, strict=True))
    order = np.lexsort((rows, distances))[:, : shape[1]]
    progress(1.0)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
