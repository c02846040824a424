"""Tests for vanishing point detection."""

import numpy as np
import pytest

from synth.geometry.segments import LineSegments, detect_line_segments
from synth.geometry.vanishing_points import find_vanishing_points


def make_converging_segments(point, count, rng):
    """Return noisy `(2, count, 2)` endpoints (x, y) of segments directed at the homogeneous `point`."""
    midpoints = rng.uniform(0, 500, (count, 2))
    half_vectors = point[:2] - point[2] * midpoints
    half_vectors *= rng.uniform(10, 40, (count, 1)) / np.linalg.norm(half_vectors, axis=1, keepdims=True)
    return np.array([midpoints - half_vectors, midpoints + half_vectors]) + rng.normal(0, 0.15, (2, count, 2))


def make_random_segments(count, rng):
    starts = rng.uniform(0, 500, (count, 2))
    return np.array([starts, starts + rng.normal(0, 25, (count, 2))])


def concatenate_segments(*groups):
    starts, ends = np.concatenate(groups, axis=1)
    return LineSegments(starts, ends)


def test_finite_and_infinite_points_are_found_among_outliers():
    rng = np.random.default_rng(1)
    finite_point, infinite_point = np.array([900.0, 200, 1]), np.array([0.1, 1, 0])
    first, second = find_vanishing_points(
        concatenate_segments(
            make_converging_segments(finite_point, 80, rng),
            make_converging_segments(infinite_point, 50, rng),
            make_random_segments(150, rng),
        )
    )
    assert first.point[:2] / first.point[2] == pytest.approx(finite_point[:2], abs=5)
    assert second.point / second.point[1] == pytest.approx(infinite_point, abs=3e-3)
    assert (
        np.isin(range(80), first.inlier_indices).mean() > 0.9
        and np.isin(range(80, 130), second.inlier_indices).mean() > 0.9
    )
    assert not np.intersect1d(first.inlier_indices, second.inlier_indices).size


@pytest.mark.parametrize("count", [0, 2, 3, 30, 1000])
def test_random_segments_have_no_vanishing_point(count):
    assert not find_vanishing_points(concatenate_segments(make_random_segments(count, np.random.default_rng(count))))


def test_noise_image_has_no_vanishing_point():
    assert not find_vanishing_points(detect_line_segments(np.random.default_rng(0).random((300, 300), np.float32)))


def test_collinear_segments_give_no_point_off_their_line():
    starts = np.column_stack([np.arange(8) * 50.0, np.full(8, 7.0)])
    for detection in find_vanishing_points(concatenate_segments(np.array([starts, starts + np.array([40, 0])]))):
        assert detection.point @ (0, 1, -7) == pytest.approx(0, abs=1e-6)
