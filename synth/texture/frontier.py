"""The Efros-Leung growth order: the next pixel is the frontier pixel with the most known pixels in its window."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import Mask
from synth.runtime.jit import inlined, kernel
from synth.runtime.progress import ProgressCallback
from synth.runtime.rng import splitmix64
from synth.runtime.types import Int32Array

NO_PIXEL = -1
_NEIGHBORS_PER_TASK = 2**26  # about 0.1 s
# Columns of the state array. Frontier pixels with equal known-neighbor counts form a circular doubly linked list.
_KNOWN_COUNT, _DEPENDENCY_DEPTH, _PREVIOUS, _NEXT = range(4)
_UNRANKED = 2**31 - 1


class GrowthArea(NamedTuple):
    """The shape and wrapping of the output, and the radius of the matching window."""

    height: int
    width: int
    wrap_y: bool
    wrap_x: bool
    window_radius: int


@inlined
def to_flat_index(area: GrowthArea, y: int, x: int) -> int:
    """Return the flat index of (`y`, `x`) after wrapping, or `NO_PIXEL` if it is out of bounds."""
    if not 0 <= y < area.height:
        if not area.wrap_y:
            return NO_PIXEL
        y %= area.height
    if not 0 <= x < area.width:
        if not area.wrap_x:
            return NO_PIXEL
        x %= area.width
    return y * area.width + x


def compute_growth_order(
    area: GrowthArea, seed_mask: Mask, key: int, progress: ProgressCallback
) -> tuple[Int32Array, Int32Array]:
    """Return each pixel's rank in the growth order, and the flat pixel indices sorted by dependency depth.

    Growth starts at `seed_mask`, and the random `key` breaks ties. Pixels of equal depth are outside each other's
    windows, so they can be synthesized in parallel.
    """
    rank = np.full(seed_mask.size, _UNRANKED, np.int32)
    window_pixel_count = (2 * area.window_radius + 1) ** 2
    state = np.zeros((seed_mask.size + window_pixel_count + 1, 4), np.int32)  # pixels, then one list head per count
    state[: seed_mask.size, _NEXT] = NO_PIXEL
    state[seed_mask.size :, _PREVIOUS] = state[seed_mask.size :, _NEXT] = np.arange(seed_mask.size, len(state))
    seeds, batch_size = np.flatnonzero(seed_mask), 1 + _NEIGHBORS_PER_TASK // window_pixel_count
    for start in range(0, seed_mask.size, batch_size):
        progress(0)
        _rank_pixels(area, seeds, key, state, rank, start, min(start + batch_size, seed_mask.size))
    return rank, np.argsort(state[: seed_mask.size, _DEPENDENCY_DEPTH], kind="stable").astype(np.int32)


@inlined
def _unlink_pixel(state: Int32Array, pixel: int) -> None:
    """Remove `pixel` from its linked list, if it is in one."""
    previous_node, next_node = state[pixel, _PREVIOUS], state[pixel, _NEXT]
    if next_node != NO_PIXEL:
        state[previous_node, _NEXT], state[next_node, _PREVIOUS] = next_node, previous_node


@kernel
def _rank_pixels(
    area: GrowthArea, seeds: NDArray[np.int64], key: int, state: Int32Array, rank: Int32Array, start: int, stop: int
) -> None:
    """Assign the ranks from `start` to `stop`: first to `seeds`, then from a bucket queue of frontier pixels."""
    first_head = len(rank)
    top_head = len(state) - 1
    for step in range(start, stop):
        while step >= len(seeds) and state[top_head, _NEXT] == top_head:
            top_head -= 1
        # Break ties randomly: oldest or newest.
        link_column = _NEXT if splitmix64(key, step) & np.uint64(1) else _PREVIOUS
        pixel: Any = seeds[step] if step < len(seeds) else np.int64(state[top_head, link_column])
        _unlink_pixel(state, pixel)
        rank[pixel] = step
        y, x = divmod(pixel, area.width)
        for dy in range(-area.window_radius, area.window_radius + 1):
            for dx in range(-area.window_radius, area.window_radius + 1):
                neighbor = to_flat_index(area, y + dy, x + dx)
                if neighbor == NO_PIXEL or rank[neighbor] != _UNRANKED:
                    continue
                state[neighbor, _KNOWN_COUNT] += 1
                state[neighbor, _DEPENDENCY_DEPTH] = max(
                    state[neighbor, _DEPENDENCY_DEPTH], state[pixel, _DEPENDENCY_DEPTH] + 1
                )
                if state[neighbor, _NEXT] != NO_PIXEL or max(abs(dy), abs(dx)) == 1:
                    _unlink_pixel(state, neighbor)
                    head = first_head + state[neighbor, _KNOWN_COUNT]
                    state[neighbor, _PREVIOUS], state[neighbor, _NEXT] = head, state[head, _NEXT]
                    state[state[head, _NEXT], _PREVIOUS] = neighbor
                    state[head, _NEXT] = neighbor
                    top_head = max(top_head, head)
