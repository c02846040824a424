"""Tests of `WindowSearch` against brute force."""

import numpy as np
import pytest

from synth import InputError
from synth.neighbors.patches.windows import WindowSearch
from tests import naive_windows


def make_search_problem(seed):
    """Return images, masks, a template and weights of small integers, so that float32 is exact and ties are common."""
    rng = np.random.default_rng(seed)
    channels, window = rng.integers(1, 6), rng.integers(1, 7, 2)
    images = [rng.integers(4, size=(rng.integers(1, 14), rng.integers(1, 140), channels)) for _ in range(3)]
    source_masks = [rng.random(image.shape[:2]) > 0.02 for image in images]
    return images, source_masks, rng.integers(4, size=(*window, channels)), rng.integers(3, size=window)


@pytest.mark.parametrize("seed", range(12))
def test_best_and_within_match_brute_force(seed):
    images, source_masks, template, weights = make_search_problem(seed)
    search = WindowSearch(images, source_masks)
    distances, coords = naive_windows.compute_window_distances(images, template, weights, source_masks)
    order = np.argsort(distances, kind="stable")[:40]
    np.testing.assert_equal(search.best(template, weights, 40), (distances[order], coords[order]))
    np.testing.assert_equal(
        search.within(template, weights, 0.25), naive_windows.within(images, template, weights, 0.25, source_masks)
    )


def test_window_larger_than_image_has_no_matches():
    assert len(WindowSearch([np.zeros((3, 3))]).best(np.zeros((5, 5)), np.ones((5, 5)))[0]) == 0


IMAGE, ONES = np.arange(81.0).reshape(9, 9), np.ones((3, 3))


def test_huge_k_returns_all_windows():
    assert len(WindowSearch([IMAGE]).best(ONES, ONES, 10**15)[0]) == 49


def test_nan_is_accepted_in_masked_pixels():
    image_with_nan = np.where(IMAGE == 40, np.nan, IMAGE)
    search = WindowSearch([image_with_nan], [IMAGE != 40])
    distances, coords = search.best(image_with_nan[3:6, 3:6], np.isfinite(image_with_nan[3:6, 3:6]), 99)
    assert len(coords) == 40 and np.isfinite(distances).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda search: search.best(ONES, ONES, 0), "k must be an integer >= 1"),
        (lambda search: search.best(ONES, ONES, -1), "k must be"),
        (lambda search: search.best(ONES, ONES, 1.5), "k must be"),
        (lambda search: search.within(ONES, ONES, -0.5), "tolerance must be"),
        (lambda search: search.within(ONES, ONES, np.nan), "tolerance must be"),
        (lambda search: search.best(np.ones((3, 3, 2)), ONES), "have 1 channels"),
        (lambda search: search.best(ONES[:0], ONES[:0]), "template must be"),
        (lambda search: search.best(ONES[0], ONES[0]), "template must be"),
        (lambda search: search.best(ONES * np.nan, ONES), "template contains NaN"),
        (lambda search: search.best(ONES, -ONES), "weights must be finite"),
        (lambda search: search.best(ONES, ONES * np.nan), "weights must be finite"),
        (lambda _: WindowSearch([]), "one or more images"),
        (lambda _: WindowSearch(IMAGE), "each image in pictures must be"),
        (lambda _: WindowSearch([IMAGE * np.nan]), "pictures contains NaN"),
        (lambda _: WindowSearch([IMAGE], [ONES > 0]), "one mask per image"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call(WindowSearch([IMAGE]))
