"""Tests for the selection of context and source pixels around a hole."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import synth
from synth.imaging.morphology import compute_bbox
from synth.inpainting.context import estimate_halo_width

Y, X = np.mgrid[:160, :200]
DISK_MASK = np.hypot(Y - 80, X - 100) < 30


def make_noise(sigma=1.0, seed=0):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=X.shape), sigma)
    return values / values.std()


def test_gradient_outliers_are_ignored_when_boundary_is_flat():
    hole_mask = (abs(X - 100) < 60) & (abs(Y - 80) < 25)
    text_mask = (make_noise() > 0.5) & (Y % 20 < 12) & ~((abs(X - 100) < 62) & (abs(Y - 80) < 27))
    assert (synth.fill(np.uint8(np.where(text_mask, 20, 240)), hole_mask).image[hole_mask] == 240).all()


def test_halo_of_tight_mask_does_not_tint_fill():
    coverage = gaussian_filter(DISK_MASK.astype(float), 1.0)[..., None]
    grass = (120 + 25 * make_noise()[..., None]) * [0.5, 1, 0.4]
    image = np.uint8(grass * (1 - coverage) + coverage * [230, 20, 20])
    result = synth.fill(image, DISK_MASK).image
    assert np.array_equal(result[~DISK_MASK], image[~DISK_MASK])
    assert abs(result[DISK_MASK].mean(axis=0) - grass.mean(axis=(0, 1))).max() < 8


@pytest.mark.parametrize("image", [120 + 25 * make_noise(), 100.0 * (X % 6 < 3), 100.0 * (Y > 70), X + Y / 2])
def test_halo_width_is_zero_for_loose_mask(image):
    assert estimate_halo_width(np.uint8(image)[..., None], ~DISK_MASK, DISK_MASK, compute_bbox(DISK_MASK)) == 0


def test_partially_visible_sky_is_not_filled_from_ground():
    image = np.uint8(np.where(Y < 70, 200, 110 + 30 * make_noise()).clip(0, 255))
    hole_mask = (Y < 120) & ~((abs(X % 70 - 35) < 8) & (abs(Y % 35 - 17) < 9))
    sky = synth.fill(image, hole_mask).image[:50]
    assert abs(np.diff(sky.astype(int), axis=1)).mean() < 1


def test_palette_is_preserved():
    palette = np.uint8([[92, 148, 252], [255, 255, 255], [0, 168, 0], [200, 76, 12]])
    image = palette[(make_noise(2) > 0.8) + 2 * (80 + 10 * np.sin(X / 15) < Y)]
    result = synth.fill(image, DISK_MASK).image
    assert (result[..., None, :] == palette).all(axis=3).any(axis=2).all()


def test_data_in_alpha_channel_does_not_distort_colors():
    colors = (120 + 15 * make_noise()[..., None] + X[..., None] / 10) * [1, 0.8, 0.6]
    image = np.uint8(np.dstack([colors, (80 * make_noise(seed=1)).clip(0, 200)]))
    result = synth.fill(image, DISK_MASK).image[DISK_MASK][:, :3]
    assert (result > colors.min(axis=(0, 1)) - 15).all()
    assert (result < colors.max(axis=(0, 1)) + 15).all()


def test_emissive_color_under_zero_alpha_is_preserved():
    image = np.float32(np.dstack([0.5 + 0.03 * make_noise()] * 3 + [Y < 8]))
    assert synth.fill(image, DISK_MASK).image[DISK_MASK][:, :3].mean() == pytest.approx(0.5, abs=0.02)


def test_filled_normals_have_unit_length():
    vectors = np.dstack([0.6 * make_noise(), 0.6 * make_noise(seed=1), np.ones(X.shape)])
    normals = np.float32(0.5 + 0.5 * vectors / np.linalg.norm(vectors, axis=2, keepdims=True))
    filled = synth.fill(np.uint8(128 + 20 * make_noise(seed=2)), DISK_MASK, maps=[synth.NormalMap(normals)])
    np.testing.assert_allclose(np.linalg.norm(2 * filled.maps[0] - 1, axis=2), 1, atol=1e-4)


def test_large_fill_preserves_contrast():
    image = np.uint8(128 + 15 * make_noise() + 15 * make_noise(3, 1))
    hole_mask = np.hypot(Y - 80, X - 100) < 55
    assert synth.fill(image, hole_mask).image[hole_mask].std() > 0.85 * image.std()
