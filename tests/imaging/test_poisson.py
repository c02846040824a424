import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from synth.imaging.poisson import solve_laplace, solve_screened_poisson

Y, X = np.mgrid[:91, :120]
REGIONS = {
    "disc": np.hypot(Y - 45, X - 60) < 38,
    "corner": (Y < 70) & (X < 77),
    "scattered": np.random.default_rng(0).random(Y.shape) < 0.9,
}


def solve_laplace_directly(values, unknown_mask):
    differences = [sparse.eye(n - 1, n, 1) - sparse.eye(n - 1, n) for n in unknown_mask.shape]
    laplacian = sparse.kronsum(*(difference.T @ difference for difference in reversed(differences))).tocsr()
    free_mask, solution = unknown_mask.ravel(), values.ravel().copy()
    solution[free_mask] = spsolve(
        laplacian[free_mask][:, free_mask], -laplacian[free_mask][:, ~free_mask] @ solution[~free_mask]
    )
    return solution.reshape(values.shape)


@pytest.mark.parametrize("name", REGIONS)
def test_laplace_solution_is_harmonic_and_ignores_unknown_values(name):
    values, unknown_mask = np.sin(Y / 17) * np.cos(X / 23) / 2, REGIONS[name]
    solution = solve_laplace(np.where(unknown_mask, np.nan, values), unknown_mask)
    np.testing.assert_allclose(solution, solve_laplace_directly(values, unknown_mask), atol=0.015)


@pytest.mark.parametrize("radius", [4, 16, 31])
def test_screened_poisson_compensates_a_step_smoothly_and_locally(radius):
    rhs = np.zeros((50 + 2 * radius, 90 + 2 * radius), np.float32)
    rhs[:, radius + 44], rhs[:, radius + 45] = 1, -1
    solution = solve_screened_poisson(rhs, radius)
    slopes = np.diff(solution[25])
    assert solution.shape == (50, 90) and np.ptp(solution, axis=0).max() < 1e-5
    assert slopes[44] == pytest.approx(-1, abs=1.6 / radius) and 0 < np.delete(slopes, 44).max() < 1.6 / radius
    assert np.abs(solution[:, : 45 - radius]).max() < 1e-5 and np.abs(solution[:, 45 + radius :]).max() < 1e-5
