"""Local displacement between a pattern and its shifted copy (Lucas and Kanade 1981).

In a fronto-parallel view, one shift maps a regular pattern to itself everywhere; under perspective, the shift varies
across the image.
"""

from typing import NamedTuple

import numpy as np

from synth.geometry.least_squares import solve_irls
from synth.imaging.arrays import Mask
from synth.imaging.contrast import normalize_local_contrast
from synth.imaging.interpolation import interpolate_at
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.types import Float32Array, Float64Array

ROTATION_90: Float64Array = np.array([[0.0, 1], [-1, 0]])  # rotates row vectors from x toward y
REFINEMENT_ITERATIONS = 6
VIEW_SIZE_PX = 360  # of the views in which displacements are measured

_BLOCK_SIZE_SIGMAS = 12
_MIN_STD_ERROR_SIGMAS = 0.2  # of the displacement of a perfectly matching block
_REWEIGHTING_ITERATIONS = 5
_MIN_CORRELATION = 0.2  # a block that correlates less with its shifted copy has zero weight


class Displacements(NamedTuple):
    """Measurements: at `positions[i]`, the repetition lies `residuals_px[i]` beyond the shift along `directions[i]`."""

    positions: Float64Array  # (N, 2), as (x, y)
    directions: Float64Array  # (N, 2), of unit length
    residuals_px: Float64Array
    inverse_std_errors: Float64Array  # low where a block matches poorly or has no gradient in that direction


def compute_lattice_shifts(basis: Float64Array) -> Float64Array:
    """Return the (dx, dy) shifts to compare, for a two-vector `basis` or for the single step between courses."""
    if len(basis) == 2:
        return np.array([*basis, basis[0] + basis[1], basis[0] - basis[1]])
    return np.vstack([basis, 2 * basis @ ROTATION_90])  # courses are invariant to any shift along their direction


def compute_detail_sigma(period: float, iteration: int) -> float:
    """Return the detail scale in pixels for an iteration: coarse at first for convergence, then fine for accuracy."""
    coarse, fine = np.clip(period / 10, 1, 4), np.clip(period / 20, 1, 2)
    return round(float(np.interp(iteration, (1, REFINEMENT_ITERATIONS - 2), (coarse, fine))), 1)


def measure_displacements(
    gray: Float32Array, known_mask: Mask, shifts: Float64Array, sigma: float
) -> list[Displacements]:
    """Measure the displacements between `gray` and its copy at each of `shifts`, in the detail at `sigma` pixels.

    Displacements of up to about `2 * sigma` pixels are measured reliably.
    """
    detail = normalize_local_contrast(gray, known_mask, 3 * sigma, 4 * sigma, denoise_sigma=sigma)
    return [_measure_at_shift(detail, known_mask, shift, sigma) for shift in shifts]


def _measure_at_shift(detail: Float32Array, known_mask: Mask, shift: Float64Array, sigma: float) -> Displacements:
    """Measure two displacements per block between `detail` and its copy at `shift`: across and along its edges."""
    (y, x), block_size = np.indices(detail.shape, np.float32), int(_BLOCK_SIZE_SIGMAS * sigma)
    shifted, shifted_known = np.moveaxis(
        interpolate_at(
            np.dstack([detail, known_mask]), np.moveaxis(np.array([x + shift[0], y + shift[1]], np.float32), 0, -1)
        ),
        2,
        0,
    )
    overlap_mask = known_mask & (shifted_known > 0.99)
    dy, dx = np.gradient((detail + shifted) / 2)
    difference = detail - shifted
    products = [
        dx * dx,
        dx * dy,
        dx * dy,
        dy * dy,
        dx * difference,
        dy * difference,
        x,
        y,
        difference**2,
        detail**2 + shifted**2,
    ]
    coverage = downscale_local_mean(overlap_mask, block_size)
    means = np.stack(
        [downscale_local_mean(product * overlap_mask, block_size)[coverage > 0.3] for product in products],
        axis=1,
        dtype=np.float64,
    )
    coverage = coverage[coverage > 0.3]
    eigenvalues, eigenvectors = np.linalg.eigh(means[:, :4].reshape(-1, 2, 2))
    eigenvalues += 1e-3 * eigenvalues[:, 1:] + 1e-30
    residuals = np.einsum("nab,na->nb", eigenvectors, means[:, 4:6]) / eigenvalues
    correlation = 1 - (means[:, 8] - (residuals**2 * eigenvalues).sum(axis=1)) / (means[:, 9] + 1e-30)
    confidence = coverage * ((correlation - _MIN_CORRELATION) / (1 - _MIN_CORRELATION)).clip(0, 1) ** 2
    return Displacements(
        np.repeat(means[:, 6:8] / coverage[:, None], 2, axis=0),
        eigenvectors.swapaxes(1, 2).reshape(-1, 2),
        residuals.ravel(),
        (np.sqrt(confidence)[:, None] * eigenvalues / eigenvalues[:, 1:]).ravel() / (_MIN_STD_ERROR_SIGMAS * sigma),
    )


def solve_robust_least_squares(
    equations: Float64Array, current: Float64Array, prior_std: float
) -> tuple[Float64Array, Float64Array]:
    """Solve for a parameter update by least squares with Cauchy reweighting. Return the update and its covariance.

    Each row of `equations` is a Jacobian row followed by the residual, divided by that residual's standard error. A
    zero-mean Gaussian prior with `prior_std` applies to `current + update`.
    """
    jacobian, residuals = equations[:, :-1], equations[:, -1]
    solution, covariance = solve_irls(
        jacobian,
        residuals + jacobian @ current,
        lambda errors: 1 / (1 + (errors / 2) ** 2),
        np.full(len(current), prior_std**-2),
        current,
        _REWEIGHTING_ITERATIONS,
    )
    return solution - current, covariance
