"""Vectorized `pow`. The C library's scalar `pow` is ten times slower."""

import math
from typing import Any

import numpy as np

from synth.runtime.intrinsics import (
    reinterpret,
    rint,
    select_lanes,
    shift_left,
    shift_right,
    strict_add,
    strict_div,
    strict_mul,
    strict_sub,
)
from synth.runtime.jit import subkernel
from synth.runtime.simd import convert, full_like, less_equal_mask, maximum, minimum

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Series coefficients, highest order first, accurate to double precision on the reduced ranges.
_LOG2_SERIES = np.array([2 / math.log(2) / odd for odd in range(19, 0, -2)])  # in z = (x - 1) / (x + 1)
_EXP2_SERIES = np.array([math.log(2) ** term / math.factorial(term) for term in range(12, -1, -1)])
_MAX_INTEGER_EXPONENT = 8


@subkernel
def simd_pow(base: Any, exponent: float) -> Any:
    """Raise non-negative float64 lanes to a positive `exponent`. Small integer powers of integers are exact."""
    if exponent <= _MAX_INTEGER_EXPONENT and exponent == int(exponent):
        result = base
        for _ in range(1, int(exponent)):
            result = strict_mul(result, base)
        return result

    zero, one, bits = full_like(base, 0), full_like(base, 1), reinterpret(base, np.int64)
    shift = full_like(bits, _MANTISSA_BITS)
    binary_exponent = shift_right(bits - full_like(bits, _SQRT_HALF_BITS), shift)
    mantissa = reinterpret(bits - shift_left(binary_exponent, shift), np.float64)
    ratio = strict_div(strict_sub(mantissa, one), strict_add(mantissa, one))
    series = zero
    for term in range(len(_LOG2_SERIES)):
        series = strict_add(strict_mul(series, strict_mul(ratio, ratio)), full_like(base, _LOG2_SERIES[term]))
    logarithm = strict_mul(
        strict_add(convert(binary_exponent, np.float64), strict_mul(series, ratio)), full_like(base, exponent)
    )

    logarithm = minimum(maximum(logarithm, full_like(base, -_EXPONENT_BIAS)), full_like(base, _EXPONENT_BIAS + 1))
    integer_part = rint(logarithm)
    series = zero
    for term in range(len(_EXP2_SERIES)):
        series = strict_add(
            strict_mul(series, strict_sub(logarithm, integer_part)), full_like(base, _EXP2_SERIES[term])
        )
    scale = reinterpret(
        shift_left(convert(integer_part, np.int64) + full_like(bits, _EXPONENT_BIAS), shift), np.float64
    )
    return select_lanes(less_equal_mask(base, zero), zero, strict_mul(series, scale))
