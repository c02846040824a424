"""Serialization of photo edits: one index entry per edit, with bulk data in separate files."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from synth.imaging.morphology import bbox_to_ltrb
from synth.web.layers import FillLayer
from synth.web.photo_session.history import ClearEdit, Edit, FillEdit
from synth.web.storage import FileWriter
from synth.web.strokes import Stroke, parse_stroke
from synth.web.uploaded_file import UploadedFile

_STORED_FILL_FIELDS = ("again", "joined", "remark", "chosen", "rounds")


def serialize_edit(edit: Edit, files: dict[str, FileWriter]) -> dict[str, Any]:
    """Return the index entry of `edit`, and add writers for the files that it references to `files`."""
    if isinstance(edit, Stroke):
        files[f"{edit.id}.json"] = lambda file: file.write(json.dumps(edit.to_dict()).encode())
        return {"step": "stroke", "id": edit.id}
    if isinstance(edit, UploadedFile):
        files[f"{edit.id}.shot"] = lambda file: file.write(edit.content)
        return {"step": "shot", "id": edit.id, "name": edit.name}
    if isinstance(edit, ClearEdit):
        return {"step": "clear", "shot": edit.source_id}
    files |= {f"{layer.id}.npz": partial(_write_layer, layer) for layer in edit.alternatives}
    results = [layer.to_dict() for layer in edit.alternatives]
    return {"step": "fill", "results": results} | {name: getattr(edit, name) for name in _STORED_FILL_FIELDS}


def deserialize_edit(entry: dict[str, Any], directory: Path, image_shape: tuple[int, ...]) -> Edit:
    """Rebuild an edit from its index `entry` and its files in `directory`, for a photo of `image_shape`."""
    if entry["step"] == "clear":
        return ClearEdit(entry["shot"])
    if entry["step"] == "fill":
        fill = FillEdit(**{name: entry[name] for name in _STORED_FILL_FIELDS})
        fill.alternatives = [_read_layer(result, directory) for result in entry["results"]]
        fill.chosen = range(len(fill.alternatives))[fill.chosen]
        return fill
    edit_id = int(entry["id"])
    if entry["step"] == "shot":
        return replace(UploadedFile.from_bytes(entry["name"], (directory / f"{edit_id}.shot").read_bytes()), id=edit_id)
    return replace(parse_stroke((directory / f"{edit_id}.json").read_bytes(), image_shape), id=edit_id)


def _write_layer(layer: FillLayer, file: BinaryIO) -> None:
    """Write the tiles of `layer` and their bounding boxes to `file` in .npz format."""
    np.savez(file, *(tile for _, tile in layer.tiles), boxes=[bbox_to_ltrb(bbox) for bbox, _ in layer.tiles])


def _read_layer(entry: dict[str, Any], directory: Path) -> FillLayer:
    """Load the layer that the index `entry` describes from its .npz file in `directory`."""
    with np.load(directory / f"{int(entry['id'])}.npz") as arrays:
        bboxes = [(slice(top, bottom), slice(left, right)) for left, top, right, bottom in arrays["boxes"].tolist()]
        return FillLayer([(bbox, arrays[f"arr_{index}"]) for index, bbox in enumerate(bboxes)], **entry)
