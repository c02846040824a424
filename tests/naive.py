"""Brute-force reference implementations of the nearest-neighbor searches."""

import numpy as np


def compute_distances(
    points, queries, metric="euclidean", *, p=2, weights=1, covariance=None, gamma=None, degree=3, coef0=1
):
    """Compute the (queries, points) distance matrix directly from the metric's definition."""
    points, queries = np.asarray(points, float), np.asarray(queries, float)
    abs_diffs = np.abs(queries[:, None] - points)
    gamma = 1 / points.shape[1] if gamma is None else gamma
    match metric:
        case "euclidean":
            return np.sqrt((weights * abs_diffs**2).sum(2))
        case "manhattan":
            return abs_diffs.sum(2)
        case "chebyshev":
            return abs_diffs.max(2)
        case "minkowski":
            return (abs_diffs**p).sum(2) ** (1 / p)
        case "hamming":
            return (abs_diffs > 0).mean(2)
        case "gaussian":
            return np.sqrt(2 - 2 * np.exp(-gamma * (abs_diffs**2).sum(2)))
        case "cosine":
            norm_products = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(points, axis=1))
            return 1 - queries @ points.T / np.where(norm_products, norm_products, 1)
        case "mahalanobis":
            inverse = np.linalg.pinv(np.atleast_2d(np.cov(points.T) if covariance is None else covariance), 1e-10)
            diffs = queries[:, None] - points
            return np.sqrt(np.maximum((diffs @ inverse * diffs).sum(2), 0))
        case "polynomial":
            self_kernels = [(gamma * (rows**2).sum(1) + coef0) ** degree for rows in (queries, points)]
            return np.sqrt(
                np.maximum(
                    self_kernels[0][:, None] + self_kernels[1] - 2 * (gamma * queries @ points.T + coef0) ** degree, 0
                )
            )


def find_nearest(points, queries, k, metric="euclidean", **options):
    """Return the reference result for `build_index(points, metric, **options).query(queries, k)`."""
    all_distances = compute_distances(points, queries, metric, **options)
    rows = np.argsort(all_distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(all_distances, rows, 1), rows
