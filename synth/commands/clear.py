"""`synth clear`: remove moving objects from the first frame of a burst."""

from pathlib import Path

import click

from synth.commands.options import (
    INPUT_PATH_TYPE,
    PATH_TYPE,
    format_option,
    make_output_option,
    quality_option,
    threads_option,
)
from synth.commands.terminal import print_warning, show_progress
from synth.runtime.errors import InputError


@click.command(short_help="Remove moving objects from a burst, without a mask.")
@click.argument("paths", nargs=-1, required=True, type=PATH_TYPE, metavar="PHOTO SHOT SHOT...")
@make_output_option("The file to write (default: NAME_cleared.png).")
@format_option
@quality_option
@click.option("--keep", type=INPUT_PATH_TYPE, metavar="MASK", help="Leave the white part of this mask unchanged.")
@click.option("--layer", is_flag=True, help="Write only the replaced pixels, on a transparent background.")
@click.option("--json", "as_json", is_flag=True, help="Report as one line of JSON.")
@threads_option
def clear(
    paths: tuple[Path, ...],
    output: Path | None,
    extension: str | None,
    quality: int | None,
    keep: Path | None,
    layer: bool,
    as_json: bool,
) -> None:
    """Remove moving objects from PHOTO, given two or more other handheld frames of the same view.

    Where no frame shows the background, the photo is unchanged, and a mask of those regions is written for
    `synth fill`.

    \b
      synth clear IMG_01.jpg IMG_02.jpg IMG_03.jpg
      synth clear burst/07.jpg burst/*.jpg --keep anna.png
    """
    import numpy as np

    import synth
    from synth.commands.loading import check_source_dtypes, load_image, load_mask
    from synth.commands.outputs import OutputOptions
    from synth.commands.results import ResultWriter, make_output_template, open_report
    from synth.completion.burst.api import TooFewFramesError

    # Drop duplicate paths, as from a wildcard, so that no frame votes twice.
    path, *frame_paths = [
        candidate
        for index, candidate in enumerate(paths)
        if candidate.resolve() not in map(Path.resolve, paths[:index])
    ]
    with open_report(path, as_json) as report:
        photo = load_image(path)
        check_source_dtypes(path, photo, frame_paths)
        keep_mask = load_mask(keep, photo.pixels) if keep else None
        name = path.stem + ("_layer" if layer else "_cleared")
        templates = [(path, make_output_template(photo, as_layer=layer))]
        (output_file,) = OutputOptions(output, extension, quality).resolve_outputs(name, templates)
        mask_file = output_file.make_sidecar("mask")
        writer = ResultWriter([output_file], [*paths, *filter(None, [keep])], as_layer=layer, sidecars=[mask_file])
        try:
            with show_progress(f"Clearing {path.name}") as progress:
                result = synth.clear(
                    photo.pixels, frame_paths, keep=keep_mask, profile=photo.metadata.icc, progress=progress
                )
        except TooFewFramesError as error:
            raise InputError(f"{error}; with two, use: synth fill PHOTO MASK --from SHOT") from error
        for frame, reason in result.dropped:
            print_warning(f"Not using {frame}: {reason}.")
        if not (result.hole.any() or result.unclear.any()):
            print_warning("No moving objects were detected, so the result is the same as the photo.")
        if result.unclear.any():
            print_warning("No frame shows the background of some moving objects; pass their mask to `synth fill`.")
            writer.outputs.stage_image(
                mask_file, result.unclear * np.uint8(255), "white where no frame shows the background"
            )
        writer.save([result], photo, report)
        report["left_out"] = [str(frame) for frame, _ in result.dropped]
        report["unclear"] = str(mask_file.path) if result.unclear.any() else None
