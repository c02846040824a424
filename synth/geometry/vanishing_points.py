"""Vanishing point detection by sequential RANSAC on line segments.

Pairs of segments propose points, and each accepted point removes its inliers. A point is a homogeneous unit vector `(x,
y, w)`, with pixel centers at integers; lines that are parallel in the image meet at `w = 0`.
"""

from typing import NamedTuple

import numpy as np

from synth.geometry.segments import LineSegments
from synth.imaging.arrays import Mask
from synth.runtime.types import Float64Array, IndexArray

_RANSAC_TRIALS = 400
_MAX_VOTER_COUNT = 300  # the longest segments score the candidates; all segments refine the best one
_ANGLE_NOISE_RAD = 1.2  # divided by length ** 1.5, the standard error of a segment's direction
_MIN_ANGLE_STD_RAD = np.radians(0.25)  # from lens distortion and imperfect surfaces
_INLIER_TOLERANCE_STD = 3
_COARSE_TOLERANCE_RAD = np.radians(25)
_REFINEMENT_ITERATIONS = 4


class VanishingPoint(NamedTuple):
    """A vanishing point and the segments that support it."""

    point: Float64Array  # (x, y, w), of unit length and arbitrary sign
    inlier_indices: IndexArray  # of the segments; each belongs to at most one point
    inlier_length_px: float  # total length of the inliers
    significance: float  # -log10 of the expected number of false alarms under random orientations


def find_vanishing_points(segments: LineSegments, max_count: int = 3) -> list[VanishingPoint]:
    """Find up to `max_count` statistically significant vanishing points, by decreasing total inlier length.

    Points are homogeneous (x, y, w), with pixel centers at integers.
    """
    lengths, angle_stds = segments.lengths, estimate_angle_stds(segments)
    lines, remaining_mask = _compute_line_coefficients(segments), np.ones(len(lengths), bool)
    rng = np.random.default_rng(0)
    detected: list[VanishingPoint] = []
    while len(detected) < max_count and np.count_nonzero(remaining_mask) >= 3:
        voters = np.flatnonzero(remaining_mask)[np.argsort(-lengths[remaining_mask], kind="stable")[:_MAX_VOTER_COUNT]]
        pairs = voters[(rng.random((2, _RANSAC_TRIALS)) ** 2 * len(voters)).astype(np.intp)]  # favors long segments
        candidates = np.cross(*lines[pairs[:, pairs[0] != pairs[1]]])
        votes = _compute_agreement(segments.select(voters), candidates) @ lengths[voters]
        point = refine_vanishing_point(segments.select(remaining_mask), candidates[votes.argmax()])
        inlier_mask = remaining_mask & (_compute_agreement(segments, point[None])[0] > 0)
        significance = _compute_significance(
            2 * _INLIER_TOLERANCE_STD * angle_stds[remaining_mask] / np.pi, inlier_mask[remaining_mask]
        )
        if significance <= 0:
            break
        detected.append(
            VanishingPoint(point, np.flatnonzero(inlier_mask), float(lengths[inlier_mask].sum()), significance)
        )
        # Near-inliers belong to the same line cluster and would produce a duplicate point.
        remaining_mask &= _compute_agreement(segments, point[None], 2 * _INLIER_TOLERANCE_STD)[0] == 0
    return sorted(detected, key=lambda detection: -detection.inlier_length_px)


def refine_vanishing_point(segments: LineSegments, point: Float64Array) -> Float64Array:
    """Minimize the segments' angular error to `point` by iteratively reweighted least squares.

    `point` and the unit-length result are homogeneous (x, y, w), with pixel centers at integers.
    """
    midpoints, angle_stds = segments.midpoints, estimate_angle_stds(segments)
    center = midpoints.mean(axis=0)
    scale = float(np.abs(midpoints - center).mean() + segments.lengths.mean())
    to_pixels = np.array([[scale, 0, center[0]], [0, scale, center[1]], [0, 0, 1]])
    lines = _compute_line_coefficients(segments) @ to_pixels  # pixel coordinates would be ill-conditioned
    for _ in range(_REFINEMENT_ITERATIONS):
        agreement = _compute_agreement(segments, point[None])[0]
        if np.count_nonzero(agreement) < 2:
            break
        distances = np.hypot(*(point[:2] - point[2] * midpoints).T)
        weighted = lines * (agreement / (angle_stds * distances + 1e-30))[:, None]
        point = to_pixels @ np.linalg.eigh(weighted.T @ weighted)[1][:, 0]
    return np.asarray(point / (np.linalg.norm(point) or 1))


def compute_directional_significance(segments: LineSegments, point: Float64Array) -> float:
    """Compute the significance of `point` among the segments roughly aligned with it.

    It is high for joints and low for grass or ripples. `point` is (x, y, w), with pixel centers at integers.
    """
    angle_stds = estimate_angle_stds(segments)
    coarse_mask = _compute_agreement(segments, point[None], _COARSE_TOLERANCE_RAD / angle_stds)[0] > 0
    return _compute_significance(
        _INLIER_TOLERANCE_STD * angle_stds[coarse_mask] / _COARSE_TOLERANCE_RAD,
        _compute_agreement(segments, point[None])[0, coarse_mask] > 0,
    )


def estimate_angle_stds(segments: LineSegments) -> Float64Array:
    """Estimate the standard error of each segment's direction, in radians."""
    return np.asarray(np.hypot(_ANGLE_NOISE_RAD / segments.lengths**1.5, _MIN_ANGLE_STD_RAD))


def _compute_line_coefficients(segments: LineSegments) -> Float64Array:
    """Return `(a, b, c)` for each segment, where `a * x + b * y + c` is the signed distance from its line."""
    (dx, dy), (x, y) = segments.directions.T, segments.starts.T
    return np.stack([-dy, dx, dy * x - dx * y], axis=1)


def _compute_agreement(
    segments: LineSegments, points: Float64Array, tolerance: float | Float64Array = _INLIER_TOLERANCE_STD
) -> Float64Array:
    """Return `(n_points, n_segments)` scores: 1 for exact alignment, and 0 from `tolerance` standard errors on.

    `points` are homogeneous (x, y, w).
    """
    directions = segments.directions
    axes = np.column_stack([directions, -(directions * segments.midpoints).sum(axis=1)])
    normal_offsets = points @ (_compute_line_coefficients(segments).T / (tolerance * estimate_angle_stds(segments)))
    axial_offsets = np.abs(points @ axes.T)
    with np.errstate(divide="ignore", invalid="ignore"):
        agreement: Float64Array = np.fmax(1 - np.square(normal_offsets / axial_offsets), 0)
    # A segment cannot contain its vanishing point.
    agreement *= axial_offsets > np.abs(points[:, 2:]) * (segments.lengths / 2)
    return agreement


def _compute_significance(probabilities: Float64Array, inlier_mask: Mask) -> float:
    """Return -log10 of the number of false alarms (Desolneux, Moisan and Morel 2000).

    `probabilities` gives each segment's probability of being an inlier by chance. A Chernoff bound limits the tail of
    the summed surprisal. Subsets of the longest segments are also tested, so that many short texture segments do not
    mask a few long ones.
    """
    order = np.argsort(probabilities, kind="stable")
    probabilities, inlier_mask = np.minimum(probabilities[order], 1), inlier_mask[order]
    surprisals = -np.log(probabilities)
    evidence = np.cumsum(surprisals * inlier_mask * (np.cumsum(inlier_mask) > 2))  # any two lines intersect
    rates = np.linspace(0.1, 2, 8)[:, None]
    tails = np.cumsum(np.log1p(probabilities * np.expm1(rates * surprisals)), axis=1) - rates * evidence
    return float(-tails.min(initial=0) / np.log(10) - np.log10(_RANSAC_TRIALS * np.log2(len(probabilities) + 2)))
