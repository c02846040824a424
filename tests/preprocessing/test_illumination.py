"""Tests of illumination correction and height map leveling."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from synth import InputError, NormalMap
from synth.preprocessing.illumination import flatten, level

Y, X = np.indices((200, 300))
NOISE = 1 + gaussian_filter(np.random.default_rng(0).normal(0, 0.3, Y.shape), 1)
SURFACES = {
    "plaster": 110 * NOISE,
    "checks": np.where((X // 90 + Y // 90) % 2, 150, 75) * NOISE,
    "diamonds": np.where(((X + Y) // 160 + (X - Y) // 160) % 2, 150, 75) * NOISE,
    "poster": np.where((X > 190) & (Y < 90), 40, 130) * NOISE,
}
ILLUMINATIONS = {
    "even": np.ones(Y.shape),
    "gradient": 0.7 + X / 600 + Y / 1500,
    "vignette": 1.1 - ((X - 140) ** 2 + (Y - 100) ** 2) / 70_000,
    "shaded foot": 1 - 0.45 * (Y / 200) ** 6,
}


@pytest.mark.parametrize("illumination", ILLUMINATIONS)
@pytest.mark.parametrize("surface", SURFACES)
def test_illumination_is_removed_and_pattern_is_preserved(surface, illumination):
    photo = SURFACES[surface] * ILLUMINATIONS[illumination]
    flattened = flatten(photo)
    residual = flattened / SURFACES[surface]
    assert np.percentile(abs(residual / residual.mean() - 1), 98) < 0.04
    assert flattened.mean() == pytest.approx(photo.mean(), rel=0.01)


def test_red_corner_does_not_bias_illumination():
    wall = np.dstack([SURFACES["plaster"]] * 3).astype(np.uint8)
    wall[X - Y > 200] = (220, 30, 10)
    flattened = flatten(wall).astype(int)
    assert not np.ptp(flattened[X - Y <= 200], axis=1).any()
    assert abs(flattened - wall)[X - Y <= 200].max() <= 4


def test_color_temperature_gradient_is_removed():
    flattened = flatten(SURFACES["checks"][..., None] * np.linspace((1, 0.9, 0.75), (0.85, 0.9, 1), 300))
    assert np.ptp(np.log(flattened[..., 0] / flattened[..., 2])) < 0.05


@pytest.mark.parametrize(
    ("color", "transition_width"), [((0.7, 1, 0.5), 100), ((1, 0.5, 0.25), 100), ((1, 0.9, 0.75), 1)]
)
def test_surface_color_changes_are_preserved(color, transition_width):
    alpha = ((X - 170) / transition_width).clip(0, 1)[..., None]
    photo = SURFACES["plaster"][..., None] * (1 - alpha + alpha * color)
    assert np.ptp(flatten(photo) / photo, axis=2).max() < 1e-4


def test_clipped_color_keeps_hue():
    photo = ((100, 50, 25) * ILLUMINATIONS["gradient"][..., None]).astype(np.uint8)
    photo[5, 5] = (250, 100, 50)
    assert flatten(photo)[5, 5].tolist() == [255, 102, 51]


def test_transparent_and_nan_pixels_are_preserved_and_ignored():
    photo = np.dstack([ILLUMINATIONS["gradient"] * 0.5, X > 60]).astype(np.float32)
    photo[:, :61, 0], photo[9, 200, 0] = 9, np.nan
    flattened = flatten(photo)
    np.testing.assert_array_equal(flattened[..., 1], photo[..., 1])
    assert np.isnan(flattened).sum() == 1 and np.nanstd(flattened[:, 61:, 0]) < 0.002


@pytest.mark.parametrize("detrend", [flatten, level])
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (3, 2, 3), (70, 70, 5)])
@pytest.mark.parametrize("value", [0, 90])
def test_constant_and_tiny_images_are_unchanged(detrend, shape, value):
    assert (detrend(np.full(shape, value, np.uint8)) == value).all()


@pytest.mark.parametrize("offset", [0, 20_000])
def test_level_removes_slope_and_preserves_relief(offset):
    relief = SURFACES["checks"] * 100
    height = relief + 40 * X + 25 * Y + 0.1 * (X - 100) ** 2
    leveled = level((height - height.min() + offset).astype(np.uint16))
    assert leveled.dtype == np.uint16 and np.std(leveled - relief) < 0.03 * relief.std()


@pytest.mark.parametrize("detrend", [flatten, level])
def test_normal_maps_are_rejected(detrend):
    with pytest.raises(InputError, match="normal map"):
        detrend(NormalMap(np.full((9, 9, 3), (128, 128, 255), np.uint8)))
