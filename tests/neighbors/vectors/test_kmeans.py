"""Tests of k-means clustering."""

import numpy as np
import pytest

from synth import InputError
from synth.neighbors import kmeans
from tests import naive


def test_separate_blobs_are_recovered():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(12, size=3000)
    labels = kmeans(rng.normal(0, 30, (12, 5))[true_labels] + rng.standard_normal((3000, 5)), 12).labels
    assert len(set(zip(true_labels, labels, strict=True))) == len(set(labels)) == 12


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("clusters", [1, 9])
def test_centers_are_means_and_labels_are_nearest(dtype, clusters):
    points = (np.random.default_rng(1).random((500, 11)) * 255).astype(dtype)
    result = kmeans(points, clusters)
    distances, rows = naive.find_nearest(result.centers, points, 1)
    np.testing.assert_array_equal(result.labels, rows[:, 0])
    assert result.inertia == pytest.approx((distances**2).sum())
    np.testing.assert_allclose(
        result.centers, [points[result.labels == label].mean(0, float) for label in range(clusters)]
    )


def test_result_depends_on_seed_but_not_thread_count(set_threads):
    points = np.random.default_rng(2).random((5000, 2))
    centers = kmeans(points, 20, seed=7).centers
    set_threads(1)
    np.testing.assert_array_equal(kmeans(points, 20, seed=7).centers, centers)
    assert not np.array_equal(kmeans(points, 20, seed=8).centers, centers)


def test_more_clusters_than_distinct_points():
    result = kmeans([[0], [0], [0], [4], [4]], 4)
    assert result.inertia == 0
    assert set(result.centers.ravel()) == {0, 4}
    with pytest.raises(InputError, match=r"number of points \(5\), got 6"):
        kmeans([[0], [0], [0], [4], [4]], 6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_result_is_scale_invariant(scale):
    centers, labels, _ = kmeans(np.array([[0], [1], [10], [11]]) * scale, 2)
    assert centers[labels, 0] / scale == pytest.approx([0.5, 0.5, 10.5, 10.5])
