"""Hole initialization by directional interpolation, which continues straight edges such as horizons across the hole.

Each hole pixel is a weighted mean of the boundary pixels hit by rays cast from it. A ray has a higher weight if it is
short, parallel to the edge at its endpoint, similar in color at both ends, and horizontal. Without edges, the result is
a smooth membrane. Coordinates are (row, column) indices.
"""

import numpy as np

from synth.imaging.arrays import Mask
from synth.imaging.morphology import dilate_3x3
from synth.inpainting.pyramid import PyramidLevel
from synth.runtime.jit import kernel
from synth.runtime.simd import load, reduce_add, splat, store
from synth.runtime.threads import parallel_map_ranges
from synth.runtime.types import Float32Array

_RAY_ANGLES = np.pi * np.arange(36) / 36
_RAY_WEIGHTS = 1 + 2 * np.cos(_RAY_ANGLES) ** 8  # horizontal structures are the most common
_BIAS_STRENGTH = 3  # concentration of the ray weights around `bias_angle`
_PIXELS_PER_TASK = 512
_TENSOR_SIGMA_PX = 2  # integration scale of the structure tensor
_GRADIENT_ENERGY_FLOOR = 1e-3  # a squared gradient too weak to be an edge
_COLOR_MATCH_BONUS = 4  # extra weight of a line whose endpoints have the same color
_COLOR_MATCH_SCALE = 0.2  # squared difference, in standard deviations of the image
_MIN_TANGENT_ENERGY_FRACTION = 0.01  # lower bound on the gradient energy along an edge


def interpolate_along_edges(
    level: PyramidLevel, finer_level: PyramidLevel, canvas: Float32Array, bias_angle: float | None = None
) -> Float32Array:
    """Fill the hole of `canvas` in place, and return each pixel's (H, W) edge confidence, from 0 to 1.

    Edge orientations are measured in `finer_level`, which is the next finer level or `level` itself. `bias_angle`, in
    radians, favors the boundary pixels in that direction.
    """
    tensors = np.zeros((*level.hole_mask.shape, 4), np.float32)
    boundary_mask = level.known_mask & dilate_3x3(~level.known_mask)
    scale = 1 if finer_level is level else 2
    window = np.exp(-0.5 * np.linspace(-2, 2, 4 * _TENSOR_SIGMA_PX * scale + 1, dtype=np.float32) ** 2)
    _compute_structure_tensors(
        finer_level.sources.planes,
        finer_level.source_known_mask,
        boundary_mask,
        level.targets.top,
        level.targets.left,
        scale,
        window,
        tensors,
    )
    bias = (
        np.ones(len(_RAY_ANGLES)) if bias_angle is None else np.exp(_BIAS_STRENGTH * np.cos(_RAY_ANGLES - bias_angle))
    )
    rays = np.stack([np.sin(_RAY_ANGLES), np.cos(_RAY_ANGLES), _RAY_WEIGHTS / bias, _RAY_WEIGHTS * bias], axis=1)
    confidence = np.zeros(level.hole_mask.shape, np.float32)

    def cast_rows(start: int, stop: int) -> None:
        sums = np.empty(4 * len(canvas), np.float32)
        _cast_rays(canvas, level.hole_mask, level.boundary_distance, tensors, rays, sums, confidence, start, stop)

    parallel_map_ranges(
        cast_rows, len(confidence), 1 + _PIXELS_PER_TASK * len(confidence) // int(np.count_nonzero(level.hole_mask))
    )
    return confidence


@kernel
def _compute_structure_tensors(
    planes: Float32Array,
    known_mask: Mask,
    boundary_mask: Mask,
    top: int,
    left: int,
    scale: int,
    window: Float32Array,
    tensors: Float32Array,
) -> None:
    """Write the brightness structure tensor (yy, xx, xy) of each boundary pixel to `tensors`.

    `boundary_mask` starts at (top, left) in its level. `planes` and `known_mask` have `scale` times that level's
    resolution, and `window` holds the 1-D integration weights.
    """
    radius = len(window) // 2
    for center_y in range(boundary_mask.shape[0]):
        for center_x in range(boundary_mask.shape[1]):
            if not boundary_mask[center_y, center_x]:
                continue
            first_y, first_x = (center_y + top) * scale - radius, (center_x + left) * scale - radius
            yy, xx, xy, weight_sum = 0.0, 0.0, 0.0, 1e-12
            for y in range(max(first_y, 0), min(first_y + len(window), known_mask.shape[0] - 1)):
                for x in range(max(first_x, 0), min(first_x + len(window), known_mask.shape[1] - 1)):
                    if known_mask[y, x] & known_mask[y, x + 1] & known_mask[y + 1, x] & known_mask[y + 1, x + 1]:
                        diagonal = planes[0, y + 1, x + 1, 0] - planes[0, y, x, 0]
                        antidiagonal = planes[0, y + 1, x, 0] - planes[0, y, x + 1, 0]
                        dy, dx = (diagonal + antidiagonal) / 2, (diagonal - antidiagonal) / 2
                        weight = window[y - first_y] * window[x - first_x]
                        yy, xx, xy = (
                            yy + weight * dy * dy,
                            xx + weight * dx * dx,
                            xy + weight * dy * dx,
                        )
                        weight_sum += weight
            tensors[center_y, center_x, 0], tensors[center_y, center_x, 1] = yy / weight_sum, xx / weight_sum
            tensors[center_y, center_x, 2] = xy / weight_sum


@kernel
def _cast_rays(
    canvas: Float32Array,
    hole_mask: Mask,
    boundary_distance: Float32Array,
    tensors: Float32Array,
    rays: Float32Array,
    sums: Float32Array,
    confidence: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Fill the hole in rows `start:stop` of `canvas` from the rays' endpoints, and write their edge `confidence`.

    A row of `rays` is (dy, dx, backward weight, forward weight). `sums` is a scratch buffer for one pixel.
    """
    plane_count, height, width, _ = canvas.shape
    for y in range(start, stop):
        for x in range(width):
            if not hole_mask[y, x]:
                continue
            weight_sum = isotropic_sum = 1e-20
            for plane in range(plane_count):
                store(sums, 4 * plane, splat(np.float32(0), 4))
            for ray in range(len(rays)):
                dy, dx = rays[ray, 0], rays[ray, 1]
                hit = opposite_hit = 0
                hit_weight = opposite_weight = 0.0
                for sign in range(-1, 2, 2):
                    opposite_hit, opposite_weight = hit, hit_weight
                    hit, hit_weight, length, step = 0, 0.0, 0.0, boundary_distance[y, x]
                    while step > 0:
                        length += max(step - 1, 1)
                        row, column = y + sign * length * dy + 0.5, x + sign * length * dx + 0.5
                        if not (0 <= row < height and 0 <= column < width):
                            break
                        end_y, end_x = np.uintp(row), np.uintp(column)
                        step = boundary_distance[end_y, end_x]
                        if step == 0:
                            yy, xx, xy = tensors[end_y, end_x, 0], tensors[end_y, end_x, 1], tensors[end_y, end_x, 2]
                            tangent_energy = yy * dy * dy + xx * dx * dx + 2 * xy * dy * dx
                            alignment = ((yy + xx) / 2 + _GRADIENT_ENERGY_FLOOR) / (
                                tangent_energy + _MIN_TANGENT_ENERGY_FRACTION * (yy + xx) + _GRADIENT_ENERGY_FLOOR
                            )
                            hit, hit_weight = (
                                np.intp(end_y) * width + np.intp(end_x),
                                rays[ray, 2 + (sign > 0)] * alignment * alignment / length,
                            )
                            isotropic_sum += rays[ray, 2 + (sign > 0)] / length
                bonus = 1.0
                if hit_weight > 0 and opposite_weight > 0:
                    color_distance = 0.0
                    for plane in range(plane_count):
                        difference = load(canvas, 4 * (plane * height * width + hit), 4)
                        difference -= load(canvas, 4 * (plane * height * width + opposite_hit), 4)
                        # Color outweighs brightness.
                        color_distance += reduce_add(difference * difference) * (4 if plane else 1.5)
                    bonus += _COLOR_MATCH_BONUS / (1 + color_distance / _COLOR_MATCH_SCALE)
                weight_sum += bonus * (hit_weight + opposite_weight)
                for plane in range(plane_count):
                    weighted = load(canvas, 4 * (plane * height * width + hit), 4) * splat(
                        np.float32(bonus * hit_weight), 4
                    )
                    weighted += load(canvas, 4 * (plane * height * width + opposite_hit), 4) * splat(
                        np.float32(bonus * opposite_weight), 4
                    )
                    store(sums, 4 * plane, load(sums, 4 * plane, 4) + weighted)
            for plane in range(plane_count):
                mean = load(sums, 4 * plane, 4) * splat(np.float32(1 / weight_sum), 4)
                store(canvas, 4 * ((plane * height + y) * width + x), mean)
            confidence[y, x] = max(1 - isotropic_sum / weight_sum, 0)
