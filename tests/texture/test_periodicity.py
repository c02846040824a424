"""Tests of fitting periodic patterns to a tile."""

import numpy as np
import pytest
from scipy.special import j1

import synth
from tests.textures import make_smooth_noise

BASES = {"upright": [(33, 0), (0, 41)], "staggered": [(21, 30), (21, -30)], "slanted": [(1, 36), (29, -1)]}


def make_disk_lattice(shape, basis):
    lattice_coords = np.moveaxis(np.indices(shape), 0, 2) @ np.linalg.inv(basis)
    return 0.6 * (7.5 - np.linalg.norm((lattice_coords - np.round(lattice_coords)) @ basis, axis=2)).clip(
        0, 1
    ) + 0.3 * make_smooth_noise(shape, sigma=9)


def measure_regularity(tile):
    """Return the strongest Fourier amplitude relative to DC. Any phase discontinuity in `tile` lowers it."""
    spectrum = np.abs(np.fft.rfft2(tile > 0.45, norm="forward"))
    return np.sort(spectrum.ravel())[-2] / spectrum[0, 0]


def compute_ideal_regularity(basis):
    """Return the value of `measure_regularity` for an infinite lattice of disks."""
    angle = 2 * np.pi * 7 * np.linalg.norm(np.linalg.inv(basis).T, axis=1).min()
    return 2 * j1(angle) / angle


@pytest.mark.parametrize("shape", [(250, 390), (300, 300)])
@pytest.mark.parametrize("name", BASES)
def test_grown_tile_has_integer_period_count(name, shape):
    result = synth.grow(make_disk_lattice((190, 200), BASES[name]), shape, tile=True)
    assert measure_regularity(result.image) > 0.95 * compute_ideal_regularity(BASES[name])
    assert result.source_map.stretch.format_summary() in result.notes[0]


@pytest.mark.parametrize("name", BASES)
def test_tile_crops_to_integer_period_count(name):
    result = synth.tile(make_disk_lattice((210, 225), BASES[name]))
    height, width = result.image.shape
    assert measure_regularity(result.image) > 0.95 * compute_ideal_regularity(BASES[name])
    assert min(height / 210, width / 225) > 0.7 and f"cropped to {width}x{height}" in result.notes[0]


def test_fitting_pattern_is_neither_stretched_nor_cropped():
    image = make_disk_lattice((198, 205), BASES["upright"])
    assert synth.tile(make_disk_lattice((199, 204), BASES["upright"])).image.shape == (199, 204)
    assert synth.tile(image).image.shape == (198, 205) and not synth.grow(image, (264, 246), tile=True).notes


def test_stretch_false_keeps_scale_and_size():
    image = make_disk_lattice((210, 225), BASES["upright"])
    assert synth.tile(image, stretch=False).image.shape == (210, 225)
    assert synth.grow(image, (250, 390), tile=True, stretch=False).source_map.stretch is None


def test_stretch_without_blending_copies_exact_pixels():
    example = make_disk_lattice((190, 200), BASES["upright"])
    result = synth.grow(example, (250, 390), tile=True, blend=False)
    assert result.source_map.stretch
    np.testing.assert_array_equal(result.image, example[result.source_map.coordinates()[1:]])


def test_only_lattice_preserving_orientations_are_used_in_phase():
    result = synth.grow(make_disk_lattice((190, 200), BASES["upright"]), (400, 390), tile=True, mirror=True, turn=True)
    assert set(np.unique(result.source_map.orientation)) == {0, 2, 4, 6}
    assert measure_regularity(result.image) > 0.95 * compute_ideal_regularity(BASES["upright"])


def test_excluded_pixels_do_not_bleed_into_stretched_pattern():
    example, avoid = make_disk_lattice((190, 200), BASES["upright"]), np.zeros((190, 200), bool)
    avoid[20:30, 150:165] = True
    assert synth.grow(np.where(avoid, 1, example * 0.5), (250, 390), tile=True, avoid=avoid).image.max() < 0.52
