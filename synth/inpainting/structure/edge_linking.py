"""Linking of edges that enter the hole to edges that leave it, such as rails, curbs, wires and horizons.

Within this module, points and directions are complex x + iy at the band's level.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synth.geometry.points import ComplexArray, rescale_points, sample_nearest, to_complex, to_points
from synth.geometry.segments import LineSegments
from synth.geometry.vanishing_points import VanishingPoint, estimate_angle_stds
from synth.imaging.interpolation import interpolate_at
from synth.inpainting.structure.boundary_band import NOISE_STD, BoundaryBand
from synth.inpainting.structure.propagation import CurveSegment, Polyline, build_polyline, reflect_distances
from synth.runtime.types import Float32Array, Float64Array, IndexArray

_MAX_HOLE_DISTANCE_PX = 14  # from a segment's endpoint to the hole
_MAX_ENDPOINT_COUNT = 100  # for each of entering and leaving edges; the longest segments are selected
_MAX_SPAN_PX = 40  # length behind an endpoint that is compared and copied
_SPAN_FRACTIONS = np.linspace(0, 1, 9)
_NORMAL_OFFSETS_PX = np.arange(-5, 6)
_MEAN_DIFFERENCE_WEIGHT = 0.2  # between two cross-sections
_ANGLE_TOLERANCE_RAD = 0.03
_INFLECTION_COST = 0.04  # of an S-shaped link
_TURNING_COST = 0.06  # per radian of arc
_GAP_COST = 0.03  # of the gap length relative to the segment lengths
_VANISHING_TOLERANCE_RAD = 0.008  # for two endpoints that share a vanishing point
_VANISHING_TOLERANCE_PX = 2.0
_VANISHING_COST_FACTOR = 0.5  # scales the dissimilarity and gap costs of such a pair
_SHORT_SEGMENT_COST_PX = 3.0  # divided by the shorter segment's length, since a short one may belong to any contour
_MAX_LINK_COST = 0.42
_HALF_WIDTH_PX = 7


class EdgeMatch(NamedTuple):
    """A curve that links two edges across the hole."""

    curve: CurveSegment
    turning_angle: float  # radians
    dissimilarity: float  # of the two edges: 0 if both have the same constant cross-section


class _EdgeEndpoints(NamedTuple):
    """Straight edges that end at the hole."""

    points: ComplexArray
    directions: ComplexArray  # unit vectors toward the hole
    lengths: Float64Array
    angle_stds: Float64Array  # standard errors of the directions, in radians
    vanishing_indices: IndexArray  # index of each edge's vanishing point, or -1

    def sample_strips(self, image: Float32Array) -> Float32Array:
        """Sample `image` in a strip along each edge, as `(n_edges, length, width, channels)`."""
        distances = np.minimum(self.lengths, _MAX_SPAN_PX)[:, None] * _SPAN_FRACTIONS
        offsets = 1j * _NORMAL_OFFSETS_PX - distances[..., None]
        positions = self.points[:, None, None] + self.directions[:, None, None] * offsets
        return interpolate_at(image, to_points(positions))

    def build_source_polyline(self, index: int, distances: Float64Array, sign: int, scale: int) -> Polyline:
        """Return the full-resolution source polyline of one edge, reflected because it may be shorter than the gap.

        `distances` are measured back from the endpoint, `sign` (1 or -1) orients the normals, and `scale` is the
        downscale factor of the band's level.
        """
        distances = reflect_distances(distances, min(self.lengths[index], _MAX_SPAN_PX))
        points = self.points[index] - self.directions[index] * distances
        normals = np.full(len(points), sign * 1j * self.directions[index])
        return Polyline(rescale_points(to_points(points), scale), to_points(normals))


def link_edges(
    band: BoundaryBand, segments: LineSegments, vanishing_points: Sequence[VanishingPoint]
) -> list[EdgeMatch]:
    """Link pairs of segments across the hole, greedily by cost.

    `segments` and `vanishing_points` are at the band's level, and the returned curves are at full resolution. Two edges
    match if they look similar and a line or a shallow arc connects them. A segment with a vanishing point takes its
    direction from that point, so even short segments are matched across a wide gap.
    """
    entering, leaving = (
        _find_endpoints(band, segments, vanishing_points, 1),
        _find_endpoints(band, segments, vanishing_points, -1),
    )
    if not (len(entering.points) and len(leaving.points)):
        return []
    image = np.nan_to_num(band.image)
    chords = leaving.points - entering.points[:, None] + 1e-9
    entry_angles, exit_angles = np.angle(entering.directions[:, None] / chords), np.angle(-chords / leaving.directions)
    turning_angles = abs(entry_angles + exit_angles)  # equal angles for a circular arc
    shares_vanishing = (entering.vanishing_indices[:, None] == leaving.vanishing_indices) & (
        leaving.vanishing_indices >= 0
    )
    tolerances = (
        np.hypot(entering.angle_stds[:, None], leaving.angle_stds) + _ANGLE_TOLERANCE_RAD + 0.15 * turning_angles
    )
    tolerances = np.where(
        shares_vanishing, _VANISHING_TOLERANCE_RAD + _VANISHING_TOLERANCE_PX / abs(chords), tolerances
    )
    dissimilarity = _compute_dissimilarity(entering.sample_strips(image), leaving.sample_strips(image)[:, :, ::-1])
    gap_ratios = abs(chords) / (entering.lengths[:, None] + leaving.lengths)
    costs = (dissimilarity + _GAP_COST * gap_ratios) * np.where(shares_vanishing, _VANISHING_COST_FACTOR, 1)
    costs += _INFLECTION_COST * ((entry_angles - exit_angles) / tolerances) ** 2 + (turning_angles > np.pi / 2)
    costs += _TURNING_COST * turning_angles * costs.size**0.5  # among many endpoints, some arc fits by chance
    costs += _SHORT_SEGMENT_COST_PX / np.minimum(entering.lengths[:, None], leaving.lengths) * ~shares_vanishing

    matches = []
    while costs.min() < _MAX_LINK_COST:
        i, j = divmod(int(costs.argmin()), costs.shape[1])
        costs[i], costs[:, j] = np.inf, np.inf
        angles = np.array([entry_angles[i, j], -exit_angles[i, j]])
        angle_stds = np.array([entering.angle_stds[i], leaving.angle_stds[j]])
        angles *= angles**2 / (angles**2 + (2 * angle_stds) ** 2)  # shrinks angles within the noise
        points = _sample_hermite_curve(entering.points[i], leaving.points[j], angles * ~shares_vanishing[i, j])
        distances = np.arange(len(points)) * abs(points[1] - points[0])
        entry_source, exit_source = (
            entering.build_source_polyline(i, distances, 1, band.scale),
            leaving.build_source_polyline(j, distances[::-1], -1, band.scale),
        )
        curve = CurveSegment(
            build_polyline(rescale_points(to_points(points), band.scale)),
            entry_source,
            exit_source,
            _HALF_WIDTH_PX * band.scale,
        )
        matches.append(
            EdgeMatch(curve, float(turning_angles[i, j] * ~shares_vanishing[i, j]), float(dissimilarity[i, j]))
        )
    return matches


def _find_endpoints(
    band: BoundaryBand, segments: LineSegments, vanishing_points: Sequence[VanishingPoint], sign: int
) -> _EdgeEndpoints:
    """Select the segments that end (`sign` = 1) or start (`sign` = -1) near the hole."""
    points, directions = (
        to_complex(segments.ends if sign > 0 else segments.starts),
        to_complex(sign * segments.directions),
    )
    vanishing_indices = np.full(len(points), -1)
    for index, ((x, y, w), inlier_indices, *_) in enumerate(vanishing_points):
        to_vanishing = complex(x, y) - w * points[inlier_indices]
        to_vanishing = np.exp(1j * np.angle(to_vanishing * np.sign((to_vanishing / directions[inlier_indices]).real)))
        directions[inlier_indices], vanishing_indices[inlier_indices] = to_vanishing, index
    probes = points + np.arange(1, _MAX_HOLE_DISTANCE_PX, 2)[:, None] * directions
    selected = np.flatnonzero(sample_nearest(band.hole_mask, to_points(probes)).any(axis=0))[:_MAX_ENDPOINT_COUNT]
    lengths, angle_stds = segments.lengths[selected], estimate_angle_stds(segments)[selected]
    return _EdgeEndpoints(points[selected], directions[selected], lengths, angle_stds, vanishing_indices[selected])


def _compute_dissimilarity(first: Float32Array, second: Float32Array) -> Float64Array:
    """Compare all pairs of strips: 0 if both have the same constant cross-section, about 1 if they are unrelated."""
    means = [strips.mean(axis=(1, 2), keepdims=True) for strips in (first, second)]
    details = [strips - mean for strips, mean in zip((first, second), means, strict=True)]
    energies = [(detail**2).sum(axis=3).mean(axis=(1, 2)) + NOISE_STD**2 for detail in details]
    mean_penalty = _MEAN_DIFFERENCE_WEIGHT * ((means[0][:, 0] - means[1][:, 0, 0]) ** 2).sum(axis=2)
    products = np.einsum("apc,bpc->ab", details[0].mean(axis=1), details[1].mean(axis=1)) / len(_NORMAL_OFFSETS_PX)
    return np.asarray(1 - 2 * products / (energies[0][:, None] + energies[1] + mean_penalty), float)


def _sample_hermite_curve(start: complex, stop: complex, angles: Float64Array) -> ComplexArray:
    """Sample, about one pixel apart, the cubic between two x + iy points with end tangents at `angles` to the chord."""
    t = np.linspace(0, 1, int(1.2 * abs(stop - start)) + 3)
    start_tangent, stop_tangent = np.exp(1j * angles)
    return np.asarray(
        start + (stop - start) * (t * t * (3 - 2 * t) + t * (1 - t) * ((1 - t) * start_tangent - t * stop_tangent))
    )
