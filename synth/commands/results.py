"""Output files and JSON reports of an edited photo, shared by `synth fill` and `synth clear`."""

import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from synth.commands.outputs import OutputFile, OutputSet
from synth.commands.terminal import format_error, print_warning
from synth.imaging.arrays import ImageArray, get_white_level, has_alpha
from synth.imaging.color import is_cmyk
from synth.imaging.files import Picture
from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError
from synth.runtime.limits import check_image_size

if TYPE_CHECKING:
    from synth.inpainting.api import Filled

type Report = dict[str, Any]
_MIN_SHEET_MARGIN_PX = 160  # shown around the hole on a contact sheet


@contextmanager
def open_report_printer(as_json: bool) -> Iterator[Callable[[Report], None]]:
    """Yield a function that prints a report if `as_json`, in which case other output goes to standard error."""
    output = sys.stdout
    with redirect_stdout(sys.stderr if as_json else output):
        yield lambda report: print(json.dumps(report), file=output, flush=True) if as_json else None


@contextmanager
def open_report(photo: Path, as_json: bool) -> Iterator[Report]:
    """Yield the mutable report of one photo. With `as_json` it is printed on exit, even after an error."""
    report = create_report(photo)
    with open_report_printer(as_json) as print_report:
        try:
            yield report
        except Exception as error:
            report |= make_failure_report(error)
            raise
        finally:
            print_report(report)


def create_report(photo: Path) -> Report:
    """Return the initial report of `photo`, whose status is "interrupted" until processing ends."""
    return {"photo": str(photo), "mask": None, "status": "interrupted"}


def make_failure_report(error: Exception) -> Report:
    """Return the report fields that mark an input as failed with `error`."""
    return {"status": "failed", "error": format_error(error)}


def convert_paths(report: Report, convert_file: Callable[[Any], str], convert_source: Callable[[str], str]) -> Report:
    """Copy `report`, applying `convert_source` to each source path and `convert_file` to every other path."""

    def convert(key: str, value: Any) -> Any:
        """Convert the paths in `value` recursively; its `key` determines the converter."""
        if isinstance(value, list):
            return [convert(key, item) for item in value]
        if isinstance(value, dict):
            return {name: convert(name, item) for name, item in value.items()}
        if value and key in ("source", "sources"):
            return convert_source(value)
        is_file = key in ("photo", "mask", "files", "changed", "sheet", "record")
        return convert_file(value) if value and is_file else value

    return dict(convert("", report))


def list_output_paths(report: Report) -> list[Path]:
    """Return the output files that `report` lists."""
    files = [file for result in report["results"] for file in (*result["files"], result.get("changed"))]
    return [Path(file) for file in (*files, report.get("sheet"), report.get("record")) if file]


def make_output_template(
    picture: Picture, *, as_layer: bool, is_opaque: bool = False, margins: Sequence[int] | None = None
) -> Picture:
    """Return a zero-copy placeholder with the result's size, channel count, dtype and transparency.

    `as_layer` makes it transparent, adding an alpha channel if needed. Otherwise `is_opaque` means that the transparent
    pixels will be filled. `margins` are the added (top, right, bottom, left) pixels.
    """
    image = np.atleast_3d(picture.pixels)
    top, right, bottom, left = margins or (0, 0, 0, 0)
    height, width, channel_count = len(image) + top + bottom, image.shape[1] + left + right, image.shape[2]
    check_image_size(height, width, "the extended photo")
    value = image[..., -1].min() if has_alpha(image) and not is_opaque else get_white_level(image)
    if as_layer:
        if is_cmyk(image):
            raise InputError("--layer cannot be used on a CMYK photo: synth writes no CMYK with transparency")
        channel_count, value = channel_count + (not has_alpha(image)), 0
    return replace(picture, pixels=np.broadcast_to(image.dtype.type(value), (height, width, channel_count)))


class ResultWriter:
    """Resolves every output path that one photo's results may need, and later writes the files.

    `outputs` lists the photo's file, then those of its maps. No output may overwrite one of `inputs`. With `as_layer`,
    only the changed pixels are written, on a transparent background. With `has_external_sources`, the sources are
    recorded in a JSON sidecar. `sidecars` are additional files that get the same numeric suffix. `previous_outputs` is
    passed to `OutputSet`.
    """

    def __init__(
        self,
        outputs: Sequence[OutputFile],
        inputs: Iterable[Path],
        *,
        as_layer: bool,
        alternative_count: int = 1,
        has_external_sources: bool = False,
        sidecars: Sequence[OutputFile] = (),
        previous_outputs: Collection[Path] = (),
    ) -> None:
        self._as_layer = as_layer
        self._image_files = list(zip(*(output.make_variants(alternative_count) for output in outputs), strict=True))
        self._change_mask_files = [
            image_files[0].make_sidecar("changed") for image_files in self._image_files if has_external_sources
        ]
        self._sheet_file = outputs[0].make_sidecar("sheet") if alternative_count > 1 else None
        self._record_file = outputs[0].make_sidecar("record", ".json") if has_external_sources else None
        files = [
            *chain(*self._image_files),
            *self._change_mask_files,
            *filter(None, [self._sheet_file, self._record_file]),
            *sidecars,
        ]
        self.outputs = OutputSet(files, inputs, previous_outputs)
        self.overwritten_paths = [file.path for file in files if file.may_overwrite]

    def save(
        self, results: Sequence[Filled], photo: Picture, report: Report, redact: Callable[[Report], Report] = dict
    ) -> None:
        """Write `results` together with any files already staged, and update `report`.

        `redact` converts the report to the content of the JSON record.
        """

        def build_final_report() -> Report:
            """Return `report` merged with the result fields, using the outputs' current paths."""
            return report | convert_paths(result_fields, lambda output: str(output.path), str)

        def stage_record() -> None:
            """Stage the JSON record. Sources are listed separately so that a shared image does not reveal them."""
            if self._record_file:
                content = json.dumps({"version": 1, **redact(build_final_report())}, indent=2).encode() + b"\n"
                write = partial(write_atomically, write=lambda file: file.write(content))
                self.outputs.stage(self._record_file, write, "the source images and the changed regions")

        with self.outputs:
            result_fields: Report = {
                "status": "done",
                "results": [self._stage_result(*item) for item in enumerate(results)],
            }
            if self._sheet_file and len(results) > 1:
                result_fields["sheet"] = self._sheet_file
                self.outputs.stage_image(self._sheet_file, _draw_contact_sheet(results, photo))
            self.outputs.publish(stage_record)
        report |= build_final_report() | ({"record": str(self._record_file.path)} if self._record_file else {})

    def _stage_result(self, index: int, result: Filled) -> Report:
        """Stage the images of one result, and return its report entry."""
        record = build_result_record(result)
        images = [result.image, *result.maps]
        if self._as_layer:
            images = [replace(result, image=image).layer() for image in images]
        outputs, description = self._image_files[index], _format_provenance(record, brief=False)
        for output, image in zip(outputs, images, strict=True):
            output.metadata = output.metadata.with_hole(result.hole)
            self.outputs.stage_image(output, image, description)
        record |= {"files": list(outputs), "pixels": int(np.count_nonzero(result.hole))}
        if self._change_mask_files and record.get("outside"):
            print_warning(
                f"The seam moved outward, changing {record['outside']:,} pixels outside the mask (see --band)."
            )
            mask_image = result.hole * np.uint8(255)
            record["changed"] = self._change_mask_files[index]
            self.outputs.stage_image(record["changed"], mask_image, "white where the photo changed")
        return record


def build_result_record(result: Filled) -> Report:
    """Return a dict whose "box" bounds the changes as [left, top, right, bottom], or is None if there are none.

    For a `Completion`, it also has the provenance fields.
    """
    if hasattr(result, "record"):
        return dict(result.record())
    from synth.imaging.morphology import bbox_to_ltrb, compute_bbox

    return {"box": list(bbox_to_ltrb(compute_bbox(result.hole))) if result.hole.any() else None}


def _format_provenance(record: Report, brief: bool) -> str:
    """Describe the sources in `record`, or return "" if it has no provenance. `brief` omits their directories."""
    if not record.get("source"):
        return "from the photo itself" if "source" in record else ""
    source_names = " and ".join(Path(source).name if brief else source for source in record["sources"])
    return (
        f"from a second shot, {source_names}"
        if record["kind"] == "second shot"
        else f"{record['kind']} from {source_names}"
    )


def _draw_contact_sheet(results: Sequence[Filled], photo: Picture) -> ImageArray:
    """Return a contact sheet of the results, cropped to the hole and its surroundings."""
    from synth.imaging.contact_sheets import make_contact_sheet
    from synth.imaging.morphology import compute_bbox, expand_bbox

    hole_mask = results[0].hole
    bbox = compute_bbox(hole_mask)
    bbox = expand_bbox(bbox, max(_MIN_SHEET_MARGIN_PX, max(hole_mask[bbox].shape) // 2), hole_mask.shape)
    captions = [
        f"{rank}  {_format_provenance(build_result_record(result), brief=True)}"
        for rank, result in enumerate(results, 1)
    ]
    return make_contact_sheet([result.image[bbox] for result in results], captions, photo.metadata.icc)
