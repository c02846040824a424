"""Tests of row deduplication."""

import numpy as np
import pytest

from synth.neighbors import INDEXES, build_index
from synth.neighbors.vectors.duplicates import find_first_occurrences
from tests import naive


def make_duplicated_rows(unique_count, column_count=5):
    rng = np.random.default_rng(unique_count)
    return rng.integers(0, 4, (unique_count, column_count))[rng.integers(unique_count, size=1500)] / 2


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_first_occurrences_match_numpy_unique(dtype):
    matrix = make_duplicated_rows(900).astype(dtype)
    _, first_rows, inverse = np.unique(matrix, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(find_first_occurrences(matrix), first_rows[inverse])


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("unique_count", [1, 40])
def test_duplicates_are_searched_once_and_all_returned(index, unique_count):
    points = make_duplicated_rows(unique_count)
    queries = np.vstack([points[:15], points[:15] + 0.25, np.full((1, 5), 99)])
    search_index = build_index(points, index=index)
    assert len(search_index) == 1500 and len(search_index._space.points) <= unique_count
    for k in 1, 7, 200:
        np.testing.assert_array_equal(search_index.query(queries, k)[1], naive.find_nearest(points, queries, k)[1])
    for distances, rows in zip(
        naive.compute_distances(points, queries), search_index.query_radius(queries, 1)[1], strict=True
    ):
        assert rows.tolist() == np.argsort(distances, kind="stable")[: np.count_nonzero(distances <= 1)].tolist()
    assert search_index.query_radius(queries[-1], 1)[1].size == 0
    distances, rows = search_index.query(k=2)
    assert not distances.any() and (rows != np.arange(1500)[:, None]).all()


def test_cosine_deduplication_preserves_row_scales():
    points = make_duplicated_rows(30)
    points[::9] = 0
    distances = build_index(points, "cosine").query(points[:20], 300)[0]
    np.testing.assert_allclose(distances, naive.find_nearest(points, points[:20], 300, "cosine")[0], atol=1e-12)
