"""Line segment detection with subpixel accuracy.

As in LSD (von Gioi, Jakubowicz, Morel and Randall 2010), a segment grows from a strong gradient over pixels with
aligned gradients. Only edgels, the local gradient maxima, are used (Canny 1986; Devernay 1995), so a segment is traced
along its line without region growing.
"""

from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array, Float64Array, IndexArray, Int32Array

_BLUR_SIGMA_PX = 1.0  # suppresses aliasing on oblique edges
_BORDER_PX = 3  # the blur distorts edges this close to the image border
_MIN_GRADIENT_RATIO = 0.5  # relative to the mean gradient magnitude
_MIN_ALIGNMENT_COSINE = float(np.cos(np.radians(22.5)))  # between a gradient and its segment's normal
_MAX_EDGEL_DISTANCE_PX = 1.0  # from the segment
_MAX_TURNING_RAD = 0.5  # gradient rotation from end to end; more indicates an arc
_MAX_GAP_PX = 2  # consecutive missing edgels
# Gradients determine the direction until the edgels' scatter along the segment exceeds this.
_DIRECTION_PRIOR_WEIGHT = 8.0
_X, _Y, _DX, _DY, _MAGNITUDE = range(5)  # edgel columns: position, unit gradient, gradient magnitude


class LineSegments(NamedTuple):
    """Line segments with subpixel endpoints.

    With y pointing down, the brighter side is on the left when moving from start to end.
    """

    starts: Float64Array  # (N, 2)
    ends: Float64Array  # (N, 2)

    @property
    def lengths(self) -> Float64Array:
        return np.asarray(np.hypot(*(self.ends - self.starts).T))

    @property
    def midpoints(self) -> Float64Array:
        """The `(N, 2)` midpoints (x, y)."""
        return (self.starts + self.ends) / 2

    @property
    def directions(self) -> Float64Array:
        """The `(N, 2)` unit vectors (dx, dy) from start to end."""
        return (self.ends - self.starts) / self.lengths[:, None]

    def select(self, selection: Mask | IndexArray | slice) -> LineSegments:
        """Return the segments selected by a mask, indices or a slice."""
        return LineSegments(self.starts[selection], self.ends[selection])


def detect_line_segments(gray: Float32Array, known_mask: Mask | None = None, min_length_px: int = 12) -> LineSegments:
    """Detect straight edges of at least `min_length_px` in an `(H, W)` image of any scale, longest first.

    Pixels outside `known_mask` are ignored, and the mask boundary is not an edge: segments end about five pixels before
    it. A thin line yields one segment for each side.
    """
    # The blur propagates NaN, which suppresses edgels near unknown pixels.
    smoothed = gaussian_blur(
        gray if known_mask is None else np.where(known_mask, gray, np.float32("nan")), _BLUR_SIGMA_PX
    )
    edgels, edgel_indices = np.empty((gray.size, 5), np.float32), np.full(gray.shape, -1, np.int32)
    edgels = edgels[: _find_edgels(smoothed, np.zeros_like(smoothed), edgels, edgel_indices)]
    # An approximate order suffices, and uint8 keys allow a counting sort.
    sort_keys = 255 - (255 * np.sqrt(edgels[:, _MAGNITUDE] / edgels[:, _MAGNITUDE].max(initial=0))).astype(np.uint8)
    output = np.empty((len(edgels), 4))
    output = output[
        : _trace_segments(edgels, edgel_indices, np.argsort(sort_keys, kind="stable"), min_length_px, output)
    ]
    segments = LineSegments(output[:, :2], output[:, 2:])
    return segments.select(np.argsort(-segments.lengths, kind="stable"))


@kernel
def _find_edgels(
    smoothed: Float32Array, magnitudes: Float32Array, edgels: Float32Array, edgel_indices: Int32Array
) -> int:
    """Write the local maxima of the gradient magnitude to `edgels` and `edgel_indices`, and return their count."""
    height, width = smoothed.shape
    total, finite_count, half = 0.0, 0, np.float32(0.5)
    for y in range(1, height - 1):
        above, below, left, right, row = (
            smoothed[y - 1, 1:],
            smoothed[y + 1, 1:],
            smoothed[y],
            smoothed[y, 2:],
            magnitudes[y, 1:],
        )
        for x in range(width - 2):
            magnitude = half * np.sqrt((right[x] - left[x]) ** 2 + (below[x] - above[x]) ** 2)
            row[x] = magnitude
            total += magnitude if magnitude < np.inf else 0
            finite_count += magnitude < np.inf
    threshold, count = _MIN_GRADIENT_RATIO * total / max(finite_count, 1), 0
    for y in range(_BORDER_PX, height - _BORDER_PX):
        for x in range(_BORDER_PX, width - _BORDER_PX):
            magnitude = magnitudes[y, x]
            if not threshold < magnitude < np.inf:
                continue
            dx, dy = smoothed[y, x + 1] - smoothed[y, x - 1], smoothed[y + 1, x] - smoothed[y - 1, x]
            step_x = int(abs(dx) > abs(dy))
            step_y = 1 - step_x
            rise, fall = magnitude - magnitudes[y - step_y, x - step_x], magnitude - magnitudes[y + step_y, x + step_x]
            if (rise > 0) & (fall >= 0):
                shift = rise / (rise + fall) - half  # vertex of the parabola through the three samples
                edgels[count, _X], edgels[count, _Y] = x + shift * step_x, y + shift * step_y
                edgels[count, _DX], edgels[count, _DY] = half * dx / magnitude, half * dy / magnitude
                edgels[count, _MAGNITUDE], edgel_indices[y, x] = magnitude, count
                count += 1
    return count


@kernel
def _trace_segments(
    edgels: Float32Array, edgel_indices: Int32Array, seeds: IndexArray, min_length_px: int, output: Float64Array
) -> int:
    """Trace a segment both ways from each unused edgel, fitting `v = intercept + slope * u`. Return the count.

    `u` is the image axis closer to the edge direction and `v` is the other, both relative to the seed. A row of
    `output` is (start x, start y, end x, end y).
    """
    height, width = edgel_indices.shape
    count = 0
    for seed in seeds:
        if edgels[seed, _MAGNITUDE] == 0:  # already used
            continue
        u_axis = int(abs(edgels[seed, _DX]) > abs(edgels[seed, _DY]))
        v_axis = 1 - u_axis
        seed_u, seed_v = float(edgels[seed, u_axis]), float(edgels[seed, v_axis])
        polarity = 1.0 if edgels[seed, _DX + v_axis] > 0 else -1.0
        intercept, slope = 0.0, -float(edgels[seed, _DX + u_axis] / edgels[seed, _DX + v_axis])
        n = sum_u = sum_v = sum_uu = sum_uv = sum_du = sum_dv = sum_udu = u_start = u_end = 0.0
        for step in range(1, -2, -2):
            column, gap_length = int(seed_u + 0.5) + min(step, 0), 0
            while gap_length <= _MAX_GAP_PX:
                row = int(seed_v + intercept + slope * (column - seed_u) + 0.5)
                x, y = (row, column) if u_axis else (column, row)
                if not (0 < x < width - 1 and 0 < y < height - 1):
                    break
                norm = np.sqrt(1 + slope * slope)
                best, best_distance = -1, _MAX_EDGEL_DISTANCE_PX * norm
                for offset in range(-1, 2):
                    edgel = edgel_indices[y + offset * v_axis, x + offset * u_axis]
                    if edgel >= 0 and edgels[edgel, _MAGNITUDE] > 0:
                        distance = abs(
                            edgels[edgel, v_axis] - seed_v - intercept - slope * (edgels[edgel, u_axis] - seed_u)
                        )
                        alignment = polarity * (edgels[edgel, _DX + v_axis] - slope * edgels[edgel, _DX + u_axis])
                        if distance < best_distance and alignment > _MIN_ALIGNMENT_COSINE * norm:
                            best, best_distance = edgel, distance
                column, gap_length = column + step, gap_length + 1
                if best < 0:
                    continue
                u, v, gap_length = edgels[best, u_axis] - seed_u, edgels[best, v_axis] - seed_v, 0
                n, sum_u, sum_v = n + 1, sum_u + u, sum_v + v
                sum_uu, sum_uv = sum_uu + u * u, sum_uv + u * v
                sum_du, sum_dv = sum_du + edgels[best, _DX + u_axis], sum_dv + edgels[best, _DX + v_axis]
                sum_udu += u * edgels[best, _DX + u_axis]
                u_start, u_end = min(u_start, u), max(u_end, u)
                edgels[best, _MAGNITUDE] = 0
                slope = sum_uv - sum_u * sum_v / n - _DIRECTION_PRIOR_WEIGHT * sum_du / sum_dv
                slope /= sum_uu - sum_u * sum_u / n + _DIRECTION_PRIOR_WEIGHT
                intercept = (sum_v - slope * sum_u) / n
        norm = np.sqrt(1 + slope * slope)
        turning = norm * (u_end - u_start) * (sum_udu - sum_u * sum_du / n) / (sum_uu - sum_u * sum_u / n)
        if n * norm >= min_length_px and abs(turning) < _MAX_TURNING_RAD:
            if (polarity > 0) != (u_axis == 1):
                u_start, u_end = u_end, u_start
            output[count, u_axis], output[count, v_axis] = seed_u + u_start, seed_v + intercept + slope * u_start
            output[count, 2 + u_axis], output[count, 2 + v_axis] = seed_u + u_end, seed_v + intercept + slope * u_end
            count += 1
    return count
