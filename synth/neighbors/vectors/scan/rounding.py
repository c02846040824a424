"""Rounding of rows to integer codes. Rows are first clipped to a convex set, which never increases a distance."""

import numpy as np

from synth.neighbors.vectors.norms import Matrix
from synth.neighbors.vectors.scan.lower_bounds import MAX_INT8_CODE, WORDS_PER_BLOCK
from synth.runtime.jit import kernel
from synth.runtime.types import Float64Array, Int32Array

MAX_INT16_CODE_NORM = 32_000  # for INT16_DOT codes, so that scores fit in int32
MAX_INT16_CODE = 2**14 - 1  # for INT16_L1 and INT16_CHEBYSHEV codes, so that differences fit in int16
_BLOCK_COLUMNS = 4 * (WORDS_PER_BLOCK - 1)
_MAX_HALF_BLOCK_NORM = 177  # for int8 codes; rounding adds up to 4, and 181^2 fits in int16


@kernel
def _round_to_int16(rows: Float64Array, clip_norm: bool, codes: Matrix) -> None:
    """Clip `rows` as `quantize_int16` describes, and write the rounded values to `codes`."""
    limit = MAX_INT16_CODE_NORM if clip_norm else MAX_INT16_CODE
    for row in range(len(rows)):
        scale = 1.0
        if clip_norm:
            squares = 0.0
            for column in range(rows.shape[1]):
                squares += rows[row, column] ** 2
            scale = MAX_INT16_CODE_NORM / max(np.sqrt(squares), MAX_INT16_CODE_NORM)
        for column in range(rows.shape[1]):
            codes[row, column] = np.int32(np.rint(min(max(rows[row, column] * scale, -limit), limit)))


def quantize_int16(rows: Float64Array, clip_norm: bool) -> Int32Array:
    """Round `rows` to int16, packed two per word.

    Each row's norm is clipped to `MAX_INT16_CODE_NORM` if `clip_norm`; else each value to +-`MAX_INT16_CODE`.
    """
    codes = np.zeros((len(rows), rows.shape[1] + rows.shape[1] % 2), np.int16)
    _round_to_int16(rows, clip_norm, codes)
    return codes.view(np.int32)


@kernel
def _round_to_int8(rows: Float64Array, codes: Matrix, int16_view: Matrix, scratch: Matrix) -> float:
    """Write INT8_DOT codes through two views of one buffer, and return the maximum rounding error of a row."""
    max_error = 0.0
    for row in range(len(rows)):
        error = 0.0
        for block in range((rows.shape[1] + _BLOCK_COLUMNS - 1) // _BLOCK_COLUMNS):
            values = rows[row, block * _BLOCK_COLUMNS : (block + 1) * _BLOCK_COLUMNS]
            header, split = 2 * block * WORDS_PER_BLOCK, (len(values) + 3) // 4 * 2
            for half in range(2):
                half_values = values[split:] if half else values[:split]
                squares, total = 0.0, 0.0
                for i in range(len(half_values)):
                    squares += min(abs(half_values[i]), MAX_INT8_CODE) ** 2
                scale = _MAX_HALF_BLOCK_NORM / max(np.sqrt(squares), _MAX_HALF_BLOCK_NORM)
                scratch[len(half_values)] = 0
                for i in range(len(half_values)):
                    clipped = min(max(half_values[i], -MAX_INT8_CODE), MAX_INT8_CODE) * scale
                    rounded = np.rint(clipped)
                    scratch[i], total, error = np.int32(rounded), total + rounded, error + (rounded - clipped) ** 2
                int16_view[row, header + half] = -MAX_INT8_CODE * np.int32(total)
                for i in range(len(half_values) + len(half_values) % 2):
                    codes[row, np.uint64(2 * (header + 2 + half) + 2 * i - (i & 1))] = scratch[np.uint64(i)]
        max_error = max(max_error, error)
    return np.sqrt(max_error)  # type: ignore[no-any-return]


def quantize_int8(rows: Float64Array) -> tuple[Int32Array, float]:
    """Return the codes of `rows` in the `lower_bounds.INT8_DOT` layout, and the maximum Euclidean rounding error."""
    column_count = rows.shape[1]
    words = np.zeros((len(rows), -(-column_count // 4) + -(-column_count // _BLOCK_COLUMNS)), np.int32)
    return words, _round_to_int8(rows, words.view(np.int8), words.view(np.int16), np.empty(_BLOCK_COLUMNS, np.int8))


def unpack_int8_codes(words: Int32Array) -> Float64Array:
    """Return the coordinates in codes from `quantize_int8`, with the columns permuted."""
    return np.delete(words, np.s_[::WORDS_PER_BLOCK], axis=1).copy().view(np.int8).astype(np.float64)


def estimate_int8_scale(sample: Float64Array) -> float:
    """Return the scale at which rows like `sample` fill the range of `quantize_int8` with little clipping."""
    blocks = np.split(sample, range(_BLOCK_COLUMNS, sample.shape[1], _BLOCK_COLUMNS), axis=1)
    halves = [half for block in blocks for half in np.split(block, [(block.shape[1] + 3) // 4 * 2], axis=1)]
    radius = max(np.quantile(np.linalg.norm(half, axis=1), 0.97) for half in halves)
    max_abs = np.quantile(np.abs(sample).max(1), 0.9)
    return float(1 / max(radius / _MAX_HALF_BLOCK_NORM, max_abs / MAX_INT8_CODE, 1 / MAX_INT8_CODE))
