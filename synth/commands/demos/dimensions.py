"""Demo of the curse of dimensionality: irrelevant features, volume, Minkowski distances and the Cover-Hart bound."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle
from numpy.typing import NDArray

from synth.commands.demos.presenter import DemoPresenter
from synth.learn import KNeighborsClassifier
from synth.learn.plots import drawing, style
from synth.neighbors import build_index

_NOISE_FEATURE_COUNTS = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_SHELL_THICKNESSES = (0.2, 0.05, 0.01)
_TITLES_BY_POWER = {
    0.5: "p = \u00bd",
    1: "p = 1: Manhattan",
    2: "p = 2: Euclidean",
    4: "p = 4",
    math.inf: "p = \u221e: Chebyshev",
}
_TRAIN_SIZES = (10, 30, 100, 300, 1000, 3000, 10_000)
_TRIAL_COUNT = 8  # training sets of each size
_CLASS_SEPARATION = 3.5  # distance between the two class means, in standard deviations
_LABEL_NOISE_RATE = 0.1  # fraction of labels flipped at random, which is the Bayes error


def run(presenter: DemoPresenter, data: Path | None) -> None:
    """Print the lesson and save its plots. `data` is unused."""
    rng = np.random.default_rng(0)
    _show_irrelevant_features(presenter, rng)
    _show_volume_concentration(presenter)
    _show_unit_balls(presenter)
    _show_cover_hart_bound(presenter, rng)


def _sample_gaussian_classes(rng: np.random.Generator, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the rows and labels of two Gaussian classes that differ only in their first two features."""
    rows, labels = rng.standard_normal((count, 2 + _NOISE_FEATURE_COUNTS[-1])), np.arange(count) % 2
    rows[:, :2] += (labels[:, None] - 0.5) * _CLASS_SEPARATION / math.sqrt(2)
    return rows, labels


def _compute_sine_boundary(x: NDArray[Any]) -> NDArray[Any]:
    """Return the y coordinate of the true class boundary at `x`."""
    return np.asarray(0.5 + 0.3 * np.sin(4 * np.pi * x))


def _sample_sine_classes(rng: np.random.Generator, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return uniform points in the unit square, and noisy labels for their position above the sine boundary."""
    rows = rng.random((count, 2))
    return rows, (rows[:, 1] > _compute_sine_boundary(rows[:, 0])) != (rng.random(count) < _LABEL_NOISE_RATE)


def _draw_classes(axes: Axes, rows: NDArray[Any], labels: NDArray[Any], title: str) -> None:
    """Draw a scatter plot of the first two features of `rows`, colored by the binary `labels`."""
    drawing.draw_points(axes, rows[:, :2], labels, drawing.make_palette([0, 1]), marker_size=26)
    axes.set(title=title, xlabel="feature 1", ylabel="feature 2", xticks=[], yticks=[])


def _show_irrelevant_features(presenter: DemoPresenter, rng: np.random.Generator) -> None:
    """Explain and plot the 5-NN accuracy against the number of noise features, with and without selection."""
    (train, labels), (test, test_labels) = (_sample_gaussian_classes(rng, count) for count in (200, 2000))

    def compute_accuracy(noise_count: int, select: int | None) -> float:
        """Return the test accuracy with `noise_count` noise features, using the best `select` features or all."""
        model = KNeighborsClassifier(5, select=select).fit(train[:, : 2 + noise_count], labels)
        return model.score(test[:, : 2 + noise_count], test_labels)

    baseline, selected = (
        [compute_accuracy(noise_count, select) for noise_count in _NOISE_FEATURE_COUNTS] for select in (None, 2)
    )
    presenter.print_paragraph(
        f"Two features separate two classes, and 5-NN is right {baseline[0]:.0%} of the time. Now add features that "
        "are pure noise. Each adds to every distance, until the noise outweighs the two useful features: with "
        f"{_NOISE_FEATURE_COUNTS[-1]:,} of them, {baseline[-1]:.0%}. Feature selection, which keeps the two "
        f"features that best separate the training rows, brings the accuracy back to {selected[-1]:.0%}."
    )
    with presenter.create_plot(
        "irrelevant",
        headline="Irrelevant features reduce the accuracy",
        subtitle=(
            "5-NN on 200 training rows. Only two features carry the class; the others are noise of the same scale."
        ),
        size=(5.8, 4.4),
        columns=2,
        width_ratios=(2, 3),
    ) as (data_axes, axes):
        _draw_classes(data_axes, train, labels, "The two useful features")
        axes.plot(_NOISE_FEATURE_COUNTS, baseline, color=style.RED, marker="s", zorder=3)
        axes.plot(_NOISE_FEATURE_COUNTS, selected, color=style.GREEN, marker="o")
        axes.axhline(0.5, color=style.MUTED_COLOR, linewidth=1, linestyle="--")
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xticks(_NOISE_FEATURE_COUNTS, map(str, _NOISE_FEATURE_COUNTS))
        axes.set(title="Accuracy on new rows", xlabel="noise features added", ylim=(0.46, 1), xlim=(-0.3, 1200))
        style.format_percent_axis(axes)
        style.label_lines(axes, ["all\nfeatures", "best two\nselected", "guessing"])


def _format_percentage(fraction: float) -> str:
    """Format `fraction` as a percentage with two significant digits."""
    return f"{float(f'{100 * fraction:.2g}'):g}%"


def _compute_ball_volume_fraction(dimensions: int) -> float:
    """Return the fraction of a hypercube's volume that its inscribed ball occupies."""
    return float(math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1) / 2**dimensions)


def _show_volume_concentration(presenter: DemoPresenter) -> None:
    """Explain and plot how volume moves to a ball's surface and a cube's corners as dimensions are added."""
    presenter.print_paragraph(
        "This is the curse of dimensionality. In d dimensions, the outer shell of a ball, with a thickness of e "
        f"times the radius, contains 1 - (1 - e)^d of the volume: for e = 1%, that is {1 - 0.99**2:.0%} of a disk "
        f"but {1 - 0.99**500:.0%} in 500 dimensions. And a ball fills {_compute_ball_volume_fraction(2):.0%} of its "
        f"square, but {_compute_ball_volume_fraction(10):.2%} of its cube in 10 dimensions. Nearly all points are "
        "far apart, so the nearest neighbor is not near."
    )
    with presenter.create_plot(
        "volume",
        headline="In many dimensions, nothing is near the center",
        subtitle=(
            "As dimensions are added, a ball's volume moves to its surface, and a cube's volume moves to its corners."
        ),
        size=(6.0, 4.4),
        columns=2,
    ) as (shell_axes, cube_axes):
        dimensions = np.geomspace(1, 1000, 200)
        for thickness, color in zip(_SHELL_THICKNESSES, style.COLORS, strict=False):
            shell_axes.plot(dimensions, 1 - (1 - thickness) ** dimensions, color=color)
            halfway = math.log(0.5) / math.log(1 - thickness)
            shell_axes.text(halfway * 1.15, 0.49, f"e = {thickness:.0%}", color=color, weight="bold", size=10)
        shell_axes.set(
            title="The shell's fraction of the ball: 1 \u2212 (1 \u2212 e)\u1d48",
            xlabel="dimensions, d",
            xscale="log",
            ylim=(0, 1.05),
        )
        shell_axes.set_xticks([1, 10, 100, 1000], ["1", "10", "100", "1000"])
        fractions = [_compute_ball_volume_fraction(count) for count in range(1, 11)]
        bars = cube_axes.bar(range(1, 11), fractions, color=style.BLUE)
        cube_axes.bar_label(bars, [_format_percentage(fraction) for fraction in fractions], padding=2, size=9.5)
        cube_axes.set(
            title="The ball's fraction of its cube", xlabel="dimensions, d", xticks=range(1, 11), ylim=(0, 1.05)
        )
        insets = shell_axes.inset_axes((0.76, 0.05, 0.24, 0.3)), cube_axes.inset_axes((0.68, 0.55, 0.3, 0.38))
        insets[0].add_patch(Circle((0, 0), 1, color=style.BLUE))
        insets[0].add_patch(Circle((0, 0), 1 - _SHELL_THICKNESSES[0], color="white"))
        insets[1].add_patch(Rectangle((-1, -1), 2, 2, facecolor=style.GRID_COLOR, edgecolor=style.MUTED_COLOR))
        insets[1].add_patch(Circle((0, 0), 1, color=style.BLUE, linewidth=0))
        for inset, axes, color in zip(insets, (shell_axes, cube_axes), (style.BLUE, "white"), strict=True):
            inset.text(0, 0, "d = 2", ha="center", va="center", color=color, weight="bold")
            inset.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
            inset.set_axis_off()
            style.format_percent_axis(axes)


def _show_unit_balls(presenter: DemoPresenter) -> None:
    """Explain and plot the unit balls of the Minkowski distance for several exponents."""
    presenter.print_paragraph(
        "The distance is also a choice. The Minkowski distance sums the absolute coordinate differences to the "
        "power p, and takes the p-th root. Its unit ball is a diamond for p = 1, a circle for p = 2, and "
        "approaches a square as p grows. Below 1 the ball is not convex: a detour can be shorter than the direct "
        "path. That violates the triangle inequality, so search trees cannot be used."
    )
    with presenter.create_plot(
        "balls",
        headline="Each distance has a different unit ball",
        subtitle=(
            "All points within distance 1 of the center, for (|x|\u1d56 + |y|\u1d56)^(1/p). The larger p is, the more "
            "only the largest difference counts."
        ),
        size=(2.5, 2.8),
        columns=len(_TITLES_BY_POWER),
    ) as panels:
        angles = np.linspace(0, 2 * np.pi, 721)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        for axes, (power, title) in zip(panels, _TITLES_BY_POWER.items(), strict=True):
            lengths, _ = build_index(np.zeros((1, 2)), "minkowski", p=power).query(circle)
            color = style.RED if power < 1 else style.BLUE
            axes.fill(*(circle / lengths).T, facecolor=(color, 0.2), edgecolor=color, linewidth=2.2, zorder=2)
            axes.scatter(0, 0, 14, style.TEXT_COLOR, zorder=3)
            axes.set(
                title=title, xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), xticks=(-1, 0, 1), yticks=(-1, 0, 1), aspect="equal"
            )
            axes.grid()
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0)


def _show_cover_hart_bound(presenter: DemoPresenter, rng: np.random.Generator) -> None:
    """Explain and plot the test error against the training set size, next to the Bayes error and twice that."""

    def compute_errors(size: int) -> NDArray[np.float64]:
        """Return the test errors of 1-NN and of an odd k near sqrt(size) / 3, for `size` new training rows."""
        k, (test, test_labels) = math.isqrt(size) // 3 | 1, _sample_sine_classes(rng, 1500)
        predictions = KNeighborsClassifier(1).fit(*_sample_sine_classes(rng, size)).predict_for_each_k(test, k)
        return np.asarray((predictions[:, [0, -1]] != test_labels[:, None]).mean(axis=0))

    curves = np.array([np.mean([compute_errors(size) for _ in range(_TRIAL_COUNT)], axis=0) for size in _TRAIN_SIZES])
    presenter.print_paragraph(
        f"More data helps. A sine curve separates two classes, but {_LABEL_NOISE_RATE:.0%} of the labels are "
        f"flipped at random, so even the best possible rule is wrong {_LABEL_NOISE_RATE:.0%} of the time: the Bayes "
        "error. Cover and Hart proved that, given enough data, the error of 1-NN is at most twice that. With "
        f"{_TRAIN_SIZES[-1]:,} rows it is at {curves[-1, 0]:.1%}, and a k that grows with the data reaches "
        f"{curves[-1, 1]:.1%}."
    )
    with presenter.create_plot(
        "bound",
        headline="With enough data, the 1-NN error is at most twice the Bayes error",
        subtitle=(
            f"The bound is for an infinite training set. Each dot is the mean over {_TRIAL_COUNT} training sets."
        ),
        size=(5.8, 4.4),
        columns=2,
        width_ratios=(2, 3),
    ) as (data_axes, axes):
        _draw_classes(data_axes, *_sample_sine_classes(rng, 400), "Two classes, and the optimal boundary")
        data_axes.plot(
            x := np.linspace(0, 1, 200),
            _compute_sine_boundary(x),
            color=style.TEXT_COLOR,
            linewidth=1.4,
            linestyle="--",
            zorder=4,
        )
        axes.plot(_TRAIN_SIZES, curves[:, 0], color=style.RED, marker="s", zorder=3)
        axes.plot(_TRAIN_SIZES, curves[:, 1], color=style.GREEN, marker="o")
        for level, name in ((_LABEL_NOISE_RATE, "the Bayes error"), (2 * _LABEL_NOISE_RATE, "twice that")):
            axes.axhline(level, color=style.MUTED_COLOR, linewidth=1.2, linestyle="--")
            axes.text(_TRAIN_SIZES[0], level - 0.006, name, color=style.MUTED_COLOR, va="top")
        axes.axhspan(_LABEL_NOISE_RATE, 2 * _LABEL_NOISE_RATE, color="#f1f4f7", zorder=0)
        axes.set(
            title="Error on new rows", xlabel="training rows, n", xscale="log", ylim=(0, 0.45), yticks=np.arange(5) / 10
        )
        axes.set_xticks([10, 100, 1000, 10_000], ["10", "100", "1,000", "10,000"])
        style.format_percent_axis(axes)
        style.label_lines(axes, ["1-NN", "k = \u221an / 3"])
