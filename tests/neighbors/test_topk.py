"""Tests of top-k selection."""

import numpy as np
import pytest
from numba import njit

from synth.neighbors import topk


@njit
def select_top_k(candidates, order, distances, rows):
    for slot in range(len(rows)):
        distances[slot], rows[slot] = np.inf, topk.NO_ROW
    for row in order:
        topk.push_candidate(distances, rows, candidates[row], row)
    topk.sort_heap(distances, rows)


@pytest.mark.parametrize("k", [1, 2, 7, 64, 65, 99, 100, 120, 300])
def test_selects_k_nearest_with_ties_to_lower_row(k):
    rng = np.random.default_rng(k)
    candidates = rng.integers(0, 20, 100).astype(float)
    distances, rows = np.empty(k), np.empty(k, np.int64)
    select_top_k(candidates, rng.permutation(100), distances, rows)
    expected = np.argsort(candidates, kind="stable")[:k]
    assert rows[:100].tolist() == expected.tolist()
    assert distances[:100].tolist() == candidates[expected].tolist()
    assert (rows[100:] == topk.NO_ROW).all()
