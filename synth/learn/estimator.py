"""Base class of the k-NN classifier and regressor: parameters, fitting, neighbor search and the choice of k."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.learn.condensing import fit_metric_params
from synth.learn.folds import get_train_indices, group_rows, interleave_classes, make_folds
from synth.learn.input_validation import (
    FeatureMatrix,
    NotFittedError,
    check_feature_matrix,
    check_targets,
    encode_groups,
    get_sklearn_exception,
)
from synth.learn.preprocessing import fit_preprocessor
from synth.learn.sklearn_compat import SklearnEstimatorMixin
from synth.neighbors import build_index
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress
from synth.runtime.types import Float64Array, IndexArray
from synth.runtime.validation import check_integer

_TUNING_FOLD_COUNT = 5
_MAX_TUNING_ROWS = 5000  # held-out rows for choosing k: enough to resolve error rates 1% apart
_MAX_K = 50
_MAX_BATCH_ELEMENTS = 1 << 21  # queries per batch, times the larger of k and the feature count


class Explanation(NamedTuple):
    """The neighbors and votes behind one prediction. The arrays have one entry per neighbor, nearest first."""

    prediction: Any
    rows: IndexArray
    """Each neighbor's row index in the training data."""
    distances: Float64Array
    labels: NDArray[Any]
    shares: Float64Array
    """Each neighbor's fraction of the vote."""
    votes: dict[Any, float]
    """Each label's fraction of the vote, in descending order."""


@dataclass(eq=False, repr=False)
class NeighborsEstimator(SklearnEstimatorMixin, ABC):
    """Base k-NN estimator. See `KNeighborsClassifier` for the parameters, which `fit` validates.

    scikit-learn does not allow validation in the constructor.
    """

    _WEIGHT_MODES: ClassVar[tuple[str, ...]] = ("uniform", "distance")

    n_neighbors: int | str = 5
    _: KW_ONLY
    weights: str = "uniform"
    metric: str = "euclidean"
    metric_params: dict[str, Any] | None = None
    index: str = "auto"
    standardize: Any = False
    feature_weights: Any = None
    select: int | None = None
    n_components: float | None = None
    impute: bool = False
    shuffle: bool = True
    seed: int = 0

    @abstractmethod
    def _encode_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """Convert `y` to integer class codes or float regression targets."""

    @abstractmethod
    def _decode_targets(self, targets: NDArray[Any]) -> NDArray[Any]:
        """Invert `_encode_targets`."""

    @abstractmethod
    def _aggregate_targets(self, targets: NDArray[Any], weights: Float64Array) -> NDArray[Any]:
        """Aggregate the (m, k) neighbor targets into (m, k) predictions, one column for each neighbor count."""

    @abstractmethod
    def _compute_losses(self, predictions: NDArray[Any], true_targets: NDArray[Any]) -> NDArray[Any]:
        """Return the loss of each prediction."""

    @abstractmethod
    def _compute_confidence(
        self, predictions: NDArray[Any], targets: NDArray[Any], vote_fractions: Float64Array
    ) -> Float64Array:
        """Return each prediction's vote fraction or, for regression, the neighbors' RMS deviation from it."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the preprocessing and the neighbor index on `X`, and choose k if it is "auto".

        Parameters
        ----------
        X : (n, features) array of numbers
        y : (n,) array of class labels or regression targets
        groups : (n,) array, optional
            While k is chosen, rows with the same value are held out together, as duplicate rows are.
        """
        rows, targets = self._validate_training_data(X, y)
        codes = encode_groups(groups, len(rows))
        return self._fit(rows, targets, group_rows(rows, codes).groups if self.n_neighbors == "auto" else None)

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[FeatureMatrix, NDArray[Any]]:
        """Validate the parameters and data, record the feature names, and return the rows and encoded targets."""
        if self.weights not in self._WEIGHT_MODES:
            raise InputError(f"weights must be {' or '.join(map(repr, self._WEIGHT_MODES))}, got {self.weights!r}")
        if self.n_neighbors != "auto":
            check_integer(self.n_neighbors, "k")
        rows = check_feature_matrix(X, allow_nan=self.impute)
        self.n_features_in_: int = rows.shape[1]
        vars(self).pop("feature_names_in_", None)
        if names := _get_column_names(X):
            self.feature_names_in_ = np.array(names, object)
        return rows, self._encode_targets(check_targets(y, len(rows)))

    def _fit(self, rows: FeatureMatrix, targets: NDArray[Any], groups: IndexArray | None) -> Self:
        """Fit on validated `rows` and encoded `targets`. If k is "auto", choose it, holding out whole `groups`."""
        self.errors_ = self._compute_errors_by_k(rows, targets, groups) if self.n_neighbors == "auto" else None
        self.n_neighbors_ = int(self.n_neighbors) if self.errors_ is None else int(self.errors_.argmin()) + 1
        return self._fit_index(rows, targets)

    def _fit_index(self, rows: FeatureMatrix, targets: NDArray[Any]) -> Self:
        """Fit the preprocessor, select the prototypes and build the neighbor index."""
        options = ("standardize", "feature_weights", "select", "n_components", "impute")
        self.preprocessing_, points = fit_preprocessor(rows, targets, **{name: getattr(self, name) for name in options})
        self.kept_ = self._select_prototypes(points, targets)
        params = self.metric_params or {}
        if self.kept_ is not None:
            params = fit_metric_params(self.metric, params, points)
            points, targets = points[self.kept_], targets[self.kept_]
        self._index, self._targets = build_index(points, metric=self.metric, index=self.index, **params), targets
        self.n_samples_fit_ = len(points)
        self._class_sizes = np.bincount(targets) if self.weights == "balanced" else None
        return self

    def _select_prototypes(self, points: FeatureMatrix, targets: NDArray[Any]) -> IndexArray | None:
        """Return the indices of the rows to store, or None to store all."""
        return None

    def _compute_errors_by_k(
        self, rows: FeatureMatrix, targets: NDArray[Any], groups: IndexArray | None
    ) -> Float64Array:
        """Return the mean cross-validated loss for k = 1, 2, ..., from one search per fold.

        With balanced weights, the loss is 1 minus the balanced accuracy. With fewer than two folds, the result is [0].
        """
        folds = make_folds(targets, _TUNING_FOLD_COUNT, self.seed, groups, self.shuffle)
        is_balanced = self.weights == "balanced"
        if len(folds) < 2:
            return np.zeros(1)
        losses: list[NDArray[Any]] = []
        fold_targets: list[NDArray[Any]] = []
        max_k = min(_MAX_K, 2 * math.isqrt(len(rows)))
        for fold in folds:
            # A time series is scored in every block, and the unscored rows of that block would leak.
            row_limit = _MAX_TUNING_ROWS - sum(map(len, losses)) if self.shuffle else _MAX_TUNING_ROWS // len(folds)
            test_indices = (interleave_classes(fold, targets) if is_balanced else fold)[:row_limit]
            if len(test_indices):
                train_indices = get_train_indices(test_indices if self.shuffle else fold, len(rows), groups)
                model = copy.copy(self)._fit_index(rows.take(train_indices, axis=0), targets[train_indices])
                max_k = min(max_k, model.n_samples_fit_)
                batches = model._iter_neighbors(rows[test_indices], max_k)
                predictions = np.concatenate([model._predict_cumulative(*batch) for batch in batches])
                losses.append(self._compute_losses(predictions, targets[test_indices, None]))
                fold_targets.append(targets[test_indices])
        true_targets = np.concatenate(fold_targets)
        weights = 1 / np.bincount(true_targets)[true_targets] if is_balanced else None
        return np.asarray(np.average(np.concatenate([loss[:, :max_k] for loss in losses]), 0, weights))

    def _predict_cumulative(self, distances: Float64Array, neighbors: IndexArray) -> NDArray[Any]:
        """Return (m, k) encoded predictions, in which column j uses the nearest j + 1 neighbors."""
        return self._aggregate_targets(self._targets[neighbors], self._compute_vote_weights(distances, neighbors))

    def _iter_neighbors(
        self, rows: FeatureMatrix, k: int, progress: ProgressCallback = ignore_progress
    ) -> Iterator[tuple[Float64Array, IndexArray]]:
        """Yield the distances and indices of the `k` neighbors for each batch of `rows`. Batching bounds the memory."""
        if k > self.n_samples_fit_:
            raise InputError(f"k is {k}, but there are only {self.n_samples_fit_} training rows")
        batch_size = max(1, _MAX_BATCH_ELEMENTS // max(k, rows.shape[1]))
        for start in range(0, len(rows), batch_size):
            yield self._index.query(self.preprocessing_(rows[start : start + batch_size]), k=k)
            progress(min(1, (start + batch_size) / len(rows)))

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_samples_fit_"):
            error = get_sklearn_exception("NotFittedError", NotFittedError)
            raise error(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _validate_queries(self, X: ArrayLike) -> FeatureMatrix:
        """Return `X` as a feature matrix. Raise if the model is not fitted, or was fitted on other columns."""
        self._check_fitted()
        rows = check_feature_matrix(X, allow_nan=self.impute)
        names, fitted_names = _get_column_names(X), list(getattr(self, "feature_names_in_", ()))
        if names and fitted_names and names != fitted_names:
            raise InputError(f"X has the columns {names}, but the model was fitted on {fitted_names}, in that order")
        if rows.shape[1] != self.n_features_in_:
            expectation = f"{type(self).__name__} is expecting {self.n_features_in_} features as input"
            raise InputError(f"X has {rows.shape[1]} features, but {expectation}")
        return rows

    def _compute_vote_weights(self, distances: Float64Array, neighbors: IndexArray) -> Float64Array:
        """Return the unnormalized (m, k) vote weights. By distance, neighbors at distance 0 get all the weight."""
        if self._class_sizes is not None:
            return np.asarray(1 / self._class_sizes[self._targets[neighbors]])
        weights = np.ones(distances.shape)
        if self.weights == "distance":
            np.divide(distances[:, :1], distances, out=weights, where=distances > distances[:, :1])
        return weights

    def _compute_vote_fractions(self, distances: Float64Array, neighbors: IndexArray) -> Float64Array:
        """Return the (m, k) vote weights, normalized so that each row sums to 1."""
        weights = self._compute_vote_weights(distances, neighbors)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def _predict(self, rows: FeatureMatrix, progress: ProgressCallback) -> tuple[NDArray[Any], Float64Array]:
        """Return the encoded prediction and the confidence for each of the validated `rows`."""
        predictions, confidence = [], []
        for distances, neighbors in self._iter_neighbors(rows, self.n_neighbors_, progress):
            predictions.append(self._predict_cumulative(distances, neighbors)[:, -1].copy())
            fractions = self._compute_vote_fractions(distances, neighbors)
            confidence.append(self._compute_confidence(predictions[-1][:, None], self._targets[neighbors], fractions))
        return np.concatenate(predictions), np.concatenate(confidence)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the (m,) predictions for the (m, features) array `X`."""
        return self.predict_with_confidence(X)[0]

    def predict_with_confidence(
        self, X: ArrayLike, *, progress: ProgressCallback = ignore_progress
    ) -> tuple[NDArray[Any], Float64Array]:
        """Return the (m,) predictions and their (m,) float64 confidence.

        The confidence is the vote fraction or, for regression, the neighbors' RMS deviation from the prediction.
        """
        predictions, confidence = self._predict(self._validate_queries(X), progress)
        return self._decode_targets(predictions), confidence

    def predict_for_each_k(self, X: ArrayLike, largest: int) -> NDArray[Any]:
        """Return the (m, largest) predictions for k = 1 to `largest`, from one search."""
        batches = self._iter_neighbors(self._validate_queries(X), check_integer(largest, "k"))
        return self._decode_targets(np.concatenate([self._predict_cumulative(*batch) for batch in batches]))

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the (m, k) distances and (m, k) indices of the nearest training rows, or only the indices.

        If `X` is None, query each stored row, excluding the row itself.
        """
        self._check_fitted()
        k = self.n_neighbors_ if n_neighbors is None else check_integer(n_neighbors, "k")
        batches = [self._index.query(None, k)] if X is None else self._iter_neighbors(self._validate_queries(X), k)
        distances, neighbors = map(np.concatenate, zip(*batches, strict=True))
        neighbors = neighbors if self.kept_ is None else self.kept_[neighbors]
        return (distances, neighbors) if return_distance else neighbors

    def explain(self, X: ArrayLike) -> list[Explanation]:
        """Return an `Explanation` for each query: its neighbors, their distances and labels, and the votes."""
        explanations = []
        for distances, neighbors in self._iter_neighbors(self._validate_queries(X), self.n_neighbors_):
            predictions = self._decode_targets(self._predict_cumulative(distances, neighbors)[:, -1]).tolist()
            rows = neighbors if self.kept_ is None else self.kept_[neighbors]
            labels = self._decode_targets(self._targets[neighbors])
            fractions = self._compute_vote_fractions(distances, neighbors)
            votes = map(_sum_votes_by_label, labels, fractions, strict=True)
            explanations += list(map(Explanation, predictions, rows, distances, labels, fractions, votes, strict=True))
        return explanations


def _get_column_names(X: Any) -> list[str]:
    """Return a data frame's column names, or [] unless all are strings."""
    names = list(getattr(X, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _sum_votes_by_label(labels: NDArray[Any], fractions: Float64Array) -> dict[Any, float]:
    """Return each label's total vote fraction, in descending order."""
    votes: dict[Any, float] = {}
    for label, fraction in zip(labels.tolist(), fractions.tolist(), strict=True):
        votes[label] = votes.get(label, 0) + fraction
    return dict(sorted(votes.items(), key=lambda vote: -vote[1]))
