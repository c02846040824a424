"""Selection of the rectangle of a plane to rectify, with its orientation and resolution.

The view is the rectified output image.
"""

from itertools import combinations, product, takewhile
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike

from synth.geometry.homography import make_scale_translation, project_points
from synth.geometry.points import ComplexArray, to_complex, to_points
from synth.geometry.rectification.perspective import MIN_INVERSE_DEPTH, PlanePerspective, compute_lattice_directions
from synth.geometry.rectification.stratified import Camera
from synth.runtime.types import Float32Array, Float64Array

DISTORTION_DEGREE = 3

_RIGHT_ANGLE_TOLERANCE_RAD = np.radians(24)  # the lines of a hexagonal pattern deviate by 30 degrees
_DIAGONAL_TOLERANCE_RAD = np.radians(12)  # tiles this close to diagonal stay diagonal
_AXIS_TOLERANCE_RAD = np.radians(7)  # a lattice direction this close to an axis is aligned with it
_MIN_VISIBLE_DISTORTION = 0.004  # a rotation in radians, or a scale change from the center to a corner
_SIGNIFICANCE_STD = 3  # a perspective within this many standard errors of zero is ignored
_LINE_MARGIN_FRACTION = 0.15  # the plane extends past its outermost lines by this fraction of their extent
_MIN_SHARP_INVERSE_DEPTH = 0.67  # relative to the nearest part; resolution falls with the square of inverse depth
_MIN_PERIOD_COUNT = 4  # per axis; with fewer, the blurred distant part is included
_Y_CANDIDATE_COUNT = 256  # for the rectangle's top and bottom


class RectifyingTransform(NamedTuple):
    """A map from the pixels of a rectified view of `shape` to the input image."""

    view_to_image: Float64Array  # homography on (x, y, 1)
    shape: tuple[int, int]
    distortion: Float64Array = np.zeros((2, DISTORTION_DEGREE + 1, DISTORTION_DEGREE + 1))
    """Displacement applied before the homography: Legendre coefficients indexed by (x or y, y degree, x degree)."""

    def compute_source_coords(self, rows: ArrayLike, columns: ArrayLike) -> Float32Array:
        """Return the `(len(rows), len(columns), 2)` image points of the view pixels in `rows` by `columns`."""
        row_basis, column_basis = (
            compute_distortion_basis(rows, self.shape[0]),
            compute_distortion_basis(columns, self.shape[1]),
        )
        # The three homogeneous coordinates are also polynomials, so each takes one small matrix product.
        half_sizes, coefficients = (
            (np.array(self.shape[::-1]) - 1) / 2,
            np.concatenate([self.distortion, np.zeros_like(self.distortion[:1])]),
        )
        coefficients[:, 0, 0] += (*half_sizes, 1)
        coefficients[(0, 1), (0, 1), (1, 0)] += half_sizes
        sums = (row_basis @ np.tensordot(self.view_to_image, coefficients, 1)).astype(np.float32)
        homogeneous = np.einsum("kyn,nx->kyx", sums, np.ascontiguousarray(column_basis.T, np.float32))
        return np.asarray(np.moveaxis(homogeneous[:2] / homogeneous[2], 0, -1))


def compute_distortion_basis(positions: ArrayLike, size: int) -> Float64Array:
    """Evaluate the Legendre basis at 1-D `positions` on an axis of `size` pixels."""
    return np.asarray(legvander(2 * np.asarray(positions) / max(size - 1, 1) - 1, DISTORTION_DEGREE), np.float64)


def build_transform_from_plane(perspective: PlanePerspective, camera: Camera) -> RectifyingTransform:
    """Build the transform for the axis-aligned rectangle on the plane that covers most of the image's sharp part.

    Return the identity if the plane is fronto-parallel.
    """
    alignment = _compute_axis_alignment(perspective, camera)
    tolerances = _MIN_VISIBLE_DISTORTION + _SIGNIFICANCE_STD * np.sqrt(perspective.covariance.diagonal())
    skew = np.abs([alignment[0, 1], alignment[1, 0]]).max()
    if (np.abs(perspective.inverse_depth_gradient) < tolerances[:2]).all() and skew < tolerances[2:].min(
        initial=_SIGNIFICANCE_STD * _MIN_VISIBLE_DISTORTION
    ):
        return RectifyingTransform(np.eye(3), (camera.image_shape[0], camera.image_shape[1]))
    to_view = np.eye(3)
    to_view[:2, :2] = alignment
    to_image = np.asarray(np.linalg.inv(to_view @ perspective.homography), np.float64)
    rectangles = (
        _find_largest_rectangle(
            to_image, _compute_half_planes(perspective, camera.image_shape, min_inverse_depth) @ to_image
        )
        for min_inverse_depth in np.linspace(MIN_INVERSE_DEPTH, _MIN_SHARP_INVERSE_DEPTH, 6)
    )
    largest, periods = (
        next(rectangles),
        np.abs(np.reshape(perspective.lattice_basis, (-1, 2)) @ alignment.T).max(axis=0, initial=0),
    )
    min_extent = np.minimum(_MIN_PERIOD_COUNT * periods, 0.9 * (largest[1] - largest[0]))
    return _build_scaled_transform(
        to_image,
        [largest, *takewhile(lambda rectangle: (rectangle[1] - rectangle[0] >= min_extent).all(), rectangles)][-1],
    )


def build_transform_from_corners(corners: Float64Array, camera: Camera) -> RectifyingTransform:
    """Build the transform for a rectangle from its `(4, 2)` image corners, clockwise from the top left.

    Corners are (x, y).
    """
    from skimage.transform import estimate_transform

    to_image = estimate_transform("projective", np.array([(0, 0), (1, 0), (1, 1), (0, 1)]), corners).params
    extent = np.hypot(*camera.compute_metric_rectification(np.linalg.inv(to_image), np.eye(2)))
    return _build_scaled_transform(to_image / [*extent, 1], np.array([(0, 0), extent]))


def _compute_axis_alignment(perspective: PlanePerspective, camera: Camera) -> Float64Array:
    """Return the 2x2 map that restores the plane's proportions and aligns its lines or lattice with the axes."""
    orthogonal_pair = _find_orthogonal_pair(perspective, camera)
    metric = camera.compute_metric_rectification(perspective.homography, orthogonal_pair)
    lines = to_complex(
        (orthogonal_pair if len(perspective.directions) and orthogonal_pair is not None else perspective.directions)
        @ metric
    )
    periods = to_complex(compute_lattice_directions(perspective.lattice_basis) @ metric)
    directions = lines if len(lines) or len(periods) > 1 else periods
    # With the perpendicular, for a single direction.
    bisector = (directions / np.abs(directions)).sum() * (1 + 1j if len(directions) == 1 else 1)
    bisector_angle = _compute_axis_deviation(bisector) if len(directions) else np.inf
    if abs(bisector_angle) < _DIAGONAL_TOLERANCE_RAD:
        rotation, references, tolerance = bisector_angle, periods, _AXIS_TOLERANCE_RAD
    else:
        references = lines if len(lines) else periods
        rotation, tolerance = (
            min(_compute_axis_deviation(references[:4]), key=abs),
            _RIGHT_ANGLE_TOLERANCE_RAD if orthogonal_pair is not None and len(lines) else _AXIS_TOLERANCE_RAD,
        )
    axes = np.exp(1j * rotation) * np.array([1, 1j])
    for index, axis in enumerate(axes):
        deviations = np.angle((references / axis) ** 2) / 2
        axes[index] *= np.exp(1j * deviations[np.abs(deviations) < tolerance][:1].sum())
    return np.asarray(np.linalg.solve([axes.real, axes.imag], metric))


def _find_orthogonal_pair(perspective: PlanePerspective, camera: Camera) -> Float64Array | None:
    """Return two nearly orthogonal directions on the plane, from its lines or else its lattice, or None."""
    if len(perspective.directions) == 2:
        pairs, tolerance = [perspective.directions], _RIGHT_ANGLE_TOLERANCE_RAD
    else:
        lattice_directions, tolerance = compute_lattice_directions(perspective.lattice_basis), _AXIS_TOLERANCE_RAD
        pairs = list(
            map(
                np.array,
                product(perspective.directions, lattice_directions)
                if len(perspective.directions)
                else combinations(lattice_directions, 2),
            )
        )
    for pair in pairs:
        first, second = to_complex(pair @ camera.compute_metric_rectification(perspective.homography, pair))
        if abs(np.cos(np.angle(first / second))) < np.sin(tolerance):
            return pair
    return None


def _compute_axis_deviation(directions: ComplexArray | complex) -> Float64Array:
    """Return the signed angle in radians from the nearest axis to each x + iy direction."""
    return np.asarray(np.angle(directions**4) / 4)


def _compute_half_planes(
    perspective: PlanePerspective, shape: tuple[int, ...], min_inverse_depth: float
) -> Float64Array:
    """Return image lines (a, b, c) for which `a * x + b * y + c` is positive in the region to rectify.

    That region is inside the image, close enough to the camera, and within the extent of the plane's lines.
    """
    right, bottom = shape[1] - 1, shape[0] - 1
    half_planes = [(1, 0, 0), (0, 1, 0), (-1, 0, right), (0, -1, bottom)]
    to_plane = perspective.homography
    max_inverse_depth = perspective.compute_inverse_depth(
        np.array([(0, 1), (1, 0), (2, 1), (1, 2)]) * (right, bottom) / 2
    ).max()
    if len(perspective.line_clusters) == 2:
        endpoints = [np.concatenate([cluster.starts, cluster.ends]) for cluster in perspective.line_clusters]
        max_inverse_depth = min(max_inverse_depth, perspective.compute_inverse_depth(np.concatenate(endpoints)).max())
        for points, dual_axis in zip(endpoints, np.linalg.inv(perspective.directions).T, strict=True):
            first, last = np.percentile(
                perspective.to_plane_coords(points[perspective.compute_inverse_depth(points) > MIN_INVERSE_DEPTH])
                @ dual_axis,
                [2, 98],
            )
            margin = _LINE_MARGIN_FRACTION * (last - first)
            half_planes += [[*dual_axis, margin - first] @ to_plane, [*-dual_axis, margin + last] @ to_plane]
    return np.array(
        [*half_planes, to_plane[2] - (0, 0, min_inverse_depth * min(max_inverse_depth, 1 / MIN_INVERSE_DEPTH - 0.2))]
    )


def _find_largest_rectangle(to_image: Float64Array, half_planes: Float64Array) -> Float64Array:
    """Return two opposite (x, y) corners of the axis-aligned rectangle in `half_planes` with the largest image area."""
    half_planes = half_planes / np.linalg.norm(half_planes, axis=1, keepdims=True)
    intersections = np.cross(half_planes[:, None], half_planes).reshape(-1, 3)
    intersections = intersections[np.abs(intersections[:, 2]) > 1e-9]
    intersections /= intersections[:, 2:]
    vertices = intersections[(intersections @ half_planes.T > -1e-9).all(axis=1)]
    ys = np.linspace(vertices[:, 1].min(), vertices[:, 1].max(), _Y_CANDIDATE_COUNT)
    with np.errstate(divide="ignore", invalid="ignore"):
        xs = -(ys[:, None] * half_planes[:, 1] + half_planes[:, 2]) / half_planes[:, 0]
    lefts, rights = xs[:, half_planes[:, 0] > 1e-9].max(axis=1), xs[:, half_planes[:, 0] < -1e-9].min(axis=1)
    top, bottom = np.triu_indices(_Y_CANDIDATE_COUNT, 1)
    left, right = np.maximum(lefts[top], lefts[bottom]), np.minimum(rights[top], rights[bottom])
    right = np.maximum(left, right)
    corners = np.array([(left, right, right, left), (ys[top], ys[top], ys[bottom], ys[bottom])])
    x, y = project_points(to_image, corners.reshape(2, -1).T).T.reshape(corners.shape)
    areas = (x[2] - x[0]) * (y[3] - y[1]) - (y[2] - y[0]) * (x[3] - x[1])  # the cross product of the diagonals
    return np.asarray(corners[:, ::2, np.nanargmax(areas)].T)


def _build_scaled_transform(to_image: Float64Array, rectangle: Float64Array) -> RectifyingTransform:
    """Build the transform for `rectangle`, at a resolution that preserves the detail of its nearest side."""
    midpoints = rectangle[0] + np.array([(0, 1), (1, 0), (2, 1), (1, 2)]) * (rectangle[1] - rectangle[0]) / 2
    step = 1e-5 * np.hypot(*(rectangle[1] - rectangle[0]))
    deltas = step * to_points(np.exp(1j * np.pi * np.arange(16) / 16))
    starts, ends = np.repeat(midpoints, len(deltas), axis=0), (midpoints[:, None] + deltas).reshape(-1, 2)
    scale = np.hypot(*(project_points(to_image, ends) - project_points(to_image, starts)).T).max() / step
    step_counts = np.maximum(np.round((rectangle[1] - rectangle[0]) * scale), 1)
    to_rectangle = make_scale_translation(*(rectangle[1] - rectangle[0]) / step_counts, *rectangle[0])
    return RectifyingTransform(to_image @ to_rectangle, (int(step_counts[1]) + 1, int(step_counts[0]) + 1))
