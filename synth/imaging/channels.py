"""Reductions over the channels of `(..., C)` values. NumPy's reductions are many times slower on a short axis."""

from functools import reduce

import numpy as np

from synth.runtime.types import Float32Array


def compute_channel_max(values: Float32Array) -> Float32Array:
    return np.asarray(reduce(np.maximum, np.moveaxis(values, -1, 0)))


def compute_channel_mean(values: Float32Array) -> Float32Array:
    return values @ np.full(values.shape[-1], 1 / values.shape[-1], np.float32)
