"""Minimum cuts on a pixel grid, by the max-flow algorithm of Boykov and Kolmogorov (2004)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.imaging.arrays import Mask
from synth.runtime.jit import inlined, kernel, subkernel
from synth.runtime.types import Float32Array

type SeedLabels = NDArray[np.int8]
"""Hard constraint of each pixel: 1 = True, -1 = False, 0 = unconstrained."""
type NodeTable = NDArray[np.int32]

# A row of `flow` holds a node's residual capacities right, left, down and up (`direction ^ 1` is the reverse edge),
# then its residual capacity from the source or, if negative, to the sink.
_TERMINAL = 4
# A row of `nodes` holds the direction of the parent, when the path to the root was last validated, that path's length,
# and the next node in the active queue and in the orphan list.
_PARENT, _TIMESTAMP, _DEPTH, _NEXT_ACTIVE, _NEXT_ORPHAN = range(5)
_ORPHANED = 5  # a parent that is neither a direction nor _TERMINAL
_NO_NODE = 2  # padding or a seed in `tree`, where 1 is the source tree, -1 the sink tree and 0 a free node
_END_OF_QUEUE = -1
_UNQUEUED = -2
_INFINITE_DEPTH = 2**30
_uint = np.uintp  # an unsigned index skips Numba's negative-index check


def solve_min_cut(
    right_costs: NDArray[Any],
    down_costs: NDArray[Any],
    seed_labels: SeedLabels,
    unary_costs: NDArray[Any] | None = None,
) -> Mask:
    """Return the boolean labeling of minimum total cost, subject to `seed_labels`. All arrays are `(H, W)`.

    `right_costs` and `down_costs` are the costs of labeling a pixel differently from that neighbor. `unary_costs` is
    the cost of labeling a pixel False rather than True. Ties resolve to False.
    """
    height, width = seed_labels.shape
    costs = [
        np.ascontiguousarray(c, np.float32)
        for c in (right_costs, down_costs, np.zeros(seed_labels.shape) if unary_costs is None else unary_costs)
    ]
    tree = np.full((height + 2, width + 2), _NO_NODE, np.int8)
    flow, nodes = np.empty((tree.size, 5), np.float32), np.empty((tree.size, 5), np.int32)
    _compute_max_flow(
        costs[0], costs[1], costs[2], np.ascontiguousarray(seed_labels, np.int8), tree.ravel(), flow, nodes
    )
    labels: Mask = (tree[1:-1, 1:-1] == 1) | (seed_labels > 0)
    return labels


@inlined
def _get_neighbor(node: int, direction: int, stride: int) -> int:
    """Return the node adjacent to `node` in `direction` (0 to 3: right, left, down, up), in rows of `stride`."""
    return node + (1 - 2 * (direction & 1)) * (stride if direction & 2 else 1)


@inlined
def _get_capacity(flow: Float32Array, tree_sign: int, node: int, other: int, direction: int) -> float:
    """Return the residual capacity between two neighbors, with `node` as the parent in the tree `tree_sign`."""
    return float(flow[_uint(node), _uint(direction)] if tree_sign > 0 else flow[_uint(other), _uint(direction ^ 1)])


@inlined
def _enqueue_active(nodes: NodeTable, node: int, queue_tail: int) -> int:
    """Append `node` to the active queue unless it is already queued. Return the new tail."""
    if nodes[_uint(node), _NEXT_ACTIVE] != _UNQUEUED:
        return queue_tail
    nodes[_uint(node), _NEXT_ACTIVE], nodes[_uint(queue_tail), _NEXT_ACTIVE] = _END_OF_QUEUE, node
    return node


@inlined
def _push_orphan(nodes: NodeTable, node: int, orphan_head: int) -> int:
    """Mark `node` as an orphan and prepend it to the orphan list. Return the new head."""
    nodes[_uint(node), _PARENT], nodes[_uint(node), _NEXT_ORPHAN] = _ORPHANED, orphan_head
    return node


@kernel
def _compute_max_flow(
    right_costs: Float32Array,
    down_costs: Float32Array,
    unary_costs: Float32Array,
    seed_labels: SeedLabels,
    tree: SeedLabels,
    flow: Float32Array,
    nodes: NodeTable,
) -> None:
    """Build the graph, then grow, augment and adopt until the flow is maximal. `tree` is then 1 on the source side."""
    height, width = seed_labels.shape
    stride = width + 2
    node = queue_tail = 0  # a corner of the padding is the queue's sentinel head
    nodes[0, _NEXT_ACTIVE] = _END_OF_QUEUE
    for y in range(height):
        for x in range(width):
            if seed_labels[y, x]:
                continue
            node = (y + 1) * stride + x + 1
            terminal_capacity = float(unary_costs[y, x])
            for direction in range(4):
                step = 1 - 2 * (direction & 1)
                other_y, other_x = (y + step, x) if direction & 2 else (y, x + step)
                flow[_uint(node), _uint(direction)] = 0
                if 0 <= other_y < height and 0 <= other_x < width:
                    cost = (down_costs if direction & 2 else right_costs)[min(y, other_y), min(x, other_x)]
                    terminal_capacity += cost * seed_labels[other_y, other_x]  # a seed acts as a terminal
                    flow[_uint(node), _uint(direction)] = cost
            flow[_uint(node), _TERMINAL] = terminal_capacity
            tree[_uint(node)] = int(flow[_uint(node), _TERMINAL] > 0) - int(flow[_uint(node), _TERMINAL] < 0)
            nodes[_uint(node), _PARENT], nodes[_uint(node), _TIMESTAMP], nodes[_uint(node), _DEPTH] = _TERMINAL, 0, 1
            nodes[_uint(node), _NEXT_ACTIVE] = _UNQUEUED
            if tree[_uint(node)]:
                queue_tail = _enqueue_active(nodes, node, queue_tail)

    node, timestamp = nodes[0, _NEXT_ACTIVE], 0
    while node != _END_OF_QUEUE:
        direction = 0
        while direction < 4 and tree[_uint(node)]:
            tree_sign, other = tree[_uint(node)], _get_neighbor(node, direction, stride)
            if tree[_uint(other)] != _NO_NODE and _get_capacity(flow, tree_sign, node, other, direction) > 0:
                if tree[_uint(other)] == -tree_sign:
                    timestamp += 1
                    start, edge = (node, direction) if tree_sign > 0 else (other, direction ^ 1)
                    queue_tail = _adopt_orphans(
                        tree,
                        flow,
                        nodes,
                        stride,
                        _augment_path(flow, nodes, stride, start, edge),
                        queue_tail,
                        timestamp,
                    )
                    direction = 0
                    continue
                node_state, other_state = nodes[_uint(node)], nodes[_uint(other)]
                if tree[_uint(other)] == 0 or (
                    other_state[_TIMESTAMP] <= node_state[_TIMESTAMP] and other_state[_DEPTH] > node_state[_DEPTH]
                ):
                    other_state[_PARENT], other_state[_TIMESTAMP], other_state[_DEPTH] = (
                        direction ^ 1,
                        node_state[_TIMESTAMP],
                        node_state[_DEPTH] + 1,
                    )
                if tree[_uint(other)] == 0:
                    tree[_uint(other)] = tree_sign
                    queue_tail = _enqueue_active(nodes, other, queue_tail)
            direction += 1
        next_node = nodes[_uint(node), _NEXT_ACTIVE]
        nodes[_uint(node), _NEXT_ACTIVE] = _UNQUEUED
        node = next_node


@subkernel
def _augment_path(flow: Float32Array, nodes: NodeTable, stride: int, start: int, bridge: int) -> int:
    """Saturate the source-to-sink path that leaves `start` in the direction `bridge`. Return the first orphan."""
    end = _get_neighbor(start, bridge, stride)
    amount = flow[_uint(start), _uint(bridge)]
    orphan_head = _END_OF_QUEUE
    for is_pushing in range(2):  # find the bottleneck capacity, then push that amount
        for tree_sign in range(-1, 2, 2):
            node = start if tree_sign > 0 else end
            while nodes[_uint(node), _PARENT] != _TERMINAL:
                to_parent = int(nodes[_uint(node), _PARENT])
                parent = _get_neighbor(node, to_parent, stride)
                tail, edge, head = (parent, to_parent ^ 1, node) if tree_sign > 0 else (node, to_parent, parent)
                if is_pushing:
                    flow[_uint(tail), _uint(edge)] -= amount
                    flow[_uint(head), _uint(edge ^ 1)] += amount
                    if flow[_uint(tail), _uint(edge)] <= 0:
                        orphan_head = _push_orphan(nodes, node, orphan_head)
                else:
                    amount = min(amount, flow[_uint(tail), _uint(edge)])
                node = parent
            if is_pushing:
                flow[_uint(node), _TERMINAL] -= np.float32(tree_sign) * amount
                if flow[_uint(node), _TERMINAL] == 0:
                    orphan_head = _push_orphan(nodes, node, orphan_head)
            else:
                amount = min(amount, abs(flow[_uint(node), _TERMINAL]))
    flow[_uint(start), _uint(bridge)] -= amount
    flow[_uint(end), _uint(bridge ^ 1)] += amount
    return orphan_head


@inlined
def _find_root_distance(nodes: NodeTable, stride: int, start: int, timestamp: int) -> int:
    """Return the path length from `start` to its root, cached along the path, or `_INFINITE_DEPTH` at an orphan."""
    node, depth = start, 0
    while nodes[_uint(node), _TIMESTAMP] != timestamp:
        if nodes[_uint(node), _PARENT] == _ORPHANED:
            return _INFINITE_DEPTH
        if nodes[_uint(node), _PARENT] == _TERMINAL:
            nodes[_uint(node), _TIMESTAMP], nodes[_uint(node), _DEPTH] = timestamp, 1
        else:
            node, depth = _get_neighbor(node, int(nodes[_uint(node), _PARENT]), stride), depth + 1
    depth += nodes[_uint(node), _DEPTH]
    node, remaining = start, depth
    while nodes[_uint(node), _TIMESTAMP] != timestamp:
        nodes[_uint(node), _TIMESTAMP], nodes[_uint(node), _DEPTH] = timestamp, remaining
        node, remaining = _get_neighbor(node, int(nodes[_uint(node), _PARENT]), stride), remaining - 1
    return int(depth)


@subkernel
def _adopt_orphans(
    tree: SeedLabels,
    flow: Float32Array,
    nodes: NodeTable,
    stride: int,
    orphan_head: int,
    queue_tail: int,
    timestamp: int,
) -> int:
    """Give each orphan a new parent in its tree, or free it. Return the tail of the active queue."""
    while orphan_head != _END_OF_QUEUE:
        node, orphan_head = orphan_head, nodes[_uint(orphan_head), _NEXT_ORPHAN]
        tree_sign, min_depth, parent = tree[_uint(node)], _INFINITE_DEPTH, _ORPHANED
        for direction in range(4):
            other = _get_neighbor(node, direction, stride)
            if tree[_uint(other)] == tree_sign and _get_capacity(flow, tree_sign, other, node, direction ^ 1) > 0:
                depth = _find_root_distance(nodes, stride, other, timestamp)
                if depth < min_depth:
                    min_depth, parent = depth, direction
        if parent != _ORPHANED:
            node_state = nodes[_uint(node)]
            node_state[_PARENT], node_state[_TIMESTAMP], node_state[_DEPTH] = parent, timestamp, min_depth + 1
            continue
        tree[_uint(node)] = 0
        for direction in range(4):
            other = _get_neighbor(node, direction, stride)
            if tree[_uint(other)] == tree_sign:
                if _get_capacity(flow, tree_sign, other, node, direction ^ 1) > 0:
                    queue_tail = _enqueue_active(nodes, other, queue_tail)
                if nodes[_uint(other), _PARENT] == direction ^ 1:
                    orphan_head = _push_orphan(nodes, other, orphan_head)
    return queue_tail
