import numpy as np
import pytest
from scipy import ndimage

from synth.imaging import gist


def test_orientation_energies_match_reference_filters():
    gray = np.random.default_rng(0).random((64, 64), np.float32) * 255
    energies = np.zeros((1, 256, 3, 2, 8), np.float32)
    gist._accumulate_orientation_energies(np.pad(gray, 1, "edge")[None], 1, energies, np.empty((11, 128), np.float32))

    def correlate_separable(y_taps, x_taps):
        return ndimage.correlate(gray, np.outer(y_taps, x_taps), mode="nearest")

    derivative, smoothing, second_derivative, identity = (
        [-0.5, 0, 0.5],
        [3 / 16, 10 / 16, 3 / 16],
        [1, -2, 1],
        [0, 1, 0],
    )
    gradient, xx, yy = (
        correlate_separable(smoothing, derivative) + 1j * correlate_separable(derivative, smoothing),
        correlate_separable(identity, second_derivative),
        correlate_separable(second_derivative, identity),
    )
    for derivative_index, doubled_angle in enumerate(
        [
            gradient**2 / abs(gradient),
            np.sign(xx + yy) * ((xx - yy) / 2 + 1j * correlate_separable(derivative, derivative)),
        ]
    ):
        rotated = doubled_angle[..., None] * np.exp(-1j * np.pi / 4 * np.arange(8))
        sums = (
            np.maximum(rotated.real - 0.7 * abs(rotated), 0).reshape(16, 4, 16, 4, 8).mean(axis=(1, 3)).reshape(256, 8)
        )
        assert energies[0, :, 1, derivative_index] == pytest.approx(
            sums / (sums.sum(axis=1, keepdims=True) + 3), abs=1e-3
        )
