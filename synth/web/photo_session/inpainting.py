"""Computation of fill layers with the public `fill`, `fill_alternatives` and `complete`."""

from typing import TYPE_CHECKING, Any

import synth
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.color import convert_like
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback
from synth.web.layers import Document, FillLayer, extract_changed_tiles
from synth.web.photo_session.history import FillInputs
from synth.web.strokes import StrokeLabel, has_visible_label, rasterize_strokes
from synth.web.uploaded_file import get_display_name

if TYPE_CHECKING:
    from synth.completion.library.search import Library

EMPTY_HOLE_MESSAGE = "nothing on the photo is painted; brush over the object to remove first"
_ALTERNATIVES_PER_BATCH = 4
_CONSTRAINT_LABELS: tuple[StrokeLabel, ...] = ("avoid", "only", "lines")


def compute_initial_fills(
    document: Document, inputs: FillInputs, library: Library | None, progress: ProgressCallback
) -> tuple[list[FillLayer], str]:
    """Return the first results of a fill and a warning ("" if none).

    Uses `complete` if there is a library or a source file. If that fails with a library, retries without the library.
    """
    image, hole_mask, constraint_masks = _build_fill_arguments(document, inputs)
    if library is None and not inputs.source_files:
        result = synth.fill(image, hole_mask, progress=progress, **constraint_masks)
        return [FillLayer(extract_changed_tiles(result.image, result.hole))], ""

    profile = document.picture.metadata.icc
    source_images = [
        convert_like(source_file.picture.pixels, source_file.picture.metadata.icc, image, profile)
        for source_file in inputs.source_files
    ]
    options: dict[str, Any] = constraint_masks | {
        "profile": profile,
        "original": document.picture.pixels,
        "progress": progress,
    }
    try:
        results = synth.complete(
            image, hole_mask, library, donors=source_images, count=_ALTERNATIVES_PER_BATCH, **options
        )
    except InputError as error:
        if library is None:
            raise
        cause = str(error).partition(";")[0]  # the rest is advice for the command line
        return compute_initial_fills(document, inputs, None, progress)[0], f"Filled without the library: {cause}."

    source_names = {f"donors[{index}]": source_file.name for index, source_file in enumerate(inputs.source_files)}
    layers = []
    for result in results:
        name = source_names.get(str(result.source), get_display_name(result.source)) if result.source else None
        layers.append(FillLayer(extract_changed_tiles(result.image, result.hole), name, result.outside))
    warnings = [
        f"{source_names[name]} is not used: {reason}." for name, reason in results[0].dropped if name in source_names
    ]
    if not warnings and not any(result.fits for result in results):
        warnings = ["No second shot fits well." if library is None else "Nothing in the library fits well."]
    return layers, " ".join(warnings)


def compute_alternative_fills(document: Document, inputs: FillInputs, progress: ProgressCallback) -> list[FillLayer]:
    """Compute one more batch of inpainting results, seeded by the number of previous batches."""
    image, hole_mask, constraint_masks = _build_fill_arguments(document, inputs)
    results = synth.fill_alternatives(
        image, hole_mask, _ALTERNATIVES_PER_BATCH, seed=inputs.fill.rounds, progress=progress, **constraint_masks
    )
    return [FillLayer(extract_changed_tiles(result.image, result.hole)) for result in results]


def _build_fill_arguments(document: Document, inputs: FillInputs) -> tuple[ImageArray, Mask, dict[str, Any]]:
    """Return the composited image, the hole mask, and the constraint masks by keyword. Raise if the hole is empty."""
    hole_mask = rasterize_strokes(inputs.hole_strokes, "hole", document.bbox)
    if not hole_mask.any():
        raise InputError(EMPTY_HOLE_MESSAGE)
    labels = (label for label in _CONSTRAINT_LABELS if has_visible_label(inputs.constraint_strokes, label))
    constraint_masks: dict[str, Any] = {
        label: rasterize_strokes(inputs.constraint_strokes, label, document.bbox) for label in labels
    }
    if "lines" in constraint_masks and not (constraint_masks["lines"] & hole_mask).any():
        del constraint_masks["lines"]  # they were drawn for another hole
    return document.composite_layers(inputs.base_layers), hole_mask, constraint_masks
