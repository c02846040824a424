"""k-nearest-neighbor classification."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.learn.condensing import condense
from synth.learn.datasets.categorical import Categorical
from synth.learn.estimator import NeighborsEstimator
from synth.learn.input_validation import FeatureMatrix, check_targets
from synth.learn.voting import compute_cumulative_modes
from synth.runtime.errors import InputError
from synth.runtime.types import Float64Array, IndexArray


@dataclass(eq=False, repr=False)
class KNeighborsClassifier(NeighborsEstimator):
    """Classifier that takes the majority vote of the k nearest training rows. Ties go to the nearer neighbor.

    Parameters
    ----------
    n_neighbors : int or "auto", default 5
        k. "auto" chooses it by cross-validation; see `n_neighbors_` and `errors_` after `fit`.
    weights : "uniform", "distance" or "balanced", default "uniform"
        Equal weights, inverse distance, or inverse class size, which improves the recall of rare classes.
    metric : str, default "euclidean"
    metric_params : dict, optional
    index : str, default "auto"
        `metric`, `metric_params` and `index` are as for `synth.neighbors.build_index`.
    standardize : bool or (features,) booleans, default False
        Scale each feature to unit standard deviation.
    feature_weights : (features,) array, optional
        Applied after standardizing.
    select : int, optional
        Number of features to keep, ranked by the ANOVA F-test.
    n_components : int or float, optional
        Number of principal components or, if below 1, the fraction of the variance that they must explain.
    impute : bool, default False
        Impute each NaN from the nearest training rows.
    shuffle : bool, default True
        False makes each fold a contiguous block of rows, as a time series needs.
    seed : int, default 0
        Seed for shuffling the folds and the order of condensing.
    condense : bool, default False
        Store only the prototypes that 1-NN needs, whose row indices are `kept_`. Use with k = 1 or "auto".

    References
    ----------
    Cover and Hart, "Nearest neighbor pattern classification", 1967.

    Examples
    --------
    >>> KNeighborsClassifier(1).fit([[0], [3]], ["near", "far"]).predict([[1]]).tolist()
    ['near']
    """

    _estimator_type = "classifier"
    _WEIGHT_MODES = ("uniform", "distance", "balanced")

    _: KW_ONLY
    condense: bool = False

    def _encode_targets(self, y: NDArray[Any]) -> IndexArray:
        """Set `classes_` to the sorted distinct labels, and return each label's index in it."""
        if y.dtype.kind == "f" and (y % 1).any():
            raise InputError("Unknown label type: y is continuous. To predict a number, use KNeighborsRegressor")
        if y.dtype != object:
            self.classes_, codes = np.unique(y, return_inverse=True)
            return codes
        categorical = Categorical.from_values(y.tolist())  # hashing a million objects is far faster than sorting them
        if missing_codes := [
            code for code, value in enumerate(categorical.categories) if value is None or value != value
        ]:
            raise InputError(f"y has no label at row {np.argmax(categorical.codes == missing_codes[0])}")
        self.classes_, codes = np.unique(np.array(categorical.categories, object), return_inverse=True)
        return codes[categorical.codes]

    def _decode_targets(self, targets: IndexArray) -> NDArray[Any]:
        """Convert class codes to labels."""
        return self.classes_[targets]

    def _aggregate_targets(self, targets: IndexArray, weights: Float64Array) -> IndexArray:
        """Return the (m, k) weighted majority classes, in which column j uses the nearest j + 1 neighbors."""
        return compute_cumulative_modes(targets, weights, len(self.classes_))

    def _compute_losses(self, predictions: IndexArray, true_targets: IndexArray) -> NDArray[Any]:
        """Return the 0-1 loss: True where a prediction is incorrect."""
        return np.asarray(predictions != true_targets)

    def _compute_confidence(
        self, predictions: IndexArray, targets: IndexArray, vote_fractions: Float64Array
    ) -> Float64Array:
        """Return the total vote fraction of the neighbors whose class in `targets` equals the prediction."""
        return np.asarray(np.minimum(np.einsum("ij,ij->i", vote_fractions, targets == predictions), 1))

    def _select_prototypes(self, points: FeatureMatrix, targets: IndexArray) -> IndexArray | None:
        """Return the row indices of the condensed training set, or None if `condense` is False."""
        if not self.condense:
            return None
        return condense(points, targets, metric=self.metric, seed=self.seed, **self.metric_params or {})

    def predict_proba(self, X: ArrayLike) -> Float64Array:
        """Return the (m, classes) float64 vote fractions, in the order of `classes_`.

        Ties are broken so that the argmax always agrees with `predict`.
        """
        batches = []
        for distances, neighbors in self._iter_neighbors(self._validate_queries(X), self.n_neighbors_):
            probabilities = np.zeros((len(neighbors), len(self.classes_)))
            cells = np.arange(len(neighbors))[:, None], self._targets[neighbors]
            np.add.at(probabilities, cells, self._compute_vote_fractions(distances, neighbors))
            predictions = self._predict_cumulative(distances, neighbors)[:, -1]
            tie_mask = probabilities.argmax(axis=1) != predictions
            probabilities[tie_mask, predictions[tie_mask]] = np.nextafter(probabilities[tie_mask].max(axis=1), 1)
            batches.append(np.minimum(probabilities, 1))
        return np.concatenate(batches)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions for `X`."""
        predictions = self.predict(X)
        return float(np.average(predictions == check_targets(y, len(predictions)), weights=sample_weight))
