"""Vector strokes from the page, and their rasterization to masks."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from synth.imaging.arrays import Mask
from synth.imaging.morphology import BBox, get_bbox_shape, make_bbox_relative
from synth.runtime.errors import InputError
from synth.runtime.types import Float64Array

type StrokeLabel = Literal["hole", "avoid", "only", "lines", "none", "original"]
"""The first four labels are independent masks that `fill` takes. The last two erase all four."""
ERASER_LABELS = ("none", "original")  # "original" also erases the fills under the stroke

_MAX_COORDINATE_PX = 2**20  # Pillow's drawing overflows far beyond this
_MAX_POINT_COUNT = 50_000


def generate_id() -> int:
    """Return a random ID that avoids collisions with stored IDs and is exact as a JavaScript number."""
    return secrets.randbits(52)


@dataclass(frozen=True, eq=False)
class Stroke:
    """A polyline with round caps ("line") or a filled polygon ("area"), with one label."""

    label: StrokeLabel
    shape: Literal["line", "area"]
    radius_px: float
    points: Float64Array  # (N, 2) image coordinates (x, y)
    bbox: BBox
    id: int = field(default_factory=generate_id)

    @property
    def nbytes(self) -> int:
        """The approximate memory size of the points and the packed mask."""
        height, width = get_bbox_shape(self.bbox)
        return height * width // 8 + self.points.nbytes

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form for the page and for storage, in which the key "ink" holds the label."""
        return {"ink": self.label, "shape": self.shape, "radius": self.radius_px, "points": self.points.tolist()}

    def get_mask(self, region: BBox) -> Mask:
        """Return the stroke's coverage mask within `region`, which is relative to `self.bbox`."""
        return np.unpackbits(self._packed_mask[region[0]], axis=1, count=get_bbox_shape(self.bbox)[1]).view(bool)[
            :, region[1]
        ]

    @cached_property
    def _packed_mask(self) -> NDArray[np.uint8]:
        """The coverage mask of `self.bbox`, packed to eight pixels per byte."""
        (height, width), path = get_bbox_shape(self.bbox), self.points - (self.bbox[1].start, self.bbox[0].start)
        if self.shape == "area":
            return np.packbits(_rasterize_polygon(path, height, width), axis=1)
        canvas = Image.new("1", (width, height))
        draw = ImageDraw.Draw(canvas)
        draw.line(path.ravel().tolist(), fill=1, width=round(2 * self.radius_px))
        for x, y in path.tolist():
            draw.ellipse((x - self.radius_px, y - self.radius_px, x + self.radius_px, y + self.radius_px), fill=1)
        return np.frombuffer(canvas.tobytes(), np.uint8).reshape(height, -(-width // 8))


def parse_stroke(text: bytes, image_shape: tuple[int, ...]) -> Stroke:
    """Parse and validate JSON in the format of `Stroke.to_dict`, for an image of shape `image_shape`."""
    try:
        fields = json.loads(text)
        label, stroke_shape, radius = fields["ink"], fields["shape"], float(fields["radius"])
        points = np.array(fields["points"], float).round(2)
        is_valid = (
            label in get_args(StrokeLabel.__value__)
            and points.shape[1:] == (2,)
            and {"line": 1, "area": 3}[stroke_shape] <= len(points) <= _MAX_POINT_COUNT
            and 0 <= radius <= _MAX_COORDINATE_PX
            and np.abs(points).max() <= _MAX_COORDINATE_PX
        )
    except ValueError, TypeError, KeyError, OverflowError, RecursionError:
        is_valid = False
    if not is_valid:
        raise InputError(f"invalid stroke: expected ink, shape, radius and at most {_MAX_POINT_COUNT:,} (x, y) points")

    margin = radius if stroke_shape == "line" else 0
    left, top = np.clip(np.floor(points.min(axis=0) - margin), 0, image_shape[1::-1]).astype(int).tolist()
    right, bottom = np.clip(np.floor(points.max(axis=0) + margin) + 1, 0, image_shape[1::-1]).astype(int).tolist()
    return Stroke(label, stroke_shape, radius, points, (slice(top, bottom), slice(left, right)))


def rasterize_strokes(strokes: Sequence[Stroke], label: StrokeLabel, bbox: BBox) -> Mask:
    """Return the mask of `label` within `bbox` after applying `strokes`, erasers included, in order."""
    mask = np.zeros(get_bbox_shape(bbox), bool)
    for stroke in strokes:
        if stroke.label in (label, *ERASER_LABELS) and (overlap := intersect_bboxes(stroke.bbox, bbox)):
            stroke_mask = stroke.get_mask(make_bbox_relative(overlap, stroke.bbox))
            np.copyto(mask[make_bbox_relative(overlap, bbox)], stroke.label == label, where=stroke_mask)
    return mask


def has_visible_label(strokes: Sequence[Stroke], label: StrokeLabel) -> bool:
    """Return whether any pixel of `label` remains unerased. Only the strokes' bounding boxes are rasterized."""
    newest_first = reversed(list(enumerate(strokes)))
    return any(
        rasterize_strokes(strokes[index:], label, stroke.bbox).any()
        for index, stroke in newest_first
        if stroke.label == label
    )


def would_change_masks(strokes: Sequence[Stroke], stroke: Stroke) -> bool:
    """Return whether appending `stroke` to `strokes` would change the mask of any label."""
    stroke_mask = stroke.get_mask(np.s_[:, :])
    if stroke.label not in ERASER_LABELS:
        return bool((stroke_mask & ~rasterize_strokes(strokes, stroke.label, stroke.bbox)).any())
    labels = {other.label for other in strokes if other.label not in ERASER_LABELS}
    return any((stroke_mask & rasterize_strokes(strokes, label, stroke.bbox)).any() for label in labels)


def select_constraint_strokes(strokes: Sequence[Stroke]) -> list[Stroke]:
    """Return the "avoid", "only" and "lines" strokes, and the later erasers whose bounding boxes overlap them."""
    selected: list[Stroke] = []
    for stroke in strokes:
        if stroke.label not in ("hole", *ERASER_LABELS) or (
            stroke.label in ERASER_LABELS
            and any(
                other.label not in ERASER_LABELS and intersect_bboxes(other.bbox, stroke.bbox) for other in selected
            )
        ):
            selected.append(stroke)
    return selected


def intersect_bboxes(first: BBox, second: BBox) -> BBox | None:
    """Return the intersection of two bounding boxes, or None if it is empty."""
    rows, columns = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def _rasterize_polygon(vertices: Float64Array, height: int, width: int) -> Mask:
    """Return the (height, width) mask of pixel centers inside the polygon, by the nonzero winding rule.

    Pillow's even-odd rule would exclude regions that are encircled twice.
    """
    crossings = np.zeros((height, width + 1), np.int8)
    for (x0, y0), (x1, y1) in pairwise((np.vstack([vertices, vertices[0]]) - 0.5).tolist()):
        rows = np.arange(max(np.ceil(min(y0, y1)), 0), min(np.ceil(max(y0, y1)), height), dtype=int)
        if len(rows):
            columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, width).astype(int)
            crossings[rows, columns] += 1 if y1 > y0 else -1
    return crossings.cumsum(axis=1, dtype=np.int8)[:, :width].astype(bool)
