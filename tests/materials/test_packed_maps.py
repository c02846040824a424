"""Tests of maps whose alpha channel holds data."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import synth
from synth.materials.naming import is_packed_name, parse_map_role

RNG = np.random.default_rng(0)
COLOR = (128 + 300 * gaussian_filter(RNG.normal(size=(64, 64, 3)), (2, 2, 0))).clip(0, 255).astype(np.uint8)
DATA = (600 * gaussian_filter(RNG.normal(size=(64, 64)), 3)).clip(0, 255).astype(np.uint8)  # half of it is 0
NORMALS = np.full((64, 64, 3), (150, 128, 253), np.uint8)
HOLE_MASK = np.pad(np.ones((16, 16), bool), 24)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("stone_alb_ht", "color"),
        ("stone_albedo_height_2k", "color"),
        ("T_Stone_BCR", "color"),
        ("stone_nrm_rgh", "normal"),
        ("StoneNormalRoughness", "normal"),
        ("stone_nor_gl_rough", "normal"),
        ("stone_ddna", "normal"),
        ("stone_MaskMap", "packed"),
    ],
)
def test_packed_names_are_recognized(name, role):
    assert parse_map_role(Path(f"{name}.png")) == role
    assert is_packed_name(Path(f"{name}.png"))


@pytest.mark.parametrize("name", ["leaf_albedo", "leaf_albedo_opacity", "leaf_color_mask", "leaf_normal"])
def test_other_names_keep_transparency(name):
    assert not is_packed_name(Path(f"{name}.png"))


def write_material(directory, normal_name="stone_nrm_rgh"):
    for name, rgb in (("stone_alb_ht", COLOR), (normal_name, NORMALS)):
        Image.fromarray(np.dstack([rgb, DATA])).save(directory / f"{name}.png")
    return synth.read_material(directory).examples


@pytest.mark.parametrize("name", ["stone_nrm_rgh", "stone_NR"])
def test_packed_normals_are_mirrored(name, tmp_path):
    color, normals = write_material(tmp_path, name)
    result = synth.grow(color, maps=[normals], mirror=True, blend=False)
    np.testing.assert_array_equal(result.maps[0][..., 0], np.where(result.source_map.orientation == 4, 105, 150))
    np.testing.assert_array_equal(result.maps[0][..., 3], DATA[result.source_map.coordinates()[1:]])


def test_packed_alpha_is_processed_as_a_separate_map(tmp_path):
    packed, _ = write_material(tmp_path)
    for operation in (synth.grow, synth.tile, lambda image, **options: synth.fill(image, HOLE_MASK, **options)):
        expected = operation(COLOR, maps=[DATA])
        np.testing.assert_array_equal(operation(packed).image, np.dstack([expected.image, *expected.maps]))
    corners = [(4, 4), (60, 9), (55, 60), (2, 50)]
    np.testing.assert_array_equal(synth.straighten(packed, corners)[..., :3], synth.straighten(COLOR, corners))
    np.testing.assert_array_equal(synth.flatten(packed), np.dstack([synth.flatten(COLOR), DATA]))
    with pytest.raises(synth.InputError, match="no transparency"):
        synth.fill(packed)
