"""Demo on fruit sizes: the vote, decision regions, Voronoi cells and feature scaling."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from numpy.typing import NDArray

from synth.commands.demos.presenter import DemoPresenter
from synth.commands.terminal import print_warning
from synth.learn import KNeighborsClassifier, cross_validate, read_examples
from synth.learn.datasets.file_contents import Format, read_decompressed_bytes
from synth.learn.datasets.tables.table import Table
from synth.learn.formatting import format_count, format_list
from synth.learn.metrics import sort_labels
from synth.learn.plots import drawing, style
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.runtime.errors import InputError

_COLORS = {"apple": style.GREEN, "lemon": "#c9b400", "mandarin": "#8a4fb5", "orange": "#e4600f"}
_K_VALUES = (1, 5, 15)
_WIDTH_SCALE = 100
_MIN_ASPECT_RATIO = 0.8  # shorter axis of a panel, relative to the longer one
_MAX_FOLD_COUNT = 100  # leave-one-out up to this many fruits


@dataclass(frozen=True)
class FruitDataset:
    """The (n, 2) widths and heights, the labels, and each class's plot style."""

    sizes_cm: NDArray[np.float64]
    labels: NDArray[Any]
    palette: drawing.Palette

    def compute_accuracy(self, model: KNeighborsClassifier, width_scale: int = 1) -> float:
        """Return the cross-validated accuracy of `model`, with each width multiplied by `width_scale`."""
        return cross_validate(model, self.sizes_cm * [width_scale, 1], self.labels, folds=_MAX_FOLD_COUNT).score

    def draw_regions(self, axes: Axes, model: KNeighborsClassifier, width_scale: int = 1) -> None:
        """Fit `model` with each width multiplied by `width_scale`, and draw its decision regions in centimeters."""
        model.fit(self.sizes_cm * [width_scale, 1], self.labels)
        labels = drawing.evaluate_on_grid(axes, lambda sizes_cm: model.predict(sizes_cm * [width_scale, 1]))
        drawing.draw_decision_regions(axes, labels, self.palette)


def run(presenter: DemoPresenter, data: Path | None) -> None:
    """Print the lesson and save its plots. `data` is a table of fruit sizes, or None for the bundled one."""
    fruits = _read_fruits(data or ASSETS_DIRECTORY / "tables" / "fruit.csv")
    counts = format_list([format_count(count, label) for label, count in Counter(fruits.labels).most_common()])
    origin = (
        f"They are from {data.name}."
        if data
        else "They are synthetic: sampled to match the statistics of the fruit that Iain Murray measured."
    )
    presenter.print_paragraph(
        f"Here are {len(fruits.labels)} fruits, each with its width and height: {counts}. {origin}"
    )
    _show_vote(presenter, fruits)
    _show_decision_regions(presenter, fruits)
    _show_voronoi_cells(presenter, fruits)
    _show_feature_scaling(presenter, fruits)


def _read_fruits(path: Path) -> FruitDataset:
    """Read a table, or the only file in a directory, and drop rows without a width or a height."""
    if path.is_dir() and len(files := [file for file in path.iterdir() if not file.name.startswith(".")]) == 1:
        path = files[0]
    names = Table.from_bytes(path, read_decompressed_bytes(path), Format()).column_names
    label = next((name for name in names if name.lower() in ("fruit", "fruit_name")), None)
    table, _ = read_examples(path, label=label, features=["width", "height"])
    for warning in table.notes:
        print_warning(warning)
    if not (complete_mask := ~np.isnan(table.rows).any(axis=1)).all():
        print_warning(
            f"{path.name}: the demo shows only the {complete_mask.sum():,} rows that have both a width and a height."
        )
        table = table.select_rows(complete_mask)
    assert table.labels is not None
    if len(table.labels) <= max(_K_VALUES):
        raise InputError(f"{path} has {len(table.labels)} rows; this demo needs {max(_K_VALUES) + 1} or more")
    classes = sort_labels(set(table.labels))
    colors = (
        [_COLORS[class_name.lower()] for class_name in classes]
        if all(class_name.lower() in _COLORS for class_name in classes)
        else style.COLORS
    )
    return FruitDataset(table.rows, table.labels, drawing.make_palette(classes, colors))


@contextmanager
def _create_scatter_plot(
    presenter: DemoPresenter, name: str, fruits: FruitDataset, *, titles: list[str], headline: str, subtitle: str
) -> Iterator[list[Axes]]:
    """Yield one scatter plot of `fruits` per title, with equal axis scales so that distances are undistorted."""
    low, high = fruits.sizes_cm.min(axis=0), fruits.sizes_cm.max(axis=0)
    spans = np.maximum(high - low, _MIN_ASPECT_RATIO * (high - low).max())
    corners = (low + high) / 2 + np.array([[-0.5], [0.5]]) * spans
    width = 4.2 if len(titles) > 2 else 5.4
    size = width, (width - 0.6) * spans[1] / spans[0] + 1
    with presenter.create_plot(name, headline=headline, subtitle=subtitle, size=size, columns=len(titles)) as panels:
        for axes, title in zip(panels, titles, strict=True):
            drawing.set_axis_limits(axes, corners)
            drawing.draw_points(axes, fruits.sizes_cm, fruits.labels, fruits.palette)
            axes.set(title=title, xlabel="width (cm)", aspect="equal")
        panels[0].set_ylabel("height (cm)")
        style.add_legend(panels[0])
        yield panels


def _show_vote(presenter: DemoPresenter, fruits: FruitDataset) -> None:
    """Explain and plot how the nearest neighbors of one generated query vote."""
    model = KNeighborsClassifier(_K_VALUES[1]).fit(fruits.sizes_cm, fruits.labels)
    low, high = np.percentile(fruits.sizes_cm, [15, 85], axis=0)
    queries = np.random.default_rng(0).uniform(low, high, (500, 2)).round(1)
    distances, _ = model.kneighbors(queries, _K_VALUES[1] + 1)
    is_unambiguous = distances[:, -1] > 1.1 * distances[:, -2]
    # Choose an instructive query: its nearest neighbor is outvoted, there is no near tie for the last vote, and no
    # training point hides its marker.
    explanations = model.explain(queries)
    best_index = max(
        range(len(queries)),
        key=lambda index: (
            explanations[index].labels[0] != explanations[index].prediction,
            is_unambiguous[index],
            distances[index, 0],
        ),
    )
    query, explanation = queries[best_index], explanations[best_index]
    votes = ", ".join(f"{label} {round(fraction * _K_VALUES[1])}" for label, fraction in explanation.votes.items())
    presenter.print_paragraph(
        f"A new fruit is {query[0]:g} cm wide and {query[1]:g} cm high. To classify it, find the most similar "
        f"fruits. The nearest one is labeled {explanation.labels[0]}. The {_K_VALUES[1]} nearest vote {votes}, so "
        f"the prediction is {explanation.prediction}."
    )
    with _create_scatter_plot(
        presenter,
        "vote",
        fruits,
        titles=["All the fruit", f"The {_K_VALUES[1]} nearest vote: {votes}"],
        headline="The nearest neighbors vote",
        subtitle=(
            "Nothing is learned in advance. The new fruit (the star) gets the label that most of its nearest neighbors "
            "have."
        ),
    ) as panels:
        radius = explanation.distances[-1] or 1
        for axes in panels:
            axes.add_patch(Circle(query, radius, facecolor="#f1f4f7", edgecolor=style.MUTED_COLOR, linestyle="--"))
            axes.scatter(
                query[0],
                query[1],
                150 if axes is panels[0] else 420,
                style.TEXT_COLOR,
                marker="*",
                edgecolors="white",
                zorder=4,
            )
        drawing.set_axis_limits(panels[1], query + np.array([[-1.2], [1.2]]) * radius * [1, panels[0].get_data_ratio()])
        drawing.draw_points(panels[1], fruits.sizes_cm, fruits.labels, fruits.palette, marker_size=150)
        for neighbor in fruits.sizes_cm[explanation.rows]:
            panels[1].plot(*np.column_stack([query, neighbor]), color=style.MUTED_COLOR, linewidth=1.2)


def _show_decision_regions(presenter: DemoPresenter, fruits: FruitDataset) -> None:
    """Explain and plot the decision regions and the cross-validated accuracy for each of `_K_VALUES`."""
    models = [KNeighborsClassifier(k) for k in _K_VALUES]
    scores = [fruits.compute_accuracy(model) for model in models]
    results = [f"{score:.0%} with k = {k}" for k, score in zip(_K_VALUES, scores, strict=True)]
    rarest, count = Counter(fruits.labels).most_common()[-1]
    presenter.print_paragraph(
        "Classifying every point divides the plane into decision regions. With k = 1 each fruit, even an outlier, "
        "has a region around it. A larger k outvotes the outliers, but shrinks the region of a small class: "
        f"{rarest} has only {count} examples. Predicting each fruit from the others (cross-validation) is right for "
        f"{', '.join(results)}."
    )
    titles = [f"k = {k}: {score:.0%} right" for k, score in zip(_K_VALUES, scores, strict=True)]
    with _create_scatter_plot(
        presenter,
        "regions",
        fruits,
        titles=titles,
        headline="Small k follows each fruit; large k smooths the boundaries",
        subtitle="Each point is colored by its predicted label. The accuracies are for held-out fruits.",
    ) as panels:
        for axes, model in zip(panels, models, strict=True):
            fruits.draw_regions(axes, model)


def _show_voronoi_cells(presenter: DemoPresenter, fruits: FruitDataset) -> None:
    """Explain and plot the Voronoi cells under Euclidean and Manhattan distance."""
    presenter.print_paragraph(
        "For k = 1 the regions are made of Voronoi cells: all the points that are nearer to one fruit than to any "
        "other. The cells depend on the distance. With straight-line (Euclidean) distance, their edges run at any "
        "angle. With distance along the axes (Manhattan), they are horizontal, vertical or at 45 degrees."
    )
    titles = ["Euclidean: \u221a(\u0394width\u00b2 + \u0394height\u00b2)", "Manhattan: |\u0394width| + |\u0394height|"]
    with _create_scatter_plot(
        presenter,
        "voronoi",
        fruits,
        titles=titles,
        headline="Each fruit has a Voronoi cell",
        subtitle=(
            "A cell contains the points that are nearest to one fruit. The decision boundaries of 1-NN are the "
            "edges between cells of different classes."
        ),
    ) as panels:
        # Rounded sizes tie over entire areas under Manhattan distance. Jitter prevents speckles from rounding errors.
        jittered = fruits.sizes_cm + np.random.default_rng(0).normal(0, 1e-9, fruits.sizes_cm.shape)
        for axes, metric in zip(panels, ("euclidean", "manhattan"), strict=True):
            model = KNeighborsClassifier(1, metric=metric).fit(jittered, fruits.labels)
            cell_indices = drawing.evaluate_on_grid(axes, partial(model.kneighbors, return_distance=False), 600)
            drawing.draw_decision_regions(axes, fruits.labels[cell_indices], fruits.palette, cell_indices)


def _show_feature_scaling(presenter: DemoPresenter, fruits: FruitDataset) -> None:
    """Explain and plot how scaling the width changes 1-NN, and how standardization undoes that."""
    width_scales = (1, _WIDTH_SCALE, _WIDTH_SCALE)
    models = [KNeighborsClassifier(1, standardize=standardize) for standardize in (False, False, True)]
    scores = list(map(fruits.compute_accuracy, models, width_scales, strict=True))
    presenter.print_paragraph(
        f"Now write each width in tenths of a millimeter, which multiplies it by {_WIDTH_SCALE}. The fruit has not "
        f"changed, but height now hardly counts, and 1-NN goes from {scores[0]:.0%} right to {scores[1]:.0%}. "
        "Standardizing divides each feature by its standard deviation, so that units cannot matter: "
        f"{scores[2]:.0%}. `synth classify` does so for tables."
    )
    names = ["Both in cm", f"Width \u00d7 {_WIDTH_SCALE}", f"Width \u00d7 {_WIDTH_SCALE}, standardized"]
    titles = [f"{name}: {score:.0%} right" for name, score in zip(names, scores, strict=True)]
    with _create_scatter_plot(
        presenter,
        "scaling",
        fruits,
        titles=titles,
        headline="Units change the prediction; standardizing undoes that",
        subtitle=(
            "The same fruit and k = 1 in all three. The feature with the largest scale dominates the distance, until "
            "each is divided by its standard deviation."
        ),
    ) as panels:
        for axes, model, width_scale in zip(panels, models, width_scales, strict=True):
            fruits.draw_regions(axes, model, width_scale)
        for axes in panels[1:]:
            axes.xaxis.set_major_formatter(lambda width, _: f"{width * _WIDTH_SCALE:g}")
            axes.set_xlabel("width (0.1 mm)")
