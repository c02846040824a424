"""The named metrics. Each maps to a distance kernel in `norms`, after an optional transform of the rows."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from synth.neighbors.registry import METRIC_OPTIONS, METRICS
from synth.neighbors.vectors import norms
from synth.neighbors.vectors.matmul import MatrixMultiplier, compute_squared_norms
from synth.neighbors.vectors.norms import Matrix, Norm
from synth.neighbors.vectors.validation import as_read_only, check_matrix, map_row_chunks, stack_row_chunks
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress
from synth.runtime.types import Float64Array, IndexArray
from synth.runtime.validation import check_integer, check_positive_real

_MAX_UNSCALED_P = 8  # up to this p, powers of values within 2^+-_MAX_SAFE_EXPONENT do not overflow
_MAX_SAFE_EXPONENT = 64
_MAX_KERNEL_EXPONENT = 1000  # float64 overflows at 2^1024
_MIN_RELATIVE_VARIANCE = 1e-12  # relative to the largest variance; smaller ones are rounding error


def compute_scale_exponent(max_abs: float) -> int:
    """Return e such that dividing by 2^e (exactly) keeps `max_abs` squared from overflow or underflow; 0 if safe."""
    exponent = math.frexp(max_abs)[1]
    return exponent if abs(exponent) > _MAX_SAFE_EXPONENT else 0


class MetricSpace:
    """Points with a metric, and the conversions between the kernels' reduced distances and the metric's distances.

    `max_abs` is the largest magnitude in `points`. Final distances are divided by `divisor`.
    """

    scales: Float64Array = np.empty(0)
    """If not empty, point i represents `points[i] * scales[i]`."""

    def __init__(self, points: Matrix, norm: Norm, max_abs: float = 1.0, divisor: float = 1.0) -> None:
        self._scale_exponent = compute_scale_exponent(max_abs)
        self.norm, self.column_count, self._divisor = norm, points.shape[1], divisor
        self._exponent = 1.0 if norm.kind == norms.SCALED_MINKOWSKI else norm.exponent
        self.points = as_read_only(MetricSpace.transform(self, points))

    def transform(self, queries: Matrix) -> Matrix:
        """Transform `queries` to the coordinate system of `points`."""
        return np.ldexp(queries, -self._scale_exponent, dtype=np.float64) if self._scale_exponent else queries

    def transform_points(self, points: Matrix) -> Matrix:
        """Convert rows of `self.points` to transformed queries."""
        return points

    def find_equidistant_queries(self, queries: Matrix) -> Iterable[int]:
        """Return the indices of the transformed queries that are, by convention, at distance 1 from every point."""
        return ()

    def convert_to_distances(self, reduced: Float64Array) -> None:
        """Convert reduced distances to the metric's distances, in place."""
        if self._exponent == 2:
            np.sqrt(reduced, out=reduced)
        elif self._exponent != 1:
            with np.errstate(over="ignore"):
                reduced **= 1 / self._exponent
        if self._divisor != 1:
            reduced /= self._divisor
        if self._scale_exponent:
            np.ldexp(reduced, self._scale_exponent, out=reduced)

    def to_reduced_distance(self, distance: float) -> float:
        """Convert one distance to a reduced distance. This is the inverse of `convert_to_distances`."""
        with np.errstate(over="ignore"):
            return float(np.ldexp(distance * self._divisor, -self._scale_exponent) ** self._exponent)

    def select_rows(self, rows: IndexArray) -> MetricSpace:
        """Return a space with the same metric and only the points at `rows`."""
        subset = copy.copy(self)
        subset.points, subset.scales = (
            as_read_only(self.points[rows]),
            self.scales[rows] if len(self.scales) else self.scales,
        )
        return subset

    def get_scaled_points(self, rows: slice | IndexArray) -> Float64Array:
        """Return the points at `rows` as float64, multiplied by their `scales` if there are any."""
        selected = self.points[rows]
        return selected * self.scales[rows, None] if len(self.scales) else selected.astype(np.float64)


class _GaussianSpace(MetricSpace):
    """Gaussian kernel distance, sqrt(2 - 2 exp(-gamma r^2)). It is monotonic in the Euclidean distance r."""

    def __init__(self, points: Matrix, gamma: float) -> None:
        super().__init__(points, Norm(norms.SQUARED_L2))
        self._gamma = gamma

    def convert_to_distances(self, reduced: Float64Array) -> None:
        np.sqrt(-2 * np.expm1(-self._gamma * reduced), out=reduced)

    def to_reduced_distance(self, distance: float) -> float:
        half_square = distance * distance / 2
        return -math.log1p(-half_square) / self._gamma if half_square < 1 else math.inf


class _PolynomialSpace(MetricSpace):
    """Distance in the feature space of the polynomial kernel (gamma x.y + coef0)^degree."""

    def __init__(self, points: Matrix, norm: Norm, max_abs: float) -> None:
        super().__init__(points, norm)
        self._check_overflow(max_abs)

    def _check_overflow(self, max_abs: float) -> None:
        """Raise InputError if the kernel could overflow float64 on values of magnitude `max_abs`."""
        norm = self.norm
        if (
            norm.degree * math.log2(max(norm.gamma * self.column_count * max_abs * max_abs + norm.coef0, 1))
            > _MAX_KERNEL_EXPONENT
        ):
            raise InputError(f"a polynomial kernel of degree {norm.degree} overflows on values as large as {max_abs:g}")

    def transform(self, queries: Matrix) -> Matrix:
        """Return `queries` unchanged, after checking that the kernel cannot overflow on them."""
        self._check_overflow(float(np.abs(queries).max()))
        return queries


class _CosineSpace(MetricSpace):
    """Cosine distance, as half the squared distance between unit vectors. A zero row is at distance 1 from any row."""

    def __init__(self, points: Matrix, max_abs: float, progress: ProgressCallback) -> None:
        super().__init__(points, Norm(norms.SQUARED_L2), max_abs)
        self.scales = self._compute_inverse_norms(self.points, progress)
        if not self.scales.all():  # zero rows become unit vectors along an extra axis
            zero_mask = self.scales == 0
            self.points = as_read_only(np.column_stack([self.points, zero_mask]))
            self.scales[zero_mask] = 1

    @staticmethod
    def _compute_inverse_norms(matrix: Matrix, progress: ProgressCallback = ignore_progress) -> Float64Array:
        """Return 1 / (Euclidean norm) of each row, or 0 for a zero row."""
        squares = stack_row_chunks(
            lambda rows: compute_squared_norms(matrix[rows].astype(np.float64, copy=False)), matrix.shape, progress
        )
        row_norms = np.sqrt(squares)
        return np.divide(1, row_norms, out=row_norms, where=row_norms > 0)

    def transform(self, queries: Matrix) -> Matrix:
        """Normalize `queries` to unit length, appending a zero column if `points` has the extra axis."""

        def normalize_chunk(rows: slice) -> Float64Array:
            chunk = queries[rows].astype(np.float64)
            chunk = (
                np.ldexp(chunk, -np.frexp(np.abs(chunk).max(1, keepdims=True))[1]) if self._scale_exponent else chunk
            )
            chunk *= self._compute_inverse_norms(chunk)[:, None]
            return chunk if chunk.shape[1] == self.points.shape[1] else np.pad(chunk, ((0, 0), (0, 1)))

        return stack_row_chunks(normalize_chunk, queries.shape)

    def transform_points(self, points: Matrix) -> Matrix:
        return self.transform(points[:, : self.column_count])

    def find_equidistant_queries(self, queries: Matrix) -> Iterable[int]:
        """Return the indices of the all-zero queries."""
        return np.flatnonzero(~stack_row_chunks(lambda rows: queries[rows].any(1), queries.shape))

    def convert_to_distances(self, reduced: Float64Array) -> None:
        reduced /= 2

    def to_reduced_distance(self, distance: float) -> float:
        return 2 * distance


class _MahalanobisSpace(MetricSpace):
    """Mahalanobis distance: Euclidean after whitening. Zero-variance directions are dropped, as by a pseudo-inverse."""

    def __init__(self, points: Matrix, max_abs: float, covariance: Any, progress: ProgressCallback) -> None:
        self._origin = points[0].astype(np.float64)  # makes a constant column exactly 0
        scale = 1.0
        if covariance is None:
            scale = math.ldexp(1, compute_scale_exponent(max_abs) - 1)
            covariance = self._estimate_covariance(points, scale, scale_progress(progress, 0, 0.5))
        self._whiten = MatrixMultiplier(_compute_whitening_matrix(covariance, points.shape[1]) / scale)
        super().__init__(self.transform(points, scale_progress(progress, 0.5, 1)), Norm(norms.SQUARED_L2))
        self.column_count = points.shape[1]

    def _estimate_covariance(self, points: Matrix, scale: float, progress: ProgressCallback) -> Float64Array:
        """Return the sample covariance of `points / scale`."""
        mean = sum(map_row_chunks(lambda rows: (points[rows] - self._origin).sum(0), points.shape)) / len(points)
        scatter, step = np.zeros((points.shape[1],) * 2), 4096
        for start in range(0, len(points), step):
            progress(start / len(points))
            centered = (points[start : start + step] - self._origin - mean) / scale
            scatter += centered.T @ centered
        return scatter / max(len(points) - 1, 1)

    def transform(self, queries: Matrix, progress: ProgressCallback = ignore_progress) -> Matrix:
        """Subtract the origin from `queries` and whiten them."""
        return stack_row_chunks(lambda rows: self._whiten(queries[rows] - self._origin), queries.shape, progress)


def _compute_whitening_matrix(covariance_like: Any, column_count: int) -> Float64Array:
    """Validate a covariance matrix and return its (column_count, rank) whitening transform."""
    covariance = check_matrix(covariance_like, "covariance")[0].astype(np.float64)
    if covariance.shape != (column_count, column_count):
        raise InputError(f"covariance must be {column_count} x {column_count}, got shape {covariance.shape}")
    std = np.sqrt(np.abs(covariance.diagonal()))
    std[std == 0] = np.inf
    # So that the rank cutoff does not depend on a column's unit.
    correlation = covariance / std / std[:, None]
    variances, axes = np.linalg.eigh(correlation)
    if variances[0] < -1e-5 or not np.allclose(correlation, correlation.T, atol=1e-5):  # tolerates float32 input
        raise InputError("covariance must be symmetric and positive semi-definite")
    keep_mask = variances > _MIN_RELATIVE_VARIANCE * variances[-1]
    return (
        axes[:, keep_mask] / np.sqrt(variances[keep_mask]) / std[:, None]
        if keep_mask.any()
        else np.zeros((column_count, 1))
    )


def _make_minkowski_norm(p: float) -> Norm:
    """Return the norm for the exponent `p`, with a specialized kernel for 1, 2, inf and large exponents."""
    if p == math.inf:
        return Norm(norms.CHEBYSHEV, 1.0)
    return Norm(
        {1.0: norms.L1, 2.0: norms.SQUARED_L2}.get(
            p, norms.SCALED_MINKOWSKI if p > _MAX_UNSCALED_P else norms.MINKOWSKI
        ),
        p,
    )


def _make_weighted_norm(weights_like: Any, column_count: int) -> Norm:
    """Validate one weight >= 0 per column, and return the weighted Euclidean norm."""
    weights = check_matrix([weights_like], "weights")[0][0].astype(np.float64)
    if len(weights) != column_count:
        raise InputError(f"weights must have one value per column ({column_count}), got {len(weights)}")
    if weights.min() < 0:
        raise InputError(f"weights must be >= 0, got {weights.min()} for column {weights.argmin()}")
    return Norm(norms.WEIGHTED_SQUARED_L2, weights=weights)


def build_metric_space(
    points: Matrix, max_abs: float, metric: str, options: dict[str, Any], progress: ProgressCallback
) -> MetricSpace:
    """Validate `metric` and its `options`, and build the space. `max_abs` is the largest absolute value in `points`."""
    if metric not in METRICS:
        raise InputError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        if name not in METRIC_OPTIONS[metric]:
            accepting_metrics = " and ".join(other for other in METRICS if name in METRIC_OPTIONS[other])
            raise InputError(f"{name} is an option of {accepting_metrics}, not of {metric}")
    column_count = points.shape[1]
    gamma = check_positive_real(options.get("gamma", 1 / column_count), "gamma")
    match metric:
        case "cosine":
            return _CosineSpace(points, max_abs, progress)
        case "mahalanobis":
            return _MahalanobisSpace(points, max_abs, options.get("covariance"), progress)
        case "gaussian":
            return _GaussianSpace(points, gamma)
        case "hamming":
            return MetricSpace(points, Norm(norms.HAMMING, 1.0), divisor=column_count)
        case "polynomial":
            coef0 = check_positive_real(options.get("coef0", 1), "coef0", allow_zero=True)
            degree = check_integer(options.get("degree", 3), "degree")
            return _PolynomialSpace(points, Norm(norms.POLYNOMIAL, gamma=gamma, coef0=coef0, degree=degree), max_abs)
    if "weights" in options:
        return MetricSpace(points, _make_weighted_norm(options["weights"], column_count), max_abs)
    p = {"manhattan": 1, "euclidean": 2, "minkowski": options.get("p", 2), "chebyshev": math.inf}[metric]
    return MetricSpace(points, _make_minkowski_norm(check_positive_real(p, "p", allow_inf=True)), max_abs)
