"""Tests of range dissimilarity and boundary edge attribution."""

import numpy as np
import pytest

from synth.completion.detection.color_difference import compute_boundary_edge_fraction, compute_range_dissimilarity
from synth.geometry.registration.masked_image import MaskedImage


@pytest.mark.parametrize(("shape", "radius"), [((7, 9, 3), 1), ((1, 2, 1), 3), ((12, 5, 5), 2)])
def test_range_dissimilarity_matches_naive_implementation(shape, radius):
    rng = np.random.default_rng(0)
    first, second = (
        MaskedImage(rng.random(shape, np.float32), rng.random(shape[:2]) < 0.4, np.eye(3)) for _ in range(2)
    )
    actual = compute_range_dissimilarity(first, second, radius)
    for y, x in np.ndindex(shape[:2]):
        window = np.s_[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        neighbors, color = second.values[window][second.known_mask[window]], first.values[y, x]
        low, high = neighbors.min(axis=0, initial=np.inf), neighbors.max(axis=0, initial=-np.inf)
        assert actual[y, x] == pytest.approx(max(0, *(low - color), *(color - high)))


def test_boundary_edge_fraction_identifies_image_with_object(landscapes):
    background, region_mask = (
        np.float32(landscapes["forest"][:100, :100] / 255),
        np.pad(np.ones((40, 30), bool), [(30, 30), (35, 35)]),
    )
    with_object, valid_mask = (
        np.where(region_mask[..., None], np.float32([0.8, 0.1, 0.1]), background),
        np.ones_like(region_mask),
    )
    assert compute_boundary_edge_fraction(with_object, background, region_mask, valid_mask) > 0.8
    assert abs(compute_boundary_edge_fraction(background, with_object, region_mask, valid_mask)) < 0.2
