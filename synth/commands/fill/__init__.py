"""The `synth fill` command line. `photo.PhotoFiller` processes one photo, and `batch.fill_batch` several."""

from pathlib import Path
from typing import Any

import click

from synth.commands.fill.margins import parse_margin_spec
from synth.commands.options import (
    INPUT_PATH_TYPE,
    PATH_TYPE,
    HiddenRangeOption,
    check_mutually_exclusive,
    format_option,
    make_output_option,
    quality_option,
    seed_option,
    threads_option,
)
from synth.runtime.errors import InputError

_MAX_ALTERNATIVES = 64


@click.command(short_help="Remove objects from photos, or extend them.")
@click.argument("paths", nargs=-1, required=True, type=PATH_TYPE, metavar="PHOTO... [MASK]")
@make_output_option("The file to write (default: NAME_filled.png). For several photos, or with --with, a directory.")
@format_option
@quality_option
@click.option("--invert-mask", is_flag=True, help="Fill the black part of the mask.")
@click.option("--large-hole", is_flag=True, help="Accept a mask that is more than two thirds white.")
@click.option("--no-mask", is_flag=True, help="Treat every argument as a photo, including the last.")
@click.option(
    "--expand",
    type=click.IntRange(0),
    default=0,
    metavar="PX",
    cls=HiddenRangeOption,
    help="Dilate the hole by PX pixels.",
)
@click.option("--avoid", type=INPUT_PATH_TYPE, metavar="MASK", help="Never copy from the white part of this mask.")
@click.option("--only", type=INPUT_PATH_TYPE, metavar="MASK", help="Copy only from the white part of this mask.")
@click.option(
    "--lines",
    type=INPUT_PATH_TYPE,
    metavar="MASK",
    help="Strokes that follow a structure into the hole. The structure is propagated along them.",
)
@click.option(
    "--extend",
    metavar="MARGINS|W:H",
    type=parse_margin_spec,
    help="Add margins and fill them: up to a ratio such as 16:9, or in pixels as ALL, or VERTICAL,HORIZONTAL, or "
    "TOP,RIGHT,BOTTOM,LEFT.",
)
@click.option(
    "--from",
    "source_paths",
    type=INPUT_PATH_TYPE,
    multiple=True,
    metavar="PICTURE",
    help="Also copy from this image. Repeatable.",
)
@click.option(
    "--library", type=INPUT_PATH_TYPE, metavar="FOLDER", help="Search this photo directory or index for sources."
)
@click.option(
    "--band",
    type=click.IntRange(0),
    metavar="PX",
    cls=HiddenRangeOption,
    help="Maximum distance that a seam may move outside the mask (default: 1.5% of the photo; 0 disables it).",
)
@click.option(
    "--with",
    "maps",
    type=INPUT_PATH_TYPE,
    multiple=True,
    metavar="MAP",
    help="Apply the same fill to this material map. Repeatable.",
)
@click.option(
    "--alternatives",
    type=click.IntRange(1, _MAX_ALTERNATIVES),
    default=1,
    metavar="N",
    cls=HiddenRangeOption,
    help="Write N different fills, best first, and a contact sheet.",
)
@click.option("--layer", is_flag=True, help="Write only the fill, on a transparent background.")
@click.option("--json", "as_json", is_flag=True, help="Report each photo as one line of JSON.")
@seed_option
@threads_option
def fill(
    paths: tuple[Path, ...],
    output: Path | None,
    extension: str | None,
    quality: int | None,
    no_mask: bool,
    as_json: bool,
    **option_values: Any,
) -> None:
    """Fill the part of PHOTO that is white in MASK. With no mask, its transparent pixels are the hole.

    Several photos, or a directory of them, take one mask or a directory of masks matched by name. Running the same
    command again skips the photos that are done.

    \b
      synth fill beach.jpg mask.png
      synth fill beach.jpg mask.png --expand 4 --alternatives 3
      synth fill beach.jpg mask.png --library ~/Pictures
      synth fill street.jpg mask.png --lines kerb.png
      synth fill beach.jpg --extend 16:9
      synth fill scans/ masks/ -o clean/ --format jpg
    """
    from synth.commands.fill.photo import FillOptions, PhotoFiller
    from synth.commands.outputs import OutputOptions
    from synth.commands.results import open_report, open_report_printer

    options, output_options = FillOptions(**option_values), OutputOptions(output, extension, quality)
    photos, mask = (paths, None) if no_mask or len(paths) == 1 else (paths[:-1], paths[-1])
    is_batch = len(photos) > 1 or photos[0].is_dir()
    if options.maps:
        check_mutually_exclusive(
            "--with", {"--library": options.library, "--from": options.source_paths, "several photos": is_batch}
        )
    if options.band is not None and not options.has_external_sources:
        raise InputError("--band applies only to external sources, so it needs --library or --from")
    if directory := next((source for source in options.source_paths if source.is_dir()), None):
        raise InputError(f"--from takes an image file, got the directory {directory}; use --library instead")
    if is_batch:
        from synth.commands.fill.batch import fill_batch

        with open_report_printer(as_json) as print_report:
            fill_batch(photos, mask, output_options, options, print_report)
        return
    with open_report(photos[0], as_json) as report:
        if mask and mask.is_dir():
            from synth.commands.fill.pairing import MaskResolver
            from synth.imaging.files import list_image_files
            from synth.runtime.atomic_write import check_not_input

            if output and not mask.samefile(photos[0].parent):  # the directory contains only masks
                check_not_input(output, list_image_files(mask))
            mask = MaskResolver(photos, mask).resolve(photos[0])
        PhotoFiller(options, output_options).fill(photos[0], mask, report)
