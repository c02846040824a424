"""Demo of Efros-Leung texture synthesis: the candidates for one pixel, the window size, and patch-based synthesis."""

from pathlib import Path

import numpy as np

import synth
from synth.commands.demos import candidates
from synth.commands.demos.presenter import DemoPresenter, downscale_to_short_side, read_display_image
from synth.imaging.arrays import ImageArray
from synth.learn.plots import drawing, style
from synth.runtime.assets import ASSETS_DIRECTORY
from synth.runtime.errors import InputError

_WINDOW_SIZES_PX = (3, 7, 15, 31)
_QUERY_WINDOW_SIZE_PX = 15
_EXAMPLE_SIZE_PX = 96
_OUTPUT_SIZE_PX = 160
_WIDTH_SCALE = 3


def run(presenter: DemoPresenter, data: Path | None) -> None:
    """Print the lesson and save its plots. `data` is a texture image, or None for the bundled one."""
    image = read_display_image(data or ASSETS_DIRECTORY / "textures" / "bricks.png")
    if min(image.shape[:2]) <= _WINDOW_SIZES_PX[-1]:
        size_text = f"{image.shape[1]}x{image.shape[0]}"
        raise InputError(f"{data} is {size_text}; this demo needs a width and height > {_WINDOW_SIZES_PX[-1]}")
    example = downscale_to_short_side(image, _EXAMPLE_SIZE_PX)[:_EXAMPLE_SIZE_PX, :_EXAMPLE_SIZE_PX]
    grown = {
        window: synth.grow(example, (_OUTPUT_SIZE_PX, _OUTPUT_SIZE_PX), method="efros-leung", window=window).image
        for window in _WINDOW_SIZES_PX
    }
    _show_pixel_candidates(presenter, example)
    _show_window_sizes(presenter, example, grown)
    _show_patch_synthesis(presenter, downscale_to_short_side(image, 256)[:256, :256])


def _show_pixel_candidates(presenter: DemoPresenter, example: ImageArray) -> None:
    """Plot a half-known window of `example` and its nearest neighbors."""
    size, radius = _QUERY_WINDOW_SIZE_PX, _QUERY_WINDOW_SIZE_PX // 2
    known_mask = (np.arange(size * size) < size * size // 2).reshape(size, size)
    # The query is the diagonal window with the highest contrast. Exclude its position from the sources, because a
    # synthesized neighborhood is not an exact copy.
    corner = max(
        range(min(example.shape[:2]) - size),
        key=lambda offset: example[offset : offset + radius, offset : offset + size].std(),
    )
    source_mask = np.ones(example.shape[:2], bool)
    source_mask[corner + radius, corner + radius] = False
    matches = candidates.find_best_windows(
        example,
        source_mask,
        example[corner : corner + size, corner : corner + size],
        known_mask,
        min_distance_px=radius,
    )
    presenter.print_paragraph(
        "Efros and Leung grow a texture one pixel at a time, and each pixel is a nearest-neighbor query. Take the "
        "window around it, of which a part is known. Find the windows of the example that best match that part. Pick "
        "one of the best at random, and copy its center."
    )
    with candidates.create_match_plot(
        presenter,
        example,
        matches,
        caption="The example",
        headline="Each new pixel is a nearest-neighbor query",
        subtitle=(
            "These windows match the known pixels best. Each candidate provides its center pixel (red). Errors are on "
            "a scale of 0 to 255."
        ),
    ) as panels:
        for axes in panels[1:]:
            candidates.draw_window_outline(axes, np.array([radius, radius]), 1, style.RED)


def _show_window_sizes(presenter: DemoPresenter, example: ImageArray, grown: dict[int, ImageArray]) -> None:
    """Plot `example` next to the textures in `grown`, which are keyed by window size."""
    presenter.print_paragraph(
        "The window size is the main parameter. It must be as large as the elements of the texture: a small window "
        "captures only which colors are adjacent, and a large one preserves whole shapes, but has fewer ways to "
        "combine them."
    )
    widths = [example.shape[1]] + [_OUTPUT_SIZE_PX] * len(grown)
    with presenter.create_plot(
        "windows",
        headline="The window must span the pattern",
        subtitle="Four textures grown from the example, all at one scale. The yellow square is the window.",
        size=(2.9, 3.3),
        columns=1 + len(grown),
        width_ratios=widths,
    ) as panels:
        drawing.draw_image(panels[0], example, "The example")
        for axes, (window, image) in zip(panels[1:], grown.items(), strict=True):
            drawing.draw_image(axes, image, f"Window {window}\u00d7{window}")
            candidates.draw_window_outline(axes, np.array([4, 4]), window)


def _show_patch_synthesis(presenter: DemoPresenter, example: ImageArray) -> None:
    """Grow `example` patch by patch, and plot the result next to it."""
    height, width = example.shape[:2]
    presenter.print_paragraph(
        "`synth grow` runs the same search for whole patches instead of pixels, and joins them along the least "
        "visible seam. That is far faster, and preserves large shapes without a window size to tune."
    )
    grown = synth.grow(example, (2 * height, _WIDTH_SCALE * width)).image
    with presenter.create_plot(
        "grown",
        headline="From a small example to a large texture",
        subtitle=f"Grown patch by patch to {2 * _WIDTH_SCALE} times the area, and shown at the same scale.",
        size=(5.6, 2.7 * 2 * height / width + 0.4),
        columns=2,
        width_ratios=(1, _WIDTH_SCALE),
    ) as panels:
        for axes, image, caption in zip(panels, (example, grown), ("Before", "After"), strict=True):
            drawing.draw_image(axes, image, caption)
