"""Tests for line segment detection."""

import numpy as np
import pytest

from synth.geometry.segments import detect_line_segments


def make_step_edge(degrees, noise_std=0.0, size=120):
    """Return an antialiased step edge through (x, y) = (60.3, 59.6), and the normal toward its bright side."""
    normal = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    y, x = np.mgrid[:size, :size]
    step = np.clip((x - 60.3) * normal[0] + (y - 59.6) * normal[1] + 0.5, 0, 1)
    return (100 * step + np.random.default_rng(0).normal(0, noise_std, step.shape)).astype(np.float32), normal


@pytest.mark.parametrize("degrees", [0, 3, 30, 44, 45, 90, 135, 200, 271])
def test_noisy_edge_gives_one_segment_with_subpixel_accuracy(degrees):
    gray, normal = make_step_edge(degrees, noise_std=8)
    segments = detect_line_segments(gray)
    assert segments.lengths[0] > 100 and (segments.lengths[1:] < 30).all()
    assert abs((np.array([segments.starts[0], segments.ends[0]]) - (60.3, 59.6)) @ normal).max() < 0.2
    assert segments.directions[0] @ (-normal[1], normal[0]) > 0.999  # bright on the left


def test_unknown_pixels_and_mask_boundary_are_ignored():
    gray, normal = make_step_edge(20)
    known_mask = np.ones(gray.shape, bool)
    known_mask[40:80, 35:85] = False
    segments = detect_line_segments(np.where(known_mask, gray, 255), known_mask)
    assert len(segments.starts) == 2
    assert abs((np.vstack(segments[:2]) - (60.3, 59.6)) @ normal).max() < 0.2
    np.testing.assert_array_equal(segments.starts, detect_line_segments(gray, known_mask).starts)


def test_detection_is_invariant_to_intensity_scale():
    gray = make_step_edge(70, noise_std=5)[0]
    np.testing.assert_allclose(detect_line_segments(gray / 256).starts, detect_line_segments(gray).starts)


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (50, 1), (7, 7), (40, 40)])
def test_constant_and_tiny_images_have_no_segments(shape):
    assert not len(detect_line_segments(np.ones(shape, np.float32)).starts)
    assert not len(detect_line_segments(np.ones(shape, np.float32), np.zeros(shape, bool)).starts)


def test_segments_match_scikit_image_canny_edges():
    from scipy.ndimage import distance_transform_edt
    from skimage.draw import polygon2mask
    from skimage.feature import canny

    gray = polygon2mask((160, 200), [(20, 30), (35, 170), (140, 150), (100, 90), (130, 20)]).astype(np.float32)
    segments, edge_mask = detect_line_segments(gray), canny(gray)
    x, y = np.linspace(segments.starts, segments.ends, 200).round().astype(int).reshape(-1, 2).T
    segment_mask = np.zeros_like(edge_mask)
    segment_mask[y, x] = True
    assert len(segments.starts) == 5
    assert distance_transform_edt(~edge_mask)[segment_mask].max() < 1.5
    assert (distance_transform_edt(~segment_mask)[edge_mask] < 1.5).mean() > 0.95
