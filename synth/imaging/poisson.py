"""Poisson solvers for seamless cloning (Pérez, Gangnet and Blake 2003), over a region and around seams."""

from functools import lru_cache

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.pyramid import as_float32_hwc, downscale_local_mean, upsample_2x
from synth.runtime.jit import kernel
from synth.runtime.types import Float32Array

_SWEEP_COUNT = 4  # before and after each coarse-grid correction
_DECAY_LENGTHS_PER_RADIUS = 2.0  # the screened solution decays by a factor of e this many times within `radius`


def solve_laplace(values: ImageArray, unknown_mask: Mask, cycle_count: int = 2) -> Float32Array:
    """Replace the pixels in `unknown_mask` by harmonic interpolation (multigrid). Their old values are ignored.

    The image border has Neumann conditions. With `cycle_count=0` the result is smooth but only roughly harmonic; two
    V-cycles bring it within about 1% of the value range. Time is proportional to the array size, so crop first.
    """
    known_mask = ~unknown_mask[..., None]
    solution = _interpolate_push_pull(
        np.where(known_mask, as_float32_hwc(values), np.float32(0)), known_mask.astype(np.float32)
    )
    for _ in range(cycle_count):
        _run_v_cycle(solution, np.zeros_like(solution), np.ascontiguousarray(unknown_mask))
    return solution.reshape(values.shape)


def solve_screened_poisson(rhs: Float32Array, radius: int) -> Float32Array:
    """Solve the screened Poisson equation (Bhat et al. 2008) for `rhs`, the negative 5-point Laplacian.

    `rhs` is convolved with the Green's function, windowed to `radius`, so the solution is strictly local. `rhs` has a
    margin of `radius` on each side, which the result omits. The caller fills that margin to make an image periodic, or
    to solve a large image block by block.
    """
    height, width = (find_fast_fft_length(size) for size in rhs.shape)
    spectrum = np.fft.rfft2(rhs, (height, width), norm="ortho")  # with no norm, NumPy works in double precision
    spectrum *= _compute_green_spectrum(height, width, radius)
    rows = np.fft.ifft(spectrum, axis=0, norm="ortho", out=spectrum)[radius : len(rhs) - radius]
    return np.asarray(np.fft.irfft(rows, width, norm="ortho")[:, radius : rhs.shape[1] - radius], np.float32)


@lru_cache(maxsize=2)
def _compute_green_spectrum(height: int, width: int, radius: int) -> Float32Array:
    """Return the `rfft2` spectrum, for a `(height, width)` array, of the windowed Green's function."""
    size = 4 * radius
    eigenvalues = 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(size))
    green = np.fft.ifft2(1 / ((_DECAY_LENGTHS_PER_RADIUS / radius) ** 2 + np.add.outer(eigenvalues, eigenvalues))).real
    offsets = np.arange(1 - radius, radius)
    window = np.cos(np.pi / 2 * (2 * np.hypot.outer(offsets, offsets) / radius - 1).clip(0, 1)) ** 2
    # Subtracting the boundary value leaves the gradients unchanged and reduces the distortion by the window.
    taps = (green[np.ix_(offsets, offsets)] - green[0, radius]) * window
    y_basis, x_basis = (
        np.cos(2 * np.pi * np.outer(np.arange(count) / length, offsets))
        for count, length in ((height, height), (width // 2 + 1, width))
    )
    return np.asarray(y_basis @ taps @ x_basis.T, np.float32)


def find_fast_fft_length(min_length: int) -> int:
    """Return the smallest length >= `min_length` that is a small odd number times a power of two."""
    return min(odd << (-(-min_length // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27))


def _interpolate_push_pull(weighted: Float32Array, weights: Float32Array) -> Float32Array:
    """Return `weighted / weights`, with the pixels of zero weight filled recursively from half resolution.

    `weighted` holds values multiplied by `weights`, and is overwritten as scratch space.
    """
    unknown_mask = weights[..., 0] == 0
    solution: Float32Array = np.divide(weighted, np.maximum(weights, np.float32(1e-30)), dtype=np.float32)
    if unknown_mask.any() and unknown_mask.size > 1:
        coarse = _interpolate_push_pull(downscale_local_mean(weighted), downscale_local_mean(weights))
        np.copyto(solution, upsample_2x(coarse, unknown_mask.shape), where=unknown_mask[..., None])
        _relax_gauss_seidel(solution, np.zeros_like(solution), unknown_mask, _SWEEP_COUNT, weighted)
    return solution


def _run_v_cycle(solution: Float32Array, rhs: Float32Array, unknown_mask: Mask) -> None:
    """Update `solution` in place by one V-cycle toward a negative Laplacian of `rhs` within `unknown_mask`."""
    residual = np.zeros_like(solution)
    _relax_gauss_seidel(solution, rhs, unknown_mask, _SWEEP_COUNT, residual)
    coarse_mask = downscale_local_mean(unknown_mask) == 1
    if coarse_mask.any() and unknown_mask.size > 1:
        correction = np.zeros((*coarse_mask.shape, solution.shape[2]), np.float32)
        _run_v_cycle(correction, 4 * downscale_local_mean(residual), coarse_mask)
        np.add(solution, upsample_2x(correction, unknown_mask.shape), out=solution, where=unknown_mask[..., None])
    _relax_gauss_seidel(solution, rhs, unknown_mask, _SWEEP_COUNT, residual)


@kernel
def _relax_gauss_seidel(
    solution: Float32Array, rhs: Float32Array, unknown_mask: Mask, sweep_count: int, residual: Float32Array
) -> None:
    """Run `sweep_count` red-black Gauss-Seidel sweeps on `solution`, then compute `residual`."""
    height, width, channel_count = solution.shape
    for half_sweep in range(2 * sweep_count + 2):
        for y in range(height):
            up, down = np.uintp(max(y - 1, 0)), np.uintp(min(y + 1, height - 1))
            for x in range((y + half_sweep) & 1, width, 2):
                if unknown_mask[y, x]:
                    left, right = np.uintp(max(x - 1, 0)), np.uintp(min(x + 1, width - 1))
                    for c in range(channel_count):
                        neighbor_sum = (
                            solution[up, x, c] + solution[down, x, c] + solution[y, left, c] + solution[y, right, c]
                        )
                        if half_sweep < 2 * sweep_count:
                            solution[y, x, c] = (neighbor_sum + rhs[y, x, c]) * np.float32(0.25)
                        else:
                            residual[y, x, c] = neighbor_sum + rhs[y, x, c] - np.float32(4) * solution[y, x, c]
