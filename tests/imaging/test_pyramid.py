import numpy as np
import pytest
from scipy import ndimage

from synth.imaging.pyramid import downscale_local_mean, upsample_2x


@pytest.mark.parametrize("shape", [(1, 1), (7, 10), (9, 5, 3), (11, 13, 4)])
@pytest.mark.parametrize("factor", [1, 2, 3])
def test_downscale_equals_block_mean(shape, factor):
    image = np.random.default_rng(0).random(shape)
    padding = [(0, -size % factor) for size in shape[:2]] + [(0, 0)] * (len(shape) - 2)
    padded = np.pad(image, padding, mode="edge")
    blocks = padded.reshape(len(padded) // factor, factor, -1, factor, *shape[2:])
    np.testing.assert_allclose(downscale_local_mean(image, factor), blocks.mean(axis=(1, 3)), atol=1e-6)


def test_upsample_equals_bilinear_interpolation():
    image = np.random.default_rng(0).random((6, 7))
    expected = ndimage.zoom(image, 2, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(upsample_2x(image, (12, 14)), expected, atol=1e-6)
    np.testing.assert_allclose(upsample_2x(image, (5, 6), (3, 2)), expected[3:8, 2:8], atol=1e-6)
