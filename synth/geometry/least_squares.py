"""Robust linear regression by iteratively reweighted least squares (IRLS)."""

from collections.abc import Callable

import numpy as np

from synth.imaging.arrays import ImageArray
from synth.runtime.types import Float64Array


def solve_irls(
    design: ImageArray,
    targets: ImageArray,
    compute_weights: Callable[[Float64Array], ImageArray],
    ridge_weights: ImageArray,
    initial: Float64Array,
    iteration_count: int,
) -> tuple[Float64Array, Float64Array]:
    """Fit `(N, P)` `design` to `(N,)` `targets` by ridge regression. Return the solution and its covariance.

    Each iteration weights the N rows by `compute_weights(residuals)`, starting from the residuals of `initial`.
    `ridge_weights` penalizes the squares of the P coefficients. To fit several channels with shared row weights, give
    `targets`, `ridge_weights` and `initial` a leading channel axis; the residuals and results then have it too.
    """
    solution, regularization = initial, ridge_weights[..., None] * np.eye(design.shape[1])
    for _ in range(iteration_count):
        weighted = design.T * compute_weights(targets - solution @ design.T)
        covariance = np.linalg.inv(weighted @ design + regularization)
        solution = np.matvec(covariance, targets @ weighted.T)
    return solution, np.asarray(covariance, np.float64)
