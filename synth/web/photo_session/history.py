"""The undo history of one photo, and the state that results from replaying it.

A fill enters the history when it is requested, and has no results until its job finishes. The fill queue is thus part
of the history: strokes can be added after a pending fill, and undoing a pending fill cancels it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from synth.runtime.errors import InputError
from synth.web.layers import FillLayer, Overlay
from synth.web.strokes import ERASER_LABELS, Stroke, has_visible_label, select_constraint_strokes
from synth.web.uploaded_file import UploadedFile

MAX_HISTORY_BYTES = 2**31


@dataclass(eq=False)
class FillEdit:
    """A fill request and its alternative results. Except for `alternatives`, the field names are stored keys."""

    again: bool  # replaces the previous fill and reuses its hole
    joined: bool  # the preceding edit triggered this fill, so both are undone and redone as one step
    alternatives: list[FillLayer] = field(default_factory=list)
    remark: str = ""  # warning displayed with the results
    chosen: int = 0  # index into `alternatives`
    rounds: int = 0  # completed batches of additional alternatives; seeds the next batch

    @property
    def nbytes(self) -> int:
        """The memory size of all results."""
        return sum(layer.nbytes for layer in self.alternatives)


@dataclass(frozen=True, eq=False)
class ClearEdit:
    """Removes the source file `source_id`, or all strokes if it is None."""

    source_id: int | None = None
    nbytes = 0


type Edit = Stroke | FillEdit | ClearEdit | UploadedFile  # an `UploadedFile` adds a source file


@dataclass(frozen=True, eq=False)
class FillInputs:
    """The layers, strokes and source files from which one fill is computed."""

    fill: FillEdit
    base_layers: list[Overlay]
    hole_strokes: list[Stroke]
    constraint_strokes: list[Stroke]
    source_files: list[UploadedFile]


class EditState:
    """The strokes, source files and layer stack that result from applying `edits` in order."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        self.strokes: list[Stroke] = []
        self.source_files: list[UploadedFile] = []
        self.layer_stack: list[FillInputs | Stroke] = []  # fills and eraser strokes, bottom to top
        self.last_fill: FillInputs | None = None
        for edit in edits:
            if isinstance(edit, Stroke):
                self._apply_stroke(edit)
            elif isinstance(edit, FillEdit):
                self._apply_fill(edit)
            elif isinstance(edit, UploadedFile):
                self.source_files = [*self.source_files, edit]
            elif edit.source_id is None:
                self.strokes = []
            else:
                self.source_files = [
                    source_file for source_file in self.source_files if source_file.id != edit.source_id
                ]

    @property
    def layers(self) -> list[Overlay]:
        """The eraser strokes and the selected result of each completed fill, bottom to top."""
        completed = (item for item in self.layer_stack if isinstance(item, Stroke) or item.fill.alternatives)
        return [item if isinstance(item, Stroke) else item.fill.alternatives[item.fill.chosen] for item in completed]

    @cached_property
    def has_hole(self) -> bool:
        """Whether any unerased "hole" pixel is waiting to be filled."""
        return has_visible_label(self.strokes, "hole")

    @property
    def has_changed_constraints(self) -> bool:
        """Whether the constraints or source files changed since the last fill, and no new hole is painted."""
        if not self.last_fill or self.has_hole:
            return False
        return (select_constraint_strokes(self.strokes), self.source_files) != (
            self.last_fill.constraint_strokes,
            self.last_fill.source_files,
        )

    def _apply_stroke(self, stroke: Stroke) -> None:
        """Append `stroke`; an "original" eraser also becomes a layer.

        A "hole" stroke first removes the "only" and "lines" strokes of the last fill.
        """
        if stroke.label == "hole" and self.last_fill:
            # "only" and "lines" strokes apply to the previous hole alone.
            expired = {other for other in self.last_fill.constraint_strokes if other.label in ("only", "lines")}
            self.strokes = [other for other in self.strokes if other not in expired]
        if stroke.label == "original":
            self.layer_stack.append(stroke)
        self.strokes.append(stroke)

    def _apply_fill(self, fill: FillEdit) -> None:
        """Push `fill` on the layer stack, consuming the hole strokes and keeping the constraint strokes.

        If `fill.again`, it replaces the last fill and takes its hole, minus the parts erased since.
        """
        hole_strokes = [stroke for stroke in self.strokes if stroke.label in ("hole", *ERASER_LABELS)]
        if fill.again and self.last_fill:
            index = self.layer_stack.index(self.last_fill)
            del self.layer_stack[index]
            hole_strokes = self.last_fill.hole_strokes + [
                item for item in self.layer_stack[index:] if isinstance(item, Stroke)
            ]
        self.last_fill = FillInputs(
            fill, self.layers, hole_strokes, select_constraint_strokes(self.strokes), self.source_files
        )
        self.strokes = list(self.last_fill.constraint_strokes)
        self.layer_stack.append(self.last_fill)


def is_pending_fill(edit: Edit) -> bool:
    """Return whether `edit` is a fill that has no result yet."""
    return isinstance(edit, FillEdit) and not edit.alternatives


class EditHistory:
    """Undo and redo stacks of edits, limited to `MAX_HISTORY_BYTES`."""

    def __init__(self) -> None:
        self.undo_stack: list[Edit] = []
        self.redo_stack: list[Edit] = []

    @property
    def current_state(self) -> EditState:
        """The state without the pending fills, whose hole strokes are therefore still visible."""
        return EditState(edit for edit in self.undo_stack if not is_pending_fill(edit))

    @property
    def projected_state(self) -> EditState:
        """The state after all pending fills have completed."""
        return EditState(self.undo_stack)

    @property
    def pending_fills(self) -> list[FillEdit]:
        """The fills on the undo stack that have no result yet, oldest first."""
        return [edit for edit in self.undo_stack if isinstance(edit, FillEdit) and is_pending_fill(edit)]

    def get_fill_inputs(self, fill: FillEdit) -> FillInputs:
        """Return the inputs of `fill`, by replaying the undo stack up to and including it."""
        inputs = EditState(self.undo_stack[: self.undo_stack.index(fill) + 1]).last_fill
        assert inputs
        return inputs

    def add_edit(self, edit: Edit) -> None:
        """Push `edit` and clear the redo stack. Raise `InputError` if that would exceed `MAX_HISTORY_BYTES`.

        A recomputation (`FillEdit.again`) replaces the last pending fill if that is also one.
        """
        self._check_memory_limit(edit.nbytes, self.undo_stack)
        if isinstance(edit, FillEdit) and edit.again and self.pending_fills and self.pending_fills[-1].again:
            self.undo_stack.remove(self.pending_fills[-1])  # superseded by `edit`
        self.undo_stack.append(edit)
        self.redo_stack.clear()

    def add_alternatives(self, fill: FillEdit, layers: list[FillLayer]) -> None:
        """Append to `fill.alternatives` each of `layers` that is not a duplicate."""
        self._check_memory_limit(sum(layer.nbytes for layer in layers), self.undo_stack + self.redo_stack)
        for layer in layers:
            if not any(layer.has_same_pixels(other) for other in fill.alternatives):
                fill.alternatives.append(layer)

    def undo(self) -> None:
        """Undo the last edit, if any. A joined fill is undone together with the edit that triggered it."""
        if self.undo_stack:
            self._undo_at(len(self.undo_stack) - 1)

    def redo(self) -> None:
        """Redo the last undone edit, if any, together with the fill that it triggered."""
        if self.redo_stack:
            self.undo_stack.append(self.redo_stack.pop())
        if self.redo_stack and isinstance(fill := self.redo_stack[-1], FillEdit) and fill.joined:
            self.undo_stack.append(self.redo_stack.pop())

    def cancel_pending_fills(self) -> None:
        """Undo every pending fill, together with the edit that triggered it."""
        for fill in reversed(self.pending_fills):
            self._undo_at(self.undo_stack.index(fill))

    def discard_pending_fills(self) -> None:
        """Remove every pending fill and keep its strokes."""
        self.undo_stack = [edit for edit in self.undo_stack if not is_pending_fill(edit)]

    def select_alternative(self, layer_id: int) -> None:
        """Select the result `layer_id` of the last fill. A changed selection clears a redo stack that has a fill.

        Raises `InputError` if a fill is pending or `layer_id` is not one of those results.
        """
        if self.pending_fills:
            raise InputError("a pending fill depends on the selected result; cancel it first")
        last_fill = self.current_state.last_fill
        layer_ids = [layer.id for layer in last_fill.fill.alternatives] if last_fill else []
        if not last_fill or layer_id not in layer_ids:
            raise InputError(f"layer {layer_id} is not a result of the last fill")
        if layer_id != layer_ids[last_fill.fill.chosen] and any(isinstance(edit, FillEdit) for edit in self.redo_stack):
            self.redo_stack.clear()  # the undone fills depend on the previous selection
        last_fill.fill.chosen = layer_ids.index(layer_id)

    def find_layers(self, layer_ids: list[int]) -> list[Overlay]:
        """Return the overlays with `layer_ids`, skipping any that an edit has discarded since the request."""
        edits = self.undo_stack + self.redo_stack
        overlays_by_id: dict[int, Overlay] = {edit.id: edit for edit in edits if isinstance(edit, Stroke)}
        overlays_by_id |= {
            layer.id: layer for edit in edits if isinstance(edit, FillEdit) for layer in edit.alternatives
        }
        return [overlays_by_id[layer_id] for layer_id in layer_ids if layer_id in overlays_by_id]

    def _undo_at(self, index: int) -> None:
        """Move the edit at `index` to the redo stack, together with its trigger if it is a joined fill."""
        self.redo_stack.append(edit := self.undo_stack.pop(index))
        if isinstance(edit, FillEdit) and edit.joined:
            self.redo_stack.append(self.undo_stack.pop(index - 1))

    @staticmethod
    def _check_memory_limit(added_bytes: int, retained_edits: list[Edit]) -> None:
        """Raise `InputError` if `added_bytes` and `retained_edits` together exceed `MAX_HISTORY_BYTES`."""
        if added_bytes + sum(edit.nbytes for edit in retained_edits) > MAX_HISTORY_BYTES:
            raise InputError(
                f"the undo history is full ({MAX_HISTORY_BYTES >> 30} GB); save and reopen the result to continue"
            )
