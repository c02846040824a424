"""Top-k selection from a stream of candidates, in two caller-allocated arrays of length k.

Fill the arrays with inf and `NO_ROW`, which mark an unfilled slot. Call `push_candidate` for each candidate, then
`sort_heap`. Until then the arrays form a max-heap, so `distances[0]` is the k-th smallest distance. Ties go to the
lower row, regardless of insertion order.
"""

import numpy as np
from numpy.typing import NDArray

from synth.runtime.jit import inlined, subkernel
from synth.runtime.types import IndexArray

NO_ROW = 2**63 - 1
_MAX_SORTED_LIST_SIZE = 64  # up to this k, insertion into a sorted list (also a valid heap) is faster than sifting

type Distances = NDArray[np.floating]


@inlined
def precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Return whether `(distance, row)` sorts before `(other_distance, other_row)`."""
    return distance < other_distance or (distance == other_distance and row < other_row)


@subkernel
def _sift_down(distances: Distances, rows: IndexArray, index: int, size: int, distance: float, row: int) -> None:
    """Replace the entry at `index` with `(distance, row)` and sift it down within the first `size` slots."""
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size:  # branchless, because the comparison is unpredictable
            left_distance, right_distance = distances[child], distances[child + 1]
            child += (
                rows[child] < rows[child + 1] if left_distance == right_distance else left_distance < right_distance
            )
        if not precedes(distance, row, distances[child], rows[child]):
            break
        distances[index], rows[index] = distances[child], rows[child]
        index = child
    distances[index], rows[index] = distance, row


@subkernel
def _find_last_free_slot(rows: IndexArray) -> int:
    """Return the index of the last unfilled slot, by binary search.

    Unfilled slots come first and are filled from the back, as in Floyd's heap construction, so most need no sifting.
    """
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if rows[middle] == NO_ROW else (low, middle)
    return low


@inlined
def push_candidate(distances: Distances, rows: IndexArray, distance: float, row: int) -> None:
    """Insert `(distance, row)` if it is among the k nearest so far, evicting the farthest entry."""
    if not precedes(distance, row, distances[0], rows[0]):
        return
    if len(rows) > _MAX_SORTED_LIST_SIZE:
        _sift_down(distances, rows, _find_last_free_slot(rows) if rows[0] == NO_ROW else 0, len(rows), distance, row)
        return
    index = 1
    while index < len(rows) and precedes(distance, row, distances[index], rows[index]):
        distances[index - 1], rows[index - 1] = distances[index], rows[index]
        index += 1
    distances[index - 1], rows[index - 1] = distance, row


@subkernel
def sort_heap(distances: Distances, rows: IndexArray) -> None:
    """Sort the heap in place by ascending distance. No candidate may be pushed afterwards."""
    for last in range(len(rows) - 1, 0, -1):
        if len(rows) > _MAX_SORTED_LIST_SIZE:
            distance, row = distances[last], rows[last]
            distances[last], rows[last] = distances[0], rows[0]
            _sift_down(distances, rows, 0, last, distance, row)
        elif 2 * last >= len(rows):
            first = len(rows) - 1 - last
            distances[first], distances[last] = distances[last], distances[first]
            rows[first], rows[last] = rows[last], rows[first]
