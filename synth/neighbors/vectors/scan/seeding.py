"""Initial distance bounds for each query, so that the scan starts with a nearly final threshold.

Rows are sorted by cell, defined by the signs of their leading principal coordinates. Each query first searches its
own cell. A loose bound costs time but never changes a result.
"""

import numpy as np

from synth.neighbors.vectors.heaps import NeighborHeaps, allocate_uniform_heaps, reset_heaps
from synth.neighbors.vectors.metrics import MetricSpace
from synth.neighbors.vectors.norms import Matrix
from synth.neighbors.vectors.scan.blocked import rerank_candidates, scan_cells
from synth.neighbors.vectors.scan.lower_bounds import ROWS_PER_PANEL, QuantizedCodes
from synth.runtime.types import IndexArray, Int32Array

_CELL_BIT_COUNT = 5
# The extra bits sort within a cell, so that a panel's rows are similar.
_BIT_WEIGHTS = 1 << np.arange(8, dtype=np.uint8)[::-1]


def _pack_sign_bits(words: Int32Array) -> Matrix:
    """Pack the signs of each code's first eight coordinates into one byte."""
    return np.einsum("ij,j->i", words.view(np.int16)[:, : len(_BIT_WEIGHTS)] > 0, _BIT_WEIGHTS)  # type: ignore[no-any-return]


def _get_cell_indices(sign_bits: Matrix) -> Matrix:
    """Return the cell of each byte from `_pack_sign_bits`: its top `_CELL_BIT_COUNT` bits."""
    return sign_bits >> (len(_BIT_WEIGHTS) - _CELL_BIT_COUNT)


def argsort_by_cell(words: Int32Array) -> tuple[IndexArray, IndexArray]:
    """Return the row indices sorted by cell, and the index of the panel in which each cell starts."""
    sign_bits = _pack_sign_bits(words)
    cell_sizes = np.bincount(_get_cell_indices(sign_bits), minlength=1 << _CELL_BIT_COUNT)
    return np.argsort(sign_bits, kind="stable"), np.append(0, cell_sizes.cumsum()) // ROWS_PER_PANEL


def seed_heaps(
    space: MetricSpace,
    queries: Matrix,
    words: Int32Array,
    query_indices: IndexArray,
    codes: QuantizedCodes,
    first_panels: IndexArray,
    heaps: NeighborHeaps,
) -> None:
    """Bound the empty size-k heaps at `query_indices` by the k-th nearest distance among their cell's candidates."""
    k, query_words = int(heaps.starts[1]), words[query_indices]
    candidates, nearest = (reset_heaps(allocate_uniform_heaps(len(query_indices), size)) for size in (k + 1, k))
    cells = _get_cell_indices(_pack_sign_bits(query_words)).astype(np.intp)[:, None]
    # Rows in the same cell are too close for the prefix filter to exclude them.
    scan_cells(space, query_words, cells, codes._replace(prefix_word_count=0), first_panels, candidates)
    rerank_candidates(
        space,
        queries[query_indices],
        candidates.rows.reshape(len(query_indices), -1),
        np.arange(len(query_indices)),
        nearest,
    )
    heaps.distances.reshape(-1, k)[query_indices] = nearest.distances[::k, None]
