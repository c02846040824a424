"""Cross-validation in which preprocessing and the choice of k are refitted on each training split."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.learn.estimator import NeighborsEstimator
from synth.learn.folds import RowGrouping, get_train_indices, group_rows, make_folds
from synth.learn.input_validation import encode_groups
from synth.learn.metrics import compute_r2_score
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress
from synth.runtime.validation import check_integer


@dataclass(frozen=True)
class CrossValidationResult:
    """Each row's held-out prediction, and the k that each fold used."""

    predictions: NDArray[Any]
    confidence: NDArray[np.float64]
    score: float
    """The accuracy or, for regression, R squared."""
    ks: list[int]
    """The neighbor count k of each fold."""
    grouping: RowGrouping


def cross_validate(
    model: NeighborsEstimator,
    X: ArrayLike,
    y: ArrayLike,
    *,
    folds: int = 5,
    groups: ArrayLike | None = None,
    progress: ProgressCallback = ignore_progress,
) -> CrossValidationResult:
    """Predict each row with a copy of `model` that is fitted on the other folds.

    With `n_neighbors="auto"`, k is chosen in each fold from its training rows (nested cross-validation). Duplicate rows
    are in the same fold, unless they are chance collisions of features with few distinct values. If the model has
    `shuffle=False`, the folds are contiguous.

    Parameters
    ----------
    model : KNeighborsClassifier or KNeighborsRegressor
    X : (n, features) array of numbers
    y : (n,) array of class labels or regression targets
    folds : int, default 5
        A value of n gives leave-one-out or leave-one-group-out cross-validation.
    groups : (n,) array, optional
        Rows with the same value, such as a patient's ID, are in the same fold.

    Returns
    -------
    CrossValidationResult
        `score`; `predictions` and `confidence`, both (n,); and each fold's k as `ks`.

    Examples
    --------
    >>> from synth.learn import KNeighborsClassifier
    >>> cross_validate(KNeighborsClassifier(1), [[0], [1], [8], [9]], ["a", "a", "b", "b"], folds=2).score
    1.0
    """
    model = copy.copy(model)
    rows, targets = model._validate_training_data(X, y)
    if len(rows) < 2:
        raise InputError("cross-validation requires at least 2 rows, got 1")
    grouping = group_rows(rows, encode_groups(groups, len(rows)))
    test_folds = make_folds(
        targets, check_integer(folds, "folds", min_value=2), model.seed, grouping.groups, model.shuffle
    )
    if len(test_folds) < 2:
        raise InputError("cross-validation requires at least 2 groups, got 1")
    min_train_count = len(rows) - max(map(len, test_folds))
    if model.n_neighbors != "auto" and int(model.n_neighbors) > min_train_count:
        raise InputError(
            f"k is {model.n_neighbors}, but a fold leaves only {min_train_count} of {len(rows)} rows for training"
        )
    predictions, confidence, ks = np.empty_like(targets), np.empty(len(rows)), []
    for fold_index, test_indices in enumerate(test_folds):
        train_indices = get_train_indices(test_indices, len(rows))
        model._fit(
            rows.take(train_indices, axis=0),
            targets[train_indices],
            None if grouping.groups is None else grouping.groups[train_indices],
        )
        fold_progress = scale_progress(progress, fold_index / len(test_folds), (fold_index + 1) / len(test_folds))
        predictions[test_indices], confidence[test_indices] = model._predict(
            rows.take(test_indices, axis=0), fold_progress
        )
        ks.append(model.n_neighbors_)
    score = (
        compute_r2_score(targets, predictions) if targets.dtype.kind == "f" else float(np.mean(predictions == targets))
    )
    return CrossValidationResult(model._decode_targets(predictions), confidence, score, ks, grouping)
