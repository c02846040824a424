"""Tests for corner detection and feature matching."""

import numpy as np
import pytest
from PIL import Image
from skimage.feature import corner_harris, corner_peaks

from synth.geometry.points import to_complex
from synth.geometry.registration.features import detect_corners, detect_features, match_features
from synth.imaging.filters import gaussian_blur
from synth.runtime.assets import ASSETS_DIRECTORY

GRAY = np.array(Image.open(ASSETS_DIRECTORY / "landscapes" / "lake.jpg").convert("L"), np.float32)


def test_corners_match_scikit_image_harris_peaks():
    smoothed = gaussian_blur(GRAY, 0.8)
    peaks = corner_peaks(corner_harris(smoothed, method="eps", sigma=1.5), threshold_abs=0, threshold_rel=0)
    distances = np.linalg.norm(detect_corners(smoothed)[:, None] - peaks[:, ::-1], axis=2).min(axis=1)
    assert len(distances) > 300
    assert np.mean(distances < 1.5) > 0.9


@pytest.mark.parametrize(("angle_degrees", "scale"), [(0, 1), (35, 1), (-100, 0.7)])
def test_matching_is_invariant_to_rotation_scale_and_illumination(angle_degrees, scale):
    center, factor = complex(*GRAY.shape[::-1]) / 2, scale * np.exp(1j * np.radians(angle_degrees))
    inverse_factor, translation = 1 / factor, center - center / factor
    matrix = (
        inverse_factor.real,
        -inverse_factor.imag,
        translation.real,
        inverse_factor.imag,
        inverse_factor.real,
        translation.imag,
    )
    warped = np.array(Image.fromarray(GRAY).transform(GRAY.shape[::-1], Image.Transform.AFFINE, matrix, Image.BICUBIC))
    reference_points, moving_points = match_features(
        detect_features(GRAY, (1, 0.7)), detect_features(0.6 * warped + 30), 0.8
    )
    assert len(reference_points) > 50
    # Pillow's pixel centers are at half-integers.
    src, dst = to_complex(reference_points + 0.5), to_complex(moving_points + 0.5)
    assert np.mean(abs((src - center) * factor + center - dst) < 2) > 0.85


def test_mirrored_features_match_features_of_flipped_image():
    reference_points, moving_points = match_features(
        detect_features(GRAY).mirror(GRAY.shape[1]), detect_features(GRAY[:, ::-1].copy()), 0.1
    )
    assert len(reference_points) > 200
    assert np.linalg.norm(reference_points - moving_points, axis=1).max() < 0.01


@pytest.mark.parametrize("shape", [(1, 1), (25, 400), (90, 90)])
def test_blank_image_has_no_features(shape):
    assert not len(detect_features(np.zeros(shape, np.float32), (1, 0.5)).points)
