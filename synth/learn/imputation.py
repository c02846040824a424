"""k-nearest-neighbor imputation of missing values.

Troyanskaya et al., "Missing value estimation methods for DNA microarrays", 2001.
"""

import numpy as np
from numpy.typing import NDArray

from synth.learn.input_validation import FeatureMatrix
from synth.learn.standardization import fit_standardization
from synth.neighbors import build_index
from synth.runtime.types import Float64Array

_NEIGHBOR_COUNT = 5
_MAX_SOURCE_ROWS = 2**14
_MAX_SOURCE_CELLS = 2**22
_MAX_SEARCH_COUNT = 16


class Imputer:
    """Imputer that replaces a NaN by the column's mean over the nearest training rows that have a value there.

    Each column takes one search over the other columns, whose NaNs count as the column mean. In a wide table, every
    16th column uses the same search. In a long table, the source rows are subsampled.
    """

    def __init__(self, rows: FeatureMatrix, standardized_mask: NDArray[np.bool_]) -> None:
        """Fit on the training `rows`. `standardized_mask` selects the columns that are standardized for the search."""
        count = min(len(rows), _MAX_SOURCE_ROWS, max(_MAX_SOURCE_CELLS // rows.shape[1], _NEIGHBOR_COUNT))
        source_indices = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
        self._source_rows = rows[source_indices].astype(np.float64)
        self._observed_mask = ~np.isnan(self._source_rows)
        counts = np.maximum(self._observed_mask.sum(0), 1)
        self._means: Float64Array = np.nansum(self._source_rows / counts, axis=0)
        # Cells that are filled with the mean add no variance, so the observed fraction corrects the scale.
        _, scales = fit_standardization(np.where(self._observed_mask, self._source_rows, self._means))
        varying_mask = np.fmax.reduce(self._source_rows) > np.fmin.reduce(self._source_rows)
        self._scales: Float64Array = varying_mask * np.where(standardized_mask, scales * np.sqrt(counts / count), 1)

    def __call__(self, rows: FeatureMatrix) -> FeatureMatrix:
        """Return a copy of `rows` with each NaN imputed, or `rows` itself if it has none."""
        missing_mask = np.isnan(rows)
        if not missing_mask.any():
            return rows
        imputed, search_indices = rows.copy(), np.arange(rows.shape[1]) % _MAX_SEARCH_COUNT
        source_points = self._scale_rows(self._source_rows)
        for search_index in np.unique(search_indices[missing_mask.any(0)]):
            target_mask = search_indices == search_index
            incomplete_rows = np.flatnonzero(missing_mask[:, target_mask].any(1))
            cells = np.ix_(incomplete_rows, target_mask)
            estimates = self._estimate_columns(self._scale_rows(rows[incomplete_rows]), source_points, target_mask)
            imputed[cells] = np.where(missing_mask[cells], estimates, rows[cells])
        return imputed

    def _scale_rows(self, rows: FeatureMatrix) -> Float64Array:
        """Center and scale `rows`, and replace NaN by 0."""
        return np.nan_to_num((rows - self._means) * self._scales)

    def _estimate_columns(
        self, points: Float64Array, source_points: Float64Array, target_mask: NDArray[np.bool_]
    ) -> Float64Array:
        """Estimate the `target_mask` columns of `points` from their neighbors in the other columns."""
        source_mask, predictor_mask = self._observed_mask[:, target_mask].any(1), ~target_mask & (self._scales > 0)
        if not source_mask.any() or not predictor_mask.any():
            return self._means[target_mask]
        index = build_index(source_points[np.ix_(source_mask, predictor_mask)])
        values = self._source_rows[np.ix_(source_mask, target_mask)]
        sums, counts = np.zeros((2, len(points), values.shape[1]))
        for nearest in index.query(points[:, predictor_mask], min(_NEIGHBOR_COUNT, len(index)))[1].T:
            sums += np.nan_to_num(values[nearest])
            counts += ~np.isnan(values[nearest])
        return np.where(counts, sums / np.maximum(counts, 1), self._means[target_mask])
