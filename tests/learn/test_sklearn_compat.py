"""Compatibility of the estimators with scikit-learn's tools."""

import numpy as np
import pytest
import sklearn
from sklearn import base, datasets, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

from synth.learn import KNeighborsClassifier, KNeighborsRegressor

X, Y = datasets.load_iris(return_X_y=True)  # sorted by class, so folds that are not stratified score 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        KNeighborsRegressor(),
        KNeighborsClassifier("auto", weights="distance", standardize=True, impute=True),
    ],
    ids=repr,
)
def test_estimator_checks_pass(model):
    assert all(result["status"] in ("passed", "skipped") for result in check_estimator(model) or [])


def test_estimator_type_is_recognized():
    assert base.is_classifier(KNeighborsClassifier()) and base.is_regressor(KNeighborsRegressor())
    assert model_selection.cross_val_score(KNeighborsClassifier(), X, Y, cv=3).mean() > 0.9


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
def test_pipelines_and_searches(estimator_class, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        steps = pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("knn", estimator_class())])
        assert steps.fit(X, Y).score(X, Y) > 0.9
        folds = model_selection.KFold(3, shuffle=True, random_state=0)
        assert model_selection.GridSearchCV(steps, {"knn__n_neighbors": [1, 5]}, cv=folds).fit(X, Y).best_score_ > 0.85


def test_metadata_is_routed_as_requested():
    groups, error_mask = np.arange(150) % 10, KNeighborsClassifier().fit(X, Y).predict(X) != Y
    with sklearn.config_context(enable_metadata_routing=True):
        model = base.clone(KNeighborsClassifier().set_score_request(sample_weight=True))
        assert pipeline.make_pipeline(model).fit(X, Y).score(X, Y, sample_weight=error_mask) == 0
        folds = model_selection.GroupKFold(2)
        assert model_selection.cross_val_score(model, X, Y, cv=folds, params={"groups": groups}).mean() > 0.9
        tuned = pipeline.make_pipeline(KNeighborsClassifier("auto").set_fit_request(groups=True))
        assert tuned.fit(X, Y, groups=Y)[-1].errors_.min() == 1
