"""Tests of parsing map roles from file names."""

from pathlib import Path

import pytest

from synth import InputError
from synth.materials.naming import assign_map_roles, parse_map_role, parse_normal_convention


def assign_roles(stems):
    return {path.stem: role for path, role in assign_map_roles(Path(), [Path(f"{stem}.png") for stem in stems]).items()}


@pytest.mark.parametrize(
    ("prefix", "maps", "preview_names"),
    [
        ("Metal032_1K-PNG_", "Color NormalDX NormalGL Displacement Roughness Metalness", "Metal032 Metal032_PREVIEW"),
        ("Bricks075D_2K-JPG_", "Color NormalGL AmbientOcclusion", "Bricks075D"),
        ("rough_wood_", "diff_1k nor_gl_1k disp_1k rough_1k arm_1k", "rough_wood"),
        ("metal_sheet_", "diff_1k rough_1k", "metal_sheet_diff_1k_preview"),
        ("Mat_", "Base_color Normal_OpenGL Height Metallic Mixed_AO Emissive", ""),
        ("vcjmfjw_4K_", "Albedo Normal Bump Gloss Cavity Specular Fuzz Translucency", "vcjmfjw_Preview"),
        ("T_vcjmfjw_2K_", "B N H ORM", ""),
        ("", "albedo normal", "albedo_preview albedo_sheet"),
    ],
)
def test_asset_library_names_give_ordered_maps_without_previews(prefix, maps, preview_names):
    stems = [prefix + name for name in maps.split()]
    assert list(assign_roles(sorted(stems + preview_names.split()))) == stems


@pytest.mark.parametrize(
    ("prefix", "maps"),
    [
        ("Wall_", "BaseMap=color Normal=normal MaskMap=packed EmissiveColorMap=emission DetailAlbedoMap=detail"),
        ("Wall_", "MainTex=color BumpMap=bump ParallaxMap=height MetallicGlossMap=packed OcclusionMap=occlusion"),
        ("Wall_", "AlbedoTransparency=color NormalMap=normal MetallicSmoothness=packed Emission=emission"),
        ("Wall_", "BaseColorMap=color SpecularColorMap=specular HeightMap=height"),
        ("T_Wall_", "BaseColor=color Normal=normal OcclusionRoughnessMetallic=packed"),
        ("T_Wall_", "D=color N=normal ORDp=packed E=emission A=opacity MT=metal"),
        ("T_Wall_", "BC_2=color N_2=normal MRA_2=packed"),
        ("Metal_Wall", "=color _n=normal"),
        ("Brick_A", "=color _Normal=normal _Roughness=roughness"),
    ],
)
def test_game_engine_names_are_recognized(prefix, maps):
    expected = dict((prefix + entry).split("=") for entry in maps.split())
    assert assign_roles(sorted(expected)) == expected


def test_two_materials_in_one_directory_are_rejected():
    with pytest.raises(InputError, match=r"several materials \(brick, wood\)"):
        assign_roles(["brick_albedo", "brick_normal", "wood_albedo", "wood_normal"])


@pytest.mark.parametrize(
    ("stem", "role", "convention"),
    [
        ("Mat_Normal_DirectX", "normal", "directx"),
        ("Mat_Normal_OpenGL", "normal", "opengl"),
        ("rock_nor_dx_4k", "normal", "directx"),
        ("Rock_Normal_LOD0", "normal", None),
        ("normal_bricks", None, None),
        ("T_Rock_N", "normal", None),
        ("51234567890_8c1f2ab3de_n", None, None),
        ("metal_plate", None, None),
    ],
)
def test_standalone_file_role_must_end_the_name(stem, role, convention):
    path = Path(f"{stem}.png")
    assert (parse_map_role(path), parse_normal_convention(path)) == (role, convention)
