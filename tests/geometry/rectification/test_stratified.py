"""Tests for affine and metric rectification."""

import numpy as np
import pytest
from skimage.transform import ProjectiveTransform, warp

from synth.geometry.rectification.stratified import Camera, compute_affine_rectification
from synth.geometry.segments import detect_line_segments
from synth.geometry.vanishing_points import find_vanishing_points
from synthetic.planes import render_plane_photo

PLANE_TO_IMAGE = np.array([[0.9, -0.25, 10], [0.2, 0.8, -60], [7e-4, -5e-4, 1]])


def test_affine_rectification_removes_perspective_from_noisy_grid():
    y, x = np.mgrid[:900, :900]
    grid = ((x % 40 < 5) | (y % 30 < 5)).astype(float)
    to_plane = ProjectiveTransform(np.array([[1, 0, 200], [0, 1, 200], [0, 0, 1]]) @ np.linalg.inv(PLANE_TO_IMAGE))
    image = warp(grid, to_plane, output_shape=(256, 256)) + np.random.default_rng(0).normal(0, 0.1, (256, 256))
    first, second = find_vanishing_points(detect_line_segments(image.astype(np.float32)), max_count=2)
    residual_transform = ProjectiveTransform(
        compute_affine_rectification(first.point, second.point, (128, 128)) @ PLANE_TO_IMAGE
    )
    a, b, c, d = residual_transform([(100, 100), (300, 100), (300, 300), (100, 300)])
    assert abs((a + c) - (b + d)).max() < 0.5  # a parallelogram


@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1)])
def test_rectification_is_invariant_to_vanishing_point_order_and_sign(signs):
    first, second = PLANE_TO_IMAGE.T[:2]
    expected = compute_affine_rectification(first, second, (50, 70))
    np.testing.assert_allclose(
        compute_affine_rectification(signs[0] * second, signs[1] * first, (50, 70)), expected, atol=1e-9
    )


def test_rectification_is_locally_identity_at_center():
    homography = compute_affine_rectification(*PLANE_TO_IMAGE.T[:2], (50, 70))
    nearby_points = np.array([(50, 70), (50.1, 70), (50, 70.1)])
    np.testing.assert_allclose(ProjectiveTransform(homography)(nearby_points), nearby_points, atol=1e-4)
    np.testing.assert_allclose((homography @ PLANE_TO_IMAGE)[2, :2], 0, atol=1e-12)


def test_right_angle_gives_metric_rectification_with_unknown_focal_length():
    to_texture = render_plane_photo(np.zeros((700, 700)), (25, -20, 5), focal_length_mm=60)[1].params
    to_view = compute_affine_rectification(*np.linalg.inv(to_texture).T[:2], (160, 120))
    texture_to_view = to_view @ np.linalg.inv(to_texture)
    axes = texture_to_view[:2, :2].T
    singular_values = np.linalg.svd(
        axes @ Camera((240, 320)).compute_metric_rectification(to_view, axes), compute_uv=False
    )
    assert singular_values[0] == pytest.approx(singular_values[1], rel=0.02)
