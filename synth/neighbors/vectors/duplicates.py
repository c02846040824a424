"""Deduplication of rows. No bound can separate equal rows, so an index searches the unique rows and expands them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from synth.neighbors import topk
from synth.neighbors.vectors.heaps import NeighborHeaps, compute_queries_per_task, get_heap, reset_heap
from synth.neighbors.vectors.norms import Matrix
from synth.neighbors.vectors.validation import map_row_chunks, sample_row_indices, view_as_bytes
from synth.runtime.jit import inlined, kernel
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import IndexArray

_MIN_ROW_COUNT = 1024
_MIN_SAMPLED_PAIRS = 16  # equal pairs among 2 sqrt(n) rows; the matrix then has about 4 n such pairs
_ROWS_PER_TASK = 2**20


class DuplicateGroups(NamedTuple):
    """Groups of equal rows: group i is `rows[starts[i] : starts[i + 1]]`, in ascending order."""

    rows: IndexArray
    starts: IndexArray

    @property
    def unique_rows(self) -> IndexArray:
        """The lowest row index of each group."""
        return self.rows[self.starts[:-1]]


@kernel
def _hash_rows(row_bytes: Matrix, factors: IndexArray, hashes: IndexArray) -> None:
    """Hash each row as the wrapping dot product of its bytes with the random `factors`."""
    for row in range(len(row_bytes)):
        total = 0
        for index in range(len(factors)):
            total += row_bytes[row, index] * factors[index]
        hashes[row] = total


@inlined
def _rows_equal(row: Matrix, other: Matrix) -> bool:
    differences = 0
    for index in range(len(row)):
        differences |= row[index] ^ other[index]
    return differences == 0


@kernel
def _insert_rows(
    row_bytes: Matrix, hashes: IndexArray, slots: IndexArray, start: int, stop: int, first_rows: IndexArray
) -> None:
    """Insert rows `start:stop` into the linear-probing hash table `slots`, recording each row's first occurrence."""
    slot_mask = len(slots) - 1
    for row in range(start, stop):
        slot = hashes[row] >> 30 & slot_mask
        while slots[slot] >= 0 and not (
            hashes[slots[slot]] == hashes[row] and _rows_equal(row_bytes[slots[slot]], row_bytes[row])
        ):
            slot = slot + 1 & slot_mask
        if slots[slot] < 0:
            slots[slot] = row
        first_rows[row] = slots[slot]


def find_first_occurrences(matrix: Matrix) -> IndexArray:
    """Return, for each row of a C-contiguous matrix, the index of the first row with the same bytes."""
    row_bytes = view_as_bytes(matrix)
    factors = np.random.default_rng(0).integers(2**63, size=(row_bytes.shape[1],))
    hashes, first_rows = np.empty(len(row_bytes), np.intp), np.empty(len(row_bytes), np.intp)
    map_row_chunks(lambda rows: _hash_rows(row_bytes[rows], factors, hashes[rows]), matrix.shape)
    slots = np.full(2 << len(row_bytes).bit_length(), -1)
    for start in range(0, len(row_bytes), _ROWS_PER_TASK):
        _insert_rows(row_bytes, hashes, slots, start, min(start + _ROWS_PER_TASK, len(row_bytes)), first_rows)
    return first_rows


def find_duplicates(matrix: Matrix) -> DuplicateGroups | None:
    """Group equal rows. Return None for a small matrix, or if a sample suggests only O(n) pairs of equal rows."""
    if len(matrix) < _MIN_ROW_COUNT:
        return None
    sample = matrix[sample_row_indices(len(matrix), 2 * math.isqrt(len(matrix)))]
    counts = np.unique_counts(sample.view(f"V{sample[0].nbytes}")).counts
    if (counts * (counts - 1)).sum() < 2 * _MIN_SAMPLED_PAIRS:
        return None
    first_rows = find_first_occurrences(matrix)
    group_sizes = np.bincount(first_rows)
    return DuplicateGroups(
        np.argsort(first_rows, kind="stable"), np.concatenate([[0], group_sizes[group_sizes > 0].cumsum()])
    )


@kernel
def _expand_range(
    duplicates: DuplicateGroups, unique_heaps: NeighborHeaps, heaps: NeighborHeaps, start: int, stop: int
) -> None:
    """Run `expand_duplicates` for the queries `start:stop`."""
    for query in range(start, stop):
        distances, rows = get_heap(heaps, query)
        reset_heap(heaps, distances, rows)
        for index in range(unique_heaps.starts[query], unique_heaps.starts[query + 1]):
            distance, group = unique_heaps.distances[index], unique_heaps.rows[index]
            if group == topk.NO_ROW:
                break
            group_rows = duplicates.rows[duplicates.starts[group] : duplicates.starts[group + 1]]
            if heaps.is_count_only:
                rows[0] += len(group_rows)
                continue
            for row in group_rows:
                if not topk.precedes(distance, row, distances[0], rows[0]):
                    break
                topk.push_candidate(distances, rows, distance, row)
        topk.sort_heap(distances, rows)


def expand_duplicates(duplicates: DuplicateGroups, unique_heaps: NeighborHeaps, heaps: NeighborHeaps) -> None:
    """Fill and sort `heaps` from `unique_heaps`, the same queries' sorted neighbors among the unique rows."""
    step = min(compute_queries_per_task(heaps), compute_queries_per_task(unique_heaps))
    parallel_map_ranges(partial(_expand_range, duplicates, unique_heaps, heaps), len(heaps.starts) - 1, step)
