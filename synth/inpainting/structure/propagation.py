"""Structure propagation along curves that cross the hole (after Sun, Yuan, Jia and Shum 2005).

Points are in full-resolution pixels of the context window.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from synth.geometry.points import to_complex, to_points
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import compute_local_mean
from synth.imaging.morphology import BBox, get_bbox_shape
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array, Float64Array, IndexArray, Int32Array

CORE_WIDTH_FRACTION = 0.6  # fraction of a strip's width that has full confidence
_TONE_SAMPLE_OFFSETS = np.array([-0.8, 0.8])  # across a strip, in half widths
_TONE_SIGMA_POINTS = 8.0  # along a curve


class Polyline(NamedTuple):
    """`(n, 2)` points along a curve, with a unit normal at each."""

    points: Float64Array
    normals: Float64Array

    def select(self, indices: IndexArray) -> Polyline:
        return Polyline(self.points[indices], self.normals[indices])

    def offset_points(self, offsets: ImageArray) -> Float64Array:
        """Return the `(n, m, 2)` points at `(m,)` or `(n, m)` `offsets` along the normals."""
        return np.asarray(self.points[:, None] + self.normals[:, None] * offsets[..., None])


class CurveSegment(NamedTuple):
    """The part of a curve in the hole, with points at most one pixel apart, and the source of each point."""

    polyline: Polyline
    entry_source: Polyline  # outside the hole, where the curve enters
    exit_source: Polyline  # outside the hole, where the curve exits
    half_width_px: float  # distance from the curve at which confidence reaches 0


# Returns the image values at the given points, and a mask of the points that are valid sources.
type ImageSampler = Callable[[Float64Array], tuple[Float32Array, Mask]]


def build_polyline(points: Float64Array) -> Polyline:
    """Build a polyline with unit normals from `(n, 2)` `points`."""
    tangents = np.gradient(to_complex(points))
    return Polyline(points, to_points(1j * tangents / (abs(tangents) + 1e-12)))


def reflect_distances(distances: ImageArray, length: float) -> ImageArray:
    """Fold `distances` into [0, `length`] by reflection at both ends."""
    return np.asarray(length - abs(distances % (2 * length) - length))


def propagate_structure(
    curves: Sequence[CurveSegment], bbox: BBox, spacing: float, sample_image: ImageSampler
) -> tuple[tuple[IndexArray, IndexArray], Float32Array, Float32Array]:
    """Compute the value of each pixel of `bbox` near a curve from the sources of the nearest curve point.

    Curve points are at most `spacing` pixels apart. Return the pixels' (rows, columns) in `bbox`, their values, and
    their confidence, which is 1 in the core of a strip and 0 at its edge.
    """
    polyline, entry_source, exit_source = (
        Polyline(*map(np.concatenate, zip(*polylines, strict=True)))
        for polylines in list(zip(*curves, strict=True))[:3]
    )
    point_counts = [len(curve.polyline.points) for curve in curves]
    half_widths = np.repeat([curve.half_width_px for curve in curves], point_counts)
    exit_weights = np.concatenate([np.linspace(-1, 2, count).clip(0, 1) for count in point_counts])
    points = polyline.points - (bbox[1].start, bbox[0].start)
    table = np.array([*points.T, *polyline.normals.T, half_widths], np.float32)
    nearest_indices, costs = (
        np.full(get_bbox_shape(bbox), -1, np.int32),
        np.full(get_bbox_shape(bbox), np.inf, np.float32),
    )
    _assign_nearest_points(table, np.float32(spacing), nearest_indices, costs)
    y, x = np.nonzero(nearest_indices >= 0)
    nearest = nearest_indices[y, x]
    local_coords = (x + 1j * y - to_complex(points)[nearest]) / to_complex(polyline.normals)[nearest]

    def sample_sources(point_indices: ImageArray, offsets: ImageArray) -> tuple[Float32Array, Mask]:
        """Sample the entry and exit sources of curve points, at complex `offsets` (normal + i * tangential)."""
        return sample_image(
            np.array(
                [
                    to_points(
                        to_complex(source.points)[point_indices] + offsets * to_complex(source.normals)[point_indices]
                    )
                    for source in (entry_source, exit_source)
                ]
            )
        )

    values, valid_mask = sample_sources(nearest, local_coords)
    margin_samples = sample_sources(
        np.tile(np.arange(len(points)), (2, 1)), _TONE_SAMPLE_OFFSETS[:, None] * half_widths
    )
    parts = (np.split(part, np.cumsum(point_counts)[:-1], axis=2) for part in margin_samples)
    tone_drifts = np.concatenate(list(map(_compute_tone_drift, curves, *parts, strict=True)), axis=2)[:, :, nearest]
    normal_offsets = (local_coords.real / half_widths[nearest]).astype(np.float32)
    values -= (
        tone_drifts[:, 0]
        + (tone_drifts[:, 1] - tone_drifts[:, 0]) * (0.5 + normal_offsets / CORE_WIDTH_FRACTION).clip(0, 1)[:, None]
    )
    weights = (np.array([1 - exit_weights[nearest], exit_weights[nearest]], np.float32) + 1e-6) * valid_mask
    values = (values * (weights / (weights.sum(axis=0) + 1e-20))[..., None]).sum(axis=0)
    confidence = ((1 - abs(normal_offsets)) / (1 - CORE_WIDTH_FRACTION)).clip(0, 1) * valid_mask.any(axis=0)
    return (y, x), values, confidence


def _compute_tone_drift(curve: CurveSegment, margin_samples: Float32Array, valid_mask: Mask) -> Float32Array:
    """Compute the deviation of the copied tone from a linear ramp between the two ends of `curve`.

    The axes of `margin_samples` and the result are (entry or exit source, strip margin, point, channel).
    """
    points, rows = curve.polyline.points, margin_samples.reshape(4, 1, *margin_samples.shape[2:])
    valid_rows = valid_mask.reshape(4, 1, -1)
    tones = np.reshape(
        [compute_local_mean(*row, _TONE_SIGMA_POINTS) for row in zip(rows, valid_rows, strict=True)],
        margin_samples.shape,
    )
    has_tone = np.reshape([gaussian_blur(row, _TONE_SIGMA_POINTS) > 0.1 for row in valid_rows], valid_mask.shape)
    entry_index, exit_index = (
        np.linalg.norm(curve.entry_source.points - points[0], axis=1).argmin(),
        np.linalg.norm(curve.exit_source.points - points[-1], axis=1).argmin(),
    )
    start, stop = tones[0, :, entry_index, None], tones[1, :, exit_index, None]
    linear_ramp = start + np.linspace(0, 1, len(points), dtype=np.float32)[:, None] * (stop - start)
    return np.asarray(
        (tones - linear_ramp)
        * (has_tone & has_tone[0, :, entry_index, None] & has_tone[1, :, exit_index, None])[..., None]
    )


@kernel
def _assign_nearest_points(
    table: Float32Array, spacing: np.float32, nearest_indices: Int32Array, costs: Float32Array
) -> None:
    """Assign each pixel in a strip to its nearest curve point. A column of `table` is (x, y, nx, ny, half width)."""
    for point_index in range(table.shape[1]):
        x0, y0, nx, ny = table[0, point_index], table[1, point_index], table[2, point_index], table[3, point_index]
        # Normals diverge on a curve.
        half_width, tolerance = table[4, point_index], spacing + np.float32(0.1) * table[4, point_index]
        radius_x, radius_y = half_width * abs(nx) + tolerance, half_width * abs(ny) + tolerance
        for y in range(max(int(y0 - radius_y), 0), min(int(y0 + radius_y) + 2, nearest_indices.shape[0])):
            for x in range(max(int(x0 - radius_x), 0), min(int(x0 + radius_x) + 2, nearest_indices.shape[1])):
                lateral, tangential = ((x - x0) * nx + (y - y0) * ny) / half_width, (x - x0) * ny - (y - y0) * nx
                cost = lateral * lateral + (tangential / half_width) ** 2
                if abs(lateral) < 1 and abs(tangential) <= tolerance and cost < costs[y, x]:
                    nearest_indices[y, x], costs[y, x] = point_index, cost
