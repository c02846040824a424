"""Tests of window cross-correlation."""

import numpy as np
from scipy.ndimage import correlate

from synth.neighbors.patches.correlation import Correlator


def test_correlation_matches_scipy():
    image = np.random.default_rng(0).normal(size=(40, 90)).astype(np.float32)
    image[10:20, 30:34] = 0
    correlator = Correlator(image, 8)
    window = correlator.get_window(15, 31)
    assert np.array_equal(window, image[11:19, 27:35])
    bbox = np.s_[3:40, 0:90]
    expected = correlate(image, window, mode="constant")[bbox]
    np.testing.assert_allclose(correlator.correlate(window, *bbox), expected, atol=1e-3)
