"""Estimation of the translation lattice of a regular pattern from the peaks of its autocorrelation.

The analysis works along array axes, in (row, column) order; `Lattice.basis` converts the result to (dx, dy).
A course is one row of a pattern, such as a row of stones in a wall.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from synth.imaging.arrays import ImageArray, Mask
from synth.imaging.filters import gaussian_blur
from synth.imaging.poisson import find_fast_fft_length
from synth.imaging.pyramid import downscale_local_mean
from synth.runtime.types import Float32Array, Float64Array

_MAX_ANALYSIS_PIXELS = 320**2  # a larger image is downscaled to about this area
_MIN_COARSE_SIZE_PX = 40  # a smaller level has too few elements to distinguish a pattern from chance
_MIN_FINEST_SIZE_PX = 8  # the limit for the finest level, where pixel art has its pattern
_MAX_LEVEL_COUNT = 3  # coarser levels tolerate slightly irregular spacing
_SMOOTHING_SIGMA_PX = 1.0
_MAX_SHIFT_FRACTION = 0.66  # of the image size
_MIN_SHIFT_PX = 3
_MAX_SHIFT_PX = 1024
_PEAK_THRESHOLDS = (0.55, 0.7, 0.85)  # relative to the highest peak; each proposes the two shortest shifts above it
_MIN_RELATIVE_SCORE = 0.8  # the densest lattice with this fraction of the best score is preferred to its multiples
_MIN_STRENGTH = 0.25
_MIN_COURSE_STRENGTH = 0.1  # one-dimensional patterns score lower, and far lower by chance
_MIN_BASIS_SINE = 0.3  # of the angle between two basis vectors
_PERIOD_OVERSAMPLING = 32  # candidate periods per period that the image size can resolve
_SHEAR_COST = 2  # shear is this many times as visible as stretch


class Lattice(NamedTuple):
    """The translational symmetry of a pattern."""

    index_basis: Float64Array
    """`(2, 2)`: the two shortest shifts (dy, dx), in pixels, that map the pattern to itself. `(1, 2)` for a pattern
    that is periodic in one direction only, such as courses of uneven stones: the normal step between courses."""
    strength: float
    """The autocorrelation at the lattice points minus that between them; at most about 1."""

    @property
    def basis(self) -> Float64Array:
        """The vectors of `index_basis` as displacements (dx, dy)."""
        return self.index_basis[:, ::-1]

    @property
    def reciprocal_basis(self) -> Float64Array:
        """The reciprocal of `index_basis`, in periods per pixel: it maps lattice shifts to integers."""
        return np.asarray(np.linalg.pinv(self.index_basis).T, float)

    def compute_tiling_transform(self, shape: tuple[int, int], wrap: tuple[bool, bool]) -> Float64Array | None:
        """Return the 2x2 map on (y, x) closest to identity that fits an integer period count along each wrapped axis.

        Return None if `shape` is too small to hold a period.
        """
        reciprocal_basis, axes = self.reciprocal_basis, np.flatnonzero(wrap)
        inverse = np.eye(2)
        for axis in axes:
            periods = reciprocal_basis[:, axis] * shape[axis]
            integer_periods = np.round(periods) + list(product((0, -1, 1), repeat=len(reciprocal_basis)))
            changes = (integer_periods - periods) @ self.index_basis / shape[axis]
            costs = np.square(changes * np.where(np.arange(2) == axis, 1, _SHEAR_COST)).sum(axis=1)
            inverse[:, axis] += changes[costs.argmin()]
        return np.asarray(np.linalg.inv(inverse), float) if np.linalg.norm(inverse - np.eye(2), 2) < 0.5 else None


def find_lattice(image: ImageArray, valid_mask: Mask | None = None) -> Lattice | None:
    """Estimate the lattice of a fronto-parallel pattern with at least two periods in the image.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
        Finite values, on any scale.
    valid_mask : (H, W) array of bool, optional
        The pixels to analyze. By default, all.

    Returns
    -------
    Lattice or None
        The lattice, or None if the image is not periodic.

    Examples
    --------
    >>> y, x = np.indices((120, 150))
    >>> dots = np.hypot(y % 20 - 10, x % 30 - 15) < 5
    >>> np.abs(find_lattice(dots).basis).round().tolist()
    [[0.0, 20.0], [30.0, 0.0]]
    """
    courses = None
    for factor, correlation in _compute_autocorrelation_pyramid(image, valid_mask):
        if lattice := _find_2d_lattice(correlation):
            return lattice._replace(index_basis=lattice.index_basis * factor)
        if not courses and (courses := _find_1d_lattice(correlation)):
            courses = courses._replace(index_basis=courses.index_basis * factor)
    return courses


def find_period(image: ImageArray, axis: int, valid_mask: Mask | None = None) -> Lattice | None:
    """Like `find_lattice`, for a frieze pattern, which is periodic along `axis` and arbitrary along the other axis."""
    for factor, correlation in _compute_autocorrelation_pyramid(image, valid_mask):
        profile = np.take(correlation, correlation.shape[1 - axis] // 2, 1 - axis)
        period, strength = _estimate_period(profile[len(profile) // 2 :])
        if strength > _MIN_STRENGTH:
            return Lattice(np.eye(2)[[axis]] * period * factor, strength)
    return None


def _compute_autocorrelation_pyramid(image: ImageArray, valid_mask: Mask | None) -> list[tuple[int, Float32Array]]:
    """Return (downscale factor, autocorrelation) of the first principal component at each level, finest first."""
    factor = int(np.ceil((image.shape[0] * image.shape[1] / _MAX_ANALYSIS_PIXELS) ** 0.5))
    downscaled = np.atleast_3d(downscale_local_mean(image, factor))
    coverage = (
        np.ones(downscaled.shape[:2], np.float32) if valid_mask is None else downscale_local_mean(valid_mask, factor)
    )
    colors = downscaled[coverage > 0.5]
    if len(colors) < 2:
        return []
    gray = (downscaled - colors.mean(axis=0)) @ np.linalg.eigh(np.atleast_2d(np.cov(colors.T)))[1][:, -1]
    levels: list[tuple[int, Float32Array]] = []
    while len(levels) < _MAX_LEVEL_COUNT and min(gray.shape) >= (
        _MIN_COARSE_SIZE_PX if levels else _MIN_FINEST_SIZE_PX
    ):
        levels.append((factor, _compute_autocorrelation(gray, gaussian_blur(coverage, _SMOOTHING_SIGMA_PX) > 0.99)))
        gray, coverage, factor = downscale_local_mean(gray), downscale_local_mean(coverage), 2 * factor
    return levels


def _compute_autocorrelation(gray: Float32Array, known_mask: Mask) -> Float32Array:
    """Compute the normalized autocorrelation of the gradients and their magnitudes, with zero shift at the center.

    Both axes have equal weight, so that a few vertical joints among many courses are still detected.
    """
    gradients = np.array(np.gradient(gaussian_blur(gray, _SMOOTHING_SIGMA_PX))) * known_mask
    magnitudes = np.sqrt(np.abs(gradients))  # the square root keeps a few strong edges from dominating
    planes = np.concatenate([np.sign(gradients) * magnitudes, np.abs(gradients)])
    planes = (planes - planes.sum(axis=(1, 2), keepdims=True) / max(known_mask.sum(), 1)) * known_mask
    energies = np.square(planes).sum(axis=(1, 2)).reshape(2, 2)
    energies = energies + 0.1 * energies.sum(axis=1, keepdims=True) + 1e-20  # avoids amplifying noise
    radius = [int(_MAX_SHIFT_FRACTION * size) for size in gray.shape]
    fft_shape = [find_fast_fft_length(size + extra) for size, extra in zip(gray.shape, radius, strict=True)]
    spectra = np.fft.rfft2(
        np.array([known_mask, *(planes / np.sqrt(energies).reshape(4, 1, 1))], np.float32), fft_shape, norm="ortho"
    )
    power = spectra.real**2 + spectra.imag**2
    sums = np.fft.irfft2([power[0], power[1:].sum(axis=0)], fft_shape, norm="forward")
    overlap, products = np.roll(sums, radius, (1, 2))[:, : 2 * radius[0] + 1, : 2 * radius[1] + 1]
    correlation: Float32Array = products / np.maximum(overlap, 0.25 * known_mask.sum() + 1)
    return correlation / max(correlation[radius[0], radius[1]], np.float32(1e-20))


def _find_2d_lattice(correlation: Float32Array) -> Lattice | None:
    """Return the densest two-dimensional lattice that fits the peaks of `correlation`, or None."""
    shifts, heights = _find_peaks(correlation)
    candidates = []
    for threshold in _PEAK_THRESHOLDS:
        strong_shifts = shifts[heights >= threshold * heights.max(initial=0)]
        lengths = np.hypot(*strong_shifts.T)
        cross_products = np.abs(strong_shifts[:1, 0] * strong_shifts[:, 1] - strong_shifts[:1, 1] * strong_shifts[:, 0])
        if len(independent := np.flatnonzero(cross_products > _MIN_BASIS_SINE * lengths[:1] * lengths)):
            basis = _refine_basis(strong_shifts[[0, independent[0]]], shifts, heights)
            on_score, off_score = _score_lattice(correlation, basis)
            if on_score - off_score > _MIN_STRENGTH:
                candidates.append((on_score, Lattice(basis, on_score - off_score)))
    return next(
        (
            lattice
            for on_score, lattice in candidates
            if on_score >= _MIN_RELATIVE_SCORE * max(score for score, _ in candidates)
        ),
        None,
    )


def _find_peaks(correlation: Float32Array) -> tuple[Float64Array, Float32Array]:
    """Return the subpixel shifts (dy, dx) of the local maxima in one half-plane, shortest first, and their heights."""
    height, width = correlation.shape
    inner = correlation[1:-1, 1:-1]
    peak_mask = inner > _MIN_STRENGTH / 2
    for dy, dx in product(range(3), repeat=2):
        peak_mask &= inner >= correlation[dy : height - 2 + dy, dx : width - 2 + dx]
    y, x = np.argwhere(peak_mask).T + 1
    heights = correlation[y, x]
    before, after = (np.stack([correlation[y + sign, x], correlation[y, x + sign]], axis=1) for sign in (-1, 1))
    shifts = np.stack([y - height // 2, x - width // 2], axis=1)
    keep_mask = (shifts @ (width, 1) > 0) & (np.hypot(*shifts.T) >= _MIN_SHIFT_PX)
    shifts = (shifts + (after - before) / (4 * heights[:, None] - 2 * (before + after) + 1e-9))[keep_mask]
    order = np.argsort(np.hypot(*shifts.T), kind="stable")
    return shifts[order], heights[keep_mask][order]


def _refine_basis(basis: Float64Array, shifts: Float64Array, heights: Float32Array) -> Float64Array:
    """Refit `basis` by least squares to nearby peaks over a growing radius, so that no peak gets a wrong index."""
    for radius in 2 ** np.arange(1, 8):
        coords = shifts @ np.linalg.pinv(basis)
        indices = np.round(coords)
        inlier_mask = (np.abs(coords - indices).max(axis=1) < 0.12) & (np.abs(indices).max(axis=1) <= radius)
        weights = np.square(heights[inlier_mask, None])
        fitted, _, rank, _ = np.linalg.lstsq(indices[inlier_mask] * weights, shifts[inlier_mask] * weights)
        basis = fitted if rank == 2 else basis
    return basis


def _score_lattice(correlation: Float32Array, basis: Float64Array) -> tuple[float, float]:
    """Return the mean correlation at the lattice points, and the highest mean at half-period offsets from them."""
    center = np.array(correlation.shape) // 2
    max_indices = np.ceil(center @ np.abs(np.linalg.pinv(basis))).astype(int)
    indices = np.mgrid[: max_indices[0] + 1, -max_indices[1] : max_indices[1] + 1].reshape(2, -1).T

    def compute_mean(indices: Float64Array) -> float:
        """Return the overlap-weighted mean correlation at the nonzero lattice coordinates `indices`."""
        shifts = np.round(indices @ basis).astype(int)
        shifts = shifts[(np.abs(shifts) <= center).all(axis=1) & indices.any(axis=1)]
        overlaps = (1 - _MAX_SHIFT_FRACTION * np.abs(shifts) / center).prod(axis=1)
        return float(correlation[*(shifts + center).T] @ overlaps / (overlaps.sum() or 1))

    return compute_mean(indices), max(0, *(compute_mean(indices + half) for half in ((0.5, 0), (0, 0.5), (0.5, 0.5))))


def _find_1d_lattice(correlation: Float32Array) -> Lattice | None:
    """Find courses: the dominant frequency gives their normal, and the projected correlation gives their spacing."""
    center, fft_shape = np.array(correlation.shape) // 2, [find_fast_fft_length(2 * size) for size in correlation.shape]
    dy, dx = np.ogrid[-center[0] : center[0] + 1, -center[1] : center[1] + 1]
    overlap = (1 - np.abs(dy) / (center[0] + 1)) * (1 - np.abs(dx) / (center[1] + 1))
    power = np.abs(np.fft.rfft2(np.float32(correlation * overlap), fft_shape, norm="ortho"))
    frequencies = np.stack(
        np.broadcast_arrays(np.fft.fftfreq(fft_shape[0])[:, None], np.fft.rfftfreq(fft_shape[1])), axis=2
    )
    frequency = frequencies.reshape(-1, 2)[(power * np.hypot(frequencies[..., 0], frequencies[..., 1])).argmax()]
    if not frequency.any():
        return None
    normal = frequency / np.hypot(*frequency)
    distances = np.round(np.abs(dy * normal[0] + dx * normal[1])).astype(int).ravel()
    profile = np.bincount(distances, (correlation * overlap).ravel()) / (np.bincount(distances, overlap.ravel()) + 1e-9)
    period, strength = _estimate_period(profile[: int(np.hypot(*(center * normal))) + 1])
    return Lattice(normal[None] * period, strength) if strength > _MIN_COURSE_STRENGTH else None


def _estimate_period(profile: Float64Array | Float32Array) -> tuple[float, float]:
    """Return the period and strength of a one-dimensional autocorrelation that starts at zero shift.

    Return (0, 0) if `profile` is too short or has no periodic component.
    """
    max_shift = min(len(profile) - 1, _MAX_SHIFT_PX)
    if max_shift < 2 * _MIN_SHIFT_PX:
        return 0, 0
    period_counts = np.arange(2 * _MAX_SHIFT_FRACTION, max_shift / _MIN_SHIFT_PX, 1 / _PERIOD_OVERSAMPLING)
    multiples = np.arange(1, min(period_counts[-1], 2 * _PERIOD_OVERSAMPLING) + 1)
    shifts = multiples * max_shift / period_counts[:, None]
    overlaps = (1 - _MAX_SHIFT_FRACTION * shifts / max_shift) * (shifts <= max_shift)
    on_score, off_score = (
        np.interp(shifts * (1 - phase / multiples), np.arange(len(profile)), profile) for phase in (0, 0.5)
    )
    on_score, off_score = ((values * overlaps).sum(axis=1) / overlaps.sum(axis=1) for values in (on_score, off_score))
    strengths = on_score - off_score.clip(0)
    if strengths.max() <= 0:
        return 0, 0
    densest_index = np.flatnonzero(strengths >= _MIN_RELATIVE_SCORE * strengths.max())[-1]
    best_index = np.where(period_counts > period_counts[densest_index] - 0.5, strengths, 0).argmax()
    return max_shift / period_counts[best_index], float(strengths[best_index])
