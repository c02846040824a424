"""Formatting of the results of `synth classify` as text, table columns or JSON."""

import json
import math
import textwrap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.commands.terminal import print_result, substitute_flags
from synth.learn.estimator import Explanation
from synth.learn.evaluation import Evaluation
from synth.learn.formatting import format_count, format_list
from synth.learn.metrics import build_confusion_matrix, find_top_errors

type Columns = list[tuple[str, NDArray[Any]]]

_MAX_MATRIX_CLASSES = 26  # with more, the most frequent errors are listed instead
_MAX_LISTED_ERRORS = 10


def format_headline(evaluation: Evaluation) -> str:
    """Return one line with the score or, for unlabeled queries, the number of predictions."""
    scores = evaluation.scores
    if not scores:
        count = _format_sample_count(len(evaluation.predictions), evaluation)
        return f"Predicted {evaluation.train.label_name} for {count}"
    prefix = "Cross-validated" if evaluation.fold_ks else "The query's"
    if evaluation.is_regression:
        return f"{prefix} R²: {scores['r2']:.3f} (MAE {scores['mae']:.4g}, RMSE {scores['rmse']:.4g})"
    return f"{prefix} accuracy: {scores['accuracy']:.2%} ({scores['wrong']:,} of {scores['scored']:,} wrong)"


def _format_sample_count(count: int, evaluation: Evaluation) -> str:
    """Format `count` with its unit, as in "3 rows" or "1 image"."""
    return format_count(count, "row" if evaluation.train.feature_names else "image")


def format_method_summary(evaluation: Evaluation) -> str:
    """Describe the training data, the preprocessing, the metric and k in one paragraph."""
    model, train, preprocessor = evaluation.model, evaluation.train, evaluation.model.preprocessing_
    if not train.feature_names:
        features = f"{'x'.join(map(str, train.image_shape[1::-1]))} pixels" if train.image_shape else "GIST descriptors"
        features += "" if preprocessor.selected_indices is None else f", {len(preprocessor.selected_indices)} selected"
    else:
        names = np.array(train.feature_names)
        features = format_list(
            (names if preprocessor.selected_indices is None else names[preprocessor.selected_indices]).tolist(), 8
        )
        features = f"columns {features}" if names[0].isdecimal() else features
    steps = ["standardized"] * (preprocessor.scale is not None)
    steps += [] if preprocessor.pca_axes is None else [f"on {preprocessor.pca_axes.shape[1]} principal components"]
    steps += [f"{model.metric} distance"]
    steps += [] if model.kept_ is None else [f"condensed to {len(model.kept_):,}"]
    k_origin = "" if model.errors_ is None else ", chosen by cross-validation"
    label = f"column {train.label_name}" if train.label_name.isdecimal() else train.label_name
    sample_count = _format_sample_count(len(train.rows), evaluation)
    text = f"Trained on {sample_count} to predict {label} from {features} ({', '.join(steps)})."
    return f"{text} k = {model.n_neighbors_}{k_origin}."


def collect_warnings(evaluation: Evaluation) -> list[str]:
    """Return the warnings that affect how the score is to be read: duplicate rows, and rare classes with low recall."""
    warnings, grouping = [], evaluation.grouping
    if grouping and grouping.duplicate_count:
        count = _format_sample_count(grouping.duplicate_count, evaluation)
        message = f"The features of {count} repeat those of an earlier one"
        if grouping.has_grouped_duplicates:
            warnings.append(f"{message}. Duplicates were held out together, to prevent leakage.")
        else:
            warnings.append(
                f"{message}. The features have so few value combinations that duplicates occur by chance, "
                "so they were not grouped."
            )
    if (
        not evaluation.is_regression
        and evaluation.model.weights != "balanced"
        and (low_recall_classes := evaluation.find_low_recall_classes())
    ):
        names = format_list([f"{name!r} ({evaluation.recall[name]:.0%} recall)" for name in low_recall_classes], 4)
        warnings.append(f"Rare classes have low recall: {names}. --vote balanced gives each class the same weight.")
    return warnings


def print_report(evaluation: Evaluation, explanations: list[Explanation], *, with_predictions: bool) -> None:
    """Print the method, the predictions or their explanations, the scores and the confusion matrix."""
    print_result(format_method_summary(evaluation))
    if explanations:
        _print_explanations(evaluation, explanations)
    elif with_predictions:
        print_result("\n" + _format_table(build_prediction_columns(evaluation, [])))
    if not evaluation.scores:
        return
    print_result(f"\n{format_headline(evaluation)}")
    if evaluation.fold_ks and evaluation.model.errors_ is not None:
        folds, ks = len(evaluation.fold_ks), format_list([str(k) for k in evaluation.fold_ks])
        print_result(f"Each of the {folds} folds chose k ({ks}) from its training rows only.")
    if not evaluation.is_regression:
        print_result(
            f"Always predicting {evaluation.majority_class!r}, the majority class, would score "
            f"{evaluation.scores['baseline']:.2%}.\n"
            "The balanced accuracy, which is the mean recall of the classes, is "
            f"{evaluation.scores['balanced_accuracy']:.2%}."
        )
        print_result(f"\n{_format_confusion(evaluation)}")


def _format_confusion(evaluation: Evaluation) -> str:
    """Format the confusion matrix or, for many classes, its largest errors; and the recall of each class."""
    pair_counts = evaluation.confusion_counts
    recall = {name: f"{fraction:.0%}" for name, fraction in evaluation.recall.items()}
    if len({name for pair in pair_counts for name in pair}) <= _MAX_MATRIX_CLASSES:
        classes, counts = build_confusion_matrix(pair_counts)
        names, recall_column = np.array(classes, object), np.array([recall.get(name, "") for name in classes])
        return _format_table(
            [("true \\ predicted", names), *zip(classes, counts.T, strict=True), ("recall", recall_column)]
        )
    top_errors = find_top_errors(pair_counts, _MAX_LISTED_ERRORS)
    lines = [f"{true} predicted as {predicted}: {count:,}" for true, predicted, count in top_errors]
    return "\n".join([*lines, textwrap.fill("Recall: " + ", ".join(map(" ".join, recall.items())), 100)])


def _format_table(columns: Columns, indent: str = "") -> str:
    """Format `columns` as a table, with text left-aligned and numbers right-aligned."""
    padded = []
    for name, column in columns:
        cells = [name, *map(str, column.tolist())]
        width, pad = max(map(len, cells)), str.ljust if column.dtype == object else str.rjust
        padded.append([pad(cell, width) for cell in cells])
    return "\n".join(indent + "  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _format_numbers(values: NDArray[Any], format_spec: str) -> NDArray[Any]:
    """Format numbers with `format_spec`, once per distinct value, and NaN as "". Return text unchanged."""
    if values.dtype == object:
        return values
    distinct, codes = np.unique(values, return_inverse=True)
    return np.array(["" if value != value else format(value, format_spec) for value in distinct.tolist()], str)[codes]


def build_prediction_columns(evaluation: Evaluation, explanations: list[Explanation]) -> Columns:
    """Return the output table's columns: IDs, true labels, predictions, confidence and any explanations."""
    columns = evaluation.queries.get_id_columns()
    if evaluation.queries.labels is not None:
        columns.append((evaluation.train.label_name, _format_numbers(evaluation.queries.labels, ".15g")))
    columns += [
        ("prediction", _format_numbers(evaluation.predictions, ".10g")),
        ("spread", _format_numbers(evaluation.confidence, ".4g"))
        if evaluation.is_regression
        else ("confidence", _format_numbers(evaluation.confidence.round(3), ".3f")),
    ]
    if explanations:
        ids = evaluation.train.get_id_columns()[0][1]
        cells = {
            "neighbors": [ids[explanation.rows] for explanation in explanations],
            "neighbor_labels": [_format_numbers(explanation.labels, ".15g") for explanation in explanations],
            "distances": [_format_numbers(explanation.distances, ".4g") for explanation in explanations],
            "votes": [_format_numbers(explanation.shares, ".3f") for explanation in explanations],
        }
        columns += [
            (name, np.array([" | ".join(map(str, row)) for row in rows], object)) for name, rows in cells.items()
        ]
    unique_names: list[str] = []
    for name, _ in columns:  # the query may already have a column named "row" or "prediction"
        unique_names.append(name if name not in unique_names else f"{name}_{len(unique_names) + 1}")
    return [(name, column) for name, (_, column) in zip(unique_names, columns, strict=True)]


def _print_explanations(evaluation: Evaluation, explanations: list[Explanation]) -> None:
    """Print each query's prediction and a table of its neighbors' IDs, labels, distances and vote weights."""
    query_id_name, query_ids = evaluation.queries.get_id_columns()[0]
    id_name, ids = evaluation.train.get_id_columns()[0]
    for row_id, explanation in zip(query_ids, explanations, strict=True):
        votes = ", ".join(f"{label} {fraction:.0%}" for label, fraction in explanation.votes.items())
        prediction_text = (
            f"{explanation.prediction:.10g}"
            if evaluation.is_regression
            else f"{explanation.prediction} (votes: {votes})"
        )
        columns = [
            (f"nearest {id_name}", ids[explanation.rows]),
            (evaluation.train.label_name, _format_numbers(explanation.labels, ".15g")),
            ("distance", _format_numbers(explanation.distances, "#.4g")),
            ("vote", _format_numbers(explanation.shares, ".0%")),
        ]
        print_result(f"\n{query_id_name} {row_id}: {prediction_text}\n{_format_table(columns, '  ')}")


def _to_json_number(number: float) -> float | None:
    """Return `number`, or None if it is not finite, which JSON cannot represent."""
    return number if math.isfinite(number) else None


def format_json_report(evaluation: Evaluation, explanations: list[Explanation]) -> str:
    """Return the model summary, scores, warnings, predictions and explanations as one JSON object."""
    model, train, queries = evaluation.model, evaluation.train, evaluation.queries
    result: dict[str, Any] = {"version": 1, "label": train.label_name, "features": train.feature_names}
    result |= {"examples": len(train.rows), "metric": model.metric, "k": model.n_neighbors_}
    result |= {name: _to_json_number(score) for name, score in evaluation.scores.items()}
    warnings = train.notes + ([] if queries is train else queries.notes) + collect_warnings(evaluation)
    result["notes"] = [substitute_flags(warning) for warning in warnings]
    if evaluation.fold_ks:
        result["fold_ks"] = evaluation.fold_ks
    if not evaluation.is_regression and evaluation.confusion_counts:
        matrix: dict[str, dict[str, int]] = {name: {} for name in evaluation.recall}
        for (true, predicted), count in evaluation.confusion_counts.most_common():
            matrix[true][predicted] = count
        result |= {"confusion": matrix, "recall": evaluation.recall, "commonest": evaluation.majority_class}
    if queries is not train:
        id_name, ids = queries.get_id_columns()[0]
        confidence_key = "spread" if evaluation.is_regression else "confidence"
        rows = zip(ids.tolist(), evaluation.predictions.tolist(), evaluation.confidence.round(12).tolist(), strict=True)
        result["predictions"] = [
            {id_name: row_id, "prediction": prediction, confidence_key: value} for row_id, prediction, value in rows
        ]
    if explanations:
        id_name, ids = train.get_id_columns()[0]
        for record, explanation in zip(result["predictions"], explanations, strict=True):
            parts = zip(
                ids[explanation.rows].tolist(),
                explanation.labels.tolist(),
                map(_to_json_number, explanation.distances.tolist()),
                explanation.shares.tolist(),
                strict=True,
            )
            record["neighbors"] = [
                dict(zip((id_name, "label", "distance", "vote"), part, strict=True)) for part in parts
            ]
            record |= {} if evaluation.is_regression else {"votes": explanation.votes}
    return json.dumps(result)
