"""Tests of the metrics' numerical accuracy and edge cases."""

from fractions import Fraction

import numpy as np
import pytest

from synth.neighbors import build_index
from tests import naive

POINTS = np.random.default_rng(0).standard_normal((200, 3))
SCAN_AND_TREE = pytest.mark.parametrize("index", ["scan", "ball-tree"])


def test_mahalanobis_ignores_dependent_and_constant_columns_and_units():
    expected = naive.find_nearest(POINTS, POINTS[:9], 4, "mahalanobis")
    for points in (
        np.column_stack([POINTS, POINTS[:, 0] + POINTS[:, 1]]),
        np.column_stack([POINTS, np.full(200, 14.62)]),
        POINTS * [1e-15, 1, 1e9],
    ):
        distances, rows = build_index(points, "mahalanobis").query(points[:9], 4)
        np.testing.assert_allclose(distances, expected[0], atol=1e-9)
        np.testing.assert_array_equal(rows, expected[1])
    assert build_index([[1, 2]], "mahalanobis").query([3, 4])[0] == 0


@SCAN_AND_TREE
@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_extreme_magnitudes_neither_overflow_nor_underflow(index, scale, metric):
    distances, rows = build_index(POINTS * scale, metric, index).query(POINTS[:9] * scale, 3)
    expected = naive.find_nearest(POINTS, POINTS[:9], 3, metric)
    np.testing.assert_array_equal(rows, expected[1])
    np.testing.assert_allclose(distances / (scale if metric == "euclidean" else 1), expected[0], atol=1e-12)


@SCAN_AND_TREE
@pytest.mark.parametrize("p", [5000, np.inf])
def test_minkowski_converges_to_chebyshev(index, p):
    distances = build_index(POINTS * 1000, "minkowski", index, p=p).query(POINTS[:9] * 1000, 3)[0]
    np.testing.assert_allclose(distances, naive.find_nearest(POINTS, POINTS[:9], 3, "chebyshev")[0] * 1000, rtol=1e-3)


@pytest.mark.parametrize("p", [0.05, 0.5, 1.01, 2.5, 7.9])
def test_fractional_powers_are_accurate(p):
    magnitudes = np.geomspace(1e-15, 1e15, 500)
    distances = build_index(magnitudes[:, None], "minkowski", "scan", p=p).query([0], 500)[0]
    np.testing.assert_allclose(distances, magnitudes, rtol=1e-13)


@SCAN_AND_TREE
def test_zero_row_has_cosine_distance_one(index):
    search_index = build_index([[-1, 0], [0, 0], [3, 4], [0, 0]], "cosine", index)
    distances, rows = search_index.query([[6, 8], [0, 0]], 4)
    np.testing.assert_allclose(distances, [[0, 1, 1, 1.6], [1, 1, 1, 1]], atol=1e-15)
    assert rows.tolist() == [[2, 1, 3, 0], [0, 1, 2, 3]]
    assert [len(search_index.query_radius([0, 0], radius)[1]) for radius in (0.9, 1)] == [0, 4]


@SCAN_AND_TREE
def test_polynomial_distance_is_accurate_for_close_points(index):
    a, b = 1000.0, 1000.0 + 2**-30
    kernel = lambda x, y: (Fraction(x) * Fraction(y) + 1) ** 3  # noqa: E731
    distance = build_index([[a]], "polynomial", index, gamma=1).query([b])[0][0]
    assert distance == pytest.approx(float(kernel(a, a) - 2 * kernel(a, b) + kernel(b, b)) ** 0.5, rel=1e-12)
