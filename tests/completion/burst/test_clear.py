"""Tests of `synth.clear` on simulated handheld bursts."""

import numpy as np
import pytest
from PIL import Image

import synth
from synth import InputError
from synth.imaging.color import convert_like, to_display
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import interpolate_at
from synth.imaging.morphology import dilate
from synthetic.bursts import Pedestrian, draw_pedestrians, simulate_handheld_frame

PEDESTRIAN = Pedestrian(0.3, 0.8, 0.3, clothing_seed=1)


@pytest.fixture(scope="module")
def scene(landscapes):
    return landscapes["ridge"]


def make_burst(scene, *crowds):
    """Return the reference frame, the mask of its pedestrians, and the other frames."""
    (photo, body_mask), *others = (draw_pedestrians(scene, crowd) for crowd in crowds)
    return photo, body_mask, [simulate_handheld_frame(image, seed) for seed, (image, _) in enumerate(others)]


def count_wrong_pixels(image, truth):
    return np.count_nonzero(abs(image.astype(int) - truth).max(axis=2) > 30)


def make_walk(*x_positions):
    """Return one single-pedestrian crowd per x position."""
    return [[PEDESTRIAN._replace(x=x)] for x in x_positions]


def test_pedestrian_and_shadow_are_removed_and_other_pixels_unchanged(scene):
    photo, _, others = make_burst(scene, *make_walk(0.3, 0.55, 0.75))
    result = synth.clear(photo, others)
    assert count_wrong_pixels(result.image, scene) < 10
    assert np.array_equal(result.image[~result.hole], photo[~result.hole])
    assert not result.hole[~dilate((photo != scene).any(axis=2), 16)].any()
    assert (len(result.sources), result.unclear.any(), result.dropped) == (1, False, ())


def test_replacement_matches_photo_sharpness(scene):
    photo, body_mask, others = make_burst(scene, *make_walk(0.3, 0.55, 0.75))
    detail = [
        abs(image - gaussian_blur(image, 1.0))[body_mask].mean() for image in (synth.clear(photo, others).image, scene)
    ]
    assert detail[0] == pytest.approx(detail[1], rel=0.15)


def test_each_object_uses_its_unoccluded_frame(scene):
    left, right = PEDESTRIAN, Pedestrian(0.7, 0.85, 0.3, clothing_seed=2)
    photo, _, others = make_burst(
        scene, [left, right], [Pedestrian(0.33, 0.9, 0.3, 3)], [Pedestrian(0.67, 0.95, 0.3, 4)]
    )
    result = synth.clear(photo, others)
    assert sorted(result.sources) == ["others[0]", "others[1]"]
    assert count_wrong_pixels(result.image, scene) < 30


def test_group_is_replaced_from_several_frames(scene):
    group = [Pedestrian(0.3 + 0.07 * n, 0.85, 0.35, n) for n in range(5)]
    photo, _, others = make_burst(scene, group, *([Pedestrian(x, 0.7, 0.3, 9)] for x in (0.3, 0.45, 0.6)))
    assert count_wrong_pixels(synth.clear(photo, others).image, scene) < 0.02 * count_wrong_pixels(photo, scene)


@pytest.mark.parametrize("stride", [0.01, 0.025, 0.045])
def test_slow_pedestrian_is_never_partially_removed(scene, stride):
    photo, body_mask, others = make_burst(scene, *make_walk(0.3, 0.3 + stride, 0.3 + 2 * stride))
    result = synth.clear(photo, others)
    assert count_wrong_pixels(result.image, scene) < 30 or not result.hole[body_mask].any()


def test_always_occluded_region_is_unchanged_and_marked_unclear(scene):
    photo, body_mask, others = make_burst(
        scene, *([PEDESTRIAN._replace(clothing_seed=clothing_seed)] for clothing_seed in (1, 2, 3))
    )
    result = synth.clear(photo, others)
    assert np.array_equal(result.image, photo)
    assert result.unclear[body_mask].mean() > 0.85
    assert not result.unclear[~dilate(body_mask, 20)].any()


def test_unoccluded_reference_is_not_outvoted(scene):
    photo, _, others = make_burst(scene, [], [PEDESTRIAN], [PEDESTRIAN])
    result = synth.clear(photo, others)
    assert not (result.hole | result.unclear).any()


def test_dynamic_background_is_unchanged(scene):
    def distort_right_half(seed):
        displacements = gaussian_blur(np.random.default_rng(seed).normal(0, 25, (*scene.shape[:2], 2)), 4.0)
        displacements[:, : scene.shape[1] // 2] = 0
        points = (np.dstack(np.indices(scene.shape[:2])) + displacements)[..., ::-1]
        return np.uint8(interpolate_at(scene, points, 3).clip(0, 255))

    photo = draw_pedestrians(distort_right_half(0), [PEDESTRIAN._replace(x=0.2)])[0]
    result = synth.clear(photo, [simulate_handheld_frame(distort_right_half(seed), seed) for seed in (1, 2)])
    assert result.hole.any()
    assert not (result.hole | result.unclear)[:, scene.shape[1] // 2 :].any()


def test_post_shifted_by_parallax_is_kept(scene):
    def render_view(x):
        image = scene.copy()
        image[120:260, x : x + 7] = (40, 30, 90)
        return image

    assert not synth.clear(
        render_view(200), [simulate_handheld_frame(render_view(x), x) for x in (184, 216)]
    ).hole.any()


def test_keep_mask_extends_to_protruding_foot(scene):
    subject = Pedestrian(0.7, 0.9, 0.35, clothing_seed=5)
    expected, keep = draw_pedestrians(scene, [subject])
    keep = dilate((expected != scene).any(axis=2), 3) & ~(keep & (np.arange(len(scene))[:, None] > 0.86 * len(scene)))
    photo, _, others = make_burst(scene, [subject, PEDESTRIAN], [], [])
    result = synth.clear(photo, others, keep=keep)
    assert count_wrong_pixels(result.image, expected) < 10
    assert not result.hole[keep].any()


def test_different_view_is_reported_and_dropped(scene, landscapes):
    photo, _, others = make_burst(scene, *make_walk(0.3, 0.55, 0.75))
    result = synth.clear(photo, [landscapes["coast"], *others])
    assert result.dropped == (("others[0]", "it does not show the same view"),)
    assert count_wrong_pixels(result.image, scene) < 10
    with pytest.raises(InputError, match=r"at least 3 frames.*got 2.*others\[0\]"):
        synth.clear(photo, [landscapes["coast"], others[0]])


@pytest.mark.parametrize("template", [np.empty((0, 0, 3), "u2"), np.empty((0, 0, 4), "f4"), np.empty((0, 0), "u1")])
def test_any_dtype_accepts_frames_of_any_size(scene, template, tmp_path):
    photo, _, others = make_burst(scene, *make_walk(0.3, 0.55, 0.75))
    paths = [tmp_path / "larger.png", tmp_path / "turned.png"]
    Image.fromarray(others[0]).resize(np.multiply(scene.shape[1::-1], 2).tolist(), Image.LANCZOS).save(paths[0])
    Image.fromarray(np.rot90(others[1])).save(paths[1])
    converted, truth = (convert_like(image, None, template, None) for image in (photo, scene))
    result = synth.clear(converted, paths)
    assert (result.image.dtype, result.image.shape) == (converted.dtype, converted.shape)
    assert count_wrong_pixels(to_display(result.image), to_display(truth)) < 0.05 * count_wrong_pixels(photo, scene)


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (9, 9), (40, 3)])
def test_degenerate_shapes_do_not_crash(shape):
    flat = np.full((*shape, 3), 90, np.uint8)
    assert np.array_equal(synth.clear(flat, [flat, flat]).image, flat)


def test_invalid_arguments_are_named_in_errors(scene, tmp_path):
    for others, options, message in (
        (scene, {}, "list"),
        ([scene], {}, "at least 3 frames"),
        ([scene, tmp_path / "none.jpg"], {}, "none.jpg"),
        ([scene, scene], {"keep": np.ones((5, 5), bool)}, "`keep=`"),
    ):
        with pytest.raises(InputError, match=message):
            synth.clear(scene, others, **options)


def test_progress_is_monotonic_and_result_is_independent_of_threads(scene, set_threads):
    photo, _, others = make_burst(scene, *make_walk(0.3, 0.55, 0.75))
    fractions = []
    set_threads(1)
    single_threaded = synth.clear(photo, others, progress=fractions.append)
    set_threads(3)
    assert np.array_equal(single_threaded.image, synth.clear(photo, others).image)
    assert (fractions, fractions[-1]) == (sorted(fractions), 1)
