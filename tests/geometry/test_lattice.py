"""Tests for lattice estimation. Basis vectors are (dy, dx)."""

import numpy as np
import pytest

from synth.geometry.lattice import Lattice, find_lattice, find_period
from synth.imaging.filters import gaussian_blur

BASES = [
    [(33, 0), (0, 41)],
    [(20.4, 31.3), (20.4, -31.3)],  # a running bond
    [(4.2, 27.6), (35.1, -8.8)],
    [(7.3, 0), (0, 9.1)],
    [(95, 0), (0, 110)],  # under three periods
]


def make_noise(shape, sigma, seed=0):
    values = gaussian_blur(np.random.default_rng(seed).normal(size=shape), sigma)
    return values / values.std()


def make_disk_pattern(shape, basis):
    """Return disks of contrast 1 on the lattice, plus fine noise of std 0.3 and coarse noise of std 0.5."""
    coefficients = np.moveaxis(np.indices(shape), 0, 2) @ np.linalg.inv(basis)
    distances = np.linalg.norm((coefficients - np.round(coefficients)) @ basis, axis=2)
    radius = np.linalg.norm(basis, axis=1).min() / 4
    return (radius - distances + 0.5).clip(0, 1) + 0.3 * make_noise(shape, 0.3) + 0.5 * make_noise(shape, 15, 1)


def assert_same_lattice(actual, basis, tolerance):
    coefficients = np.round(actual @ np.linalg.inv(basis))
    assert abs(np.linalg.det(coefficients)) == pytest.approx(1)
    np.testing.assert_allclose(actual, coefficients @ basis, atol=tolerance)


@pytest.mark.parametrize("basis", BASES)
def test_lattice_is_recovered_under_noise(basis):
    assert_same_lattice(find_lattice(make_disk_pattern((256, 300), basis)).index_basis, basis, 0.3)


def test_lattice_of_large_image_is_in_full_resolution_pixels():
    basis = [(61.5, 3), (-2, 83.2)]
    assert_same_lattice(find_lattice(make_disk_pattern((700, 900), basis)).index_basis, basis, 0.3)


def test_checkerboard_lattice_is_diagonal():
    y, x = np.indices((200, 200))
    assert_same_lattice(
        find_lattice((y // 25 + x // 25) % 2 + 0.1 * make_noise(y.shape, 1)).index_basis, [(25, 25), (25, -25)], 0.3
    )


def test_herringbone_lattice_follows_bricks_rather_than_grid():
    y, x = np.indices((280, 280))
    block_type = (x // 14 - y // 14) % 4
    joint_mask = ((x % 14 < 2) & (block_type != 1)) | ((y % 14 < 2) & (block_type != 2))
    assert_same_lattice(find_lattice(joint_mask + 0.1 * make_noise(y.shape, 1)).index_basis, [(14, 14), (28, -28)], 0.3)


@pytest.mark.parametrize("angle", [0, 0.05, 0.8, np.pi / 2])
def test_one_dimensional_pattern_has_one_basis_vector(angle):
    step = 31.4 * np.array([np.cos(angle), np.sin(angle)])
    phase = np.moveaxis(np.indices((240, 280)), 0, 2) @ step / (step @ step)
    (actual,) = find_lattice(
        (2.5 - 31.4 * np.abs(phase % 1 - 0.5)).clip(0, 1) + 0.3 * make_noise(phase.shape, 2)
    ).index_basis
    np.testing.assert_allclose(actual * np.sign(actual @ step), step, atol=0.3)


def test_pixels_outside_valid_mask_are_ignored():
    image, valid_mask = make_disk_pattern((256, 300), BASES[0]), np.ones((256, 300), bool)
    image[:, :150], valid_mask[:, :150] = 5 * make_disk_pattern((256, 150), BASES[3]), False
    assert_same_lattice(find_lattice(image, valid_mask).index_basis, BASES[0], 0.3)


@pytest.mark.parametrize("sigma", [0.3, 2, 8])
@pytest.mark.parametrize("shape", [(1, 1), (2, 90), (64, 64), (150, 200, 3)])
def test_random_and_constant_images_have_no_lattice(shape, sigma):
    assert find_lattice(gaussian_blur(np.random.default_rng(0).random(shape), sigma)) is None
    assert find_lattice(np.ones(shape)) is None


def test_frieze_period_is_found_along_one_axis():
    frieze = make_disk_pattern((50, 400), [(500, 0), (0, 43.5)])
    np.testing.assert_allclose(find_period(frieze, 1).index_basis, [(0, 43.5)], atol=0.2)
    assert find_period(make_noise((50, 400), 2), 1) is None


@pytest.mark.parametrize("basis", [*BASES[:4], [(31.4, 1)]])
@pytest.mark.parametrize("shape", [(400, 600), (512, 512), (300, 1000)])
def test_tiling_transform_is_small_and_gives_integer_periods(basis, shape):
    stretch = Lattice(np.array(basis, float), 1).compute_tiling_transform(shape, (True, True))
    periods = Lattice(np.array(basis, float), 1).reciprocal_basis @ np.linalg.inv(stretch) * shape
    np.testing.assert_allclose(periods, np.round(periods), atol=1e-6)
    assert np.abs(stretch - np.eye(2)).max() < 0.08


def test_tiling_transform_prefers_stretch_to_shear():
    stretch = Lattice(np.array(BASES[1]), 1).compute_tiling_transform((round(15 * 20.4), 626), (True, True))
    assert stretch[0, 1] == pytest.approx(0, abs=1e-9) and stretch[1, 0] == pytest.approx(0, abs=1e-9)
