"""Batch mode of `synth fill`: pairs photos with masks, skips finished ones, and fills small ones in parallel."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from synth.commands.batch import make_unique_stems, run_batch
from synth.commands.fill.margins import compute_margins
from synth.commands.fill.pairing import MaskResolver, check_shared_mask, list_photos
from synth.commands.fill.photo import FillOptions, PhotoFiller
from synth.commands.journal import Journal, get_file_signature
from synth.commands.outputs import OutputOptions
from synth.commands.results import Report, convert_paths, list_output_paths
from synth.imaging.files import read_stored_size

_MAX_PARALLEL_OUTPUT_PIXELS = 4_000_000  # about 100 MB per thread; larger photos are processed one at a time


def fill_batch(
    paths: Sequence[Path],
    mask: Path | None,
    output_options: OutputOptions,
    options: FillOptions,
    print_report: Callable[[Report], None],
) -> None:
    """Fill each photo that the journal does not list as done. Exit with status 1 at the end if any photo failed.

    `paths` are photos or directories of photos. `mask` is one shared mask, a directory of masks, or None.
    """
    output_directory = output_options.resolve_directory("for several photos") or Path("filled")
    filler = PhotoFiller(options, output_options)
    journal = Journal(output_directory, shorten_source_path=filler.shorten_source_path)
    # Validate the shared inputs first, so that a problem gives one error instead of one per photo.
    auxiliary_paths = {path.resolve(strict=True) for path in (mask, *options.input_paths) if path}
    if mask and not mask.is_dir():
        check_shared_mask(mask, paths)
    photos = list_photos(paths, mask, auxiliary_paths, journal)
    _ = filler.library
    masks = MaskResolver(photos, mask, use_sidecars=any(path.is_dir() for path in paths))
    stems = make_unique_stems(photos)

    def fill_photo(photo: Path, report: Report) -> None:
        """Fill `photo` and add it to the journal, or mark `report` as skipped if its outputs are up to date."""
        mask_path = masks.resolve(photo)
        report["mask"] = mask_path and str(mask_path)
        key = _compute_fingerprint(options, output_options, photo, mask_path)
        if previous_report := journal.find_report(key):
            report |= convert_paths(previous_report, str, filler.expand_source_path) | report | {"status": "skipped"}
            return
        previous_outputs = journal.find_unmodified_outputs(photo) if output_options.output else ()
        try:
            filler.fill(photo, mask_path, report, output_directory / stems[photo], previous_outputs)
        except KeyboardInterrupt:
            filler.cancel_event.set()
            raise
        journal.add_entry(photo, list_output_paths(report), key, report)

    summary_template = "{done} filled, {skipped} done before, {failed} failed."
    run_batch(photos, fill_photo, summary_template, print_report, partial(_has_small_output, options))


def _has_small_output(options: FillOptions, photo: Path) -> bool:
    """Return whether the output for `photo` is small enough to be computed in parallel with others."""
    size = None if options.has_external_sources else read_stored_size(photo)  # external sources may be of any size
    if size is None:
        return False
    # The stored size ignores the EXIF orientation, so check both orientations.
    margins = max(sum(compute_margins(options.extend or (), shape)) for shape in (size, size[::-1]))
    return (size[0] + margins) * (size[1] + margins) * options.alternatives <= _MAX_PARALLEL_OUTPUT_PIXELS


def _compute_fingerprint(options: FillOptions, output_options: OutputOptions, *files: Path | None) -> str:
    """Return a digest of the options, and of the path, size and mtime of `files` and `options.input_paths`.

    Journals store the digest, so the hashed text is a stored format: its keys must not follow a rename in the code.
    """
    signatures = [
        (file.resolve(), get_file_signature(file)) if file else None for file in (*files, *options.input_paths)
    ]
    values = {
        "invert_mask": options.invert_mask,
        "large_hole": options.large_hole,
        "expand": options.expand,
        "avoid": options.avoid,
        "only": options.only,
        "lines": options.lines,
        "extend": options.extend,
        "donors": options.source_paths,
        "library": options.library,
        "band": options.band,
        "maps": options.maps,
        "alternatives": options.alternatives,
        "layer": options.layer,
        "seed": options.seed,
    }
    fields = ", ".join(f"{key}={value!a}" for key, value in values.items())
    text = f"(FillOptions({fields}), {output_options.extension!a}, {output_options.quality!a}, {signatures!a})"
    return hashlib.sha256(text.encode()).hexdigest()
