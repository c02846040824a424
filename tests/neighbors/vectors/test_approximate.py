"""Tests of the approximate index."""

import numpy as np
import pytest

from synth.neighbors import METRICS, build_index
from tests import naive

_rng = np.random.default_rng(0)
DATA = np.round(_rng.normal(0, 2, (60, 24))[_rng.integers(60, size=4040)] + _rng.normal(0, 0.6, (4040, 24)))
POINTS, QUERIES = DATA[40:], DATA[:40]


@pytest.mark.parametrize("metric", METRICS)
def test_recall_is_high_and_distances_are_exact(metric):
    options = {"p": 1.5} if metric == "minkowski" else {}
    distances, rows = build_index(POINTS, metric, "approximate", **options).query(QUERIES, 10)
    all_distances = naive.compute_distances(POINTS, QUERIES, metric, **options)
    np.testing.assert_allclose(distances, np.take_along_axis(all_distances, rows, 1), rtol=1e-7)
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(rows)) > 0).all()
    assert np.mean(distances <= np.sort(all_distances)[:, 9:10] * (1 + 1e-7)) > 0.9


def test_recall_increases_with_effort_up_to_one():
    data = np.random.default_rng(1).standard_normal((4040, 16))
    index, expected_rows = build_index(data[40:], index="approximate"), naive.find_nearest(data[40:], data[:40], 10)[1]
    recalls = []
    for effort in 1, 6, index.cells:
        index.effort = effort
        recalls.append((index.query(data[:40], 10)[1][:, :, None] == expected_rows[:, None]).any(2).mean())
    assert recalls[0] < recalls[1] < recalls[2] == 1


def test_small_cells_return_k_rows_and_radius_queries_are_exact():
    index, exact = build_index(POINTS, index="approximate", effort=1), build_index(POINTS)
    np.testing.assert_array_equal(index.query(QUERIES, 1000), exact.query(QUERIES, 1000))
    np.testing.assert_array_equal(
        np.hstack(index.query_radius(QUERIES, 9)[1]), np.hstack(exact.query_radius(QUERIES, 9)[1])
    )


def test_all_points_identical():
    assert build_index(np.ones((3000, 5)), index="approximate").query([1, 1, 1, 1, 1], 3)[1].tolist() == [0, 1, 2]
