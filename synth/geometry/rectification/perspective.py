"""The perspective of a plane, fitted so that its lines are parallel and its lattice is uniform."""

from dataclasses import dataclass, field, replace

import numpy as np

from synth.geometry.lattice import find_lattice
from synth.geometry.points import rescale_points
from synth.geometry.rectification.displacement import (
    REFINEMENT_ITERATIONS,
    ROTATION_90,
    VIEW_SIZE_PX,
    compute_detail_sigma,
    compute_lattice_shifts,
    measure_displacements,
    solve_robust_least_squares,
)
from synth.geometry.segments import LineSegments
from synth.geometry.vanishing_points import estimate_angle_stds
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import interpolate_at
from synth.runtime.types import Float32Array, Float64Array

MIN_INVERSE_DEPTH = 0.5  # more distant parts are too blurred to match the nearer parts

_LINE_FIT_ITERATIONS = 4
_MIN_LINE_COUNT = 3
_MAX_ANGLE_ERROR_RAD = np.radians(12)
_WINDOW_GROWTH_FACTOR = 1.35  # applied after the lattice in the window is fitted
_MAX_COURSE_SPACING = 0.14  # in plane units; wider courses are few, and some perspective equalizes any few
_PRIOR_STD = 1.0  # regularizes unobserved parameters, such as the tilt across uneven boards


@dataclass(frozen=True, eq=False)
class PlanePerspective:
    """The affine rectification of a plane, and the evidence for it.

    Parallel lines are parallel in plane coordinates, which near `origin` equal image offsets divided by `unit_px`.
    Angles and proportions are not yet metric. Image points are (x, y).
    """

    origin: Float64Array
    unit_px: float
    inverse_depth_gradient: Float64Array = field(default_factory=lambda: np.zeros(2))
    """The change in inverse depth per `unit_px` along x and y."""
    directions: Float64Array = field(default_factory=lambda: np.empty((0, 2)))
    """The direction (dx, dy) of each line cluster on the plane."""
    line_clusters: tuple[LineSegments, ...] = ()
    """The segments of each cluster, in image coordinates."""
    angle_stds: tuple[float, ...] = ()
    """The standard deviation in radians of each cluster's directions, due to surface roughness."""
    lattice_basis: Float64Array = field(default_factory=lambda: np.empty((0, 2)))
    """The lattice basis (dx, dy) on the plane, or the single step between courses."""
    regularity: float = 0
    """The lattice strength, weighted by how unlikely the lattice is to occur by chance."""
    covariance: Float64Array = field(default_factory=lambda: np.zeros((2, 2)))
    """The covariance of `inverse_depth_gradient`, followed by each direction's angle."""

    @property
    def homography(self) -> Float64Array:
        """The 3x3 homography from image (x, y, 1) to plane coordinates."""
        centering = np.array([[1, 0, -self.origin[0]], [0, 1, -self.origin[1]], [0, 0, self.unit_px]]) / self.unit_px
        return np.asarray([[1, 0, 0], [0, 1, 0], [*self.inverse_depth_gradient, 1]] @ centering)

    @property
    def is_determined(self) -> bool:
        """Whether the perspective is fully constrained. One cluster of unevenly spaced lines is not sufficient."""
        return len(self.line_clusters) == 2 or len(self.lattice_basis) > 0

    def compute_inverse_depth(self, points: Float64Array) -> Float64Array:
        """Return the depth of `origin` divided by the depth at image `points`."""
        return np.asarray(1 + (points - self.origin) @ self.inverse_depth_gradient / self.unit_px)

    def to_plane_coords(self, points: Float64Array) -> Float64Array:
        """Map `(..., 2)` image points to plane coordinates (x, y)."""
        return np.asarray((points - self.origin) / (self.unit_px * self.compute_inverse_depth(points)[..., None]))

    def upscale(self, factor: int) -> PlanePerspective:
        """Convert a perspective estimated on an image downscaled by `factor` to the full-resolution image."""
        clusters = [
            LineSegments(rescale_points(cluster.starts, factor), rescale_points(cluster.ends, factor))
            for cluster in self.line_clusters
        ]
        return replace(
            self,
            origin=rescale_points(self.origin, factor),
            unit_px=self.unit_px * factor,
            line_clusters=tuple(clusters),
        )


def compute_lattice_directions(basis: Float64Array) -> Float64Array:
    """Return the six shortest primitive lattice vectors (dx, dy), or the course direction for a one-vector `basis`."""
    if len(basis) < 2:
        return basis @ ROTATION_90
    vectors = np.array([(1, 0), (0, 1), (1, 1), (1, -1), (2, 1), (2, -1), (1, 2), (1, -2)]) @ basis
    return np.asarray(vectors[np.argsort(np.hypot(*vectors.T), kind="stable")[:6]])


def fit_perspective_to_lines(perspective: PlanePerspective, segments: LineSegments) -> PlanePerspective | None:
    """Refit `perspective` to all segments aligned with its `directions`. Return None if a direction has too few.

    The edges of rough stones deviate by degrees, so the inlier threshold adapts: only their mean is reliable.
    """
    for _ in range(_LINE_FIT_ITERATIONS):
        segments = segments.select(perspective.compute_inverse_depth(segments.midpoints) > 0)
        clusters, cluster_stds = [], []
        for direction in perspective.directions:
            deviations, angle_stds = (
                np.abs(_build_angle_equations(perspective, segments, direction)[:, -1]),
                estimate_angle_stds(segments),
            )
            if np.count_nonzero(inlier_mask := deviations < _MAX_ANGLE_ERROR_RAD) < _MIN_LINE_COUNT:
                return None
            typical_deviation = np.percentile(
                deviations[inlier_mask], 40, weights=segments.lengths[inlier_mask] ** 2, method="inverted_cdf"
            )
            cluster_stds.append(2 * float(typical_deviation))  # approximates a standard deviation
            clusters.append(segments.select(deviations < 3 * np.hypot(angle_stds, cluster_stds[-1])))
        perspective = _update_perspective(
            replace(perspective, line_clusters=tuple(clusters), angle_stds=tuple(cluster_stds)), []
        )[0]
    return perspective


def estimate_plane_lattice(
    perspective: PlanePerspective,
    gray: Float32Array,
    known_mask: Mask,
    window_fraction: float = 1,
    view_size_px: int = VIEW_SIZE_PX,
) -> PlanePerspective:
    """Return `perspective` with the lattice, if any, of a window around its origin.

    The window spans `window_fraction` of the image and is rectified to about `view_size_px` pixels per side.
    """
    view, valid_mask, _, pixel_size = _render_rectified_view(
        perspective, gray, known_mask, window_fraction, view_size_px
    )
    if not (lattice := find_lattice(view, valid_mask)):
        return replace(perspective, lattice_basis=np.empty((0, 2)), regularity=0)
    basis = lattice.basis * pixel_size
    weight = 2 if len(basis) == 2 else min(_MAX_COURSE_SPACING * window_fraction / np.hypot(*basis[0]), 1)
    return replace(perspective, lattice_basis=basis, regularity=weight * lattice.strength)


def fit_perspective_to_lattice(
    perspective: PlanePerspective, gray: Float32Array, known_mask: Mask, window_fraction: float = 1
) -> PlanePerspective:
    """Refit `perspective` to a uniform lattice, growing the window from `window_fraction` to the full image.

    Return `perspective` unchanged if it has no lattice basis.
    """
    if not len(basis := perspective.lattice_basis):
        return perspective
    shifts = compute_lattice_shifts(basis)
    growing_fractions = np.repeat(
        window_fraction
        * _WINDOW_GROWTH_FACTOR ** np.arange(np.log(1 / window_fraction) / np.log(_WINDOW_GROWTH_FACTOR)),
        2,
    )
    for fraction, iteration in [
        *((fraction, 0) for fraction in growing_fractions),
        *((1, index) for index in range(REFINEMENT_ITERATIONS)),
    ]:
        view, valid_mask, corner, pixel_size = _render_rectified_view(perspective, gray, known_mask, fraction)
        if not valid_mask.any():
            break
        sigma = compute_detail_sigma(np.hypot(*basis[0]) / pixel_size, iteration)
        measurements, equations = measure_displacements(view, valid_mask, shifts / pixel_size, sigma), []
        for shift, displacements in zip(shifts, measurements, strict=True):
            start, directions = corner + displacements.positions * pixel_size, displacements.directions
            # A change in the inverse depth gradient moves a point toward the origin, in proportion to their dot
            # product.
            start_term, end_term = (
                points * (points * directions).sum(axis=1, keepdims=True) for points in (start, start + shift)
            )
            rows = np.column_stack([end_term - start_term, directions, displacements.residuals_px * pixel_size])
            equations.append(rows * displacements.inverse_std_errors[:, None] / pixel_size)
        perspective, shift_updates = _update_perspective(perspective, equations)
        shifts = shifts + shift_updates
    return estimate_plane_lattice(perspective, gray, known_mask)


def _render_rectified_view(
    perspective: PlanePerspective,
    gray: Float32Array,
    known_mask: Mask,
    window_fraction: float,
    view_size_px: int = VIEW_SIZE_PX,
) -> tuple[Float32Array, Mask, Float64Array, float]:
    """Rectify a window of the image.

    Return the view, its validity mask, and the (x, y) of its first pixel's center and its pixel size in plane units.
    """
    size = np.array(gray.shape[::-1]) - 1
    grid = np.moveaxis(np.mgrid[0:1:17j, 0:1:17j], 0, 2).reshape(-1, 2) * size
    grid = perspective.origin + window_fraction * (grid - perspective.origin)
    positions = perspective.to_plane_coords(grid[perspective.compute_inverse_depth(grid) > MIN_INVERSE_DEPTH])
    corner, extent = positions.min(axis=0), np.ptp(positions, axis=0)
    pixel_size = max(float(np.sqrt(extent.prod())) / view_size_px, 1 / perspective.unit_px)
    v, u = np.indices((extent[::-1] / pixel_size + 2).astype(int).tolist(), np.float32) * np.float32(pixel_size)
    u, v = u + np.float32(corner[0]), v + np.float32(corner[1])
    depth = np.maximum(
        1 - float(perspective.inverse_depth_gradient[0]) * u - float(perspective.inverse_depth_gradient[1]) * v, 1e-3
    )
    x, y = (
        float(start) + perspective.unit_px * coords / depth
        for start, coords in zip(perspective.origin, (u, v), strict=True)
    )
    smooth = (
        gaussian_blur(gray, round(pixel_size * perspective.unit_px / 2, 1))
        if pixel_size * perspective.unit_px > 1.2
        else gray
    )
    view, valid_mask = np.moveaxis(
        interpolate_at(np.dstack([smooth, known_mask]), np.moveaxis(np.array([x, y]), 0, -1)), 2, 0
    )
    valid_mask = (
        (valid_mask > 0.99) & (x > 0) & (y > 0) & (x < size[0]) & (y < size[1]) & (depth < 1 / MIN_INVERSE_DEPTH)
    )
    valid_mask[[0, -1]] = valid_mask[:, [0, -1]] = False
    return view, valid_mask, corner, pixel_size


def _update_perspective(
    perspective: PlanePerspective, shift_equations: list[Float64Array]
) -> tuple[PlanePerspective, Float64Array]:
    """Apply one robust Gauss-Newton step to lines and shifts jointly. Return the perspective and the shift updates.

    Each row of `shift_equations` holds the derivatives by the inverse depth gradient and by the shift, then the
    residual, all divided by the residual's standard error.
    """
    cluster_count = len(perspective.line_clusters)
    parameter_count = 2 + cluster_count + 2 * len(shift_equations)
    groups = [(_build_cluster_equations(perspective, index), [0, 1, 2 + index, -1]) for index in range(cluster_count)]
    groups += [
        (rows, [0, 1, 2 + cluster_count + 2 * index, 3 + cluster_count + 2 * index, -1])
        for index, rows in enumerate(shift_equations)
    ]
    system = np.concatenate([rows @ np.eye(parameter_count + 1)[columns] for rows, columns in groups])
    update, covariance = solve_robust_least_squares(
        system, np.pad(perspective.inverse_depth_gradient, (0, parameter_count - 2)), _PRIOR_STD
    )
    angles = np.arctan2(*perspective.directions.T[::-1]) + update[2 : 2 + cluster_count]
    updated = replace(
        perspective,
        inverse_depth_gradient=perspective.inverse_depth_gradient + update[:2],
        directions=np.column_stack([np.cos(angles), np.sin(angles)]),
        covariance=covariance[: 2 + cluster_count, : 2 + cluster_count],
    )
    return updated, update[2 + cluster_count :].reshape(-1, 2)


def _build_cluster_equations(perspective: PlanePerspective, cluster_index: int) -> Float64Array:
    """Return the angle equations of one line cluster, divided by their standard errors."""
    cluster = perspective.line_clusters[cluster_index]
    angle_stds = np.hypot(estimate_angle_stds(cluster), perspective.angle_stds[cluster_index])
    return np.asarray(
        _build_angle_equations(perspective, cluster, perspective.directions[cluster_index]) / angle_stds[:, None]
    )


def _build_angle_equations(
    perspective: PlanePerspective, segments: LineSegments, direction: Float64Array
) -> Float64Array:
    """Return each segment angle's derivatives by the inverse depth gradient and `direction`, then its residual."""
    midpoints, normals = (
        (segments.midpoints - perspective.origin) / perspective.unit_px,
        segments.directions @ ROTATION_90,
    )
    predicted, rotated = (
        vector + midpoints * (perspective.inverse_depth_gradient @ vector)
        for vector in (direction, direction @ ROTATION_90)
    )
    gradient_jacobian = (normals * midpoints).sum(axis=1, keepdims=True) * direction
    rows = np.column_stack([gradient_jacobian, (normals * rotated).sum(axis=1), -(normals * predicted).sum(axis=1)])
    return np.asarray(rows / np.hypot(*predicted.T)[:, None])
