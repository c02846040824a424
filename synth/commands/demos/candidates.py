"""The figure of the texture and fill demos that shows a partially known window and its nearest neighbors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from synth.commands.demos.presenter import DemoPresenter
from synth.imaging.arrays import ImageArray, Mask
from synth.learn.plots import drawing, style
from synth.neighbors.patches.windows import WindowSearch, find_separated_minima

_CANDIDATE_COUNT = 5

_OUTLINE_COLOR = "#ffd21f"


class WindowMatches(NamedTuple):
    """A query window and its best matches. `corners` are the (y, x) of their top-left pixels."""

    template: ImageArray
    known_mask: Mask
    rms_errors: NDArray[np.floating]
    """The weighted RMS difference of each match from the template's known pixels, on a scale of 0 to 255."""
    corners: NDArray[np.intp]


def find_best_windows(
    image: ImageArray, source_mask: Mask, template: ImageArray, known_mask: Mask, *, min_distance_px: int
) -> WindowMatches:
    """Find the windows in `source_mask` of an 8-bit `image` that best match `template`, `min_distance_px` apart.

    Only the template's pixels in `known_mask` are compared, with Gaussian weights around the center.
    """
    offsets = np.arange(len(known_mask)) - len(known_mask) // 2
    gaussian = np.exp(-0.5 * (offsets / (len(known_mask) / 4)) ** 2)
    weights = np.outer(gaussian, gaussian) * known_mask
    search = WindowSearch([image.astype(np.float32)], [source_mask])
    distances = search.compute_distances(template.astype(np.float32), weights / weights.sum())
    best_indices = find_separated_minima(distances, _CANDIDATE_COUNT, min_distance_px)
    return WindowMatches(
        template,
        known_mask,
        np.sqrt(distances.flat[best_indices] / template.shape[2]),
        search.to_coords(best_indices)[:, 1:],
    )


def overlay_checkerboard(image: ImageArray, unknown_mask: Mask, square_size: int = 1) -> ImageArray:
    """Return `image` with a checkerboard in `unknown_mask`."""
    y, x = np.indices(unknown_mask.shape) // square_size
    return np.where(unknown_mask[..., None], np.where((x + y) % 2, 255, 215)[..., None], image).astype(np.uint8)


def draw_window_outline(
    axes: Axes, corner: NDArray[np.intp], size: int, color: str = _OUTLINE_COLOR, tag: str = ""
) -> None:
    """Outline the square window whose top-left pixel is `corner` = (y, x), and label it with `tag`."""
    y, x = corner - 0.5
    for edge_color, width in ((style.TEXT_COLOR, 3.6), (color, 2.0)):
        axes.add_patch(Rectangle((x, y), size, size, fill=False, edgecolor=edge_color, linewidth=width))
    if tag:
        badge = {"boxstyle": "circle,pad=0.18", "facecolor": color, "edgecolor": style.TEXT_COLOR, "linewidth": 0.8}
        axes.text(x, y, tag, ha="center", va="center", weight="bold", size=9.5, bbox=badge)


@contextmanager
def create_match_plot(
    presenter: DemoPresenter, image: ImageArray, matches: WindowMatches, *, caption: str, headline: str, subtitle: str
) -> Iterator[list[Axes]]:
    """Draw `matches`, yield the panels (the image, the template, and then each match), and save the plot."""
    size, image_width_ratio = len(matches.known_mask), float(np.clip(image.shape[1] / image.shape[0], 1, 1.6)) * 2.2
    with presenter.create_plot(
        "candidates",
        headline=headline,
        subtitle=subtitle,
        size=((3 + image_width_ratio) * 2.2 / 4, 2.5),
        columns=4,
        rows=2,
        width_ratios=(image_width_ratio, 1, 1, 1),
    ) as grid:
        image_axes, template_axes, *match_axes = grid[:4] + grid[5:]
        image_axes.set_subplotspec(image_axes.get_gridspec()[:, 0])  # type: ignore[index]
        grid[4].remove()
        drawing.draw_image(image_axes, image, caption)
        drawing.draw_image(template_axes, overlay_checkerboard(matches.template, ~matches.known_mask), "The query")
        for axes in match_axes:
            axes.set_axis_off()
        for index, (y, x) in enumerate(matches.corners):
            match_caption = f"{index + 1}: RMS error {matches.rms_errors[index]:.1f}"
            drawing.draw_image(match_axes[index], image[y : y + size, x : x + size], match_caption)
            draw_window_outline(image_axes, matches.corners[index], size, tag=str(index + 1))
        yield [image_axes, template_axes, *match_axes[: len(matches.corners)]]
