"""The figure of `classify --plot`: the data, the error against k, and the prediction errors."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from synth.learn.evaluation import Evaluation
from synth.learn.metrics import build_confusion_matrix, sort_labels
from synth.learn.plots import drawing, style
from synth.learn.preprocessing import compute_principal_axes

_MAX_CLASS_COUNT = 40  # with more, the colors and the confusion matrix are unreadable
_MAX_QUERY_COUNT = 150  # more would hide the training points
_MAX_LEGEND_ROWS = 20


def save_overview(evaluation: Evaluation, headline: str, subtitle: str, path: Path, *, replace: bool) -> Path:
    """Draw the panels that apply to `evaluation`, save the figure, and return the path written.

    If `replace` is False and `path` exists, the name gets a numeric suffix.
    """
    panel_drawers: list[Callable[[Axes], None]] = [partial(_draw_feature_space, evaluation)]
    if (errors := evaluation.model.errors_) is not None:
        errors = np.sqrt(errors) if evaluation.is_regression else errors
        panel_drawers.append(
            partial(drawing.draw_error_curve, errors=errors, is_error_rate=not evaluation.is_regression)
        )
    if evaluation.is_regression and evaluation.scores:
        panel_drawers.append(partial(_draw_predicted_vs_true, evaluation))
    elif 0 < len({name for pair in evaluation.confusion_counts for name in pair}) <= _MAX_CLASS_COUNT:
        classes, counts = build_confusion_matrix(evaluation.confusion_counts)
        panel_drawers.append(
            partial(drawing.draw_confusion_matrix, classes=classes, counts=counts, title="Confusion matrix")
        )
    with style.use_plot_style():
        widths = [1.35] + [1.0] * (len(panel_drawers) - 1)
        size = (5.0, 4.5) if len(panel_drawers) > 1 else (8.5, 6.0)
        figure, panels = style.create_figure(1, len(panel_drawers), headline, subtitle, size, width_ratios=widths)
        for axes, draw in zip(panels, panel_drawers, strict=True):
            draw(axes)
        return style.save_figure(figure, path, replace=replace)


def _make_projection(
    evaluation: Evaluation, sample: NDArray[Any]
) -> tuple[Callable[[NDArray[Any]], NDArray[Any]], list[str]]:
    """Return a function that projects rows to 2-D, and the axis labels.

    Two named features are used as they are. Otherwise the projection is a PCA of the preprocessed `sample` rows.
    """
    preprocessor, names = evaluation.model.preprocessing_, evaluation.train.feature_names
    if sample.shape[1] == 2 and names:
        return np.asarray, names
    points = preprocessor(sample)
    if min(points.shape) < 2:
        return lambda rows: np.column_stack([preprocessor(rows)[:, 0], np.zeros(len(rows))]), ["the only feature", ""]
    axes, center = compute_principal_axes(points, 2), points.mean(axis=0)
    axis_labels = ["first principal component", "second principal component"]
    return lambda rows: (preprocessor(rows) - center) @ axes, axis_labels


def _draw_feature_space(evaluation: Evaluation, axes: Axes) -> None:
    """Plot the training rows and queries in 2-D, with decision regions if a table has exactly two features."""
    train, sample_indices = evaluation.train, drawing.sample_plot_indices(len(evaluation.train.rows))
    assert train.labels is not None
    impute = evaluation.model.preprocessing_.impute
    rows, labels = impute(train.rows[sample_indices]), train.labels[sample_indices]
    query_indices = np.arange(0 if evaluation.queries is train else len(evaluation.queries.rows))
    query_indices = query_indices[:: len(query_indices) // _MAX_QUERY_COUNT + 1]
    queries, predictions = impute(evaluation.queries.rows[query_indices]), evaluation.predictions[query_indices]
    if rows.shape[1] == 1:
        _draw_single_feature(evaluation, axes, rows[:, 0], labels, queries[:, 0], predictions)
        return
    project, names = _make_projection(evaluation, rows)
    points, query_points = project(rows), project(queries)
    drawing.set_axis_limits(axes, np.concatenate([points, query_points]))
    title = "Training data" if len(rows) == len(train.rows) else f"{len(rows):,} of the training rows"
    axes.set(title=title, xlabel=names[0], ylabel=names[1])
    classes = [] if evaluation.is_regression else sort_labels(set(labels) | set(predictions))
    if evaluation.is_regression:
        scatter = axes.scatter(points[:, 0], points[:, 1], 22, labels, edgecolors="white", linewidths=0.3)
        axes.figure.colorbar(scatter, ax=axes, label=train.label_name)
    elif len(classes) > _MAX_CLASS_COUNT:
        axes.scatter(points[:, 0], points[:, 1], 12, style.BLUE, linewidths=0)
    else:
        palette = drawing.make_palette(classes)
        if names is train.feature_names:
            drawing.draw_decision_regions(axes, drawing.evaluate_on_grid(axes, evaluation.model.predict), palette)
        drawing.draw_points(axes, points, labels, palette)
    if len(query_points):
        size = float(np.clip(1500 / len(query_points), 4, 80))
        axes.scatter(
            query_points[:, 0],
            query_points[:, 1],
            size,
            style.TEXT_COLOR,
            marker="x",
            linewidths=size**0.5 / 5,
            label="query",
            zorder=4,
        )
    if entries := axes.collections if classes and len(classes) <= _MAX_CLASS_COUNT else axes.collections[1:]:
        texts = [str(entry.get_label())[:20] for entry in entries]
        columns = 1 + len(texts) // _MAX_LEGEND_ROWS
        legend_position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if classes else {}
        axes.legend(entries, texts, ncols=columns, markerscale=1 if len(points) < 200 else 2, **legend_position)


def _draw_single_feature(
    evaluation: Evaluation, axes: Axes, x: Any, labels: Any, queries: Any, predictions: Any
) -> None:
    """Plot the training `labels` at `x`, the prediction curve, and the `predictions` at `queries`, for one feature."""
    grid = np.linspace(min(x.min(), queries.min(initial=np.inf)), max(x.max(), queries.max(initial=-np.inf)), 500)
    axes.scatter(x, labels.tolist(), 22, style.BLUE, alpha=0.6, linewidths=0, label="training row")
    axes.plot(grid, evaluation.model.predict(grid[:, None]).tolist(), color=style.ORANGE, label="prediction")
    if len(queries):
        axes.scatter(queries, predictions.tolist(), 60, style.TEXT_COLOR, marker="x", label="query", zorder=4)
    axes.set(title="Training data", xlabel="".join(evaluation.train.feature_names), ylabel=evaluation.train.label_name)
    axes.legend()


def _draw_predicted_vs_true(evaluation: Evaluation, axes: Axes) -> None:
    """Plot the predicted against the true regression targets."""
    true_targets, predictions = (part[drawing.sample_plot_indices(len(part))] for part in evaluation.scored_pairs)
    axes.axline((true_targets[0], true_targets[0]), slope=1, color=style.MUTED_COLOR, linewidth=1, linestyle="--")
    axes.scatter(true_targets, predictions, 22, style.BLUE, alpha=0.6, linewidths=0)
    axes.set(title="Predicted against true", xlabel=f"true {evaluation.train.label_name}", ylabel="predicted")
