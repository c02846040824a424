"""Tests of normal map detection and renormalization."""

import numpy as np
import pytest
from PIL import Image

import synth
from synth.materials.normal_maps import as_texture_map, renormalize_normals

TILTED_NORMALS = np.full((16, 16, 3), (204, 127, 230), np.uint8)  # (0.6, 0, 0.8)
ENCODINGS = {
    "bytes": (lambda v: np.uint8(np.round(v * 127.5 + 127.5)), lambda p: p / 127.5 - 1),
    "words": (lambda v: np.uint16(np.round(v * 32767.5 + 32767.5)), lambda p: p / 32767.5 - 1),
    "floats": (lambda v: np.float32(v / 2 + 0.5), lambda p: p * 2 - 1),
    "signed halves": (np.float16, np.float64),
}


def mirror_first_pixel(image):
    index, orientation = np.zeros((1, 1), np.int32), np.full((1, 1), 4, np.uint8)
    return synth.SourceMap(index, orientation, ((16, 16),)).apply(image)[0, 0].tolist()


def test_normal_map_requires_declaration_or_file_name(tmp_path):
    for name in ("rock_normal.png", "cloth.png"):
        Image.fromarray(TILTED_NORMALS).save(tmp_path / name)
    with Image.open(tmp_path / "rock_normal.png") as named, Image.open(tmp_path / "cloth.png") as unnamed:
        assert mirror_first_pixel(named) == mirror_first_pixel(synth.NormalMap(unnamed)) == [51, 127, 230]
        assert mirror_first_pixel(unnamed) == mirror_first_pixel(TILTED_NORMALS) == [204, 127, 230]


@pytest.mark.parametrize(
    "texel",
    [(255, 127, 255, 204), (255, 127, 127, 204), (204, 127, 0), (140, 127, 100, 255), (204, 127)],
    ids=["DXT5nm", "green twice", "BC5", "with roughness", "two channels"],
)
def test_unsupported_packing_is_not_rotated_renormalized_or_mixed(texel):
    packed = np.full((16, 16, len(texel)), texel, np.uint8)
    with pytest.raises(synth.InputError, match="cannot mirror or rotate the map"):
        mirror_first_pixel(synth.NormalMap(packed))
    with pytest.raises(synth.InputError, match="cannot mix other normals with packed"):
        as_texture_map(synth.NormalMap(packed), "packed").match_encoding(
            as_texture_map(synth.NormalMap(TILTED_NORMALS), "plain")
        )
    renormalize_normals(packed, np.ones((16, 16), bool))
    assert (packed == texel).all()


@pytest.mark.parametrize(("encode", "decode"), ENCODINGS.values(), ids=ENCODINGS)
def test_renormalization_preserves_direction_alpha_and_unmasked_pixels(encode, decode):
    vectors = np.random.default_rng(0).normal((0, 0, 1), 0.2, (16, 16, 3))
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    hole_mask = np.pad(np.ones((8, 8), bool), 4)
    before = encode(np.dstack([vectors * np.where(hole_mask, 0.8, 1)[..., None], vectors[..., 0]]))
    after = before.copy()
    renormalize_normals(after, hole_mask)
    np.testing.assert_allclose(decode(after)[..., :3], vectors, atol=0.012)
    np.testing.assert_array_equal(after[~hole_mask], before[~hole_mask])
    np.testing.assert_array_equal(after[..., 3], before[..., 3])


def test_black_atlas_padding_is_not_renormalized():
    atlas = np.pad(TILTED_NORMALS, ((2, 2), (2, 2), (0, 0)))
    renormalize_normals(atlas, np.ones((20, 20), bool))
    assert not atlas[0].any()
