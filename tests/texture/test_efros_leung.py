"""Tests of Efros-Leung synthesis."""

import numba
import numpy as np
import pytest

import synth
from synth.texture import efros_leung
from tests import naive_windows


def grow_efros_leung(example, shape, window, **options):
    return synth.grow(example, shape, method="efros-leung", window=window, **options)


def get_window(padded, y, x, window):
    return padded[y : y + window, x : x + window]


@pytest.mark.parametrize(("channels", "tile"), [(1, False), (3, False), (3, True)])
def test_each_pixel_is_center_of_a_brute_force_candidate(channels, tile):
    example, window = np.random.default_rng(channels).integers(256, size=(13, 14, channels), dtype=np.uint8), 5
    result = grow_efros_leung(example, (11, 12), window, tile=tile)
    _, rows, columns = result.source_map.coordinates()
    steps = np.pad(result.steps, 2, "wrap") if tile else np.pad(result.steps, 2, constant_values=10**6)
    image = np.pad(result.image, ((2, 2), (2, 2), (0, 0)), "wrap")
    offsets = np.arange(window) - 2
    gaussian = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * (window / 6.4) ** 2))
    suboptimal_count = 0
    for y, x in np.argwhere(result.steps >= 9):
        weights = gaussian * (get_window(steps, y, x, window) < result.steps[y, x])
        distances, positions = naive_windows.within([example], get_window(image, y, x, window), weights, 0.1001)
        chosen_index = positions.tolist().index([0, rows[y, x] - 2, columns[y, x] - 2])
        suboptimal_count += chosen_index != distances.argmin()
    assert suboptimal_count


def test_next_pixel_has_most_known_neighbors():
    steps = grow_efros_leung(np.random.default_rng(0).random((12, 12)), (15, 18), 7).steps
    for step in range(9, steps.size):
        views = [np.lib.stride_tricks.sliding_window_view(np.pad(steps < step, r), (2 * r + 1,) * 2) for r in (1, 3)]
        frontier, counts = views[0].any(axis=(2, 3)) & (steps >= step), views[1].sum(axis=(2, 3))
        assert frontier[steps == step] and counts[steps == step] == counts[frontier].max()


@pytest.mark.parametrize(
    ("distances", "expected_weights"),
    [([2.1, 2.0, 2.2], np.exp([-0.5, 0, -1])), ([0, 0, 0, 0], np.ones(4)), ([7], np.ones(1))],
)
def test_candidate_sampling_has_expected_distribution(distances, expected_weights):
    samples = [
        sample_candidate(np.float32(distances), uniform_sample)
        for uniform_sample in np.linspace(0, 1, 2000, endpoint=False)
    ]
    np.testing.assert_allclose(np.bincount(samples) / 2000, expected_weights / expected_weights.sum(), atol=1e-3)


@numba.njit
def sample_candidate(distances, uniform_sample):
    return efros_leung.sample_candidate(distances, len(distances), uniform_sample)


def test_tied_windows_are_sampled_uniformly():
    _, rows, columns = grow_efros_leung(np.zeros((6, 6)), (80, 80), 3).source_map.coordinates()
    counts = np.bincount((rows * 6 + columns).ravel(), minlength=36).reshape(6, 6)
    np.testing.assert_allclose(counts[1:-1, 1:-1], 400, rtol=0.2)


def test_stripes_are_continued_exactly():
    result = grow_efros_leung(np.tile(np.uint8([0, 80, 160, 240]), (24, 6)), (30, 41), 7).image
    assert (result == result[0]).all() and (result[:, 4:] == result[:, :-4]).all() and len(np.unique(result)) == 4
