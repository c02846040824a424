"""Conversion of user strokes, drawn along a structure and through the hole, to curves for structure propagation.

Centerlines are traced as complex numbers x + iy.
"""

from collections.abc import Iterator

import numpy as np

from synth.geometry.points import ComplexArray, sample_nearest, to_complex, to_points
from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import compute_local_mean
from synth.imaging.morphology import compute_bbox, compute_distance_transform, dilate_3x3, expand_bbox
from synth.inpainting.structure.propagation import (
    CORE_WIDTH_FRACTION,
    CurveSegment,
    Polyline,
    build_polyline,
    reflect_distances,
)
from synth.runtime.types import Float32Array, Float64Array, IndexArray

_CANDIDATE_ROTATIONS = np.exp(1j * np.linspace(-0.7, 0.7, 29))  # of the direction within the lookahead distance
_LOOKAHEAD_FRACTIONS = np.linspace(0.3, 1, 6)
_MIN_SOURCE_POINTS = 3  # outside the hole
_MIN_CORE_HALF_WIDTH_PX = 5  # beside a narrower strip, patches would create parallel lines
_MAX_PERIODIC_COST_RATIO = 0.15  # matching cost at the period, relative to the worst shorter shift
_OVERLAP_POINTS = 12  # that must match where the copied run repeats


def trace_stroke_curves(stroke_mask: Mask, image: ImageArray, source_mask: Mask, hole_mask: Mask) -> list[CurveSegment]:
    """Return one curve for each pass of a stroke through the hole. Strokes may intersect."""
    return [
        curve
        for points, half_width in _trace_centerlines(stroke_mask, hole_mask)
        for curve in _extract_curves(
            build_polyline(to_points(points)), half_width, stroke_mask, image, source_mask, hole_mask
        )
    ]


def _trace_centerlines(stroke_mask: Mask, hole_mask: Mask) -> Iterator[tuple[ComplexArray, float]]:
    """Yield the x + iy centerline and the half width of each stroke that crosses the hole boundary."""
    seed_mask = stroke_mask & hole_mask & dilate_3x3(~hole_mask)
    if not seed_mask.any():
        return
    bbox = expand_bbox(compute_bbox(stroke_mask), 4, stroke_mask.shape)
    origin = complex(bbox[1].start, bbox[0].start)
    ridge_map = gaussian_blur(compute_distance_transform(dilate_3x3(stroke_mask[bbox])), 1.0)
    stroke_area = int(np.count_nonzero(ridge_map > 1))
    seeds = to_complex(np.argwhere(seed_mask[bbox])[:, ::-1])
    while len(seeds):
        start = seeds[_sample_ridge(ridge_map, seeds).argmax()]
        half_width = max(float(_sample_ridge(ridge_map, start)), 1.5)
        directions = np.exp(1j * np.linspace(0, np.pi, 72, endpoint=False))
        distances = (2 * half_width + 4) * np.concatenate([_LOOKAHEAD_FRACTIONS, -_LOOKAHEAD_FRACTIONS])
        direction = directions[_sample_ridge(ridge_map, start + directions[:, None] * distances).sum(axis=1).argmax()]
        backward, forward = (
            _follow_ridge(ridge_map, start, sign * direction, half_width, stroke_area) for sign in (-1, 1)
        )
        points = _smooth_curve(np.array([*backward[::-1], start, *forward]), half_width)
        for _ in range(3 * (len(points) > _MIN_SOURCE_POINTS)):  # the lookahead cuts corners
            points = _smooth_curve(_center_on_ridge(ridge_map, points, half_width), half_width + 1)
        seeds = seeds[abs(seeds[:, None] - np.append(points, start)).min(axis=1) > half_width + 2]
        if len(points) > _MIN_SOURCE_POINTS:
            yield points + origin, max(float(np.median(_sample_ridge(ridge_map, points))) - 0.5, 1)


def _sample_ridge(ridge_map: Float32Array, points: ComplexArray) -> Float64Array:
    """Interpolate `ridge_map` bilinearly at x + iy `points`, with 0 outside its bounds."""
    y, x = points.imag.clip(0, ridge_map.shape[0] - 1), points.real.clip(0, ridge_map.shape[1] - 1)
    top, left = y.astype(np.intp), x.astype(np.intp)
    rows, right = np.array([top, np.minimum(top + 1, len(ridge_map) - 1)]), np.minimum(left + 1, ridge_map.shape[1] - 1)
    upper, lower = ridge_map[rows, left] + (x - left) * (ridge_map[rows, right] - ridge_map[rows, left])
    return np.asarray((upper + (y - top) * (lower - upper)) * (x + 1j * y == points))


def _follow_ridge(
    ridge_map: Float32Array, start: complex, direction: complex, half_width: float, stroke_area: int
) -> list[complex]:
    """Trace x + iy points along the ridge, straight through junctions, until the stroke ends or returns to `start`.

    `start` is not returned. `stroke_area`, the pixel count of all strokes, bounds the traced length.
    """
    lookahead, points = 2 * half_width + 4, [start]
    step = lookahead / 3
    while len(points) * step * half_width < stroke_area and (len(points) < 4 or abs(points[-1] - start) > step):
        heights = _sample_ridge(
            ridge_map, points[-1] + direction * _CANDIDATE_ROTATIONS[:, None] * lookahead * _LOOKAHEAD_FRACTIONS
        )
        best_index = (heights.sum(axis=1) * (10 + _CANDIDATE_ROTATIONS.real)).argmax()
        if heights[best_index, 1] < half_width / 2:
            break
        direction *= _CANDIDATE_ROTATIONS[best_index]
        points.append(points[-1] + direction * step)
    return points[1:]


def _center_on_ridge(ridge_map: Float32Array, points: ComplexArray, half_width: float) -> ComplexArray:
    """Move each of the x + iy `points` along the curve's normal to the centroid of the ridge."""
    normals, offsets = to_complex(build_polyline(to_points(points)).normals), np.linspace(-half_width, half_width, 15)
    weights = _sample_ridge(ridge_map, points[:, None] + normals[:, None] * offsets) ** 2
    return np.asarray(points + normals * (weights @ offsets) / (weights.sum(axis=1) + 1e-9))


def _smooth_curve(points: ComplexArray, sigma: float) -> ComplexArray:
    """Resample x + iy `points` at one-pixel spacing, and remove jitter with a Gaussian of `sigma` pixels."""
    arc_lengths = np.concatenate([[0], np.cumsum(abs(np.diff(points)))])
    resampled = np.interp(np.arange(0, arc_lengths[-1] + 0.5), arc_lengths, points)
    radius = int(3 * sigma)
    window = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.convolve(np.pad(resampled, radius, "reflect", reflect_type="odd"), window / window.sum(), "valid")


def _extract_curves(
    polyline: Polyline, half_width: float, stroke_mask: Mask, image: ImageArray, source_mask: Mask, hole_mask: Mask
) -> Iterator[CurveSegment]:
    """Yield a curve for each pass of the centerline `polyline` through the hole that has source points."""
    offsets = np.linspace(-half_width - 2, half_width + 2, min(2 * round(half_width) + 5, 41))
    positions = polyline.offset_points(offsets)
    in_hole, in_source = (
        sample_nearest(hole_mask, positions).sum(axis=1) > 0,
        sample_nearest(source_mask, positions).sum(axis=1) == len(offsets),
    )
    has_stroke_beside = sample_nearest(
        stroke_mask, polyline.offset_points(np.array([-1, 1]) * (1.5 * half_width + 3))
    ).T
    # Excludes intersections with other strokes.
    in_source &= ~dilate_3x3(has_stroke_beside).all(axis=0) | ~(in_source & ~has_stroke_beside.any(axis=0)).any()
    in_hole = dilate_3x3(dilate_3x3(in_hole[None]))[0]  # the resampling kernel has a radius of two pixels
    transitions = np.flatnonzero(np.diff(in_hole, prepend=False, append=False))
    for start, stop in transitions.reshape(-1, 2):
        # Both runs are ordered away from the hole, and end where the source region ends.
        source_runs = [
            run[in_source[run]][: 2 * (stop - start) + 4 * _OVERLAP_POINTS]
            for run in (np.arange(start)[::-1], np.arange(stop, len(in_hole)))
        ]
        source_runs = [
            run[: _count_consecutive(run)] for run in source_runs if _count_consecutive(run) >= _MIN_SOURCE_POINTS
        ]
        if not source_runs:
            continue
        misalignments = _estimate_misalignments(polyline, source_runs, offsets, image, source_mask)
        fitted = Polyline(polyline.points + polyline.normals * misalignments[:, None], polyline.normals)
        hole_indices = np.arange(start, stop)
        sources = []
        for run in (source_runs[0], source_runs[-1]):
            strip, _ = _sample_strip(image, source_mask, fitted.select(run), offsets)
            sources.append(fitted.select(run[_choose_source_rows(strip, abs(hole_indices - run[0]))]))
        yield CurveSegment(
            fitted.select(hole_indices),
            sources[0],
            sources[1],
            max(half_width + 2, _MIN_CORE_HALF_WIDTH_PX) / CORE_WIDTH_FRACTION,
        )


def _count_consecutive(indices: IndexArray) -> int:
    """Return the length of the initial run of consecutive `indices`."""
    return int(np.append(abs(np.diff(indices)) != 1, True).argmax()) + 1 if len(indices) else 0


def _sample_strip(
    image: ImageArray, source_mask: Mask, polyline: Polyline, offsets: Float64Array
) -> tuple[Float32Array, Mask]:
    """Sample a straightened strip of `image` along `polyline`. Return it and its validity mask."""
    positions = polyline.offset_points(offsets)
    valid_mask = sample_nearest(source_mask, positions)
    return np.where(valid_mask[..., None], sample_nearest(image, positions), 0).astype(np.float32), valid_mask


def _estimate_misalignments(
    polyline: Polyline, source_runs: list[IndexArray], offsets: Float64Array, image: ImageArray, source_mask: Mask
) -> Float64Array:
    """Estimate the normal offset of the structure from each stroke point, relative to the offset at the hole entry.

    This corrects the imprecision of a hand-drawn stroke.

    `source_runs` holds the indices of the points outside the hole, on one or both sides, ordered away from it.
    """
    step, max_shift = offsets[1] - offsets[0], len(offsets) // 2
    search_offsets = np.arange(-2 * max_shift, 2 * max_shift + 1) * step
    strips = [
        compute_local_mean(*_sample_strip(image, source_mask, polyline.select(run), search_offsets), 1.0)
        for run in source_runs
    ]
    profile = strips[0][:_OVERLAP_POINTS, max_shift:-max_shift].mean(axis=0)
    profile, shifts, misalignments = profile - profile.mean(axis=0), np.arange(-max_shift, max_shift + 1), []
    for strip in strips:
        windows = np.lib.stride_tricks.sliding_window_view(strip, len(profile), axis=1)
        costs = gaussian_blur(((windows - windows.mean(axis=3, keepdims=True) - profile.T) ** 2).sum(axis=(2, 3)), 1.0)
        # Where no shift matches clearly better than the others, as on a flat or noisy surface, the estimate is near 0.
        weights = np.exp(-20 * costs / (costs.mean(axis=1, keepdims=True) + 1e-20) - (shifts / max_shift) ** 2)
        misalignments.append(gaussian_blur((weights @ shifts / weights.sum(axis=1) * step)[:, None], 3.0)[:, 0])
    # Inside the hole, the offset at the boundary decays toward the median offset of that run.
    point_indices, boundary_indices = np.arange(len(polyline.points)), np.array([run[0] for run in source_runs])
    medians = np.array([np.median(misalignment) for misalignment in misalignments])
    result = np.interp(point_indices, boundary_indices, medians)
    for boundary_index, misalignment, median in zip(boundary_indices, misalignments, medians, strict=True):
        result += (misalignment[0] - median) * np.exp(-(((point_indices - boundary_index) / _OVERLAP_POINTS) ** 2))
    result[np.concatenate(source_runs)] = np.concatenate(misalignments)
    return np.asarray(result)


def _choose_source_rows(strip: Float32Array, distances: IndexArray) -> IndexArray:
    """Return the row of `strip` to copy at each distance into the hole: in phase if periodic, else reflected."""
    windows = np.lib.stride_tricks.sliding_window_view(strip, min(_OVERLAP_POINTS, len(strip) // 3), axis=0)
    min_period = len(windows) // 3 + 1
    costs = ((windows[min_period:] - windows[0]) ** 2).sum(axis=(1, 2, 3))
    best_index = int(costs.argmin())
    if costs[best_index] < _MAX_PERIODIC_COST_RATIO * costs[:best_index].max(initial=0):
        return -distances % (min_period + best_index)
    return reflect_distances(distances, len(strip) - 1)
