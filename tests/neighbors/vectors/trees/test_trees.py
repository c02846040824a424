"""Tests of the tree indexes and of automatic index selection."""

import numpy as np
import pytest

from synth import InputError
from synth.neighbors import build_index
from synth.neighbors.vectors.trees import indexes

TREES = pytest.mark.parametrize("index", ["kd-tree", "ball-tree", "vp-tree"])


def test_kd_tree_root_matches_textbook_example():
    points = [(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)]
    assert points[build_index(points, index="kd-tree").root] == (7, 2)


@TREES
def test_tree_rejects_p_below_one(index):
    with pytest.raises(InputError, match=r"triangle inequality \(p >= 1\), got p = 0\.5"):
        build_index([[0, 1], [2, 3]], "minkowski", index, p=0.5)


@TREES
@pytest.mark.parametrize("distribution", ["uniform", "sorted", "few values", "constant", "skewed"])
def test_large_tree_is_exact_and_prunes_most_panels(index, distribution):
    data = np.random.default_rng(0).random((60_000, 3))
    data = {
        "uniform": data,
        "sorted": np.sort(data, axis=0),
        "few values": (data * 2.05).astype(int),
        "constant": data * 0,
        "skewed": data**8,
    }[distribution]
    tree, queries = build_index(data, index=index), data[::200]
    np.testing.assert_array_equal(tree.query(queries, 5), build_index(data, index="scan").query(queries, 5))
    assert tree.measure_panels_per_query(queries, 5) < (300 if index == "kd-tree" else 1500)  # of 7,500


def test_search_resumes_after_exceeding_task_budget(monkeypatch):
    points = np.random.default_rng(1).random((2000, 5))
    expected = build_index(points, index="scan").query(points[:50], 3)
    monkeypatch.setattr(indexes, "_MAX_ELEMENTS_PER_TASK", 0)
    np.testing.assert_array_equal(build_index(points, index="kd-tree").query(points[:50], 3), expected)


def test_auto_selects_index_by_size_dimension_and_metric():
    rng = np.random.default_rng(2)
    noise = rng.standard_normal((40_000, 24))
    assert build_index(noise[:, :3]).name == "kd-tree"
    assert build_index(noise[:, :3], "polynomial").name == "vp-tree"
    assert build_index(noise[:, :3], "minkowski", p=0.5).name == "scan"
    assert build_index(noise[:300, :8]).name == "scan"
    assert build_index(noise).name == "scan"
    assert build_index(noise[:, :2] @ rng.standard_normal((2, 24))).name == "kd-tree"
