"""Tests of strip synthesis: trims, friezes and sprites."""

import numpy as np
import pytest

import synth
from tests.textures import compute_seam_ratio, make_smooth_noise


def make_trim(height=60, length=150):
    image = 0.3 + 0.4 * make_smooth_noise((height, length))
    image[:4], image[-4:] = 0, 1
    return image


def make_grass_sprite():
    """Return an RGBA sprite of slanted grass blades, each with a distinct color, on a transparent background."""
    rng, (y, x), image = np.random.default_rng(0), np.indices((80, 90)), np.zeros((80, 90, 4), np.uint8)
    for root, slope, tip in zip(range(25, 66, 5), rng.uniform(-0.25, 0.25, 9), rng.integers(3, 40, 9), strict=True):
        image[np.abs(x - root - slope * (80 - y)) < (y - tip) / 25] = 0, 5 * tip + root, 0, 255
    return image


@pytest.mark.parametrize("axis", ["x", "y"])
def test_trim_preserves_height_and_row_positions(axis):
    result = synth.grow(make_trim() if axis == "x" else make_trim().T, tile=axis, mirror=True)
    _, y, x = result.source_map.coordinates()
    rows, image = (y, result.image) if axis == "x" else (x.T, result.image.T)
    assert rows.shape == (60, 300) and (np.arange(60) == rows.T).all() and compute_seam_ratio(image, 1) < 1.7
    assert len(np.unique(result.source_map.orientation)) == 2


@pytest.mark.parametrize("height", [40, 75, 200])
def test_resized_trim_keeps_edge_rows_only_at_edges(height):
    image = synth.grow(make_trim(), (height, 200), tile="x", blend=False).image
    assert (image[:4] == 0).all() and (image[-4:] == 1).all() and np.ptp(image[4:-4]) <= 0.41


def test_tile_preserves_trim_rows():
    assert (np.arange(60) == synth.tile(make_trim(), axis="x").source_map.coordinates()[1].T).all()


def test_homogeneous_texture_is_not_a_trim():
    assert synth.grow(make_smooth_noise((60, 90)), tile="x").image.shape == (120, 180)


def test_frieze_has_integer_period_count():
    frieze = make_trim(40, 200) + 0.3 * (np.arange(200) % 23 < 6)
    spectrum = np.abs(np.fft.rfft(synth.grow(frieze, (40, 330), tile="x").image.mean(axis=0)))
    assert spectrum[14] > 0.9 * np.abs(np.fft.rfft(0.3 * (np.arange(322) % 23 < 6)))[14]


@pytest.mark.parametrize("length", [50, 300])
def test_sprites_are_not_cut(length):
    example = make_grass_sprite()
    result = synth.grow(example, (80, length), tile="x")
    _, y, x = result.source_map.coordinates()
    opaque_mask = result.image[..., 3] > 0
    assert (np.arange(80) == y.T).all() and opaque_mask[-1].mean() > 0.7
    for dx in (-1, 1):  # a pixel with an opaque neighbor in the example also has one in the result
        assert np.roll(opaque_mask, -dx, axis=1)[opaque_mask & (example[y, x + dx, 3] > 0)].all()


def test_sprite_is_scaled_by_grow_and_unchanged_by_tile():
    result = synth.grow(make_grass_sprite(), (120, 300), tile="x")
    assert "150%" in result.notes[0] and result.image[-1, :, 3].any() and not result.image[:3, :, 3].any()
    np.testing.assert_array_equal(synth.tile(make_grass_sprite(), axis="x").image, make_grass_sprite())
