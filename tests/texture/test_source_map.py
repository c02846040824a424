"""Tests of `SourceMap` rendering and serialization."""

import numpy as np
import pytest

import synth
from synth.imaging.filters import gaussian_blur
from synth.materials.normal_maps import as_texture_map, orient_image
from tests.textures import compute_normal_map, make_periodic_pattern


def make_single_pixel_map(orientation):
    return synth.SourceMap(np.zeros((1, 1), np.int32), np.full((1, 1), orientation, np.uint8), ((1, 1),))


@pytest.fixture
def height():
    return gaussian_blur(np.random.default_rng(0).random((40, 40)), 2) * 30


@pytest.fixture
def grown(height):
    return synth.grow([height, height[:30]], (70, 60), mirror=True, turn=True, blend=False)


@pytest.mark.parametrize(
    "encode", [np.array, lambda v: np.array(v) / 2 + 0.5, lambda v: np.uint16(np.array(v) * 32767.5 + 32767.5)]
)
@pytest.mark.parametrize(
    ("orientation", "convention", "expected"),
    [(4, "opengl", (-0.6, 0, 0.8)), (1, "opengl", (0, 0.6, 0.8)), (1, "directx", (0, -0.6, 0.8))],
)
def test_normals_rotate_with_image(encode, orientation, convention, expected):
    actual = make_single_pixel_map(orientation).apply(synth.NormalMap(encode([[(0.6, 0, 0.8)]]), convention))
    np.testing.assert_allclose(actual[0, 0], encode(expected), rtol=1e-4)


@pytest.mark.parametrize("convention", ["opengl", "directx"])
@pytest.mark.parametrize("orientation", range(8))
def test_detected_convention_keeps_normals_consistent_with_height(height, convention, orientation):
    index = np.ascontiguousarray(orient_image(np.arange(1600, dtype=np.int32).reshape(40, 40), orientation))
    source_map = synth.SourceMap(index, np.full((40, 40), orientation, np.uint8), ((40, 40),))
    expected = compute_normal_map(source_map.apply(height), convention)
    np.testing.assert_allclose(
        source_map.apply(synth.NormalMap(compute_normal_map(height, convention))), expected, atol=1
    )


@pytest.mark.parametrize("signed", [False, True])
def test_mixed_normal_maps_use_first_convention(height, signed):
    first, second = compute_normal_map(height, "opengl"), compute_normal_map(height, "directx")
    if signed:
        first, second = first / 255, second / 127.5 - 1
    first, second = synth.NormalMap(first), synth.NormalMap(second)
    grown = synth.grow([height, height], (60, 60), maps=[[first, second]], turn=True)
    np.testing.assert_allclose(grown.maps[0], grown.source_map.apply([first, first]), atol=0.005 if signed else 1)
    np.testing.assert_array_equal(grown.maps[0], grown.source_map.apply([first, second]))


@pytest.mark.parametrize("color", [(201, 201, 201), (100, 150, 230), (30, 60, 200), (128, 128, 128)])
def test_ordinary_colors_are_not_detected_as_normals(color):
    assert as_texture_map(np.full((8, 8, 3), color, np.uint8), "").convention is None


def test_light_blue_cloth_keeps_color_when_rotated(height):
    cloth = np.uint8(np.multiply.outer(0.9 + 0.1 * (height - height.min()) / np.ptp(height), (125, 150, 255)))
    grown = synth.grow(cloth, turn=True, mirror=True)
    np.testing.assert_array_equal(grown.image, cloth[grown.source_map.coordinates()[1:]])


def test_larger_map_gets_same_layout_at_full_resolution(grown):
    large = [np.arange(9 * h * w, dtype=float).reshape(3 * h, 3 * w) for h, w in grown.source_map.example_shapes]
    result = grown.source_map.apply(large)
    example_index, y, x = grown.source_map.coordinates()
    for position in np.ndindex(70, 60):
        block = large[example_index[position]][3 * y[position] :, 3 * x[position] :][:3, :3]
        expected = orient_image(block, grown.source_map.orientation[position])
        assert np.array_equal(result[3 * position[0] :, 3 * position[1] :][:3, :3], expected)


def test_wrong_map_size_or_count_is_rejected(grown, height):
    with pytest.raises(synth.InputError, match="2 examples, got 1"):
        grown.source_map.apply(height)
    with pytest.raises(synth.InputError, match="40x40, but its example was 40x30"):
        grown.source_map.apply([height, height])


def test_file_round_trips_without_pickle(grown, tmp_path):
    grown.source_map.save(tmp_path / "map.npz")
    assert np.load(tmp_path / "map.npz", allow_pickle=False)["version"] == 2
    np.testing.assert_equal(vars(synth.SourceMap.load(tmp_path / "map.npz")), vars(grown.source_map))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"version": 3}, "format 3"),
        ({"blend": -1}, "damaged"),
        ({"blend": 10**6}, "damaged"),
        ({"wrap": True}, "damaged"),
        ({"stretch": np.eye(2)}, "damaged"),
        ({"version": "one"}, "damaged"),
        ({"steps": np.full((70, 60), 99, np.int32)}, "damaged"),
        ({"steps": np.zeros(5, np.int32)}, "damaged"),
        ({"orientation": np.full((70, 60), 8, np.uint8)}, "damaged"),
        ({"example_shapes": [[-40, -400]]}, "damaged"),
        ({"example_shapes": 3}, "damaged"),
    ],
)
def test_file_with_invalid_arrays_is_rejected(grown, tmp_path, overrides, message):
    grown.source_map.save(tmp_path / "map.npz")
    np.savez(tmp_path / "changed.npz", **{**np.load(tmp_path / "map.npz"), **overrides})
    with pytest.raises(synth.InputError, match=message):
        synth.SourceMap.load(tmp_path / "changed.npz")


def test_corrupted_file_loads_identically_or_raises_input_error(grown, tmp_path):
    path, rng, rejected_count = tmp_path / "map.npz", np.random.default_rng(0), 0
    grown.source_map.save(path)
    original_bytes = np.fromfile(path, np.uint8)
    for _ in range(200):
        corrupted_bytes = original_bytes[
            : rng.choice([len(original_bytes), rng.integers(1, len(original_bytes))])
        ].copy()
        corrupted_bytes[rng.integers(len(corrupted_bytes))] = rng.integers(256)
        corrupted_bytes.tofile(path)
        try:
            np.testing.assert_equal(vars(synth.SourceMap.load(path)), vars(grown.source_map))
        except synth.InputError:
            rejected_count += 1
    assert rejected_count > 100


def test_visualization_encodes_source_position(grown):
    example_index, _, x = grown.source_map.coordinates()
    visualization = grown.source_map.picture()
    np.testing.assert_allclose(visualization[..., 0], x * 255 / 39, atol=1)
    np.testing.assert_array_equal(visualization[..., 2], example_index * 255)


@pytest.fixture
def stretched():
    return synth.grow(make_periodic_pattern((90, 90), (20, 15)), (130, 110), tile=True)


def test_saved_map_reproduces_blend_and_stretch(stretched, tmp_path):
    loaded = synth.SourceMap.load(stretched.source_map.save(tmp_path / "map.npz"))
    assert loaded.stretch and loaded.blend
    np.testing.assert_array_equal(loaded.apply(make_periodic_pattern((90, 90), (20, 15))), stretched.image)


def test_upscaled_map_gets_same_stretch_and_blend(stretched):
    large = stretched.source_map.apply(make_periodic_pattern((90, 90), (20, 15)).repeat(3, 0).repeat(3, 1))
    assert np.abs(large.reshape(130, 3, 110, 3).mean(axis=(1, 3)) - stretched.image).mean() < 0.01


@pytest.mark.parametrize("overrides", [{"stretch": np.zeros((2, 2))}, {"stretched_shape": (9000, 9000)}])
def test_invalid_stretch_is_rejected(stretched, tmp_path, overrides):
    np.savez(tmp_path / "changed.npz", **{**np.load(stretched.source_map.save(tmp_path / "map.npz")), **overrides})
    with pytest.raises(synth.InputError, match="damaged"):
        synth.SourceMap.load(tmp_path / "changed.npz")
