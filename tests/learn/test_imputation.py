"""k-NN imputation of missing values."""

import numpy as np
import pytest
from sklearn.impute import KNNImputer

from synth import InputError
from synth.learn import KNeighborsClassifier, cross_validate
from synth.learn.folds import make_folds
from synth.learn.imputation import Imputer


def make_correlated_rows(column_count, missing_fraction):
    """Return rows of rank 2 plus noise, and a copy with `missing_fraction` of the values set to NaN."""
    rng = np.random.default_rng(column_count)
    complete = (
        rng.normal(size=(500, 2)) @ rng.normal(size=(2, column_count)) + rng.normal(size=(500, column_count)) / 20
    )
    return complete, np.where(rng.random(complete.shape) < missing_fraction, np.nan, complete)


def test_single_missing_values_match_scikit_learn():
    complete, _ = make_correlated_rows(4, 0)
    incomplete = complete[:40] + 0.01
    incomplete[np.arange(40), np.arange(40) % 4] = np.nan
    assert Imputer(complete, np.zeros(4, bool))(incomplete) == pytest.approx(
        KNNImputer().fit(complete).transform(incomplete)
    )


@pytest.mark.parametrize("column_count", [6, 40])
def test_imputation_beats_the_mean_at_any_scale_and_is_batch_independent(column_count):
    complete, incomplete = make_correlated_rows(column_count, 0.1)
    scales, missing_mask = 10.0 ** np.arange(-column_count, column_count, 2), np.isnan(incomplete)
    imputer = Imputer(incomplete * scales, np.ones(column_count, bool))
    imputed = imputer(incomplete * scales)
    assert (imputed[~missing_mask] == (incomplete * scales)[~missing_mask]).all()
    assert np.square(imputed / scales - complete)[missing_mask].mean() < 0.2 * np.square(complete)[missing_mask].mean()
    np.testing.assert_array_equal(imputer(incomplete[7:20] * scales), imputed[7:20])


def test_all_missing_row_or_column_is_imputed():
    rows = np.array([[1, np.nan, 7], [3, np.nan, 7], [np.nan] * 3])
    assert Imputer(rows, np.ones(3, bool))(rows).tolist() == [[1, 0, 7], [3, 0, 7], [2, 0, 7]]


def test_held_out_rows_do_not_affect_imputation():
    complete, incomplete = make_correlated_rows(4, 0.15)
    labels = (complete[:, 0] > 0).astype(int)
    with_outlier, (outlier_index, *other_indices) = incomplete.copy(), make_folds(labels, 5, 0)[0]
    with_outlier[outlier_index] = 1e6
    model = KNeighborsClassifier(standardize=True, impute=True, weights="distance")
    before, after = (cross_validate(model, rows, labels) for rows in (incomplete, with_outlier))
    assert not before.grouping.duplicate_count and before.score > 0.9
    assert (before.confidence[other_indices] == after.confidence[other_indices]).all()


def test_nan_requires_impute_and_infinity_is_rejected():
    with pytest.raises(InputError, match="NaN at row 1, column 0; `impute=True`"):
        KNeighborsClassifier(1).fit([[0], [np.nan]], [0, 1])
    with pytest.raises(InputError, match="infinity at row 1"):
        KNeighborsClassifier(1, impute=True).fit([[np.nan], [np.inf]], [0, 1])
