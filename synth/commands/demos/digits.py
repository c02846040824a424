"""Demo on handwritten digits: nearest neighbors, the choice of k, errors, decision regions and condensing."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from synth.commands.demos.presenter import DemoPresenter
from synth.learn import KNeighborsClassifier, condense, read_examples
from synth.learn.metrics import build_confusion_matrix, find_top_errors, sort_labels
from synth.learn.plots import drawing, style
from synth.learn.preprocessing import compute_principal_axes
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.runtime.errors import InputError

_TEST_FILE_NAMES = {"zip.train": "zip.test", "train-images": "t10k-images"}
_K_VALUES = np.arange(1, 22)
_QUERY_COUNT = 5  # in each panel of the nearest-neighbor figure
_NEIGHBOR_COUNT = 7
_PROJECTED_DIGITS = ("3", "5", "8")
_MAX_PROJECTED_POINTS = 450
_MAX_TRAIN_QUERIES = 2000  # training images on which the training error is measured
_GAP_FRACTION = 0.14  # space between images in a grid, relative to their size


@dataclass(frozen=True)
class DigitDataset:
    """Flattened square images and their labels."""

    rows: NDArray[Any]
    labels: NDArray[Any]

    def __getitem__(self, selection: Any) -> DigitDataset:
        return DigitDataset(self.rows[selection], self.labels[selection])

    def __len__(self) -> int:
        return len(self.rows)


def run(presenter: DemoPresenter, data: Path | None) -> None:
    """Print the lesson and save its plots. `data` is a USPS or MNIST file or directory, or None for bundled data."""
    train, test, origin = _read_digits(data)
    size = math.isqrt(train.rows.shape[1])
    presenter.print_paragraph(
        f"Here are {len(train):,} handwritten digits for training and {len(test):,} for testing, from {origin}. "
        f"Each has {size}x{size} pixels, so it is a point with {size * size} coordinates, and nearby points are "
        "similar images."
    )
    model = KNeighborsClassifier(1).fit(train.rows, train.labels)
    predictions = model.predict_for_each_k(test.rows, len(_K_VALUES))
    _show_nearest_neighbors(presenter, model, train, test, predictions[:, 0])
    _show_error_curves(presenter, model, train, test, predictions)
    _show_confusion_matrix(presenter, test, predictions[:, 0])
    projected = _project_to_plane(train)
    _show_decision_regions(presenter, projected)
    _show_condensing(presenter, train, test, projected, predictions[:, 0])


def _read_digits(data: Path | None) -> tuple[DigitDataset, DigitDataset, str]:
    """Return the training set, the test set and a description of their source."""
    if data is None:
        table, _ = read_examples(ASSETS_DIRECTORY / "tables" / "digits.csv.gz", label="digit")
        digits, split = DigitDataset(table.rows, np.asarray(table.labels)), len(table.rows) * 2 // 3
        return digits[:split], digits[split:], "the UCI collection of Alpaydin and Kaynak"
    files = sorted(data.iterdir()) if data.is_dir() else [data]
    pairs = [
        (file, file.with_name(file.name.replace(*names)))
        for names in _TEST_FILE_NAMES.items()
        for file in files
        if names[0] in file.name
    ]
    if not pairs:
        raise InputError(f"{data} is neither USPS's zip.train nor MNIST's train-images file, nor a directory with one")
    train, test = read_examples(*pairs[0], label="1" if "zip.train" in pairs[0][0].name else None)
    if test is None or train.labels is None or test.labels is None:
        raise InputError(f"cannot find the labels of {pairs[0][1]}")
    if math.isqrt(train.rows.shape[1]) ** 2 != train.rows.shape[1] or not set(_PROJECTED_DIGITS) <= {
        label[0] for label in train.labels
    }:
        raise InputError(f"{pairs[0][0]} does not contain square images of the digits 0 to 9")
    train_digits, test_digits = (
        DigitDataset(part.rows, np.array([label[0] for label in np.asarray(part.labels)])) for part in (train, test)
    )
    return train_digits, test_digits, f"{pairs[0][0].name} and {pairs[0][1].name}"


def _draw_digit(axes: Axes, row: NDArray[Any], x: float, y: float, color: str | None = None) -> None:
    """Draw the flattened image `row` in the unit square at (x, y), with a border of `color`. The y axis points down."""
    size = math.isqrt(len(row))
    axes.imshow(row.reshape(size, size), cmap="gray_r", extent=(x, x + 1, y + 1, y), interpolation="nearest")
    axes.add_patch(
        Rectangle(
            (x, y), 1, 1, fill=False, edgecolor=color or style.GRID_COLOR, linewidth=2 if color else 1, clip_on=False
        )
    )


def _show_nearest_neighbors(
    presenter: DemoPresenter,
    model: KNeighborsClassifier,
    train: DigitDataset,
    test: DigitDataset,
    predictions: NDArray[Any],
) -> None:
    """Explain 1-NN, and plot the neighbors of test digits that its `predictions` get right and wrong."""
    error_mask = predictions != test.labels
    presenter.print_paragraph(
        "Give each test digit the label of its nearest training image, by raw pixels. That gets "
        f"{error_mask.sum():,} of {len(test):,} wrong ({error_mask.mean():.2%}), with no training step and no "
        "knowledge of handwriting."
    )
    with presenter.create_plot(
        "neighbors",
        headline="Nearby points look alike",
        subtitle=(
            "Each test digit (blue) next to its nearest training images, nearest first, with their labels. Red marks a "
            "label that differs from the true one."
        ),
        size=(6.3, 5.2),
        columns=2,
    ) as panels:
        for axes, title, subset in zip(
            panels, ("1-NN is right", "1-NN is wrong"), (test[~error_mask], test[error_mask]), strict=True
        ):
            first_indices = np.sort(np.unique(subset.labels, return_index=True)[1])[:_QUERY_COUNT]  # no digit twice
            for y, index in enumerate(first_indices):
                neighbors = train[model.kneighbors(subset.rows[index, None], _NEIGHBOR_COUNT)[1][0]]
                x_positions = [0, *(1.5 + (1 + _GAP_FRACTION) * np.arange(_NEIGHBOR_COUNT))]
                for x, row, label in zip(
                    x_positions,
                    [subset.rows[index], *neighbors.rows],
                    [subset.labels[index], *neighbors.labels],
                    strict=True,
                ):
                    color = style.BLUE if x == 0 else style.RED if label != subset.labels[index] else None
                    _draw_digit(axes, row, x, y * 1.45, color)
                    axes.text(
                        x + 0.5,
                        y * 1.45 + 1.07,
                        label,
                        ha="center",
                        va="top",
                        color=color or style.MUTED_COLOR,
                        weight="bold" if color else None,
                    )
            axes.set(
                title=title, xlim=(0, 1.5 + (1 + _GAP_FRACTION) * _NEIGHBOR_COUNT), ylim=(_QUERY_COUNT * 1.45, -0.05)
            )
            axes.set_axis_off()


def _show_error_curves(
    presenter: DemoPresenter,
    model: KNeighborsClassifier,
    train: DigitDataset,
    test: DigitDataset,
    predictions: NDArray[Any],
) -> None:
    """Explain and plot the training and test error against k. `predictions[i, k - 1]` is for test image i."""
    train_sample = train[:: math.ceil(len(train) / _MAX_TRAIN_QUERIES)]
    odd_ks = _K_VALUES[::2]  # a tie goes to the nearest neighbor, so k = 2 equals k = 1
    train_predictions = model.predict_for_each_k(train_sample.rows, len(_K_VALUES))
    errors = (predictions != test.labels[:, None]).mean(axis=0)[odd_ks - 1]
    train_errors = (train_predictions != train_sample.labels[:, None]).mean(axis=0)[odd_ks - 1]
    best_index = errors.argmin()
    presenter.print_paragraph(
        "Which k is best? On its training images, 1-NN looks perfect, because each image finds itself. Only "
        f"held-out images give a fair estimate: the test error is lowest at k = {odd_ks[best_index]} "
        f"({errors[best_index]:.2%}) and is {errors[-1]:.2%} at k = {odd_ks[-1]}. The minimum of this curve is "
        "optimistic, so `synth classify` chooses k and measures the score on different rows."
    )
    with presenter.create_plot(
        "k",
        headline="Choose k on held-out images",
        subtitle="With k = 1 every training image finds itself, so the training error says nothing about new images.",
        size=(9.2, 4.6),
    ) as (axes,):
        axes.plot(odd_ks, errors, color=style.BLUE, marker="o", clip_on=False)
        axes.plot(odd_ks, train_errors, color=style.ORANGE, marker="s", clip_on=False)
        axes.annotate(
            f"{errors[best_index]:.2%}",
            (odd_ks[best_index], errors[best_index]),
            color=style.BLUE,
            weight="bold",
            xytext=(0, -20),
            textcoords="offset points",
            ha="center",
        )
        axes.set(
            xlabel="k, the number of neighbors",
            ylabel="error rate",
            xticks=odd_ks,
            ylim=(0, 1.1 * max(*errors, *train_errors)),
        )
        style.format_percent_axis(axes)
        style.label_lines(axes, ["test\nimages", "training\nimages"])


def _show_confusion_matrix(presenter: DemoPresenter, test: DigitDataset, predictions: NDArray[Any]) -> None:
    """Print the most frequent errors in the 1-NN `predictions` for `test`, and plot the confusion matrix."""
    pair_counts = Counter(zip(test.labels.tolist(), predictions.tolist(), strict=True))
    top_errors = [
        f"{true} for {predicted} ({count}\u00d7)" for true, predicted, count in find_top_errors(pair_counts, 3)
    ]
    presenter.print_paragraph(
        f"The errors are not spread evenly. 1-NN most often mistakes {', '.join(top_errors) or 'no digit for another'}."
    )
    with presenter.create_plot(
        "confusion",
        headline="Confusion matrix: which digits are confused",
        subtitle="1-NN on the test images. Blue counts correct predictions; darker red marks more frequent errors.",
        size=(6.2, 6.0),
    ) as (axes,):
        drawing.draw_confusion_matrix(axes, *build_confusion_matrix(pair_counts))


def _project_to_plane(train: DigitDataset) -> DigitDataset:
    """Project a sample of three digits onto the plane through their class means."""
    subset = train[np.isin(train.labels, _PROJECTED_DIGITS)][:_MAX_PROJECTED_POINTS]
    means = np.array([subset.rows[subset.labels == digit].mean(axis=0) for digit in _PROJECTED_DIGITS])
    return DigitDataset(subset.rows @ compute_principal_axes(means, 2), subset.labels)


def _draw_projection(axes: Axes, projected: DigitDataset, train_points: DigitDataset, k: int, title: str) -> None:
    """Draw `train_points` and their k-NN decision regions, within the extent of `projected`."""
    palette = drawing.make_palette(_PROJECTED_DIGITS)
    drawing.set_axis_limits(axes, projected.rows)
    drawing.draw_decision_regions(
        axes,
        drawing.evaluate_on_grid(axes, KNeighborsClassifier(k).fit(train_points.rows, train_points.labels).predict),
        palette,
    )
    drawing.draw_points(
        axes, train_points.rows, train_points.labels, palette, marker_size=26 if train_points is projected else 44
    )
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _show_decision_regions(presenter: DemoPresenter, projected: DigitDataset) -> None:
    """Explain overfitting, and plot the decision regions of the 2-D `projected` digits for k = 1 and the largest k."""
    presenter.print_paragraph(
        f"To see the effect of k, project the digits {', '.join(_PROJECTED_DIGITS)} onto the plane through their "
        f"mean images. 1-NN overfits: it puts a small region around every outlier. {_K_VALUES[-1]}-NN outvotes the "
        "outliers and has smoother decision boundaries."
    )
    with presenter.create_plot(
        "regions",
        headline="One neighbor follows the noise; many average it out",
        subtitle=(
            f"{len(projected)} training images, projected to two dimensions. Each point of the plane is colored by its "
            "predicted label."
        ),
        size=(5.6, 5.0),
        columns=2,
    ) as panels:
        for axes, k in zip(panels, (1, int(_K_VALUES[-1])), strict=True):
            _draw_projection(axes, projected, projected, k, f"k = {k}")
        style.add_legend(panels[0])


def _show_condensing(
    presenter: DemoPresenter,
    train: DigitDataset,
    test: DigitDataset,
    projected: DigitDataset,
    predictions: NDArray[Any],
) -> None:
    """Explain Hart's condensing, and plot the retained and dropped digits.

    `projected` is the 2-D sample to plot. `predictions` are those of uncondensed 1-NN for `test`.
    """
    prototype_mask = np.isin(np.arange(len(train)), condense(train.rows, train.labels))
    error = 1 - KNeighborsClassifier(1).fit(train.rows[prototype_mask], train.labels[prototype_mask]).score(
        test.rows, test.labels
    )
    presenter.print_paragraph(
        "Images far from a decision boundary do not affect the predictions. Hart's condensing keeps an image only "
        f"if the images kept so far misclassify it. That leaves {prototype_mask.sum():,} of {len(train):,} "
        f"({prototype_mask.mean():.0%}), and the test error goes from {np.mean(predictions != test.labels):.2%} to "
        f"{error:.2%}. It keeps the outliers and the images near a boundary."
    )
    prototypes = projected[condense(projected.rows, projected.labels)]
    with presenter.create_plot(
        "condensing",
        headline="Condensing keeps the hard cases",
        subtitle=(
            f"On all pixels, {prototype_mask.mean():.0%} of the images are enough for 1-NN to classify every training "
            "image correctly."
        ),
        size=(4.1, 5.0),
        columns=3,
        width_ratios=(2.3, 1, 1),
    ) as panels:
        panels[0].scatter(projected.rows[:, 0], projected.rows[:, 1], 7, "#9aa5b1", linewidths=0, zorder=2)
        _draw_projection(
            panels[0],
            projected,
            prototypes,
            1,
            f"In the plane: {len(prototypes)} of {len(projected)} kept, the rest gray",
        )
        for axes, subset, title in (
            (panels[1], train[prototype_mask], "On all pixels: kept"),
            (panels[2], train[~prototype_mask], "Dropped"),
        ):
            classes, column_count = sort_labels(set(train.labels)), 6
            for y, label in enumerate(classes):
                rows = subset.rows[subset.labels == label]
                for x, row in enumerate(rows[:: max(1, len(rows) // column_count)][:column_count]):
                    _draw_digit(axes, row, x * (1 + _GAP_FRACTION), y * (1 + _GAP_FRACTION))
            axes.set(
                title=title, xlim=(0, column_count * (1 + _GAP_FRACTION)), ylim=(len(classes) * (1 + _GAP_FRACTION), 0)
            )
            axes.set_axis_off()
        style.add_legend(panels[0])
