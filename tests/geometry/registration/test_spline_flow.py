"""Tests for spline flow, warps and masked downscaling."""

import numpy as np
import pytest
from PIL import Image

from synth.geometry.homography import make_resize_transform
from synth.geometry.points import rescale_points
from synth.geometry.registration.lucas_kanade import LucasKanadeTemplate
from synth.geometry.registration.masked_image import MaskedImage, build_masked_pyramid
from synth.geometry.registration.spline_flow import UNIT_SHAPE, PyramidLevelPair, Warp, fit_spline_flow
from synth.imaging.interpolation import interpolate_at
from synth.runtime.assets import ASSETS_DIRECTORY

SIZE_PX = 240
IMAGE = np.array(Image.open(ASSETS_DIRECTORY / "landscapes" / "forest.jpg"), np.float32)[:SIZE_PX, :SIZE_PX] / 255
Y, X = np.indices((SIZE_PX, SIZE_PX))
BBOX, TO_UNIT = np.s_[0:SIZE_PX, 0:SIZE_PX], make_resize_transform(IMAGE.shape, UNIT_SHAPE)


def fit_displaced_image(dy, dx, known_mask):
    """Displace `IMAGE` by (dy, dx), and fit a warp from the result to a darker copy of `IMAGE`."""
    reference_pyramid = build_masked_pyramid(
        MaskedImage(
            interpolate_at(IMAGE, np.dstack([X + dx, Y + dy]), 3) * known_mask[..., None], known_mask, np.eye(3)
        ),
        3,
    )
    moving_pyramid = build_masked_pyramid(MaskedImage(0.8 * IMAGE, np.ones_like(known_mask), np.linalg.inv(TO_UNIT)), 3)
    levels = [
        PyramidLevelPair(reference, LucasKanadeTemplate(reference.pixel_vectors, reference.known_mask, 0.02), moving)
        for reference, moving in zip(reference_pyramid, moving_pyramid, strict=True)
    ]
    return fit_spline_flow(levels[::-1], TO_UNIT, BBOX, 1e-5)


def test_flow_is_recovered_and_interpolated_across_hole():
    dy, dx, hole_mask = 4 * np.sin(X / 70), 3 * np.cos(Y / 60), np.hypot(Y - 120, X - 120) < 35
    points = fit_displaced_image(dy, dx, ~hole_mask).transform_grid(np.float32(X[0]), np.float32(Y[:, 0]))
    errors = np.linalg.norm(rescale_points(points, SIZE_PX) - np.dstack([X + dx, Y + dy]), axis=2)
    assert errors[20:-20, 20:-20].mean() < 0.15
    assert errors[hole_mask].max() < 0.5


def test_exact_homography_gets_no_displacement():
    points = fit_displaced_image(0, 0, X > 0).transform_grid(np.float32(X[0]), np.float32(Y[:, 0]))
    assert np.linalg.norm(rescale_points(points, SIZE_PX) - np.dstack([X, Y]), axis=2).max() < 0.1


def test_homography_approximation_matches_warp_in_bbox():
    warp = Warp(TO_UNIT, np.full((2, 12, 12), 5.0), BBOX).mirror()
    rows = np.float32([60, 100])
    assert np.allclose(
        warp.approximate_by_homography(np.s_[50:120, 50:120]).transform_grid(rows, rows),
        warp.transform_grid(rows, rows),
        atol=1e-4,
    )


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_downscale_averages_known_pixels(channels):
    rng = np.random.default_rng(0)
    values, known_mask = rng.random((10, 14, channels), np.float32), rng.random((10, 14)) < 0.8
    downscaled = MaskedImage(values, known_mask, np.eye(3)).downscale(3)
    assert downscaled.shape == (4, 5)
    for y, x in np.ndindex(downscaled.shape):
        block = np.s_[3 * y : 3 * y + 3, 3 * x : 3 * x + 3]
        assert downscaled.known_mask[y, x] == (known_mask[block].mean() > 0.7)
        assert downscaled.values[y, x] * known_mask[block].sum() == pytest.approx(
            values[block][known_mask[block]].sum(0), abs=1e-5
        )
