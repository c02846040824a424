"""Distance kernels. They return *reduced* distances, which omit the final root: cheaper, and in the same order.

A scan computes one row at a time, with one column per SIMD lane; a tree computes a panel of rows, one per lane. Both
add the same float64 terms in the same order, so all indexes give bit-identical distances and break ties alike.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.neighbors.vectors.powers import simd_pow
from synth.runtime.intrinsics import (
    load_partial,
    make_enum_values,
    not_equal,
    reduce_add_ordered,
    reinterpret,
    sqrt,
    strict_add,
    strict_div,
    strict_mul,
    strict_sub,
)
from synth.runtime.jit import inlined, subkernel
from synth.runtime.simd import convert, full_like, load, madd_int16, maximum, minimum, reduce_add, reduce_max, splat
from synth.runtime.types import Float64Array

type Matrix = NDArray[Any]  # (rows, columns) of uint8, float32 or float64

# Norm kinds: the term accumulated over the coordinate differences. Those up to HAMMING have a uint8 kernel.
SQUARED_L2, L1, CHEBYSHEV, HAMMING, WEIGHTED_SQUARED_L2, MINKOWSKI, SCALED_MINKOWSKI, POLYNOMIAL = make_enum_values(8)
_DIFF_TIMES_QUERY, _QUERY_SQUARES = make_enum_values(10)[8:]  # auxiliary sums for POLYNOMIAL
PANEL_SIZE = 8
_SUM_LANES = 8  # column c is added to partial sum c % _SUM_LANES
_BYTE_LANES = 64
_BYTE_SUM_LANES = 32
MAX_UINT8_COLUMNS = 2**18  # more could overflow the int32 lanes
_TINY = float(np.finfo(np.float64).tiny)


class Norm(NamedTuple):
    """A distance kernel and its parameters.

    SCALED_MINKOWSKI is MINKOWSKI for exponents that would overflow: differences are divided by their maximum, and
    the root is taken.
    """

    kind: int
    exponent: float = 2.0  # for a sum of powers, reduced distance = distance ** exponent
    weights: Float64Array = np.empty(0)
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 0


@inlined
def _accumulate(kind: int, exponent: float, accumulator: Any, diff: Any, query: Any, factor: Any) -> Any:
    """Accumulate one difference per lane.

    `factor` is the weight for WEIGHTED_SQUARED_L2, and the maximum difference for SCALED_MINKOWSKI.
    """
    if kind == SQUARED_L2:
        term = strict_mul(diff, diff)
    elif kind == L1:
        term = abs(diff)
    elif kind == CHEBYSHEV:
        return maximum(accumulator, abs(diff))
    elif kind == HAMMING:
        term = not_equal(diff, full_like(diff, 0))
    elif kind == WEIGHTED_SQUARED_L2:
        term = strict_mul(strict_mul(diff, factor), diff)
    elif kind <= SCALED_MINKOWSKI:
        term = simd_pow(strict_div(abs(diff), factor) if kind == SCALED_MINKOWSKI else abs(diff), exponent)
    else:
        term = strict_mul(diff if kind == _DIFF_TIMES_QUERY else query, query)
    return strict_add(accumulator, term)


@subkernel
def _compute_polynomial_distance(norm: Norm, squares: Any, cross: Any, query_squares: Any) -> Any:
    """Compute K(x,x) - 2K(x,q) + K(q,q) from |x-q|^2, (x-q).q and |q|^2.

    The recurrence avoids catastrophic cancellation as x approaches q.
    """
    gamma = full_like(squares, norm.gamma)
    squares, cross = strict_mul(gamma, squares), strict_mul(gamma, cross)
    query_base = strict_add(strict_mul(gamma, query_squares), full_like(squares, norm.coef0))
    mixed_base, base_diff = strict_add(query_base, cross), strict_add(squares, cross)
    point_base = strict_add(mixed_base, base_diff)
    result, increment, correction = squares, squares, strict_mul(base_diff, strict_add(base_diff, cross))
    for _ in range(1, norm.degree):
        increment = strict_add(strict_mul(query_base, increment), correction)
        result = strict_add(strict_mul(mixed_base, result), increment)
        correction = strict_mul(correction, point_base)
    return maximum(result, full_like(result, 0))


def obeys_triangle_inequality(norm: Norm) -> bool:
    return norm.exponent >= 1


def get_relative_cost(norm: Norm) -> int:
    """Return the approximate run time of `norm` relative to SQUARED_L2."""
    return {MINKOWSKI: 16, SCALED_MINKOWSKI: 16, POLYNOMIAL: 4}.get(norm.kind, 1)


@inlined
def load_as_float64(raw: Matrix, itemsize: int, index: int, count: int) -> Any:
    """Load `count` <= 8 elements at flat `index` of a `view_as_bytes` matrix, as zero-padded float64 lanes."""
    if itemsize == 8:
        return reinterpret(
            load(raw, index * 8, 64) if count == 8 else load_partial(raw, index * 8, count * 8, 64), np.float64
        )
    if itemsize == 4:
        float32_bytes = load(raw, index * 4, 32) if count == 8 else load_partial(raw, index * 4, count * 4, 32)
        return convert(reinterpret(float32_bytes, np.float32), np.float64)
    return convert(
        convert(load(raw, index, 8) if count == 8 else load_partial(raw, index, count, 8), np.int32), np.float64
    )


@inlined
def _accumulate_columns(
    kind: int, norm: Norm, sums: Any, point: Any, query: Float64Array, column: int, count: int, max_diff: float
) -> Any:
    """Accumulate into `sums` the terms of `count` columns, starting at `column`.

    `point` holds the point's values in those columns. `max_diff` is the divisor for SCALED_MINKOWSKI.
    """
    query_values = load_partial(query, column, count, _SUM_LANES)
    factor = (
        load_partial(norm.weights, column, count, _SUM_LANES)
        if kind == WEIGHTED_SQUARED_L2
        else full_like(query_values, max_diff)
    )
    return _accumulate(kind, norm.exponent, sums, strict_sub(point, query_values), query_values, factor)


@inlined
def _sum_row(
    kind: int, norm: Norm, points: Matrix, row: int, scale: float, query: Float64Array, max_diff: float
) -> float:
    """Reduce the terms of `kind` between `points[row] * scale` and `query`. `points` is a `view_as_bytes` matrix."""
    column_count, row_bytes = len(query), points.shape[1]
    itemsize = 1 if row_bytes == column_count else 4 if row_bytes == 4 * column_count else 8
    sums, scales, tail_count = splat(0.0, _SUM_LANES), splat(scale, _SUM_LANES), column_count % _SUM_LANES
    for column in range(0, column_count - tail_count, _SUM_LANES):
        point = strict_mul(load_as_float64(points, itemsize, row * column_count + column, _SUM_LANES), scales)
        sums = _accumulate_columns(kind, norm, sums, point, query, column, _SUM_LANES, max_diff)
    if tail_count:
        point = strict_mul(load_as_float64(points, itemsize, (row + 1) * column_count - tail_count, tail_count), scales)
        sums = _accumulate_columns(kind, norm, sums, point, query, column_count - tail_count, tail_count, max_diff)
    return reduce_max(sums) if kind == CHEBYSHEV else reduce_add_ordered(sums)  # type: ignore[no-any-return]


@subkernel
def _sum_row_generic(
    kind: int, norm: Norm, points: Matrix, row: int, scale: float, query: Float64Array, max_diff: float
) -> float:
    """Call `_sum_row` without inlining, so that all values of `kind` use one compiled copy."""
    return _sum_row(kind, norm, points, row, scale, query, max_diff)


@inlined
def compute_row_distance(norm: Norm, points: Matrix, row: int, scale: float, query: Float64Array) -> float:
    """Return the reduced distance from `points[row] * scale` to `query`."""
    if norm.kind == SQUARED_L2:
        return _sum_row(SQUARED_L2, norm, points, row, scale, query, 1.0)
    if norm.kind < SCALED_MINKOWSKI:
        return _sum_row_generic(norm.kind, norm, points, row, scale, query, 1.0)
    if norm.kind == SCALED_MINKOWSKI:
        max_diff = max(_sum_row_generic(CHEBYSHEV, norm, points, row, scale, query, 1.0), _TINY)
        scaled_sum = splat(_sum_row_generic(SCALED_MINKOWSKI, norm, points, row, scale, query, max_diff), PANEL_SIZE)
        return reduce_max(strict_mul(simd_pow(scaled_sum, 1 / norm.exponent), splat(max_diff, PANEL_SIZE)))  # type: ignore[no-any-return]
    squares = splat(_sum_row_generic(SQUARED_L2, norm, points, row, scale, query, 1.0), PANEL_SIZE)
    cross = splat(_sum_row_generic(_DIFF_TIMES_QUERY, norm, points, row, scale, query, 1.0), PANEL_SIZE)
    query_squares = splat(_sum_row_generic(_QUERY_SQUARES, norm, points, row, scale, query, 1.0), PANEL_SIZE)
    return reduce_max(_compute_polynomial_distance(norm, squares, cross, query_squares))  # type: ignore[no-any-return]


@inlined
def _accumulate_uint8(kind: int, accumulator: Any, point: Any, query: Any) -> Any:
    """Accumulate the differences of two uint8 vectors into int32 lanes."""
    diff = convert(point, np.int16) - convert(query, np.int16)
    if kind == SQUARED_L2:
        return accumulator + madd_int16(diff, diff)
    if kind == CHEBYSHEV:
        return reinterpret(maximum(reinterpret(accumulator, np.int16), abs(diff)), np.int32)
    return accumulator + madd_int16(
        abs(diff) if kind == L1 else not_equal(diff, full_like(diff, 0)), full_like(diff, 1)
    )


@inlined
def compute_uint8_distance(kind: int, points: Matrix, row: int, query: Matrix) -> float:
    """Return the reduced distance between two uint8 rows, in exact integer arithmetic."""
    column_count = len(query)
    tail_count = (column_count - 1) % _BYTE_LANES + 1
    sums = splat(np.int32(0), _BYTE_SUM_LANES)
    for column in range(0, column_count - tail_count, _BYTE_LANES):
        sums = _accumulate_uint8(
            kind, sums, load(points, row * column_count + column, _BYTE_LANES), load(query, column, _BYTE_LANES)
        )
    point = load_partial(points, (row + 1) * column_count - tail_count, tail_count, _BYTE_LANES)
    sums = _accumulate_uint8(kind, sums, point, load_partial(query, column_count - tail_count, tail_count, _BYTE_LANES))
    return float(reduce_max(reinterpret(sums, np.int16)) if kind == CHEBYSHEV else reduce_add(convert(sums, np.int64)))


@inlined
def _compute_panel_diff(low: Float64Array, high: Float64Array, is_box: bool, flat_index: int, query_values: Any) -> Any:
    """Return, along one axis, the difference from the query to the nearest coordinate of each box or point."""
    nearest = load(low, flat_index, PANEL_SIZE)
    if is_box:
        nearest = minimum(maximum(nearest, query_values), load(high, flat_index, PANEL_SIZE))
    return strict_sub(nearest, query_values)


@inlined
def _sum_panel(
    kind: int,
    norm: Norm,
    low: Float64Array,
    high: Float64Array,
    is_box: bool,
    first: int,
    query: Float64Array,
    factor: Any,
) -> Any:
    """Reduce the terms of `kind` for a panel of boxes or points, in the same order as `_sum_row`.

    The arguments are as for `compute_panel_distances`, and `factor` is as for `_accumulate`.
    """
    column_count, stride = low.shape
    result = splat(0.0, PANEL_SIZE)
    step = 1 if column_count <= _SUM_LANES else _SUM_LANES  # single-term partial sums need no separate loop
    for start in range(step):
        partial_sum, column = splat(0.0, PANEL_SIZE), start
        while column < column_count:
            query_values = splat(query[np.uint64(column)], PANEL_SIZE)
            if kind == WEIGHTED_SQUARED_L2:
                factor = splat(norm.weights[column], PANEL_SIZE)
            diff = _compute_panel_diff(low, high, is_box, column * stride + first, query_values)
            partial_sum = _accumulate(kind, norm.exponent, partial_sum, diff, query_values, factor)
            column += step
        result = maximum(result, partial_sum) if kind == CHEBYSHEV else strict_add(result, partial_sum)
    return result


@subkernel
def _sum_panel_generic(
    kind: int, norm: Norm, low: Float64Array, high: Float64Array, first: int, query: Float64Array, factor: Any
) -> Any:
    """Call `_sum_panel` without inlining, so that all values of `kind` use one compiled copy."""
    return _sum_panel(kind, norm, low, high, True, first, query, factor)


@inlined
def compute_panel_distances(
    norm: Norm, low: Float64Array, high: Float64Array, is_box: bool, first: int, query: Float64Array
) -> Any:
    """Return the reduced distances from `query` to the `PANEL_SIZE` boxes that start at index `first`.

    `low` and `high` are (columns, boxes) arrays of corners. For points, pass the same array twice, with
    `is_box=False` to skip the clamping.
    """
    one = splat(1.0, PANEL_SIZE)
    if norm.kind == SQUARED_L2:
        return _sum_panel(SQUARED_L2, norm, low, high, is_box, first, query, one)
    if norm.kind < SCALED_MINKOWSKI:
        return _sum_panel_generic(norm.kind, norm, low, high, first, query, one)
    if norm.kind == SCALED_MINKOWSKI:
        max_diff = maximum(_sum_panel_generic(CHEBYSHEV, norm, low, high, first, query, one), splat(_TINY, PANEL_SIZE))
        return strict_mul(
            simd_pow(_sum_panel_generic(SCALED_MINKOWSKI, norm, low, high, first, query, max_diff), 1 / norm.exponent),
            max_diff,
        )
    squares = _sum_panel_generic(SQUARED_L2, norm, low, high, first, query, one)
    cross = _sum_panel_generic(_DIFF_TIMES_QUERY, norm, low, high, first, query, one)
    return _compute_polynomial_distance(
        norm, squares, cross, _sum_panel_generic(_QUERY_SQUARES, norm, low, high, first, query, one)
    )


@inlined
def get_reduction_exponent(norm: Norm) -> float:
    """Return e such that reduced distance = true distance ** e."""
    return 1.0 if norm.kind == SCALED_MINKOWSKI else norm.exponent


@inlined
def to_true_distances(norm: Norm, reduced: Any) -> Any:
    """Convert a vector of reduced distances to true distances, to which the triangle inequality applies."""
    exponent = get_reduction_exponent(norm)
    return sqrt(reduced) if exponent == 2 else simd_pow(reduced, 1 / exponent)
