import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

from synth.imaging.graphcut import solve_min_cut


def compute_cut_cost(labels, right_costs, down_costs, unary_costs):
    pairwise_cost = (
        right_costs[:, :-1][labels[:, 1:] != labels[:, :-1]].sum() + down_costs[:-1][labels[1:] != labels[:-1]].sum()
    )
    return (
        pairwise_cost + unary_costs[~labels & (unary_costs > 0)].sum() - unary_costs[labels & (unary_costs < 0)].sum()
    )


def compute_scipy_max_flow(right_costs, down_costs, seed_labels, unary_costs):
    nodes = np.arange(seed_labels.size).reshape(seed_labels.shape)
    source, sink = np.full_like(nodes, seed_labels.size), np.full_like(nodes, seed_labels.size + 1)
    edges = [
        (source, nodes, unary_costs.clip(0) + 10**6 * (seed_labels > 0)),
        (nodes, sink, (-unary_costs).clip(0) + 10**6 * (seed_labels < 0)),
    ]
    for a, b, cost in [(nodes[:, :-1], nodes[:, 1:], right_costs[:, :-1]), (nodes[:-1], nodes[1:], down_costs[:-1])]:
        edges += [(a, b, cost), (b, a, cost)]
    starts, ends, costs = (np.concatenate([part.ravel() for part in parts]) for parts in zip(*edges, strict=True))
    graph = coo_array((costs.astype(np.int32), (starts, ends)), (seed_labels.size + 2,) * 2).tocsr()
    return maximum_flow(graph, seed_labels.size, seed_labels.size + 1).flow_value


@pytest.mark.parametrize("seed", range(40))
def test_cut_cost_equals_scipy_maximum_flow(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 40, 2)
    right_costs, down_costs = rng.integers(0, 20, (2, *shape))
    unary_costs = rng.integers(-9, 10, shape) * (seed % 2)
    seed_labels = rng.choice(np.int8([-1, 0, 1]), shape, p=[0.01, 0.98, 0.01])
    seed_labels[:, 0], seed_labels[:, -1] = 1, -1
    labels = solve_min_cut(right_costs, down_costs, seed_labels, unary_costs)
    assert labels[seed_labels > 0].all() and not labels[seed_labels < 0].any()
    assert compute_cut_cost(labels, right_costs, down_costs, unary_costs) == compute_scipy_max_flow(
        right_costs, down_costs, seed_labels, unary_costs
    )
