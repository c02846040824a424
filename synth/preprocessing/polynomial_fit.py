"""Robust polynomial fit of the brightness or height trend of a textured surface.

Ordinary least squares is biased by large tiles or stains. This fit uses differences between pairs of blocks, and
downweights pairs that remain dissimilar after detrending, which sharpens the histogram of the residual.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from synth.geometry.least_squares import solve_irls
from synth.imaging.arrays import Mask
from synth.runtime.types import Float32Array, Float64Array

_PAIRS_PER_BLOCK = 6
_IRLS_ITERATIONS = 16
_CHROMATICITY_SCALE = 0.05  # chromaticity distance at which two blocks are probably different materials
_WELSCH_SCALE = 1.2  # relative to `_estimate_scale`
_BASE_DEGREE = 2  # terms up to this degree are always fitted; higher terms must be significant
_MIN_SIGNIFICANCE_RATIO = 4  # relative to the median score of the higher terms, which reflects the texture itself
_RIDGE_WEIGHT = 2e-8  # regularizes the trend where there are no valid blocks


class PolynomialTrend(NamedTuple):
    """A 2-D polynomial with zero weighted mean over the blocks."""

    block_values: Float32Array  # (h, w) mean of the polynomial over each block
    y_factors: Float32Array  # (H, n)
    x_factors: Float32Array  # (n, W); y_factors @ x_factors is the value at each pixel
    residual_ratio: float  # scale of the pair differences after detrending, relative to before

    def evaluate_rows(self, top: int, bottom: int) -> Float32Array:
        """Evaluate the polynomial at every pixel of the rows from `top` to `bottom` (exclusive)."""
        return np.asarray(np.einsum("yn,nx->yx", self.y_factors[top:bottom], self.x_factors))


def fit_polynomial_trend(
    values: Float32Array,
    weights: Float32Array,
    chromaticity: Float32Array,
    degree: int,
    shape: tuple[int, ...],
    block_size: int,
) -> PolynomialTrend:
    """Fit a Legendre polynomial of total `degree` to the `(h, w)` block means `values` of an image of `shape`.

    `weights` is `(h, w)`. `chromaticity` is `(h, w, n)`; pairs of blocks that differ in it are downweighted.
    """
    bases = [legvander(np.linspace(-1, 1, size), degree) for size in shape[:2]]
    starts = [np.arange(0, size, block_size) for size in shape[:2]]
    y_basis, x_basis = (
        np.add.reduceat(basis, first) / np.diff(first, append=len(basis))[:, None]
        for basis, first in zip(bases, starts, strict=True)
    )
    y_degrees, x_degrees = np.argwhere(np.add.outer(*[np.arange(degree + 1)] * 2) <= degree)[1:].T
    terms, valid_mask = y_basis[:, None, y_degrees] * x_basis[:, x_degrees], weights > 0
    first = np.tile(np.arange(np.count_nonzero(valid_mask)), _PAIRS_PER_BLOCK)
    second = np.random.default_rng(0).permutation(first)
    design, differences, chroma_differences = (
        array[valid_mask][first] - array[valid_mask][second] for array in (terms, values, chromaticity)
    )
    pair_weights = (
        weights[valid_mask][first]
        * weights[valid_mask][second]
        * np.exp(-np.square(chroma_differences / _CHROMATICITY_SCALE).sum(axis=1))
    )

    solution = _fit_significant_terms(design, differences, pair_weights, y_degrees + x_degrees)

    coefficients = np.zeros((degree + 1, degree + 1))
    coefficients[y_degrees, x_degrees], coefficients[0, 0] = solution, -np.average(terms @ solution, weights=weights)
    return PolynomialTrend(
        block_values=(y_basis @ coefficients @ x_basis.T).astype(np.float32),
        y_factors=bases[0].astype(np.float32),
        x_factors=(coefficients @ bases[1].T).astype(np.float32),
        residual_ratio=_estimate_scale(differences - design @ solution)
        / _estimate_scale(differences.astype(np.float64)),
    )


def _fit_significant_terms(
    design: Float64Array, differences: Float32Array, pair_weights: Float32Array, degrees: Float64Array
) -> Float64Array:
    """Return robust coefficients for the terms up to `_BASE_DEGREE` and for the significant higher terms.

    `degrees` gives the total degree of each column of `design`. The other coefficients are 0, as are all higher terms
    if they do not reduce the residual.
    """
    ridge_weights = _RIDGE_WEIGHT * degrees**2 * (pair_weights.sum() + 1)

    def compute_welsch_weights(residuals: Float64Array) -> Float64Array:
        scaled = residuals / (_WELSCH_SCALE * _estimate_scale(residuals))
        return np.asarray(pair_weights * np.exp(-0.5 * scaled**2))

    def fit_terms(term_mask: Mask, initial: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Fit the terms in `term_mask` robustly, starting from `initial`. Return the coefficients and covariance."""
        return solve_irls(
            design[:, term_mask],
            differences,
            compute_welsch_weights,
            ridge_weights[term_mask],
            initial,
            _IRLS_ITERATIONS,
        )

    base_mask = degrees <= _BASE_DEGREE
    base_solution, sparse_solution = np.zeros(len(degrees)), np.zeros(len(degrees))
    least_squares, _ = solve_irls(
        design[:, base_mask], differences, lambda _: pair_weights, ridge_weights[base_mask], base_solution[base_mask], 1
    )
    base_solution[base_mask], _ = fit_terms(base_mask, least_squares)
    if base_mask.all():
        return base_solution
    full_solution, covariance = fit_terms(np.ones_like(base_mask), base_solution)
    scores = np.abs(full_solution) / np.sqrt(covariance.diagonal())
    term_mask = base_mask | (scores > _MIN_SIGNIFICANCE_RATIO * np.median(scores[~base_mask]))
    sparse_solution[term_mask], _ = fit_terms(term_mask, full_solution[term_mask])
    return min(base_solution, sparse_solution, key=lambda solution: _estimate_scale(differences - design @ solution))


def _estimate_scale(differences: Float64Array) -> float:
    """Estimate a robust scale: about the 30th percentile of the magnitudes, so two or three tones barely affect it."""
    magnitudes = np.abs(differences)
    return float(np.percentile(magnitudes, 30) + 0.1 * magnitudes.mean() + 1e-30)
