"""Search results: one top-k heap per query, of any size, concatenated in two flat arrays."""

from functools import partial
from typing import NamedTuple

import numpy as np

from synth.neighbors import topk
from synth.runtime.jit import inlined, kernel
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float64Array, IndexArray

_SLOTS_PER_TASK = 2**16


class NeighborHeaps(NamedTuple):
    """The heap of query q is `starts[q]:starts[q + 1]`. It accepts reduced distances up to `max_distance`.

    If `is_count_only`, each heap has one slot, whose `rows` entry counts the points within `max_distance`.
    """

    distances: Float64Array
    rows: IndexArray
    starts: IndexArray
    max_distance: float
    is_count_only: bool

    @property
    def is_unbounded(self) -> bool:
        """Whether this is a k-nearest query with no distance limit. All heaps then have the same size."""
        return self.max_distance == np.inf and not self.is_count_only


def allocate_heaps(starts: IndexArray, max_distance: float = np.inf, is_count_only: bool = False) -> NeighborHeaps:
    """Allocate uninitialized heaps with the boundaries `starts`."""
    return NeighborHeaps(np.empty(starts[-1]), np.empty(starts[-1], np.int64), starts, max_distance, is_count_only)


def allocate_uniform_heaps(
    query_count: int, k: int, max_distance: float = np.inf, is_count_only: bool = False
) -> NeighborHeaps:
    """Allocate `query_count` uninitialized heaps of size `k`."""
    return allocate_heaps(np.arange(0, query_count * k + 1, k), max_distance, is_count_only)


def slice_heaps(heaps: NeighborHeaps, start: int, stop: int) -> NeighborHeaps:
    """Return a view of the heaps of the queries `start:stop`."""
    starts = heaps.starts[start : stop + 1]
    slots = slice(starts[0], starts[-1])
    return heaps._replace(distances=heaps.distances[slots], rows=heaps.rows[slots], starts=starts - starts[0])


@inlined
def get_heap(heaps: NeighborHeaps, query: int) -> tuple[Float64Array, IndexArray]:
    """Return views of the distances and rows in the heap of `query`."""
    start, stop = heaps.starts[query], heaps.starts[query + 1]
    return heaps.distances[start:stop], heaps.rows[start:stop]


@inlined
def reset_heap(heaps: NeighborHeaps, distances: Float64Array, rows: IndexArray) -> None:
    """Empty one heap returned by `get_heap`."""
    for slot in range(len(rows)):
        distances[slot] = heaps.max_distance
        rows[slot] = 0 if heaps.is_count_only else topk.NO_ROW


@inlined
def push_neighbor(heaps: NeighborHeaps, distances: Float64Array, rows: IndexArray, distance: float, row: int) -> None:
    """Push `(distance, row)` onto one heap, or count it if `heaps.is_count_only`."""
    if heaps.is_count_only:
        rows[0] += distance <= distances[0]
    else:
        topk.push_candidate(distances, rows, distance, row)


def reset_heaps(heaps: NeighborHeaps) -> NeighborHeaps:
    """Empty all heaps in place and return them."""
    heaps.distances.fill(heaps.max_distance)
    heaps.rows.fill(0 if heaps.is_count_only else topk.NO_ROW)
    return heaps


@kernel
def merge_heaps(heaps: NeighborHeaps, other: NeighborHeaps) -> None:
    """Merge into `heaps` the results in `other`, which are for the same queries and different rows."""
    for query in range(len(heaps.starts) - 1):
        distances, rows = get_heap(heaps, query)
        for slot in range(heaps.starts[query], heaps.starts[query + 1]):
            if heaps.is_count_only:
                rows[0] += other.rows[slot]
            else:
                topk.push_candidate(distances, rows, other.distances[slot], other.rows[slot])


@kernel
def _sort_range(heaps: NeighborHeaps, start: int, stop: int) -> None:
    """Sort the heaps of the queries `start:stop` in place."""
    for query in range(start, stop):
        distances, rows = get_heap(heaps, query)
        topk.sort_heap(distances, rows)


def sort_heaps(heaps: NeighborHeaps) -> None:
    """Sort each query's heap in place by ascending distance, in parallel."""
    parallel_map_ranges(partial(_sort_range, heaps), len(heaps.starts) - 1, compute_queries_per_task(heaps))


def compute_queries_per_task(heaps: NeighborHeaps) -> int:
    """Return the number of queries whose heaps have about `_SLOTS_PER_TASK` slots in total."""
    return _SLOTS_PER_TASK * len(heaps.starts) // (len(heaps.rows) + 1) + 1


@kernel
def _prune_range(
    heaps: NeighborHeaps, start: int, stop: int, radius: float, exclude_self: bool, max_count: int, starts: IndexArray
) -> None:
    """Compact the heaps of the queries `start:stop` for `prune_heaps`, writing their new boundaries to `starts`."""
    for query in range(start, stop):
        end = starts[query]
        for slot in range(heaps.starts[query], heaps.starts[query + 1]):
            distance, row = heaps.distances[slot], heaps.rows[slot]
            if distance <= radius and not (exclude_self and row == query) and end - starts[query] < max_count:
                heaps.distances[end], heaps.rows[end] = distance, row
                end += 1
        starts[query + 1] = end


def prune_heaps(heaps: NeighborHeaps, radius: float, exclude_self: bool, max_count: int) -> NeighborHeaps:
    """Compact each sorted heap in place to its first `max_count` entries within `radius`.

    With `exclude_self`, query i is point i and is removed from its own results.
    """
    starts, query_count, step = np.zeros_like(heaps.starts), len(heaps.starts) - 1, compute_queries_per_task(heaps)
    for start in range(0, query_count, step):
        _prune_range(heaps, start, min(start + step, query_count), radius, exclude_self, max_count, starts)
    return heaps._replace(distances=heaps.distances[: starts[-1]], rows=heaps.rows[: starts[-1]], starts=starts)
