"""Selection of the dimension reduction with the lowest estimated scan cost, by a trial on a sample."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from synth.neighbors.vectors.matmul import compute_squared_norms, parallel_matmul
from synth.neighbors.vectors.scan.projection import Projection, estimate_principal_axes, truncate_projection
from synth.neighbors.vectors.scan.rounding import estimate_int8_scale, quantize_int8, unpack_int8_codes
from synth.runtime.intrinsics import HAS_AVX2, HAS_AVX512
from synth.runtime.jit import kernel
from synth.runtime.types import Float64Array

_PROBE_COUNT = 32
_PCA_WIDTHS = (16, 32, 64, 128)
_MIN_SAMPLES_PER_AXIS = 8
_BLOCK_SIZES = (2, 4, 8, 16)
_BLOCK_SAMPLE_SIZE = 512
_SCALE_SAMPLE_SIZE = 128
# Approximate costs in CPU cycles, to trade code length against the number of rows that pass the filter.
_DOT_CYCLES = 1 / 56  # per code coordinate, with AVX-512
_L1_CYCLES = 1 / 40  # per code coordinate, with AVX-512
_INT8_COST_RATIO = 0.55  # relative to an INT16_DOT code
_EXACT_DISTANCE_CYCLES = 60
_CYCLES_PER_ROW_BYTE = 1 / 8  # added to the cost of an exact distance


def identity(rows: Float64Array) -> Float64Array:
    return rows


class DimensionReduction(NamedTuple):
    """A map to fewer dimensions that increases no distance by more than `2 * max_error`."""

    apply: Callable[[Float64Array], Float64Array] = identity
    max_error: float = 0.0
    is_pca: bool = False  # whether the reduced rows start with the principal coordinates
    int8_scale: float = 0.0  # if nonzero, the full rows are multiplied by this and rounded to int8 instead


def _estimate_false_positive_cost(bounds: Float64Array, exact: Float64Array, row_bytes: int) -> float:
    """Estimate the cycles per pair spent on rows that are not a probe's nearest but that `bounds` cannot exclude."""
    nearest = exact.min(1, keepdims=True)
    return float(np.mean((bounds < nearest) & (exact > nearest))) * (
        _EXACT_DISTANCE_CYCLES + row_bytes * _CYCLES_PER_ROW_BYTE
    )


def _compute_probe_distances(rows: Float64Array) -> Float64Array:
    """Return the Euclidean distances from the first `_PROBE_COUNT` rows to the remaining rows."""
    squares, products = compute_squared_norms(rows), parallel_matmul(rows[_PROBE_COUNT:], rows[:_PROBE_COUNT].T).T
    return np.sqrt(np.maximum(squares[:_PROBE_COUNT, None] + squares[_PROBE_COUNT:] - 2 * products, 0))


def select_euclidean_reduction(sample: Float64Array, row_bytes: int, *, bounds_only: bool) -> DimensionReduction:
    """Choose the cheapest of PCA, int8 codes (with `bounds_only`) and no reduction, for a centered `sample`."""
    column_count, exact = sample.shape[1], _compute_probe_distances(sample)
    cycles = _DOT_CYCLES * (2 if bounds_only and not HAS_AVX512 else 1)  # rankings must not depend on the CPU
    min_cost, best = column_count * cycles, DimensionReduction()
    widths = [
        width for width in _PCA_WIDTHS if 2 * width <= column_count and width * _MIN_SAMPLES_PER_AXIS <= len(sample)
    ]
    if widths:
        axes = estimate_principal_axes(sample[_PROBE_COUNT:], widths[-1] - 1)
        projected = Projection(axes)(sample)
        costs = [
            width * cycles
            + _estimate_false_positive_cost(
                _compute_probe_distances(truncate_projection(projected, width)), exact, row_bytes
            )
            for width in widths
        ]
        if min(costs) < min_cost:
            min_cost, width = min(zip(costs, widths, strict=True))
            best = DimensionReduction(Projection(axes[: width - 1]), column_count**0.5 / 2, is_pca=True)
    if bounds_only and HAS_AVX2 and (cost := column_count * cycles * _INT8_COST_RATIO) < min_cost:
        scale = estimate_int8_scale(sample[:_SCALE_SAMPLE_SIZE])
        words, error = quantize_int8(sample * scale)
        if (
            cost
            + _estimate_false_positive_cost(
                (_compute_probe_distances(unpack_int8_codes(words)) - 2 * error) / scale, exact, row_bytes
            )
            < min_cost
        ):
            best = DimensionReduction(int8_scale=scale)
    return best


@kernel
def _sum_column_pairs(rows: Float64Array, sums: Float64Array) -> None:
    """Write the sum of each pair of adjacent columns of `rows` to `sums`."""
    for row in range(len(rows)):
        values, row_sums = rows[row], sums[row]
        row_sums[-1] = values[-1]  # an unpaired last column is copied
        for pair in range(len(values) // 2):
            row_sums[pair] = values[np.uint64(2 * pair)] + values[np.uint64(2 * pair + 1)]


def _sum_column_blocks(rows: Float64Array, block_size: int) -> Float64Array:
    """Sum each run of `block_size` adjacent columns. `block_size` must be a power of two."""
    for _ in range(block_size.bit_length() - 1):
        rows, previous = np.empty((len(rows), (rows.shape[1] + 1) // 2)), rows
        _sum_column_pairs(previous, rows)
    return rows


@kernel
def _compute_l1_distances(probes: Float64Array, rows: Float64Array, sums: Float64Array) -> None:
    """Set `sums[i, j]` to the L1 distance between `probes[i]` and `rows[j]`."""
    for row in range(len(rows)):
        for probe in range(len(probes)):
            total = 0.0
            for column in range(rows.shape[1]):
                total += abs(rows[row, column] - probes[probe, column])
            sums[probe, row] = total


def select_manhattan_reduction(sample: Float64Array, row_bytes: int) -> DimensionReduction:
    """Choose how many adjacent columns to sum. The L1 bound stays tight if they are correlated, as pixels are."""

    def compute_probe_distances(rows: Float64Array) -> Float64Array:
        """Return the L1 distances from the first `_PROBE_COUNT` rows to the remaining rows."""
        sums = np.empty((_PROBE_COUNT, len(rows) - _PROBE_COUNT))
        _compute_l1_distances(rows[:_PROBE_COUNT], rows[_PROBE_COUNT:], sums)
        return sums

    sample = sample[:_BLOCK_SAMPLE_SIZE]
    exact, costs = compute_probe_distances(sample), {1: sample.shape[1] * _L1_CYCLES}
    for block_size in _BLOCK_SIZES:
        sample = _sum_column_blocks(sample, 2)
        costs[block_size] = sample.shape[1] * _L1_CYCLES + _estimate_false_positive_cost(
            compute_probe_distances(sample), exact, row_bytes
        )
    return DimensionReduction(partial(_sum_column_blocks, block_size=min(costs, key=costs.__getitem__)))
