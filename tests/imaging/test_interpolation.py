import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth.imaging.interpolation import Resampling, interpolate_at, resize, upscale_bilinear

shapes = st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 5))


@given(shapes, st.sampled_from([1, 3, 6]))
def test_interpolation_matches_reference_weighted_sum(shape, lanczos_radius):
    rng = np.random.default_rng(0)
    image, (ys, xs) = rng.random(shape), rng.integers(-40, 400, (2, 30)) / 16

    def compute_weights(point, size):
        point = np.clip(point, 0, size - 1)
        taps = np.arange(1 - lanczos_radius, lanczos_radius + 1) + int(point)
        tap_weights = (
            1 - abs(taps - point)
            if lanczos_radius == 1
            else np.sinc(taps - point) * np.sinc((taps - point) / lanczos_radius)
        )
        return np.bincount(taps.clip(0, size - 1), tap_weights, size) / tap_weights.sum()

    expected = [
        np.einsum("y,x,yxc", compute_weights(y, shape[0]), compute_weights(x, shape[1]), image)
        for y, x in zip(ys, xs, strict=True)
    ]
    assert interpolate_at(image, np.column_stack([xs, ys]), lanczos_radius) == pytest.approx(
        np.array(expected), abs=1e-5
    )


@pytest.mark.parametrize("factor", [1, 3, 4])
def test_upscaled_window_matches_crop_of_resized_image(factor):
    image = np.random.default_rng(0).random((9, 12, 2))
    expected = resize(image, (9 * factor, 12 * factor), Resampling.BILINEAR)[2:, 5:-1]
    assert upscale_bilinear(image, factor, expected.shape, (2, 5)) == pytest.approx(expected, abs=1e-5)
