"""Correction of the slight curvature, from a lens or an uneven wall, that a homography cannot remove.

The model is a cubic displacement field on the view, fitted so that one shift maps the pattern to itself everywhere.
"""

import numpy as np

from synth.geometry.homography import make_scale_translation
from synth.geometry.lattice import find_lattice
from synth.geometry.points import make_rescaling
from synth.geometry.rectification.cropping import DISTORTION_DEGREE, RectifyingTransform, compute_distortion_basis
from synth.geometry.rectification.displacement import (
    REFINEMENT_ITERATIONS,
    VIEW_SIZE_PX,
    compute_detail_sigma,
    compute_lattice_shifts,
    measure_displacements,
    solve_robust_least_squares,
)
from synth.imaging.arrays import Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.interpolation import interpolate_at, scale_shape
from synth.runtime.types import Float32Array, Float64Array

_PRIOR_STD_FRACTION = 0.005  # of the view's diagonal, for each coefficient
_MIN_STRENGTH_RATIO = 1.025  # of the lattice with and without the correction
_DEGREES = np.add.outer(*[np.arange(DISTORTION_DEGREE + 1)] * 2)
_TERM_MASK = (_DEGREES >= 2) & (_DEGREES <= DISTORTION_DEGREE)  # the homography covers the lower degrees


def fit_distortion(
    transform: RectifyingTransform, gray: Float32Array, known_mask: Mask, factor: int
) -> RectifyingTransform:
    """Return `transform` with a fitted distortion if that clearly strengthens the lattice, and unchanged otherwise.

    `gray` is the input image downscaled by `factor`.
    """
    shape = scale_shape(transform.shape, min(VIEW_SIZE_PX / np.sqrt(np.prod(transform.shape)), 1 / factor))
    if min(shape) < 2 * DISTORTION_DEGREE:
        return transform
    scale = (np.array(transform.shape[::-1]) - 1) / (np.array(shape[::-1]) - 1)
    small_transform = RectifyingTransform(
        make_rescaling(1 / factor) @ transform.view_to_image @ make_scale_translation(*scale), shape
    )
    source = np.dstack([gaussian_blur(gray, round(scale[0] / factor / 2.5, 1)), known_mask])
    if not (initial_lattice := find_lattice(*_render_view(small_transform, source))):
        return transform
    basis = initial_lattice.basis
    # Distortion along a course is unobservable.
    directions = np.eye(2) if len(basis) == 2 else basis / np.hypot(*basis[0])
    shifts = compute_lattice_shifts(basis)
    for iteration in range(REFINEMENT_ITERATIONS):
        small_transform, shifts = _update_distortion(
            small_transform, source, shifts, directions, compute_detail_sigma(np.hypot(*basis[0]), iteration)
        )
    final_lattice = find_lattice(*_render_view(small_transform, source))
    if (
        not final_lattice
        or len(final_lattice.basis) < len(basis)
        or final_lattice.strength < _MIN_STRENGTH_RATIO * initial_lattice.strength
    ):
        return transform
    return transform._replace(
        distortion=_inset_distortion(small_transform.distortion * scale[:, None, None], transform.shape)
    )


def _render_view(transform: RectifyingTransform, source: Float32Array) -> tuple[Float32Array, Mask]:
    """Resample `source`, whose channels are gray level and known mask. Return the view and its validity mask."""
    points = transform.compute_source_coords(*map(np.arange, transform.shape))
    view, coverage = np.moveaxis(interpolate_at(source, points), 2, 0)
    return view, coverage > 0.99


def _update_distortion(
    transform: RectifyingTransform, source: Float32Array, shifts: Float64Array, directions: Float64Array, sigma: float
) -> tuple[RectifyingTransform, Float64Array]:
    """Apply one Gauss-Newton step to the distortion along `directions` and to the (dx, dy) `shifts`. Return both.

    `source` is as for `_render_view`, and `sigma` is the scale in pixels of the detail that is compared.
    """
    measurements, equations = measure_displacements(*_render_view(transform, source), shifts, sigma), []

    def evaluate_terms(points: Float64Array) -> Float64Array:
        """Return the `(N, term count)` values of the fitted Legendre terms at `(N, 2)` view `points`."""
        x_basis, y_basis = map(compute_distortion_basis, points.T, transform.shape[::-1], strict=True)
        return np.asarray((y_basis[:, :, None] * x_basis[:, None])[:, _TERM_MASK])

    for index, (shift, displacements) in enumerate(zip(shifts, measurements, strict=True)):
        projections = displacements.directions @ directions.T
        distortion_jacobian = (
            projections[:, :, None]
            * (evaluate_terms(displacements.positions + shift) - evaluate_terms(displacements.positions))[:, None]
        )
        shift_jacobian = np.kron(np.eye(len(shifts))[index], displacements.directions)
        rows = np.column_stack(
            [
                distortion_jacobian.reshape(len(projections), len(directions) * _TERM_MASK.sum()),
                shift_jacobian,
                displacements.residuals_px,
            ]
        )
        equations.append(rows * displacements.inverse_std_errors[:, None])
    current = np.concatenate([(directions @ transform.distortion[:, _TERM_MASK]).ravel(), np.zeros(shifts.size)])
    update = solve_robust_least_squares(
        np.concatenate(equations), current, _PRIOR_STD_FRACTION * np.hypot(*transform.shape)
    )[0]
    distortion = transform.distortion.copy()
    distortion[:, _TERM_MASK] += directions.T @ update[: -shifts.size].reshape(len(directions), -1)
    return transform._replace(distortion=distortion), shifts + update[-shifts.size :].reshape(-1, 2)


def _inset_distortion(distortion: Float64Array, shape: tuple[int, int]) -> Float64Array:
    """Add a scaling to `distortion` that keeps the curved borders inside the straight ones, and so inside the image."""
    basis, half_sizes = compute_distortion_basis(np.arange(33), 33), (np.array(shape[::-1]) - 1) / 2
    dx, dy = basis @ distortion @ basis.T
    overshoot = np.array([max(-dx[:, 0].min(), dx[:, -1].max()), max(-dy[0].min(), dy[-1].max())])
    inset = distortion.copy()
    inset[0, 0, 1], inset[1, 1, 0] = -(overshoot / half_sizes).max() * half_sizes
    return inset
