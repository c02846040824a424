"""Tests for the point convention: (x, y), with pixel centers at integers."""

import numpy as np

from synth.geometry.homography import project_points
from synth.geometry.points import make_rescaling, rescale_points, sample_nearest, to_complex, to_points

POINTS = np.array([(0, 0), (2, 1), (-0.5, 3.25)])


def test_complex_conversion_round_trips():
    assert to_complex(POINTS).tolist() == [0, 2 + 1j, -0.5 + 3.25j]
    assert np.array_equal(to_points(to_complex(POINTS)), POINTS)


def test_rescaling_maps_coarse_pixel_to_center_of_its_block():
    assert rescale_points(POINTS[:2], 4).tolist() == [[1.5, 1.5], [9.5, 5.5]]
    np.testing.assert_allclose(project_points(make_rescaling(0.25), rescale_points(POINTS, 4)), POINTS)


def test_nearest_sample_is_zero_outside_image():
    image = np.array([[1, 2, 3], [4, 5, 6]])
    assert sample_nearest(image, np.array([(1.6, 0.4), (-0.4, 1), (-0.6, 0), (0, 1.6)])).tolist() == [3, 4, 0, 0]
