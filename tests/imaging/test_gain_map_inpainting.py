import numpy as np
import pytest
from PIL import Image

from synth.imaging.gain_map_inpainting import inpaint_gain_map

SHAPE = (120, 180)
OBJECT = np.s_[35:85, 70:120]


def make_scene():
    """A bright sky above dark ground, with noise."""
    rows = np.where(np.arange(SHAPE[0]) < 60, 210, 70)[:, None, None]
    return (rows + np.random.default_rng(0).integers(-8, 9, (*SHAPE, 3))).astype(np.uint8)


def make_gain_map(image, shape):
    return np.array(Image.fromarray(image[..., 1]).resize(shape[::-1], Image.Resampling.BOX))


def add_object(image, value=255):
    image = image.copy()
    image[OBJECT] = value
    return image


@pytest.mark.parametrize("shape", [SHAPE, (60, 90), (30, 45), (43, 67), (240, 360)])
def test_gain_follows_the_edge_in_the_filled_region(shape):
    scene = make_scene()
    gain = inpaint_gain_map(make_gain_map(add_object(scene), shape), add_object(scene), scene)
    assert np.abs(gain - make_gain_map(scene, shape).astype(int)).max() <= 6


def test_result_is_independent_of_the_old_gain_in_the_hole():
    scene = make_scene()
    gain_maps = (make_gain_map(add_object(scene, value), (43, 67)) for value in (0, 255))
    np.testing.assert_array_equal(*(inpaint_gain_map(gain_map, add_object(scene), scene) for gain_map in gain_maps))


def test_spatially_varying_gain_has_no_seam():
    scene = np.full((*SHAPE, 3), 128, np.uint8)
    ramp = np.tile(np.arange(SHAPE[1], dtype=np.uint8), (SHAPE[0], 1))
    gain = inpaint_gain_map(add_object(ramp), add_object(scene), scene)
    assert all(np.abs(np.diff(gain.astype(int), axis=axis)).max() <= 3 for axis in (0, 1))


@pytest.mark.parametrize("margins", [((0, 0), (0, 31)), ((13, 6), (22, 9)), ((40, 0), (0, 0))])
def test_margins_are_located_and_inpainted(margins):
    scene = make_scene()
    edited = np.pad(scene, (*margins, (0, 0)), "symmetric")
    gain = inpaint_gain_map(make_gain_map(add_object(scene), (60, 90)), add_object(scene), edited)
    assert gain.shape == pytest.approx(np.divide(edited.shape[:2], 2), abs=0.5)
    assert np.abs(gain - make_gain_map(edited, gain.shape).astype(int)).mean() < 3


@pytest.mark.parametrize("has_hole", [True, False])
def test_clipped_object_in_clipped_sky_is_removed(has_hole):
    sky = np.full((*SHAPE, 3), 255, np.uint8)
    original, hole = sky.copy(), add_object(np.zeros(SHAPE, bool), True)
    if not has_hole:  # only the object's outline differs from the sky
        original[OBJECT] = 200
        original[37:83, 72:118] = 255
    gain_map = add_object(np.full(SHAPE, 100, np.uint8))
    assert (inpaint_gain_map(gain_map, original, sky, hole if has_hole else None) == 100).all()


def test_unrelated_image_has_no_gain_map():
    scene = make_scene()
    for edited in (scene[10:], scene + 1, scene[..., 0]):
        assert inpaint_gain_map(scene[..., 0], scene, edited) is None
