"""Tests for iteratively reweighted least squares."""

import numpy as np

from synth.geometry.least_squares import solve_irls


def test_outliers_do_not_bias_any_channel():
    design, expected = np.vander(np.linspace(-1, 1, 50), 2), np.array([(2, 1), (-1, 0.5)])
    targets = expected @ design.T
    targets[:, ::7] += 100
    solution, _ = solve_irls(
        design, targets, lambda errors: 1 / (1 + (errors**2).sum(axis=0)), np.zeros((2, 2)), np.zeros((2, 2)), 10
    )
    np.testing.assert_allclose(solution, expected, atol=0.01)
