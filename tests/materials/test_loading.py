"""Tests of `synth.read_material`."""

import numpy as np
import pytest

import synth
from synth.imaging.files import write_picture

GRAY = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
COLOR = np.dstack([GRAY, GRAY // 2, GRAY // 3])
FLAT_NORMALS = np.full((8, 8, 3), (128, 128, 255), np.uint8)


@pytest.fixture
def write_maps(tmp_path):
    def write_images(**images):
        for stem, image in images.items():
            write_picture(tmp_path / f"{stem}.png", image)
        return tmp_path

    return write_images


def get_roles(material):
    return {entry.path.stem: entry.role for entry in material.maps}


def test_directory_maps_are_loaded_in_order_at_original_bit_depth(write_maps):
    path = write_maps(a_Height=GRAY * np.uint16(257), a_NormalDX=FLAT_NORMALS, a_BaseMap=COLOR, a_preview=GRAY)
    material = synth.read_material(str(path))
    color, normal, height = material.examples
    np.testing.assert_array_equal(color, COLOR)
    assert (type(normal), normal.convention, height.dtype) == (synth.NormalMap, "directx", np.uint16)
    assert material.left_out == (path / "a_preview.png",)


@pytest.mark.parametrize(
    ("image", "role"), [(FLAT_NORMALS, "normal"), (GRAY, "height"), (FLAT_NORMALS * 0 + 201, "height")]
)
def test_bump_map_role_depends_on_content(write_maps, image, role):
    assert get_roles(synth.read_material(write_maps(Wall_MainTex=COLOR, Wall_BumpMap=image)))["Wall_BumpMap"] == role


def test_possible_color_map_is_never_skipped(write_maps):
    path = write_maps(Wall_Farbe=COLOR, Wall_Normal=FLAT_NORMALS)
    with pytest.raises(synth.InputError, match=r"which is the color map; if it is Wall_Farbe\.png"):
        synth.read_material(path)
    assert "Wall_Farbe" in get_roles(synth.read_material(path, [path / "Wall_Farbe.png"]))
    (path / "Wall_Farbe.png").rename(path / "Wall_BaseMap.psd")
    with pytest.raises(synth.InputError, match=r"Wall_BaseMap\.psd is named as the color map"):
        synth.read_material(path)


def test_color_map_is_optional(write_maps):
    assert get_roles(synth.read_material(write_maps(a_normal=FLAT_NORMALS, a_preview=COLOR))) == {"a_normal": "normal"}


def test_normals_argument_selects_only_map_with_unit_normals(write_maps):
    path = write_maps(first=COLOR, second=FLAT_NORMALS, third=FLAT_NORMALS)
    assert get_roles(synth.read_material(path / "first.png", [path / "second.png"]))["second"] is None
    declared = synth.read_material(path / "first.png", [path / "second.png"], normals="directx")
    assert [(entry.role, entry.convention) for entry in declared.maps] == [(None, None), ("normal", "directx")]
    with pytest.raises(synth.InputError, match="`normals=` needs a normal map with a name"):
        synth.read_material(path / "second.png", [path / "third.png"], normals="directx")
