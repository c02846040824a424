"""Column means and standard deviations that neither overflow nor underflow."""

import numpy as np

from synth.learn.input_validation import FeatureMatrix
from synth.runtime.types import Float64Array

_MAX_MAGNITUDE_SAMPLE_ROWS = 1000  # rows from which a column's magnitude is estimated
_MAX_CONSTANT_STD_EPSILONS = 4  # a column whose relative standard deviation is at most this is constant


def fit_standardization(rows: FeatureMatrix) -> tuple[Float64Array, Float64Array]:
    """Return each column's mean and inverse standard deviation. The latter is 0 for a constant column."""
    mean = np.einsum("ij->j", rows, dtype=np.float64) / len(rows)  # on narrow tables, far faster than `mean`
    magnitude = np.abs(mean) + np.abs(rows[:: len(rows) // _MAX_MAGNITUDE_SAMPLE_ROWS + 1]).max(axis=0)
    magnitude[magnitude == 0] = 1
    offsets = rows - rows[0].astype(np.float64)  # exactly 0 in a constant column, which `rows - mean` is not
    offsets /= magnitude  # prevents overflow and underflow of the squares
    offsets -= np.einsum("ij->j", offsets) / len(rows)
    deviation = np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / len(rows))
    varying_mask = deviation > _MAX_CONSTANT_STD_EPSILONS * np.finfo(np.float64).eps
    return mean, np.divide(1, deviation * magnitude, out=np.zeros_like(mean), where=varying_mask)
