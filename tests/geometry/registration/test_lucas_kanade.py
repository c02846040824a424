"""Tests for Lucas-Kanade homography refinement."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.transform import ProjectiveTransform, warp

from synth.geometry.registration.lucas_kanade import LucasKanadeTemplate, to_pixel_vectors

Y, X = np.mgrid[:120, :140]
RING_MASK = abs(np.hypot(Y - 60, X - 60) - 32) < 8
TRUE_HOMOGRAPHY = np.array([[1.03, 0.04, 9.0], [-0.03, 0.98, 3.0], [2e-4, -1e-4, 1]])
FULL_MASK = np.ones(X.shape, bool)


def make_texture(seed=0):
    image = gaussian_filter(np.random.default_rng(seed).normal(size=X.shape), 1.5)
    return image / image.std()


def compute_max_error(homography):
    points = np.column_stack([X[RING_MASK], Y[RING_MASK]])
    return abs(ProjectiveTransform(homography)(points) - ProjectiveTransform(TRUE_HOMOGRAPHY)(points)).max()


@pytest.mark.parametrize("occluded", [False, True])
def test_homography_is_recovered_under_noise_and_illumination_change(occluded):
    moving = make_texture()
    image = 0.7 * warp(moving, ProjectiveTransform(TRUE_HOMOGRAPHY), order=3) + X / 200
    image += np.random.default_rng(1).normal(0, 0.05, X.shape)
    if occluded:
        image[:45, :60] = make_texture(2)[:45, :60]
    template = LucasKanadeTemplate(to_pixel_vectors(image, FULL_MASK), RING_MASK, noise_std=0.1)
    initial = np.array([[[1, 0, 13.0], [0, 1, 0.0], [0, 0, 1]]])
    assert compute_max_error(initial[0]) > 2
    assert compute_max_error(template.refine_homographies(to_pixel_vectors(moving, FULL_MASK), initial, 20)[0]) < 0.4


def test_residuals_distinguish_identical_unrelated_and_unknown_blocks():
    image = to_pixel_vectors(make_texture(), FULL_MASK)
    template, identity = LucasKanadeTemplate(image, RING_MASK, noise_std=0.01), np.eye(3)[None]
    assert abs(template.compute_residuals(image, identity).errors).max() < 1e-3
    assert 0.8 < template.compute_residuals(to_pixel_vectors(make_texture(1), FULL_MASK), identity).errors.mean() < 1.2
    valid_mask = template.compute_residuals(to_pixel_vectors(make_texture(), X < 60), identity).contrasts[0] > 0
    assert valid_mask[template.block_centers[:, 0] < 54].all()
    assert not valid_mask[template.block_centers[:, 0] > 60].any()


def test_empty_mask_leaves_homography_unchanged():
    image = to_pixel_vectors(make_texture(), FULL_MASK)
    assert np.allclose(
        LucasKanadeTemplate(image, ~FULL_MASK, noise_std=0.1).refine_homographies(image, TRUE_HOMOGRAPHY[None], 2),
        TRUE_HOMOGRAPHY,
    )
