"""Principal axes, and a projection onto them that gives a lower bound on Euclidean distances.

BLAS and LAPACK are avoided: their threads busy-wait after a call, which would slow the scan that follows.
"""

from typing import Any

import numpy as np

from synth.neighbors.vectors.matmul import MatrixMultiplier, compute_squared_norms, parallel_matmul
from synth.neighbors.vectors.scan.rounding import MAX_INT16_CODE_NORM, quantize_int16
from synth.runtime.intrinsics import HAS_AVX512, reinterpret
from synth.runtime.jit import inlined, kernel
from synth.runtime.simd import convert, full_like, load, madd_int16, splat, store
from synth.runtime.types import Float64Array, Int32Array

_LANES = 32 if HAS_AVX512 else 16
_ORDERING_ITERATIONS = 6
_MIN_RESIDUAL_FRACTION = 1e-20  # of a row's squared norm; a smaller residual is rounding error


@kernel
def _orthonormalize(rows: Float64Array) -> None:
    """Orthonormalize `rows` in place by modified Gram-Schmidt. A linearly dependent row becomes zero."""
    for row_index in range(len(rows)):
        row, initial_square, residual_square = rows[row_index], 0.0, 0.0
        for column in range(len(row)):
            initial_square += row[column] ** 2
        for axis_index in range(row_index):
            axis, dot = rows[axis_index], 0.0
            for column in range(len(row)):
                dot += row[column] * axis[column]
            for column in range(len(row)):
                row[column] -= dot * axis[column]
        for column in range(len(row)):
            residual_square += row[column] ** 2
        factor = 1 / np.sqrt(residual_square) if residual_square > _MIN_RESIDUAL_FRACTION * initial_square else 0.0
        for column in range(len(row)):
            row[column] *= factor


def estimate_principal_axes(sample: Float64Array, count: int) -> Float64Array:
    """Estimate the first `count` principal axes of a centered `sample` by subspace iteration, one per row.

    One iteration from the first rows finds the subspace, and further iterations within it order the axes.
    """
    basis = parallel_matmul(parallel_matmul(sample, sample[:count].T).T, sample)
    _orthonormalize(basis)
    projected = parallel_matmul(sample, basis.T)
    scatter, rotation = MatrixMultiplier(parallel_matmul(projected.T, projected)), np.eye(len(basis))
    for _ in range(_ORDERING_ITERATIONS):
        _orthonormalize(rotation := scatter(rotation))
    return parallel_matmul(rotation, basis)


@inlined
def _multiply_word(axes: Any, word: int) -> Any:
    """Return the dot product of the two int16 in `word` with the two int16 in each lane of `axes`."""
    return madd_int16(reinterpret(axes, np.int16), reinterpret(full_like(axes, word), np.int16))


@kernel
def _project(words: Int32Array, strips: Int32Array, product: Float64Array) -> None:
    """Multiply the int16 codes in `words` by the axes packed in `strips`, writing to `product`."""
    last_row, word_count = len(words) - 1, words.shape[1]
    for strip in range(len(strips)):
        for row in range(0, len(words), 4):
            a, b, c, d = (
                words[row],
                words[min(row + 1, last_row)],
                words[min(row + 2, last_row)],
                words[min(row + 3, last_row)],
            )
            sum_a = sum_b = sum_c = sum_d = splat(np.int32(0), _LANES)
            for word in range(word_count):
                axes = load(strips, (strip * word_count + word) * _LANES, _LANES)
                sum_a += _multiply_word(axes, a[word])
                sum_b += _multiply_word(axes, b[word])
                sum_c += _multiply_word(axes, c[word])
                sum_d += _multiply_word(axes, d[word])
            store(product[row], strip * _LANES, convert(sum_a, np.float64))
            store(product[min(row + 1, last_row)], strip * _LANES, convert(sum_b, np.float64))
            store(product[min(row + 2, last_row)], strip * _LANES, convert(sum_c, np.float64))
            store(product[min(row + 3, last_row)], strip * _LANES, convert(sum_d, np.float64))


@kernel
def _append_residual_norms(words: Int32Array, product: Float64Array, factor: float, result: Float64Array) -> None:
    """Write `product * factor` to `result`, with the norm of each row's residual in the last column."""
    for row in range(len(words)):
        squared_norm, projected_square = 0, 0.0
        for word in range(words.shape[1]):
            squared_norm += np.int16(words[row, word]) ** 2 + (words[row, word] >> 16) ** 2
        for axis in range(result.shape[1] - 1):
            result[row, axis] = coordinate = product[row, axis] * factor
            projected_square += coordinate**2
        result[row, -1] = np.sqrt(max(squared_norm - projected_square, 0.0))


class Projection:
    """Maps a row to its coordinates on `axes`, followed by the norm of the residual.

    Rows and axes are rounded to int16, whose products are exact and four times as fast as float64. The map never
    increases a distance between rounded rows, for any matrix of axes with norm <= 1.
    """

    def __init__(self, axes: Float64Array) -> None:
        words = quantize_int16(axes * MAX_INT16_CODE_NORM, clip_norm=True)
        rounded = words.view(np.int16).astype(np.float64)
        norm = np.sqrt(np.abs(parallel_matmul(rounded, rounded.T)).sum(1).max())  # Gershgorin bound
        self._factor, self._width = 1 / max(float(norm), 1), len(axes) + 1
        padded = np.pad(words, ((0, -len(words) % _LANES), (0, 0)))
        self._strips = np.ascontiguousarray(padded.reshape(-1, _LANES, words.shape[1]).swapaxes(1, 2))

    def __call__(self, rows: Float64Array) -> Float64Array:
        words, product = quantize_int16(rows, clip_norm=True), np.empty((len(rows), len(self._strips) * _LANES))
        result = np.empty((len(rows), self._width))
        _project(words, self._strips, product)
        _append_residual_norms(words, product, self._factor, result)
        return result


def truncate_projection(projected: Float64Array, width: int) -> Float64Array:
    """Reduce the output of a `Projection` to `width` columns, merging the dropped axes into the residual norm."""
    return np.column_stack([projected[:, : width - 1], np.sqrt(compute_squared_norms(projected[:, width - 1 :]))])
