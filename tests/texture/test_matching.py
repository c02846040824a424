"""Tests of tiles with matching borders (`border_seed`)."""

import numpy as np
import pytest

import synth
from tests.textures import compute_seam_ratio, make_periodic_pattern, make_smooth_noise


@pytest.mark.parametrize(
    "example", [make_smooth_noise((80, 80)), make_periodic_pattern((90, 90), (20, 15))], ids=["random", "regular"]
)
@pytest.mark.parametrize("shape", [(96, 100), (190, 230)])
def test_variants_share_borders_and_differ_in_interior(example, shape):
    example, height = np.uint8(example.clip(0, 1) * 255), np.uint16(make_smooth_noise(example.shape, 1, 5) * 65535)
    first, second = (synth.grow(example, shape, tile=True, maps=[height], seed=seed, border_seed=3) for seed in (3, 4))
    for first_map, second_map in ((first.image, second.image), (first.maps[0], second.maps[0])):
        for axis in (0, 1):
            np.testing.assert_allclose(first_map.take([0, -1], axis), second_map.take([0, -1], axis), atol=1)
            assert compute_seam_ratio(first_map, axis) < 1.7
    assert (first.source_map.index != second.source_map.index).mean() > 0.1


def test_strips_match_only_at_ends():
    first, second = (
        synth.grow(make_smooth_noise((60, 60)), (60, 200), tile="x", seed=seed, border_seed=0).image for seed in (0, 1)
    )
    np.testing.assert_allclose(first[:, [0, -1]], second[:, [0, -1]], atol=1e-4)
    assert (first[0] != second[0]).mean() > 0.3
