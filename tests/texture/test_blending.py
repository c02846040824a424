"""Tests of gradient-domain seam blending."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import zoom

import synth
from synth.imaging.discrete_images import can_interpolate
from synth.texture import blending
from tests.textures import compute_normal_map, make_smooth_noise

HEIGHT = (make_smooth_noise((156, 156), sigma=9)[30:-30, 30:-30] * 65535).astype(np.uint16)


def compute_max_second_difference(image):
    """Return the largest second difference, including across the wrap. For a step edge it equals the step height."""
    values = image.astype(float)
    return max(np.abs(np.roll(values, 1, axis) + np.roll(values, -1, axis) - 2 * values).max() for axis in (0, 1))


@pytest.mark.parametrize("turn", [False, True])
@pytest.mark.parametrize("scale", [1, 3])
def test_blending_removes_height_discontinuities(scale, turn):
    source_map = synth.grow(HEIGHT, (150, 131), tile=True, turn=turn, mirror=turn).source_map
    large = zoom(HEIGHT, scale, grid_mode=True, mode="nearest")
    assert compute_max_second_difference(source_map.apply(large)) < 0.35 * compute_max_second_difference(
        replace(source_map, blend=0).apply(large)
    )


def test_seam_is_blended_up_to_non_wrapping_edge():
    example = np.add.outer(np.arange(60.0), np.zeros(30)) / 100
    index = np.arange(1800, dtype=np.int32).reshape(60, 30)[np.r_[:20, 40:60]]
    blended = synth.SourceMap(index, np.zeros(index.shape, np.uint8), ((60, 30),), 8).apply(example)
    assert np.ptp(blended, axis=1).max() < 1e-5 and np.diff(blended, axis=0).max() < 0.05
    np.testing.assert_array_equal(blended[:11], example[:11])


def test_blockwise_solution_matches_single_solve(monkeypatch):
    result = synth.grow(HEIGHT, (150, 170), tile="x")
    monkeypatch.setattr(blending, "_BLOCK_PIXELS", 100)
    np.testing.assert_allclose(result.source_map.apply(HEIGHT), result.image, atol=1)


def test_blended_normals_have_unit_length():
    normals = synth.NormalMap(compute_normal_map(make_smooth_noise((64, 64), sigma=3) * 30))
    result = synth.grow(make_smooth_noise((64, 64), 1), maps=[normals], turn=True)
    assert not np.array_equal(result.maps[0], replace(result.source_map, blend=0).apply(normals))
    np.testing.assert_allclose(np.linalg.norm(result.maps[0] / 127.5 - 1, axis=2), 1, atol=0.01)


LABELS = (np.indices((96, 96)) // 12 * [[[8]], [[1]]]).sum(axis=0)
DISCRETE_IMAGES = {
    "few gray levels": (make_smooth_noise((96, 96)) * 6).astype(np.uint8) * 40,
    "palette": np.random.default_rng(0).integers(256, size=(200, 3), dtype=np.uint8)[
        np.uint8(make_smooth_noise((96, 96)) * 199)
    ],
    "labels": LABELS.astype(np.uint16),
    "hard alpha": np.dstack([make_smooth_noise((96, 96, 3)), make_smooth_noise((96, 96), 1) > 0.5]),
}


@pytest.mark.parametrize("name", DISCRETE_IMAGES)
def test_discrete_images_are_not_blended(name):
    result = synth.grow(HEIGHT, maps=[DISCRETE_IMAGES[name]], tile=True)
    _, y, x = result.source_map.coordinates()
    np.testing.assert_array_equal(result.maps[0], DISCRETE_IMAGES[name][y, x])
    assert not np.array_equal(result.image, HEIGHT[y, x])


def test_smooth_8_bit_gradient_is_not_a_label_map():
    assert can_interpolate((make_smooth_noise((600, 600), sigma=40) * 60).astype(np.uint8))


def test_blending_ignores_and_preserves_transparent_pixels():
    alpha = (4 * make_smooth_noise((96, 96), 1, 4) - 1.5).clip(0, 1)
    example = np.dstack(
        [np.where(alpha[..., None] > 0, make_smooth_noise((96, 96, 3), sigma=4) * (0, 1, 0), (1, 0, 1)), alpha]
    )
    result = synth.grow(example)
    _, y, x = result.source_map.coordinates()
    assert not result.image[alpha[y, x] > 0, 0].any() and not result.image[alpha[y, x] == 0, 3].any()
    assert not np.array_equal(result.image, example[y, x])


def test_highlights_and_nans_do_not_spread():
    example = make_smooth_noise((64, 64), sigma=4) + 0.2
    example[::9, ::7], example[4::9, 3::7] = 1e5, np.nan
    result = synth.grow(example)
    copies = example[result.source_map.coordinates()[1:]]
    np.testing.assert_array_equal(np.isnan(result.image), np.isnan(copies))
    assert np.percentile(np.abs(result.image - copies)[copies < 2], 99) < 0.5 and np.nanmin(result.image) >= 0.2


def test_excluded_pixels_do_not_affect_blending():
    example, avoid = make_smooth_noise((90, 90, 3)) * (0, 1, 1), np.zeros((90, 90), bool)
    avoid[::30], avoid[:, ::30] = True, True
    example[avoid] = 1, 0, 0
    assert not synth.grow(example, avoid=avoid).image[..., 0].any()


def test_examples_are_blended_only_if_colors_are_similar():
    example = 0.02 * make_smooth_noise((60, 60, 3)) + 0.2
    for difference, is_blended in ((0.08, True), (0.6, False)):
        image = synth.grow([example, example + difference]).image
        assert (np.abs(image - 0.21 - difference / 2) < difference / 4).any() == is_blended
