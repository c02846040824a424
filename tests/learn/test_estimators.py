"""The k-NN classifier and regressor, compared with scikit-learn and with published results."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn import decomposition, feature_selection, neighbors, pipeline, preprocessing

from synth import InputError
from synth.learn import KNeighborsClassifier, KNeighborsRegressor, condense, read_examples

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)) * [1, 2, 3, 4, 5, 6]
QUERIES = RNG.normal(size=(80, 6)) * 3
TARGETS = X[:, 0] * 3 + X[:, 1] + RNG.normal(size=300)
CLASSES = np.where(TARGETS > 0, "high", "low")


def test_scikit_learn_is_not_imported():
    code = "import sys, synth.learn as l; l.KNeighborsRegressor(1).fit([[0]], [1]); print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, []),
        ({"standardize": True}, [preprocessing.StandardScaler()]),
        ({"n_components": 3}, [decomposition.PCA(3)]),
        ({"standardize": True, "n_components": 0.6}, [preprocessing.StandardScaler(), decomposition.PCA(0.6)]),
        ({"select": 3}, [feature_selection.SelectKBest(k=3)]),
        ({"feature_weights": np.arange(6)}, [preprocessing.FunctionTransformer(lambda rows: rows * np.arange(6))]),
    ],
)
def test_classifier_agrees_with_scikit_learn(weights, options, steps):
    model = KNeighborsClassifier(7, weights=weights, **options).fit(X, CLASSES)
    reference = pipeline.make_pipeline(*steps, neighbors.KNeighborsClassifier(7, weights=weights)).fit(X, CLASSES)
    assert (model.predict(QUERIES) == reference.predict(QUERIES)).all()
    assert model.predict_proba(QUERIES) == pytest.approx(reference.predict_proba(QUERIES))
    assert model.predict_with_confidence(QUERIES)[1] == pytest.approx(reference.predict_proba(QUERIES).max(axis=1))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_regressor_agrees_with_scikit_learn(weights):
    model = KNeighborsRegressor(4, weights=weights, metric="manhattan", select=2).fit(X[:200], TARGETS[:200])
    selection = feature_selection.SelectKBest(feature_selection.f_regression, k=2)
    reference = pipeline.make_pipeline(selection, neighbors.KNeighborsRegressor(4, weights=weights, p=1))
    reference.fit(X[:200], TARGETS[:200])
    assert model.predict(QUERIES) == pytest.approx(reference.predict(QUERIES))
    assert model.score(X[200:], TARGETS[200:]) == pytest.approx(reference.score(X[200:], TARGETS[200:]))


@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
def test_predict_for_each_k_matches_separate_fits(estimator_class):
    y = np.round(TARGETS / 3)
    predictions = estimator_class().fit(X, y).predict_for_each_k(QUERIES, 9)
    assert all((predictions[:, k - 1] == estimator_class(k).fit(X, y).predict(QUERIES)).all() for k in range(1, 10))


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_tied_vote_goes_to_the_nearer_row(labels):
    model = KNeighborsClassifier(2).fit([[0], [3]], labels)
    assert model.predict([[1], [2]]).tolist() == labels
    assert model.classes_[model.predict_proba([[1], [2]]).argmax(axis=1)].tolist() == labels


def test_tied_distance_goes_to_the_lower_row():
    assert KNeighborsClassifier(1).fit([[-1], [1]], ["z", "a"]).predict([[0]]) == "z"


def test_exact_match_gets_all_the_distance_weight():
    model = KNeighborsClassifier(3, weights="distance").fit([[0], [1], [1]], ["a", "b", "b"])
    assert model.predict_proba([[0]]).tolist() == [[1, 0]]


def test_error_messages_name_the_values_and_position():
    with pytest.raises(InputError, match="k is 5, but there are only 2 training rows"):
        KNeighborsClassifier(5).fit([[0], [1]], ["a", "b"]).predict([[0]])
    with pytest.raises(InputError, match="NaN at row 1, column 0"):
        KNeighborsClassifier(1).fit([[0], [np.nan]], ["a", "b"])
    with pytest.raises(InputError, match="no label at row 1"):
        KNeighborsClassifier(1).fit([[0], [1]], ["a", None])


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 2.5},
        {"weights": "x"},
        {"select": 7},
        {"n_components": 7},
        {"feature_weights": [1]},
        {"feature_weights": -1},
        {"metric": "x"},
    ],
    ids=str,
)
def test_invalid_parameter_is_rejected_by_fit(options):
    with pytest.raises(InputError):
        KNeighborsClassifier(**options).fit(X, CLASSES)


def test_reordered_feature_names_are_rejected():
    class Frame(list):
        columns = ("x", "y")

    model, swapped = KNeighborsClassifier(1).fit(Frame([[0, 1]]), ["a"]), Frame([[1, 0]])
    swapped.columns = ("y", "x")
    with pytest.raises(InputError, match="in that order"):
        model.predict(swapped)


@pytest.mark.parametrize("condensed", [False, True])
def test_mahalanobis_with_a_dependent_column(condensed):
    rows = np.column_stack([X[:, :2], X[:, 0] + X[:, 1]])
    model = KNeighborsClassifier(1, metric="mahalanobis", standardize=True, condense=condensed).fit(rows, CLASSES)
    assert np.isfinite(model.kneighbors(QUERIES[:, :3])[0]).all()
    assert model.score(rows, CLASSES) == 1


@pytest.mark.parametrize("factor", [1e-15, 1e-200, 1e200])
def test_standardizing_ignores_a_constant_column_and_keeps_a_tiny_one(factor):
    def rescale_and_append_constant(rows, constant):
        return np.column_stack([rows * [factor, 1, 1, 1, 1, 1], np.full(len(rows), constant)])

    expected = KNeighborsClassifier(standardize=True).fit(X, CLASSES).kneighbors(QUERIES)
    actual = (
        KNeighborsClassifier(standardize=True)
        .fit(rescale_and_append_constant(X, 14.62), CLASSES)
        .kneighbors(rescale_and_append_constant(QUERIES, 99))
    )
    assert (expected[1] == actual[1]).all()
    assert expected[0] == pytest.approx(actual[0])


def test_kneighbors_without_queries_excludes_each_row_by_index():
    distances, rows = KNeighborsClassifier(1).fit([[0], [0], [5]], ["a", "b", "c"]).kneighbors()
    assert (distances.ravel().tolist(), rows.ravel().tolist()) == ([0, 0, 5], [1, 0, 0])


def test_explanation_lists_neighbors_and_votes():
    (explanation,) = KNeighborsClassifier(3, weights="distance").fit([[9], [4], [1], [2]], list("abab")).explain([[0]])
    assert (explanation.prediction, explanation.rows.tolist(), explanation.distances.tolist()) == (
        "a",
        [2, 3, 1],
        [1, 2, 4],
    )
    assert explanation.labels.tolist() == ["a", "b", "b"]
    assert explanation.votes == pytest.approx({"a": 4 / 7, "b": 3 / 7})


def test_condensing_matches_sequential_harts_rule(monkeypatch):
    monkeypatch.setattr("synth.learn.condensing._ROWS_PER_BLOCK", 64)
    points = X[:, :2].round()  # with distance ties, and duplicates with conflicting labels
    order = np.random.default_rng(3).permutation(len(points))
    prototypes, previous_count = [order[0]], 0
    while previous_count < len(prototypes):
        previous_count = len(prototypes)
        for row in order:
            nearest = min(prototypes, key=lambda other, row=row: (np.square(points[other] - points[row]).sum(), other))
            if row not in prototypes and CLASSES[nearest] != CLASSES[row]:
                prototypes.append(row)
    assert condense(points, CLASSES, seed=3).tolist() == sorted(prototypes)


def test_condensed_model_is_consistent_and_returns_original_indices():
    model = KNeighborsClassifier(1, condense=True).fit(X[:, :2], CLASSES)
    assert model.score(X[:, :2], CLASSES) == 1
    assert len(model.kept_) < len(X) / 2
    assert (model.kneighbors(X[model.kept_, :2])[1][:, 0] == model.kept_).all()


@pytest.mark.parametrize(
    ("train", "test", "expected_error_count"),
    [("zip.train.gz", "zip.test.gz", 113), ("train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz", 309)],
)
def test_published_errors_on_raw_pixels(shared_data, train, test, expected_error_count):
    train_set, test_set = read_examples(shared_data / "digits" / train, shared_data / "digits" / test)
    assert (
        KNeighborsClassifier(1).fit(train_set.rows, train_set.labels).predict(test_set.rows) != test_set.labels
    ).sum() == expected_error_count
