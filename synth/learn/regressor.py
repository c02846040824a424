"""k-nearest-neighbor regression."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.learn.estimator import NeighborsEstimator
from synth.learn.input_validation import check_finite, check_targets
from synth.learn.metrics import compute_r2_score
from synth.runtime.types import Float64Array


class KNeighborsRegressor(NeighborsEstimator):
    """Regressor that predicts the mean target of the k nearest training rows.

    The parameters are those of `KNeighborsClassifier`, except `condense` and `weights="balanced"`. `n_neighbors="auto"`
    chooses the k that minimizes the squared error.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    _estimator_type = "regressor"

    def _encode_targets(self, y: NDArray[Any]) -> Float64Array:
        """Return `y` as float64. Raise `InputError` if it contains NaN or infinity."""
        targets = y.astype(np.float64)
        check_finite(targets, "y")
        return targets

    def _decode_targets(self, targets: Float64Array) -> Float64Array:
        """Return `targets` unchanged, because regression targets are not encoded."""
        return targets

    def _aggregate_targets(self, targets: Float64Array, weights: Float64Array) -> Float64Array:
        """Return the (m, k) weighted means, in which column j uses the nearest j + 1 neighbors."""
        return np.cumsum(targets * weights, axis=1) / np.cumsum(weights, axis=1)

    def _compute_losses(self, predictions: Float64Array, true_targets: Float64Array) -> Float64Array:
        """Return the squared error of each prediction."""
        return np.square(predictions - true_targets)

    def _compute_confidence(
        self, predictions: Float64Array, targets: Float64Array, vote_fractions: Float64Array
    ) -> Float64Array:
        """Return the weighted RMS deviation of the neighbors' `targets` from each prediction. Lower is better."""
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", vote_fractions, np.square(targets - predictions))))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Return R squared, the fraction of the variance of `y` that the predictions explain."""
        predictions = self.predict(X)
        return compute_r2_score(self._encode_targets(check_targets(y, len(predictions))), predictions, sample_weight)
