"""The options that `grow` and `tile` share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from synth.commands.options import (
    INPUT_PATH_TYPE,
    PATH_TYPE,
    HiddenRangeOption,
    format_option,
    quality_option,
    seed_option,
    threads_option,
)
from synth.materials.naming import NormalConvention
from synth.runtime.limits import check_image_size

type Points = tuple[tuple[float, float], ...]

MAX_VARIANTS = 64
_NUMBER_PATTERN = re.compile(r"-?\d+(?:\.\d*)?")
_NUMBER_LIST_PATTERN = re.compile(rf"[\s,;()]*(?:{_NUMBER_PATTERN.pattern}(?:[\s,;()]+|$))+")


@dataclass(frozen=True)
class TextureOptions:
    """The parsed values of the options that `texture_options` adds."""

    output: Path | None
    extension: str | None
    quality: int | None
    is_batch: bool  # --each: one job per example
    straighten: bool  # correct the perspective first
    corners: Points | None
    flatten: bool  # correct uneven illumination first
    blend: bool  # blend the seams
    stretch: bool  # scale a periodic pattern to fit the tile
    maps: tuple[Path, ...]  # --with: further maps of the material
    mirror: bool  # also sample from the horizontally flipped example
    turn: bool  # also sample from 90-degree rotations
    normals: NormalConvention | None
    avoid: tuple[Path, ...]  # masks of the pixels to exclude from sampling
    variants: int  # number of results
    preview: bool
    animate: Path | None
    map_paths: tuple[Path, ...]  # --save-map: output paths of the source map
    seed: int
    matching: bool = False  # `grow` only: give all variants identical borders
    use_map: Path | None = None  # `grow` only: a saved source map to apply
    batch_stem: str | None = None  # the unique output stem of one job in a batch

    @property
    def requires_equal_map_sizes(self) -> bool:
        """Whether all maps of a material must have one size. `--use-map` alone accepts any integer multiple per map."""
        return bool(not self.use_map or self.straighten or self.corners or self.avoid)


class TextureCommand(click.Command):
    """A command that accepts the points of `--corners` as one argument or several."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Join the numeric arguments after `--corners` into one, up to eight numbers, and then parse `args`."""
        if "--corners" in args:
            value_index = args.index("--corners") + 1
            while (
                len(args) > value_index + 1
                and _NUMBER_LIST_PATTERN.fullmatch(args[value_index + 1])
                and len(_NUMBER_PATTERN.findall(args[value_index])) < 8
            ):
                args[value_index] += " " + args.pop(value_index + 1)
        return super().parse_args(ctx, args)


def parse_size(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    """Parse `WIDTHxHEIGHT`, or one number for a square, into `(height, width)`."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7*,]\s*(\d+))?\s*(?:px)?", text)
    if not match:
        raise click.BadParameter(f"{text!r} is not WIDTHxHEIGHT, such as 1024x768")
    width, height = int(match[1]), int(match[2] or match[1])
    check_image_size(height, width, "the size")
    return height, width


def _parse_corners(text: str) -> Points:
    """Parse the value of `--corners` into four (x, y) points."""
    numbers = list(map(float, _NUMBER_PATTERN.findall(text)))
    if len(numbers) != 8 or not _NUMBER_LIST_PATTERN.fullmatch(text):
        raise click.BadParameter(f"{text!r} is not four points, such as 40,20 900,60 950,700 10,640")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def texture_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that `grow` and `tile` share to `command`."""
    options = [
        format_option,
        quality_option,
        click.option("--tile-x", is_flag=True, help="Tile seamlessly along x only."),
        click.option("--tile-y", is_flag=True, help="Tile seamlessly along y only."),
        click.option("--straighten", is_flag=True, help="First correct the perspective of a planar surface."),
        click.option(
            "--corners",
            metavar="X,Y X,Y X,Y X,Y",
            type=_parse_corners,
            help="Straighten to this rectangle on the surface: its corners in pixels, clockwise from the top left.",
        ),
        click.option("--flatten", is_flag=True, help="First correct uneven lighting, and level a height map."),
        click.option("--no-blend", "blend", flag_value=False, default=True, help="Leave the seams as hard cuts."),
        click.option(
            "--no-stretch", "stretch", flag_value=False, default=True, help="Do not fit a periodic pattern to the tile."
        ),
        click.option(
            "--with",
            "maps",
            type=INPUT_PATH_TYPE,
            multiple=True,
            metavar="MAP",
            help="Apply the same layout to this map of the material. Repeatable.",
        ),
        click.option("--mirror", is_flag=True, help="Also sample from the image flipped horizontally."),
        click.option("--turn", is_flag=True, help="Also sample from 90-degree rotations of the image."),
        click.option(
            "--normals",
            type=click.Choice(["opengl", "directx"]),
            help="The normal map's convention (default: from its name or slopes). Also marks an unnamed normal map.",
        ),
        click.option(
            "--avoid",
            type=INPUT_PATH_TYPE,
            multiple=True,
            metavar="MASK",
            help="Exclude the white region from sampling. One per example.",
        ),
        click.option(
            "--variants",
            type=click.IntRange(1, MAX_VARIANTS),
            default=1,
            metavar="N",
            cls=HiddenRangeOption,
            help="Write N results and a contact sheet.",
        ),
        click.option("--preview", is_flag=True, help="Also write a 3x3 repeat."),
        click.option(
            "--animate", type=PATH_TYPE, metavar="PATH", help="Animate the synthesis as a .gif, .webp or .png."
        ),
        click.option(
            "--save-map",
            "map_paths",
            type=PATH_TYPE,
            multiple=True,
            metavar="PATH",
            help="Save the source map: as .npz for --use-map, or as a .png visualization. Repeatable.",
        ),
        click.option(
            "--each", "is_batch", is_flag=True, help="Process each image or material separately, into directory -o."
        ),
        seed_option,
        threads_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command
