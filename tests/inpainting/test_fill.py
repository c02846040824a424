"""Tests for the guarantees of `synth.fill` on any input."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import synth
from synth.inpainting import pipeline
from synth.inpainting.api import inpaint
from synth.inpainting.regions import plan_region_batches
from synth.materials.normal_maps import TextureMap

Y, X = np.mgrid[:96, :128]
HOLE_MASK = np.hypot(Y - 48, X - 64) < 16


def make_noise(shape, dtype=np.uint8, seed=0):
    values = np.random.default_rng(seed).random(shape)
    return (values * (1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max)).astype(dtype)


def make_smooth_noise(shape=HOLE_MASK.shape, seed=0):
    small = Image.fromarray(make_noise((shape[0] // 6, shape[1] // 6, 3), seed=seed))
    return np.array(small.resize(shape[::-1], Image.Resampling.BICUBIC))


def erase_hole(image, hole_mask):
    image = image.copy()
    image[hole_mask] = 0
    return image


@st.composite
def generate_fill_inputs(draw):
    """Draw an (image, hole mask) pair of arbitrary shape, dtype and memory layout."""
    height, width = draw(st.sampled_from([1, 2, 7, 9, 33, 70])), draw(st.sampled_from([2, 5, 8, 50, 91]))
    shape = (height, width, *draw(st.sampled_from([(), (1,), (2,), (3,), (4,), (5,)])))
    image = make_noise(shape, draw(st.sampled_from([np.uint8, np.uint16, np.float16, np.float32, np.float64])))
    hole_mask = make_noise((height, width), float, 1) < draw(st.sampled_from([0, 0.002, 0.02, 0.6]))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    hole_mask[top : top + draw(st.integers(1, 40)), left : left + draw(st.integers(1, 40))] = True
    hole_mask[0, 0] = False
    return (
        (image[::-1], hole_mask[::-1])
        if draw(st.booleans())
        else (np.asfortranarray(image), np.asfortranarray(hole_mask))
    )


@given(generate_fill_inputs())
def test_only_hole_changes_and_hole_content_is_ignored(inputs):
    image, hole_mask = inputs
    before, corrupted = image.copy(), image.copy()
    corrupted[hole_mask] = np.nan if image.dtype.kind == "f" else 77
    filled = synth.fill(image, hole_mask).image
    assert np.array_equal(image, before)
    assert (filled.shape, filled.dtype) == (image.shape, image.dtype)
    assert np.array_equal(filled[~hole_mask], image[~hole_mask])
    assert np.array_equal(filled, synth.fill(corrupted, hole_mask).image)


@pytest.mark.parametrize("hole_mask", [X < 16, (X + Y) == 0, (X % 127 == 0) | (Y % 95 == 0), (X + Y) % 3 == 0])
def test_constant_image_stays_constant(hole_mask):
    assert (synth.fill(erase_hole(np.full((96, 128, 3), 128, np.uint8), hole_mask), hole_mask).image == 128).all()


@pytest.mark.parametrize("axis", [X, Y, X + Y])
@pytest.mark.parametrize(("dark", "light"), [np.uint8([20, 220]), np.uint16([30000, 30100]), np.float32([0.5, 900])])
def test_stripes_continue_exactly_for_any_dtype(axis, dark, light):
    stripes, hole_mask = np.where(axis % 4 < 2, dark, light), (abs(X - 63.5) < 16) & (abs(Y - 47.5) < 16)
    rtol = 1e-3 * (stripes.dtype.kind == "f")
    np.testing.assert_allclose(synth.fill(erase_hole(stripes, hole_mask), hole_mask).image, stripes, rtol=rtol)


@pytest.mark.parametrize("size", [8, 32])
@pytest.mark.parametrize("channels", [1, 3])
def test_noise_std_is_preserved(size, channels):
    image = np.random.default_rng(0).normal(128, 8, (96, 128, channels)).astype(np.uint8)
    hole_mask = (abs(X - 63.5) < size / 2) & (abs(Y - 47.5) < size / 2)
    assert synth.fill(image, hole_mask).image[hole_mask].std() == pytest.approx(8, rel=0.2)


def test_oblique_edge_is_continued():
    ground_mask, hole_mask = Y > 30 + X / 4, (abs(X - 64) < 28) & (abs(Y - 46) < 30)
    image = np.uint8(np.where(ground_mask, 60, 190) + make_noise(ground_mask.shape) // 16)
    filled = synth.fill(erase_hole(image, hole_mask), hole_mask).image
    assert np.mean((filled < 128)[hole_mask] != ground_mask[hole_mask]) < 0.02


def test_gradient_is_continuous_at_hole_boundary():
    image = np.uint16(10000 + 200 * Y + 90 * X)
    assert abs(synth.fill(erase_hole(image, HOLE_MASK), HOLE_MASK).image - image.astype(int)).max() < 300


def test_sixteen_bit_color_is_exact():
    image = np.full((96, 128, 3), (4660, 22136, 39612), np.uint16)
    assert np.array_equal(synth.fill(erase_hole(image, HOLE_MASK), HOLE_MASK).image, image)


def test_non_finite_values_are_preserved_and_not_copied():
    image = make_noise((96, 128, 3), np.float32)
    image[30, 64], image[48, 47, 1] = np.nan, np.inf
    filled = synth.fill(image, HOLE_MASK).image
    assert np.isfinite(filled[HOLE_MASK]).all()
    assert np.array_equal(filled[~HOLE_MASK], image[~HOLE_MASK], equal_nan=True)


def test_antialiased_mask_leaves_no_halo():
    coverage = np.clip(12 - np.hypot(Y - 48, X - 64), 0, 1)
    image = np.uint8(np.dstack([255 * coverage, 200 * (1 - coverage), 0 * coverage]))
    assert (synth.fill(image, coverage).image == (0, 200, 0)).all()


def test_transparent_pixels_are_default_hole_and_become_opaque():
    image = np.dstack([make_smooth_noise(), np.where(HOLE_MASK, 0, 255).astype(np.uint8)])
    filled = synth.fill(Image.fromarray(image))
    assert np.array_equal(filled.hole, HOLE_MASK)
    assert (filled.image[..., 3] == 255).all()


def test_color_under_zero_alpha_does_not_bleed():
    opaque_mask = make_smooth_noise()[..., :1] > 128
    filled = synth.fill(np.where(opaque_mask, np.uint8([0, 160, 0, 255]), np.uint8([255, 0, 255, 0])), HOLE_MASK).image[
        HOLE_MASK
    ]
    assert 0.2 < np.mean(filled[:, 3] > 128) < 0.8
    assert (filled[filled[:, 3] > 0][:, [0, 2]] == 0).all()


def test_empty_mask_leaves_image_unchanged():
    assert np.array_equal(synth.fill(make_smooth_noise(), HOLE_MASK & False).image, make_smooth_noise())


def test_invert_mask_and_expand_modify_hole():
    assert np.array_equal(
        synth.fill(make_smooth_noise(), ~HOLE_MASK, invert_mask=True).image,
        synth.fill(make_smooth_noise(), HOLE_MASK).image,
    )
    assert np.array_equal(
        synth.fill(make_smooth_noise(), (Y == 9) & (X == 4), expand=6).hole, np.hypot(Y - 9, X - 4) <= 6
    )


def test_avoided_pixels_are_not_copied():
    checker_mask = (X > 30) & (X < 98)
    image = np.uint8(np.where(checker_mask, 255 * ((X + Y) % 2), 128))
    differences = [
        abs(np.diff(synth.fill(image, HOLE_MASK, avoid=avoid).image[48, 56:72].astype(int)))
        for avoid in (None, checker_mask)
    ]
    assert differences[0].min() > 200
    assert differences[1].max() < 20


def test_external_source_supplies_missing_content():
    expected = make_smooth_noise()
    source = np.uint16(np.pad(expected, ((5, 0), (40, 3), (0, 0)))) * 257
    filled = synth.fill(erase_hole(expected, HOLE_MASK), HOLE_MASK, sources=[make_noise((20, 9)), source])
    assert filled.lent[1] > 0.9
    assert abs(filled.image.astype(int) - expected)[HOLE_MASK].mean() < 4


def test_extend_fills_margins_and_preserves_image():
    stripes = np.uint8(200 * (X % 8 < 4))
    filled = synth.fill(stripes, extend=(5, 0, 20, 8), avoid=HOLE_MASK, maps=[stripes])
    assert np.array_equal(filled.image[5:-20, 8:], stripes)
    assert np.array_equal(filled.image > 100, np.tile(stripes[0, :8], (121, 17)) > 100)
    assert np.array_equal(filled.maps[0], filled.image)
    assert np.array_equal(~filled.hole, np.pad(np.ones_like(HOLE_MASK), ((5, 20), (8, 0))))


@pytest.mark.parametrize("channels", [np.s_[..., 0], np.s_[...]])
def test_layer_contains_only_filled_pixels(channels):
    filled = synth.fill(make_smooth_noise()[channels], HOLE_MASK)
    layer = filled.layer()
    assert np.array_equal(layer[..., -1], 255 * HOLE_MASK)
    assert np.array_equal(layer[HOLE_MASK, :-1], np.atleast_3d(filled.image)[HOLE_MASK])
    assert not layer[~HOLE_MASK].any()


def test_maps_share_votes_and_keep_their_dtypes():
    image = make_smooth_noise()
    filled = synth.fill(image, HOLE_MASK, maps=[np.uint16(image[..., 0]) * 257, np.float32(image / 255)])
    assert [filled_map.dtype for filled_map in filled.maps] == [np.uint16, np.float32]
    np.testing.assert_allclose(filled.maps[0] / 257, filled.image[..., 0], atol=0.51)
    np.testing.assert_allclose(filled.maps[1] * 255, filled.image, atol=0.51)


def test_maps_contribute_to_patch_distance():
    height = np.uint16(30000 + 50 * (X % 6 < 3))
    filled = synth.fill(np.zeros(X.shape, np.uint8), HOLE_MASK, maps=[erase_hole(height, HOLE_MASK)])
    assert abs(filled.maps[0] - height.astype(int)).max() <= 2


def test_alternatives_differ_and_start_with_default_fill():
    images = [
        filled.image[HOLE_MASK].astype(int)
        for filled in synth.fill_alternatives(make_smooth_noise(), HOLE_MASK, 4, seed=3)
    ]
    assert np.array_equal(images[0], synth.fill(make_smooth_noise(), HOLE_MASK, seed=3).image[HOLE_MASK])
    assert min(abs(a - b).mean() for n, a in enumerate(images) for b in images[:n]) > 15


def test_guided_inpainting_follows_guide_image():
    image = np.uint8(np.where(X < 30, 40, 200) + make_noise(X.shape) // 16)
    hole_mask, pasted_mask = np.hypot(Y - 48, X - 80) < 30, np.hypot(Y - 48, X - 80) < 16
    assert synth.fill(image, hole_mask).image[pasted_mask].mean() > 180
    guide = TextureMap(np.where(pasted_mask, np.uint8(40), image))
    assert inpaint([guide], hole_mask, guided_level_count=3)[0].image[pasted_mask].mean() < 100


def make_scratched_image():
    """Return an image and a hole mask made of a long scratch, a disk and small spots."""
    y, x = np.mgrid[:420, :700]
    return make_smooth_noise(y.shape), (abs(y - 0.6 * x) < 2) | (np.hypot(y - 90, x - 520) < 45) | (
        (y % 97 < 3) & (x % 131 < 3)
    )


def test_result_depends_on_seed_and_not_on_threads(set_threads):
    def fill_with_seed(seed):
        return synth.fill(*make_scratched_image(), seed=seed).image

    set_threads(1)
    first = fill_with_seed(7)
    assert not np.array_equal(first, fill_with_seed(8))
    set_threads(8)
    with ThreadPoolExecutor(2) as pool:
        assert all(np.array_equal(first, other) for other in pool.map(fill_with_seed, [7, 7]))


def test_long_scratch_is_filled_in_tiles():
    y, x = np.mgrid[:900, :1100]
    image, hole_mask = np.uint8(50 + 100 * (x % 10 < 5)), abs(y - 0.8 * x) < 2
    assert (
        sum(region.hole_mask.size for batch in plan_region_batches(hole_mask) for region in batch) < hole_mask.size / 2
    )
    assert abs(synth.fill(erase_hole(image, hole_mask), hole_mask).image - image.astype(int)).max() <= 2


def test_large_region_is_solved_downscaled_and_preserves_noise(monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_SOLVER_PIXELS", 2**13)
    image = np.random.default_rng(0).normal(128, 8, (201, 251, 3)).astype(np.uint8)
    hole_mask = np.pad(np.ones((71, 80), bool), ((130, 0), (60, 111)))
    filled = synth.fill(erase_hole(image, hole_mask), hole_mask, sources=[image[:99, :77]]).image
    assert np.array_equal(filled[~hole_mask], image[~hole_mask])
    assert np.diff(filled[hole_mask].astype(int), axis=0).std() == pytest.approx(8 * 2**0.5, rel=0.1)


def test_progress_is_monotonic_and_callback_can_cancel():
    fractions = []
    synth.fill_alternatives(*make_scratched_image(), 2, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1

    def cancel(fraction):
        if fraction > 0.3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        synth.fill(*make_scratched_image(), progress=cancel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": None}, "no transparency"),
        ({"mask": HOLE_MASK.T}, "96x128.*128x96"),
        ({"mask": HOLE_MASK | True}, "whole photo"),
        ({"expand": 10**6}, "whole photo"),
        ({"avoid": ~HOLE_MASK}, "nothing to copy"),
        ({"expand": -1}, "expand"),
        ({"seed": 0.5}, "seed"),
        ({"extend": 5}, "extend must be"),
        ({"extend": (10**5,) * 4}, "limit"),
        ({"maps": [make_noise((5, 6))]}, "6x5.*128x96"),
        ({"sources": make_smooth_noise()}, "list"),
        ({"maps": [make_smooth_noise()], "sources": [make_smooth_noise()]}, "cannot be combined"),
    ],
)
def test_invalid_argument_raises_input_error(options, message):
    with pytest.raises(synth.InputError, match=message):
        synth.fill(make_smooth_noise(), **{"mask": HOLE_MASK, **options})


def test_default_fill_does_not_import_slow_modules():
    code = (
        "import sys, numpy, synth; synth.fill(numpy.eye(64), numpy.pad(numpy.ones((24, 24), bool), 20));"
        "assert not {'scipy.ndimage', 'skimage'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
