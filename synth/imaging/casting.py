"""Conversions between sample types that never overflow."""

from typing import Any

import numpy as np

from synth.imaging.arrays import ImageArray

_MAX_EXPONENT = 48  # float32 can hold sums of squares of values below 2**48


def saturate_cast(values: ImageArray, dtype: np.dtype[Any]) -> ImageArray:
    """Clip float `values` to the finite range of `dtype` and convert them, rounding for an integer type."""
    if np.issubdtype(dtype, np.floating):
        limit = min(float(np.finfo(dtype).max), float(np.finfo(values.dtype).max))
        return np.asarray(values.clip(-limit, limit), dtype)
    limits = np.iinfo(dtype)
    values = values.astype(np.result_type(values, dtype), copy=False)  # float32 cannot represent 2**31 - 1
    return np.asarray(np.rint(values).clip(limits.min, limits.max), dtype)


def compute_headroom_divisor(image: ImageArray) -> float:
    """Return the power of 2 to divide `image` by so that float32 arithmetic cannot overflow; usually 1."""
    if image.dtype.kind != "f" or image.dtype == np.float16:
        return 1.0
    largest = np.abs(image).max(initial=0, where=np.isfinite(image))
    return 2.0 ** max(int(np.frexp(largest)[1]) - _MAX_EXPONENT, 0)
