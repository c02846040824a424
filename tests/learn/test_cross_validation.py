"""Folds, grouping and the absence of leakage in cross-validation."""

import numpy as np
import pytest
from sklearn import model_selection, neighbors, pipeline, preprocessing

from synth import InputError
from synth.learn import KNeighborsClassifier, KNeighborsRegressor, cross_validate
from synth.learn.folds import get_train_indices, group_rows, make_folds

RNG = np.random.default_rng(1)
X = RNG.normal(size=(120, 3)) * [1, 10, 100]
Y = (X[:, 0] + RNG.normal(size=120) > 0).astype(int)
FOLDS = make_folds(Y, 5, seed=0)
SPLITS = [(get_train_indices(test_indices, len(Y)), test_indices) for test_indices in FOLDS]


def test_folds_partition_the_rows_and_are_stratified():
    assert sorted(np.concatenate(FOLDS)) == list(range(len(Y)))
    assert np.ptp([Y[fold].sum() for fold in FOLDS]) <= 1
    assert all(
        (fold == relabeled_fold).all() for fold, relabeled_fold in zip(FOLDS, make_folds(1 - Y, 5, seed=0), strict=True)
    )


def test_errors_by_k_match_a_grid_search_that_scales_in_each_fold():
    model = KNeighborsClassifier("auto", standardize=True).fit(X, Y)
    steps = pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("knn", neighbors.KNeighborsClassifier())])
    search = model_selection.GridSearchCV(steps, {"knn__n_neighbors": [1, 3, 9]}, cv=SPLITS).fit(X, Y)
    assert model.errors_[[0, 2, 8]] == pytest.approx(1 - search.cv_results_["mean_test_score"])
    assert model.errors_[model.n_neighbors_ - 1] == model.errors_.min()


@pytest.mark.parametrize("k", [3, "auto"])
def test_held_out_outlier_does_not_affect_other_predictions_in_its_fold(k):
    with_outlier, other_indices = X.copy(), FOLDS[0][1:]
    with_outlier[FOLDS[0][0]] = 1e6
    before, after = (cross_validate(KNeighborsClassifier(k, standardize=True), rows, Y) for rows in (X, with_outlier))
    assert (before.predictions[other_indices] == after.predictions[other_indices]).all()
    assert (before.confidence[other_indices] == after.confidence[other_indices]).all()


def test_k_is_chosen_separately_in_each_fold():
    result = cross_validate(KNeighborsClassifier("auto"), X, Y)
    for (train_indices, test_indices), k in zip(SPLITS, result.ks, strict=True):
        model = KNeighborsClassifier("auto").fit(X[train_indices], Y[train_indices])
        assert model.n_neighbors_ == k
        assert (model.predict(X[test_indices]) == result.predictions[test_indices]).all()
    assert result.score == np.mean(result.predictions == Y)


def test_feature_selection_does_not_inflate_the_score_on_noise():
    noise = np.random.default_rng(2).normal(size=(120, 1000))
    assert cross_validate(KNeighborsClassifier("auto", select=20), noise, Y).score < 0.65


def test_leave_one_out_holds_out_duplicates_together():
    result = cross_validate(KNeighborsRegressor(1), [[0], [0], [5]], [1, 2, 3], folds=3)
    assert result.predictions.tolist() == [3, 3, 1]


RANDOM_LABELS = np.random.default_rng(3).integers(2, size=120)


def test_duplicates_do_not_bias_the_score_or_the_choice_of_k():
    rows, labels = np.tile(X, (5, 1)), np.tile(RANDOM_LABELS, 5)
    assert cross_validate(KNeighborsClassifier(1), rows, labels).score < 0.65
    assert KNeighborsClassifier("auto").fit(rows, labels).errors_[0] > 0.35


def test_groups_prevent_leakage_between_near_duplicates():
    rows, labels = np.tile(X, (5, 1)) + RNG.normal(size=(600, 3)) / 100, np.tile(RANDOM_LABELS, 5)
    groups = [f"P{index % 120}" for index in range(600)]
    assert cross_validate(KNeighborsClassifier(1), rows, labels).score > 0.95
    assert cross_validate(KNeighborsClassifier("auto"), rows, labels, groups=groups).score < 0.65
    assert KNeighborsClassifier("auto").fit(rows, labels, groups).errors_[0] > 0.35
    for invalid_groups, message in (groups[1:], "each of the 600 rows"), ([0] * 600, "at least 2 groups"):
        with pytest.raises(InputError, match=message):
            cross_validate(KNeighborsClassifier(1), rows, labels, groups=invalid_groups)


def test_groups_with_a_common_row_are_in_one_fold():
    rows = X.copy()
    rows[10], rows[20] = rows[0], rows[11]
    groups = group_rows(rows, np.arange(120) // 5).groups
    folds = make_folds(Y, 5, 0, groups)
    assert sorted(np.concatenate(folds)) == list(range(120))
    assert any({*range(5), *range(10, 15), *range(20, 25)} <= set(fold) for fold in folds)


def test_chance_duplicates_are_not_grouped():
    binary_features = np.random.default_rng(4).integers(2, size=(400, 5))
    one_hot = np.stack([binary_features, 1 - binary_features], axis=2).reshape(400, -1)
    assert cross_validate(KNeighborsClassifier(1), one_hot, binary_features.sum(1) % 2).score > 0.99


def test_balanced_vote_improves_recall_of_a_rare_class():
    rows, rare_mask = np.random.default_rng(5).normal(size=(1000, 3)), np.arange(1000) % 20 == 0
    rows[rare_mask] += 1
    uniform, balanced = (
        cross_validate(KNeighborsClassifier("auto", weights=vote), rows, rare_mask).predictions
        for vote in ("uniform", "balanced")
    )
    assert uniform[rare_mask].mean() < 0.3 and balanced[rare_mask].mean() > 0.6 and balanced[~rare_mask].mean() < 0.3
    model = KNeighborsClassifier(3, weights="balanced").fit([[0], [1], [2], [8], [9]], list("aabaa"))
    assert model.predict_proba([[0]])[0] == pytest.approx([1 / 3, 2 / 3])


def test_k_larger_than_a_training_split_is_rejected():
    with pytest.raises(InputError, match="k is 100, but a fold leaves only 96 of 120"):
        cross_validate(KNeighborsClassifier(100), X, Y)
