"""The shared plot style: a headline that states the result, muted axes, and a colorblind-safe palette."""

import textwrap
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import PercentFormatter

from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError

TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#616e7c"
GRID_COLOR = "#e1e5ea"
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d1392b"
COLORS = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", "#d55e00", "#5b3a9b", "#b5b500", "#7a4b2a", "#66727f")
MARKERS = "os^Dv"  # markers duplicate the color coding, for grayscale printing
_SIGNATURE = "synth-by-example plot"
_SIGNATURE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": _SIGNATURE}},
    ".jpg": {"pil_kwargs": {"comment": _SIGNATURE}},
}
_FORMATS = (".png", ".svg", ".pdf", ".jpg")

_MARGIN_INCHES = 0.25
_CHAR_WIDTH_INCHES = 0.083  # of the subtitle
_LINE_HEIGHT_INCHES = 0.21  # of the subtitle
_RC_PARAMS: Any = {
    "font.size": 10.5,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a label may hold dollar signs
    "axes.edgecolor": "#b6bec8",
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11.5,
    "axes.titlepad": 8,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOR,
    "lines.linewidth": 2.2,
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
    "xtick.color": "#b6bec8",
    "ytick.color": "#b6bec8",
    "xtick.labelcolor": MUTED_COLOR,
    "ytick.labelcolor": MUTED_COLOR,
    "savefig.dpi": 130,
}


def use_plot_style() -> AbstractContextManager[None]:
    """Return a context manager that applies the style. Both drawing and saving must happen inside it."""
    return matplotlib.rc_context(_RC_PARAMS)


def create_figure(
    rows: int,
    columns: int,
    headline: str,
    subtitle: str,
    size: tuple[float, float] = (4.2, 3.9),
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Create a grid of panels, each `size` = (width, height) inches, under a headline and a subtitle.

    Returns the figure and a flat list of its axes. `subplot_options` go to `Figure.subplots`.
    """
    width = columns * size[0] + 2 * _MARGIN_INCHES
    lines = textwrap.wrap(subtitle, int((width - 2 * _MARGIN_INCHES) / _CHAR_WIDTH_INCHES))
    header_height = 0.68 + len(lines) * _LINE_HEIGHT_INCHES
    height = rows * size[1] + header_height + _MARGIN_INCHES / 2
    layout_rect = (
        _MARGIN_INCHES / 2 / width,
        _MARGIN_INCHES / 2 / height,
        1 - _MARGIN_INCHES / width,
        1 - (header_height + _MARGIN_INCHES / 2) / height,
    )
    figure = Figure(
        (width, height), layout=ConstrainedLayoutEngine(w_pad=_MARGIN_INCHES / 2, h_pad=0.08, rect=layout_rect)
    )
    figure.text(_MARGIN_INCHES / width, 1 - 0.2 / height, headline, size=16, weight="bold", va="top")
    figure.text(
        _MARGIN_INCHES / width,
        1 - 0.56 / height,
        "\n".join(lines),
        size=11,
        color=MUTED_COLOR,
        va="top",
        linespacing=1.35,
    )
    return figure, list(figure.subplots(rows, columns, squeeze=False, **subplot_options).flat)


def add_legend(axes: Axes) -> None:
    """Put the legend of `axes` next to the headline, where its markers cannot be mistaken for data."""
    figure: Any = axes.figure
    handles, names = axes.get_legend_handles_labels()
    anchor = 1 - _MARGIN_INCHES / figure.get_figwidth(), 1 - 0.14 / figure.get_figheight()
    spacing: dict[str, Any] = {"columnspacing": 0.6, "handletextpad": 0, "borderaxespad": 0, "markerscale": 1.3}
    figure.legend(handles, names, loc="upper right", bbox_to_anchor=anchor, ncols=len(names), **spacing)


def format_percent_axis(axes: Axes, decimals: int | None = 0) -> None:
    """Show the fractions on the y axis as percentages, with grid lines."""
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=decimals))
    axes.grid(axis="y")


def label_lines(axes: Axes, names: Sequence[str]) -> None:
    """Label each line at its right end, in its color, instead of using a legend."""
    low, high = axes.get_ylim()
    ends = [
        (np.asarray(line.get_ydata())[-1], line.get_color(), name)
        for line, name in zip(axes.lines, names, strict=False)
    ]
    label_y = -1.0
    for end, color, name in sorted(ends, key=lambda entry: entry[0]):
        label_y = max((end - low) / (high - low), label_y + 0.06 * (1 + name.count("\n")))
        axes.text(1.015, label_y, name, color=color, weight="bold", va="center", size=10, transform=axes.transAxes)


def check_plot_extension(path: Path) -> None:
    """Raise `InputError` unless `path` ends in .png, .svg, .pdf or .jpg."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"cannot write {path}: a plot's name must end in one of {', '.join(_FORMATS)}")


def is_foreign_image(path: Path) -> bool:
    """Return whether `path` is an existing PNG or JPEG file that `save_figure` did not write."""
    return path.suffix.lower() in _SIGNATURE_OPTIONS and path.is_file() and _SIGNATURE.encode() not in path.read_bytes()


def save_figure(figure: Figure, path: Path, *, replace: bool = True) -> Path:
    """Save `figure` atomically, with a signature if it is a PNG or JPEG, and return the path written.

    If `replace` is False and `path` exists, the name gets a numeric suffix.
    """
    options = {"format": path.suffix[1:].lower(), **_SIGNATURE_OPTIONS.get(path.suffix.lower(), {})}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one warning per character that is not in the font
        return write_atomically(path, lambda file: figure.savefig(file, **options), replace=replace)
