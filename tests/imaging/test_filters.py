import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from synth.imaging.filters import gaussian_blur

shapes = st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 5))


@given(shapes, st.sampled_from([0.8, 2.0, 4.0]))
def test_gaussian_blur_matches_scipy(shape, sigma):
    image = np.random.default_rng(0).random(shape)
    expected = ndimage.gaussian_filter(image, sigma, mode="nearest", radius=int(np.ceil(2.5 * sigma)), axes=(0, 1))
    assert gaussian_blur(image, sigma) == pytest.approx(expected, abs=1e-5)
