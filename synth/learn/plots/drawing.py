"""Plotting primitives for `classify --plot` and the demos."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from synth.learn.plots.style import BLUE, COLORS, MARKERS, MUTED_COLOR, RED, TEXT_COLOR
from synth.runtime.types import IndexArray

type Points = NDArray[Any]
type Palette = dict[Any, tuple[str, str]]
"""The color and marker of each class."""

_GRID_SIZE = 400  # query points along each axis of a decision region plot
_MAX_SCATTER_POINTS = 3000
_REGION_ALPHA = 0.24
_MAX_ANNOTATED_CLASSES = 16  # with more, the counts do not fit in the confusion matrix


def make_palette(classes: Sequence[Any], colors: Sequence[str] = COLORS) -> Palette:
    """Assign a color and a marker to each class."""
    markers = [MARKERS[(index + index // len(COLORS)) % len(MARKERS)] for index in range(len(classes))]
    return {name: (colors[index % len(colors)], markers[index]) for index, name in enumerate(classes)}


def sample_plot_indices(count: int) -> IndexArray:
    """Return the sorted indices of a reproducible sample of at most `_MAX_SCATTER_POINTS` of `count` rows."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, _MAX_SCATTER_POINTS), replace=False))


def draw_points(
    axes: Axes, points: Points, labels: NDArray[Any], palette: Palette, marker_size: float | None = None
) -> None:
    """Draw a scatter plot of the (n, 2) `points`, with each label's color and marker."""
    marker_size = marker_size or float(np.clip(4000 / len(points), 9, 46))
    for name, (color, marker) in palette.items():
        x, y = points[labels == name].T
        axes.scatter(
            x,
            y,
            marker_size,
            color,
            marker=marker,
            edgecolors="white",
            linewidths=min(marker_size / 60, 0.8),
            label=name,
            zorder=3,
        )


def set_axis_limits(axes: Axes, points: Points) -> None:
    """Set the axis limits to contain `points`, with a margin."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, high - low, 1) * 0.07
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))


def evaluate_on_grid(
    axes: Axes, predict: Callable[[Points], NDArray[Any]], grid_size: int = _GRID_SIZE
) -> NDArray[Any]:
    """Return `predict` on a (grid_size, grid_size) grid that spans `axes`, bottom row first."""
    x, y = np.meshgrid(np.linspace(*axes.get_xlim(), grid_size), np.linspace(*axes.get_ylim(), grid_size))
    return predict(np.column_stack([x.ravel(), y.ravel()])).reshape(grid_size, grid_size)


def draw_decision_regions(
    axes: Axes, labels: NDArray[Any], palette: Palette, cell_indices: NDArray[Any] | None = None
) -> None:
    """Color a grid of `labels`. Draw the decision boundaries, and fainter lines where `cell_indices` changes."""
    colors = np.ones((*labels.shape, 3))
    for name, (color, _) in palette.items():
        colors[labels == name] = 1 - _REGION_ALPHA * (1 - np.array(to_rgb(color)))
    if cell_indices is not None:
        colors[_find_boundaries(cell_indices)] *= 0.78
    colors[_find_boundaries(labels)] = to_rgb(MUTED_COLOR)
    extent = (*axes.get_xlim(), *axes.get_ylim())
    axes.imshow(colors, origin="lower", extent=extent, aspect=axes.get_aspect(), interpolation="bilinear")


def _find_boundaries(grid: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the mask of grid points that differ from the previous row or column."""
    edges = np.zeros(grid.shape, bool)
    edges[1:] = grid[1:] != grid[:-1]
    edges[:, 1:] |= grid[:, 1:] != grid[:, :-1]
    return edges


def draw_confusion_matrix(axes: Axes, classes: Sequence[Any], counts: IndexArray, title: str = "") -> None:
    """Draw correct counts in blue and errors in red, on separate scales so that rare errors are visible."""
    diagonal_mask = np.eye(len(classes), dtype=bool)
    intensity = np.where(
        diagonal_mask,
        counts / np.maximum(counts.sum(axis=1), 1),
        -0.75 * counts / counts[~diagonal_mask].max(initial=4),
    )
    colormap = LinearSegmentedColormap.from_list("confusion", [RED, "#f7f8fa", BLUE])
    axes.pcolormesh(
        intensity, cmap=colormap, vmin=-1, vmax=1, edgecolors="white", linewidth=min(1.5, 15 / len(classes))
    )
    font_size = min(11, 330 / len(classes) / max(len(str(counts.max())), 3))
    if len(classes) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(counts):
            color = "white" if abs(intensity[row, column]) > 0.6 else TEXT_COLOR
            axes.text(
                column + 0.5, row + 0.5, counts[row, column], ha="center", va="center", color=color, size=font_size
            )
    names, tick_positions = [str(name)[:14] for name in classes], np.arange(len(classes)) + 0.5
    rotated_label_style: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(tick_positions, names, **(rotated_label_style if max(map(len, names)) * len(names) > 32 else {}))
    axes.set_yticks(tick_positions, names)
    axes.set(title=title, xlabel="predicted", ylabel="true", aspect="equal", anchor="N", ylim=(len(classes), 0))
    axes.tick_params(length=0, labelsize=min(10.5, 200 / len(classes)))
    axes.spines[:].set_visible(False)


def draw_error_curve(axes: Axes, errors: NDArray[Any], *, is_error_rate: bool = True) -> None:
    """Plot the cross-validated `errors` for k = 1, 2, ..., and mark the minimum.

    They are error rates if `is_error_rate` is set, and else RMS errors.
    """
    best_index = int(errors.argmin())
    axes.plot(np.arange(1, len(errors) + 1), errors, color=BLUE, marker="o", markersize=3.5, clip_on=False)
    axes.scatter(
        best_index + 1, errors[best_index], 130, "none", edgecolors=RED, linewidths=1.8, zorder=3, clip_on=False
    )
    axes.annotate(
        f"best: k = {best_index + 1}",
        (best_index + 1, errors[best_index]),
        ha="left" if best_index < len(errors) / 2 else "right",
        color=RED,
        weight="bold",
        xytext=(0, -22 if errors[best_index] > errors.max() / 8 else 14),
        textcoords="offset points",
    )
    axes.set(
        title="Choosing k",
        xlabel="k, the number of neighbors",
        ylabel="cross-validated error rate" if is_error_rate else "root mean square error",
        ylim=(0, errors.max() * 1.12 or 1),
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if is_error_rate:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if errors.max() > 0.2 else None))
    axes.grid(axis="y")


def draw_image(axes: Axes, image: NDArray[Any], caption: str = "") -> None:
    """Show `image` without axes. A small image uses nearest-neighbor interpolation."""
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest" if max(image.shape) < 300 else "auto")
    axes.set(title=caption, anchor="NW")
    axes.set_axis_off()
