"""Quantization of rows to the codes that `lower_bounds` scores. No distance grows by more than the tolerance.

Centering and scaling affect all distances equally. Clipping to a box or a ball and the maps in `reductions` only
shrink distances. Rounding moves each coordinate by at most 1/2, and the total float64 error is far below 1.
"""

from typing import Any

import numpy as np

from synth.neighbors.vectors import norms
from synth.neighbors.vectors.matmul import compute_squared_norms
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import PANEL_SIZE, Matrix, load_as_float64
from synth.neighbors.vectors.scan import lower_bounds
from synth.neighbors.vectors.scan.lower_bounds import ROWS_PER_PANEL, QuantizedCodes, compute_half_squared_norm
from synth.neighbors.vectors.scan.reductions import (
    DimensionReduction,
    select_euclidean_reduction,
    select_manhattan_reduction,
)
from synth.neighbors.vectors.scan.rounding import MAX_INT16_CODE, MAX_INT16_CODE_NORM, quantize_int8, quantize_int16
from synth.neighbors.vectors.validation import (
    allocate_aligned,
    map_row_chunks,
    sample_row_indices,
    stack_row_chunks,
    view_as_bytes,
)
from synth.runtime.intrinsics import load_partial, store_partial, strict_mul, strict_sub
from synth.runtime.jit import kernel
from synth.runtime.progress import ProgressCallback
from synth.runtime.simd import full_like, maximum, minimum
from synth.runtime.types import Float64Array, IndexArray, Int32Array

_CODE_TYPES = {
    norms.SQUARED_L2: lower_bounds.INT16_DOT,
    norms.WEIGHTED_SQUARED_L2: lower_bounds.INT16_DOT,
    norms.POLYNOMIAL: lower_bounds.INT16_DOT,  # not a bound, but adequate for approximate candidates
    norms.L1: lower_bounds.INT16_L1,
    norms.CHEBYSHEV: lower_bounds.INT16_CHEBYSHEV,
    norms.SCALED_MINKOWSKI: lower_bounds.INT16_CHEBYSHEV,  # Chebyshev is a lower bound for any p
    norms.MINKOWSKI: lower_bounds.FLOAT32_MINKOWSKI,
    norms.HAMMING: lower_bounds.BYTE_HAMMING,
}
_MAX_COORDINATE = 2.0**30  # clipping here first keeps every later step finite and accurate
_SAMPLE_SIZE = 256
_MEDIAN_SAMPLE_SIZE = 33
_MIN_TRIAL_ROWS = 4096
_MIN_TRIAL_COLUMNS = 32
# Keyed by the elements that a scan compares, which must dominate the trial's cost.
_TRIAL_SAMPLE_SIZES = {2**30: 512, 2**34: 1536}
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, for multiplicative hashing


@kernel
def _center_and_scale(
    raw: Matrix, scales: Float64Array, center: Float64Array, factors: Float64Array, result: Float64Array
) -> None:
    """Set `result` to `(row * scale - center) * factors` for each row of `raw`, clipped to +-`_MAX_COORDINATE`."""
    column_count = len(center)
    for row in range(len(raw)):
        scale = scales[row] if len(scales) else 1.0
        for column in range(0, column_count, PANEL_SIZE):
            count = min(column_count - column, PANEL_SIZE)
            values = load_as_float64(raw, raw.shape[1] // column_count, row * column_count + column, count)
            values = strict_sub(
                strict_mul(values, full_like(values, scale)), load_partial(center, column, count, PANEL_SIZE)
            )
            values = values * load_partial(factors, column, count, PANEL_SIZE)
            values = minimum(maximum(values, full_like(values, -_MAX_COORDINATE)), full_like(values, _MAX_COORDINATE))
            store_partial(result, row * column_count + column, count, values)


class Quantizer:
    """Encoder for the rows of a metric space, fitted to a sample of its points.

    `query_count` is the expected number of queries, which sets the budget for trying dimension reductions. int8
    codes are too coarse to rank rows, so they are used only with `bounds_only`.
    """

    def __init__(self, space: MetricSpace, query_count: int, *, bounds_only: bool) -> None:
        self._space, points = space, space.points
        self.code_type, self._scale, self._tolerance = _CODE_TYPES[space.norm.kind], 1.0, 0.0
        self.reduction = DimensionReduction()
        if self.code_type != lower_bounds.BYTE_HAMMING:
            self._fit(query_count, bounds_only)
        elif points.dtype == np.uint8 and points.max() <= 1:
            self.code_type = lower_bounds.BIT_HAMMING

    def _fit(self, query_count: int, bounds_only: bool) -> None:
        """Choose the center, scale, dimension reduction and tolerance from a sample of the points."""
        space, code_type = self._space, self.code_type
        row_count, column_count = space.points.shape
        trial_size = max(
            (
                size
                for min_elements, size in _TRIAL_SAMPLE_SIZES.items()
                if row_count * column_count * query_count >= min_elements
            ),
            default=0,
        )
        if (
            row_count < _MIN_TRIAL_ROWS
            or column_count < _MIN_TRIAL_COLUMNS
            or code_type not in (lower_bounds.INT16_DOT, lower_bounds.INT16_L1)
        ):
            trial_size = 0
        sample = space.get_scaled_points(sample_row_indices(row_count, trial_size or _SAMPLE_SIZE))
        self._center = np.median(sample[:_MEDIAN_SAMPLE_SIZE], 0)
        self._factors = (
            np.sqrt(space.norm.weights) if space.norm.kind == norms.WEIGHTED_SQUARED_L2 else np.ones(column_count)
        )
        sample -= self._center
        sample *= self._factors
        magnitudes = (
            np.sqrt(compute_squared_norms(sample)) if code_type == lower_bounds.INT16_DOT else np.abs(sample).max(1)
        )
        # Clip outliers, which would otherwise coarsen the codes of all other rows.
        clip_radius = (
            2 * float(magnitudes[magnitudes <= 4 * np.quantile(magnitudes, 0.95)].max())
            or 2 * float(magnitudes.max())
            or 1.0
        )
        scale = {lower_bounds.INT16_DOT: MAX_INT16_CODE_NORM, lower_bounds.FLOAT32_MINKOWSKI: 0.5}.get(
            code_type, MAX_INT16_CODE
        ) / max(clip_radius, 1e-30)
        if code_type == lower_bounds.INT16_L1:  # half of a typical distance must fit in uint16
            scale = min(scale, 2**15 / (float(np.median(np.abs(sample[:_SAMPLE_SIZE]).sum(1))) or clip_radius))
        if trial_size:
            sample *= scale
            sample[magnitudes > clip_radius] = 0
            if code_type == lower_bounds.INT16_DOT:
                self.reduction = select_euclidean_reduction(sample, space.points[0].nbytes, bounds_only=bounds_only)
            else:
                self.reduction = select_manhattan_reduction(sample, space.points[0].nbytes)
        scale *= self.reduction.int8_scale or 1
        self._factors *= scale
        width, exponent = self.reduction.apply(sample[:1]).shape[1], space.norm.exponent
        if code_type == lower_bounds.FLOAT32_MINKOWSKI:
            # The tolerance covers zero differences, which evaluate to a power of the smallest float32.
            self._scale, self._tolerance = (
                scale**exponent * (1 + width * 2.0**-23),
                width * 2.0 ** (-125 * min(exponent, 1)),
            )
        elif self.reduction.int8_scale:  # the rounding error is measured, as it is far below the worst case
            self.code_type, self._scale, self._tolerance = lower_bounds.INT8_DOT, scale, 0.01
        else:
            rounding_error = {lower_bounds.INT16_DOT: width**0.5, lower_bounds.INT16_L1: width}.get(code_type, 1)
            self._scale, self._tolerance = scale, 1.0 + rounding_error + 2 * self.reduction.max_error

    def encode(self, rows: Matrix, scales: Float64Array, progress: ProgressCallback) -> tuple[Int32Array, float]:
        """Return the codes of `rows` (times `scales`, if not empty), and the error to add to the tolerance."""
        errors = [0.0]

        def encode_chunk(chunk: slice) -> Int32Array:
            if self.code_type != lower_bounds.INT8_DOT:
                return self._encode_rows(rows[chunk], scales[chunk])
            words, error = quantize_int8(self._normalize_rows(rows[chunk], scales[chunk]))
            errors.append(error)
            return words

        return stack_row_chunks(encode_chunk, rows.shape, progress), max(errors)

    def _normalize_rows(self, rows: Matrix, scales: Float64Array) -> Float64Array:
        """Return `rows` centered and scaled to code units, as float64."""
        centered = np.empty(rows.shape)
        _center_and_scale(view_as_bytes(rows), scales, self._center, self._factors, centered)
        return centered

    def _encode_rows(self, rows: Matrix, scales: Float64Array) -> Int32Array:
        """Encode `rows` for any code type except INT8_DOT."""
        if self.code_type == lower_bounds.BIT_HAMMING:
            return _pack_words(np.packbits(rows == 1, axis=1))
        if self.code_type == lower_bounds.BYTE_HAMMING:
            if self._space.points.dtype == np.uint8:
                return _pack_words(rows.clip(0, 255).astype(np.uint8))
            bits = np.add(rows, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 turns -0 into 0
            return _pack_words(((bits ^ (bits >> 32)) * _HASH_MULTIPLIER >> 56).astype(np.uint8))
        centered = self._normalize_rows(rows, scales)
        if self.code_type == lower_bounds.FLOAT32_MINKOWSKI:
            return centered.clip(-0.5, 0.5).astype(np.float32).view(np.int32)
        return quantize_int16(self.reduction.apply(centered), clip_norm=self.code_type == lower_bounds.INT16_DOT)

    def unpack_codes(self, words: Int32Array) -> Matrix:
        """Return the quantized coordinates packed in `words`."""
        if self.code_type == lower_bounds.BIT_HAMMING:
            return np.unpackbits(words.view(np.uint8), axis=1)
        dtypes: dict[int, type[np.number[Any]]] = {
            lower_bounds.FLOAT32_MINKOWSKI: np.float32,
            lower_bounds.BYTE_HAMMING: np.uint8,
        }
        return words.view(dtypes.get(self.code_type, np.int16))

    def pack_panels(self, words: Int32Array, rows: IndexArray, progress: ProgressCallback) -> QuantizedCodes:
        """Pack the codes of `rows` into panels. `rows` must be padded to whole panels with -1."""
        word_count = words.shape[1]
        panels, base_scores = (
            allocate_aligned((len(rows) // ROWS_PER_PANEL, word_count, ROWS_PER_PANEL), np.int32),
            np.empty(len(rows), np.int32),
        )

        def pack_chunk(chunk: slice) -> None:
            slots = slice(chunk.start * ROWS_PER_PANEL, chunk.stop * ROWS_PER_PANEL)
            _transpose_to_panels(self.code_type, words, rows[slots], panels[chunk], base_scores[slots])

        map_row_chunks(pack_chunk, (len(panels), word_count * ROWS_PER_PANEL), progress)
        return QuantizedCodes(
            self.code_type, panels, base_scores, rows, self._scale, self._tolerance, self._space.norm.exponent
        )


@kernel
def _transpose_to_panels(
    code_type: int, words: Int32Array, rows: IndexArray, panels: Int32Array, base_scores: Int32Array
) -> None:
    """Copy each row's words into its lane of `panels`, and compute its base score."""
    for slot in range(len(rows)):
        source, panel, lane = words[max(rows[slot], 0)], panels[slot // ROWS_PER_PANEL], slot % ROWS_PER_PANEL
        base_scores[slot] = compute_half_squared_norm(code_type, source)
        for word in range(len(source)):
            panel[word, lane] = source[word]


def _pack_words(codes: Matrix) -> Int32Array:
    """Zero-pad uint8 rows to a multiple of four bytes, and view them as int32 words."""
    padded = np.zeros((len(codes), -(-codes.shape[1] // 4) * 4), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.int32)


def pad_to_panels(rows: IndexArray) -> IndexArray:
    """Pad the indices `rows` with -1 to a multiple of `ROWS_PER_PANEL`."""
    return np.concatenate([rows, np.full(-len(rows) % ROWS_PER_PANEL, -1)])


def add_tolerance(codes: QuantizedCodes, tolerance: float) -> QuantizedCodes:
    """Return `codes` with `tolerance`, a rounding error in code units, added to its own."""
    return codes._replace(tolerance=codes.tolerance + tolerance)


def make_empty_codes(count: int) -> QuantizedCodes:
    """Return NO_FILTER codes for `count` rows, which let every row pass."""
    rows = pad_to_panels(np.arange(count))
    panels = np.empty((len(rows) // ROWS_PER_PANEL, 0, ROWS_PER_PANEL), np.int32)
    return QuantizedCodes(lower_bounds.NO_FILTER, panels, np.empty(0, np.int32), rows, 1.0, np.inf, 1.0)
