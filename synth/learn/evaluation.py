"""Evaluation of a model on datasets: fit, then predict the queries or cross-validate."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.learn.cross_validation import cross_validate
from synth.learn.datasets.dataset import Dataset
from synth.learn.estimator import NeighborsEstimator
from synth.learn.folds import RowGrouping
from synth.learn.metrics import compute_r2_score, sort_labels
from synth.learn.regressor import KNeighborsRegressor
from synth.runtime.progress import ProgressCallback, scale_progress


@dataclass(frozen=True)
class Evaluation:
    """A prediction for each row of `queries`. For cross-validation, `queries` is `train` and they are out-of-fold."""

    model: NeighborsEstimator
    train: Dataset
    queries: Dataset
    predictions: NDArray[Any]
    confidence: NDArray[np.float64]
    fold_ks: list[int]
    """The neighbor count k of each fold; empty without cross-validation."""
    grouping: RowGrouping | None = None

    @property
    def is_regression(self) -> bool:
        return isinstance(self.model, KNeighborsRegressor)

    @cached_property
    def scored_pairs(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The true labels and the predictions of the rows that have both."""
        true_labels = self.queries.labels
        if true_labels is None:
            return self.predictions[:0], self.predictions[:0]
        labeled_mask = ~np.isnan(true_labels) if self.is_regression else true_labels != ""
        return true_labels[labeled_mask], self.predictions[labeled_mask]

    @cached_property
    def confusion_counts(self) -> Counter[tuple[Any, Any]]:
        """The count of each (true, predicted) pair."""
        return Counter(zip(*(part.tolist() for part in self.scored_pairs), strict=True))

    @cached_property
    def class_sizes(self) -> Counter[Any]:
        """The number of training rows in each class."""
        assert self.train.labels is not None
        return Counter(self.train.labels.tolist())

    @cached_property
    def recall(self) -> dict[Any, float]:
        """The recall of each true class."""
        sizes = Counter(self.scored_pairs[0].tolist())
        return {name: self.confusion_counts[name, name] / sizes[name] for name in sort_labels(sizes)}

    @property
    def majority_class(self) -> Any:
        """The most frequent training label."""
        return self.class_sizes.most_common(1)[0][0]

    def find_low_recall_classes(self) -> list[Any]:
        """Return the classes with recall below 0.5 that have at least 2 training rows and are rare.

        A rare class has at most half as many training rows as the majority class.
        """
        max_rare_size = self.class_sizes[self.majority_class] / 2
        return [
            name for name, recall in self.recall.items() if recall < 0.5 and 1 < self.class_sizes[name] <= max_rare_size
        ]

    @cached_property
    def scores(self) -> dict[str, float]:
        """The regression or classification metrics by name, or {} if no query has a label."""
        true_labels, predictions = self.scored_pairs
        if not len(true_labels):
            return {}
        if self.is_regression:
            errors = np.abs(true_labels - predictions)
            rmse = float(np.sqrt(np.mean(errors**2)))
            return {
                "scored": len(true_labels),
                "r2": compute_r2_score(true_labels, predictions),
                "rmse": rmse,
                "mae": float(errors.mean()),
            }
        error_count = sum(count for (true, predicted), count in self.confusion_counts.items() if true != predicted)
        return {
            "scored": len(true_labels),
            "wrong": error_count,
            "accuracy": 1 - error_count / len(true_labels),
            "balanced_accuracy": sum(self.recall.values()) / len(self.recall),
            "baseline": float(np.mean(true_labels == self.majority_class)),
        }


def evaluate_model(
    model: NeighborsEstimator, train: Dataset, queries: Dataset | None, folds: int, progress: ProgressCallback
) -> Evaluation:
    """Fit `model` on `train` and predict `queries`. If `queries` is None, cross-validate with `folds` folds too."""
    assert train.labels is not None
    rows, labels, groups = train.rows, train.labels, train.groups
    if queries is None:
        result = cross_validate(
            model, rows, labels, folds=folds, groups=groups, progress=scale_progress(progress, 0, 0.95)
        )
        model.fit(rows, labels, groups)
        return Evaluation(model, train, train, result.predictions, result.confidence, result.ks, result.grouping)
    model.fit(rows, labels, groups)
    return Evaluation(model, train, queries, *model.predict_with_confidence(queries.rows, progress=progress), [])
