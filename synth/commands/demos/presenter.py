"""Text and figure output for the demos."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from synth.commands.terminal import print_result
from synth.imaging.arrays import ImageArray
from synth.imaging.color import to_display
from synth.imaging.files import read_picture
from synth.imaging.interpolation import resize_uint8
from synth.learn.plots import drawing, style
from synth.runtime.atomic_write import check_output_directory, iter_number_suffixes

_LINE_WIDTH_CHARS = 80
_GRID_WIDTH_INCHES = 12.6
_CAPTION_HEIGHT_INCHES = 0.35


class DemoPresenter:
    """Prints a demo's paragraphs and saves its plots as `DIRECTORY/DEMO-NAME.png`.

    If such a plot already exists, all plots get a numbered prefix, as in `DEMO_2-NAME.png`.
    """

    def __init__(self, demo: str, directory: Path) -> None:
        self._demo_name, self._directory, self._has_printed_title = demo, directory, False
        check_output_directory(directory / f"{demo}.png")
        stems = (demo + suffix for suffix in iter_number_suffixes())
        self._stem = next(stem for stem in stems if not any(directory.glob(f"{stem}-*.png")))

    def print_paragraph(self, paragraph: str) -> None:
        """Print a wrapped paragraph, preceded by the demo's title if it is the first."""
        if not self._has_printed_title:
            self._has_printed_title = True
            print_result(f"{self._demo_name.capitalize()}\n{'=' * len(self._demo_name)}\n")
        unbroken = paragraph.replace(" = ", "\xa0=\xa0")
        print_result(textwrap.fill(unbroken, _LINE_WIDTH_CHARS, break_on_hyphens=False).replace("\xa0", " ") + "\n")

    @contextmanager
    def create_plot(
        self,
        name: str,
        *,
        headline: str,
        subtitle: str,
        size: tuple[float, float],
        columns: int = 1,
        rows: int = 1,
        **options: Any,
    ) -> Iterator[list[Axes]]:
        """Yield the panels of a new figure, and then save it as the plot `name` and print its path.

        `size` is the (width, height) of one panel in inches. `options` are passed to `Figure.subplots`.
        """
        figure, panels = style.create_figure(rows, columns, headline, subtitle, size, **options)
        yield panels
        path = style.save_figure(figure, self._directory / f"{self._stem}-{name}.png", replace=False)
        print_result(f"    Plot: {path}\n")

    def save_image_grid(
        self,
        name: str,
        headline: str,
        subtitle: str,
        captioned_images: Sequence[tuple[str, ImageArray]],
        columns: int = 3,
    ) -> None:
        """Save a grid of (caption, image) pairs as the plot `name`."""
        width = min(_GRID_WIDTH_INCHES / columns, 6.0)
        aspect_ratio = min(1.5, max(image.shape[0] / image.shape[1] for _, image in captioned_images))
        size = width, (width - 0.25) * aspect_ratio + _CAPTION_HEIGHT_INCHES + 0.15
        rows = math.ceil(len(captioned_images) / columns)
        with self.create_plot(
            name, headline=headline, subtitle=subtitle, size=size, columns=columns, rows=rows
        ) as panels:
            for axes, (caption, image) in zip(panels, captioned_images, strict=False):
                drawing.draw_image(axes, to_display(image), caption)
            for axes in panels[len(captioned_images) :]:
                axes.set_axis_off()


def read_display_image(path: Path) -> ImageArray:
    """Read an image as 8-bit sRGB."""
    loaded = read_picture(path)
    return to_display(loaded.pixels, loaded.metadata.icc)


def downscale_to_short_side(image: ImageArray, short_side_px: int) -> ImageArray:
    """Downscale an 8-bit image so that its shorter side is at most `short_side_px`."""
    scale = min(1, short_side_px / min(image.shape[:2]))
    return resize_uint8(image, (round(image.shape[0] * scale), round(image.shape[1] * scale)))
