"""Tests for inpainting of lines and patterns that translated patches cannot reproduce."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation, gaussian_filter, minimum_filter

import synth
from synth.geometry.vanishing_points import VanishingPoint
from synth.imaging.files import read_picture
from synth.inpainting import pipeline
from synth.inpainting.structure.detection import _compute_rectifications
from synth.runtime.assets import ASSETS_DIRECTORY

Y, X = np.mgrid[:200, :300].astype(float)
HOLE_MASK = (abs(X - 150) < 45) & (abs(Y - 100) < 60)
DISK_MASK = np.hypot(X - 150, Y - 110) < 36


def make_background():
    return 150 + X / 10 + gaussian_filter(np.random.default_rng(0).normal(0, 20, X.shape), 1.2)


def draw_lines(*distances, width=1.5):
    """Draw a dark line on the background along the zero set of each signed distance field."""
    coverage = np.clip(width + 0.5 - np.min(np.abs(distances), axis=0), 0, 1)
    return np.uint8(make_background() * (1 - coverage) + 20 * coverage)


def make_floor(scale=1):
    """Return a checkered floor in perspective."""
    y, x = (np.mgrid[: 200 * scale, : 300 * scale] + 0.5) / scale
    depth = 300 / (y + 90)
    u, v = (x - 140) * depth / 9, 24 * depth
    pattern = np.tanh(8 * np.sin(u + 0.5 * v) * np.sin(v - 0.5 * u))
    return np.uint8(128 + 70 * pattern + np.random.default_rng(0).normal(0, 2, x.shape))


def fill_image(image, hole_mask=HOLE_MASK, **options):
    return synth.fill(image * ~hole_mask, hole_mask, **options).image


def compute_wave_distance(x=X):
    """Return the approximate signed distance to a sinusoid of increasing frequency."""
    phase = x / 30 + x * x / 9000
    return (Y - 100 - 35 * np.sin(phase)) / np.hypot(1, 35 * (1 / 30 + x / 4500) * np.cos(phase))


def assert_line_is_continued(result, distances):
    """Assert that the hole is dark within two pixels of the line, and not dark far from it."""
    assert np.mean(minimum_filter(result, 5)[HOLE_MASK & (distances < 0.6)] < 100) > 0.9
    assert np.mean(result[HOLE_MASK & (distances > 5)] < 100) < 0.003


def test_floor_in_perspective_is_reconstructed():
    assert abs(fill_image(make_floor(), DISK_MASK) - make_floor().astype(int))[DISK_MASK].mean() < 10


def test_large_floor_is_resampled_at_full_resolution(monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_SOLVER_PIXELS", 2**16)
    image, hole_mask = make_floor(3), DISK_MASK.repeat(3, 0).repeat(3, 1)
    result = fill_image(image, hole_mask).astype(int)
    assert abs(result - image)[hole_mask].mean() < 10
    flat_mask = hole_mask & (abs(image - 128.0) > 66)
    assert np.median(abs(np.diff(result, axis=1, prepend=0))[flat_mask]) >= 1  # the noise is preserved


def test_vanishing_points_of_coarse_level_map_to_full_resolution_pixel_centers():
    points = [VanishingPoint(np.array([x, y, 1.0]), np.arange(3), 1, 1) for x, y in ((10, -20), (90, 5))]
    (rectification,) = _compute_rectifications(points, 4, np.s_[100:140, 100:140])
    np.testing.assert_allclose(np.array([(41.5, -78.5, 1), (361.5, 21.5, 1)]) @ rectification[2], 0, atol=1e-9)


def test_warps_keep_maps_aligned_and_ignore_hole_content(set_threads):
    image = make_floor()
    first = synth.fill(image, DISK_MASK, maps=[np.uint16(image) * 257])
    np.testing.assert_allclose(first.maps[0] / 257, first.image, atol=0.51)
    set_threads(1)
    assert np.array_equal(synth.fill(image * ~DISK_MASK, DISK_MASK, maps=[np.uint16(image) * 257]).image, first.image)


def test_warps_do_not_copy_avoided_pixels():
    image, avoid_mask = (
        np.dstack([make_floor()] * 3),
        ((X % 40 < 6) & (Y % 40 < 6)) & ~DISK_MASK & (np.hypot(X - 150, Y - 110) > 55),
    )
    image[avoid_mask] = 255, 0, 0
    result = synth.fill(image, DISK_MASK, avoid=avoid_mask).image[DISK_MASK].astype(int)
    assert (result[:, 0] - result[:, 1]).max() < 30


@pytest.mark.parametrize(
    "distances",
    [[Y - 70 - X / 4], [Y - 120 + (X - 140) ** 2 / 600], [Y - 40 - 0.4 * X, Y - 150 + 0.3 * X]],
    ids=["straight", "sagging", "crossing"],
)
def test_thin_lines_are_linked_across_hole(distances):
    assert_line_is_continued(fill_image(draw_lines(*distances)), np.min(np.abs(distances), axis=0))


@pytest.mark.parametrize(
    "stroke_mask",
    [
        abs(compute_wave_distance()) < 0.7,
        abs(compute_wave_distance()) < 3,
        abs(compute_wave_distance() + np.sin(X / 25)) < 6,
    ],
)
def test_stroke_propagates_curve_through_hole(stroke_mask):
    result = fill_image(draw_lines(compute_wave_distance(), width=2), lines=stroke_mask)
    assert_line_is_continued(result, abs(compute_wave_distance()))


def test_intersecting_and_closed_strokes_are_propagated():
    circle, line = np.hypot(X - 110, Y - 100) - 50, Y - 60 - 0.25 * X
    distances = np.minimum(abs(circle), abs(line))
    assert_line_is_continued(fill_image(draw_lines(circle, line, width=2), lines=distances < 4), distances)


@pytest.mark.parametrize("has_stroke", [False, True])
def test_line_over_brightness_gradient_is_continued_without_stripe(has_stroke):
    distances, hole_mask = abs(Y - 100 - 0.2 * (X - 150)), np.hypot(Y - 100, X - 150) < 50
    noise = np.random.default_rng(0).normal(0, 1.5, X.shape)
    image = np.uint8((75 + X / 2) * (1 - 0.7 * np.exp(-(distances**2) / 3)) + noise)
    result = fill_image(image, hole_mask, lines=distances < 3 if has_stroke else None)
    assert abs(result - image.astype(int))[hole_mask & (distances > 3) & (distances < 7)].mean() < 5


def test_stroke_preserves_phase_of_dashes():
    dashes = np.where(X % 15 < 8, Y - 100, 99)
    result = fill_image(draw_lines(dashes, width=2), lines=abs(Y - 100) < 4)
    assert np.mean((result[100, 106:195] < 100) == (X[0, 106:195] % 15 < 8)) > 0.9


def test_only_mask_restricts_source_region():
    image = np.uint8(np.where(X < 30, 128 + 60 * (Y % 4 < 2), 128 + 60 * (X % 4 < 2)))
    center_crop = fill_image(image, DISK_MASK, only=X < 30)[100:120, 140:160].astype(int)
    assert abs(np.diff(center_crop, axis=0)).mean() > 4 * abs(np.diff(center_crop, axis=1)).mean() + 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lines": HOLE_MASK & False}, "empty"),
        ({"lines": HOLE_MASK | True}, "mostly white"),
        ({"lines": Y < 4}, "reaches the hole"),
        ({"lines": HOLE_MASK & (Y == 100)}, "leaves the hole"),
        ({"lines": HOLE_MASK.T}, "200x300"),
        ({"only": HOLE_MASK & False}, "empty"),
        ({"only": HOLE_MASK}, "in the hole"),
        ({"only": Y < 4}, "too thin"),
    ],
)
def test_invalid_constraint_mask_raises_input_error(options, message):
    with pytest.raises(synth.InputError, match=message):
        fill_image(make_floor(), **options)


@given(st.integers(0, 10**6))
def test_random_hole_and_stroke_change_only_hole_pixels(seed):
    rng = np.random.default_rng(seed)
    x, y, half_width, half_height, angle = rng.uniform([0, 0, 5, 5, 0], [300, 200, 110, 70, np.pi])
    hole_mask = (
        (abs(X - x) < half_width)
        & (abs(Y - y) < half_height)
        & (np.sin(X / 9) * np.sin(Y / 11) < rng.uniform(0.3, 1.5))
    )
    stroke_mask = abs((X - x) * np.sin(angle) + (Y - y) * np.cos(angle)) < rng.uniform(0.6, 12)
    image = np.float32(make_floor() / 255)
    result = synth.fill(
        np.where(hole_mask, np.nan, image),
        hole_mask,
        lines=stroke_mask if seed % 2 and (stroke_mask & ~hole_mask).any() else None,
    ).image
    assert np.array_equal(result[~hole_mask], image[~hole_mask])
    assert np.isfinite(result).all()


def test_fill_creates_no_reference_cycles():
    fill_image(make_floor(), DISK_MASK)
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        fill_image(make_floor(), DISK_MASK)
        gc.collect()
        assert not [instance for instance in gc.garbage if type(instance).__module__.startswith("synth")]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


def test_warps_that_disagree_leave_no_ghost_joints():
    """A ghost joint is brighter than the bricks, but is not adjacent to a pixel as bright as the mortar."""
    photo = read_picture(ASSETS_DIRECTORY / "photos/facade.jpg").pixels
    hole_mask = read_picture(ASSETS_DIRECTORY / "photos/facade_mask.png").pixels > 127
    gray = np.atleast_3d(synth.fill(photo, hole_mask).image)[..., 0]
    brick_level = np.median(gray[hole_mask])
    ghost_mask = (gray > brick_level + 12) & ~binary_dilation(gray > brick_level + 45, iterations=4)
    assert ghost_mask[hole_mask].mean() < 0.003
