"""Tests of the SIMD vector operations against NumPy."""

import numba
import numpy as np
import pytest

from synth.runtime import simd

LANES = 16


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_vector_operations_match_numpy(dtype):
    @numba.njit
    def run_kernel(a, b, out):
        x, y = simd.load(a, 3, LANES), simd.load(b, 0, LANES)
        z = abs(x - y) * simd.splat(a[0], LANES)
        z += simd.minimum(x, y) - simd.maximum(x, y)
        simd.store(out, 0, z)
        return simd.reduce_add(x), simd.reduce_min(x), simd.reduce_max(x), simd.less_equal_mask(x, y)

    a, b = np.random.default_rng(0).integers(-99, 99, (2, LANES + 3)).astype(dtype)
    out = np.empty(LANES, dtype)
    x, y = a[3:], b[:LANES]
    assert run_kernel(a, b, out) == (x.sum(), x.min(), x.max(), sum(1 << i for i in np.flatnonzero(x <= y)))
    np.testing.assert_array_equal(out, abs(x - y) * (a[0] - 1))


def test_uint8_is_widened_before_squaring():
    @numba.njit
    def run_kernel(a, b):
        diff = simd.convert(simd.load(a, 0, LANES), np.int16) - simd.convert(simd.load(b, 0, LANES), np.int16)
        return simd.reduce_add(simd.convert(simd.madd_int16(diff, diff), np.float32)), simd.count_trailing_zeros(40)

    a, b = np.random.default_rng(0).integers(256, size=(2, LANES), dtype=np.uint8)
    assert run_kernel(a, b) == (((a.astype(int) - b) ** 2).sum(), 3)


def test_pixel_broadcast_and_weighted_sum():
    @numba.njit
    def run_kernel(pixels, weights, out):
        weighted = simd.load(pixels, 0, LANES) * simd.broadcast_weights(simd.load(weights, 0, 4))
        simd.store(out, 0, simd.broadcast_pixel(simd.sum_pixels(weighted)) + simd.full_like(weighted, 1))

    pixels, weights = np.arange(16, dtype=np.float32).reshape(4, 4), np.float32([1, 2, 3, 5])
    out = np.empty_like(pixels)
    run_kernel(pixels, weights, out)
    np.testing.assert_array_equal(out, [weights @ pixels + 1] * 4)
