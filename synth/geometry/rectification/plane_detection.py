"""Detection of the dominant plane in an image, and its perspective, from line segments and pattern spacing."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from synth.geometry.lattice import find_lattice
from synth.geometry.rectification.displacement import ROTATION_90
from synth.geometry.rectification.perspective import (
    MIN_INVERSE_DEPTH,
    PlanePerspective,
    compute_lattice_directions,
    estimate_plane_lattice,
    fit_perspective_to_lattice,
    fit_perspective_to_lines,
)
from synth.geometry.rectification.stratified import Camera
from synth.geometry.segments import LineSegments, detect_line_segments
from synth.geometry.vanishing_points import VanishingPoint, compute_directional_significance, find_vanishing_points
from synth.imaging.arrays import Mask
from synth.imaging.interpolation import compute_local_mean
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.types import Float32Array, Float64Array

_MIN_LEVEL_SIZE_PX = 128  # longer side of the coarsest level searched for lines
_MIN_TOTAL_SIGNIFICANCE = 10  # directional significance of a plane's lines; concrete, grass and bark stay below it
_MIN_CLUSTER_SIGNIFICANCE = 2  # of the weaker cluster, such as the few joints within a course
_MIN_LINE_LENGTH_PX = 24  # shorter lines may be the edges of dots, and are used only if there is no lattice
_SINGLE_CLUSTER_WEIGHT = 0.15
_MIN_METRIC_SINE = 0.75  # accepts a hexagonal pattern and rejects two sets of ripples
_MIN_IMAGE_SINE = 0.25  # of the angle between two line clusters in the image
_BLOCKS_PER_AXIS = 5  # for testing whether two clusters cover the same part of the image
_MAX_ANISOTROPY = 1.3  # this and the next two bounds hold for fronto-parallel stones, leaves and plaster
_MAX_SCALE_TREND = 0.15
_MAX_CONTRAST_RATIO = 2.5
_AXIS_TOLERANCE_RAD = 0.03
_TEXTURE_SCALE_DIVISOR = 200  # image size divided by the texture scale that is measured
_MAX_BAND_RATIO = 1.7  # white noise has twice the contrast at half the scale
_GRADIENT_STEP = 0.25  # inverse depth gradient of a plane tilted by about 25 degrees
_TRIAL_VIEW_SIZE_PX = 144
_REFINED_TRIAL_COUNT = 3
_COURSE_TOLERANCE_RAD = np.radians(12)
_MIN_COURSE_EDGE_FRACTION = 0.4  # of the edge length, within the tolerance
_MIN_CONVERGING_GRADIENT = 0.04
_MIN_CONVERGING_REGULARITY = 0.15  # a lower threshold where converging lines already indicate perspective
_MIN_REGULARITY = 0.25  # with enough free parameters, uneven boards appear slightly regular
_WINDOW_FRACTIONS = (1, 0.5, 0.25)  # of the image size, searched for a lattice


class _PlaneCandidate(NamedTuple):
    """A plane hypothesis from one or two line clusters."""

    is_significant: bool  # the lines alone are sufficient evidence
    score: float
    perspective: PlanePerspective


def estimate_plane_perspective(gray: Float32Array, known_mask: Mask) -> PlanePerspective | None:
    """Estimate the perspective of the dominant plane, or return None without straight lines or a regular pattern.

    Image points in the result are (x, y).
    """
    candidate = max(_iter_plane_candidates(gray, known_mask), key=lambda plane: plane[:2], default=None)
    if (
        candidate
        and candidate.is_significant
        and any(
            np.percentile(cluster.lengths, 85) > _MIN_LINE_LENGTH_PX for cluster in candidate.perspective.line_clusters
        )
    ):
        if len(candidate.perspective.line_clusters) == 2:
            return fit_perspective_to_lattice(
                estimate_plane_lattice(candidate.perspective, gray, known_mask), gray, known_mask
            )
        return _find_most_regular(candidate.perspective, gray, known_mask) or candidate.perspective
    center = (np.array(gray.shape[::-1]) - 1) / 2
    if periodic := _find_most_regular(PlanePerspective(center, float(np.hypot(*center))), gray, known_mask):
        return _add_course_direction(periodic, detect_line_segments(gray, known_mask))
    if candidate and not candidate.is_significant:
        return _find_most_regular(candidate.perspective, gray, known_mask)
    return candidate.perspective if candidate else None


def _find_most_regular(initial: PlanePerspective, gray: Float32Array, known_mask: Mask) -> PlanePerspective | None:
    """Search near `initial` for the perspective with the most regular lattice. Return None if none is regular."""
    trials = [
        (estimate_plane_lattice(hypothesis, gray, known_mask, window_fraction, _TRIAL_VIEW_SIZE_PX), window_fraction)
        for hypothesis in _generate_hypotheses(initial)
        for window_fraction in _WINDOW_FRACTIONS
    ]
    # A lattice in a larger window is less likely to occur by chance.
    trials.sort(key=lambda trial: -trial[0].regularity * trial[1] ** 0.5)
    refined = [
        fit_perspective_to_lattice(hypothesis, gray, known_mask, window_fraction)
        for hypothesis, window_fraction in trials[:_REFINED_TRIAL_COUNT]
    ]
    best = max(refined, key=lambda perspective: perspective.regularity)
    is_converging = np.hypot(*initial.inverse_depth_gradient) > _MIN_CONVERGING_GRADIENT
    return best if best.regularity > (_MIN_CONVERGING_REGULARITY if is_converging else _MIN_REGULARITY) else None


def _generate_hypotheses(initial: PlanePerspective) -> list[PlanePerspective]:
    """Return `initial` and perturbations of its inverse depth gradient that keep its first line cluster parallel."""
    steps = np.array([(1, 0), (0, 1), (0.7, 0.7), (0.7, -0.7)])
    if initial.line_clusters:
        steps = np.array([[0.6], [1.2], [1.9]]) * (initial.directions[0] @ ROTATION_90)
    return [
        replace(initial, inverse_depth_gradient=initial.inverse_depth_gradient + _GRADIENT_STEP * step)
        for step in [np.zeros(2), *steps, *-steps]
    ]


def _add_course_direction(perspective: PlanePerspective, segments: LineSegments) -> PlanePerspective:
    """Set `directions` to the lattice direction, if any, that most edges follow, so that it is aligned with an axis."""
    segments = segments.select(
        (perspective.compute_inverse_depth(segments.midpoints) > MIN_INVERSE_DEPTH)
        & (segments.lengths > _MIN_LINE_LENGTH_PX)
    )
    directions = compute_lattice_directions(perspective.lattice_basis)
    directions /= np.hypot(*directions.T)[:, None]
    edges = perspective.to_plane_coords(segments.ends) - perspective.to_plane_coords(segments.starts)
    aligned_mask = np.abs(directions @ edges.T) > np.cos(_COURSE_TOLERANCE_RAD) * np.hypot(*edges.T)
    best_index = (aligned_mask @ segments.lengths).argmax()
    if (
        aligned_mask[best_index] @ segments.lengths
        <= _MIN_COURSE_EDGE_FRACTION * segments.lengths.sum() + perspective.unit_px
    ):
        return perspective
    return replace(perspective, directions=directions[[best_index]])


def is_fronto_parallel(gray: Float32Array, known_mask: Mask) -> bool:
    """Return whether a plane without measurable perspective has axis-aligned courses or a homogeneous texture."""
    if courses := find_lattice(gray, known_mask):
        return bool(np.abs(courses.basis[0]).min() < _AXIS_TOLERANCE_RAD * np.abs(courses.basis[0]).max())
    return _is_texture_homogeneous(gray, known_mask)


def _is_texture_homogeneous(gray: Float32Array, known_mask: Mask) -> bool:
    """Return whether the texture is stationary and isotropic.

    Perspective compresses texture in one direction and makes it finer with distance. White noise has no characteristic
    scale, so it is inconclusive.
    """
    sigma = max(round(max(gray.shape) / _TEXTURE_SCALE_DIVISOR, 1), 1)
    fine, medium, coarse = (compute_local_mean(gray, known_mask, multiple * sigma) for multiple in (1, 2, 4))
    block_size = max(min(gray.shape) // _BLOCKS_PER_AXIS, 1)
    block_mask = downscale_local_mean(known_mask, block_size) > 0.5
    fine_band, coarse_band = (
        downscale_local_mean(np.abs(band) * known_mask, block_size)[block_mask]
        for band in (fine - medium, medium - coarse)
    )
    if len(fine_band) < _BLOCKS_PER_AXIS or np.median(coarse_band) <= 1e-4 * np.abs(gray).max():
        return False
    fine_band, coarse_band = np.log(np.array([fine_band, coarse_band]) + np.median(coarse_band) / 100)
    positions = np.argwhere(block_mask) / block_mask.shape
    trend = np.hypot(*np.linalg.lstsq(positions - positions.mean(axis=0), fine_band - coarse_band)[0])
    tolerance = 2 * np.std(fine_band - coarse_band) * np.sqrt(12 / len(fine_band))  # two standard errors
    min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh(np.cov(np.array(np.gradient(fine))[:, known_mask]))
    return bool(
        max_eigenvalue < _MAX_ANISOTROPY**2 * min_eigenvalue
        and trend < _MAX_SCALE_TREND + tolerance
        and np.ptp(np.percentile(fine_band, [15, 85])) < np.log(_MAX_CONTRAST_RATIO)
        and np.median(fine_band - coarse_band) < np.log(_MAX_BAND_RATIO)
    )


def _iter_plane_candidates(gray: Float32Array, known_mask: Mask) -> Iterator[_PlaneCandidate]:
    """Yield plane candidates from vanishing points at several scales, since rough joints are lines only when coarse."""
    unit_px = float(np.hypot(*gray.shape)) / 2
    for factor in (2**level for level in range(1 + max(int(np.log2(max(gray.shape) / _MIN_LEVEL_SIZE_PX)), 0))):
        segments = detect_line_segments(
            downscale_local_mean(gray, factor), downscale_local_mean(known_mask, factor) > 0.99
        )
        points = [
            (point, compute_directional_significance(segments, point.point))
            for point in find_vanishing_points(segments, 4)
        ]
        points = [(point, significance) for point, significance in points if significance > _MIN_CLUSTER_SIGNIFICANCE]
        for group in [*combinations(points, 2), *combinations(points[:1], 1)]:
            group_points, significances = zip(*group, strict=True)
            if not (perspective := _fit_plane(group_points, segments, unit_px / factor)):
                continue
            perspective = perspective.upscale(factor)
            coverage = np.prod(
                [_compute_line_coverage(cluster, gray.shape) for cluster in perspective.line_clusters], axis=0
            )
            score, is_significant = (
                float(np.sum(coverage ** (1 / len(group_points)))),
                sum(significances) > _MIN_TOTAL_SIGNIFICANCE,
            )
            if len(group_points) == 1:
                yield _PlaneCandidate(is_significant, score * _SINGLE_CLUSTER_WEIGHT, perspective)
            elif (sine := _compute_metric_sine(perspective, Camera(gray.shape))) > _MIN_METRIC_SINE:
                yield _PlaneCandidate(is_significant, score * sine**2, perspective)


def _compute_metric_sine(perspective: PlanePerspective, camera: Camera) -> float:
    """Return the sine of the angle between the two line clusters after metric rectification."""
    directions = perspective.directions @ camera.compute_metric_rectification(
        perspective.homography, perspective.directions
    )
    return float(abs(np.linalg.det(directions)) / np.hypot(*directions.T).prod())


def _compute_line_coverage(cluster: LineSegments, shape: tuple[int, ...]) -> Float64Array:
    """Return a 2-D histogram of segment length over the image, indexed by (x block, y block)."""
    x, y = np.linspace(cluster.starts, cluster.ends, _BLOCKS_PER_AXIS).reshape(-1, 2).T
    return np.histogram2d(
        x, y, _BLOCKS_PER_AXIS, [(0, shape[1]), (0, shape[0])], weights=np.tile(cluster.lengths, _BLOCKS_PER_AXIS)
    )[0]


def _fit_plane(points: tuple[VanishingPoint, ...], segments: LineSegments, unit_px: float) -> PlanePerspective | None:
    """Fit a perspective to one or two vanishing points, or return None if they are degenerate or lack support."""
    origin = segments.midpoints[np.concatenate([point.inlier_indices for point in points])].mean(axis=0)
    to_points = np.array([point.point[:2] - point.point[2] * origin for point in points])
    distances = np.hypot(*to_points.T)
    directions = to_points / distances[:, None]
    if len(points) == 2 and abs(np.linalg.det(directions)) < _MIN_IMAGE_SINE:
        return None
    inverse_depth_gradient = np.linalg.pinv(directions) @ (
        -unit_px * np.array([point.point[2] for point in points]) / distances
    )
    return fit_perspective_to_lines(PlanePerspective(origin, unit_px, inverse_depth_gradient, directions), segments)
