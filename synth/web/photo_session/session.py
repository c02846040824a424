"""The session of the Remove tab, which maps user actions to history edits and inpainting jobs."""

import time
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.morphology import bbox_to_ltrb
from synth.materials.loading import check_integer_dtypes
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback
from synth.web.jobs import CommitCallback, JobRequest
from synth.web.layers import Document, Overlay, get_overlay_bboxes
from synth.web.photo_session.history import ClearEdit, EditHistory, FillEdit, FillInputs, is_pending_fill
from synth.web.photo_session.inpainting import EMPTY_HOLE_MESSAGE, compute_alternative_fills, compute_initial_fills
from synth.web.photo_session.serialization import deserialize_edit, serialize_edit
from synth.web.session import Session
from synth.web.storage import FileWriter, SessionStore
from synth.web.strokes import ERASER_LABELS, Stroke, intersect_bboxes, rasterize_strokes, would_change_masks
from synth.web.uploaded_file import UploadedFile

if TYPE_CHECKING:
    from synth.completion.library.search import Library

_ALTERNATIVES_DELAY_SECONDS = 0.15  # Lets the page fetch the first result before the alternatives job occupies the CPU.


class PhotoSession(Session):
    """A photo with its edit history, and an optional library of source photos."""

    kind = "photo"

    def __init__(self, upload: UploadedFile, store: SessionStore, library: Library | None = None) -> None:
        super().__init__(upload, store)
        self.history = EditHistory()
        self._library = library
        self._alternatives_request: FillInputs | None = None  # the fill for which more results are requested

    def add_stroke(self, stroke: Stroke, auto_fill: bool) -> None:
        """Add `stroke` unless it changes nothing.

        A hole stroke triggers a fill if `auto_fill`. An "only" stroke, or a line over the last hole, recomputes the
        last fill unless a new hole is painted. An eraser that changes no mask of the projected state is relabeled
        "original", so that it erases the fills under it.
        """
        projected = self.history.projected_state
        if not would_change_masks(projected.strokes, stroke):
            if stroke.label not in ERASER_LABELS:
                return
            # An eraser stroke erases fills only if it touches no stroke, so trimming a mask keeps the fill below.
            current = self.history.current_state
            if not (
                would_change_masks(current.strokes, stroke) or self.document.has_changes_under(current.layers, stroke)
            ):
                return
            stroke = replace(stroke, label="original")
        self.history.add_edit(stroke)
        last_hole_strokes = projected.last_fill.hole_strokes if projected.last_fill else []
        overlaps_last_hole = any(
            other.label == "hole" and intersect_bboxes(other.bbox, stroke.bbox) for other in last_hole_strokes
        )
        if stroke.label == "hole" and auto_fill:
            self.history.add_edit(FillEdit(again=False, joined=True))
        elif stroke.label == "only" or (stroke.label == "lines" and overlaps_last_hole):
            self._refill_if_changed(joined=True)

    def add_source_file(self, source_file: UploadedFile) -> None:
        """Add an image to copy from, and recompute the last fill with it unless a new hole is painted."""
        check_integer_dtypes((Path(file.name), file.picture) for file in (self.upload, source_file))
        self.history.add_edit(source_file)
        self._refill_if_changed(joined=True)

    def clear(self, source_id: int | None = None) -> None:
        """Remove the source file `source_id`, or all strokes if it is None. Adds no edit if nothing would change."""
        projected = self.history.projected_state
        if projected.strokes if source_id is None else any(other.id == source_id for other in projected.source_files):
            self.history.add_edit(ClearEdit(source_id))

    def request_fill(self) -> None:
        """Queue a fill of the painted hole, or else recompute the last fill if its constraints have changed."""
        if self.history.projected_state.has_hole:
            self.history.add_edit(FillEdit(again=False, joined=False))
        elif not self._refill_if_changed(joined=False) and not self.history.pending_fills:
            raise InputError(EMPTY_HOLE_MESSAGE)

    def request_alternatives(self) -> None:
        """Request more results for the last fill, or recompute it if its constraints have changed."""
        if not self._refill_if_changed(joined=False):
            self._alternatives_request = self._alternatives_request or self.history.current_state.last_fill

    def _refill_if_changed(self, joined: bool) -> bool:
        """Queue a replacement of the last fill if its constraints have changed. Return whether one was queued.

        With `joined`, the replacement and the preceding edit form one undo step.
        """
        if has_changed := self.history.projected_state.has_changed_constraints:
            self.history.add_edit(FillEdit(again=True, joined=joined))
        return has_changed

    def cancel_jobs(self) -> None:
        """Undo the pending fills with the edits that triggered them, and withdraw the request for alternatives."""
        self.history.cancel_pending_fills()
        self._alternatives_request = None

    def get_job_requests(self) -> dict[str, JobRequest]:
        """Return the job of the oldest pending fill, or else of the requested alternatives, or none.

        Also drops a request for alternatives whose fill is no longer the last one.
        """
        last_fill = self.history.projected_state.last_fill
        if self._alternatives_request and not (
            last_fill and last_fill.fill is self._alternatives_request.fill and last_fill.fill.alternatives
        ):
            self._alternatives_request = None
        if pending_fills := self.history.pending_fills:
            inputs = self.history.get_fill_inputs(pending_fills[0])
            return {
                "fill": JobRequest(inputs.fill, partial(self._run_fill_job, inputs), self.history.discard_pending_fills)
            }
        if last_inputs := self._alternatives_request:
            return {
                "alternatives": JobRequest(
                    last_inputs, partial(self._run_alternatives_job, last_inputs), self.cancel_jobs
                )
            }
        return {}

    def _run_fill_job(self, inputs: FillInputs, progress: ProgressCallback) -> CommitCallback:
        """Compute a fill. Return the callback that stores its results and, if there is only one, requests more."""
        layers, warning = compute_initial_fills(self.document, inputs, self._library, progress)

        def commit() -> None:
            self.history.add_alternatives(inputs.fill, layers)
            inputs.fill.remark = warning
            self._alternatives_request = inputs if len(inputs.fill.alternatives) == 1 else None

        return commit

    def _run_alternatives_job(self, inputs: FillInputs, progress: ProgressCallback) -> CommitCallback:
        """Compute one more batch of results for a fill, and return the callback that stores them."""
        time.sleep(_ALTERNATIVES_DELAY_SECONDS)
        progress(0)
        layers = compute_alternative_fills(self.document, inputs, progress)

        def commit() -> None:
            self.history.add_alternatives(inputs.fill, layers)
            inputs.fill.rounds += 1
            self._alternatives_request = None

        return commit

    def compute_removal_mask(self) -> Mask:
        """Return the (H, W) mask of all painted holes, filled or not, excluding erased parts of fills."""
        return self._compute_filled_mask() | rasterize_strokes(
            self.history.current_state.strokes, "hole", self.document.bbox
        )

    def _compute_filled_mask(self) -> Mask:
        """Return the (H, W) mask of the holes of all completed fills, minus their erased parts."""
        mask = np.zeros(self.upload.picture.pixels.shape[:2], bool)
        for item in self.history.current_state.layer_stack:
            if isinstance(item, Stroke):
                mask[item.bbox] &= ~item.get_mask(np.s_[:, :])
            else:
                mask |= rasterize_strokes(item.hole_strokes, "hole", self.document.bbox)
        return mask

    def find_document(self, document_id: int, layer_ids: list[int]) -> tuple[Document, list[Overlay]] | None:
        """Return the photo and its overlays with `layer_ids`, or None if `document_id` is not the photo's."""
        return (self.document, self.history.find_layers(layer_ids)) if document_id == self.document.id else None

    def get_result(self) -> tuple[Document, list[Overlay]]:
        """Return the photo and its current overlays for a download. With a gain map, the metadata records the hole."""
        picture = self.document.picture
        if picture.metadata.gain_map:
            picture = replace(picture, metadata=picture.metadata.with_hole(self._compute_filled_mask()))
        return replace(self.document, picture=picture), self.history.current_state.layers

    def compute_edit_fingerprint(self) -> str:
        """Return a SHA-256 of the undo and redo stacks, or "" if both are empty. Pending fills are omitted.

        Only the selected result of each fill is hashed: the others can arrive in the background after a save.
        """
        done, undone = (
            [entry["results"][entry["chosen"]] if entry["step"] == "fill" else entry for entry in entries]
            for entries in self._serialize_history({})
        )
        return sha256(repr((done, undone)).encode()).hexdigest() if done or undone else ""

    def to_dict(self) -> dict[str, Any]:
        """Return the session's state for the page: strokes, layers, source files, last fill and available actions."""
        current, projected = self.history.current_state, self.history.projected_state
        fill = current.last_fill and current.last_fill.fill
        return super().to_dict() | {
            "strokes": [stroke.to_dict() for stroke in current.strokes],
            "layers": [
                {"id": layer.id, "bboxes": [*map(bbox_to_ltrb, get_overlay_bboxes(layer))]} for layer in current.layers
            ],
            "sourceFiles": [{"id": source_file.id, "name": source_file.name} for source_file in current.source_files],
            "fill": fill
            and {
                "alternatives": [layer.to_dict() for layer in fill.alternatives],
                "bboxes": [*map(bbox_to_ltrb, get_overlay_bboxes(fill.alternatives[0]))],
                "selectedId": fill.alternatives[fill.chosen].id,
                "warning": fill.remark,
            },
            "pendingFillCount": len(self.history.pending_fills),
            "hasHole": projected.has_hole,
            "hasChangedConstraints": projected.has_changed_constraints,
            "canClear": bool(projected.strokes),
            "canUndo": bool(self.history.undo_stack),
            "canRedo": bool(self.history.redo_stack),
        }

    def _serialize_history(self, files: dict[str, FileWriter]) -> list[list[dict[str, Any]]]:
        """Return the index entries of the undo and redo stacks, and add writers for their data files to `files`.

        Pending fills are omitted, so only their strokes persist.
        """
        return [
            [serialize_edit(edit, files) for edit in edits if not is_pending_fill(edit)]
            for edits in (self.history.undo_stack, self.history.redo_stack)
        ]

    def _build_index(self, files: dict[str, FileWriter]) -> dict[str, Any]:
        """Return the `index.json` fields: a summary and the undo and redo stacks. Add their file writers to `files`."""
        done, undone = self._serialize_history(files)
        fill_count = sum(entry["step"] == "fill" and not entry["again"] for entry in done)
        summary = f"{fill_count} fill{'s' * (fill_count > 1)}" if fill_count else "painted" if done else "no changes"
        return {"summary": summary, "done": done, "undone": undone}

    def _restore_edits(self, index: dict[str, Any], directory: Path) -> None:
        """Load the undo and redo stacks from `index` and the data files in `directory`."""
        shape = self.upload.picture.pixels.shape
        for entry in index["done"]:
            self.history.undo_stack.append(deserialize_edit(entry, directory, shape))
        self.history.redo_stack = [deserialize_edit(entry, directory, shape) for entry in index["undone"]]
