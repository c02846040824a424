"""Tests for homography fitting and RANSAC."""

import numpy as np
import pytest
from skimage.measure import ransac
from skimage.transform import ProjectiveTransform

from synth.geometry.homography import fit_homography, iter_ransac_homographies, make_scale_translation, project_points

TRUE_HOMOGRAPHY = np.array([[0.9, 0.12, 30], [-0.1, 1.05, -12], [2e-4, -1e-4, 1]])
TOLERANCES = (6, 5, 3, 2.5)


def make_points(count, seed):
    """Return `count` random points."""
    return np.random.default_rng(seed).uniform(0, 400, (count, 2))


def test_projection_and_fit_match_scikit_image():
    src = make_points(60, 0)
    assert project_points(TRUE_HOMOGRAPHY, src) == pytest.approx(ProjectiveTransform(TRUE_HOMOGRAPHY)(src))
    dst = project_points(TRUE_HOMOGRAPHY, src) + make_points(60, 1) / 400
    actual = project_points(fit_homography(src, dst, np.ones(60, np.float32)), src)
    expected = ProjectiveTransform.from_estimate(src, dst)(src)
    assert actual == pytest.approx(expected, abs=0.1)


def test_ransac_inliers_match_scikit_image():
    src, outlier_mask = make_points(150, 0), np.arange(150) % 2 == 1
    dst = np.where(outlier_mask[:, None], make_points(150, 1), project_points(TRUE_HOMOGRAPHY, src))
    matrix, inlier_mask = next(iter_ransac_homographies(src, dst, np.ones(150, np.float32), TOLERANCES))
    expected = ransac((src, dst), ProjectiveTransform, 4, 2.5, max_trials=200, rng=0)[1]
    assert np.array_equal(inlier_mask, expected)
    assert np.linalg.norm(project_points(matrix, src) - project_points(TRUE_HOMOGRAPHY, src), axis=1).max() < 0.1


def test_ransac_yields_planes_by_decreasing_weight():
    src, foreground_mask = make_points(120, 0), np.arange(120) % 3 == 0
    dst = np.where(foreground_mask[:, None], project_points(make_scale_translation(1, 1, 60, 0), src), src)
    first, second = iter_ransac_homographies(src, dst, np.float32(1 + 4 * foreground_mask), TOLERANCES)
    assert np.array_equal(first.inlier_mask, foreground_mask)
    assert np.array_equal(second.inlier_mask, ~foreground_mask)


@pytest.mark.parametrize("count", [0, 3, 40])
def test_ransac_yields_nothing_for_unrelated_points(count):
    assert (
        list(
            iter_ransac_homographies(
                make_points(count, 0), make_points(count, 1), np.ones(count, np.float32), TOLERANCES
            )
        )
        == []
    )
