"""Matrix multiplication that is bit-identical for a row in any batch, and leaves no BLAS threads busy-waiting."""

import numpy as np

from synth.neighbors.vectors.norms import Matrix
from synth.neighbors.vectors.validation import as_read_only, stack_row_chunks
from synth.runtime.intrinsics import HAS_AVX512, store_partial
from synth.runtime.jit import kernel
from synth.runtime.simd import load, splat
from synth.runtime.types import Float64Array

_LANES = 32 if HAS_AVX512 else 8


@kernel
def _multiply_strips(left: Float64Array, strips: Float64Array, product: Float64Array) -> None:
    """Compute `product = left @ right`, four rows at a time. `strips` holds `right` in strips of `_LANES` columns."""
    last_row, inner_size, width = len(left) - 1, left.shape[1], product.shape[1]
    for strip in range(len(strips)):
        for row in range(0, len(left), 4):
            a, b, c, d = (
                left[row],
                left[min(row + 1, last_row)],
                left[min(row + 2, last_row)],
                left[min(row + 3, last_row)],
            )
            sum_a = sum_b = sum_c = sum_d = splat(0.0, _LANES)
            for column in range(inner_size):
                right = load(strips, (strip * inner_size + column) * _LANES, _LANES)
                sum_a += splat(a[column], _LANES) * right
                sum_b += splat(b[column], _LANES) * right
                sum_c += splat(c[column], _LANES) * right
                sum_d += splat(d[column], _LANES) * right
            first_column, count = strip * _LANES, min(width - strip * _LANES, _LANES)
            store_partial(product[row], first_column, count, sum_a)
            store_partial(product[min(row + 1, last_row)], first_column, count, sum_b)
            store_partial(product[min(row + 2, last_row)], first_column, count, sum_c)
            store_partial(product[min(row + 3, last_row)], first_column, count, sum_d)


class MatrixMultiplier:
    """`MatrixMultiplier(right)(left)` computes `left @ right` in float64, on the calling thread."""

    def __init__(self, right: Float64Array) -> None:
        inner_size, self.column_count = right.shape
        padded = np.zeros((inner_size, -(-self.column_count // _LANES) * _LANES))
        padded[:, : self.column_count] = right
        self._strips = np.ascontiguousarray(padded.reshape(inner_size, -1, _LANES).swapaxes(0, 1))

    def __call__(self, left: Float64Array) -> Float64Array:
        product = np.empty((len(left), self.column_count))
        _multiply_strips(as_read_only(np.ascontiguousarray(left, np.float64)), self._strips, product)
        return product


def parallel_matmul(left: Float64Array, right: Float64Array) -> Float64Array:
    """Compute `left @ right` in parallel over chunks of rows."""
    multiply = MatrixMultiplier(right)
    return stack_row_chunks(lambda rows: multiply(left[rows]), left.shape)


def compute_squared_norms(rows: Matrix) -> Float64Array:
    """Return the squared Euclidean norm of each row."""
    return np.einsum("ij,ij->i", rows, rows)  # type: ignore[no-any-return]
