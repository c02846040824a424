"""Evaluation metrics: the confusion matrix and R squared."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from synth.runtime.types import Float64Array, IndexArray


def build_confusion_matrix(pair_counts: Counter[tuple[Any, Any]]) -> tuple[list[Any], IndexArray]:
    """Return the sorted classes and the [true, predicted] count matrix, given counts of (true, predicted) pairs."""
    classes = sort_labels({name for pair in pair_counts for name in pair})
    return classes, np.array([[pair_counts[true, predicted] for predicted in classes] for true in classes])


def find_top_errors(pair_counts: Counter[tuple[Any, Any]], max_count: int) -> list[tuple[Any, Any, int]]:
    """Return (true, predicted, count) for up to `max_count` of the most frequent errors."""
    return [(true, predicted, count) for (true, predicted), count in pair_counts.most_common() if true != predicted][
        :max_count
    ]


def sort_labels(classes: Iterable[Any]) -> list[Any]:
    """Sort labels in natural order: 2 before 10, and apple before Banana."""
    return sorted(classes, key=lambda name: (len(text := str(name)) * text.isdecimal(), text.casefold(), text))


def compute_r2_score(true_targets: Float64Array, predictions: Float64Array, weights: Any = None) -> float:
    """Return the weighted R squared. For constant targets, return 1 if the predictions are exact, else 0."""
    error = np.average(np.square(true_targets - predictions), weights=weights)
    variance = np.average(np.square(true_targets - np.average(true_targets, weights=weights)), weights=weights)
    return float(1 - error / variance) if variance else float(error == 0)
