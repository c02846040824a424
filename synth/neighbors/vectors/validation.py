"""Validation of input matrices, conversion to the kernels' dtypes (uint8, float32, float64), and row chunking."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from synth.neighbors.vectors.norms import Matrix
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress
from synth.runtime.threads import parallel_map_ranges

CACHE_LINE_BYTES = 64
_MAX_SMALL_MATRIX_SIZE = 32
_ELEMENTS_PER_CHUNK = 2**17  # 1 MB of float64, which fits in a core's cache


def map_row_chunks(
    function: Callable[[slice], Any], shape: tuple[int, ...], progress: ProgressCallback = ignore_progress
) -> list[Any]:
    """Call `function` in parallel on row slices that cover a matrix of `shape`, and return the results in order."""
    row_count, column_count = shape
    if row_count * column_count <= _ELEMENTS_PER_CHUNK:
        return [function(slice(0, row_count))]

    def run_chunk(start: int, stop: int) -> Any:
        progress(start / row_count)
        return function(slice(start, stop))

    return parallel_map_ranges(run_chunk, row_count, max(_ELEMENTS_PER_CHUNK // column_count, 4))


def stack_row_chunks(
    function: Callable[[slice], Any], shape: tuple[int, ...], progress: ProgressCallback = ignore_progress
) -> Matrix:
    """Like `map_row_chunks`, but concatenate the results along the first axis."""
    if shape[0] * shape[1] <= _ELEMENTS_PER_CHUNK:
        return np.ascontiguousarray(function(slice(0, shape[0])))
    first_row = function(slice(0, 1))
    result = np.empty((shape[0], *first_row.shape[1:]), first_row.dtype)
    map_row_chunks(lambda rows: np.copyto(result[rows], function(rows)), shape, progress)
    return result


def as_read_only(matrix: Matrix) -> Matrix:
    """Return a read-only view. Numba would compile a kernel separately for writable and read-only arrays."""
    view = matrix.view()
    view.setflags(write=False)
    return view


def view_as_bytes(matrix: Matrix) -> Matrix:
    """Return a read-only uint8 view, so that one compiled kernel handles uint8, float32 and float64 matrices."""
    return as_read_only(matrix.view(np.uint8))


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> Matrix:
    """Allocate zeros aligned to a cache line, so that no vector load spans two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def as_numeric_array(values: Any, name: str) -> Matrix:
    """Convert `values` to an array, casting the object dtype to float64. Raise InputError if that fails."""
    try:
        array = np.asarray(values)
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a dense numeric array with rows of equal length: {error}") from None


def check_matrix(values: Any, name: str) -> tuple[Matrix, float]:
    """Validate a finite 2-D array. Return it as C-contiguous uint8, float32 or float64, and its largest magnitude.

    The magnitude is reported as 255 for uint8, boolean and empty input.
    """
    matrix = as_numeric_array(values, name)
    if matrix.dtype.kind not in "biuf" or matrix.ndim != 2 or not matrix.shape[1]:
        raise InputError(f"{name} must be a (rows, columns) array of numbers, got {matrix.shape} of {matrix.dtype}")
    if matrix.dtype.char in "?B" or not len(matrix):
        return as_contiguous(matrix, np.uint8), 255.0
    if matrix.size <= _MAX_SMALL_MATRIX_SIZE:  # NumPy's reductions would take longer than a tree's search
        numbers = matrix.ravel().tolist()
        max_abs = float(max(map(abs, numbers))) if all(map(math.isfinite, numbers)) else math.nan
    else:
        max_abs = float(
            np.max(
                map_row_chunks(lambda rows: max(-float(matrix[rows].min()), float(matrix[rows].max())), matrix.shape)
            )
        )
    if not math.isfinite(max_abs):
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"{name} must be finite, got {matrix[row, column]} in row {row}, column {column} (0-based)")
    return as_contiguous(matrix, np.float32 if matrix.dtype.char in "bhHef" else np.float64), max_abs


def as_contiguous(matrix: Matrix, dtype: type) -> Matrix:
    """Return `matrix` as a read-only, aligned, C-contiguous array of `dtype`, copying only if necessary."""
    flags = matrix.flags
    if matrix.dtype != dtype or not (flags.c_contiguous and flags.aligned):
        return as_read_only(stack_row_chunks(lambda rows: matrix[rows].astype(dtype), matrix.shape))
    return as_read_only(matrix) if flags.writeable else matrix


def downcast_to_uint8(matrix: Matrix) -> Matrix:
    """Return `matrix` as uint8, which is faster to search, if the cast is lossless; otherwise return it unchanged."""

    def fits_uint8(rows: slice) -> bool:
        chunk = matrix[rows]
        return bool(chunk.min() >= 0 and chunk.max() <= 255 and (chunk.astype(np.uint8) == chunk).all())

    if (
        matrix.dtype == np.uint8
        or not fits_uint8(slice(0, None, len(matrix) // 16 + 1))
        or not all(map_row_chunks(fits_uint8, matrix.shape))
    ):
        return matrix
    return as_contiguous(matrix, np.uint8)


def sample_row_indices(row_count: int, count: int, seed: int = 0) -> Matrix:
    """Sample up to `count` indices from `range(row_count)` without replacement, in random order."""
    return np.random.default_rng(seed).choice(row_count, min(row_count, count), replace=False)
