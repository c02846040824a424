"""Hart's condensed nearest neighbor rule: keep only the rows that 1-NN would otherwise misclassify."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.learn.input_validation import check_feature_matrix, check_targets
from synth.neighbors import build_index
from synth.runtime.types import IndexArray

_ROWS_PER_BLOCK = 1024


def condense(
    X: ArrayLike, y: ArrayLike, *, metric: str = "euclidean", seed: int = 0, **metric_params: Any
) -> IndexArray:
    """Return the sorted indices of prototypes from which 1-NN classifies every row of `X` correctly.

    Duplicate rows with conflicting labels are the exception. Rows are visited in shuffled order until a pass adds no
    prototype. They are searched in blocks, with the same result as visiting one at a time.

    Parameters
    ----------
    X : (n, features) array of numbers
    y : (n,) array of labels
    metric : str, default "euclidean"
        The metric and `metric_params` are as for `synth.neighbors.build_index`.
    seed : int, default 0

    Returns
    -------
    (prototype count,) int64 array

    References
    ----------
    Hart, "The condensed nearest neighbor rule", 1968.

    Examples
    --------
    >>> len(condense([[0], [1], [2], [10], [11]], ["a", "a", "a", "b", "b"]))
    2
    """
    points = check_feature_matrix(X)
    labels = check_targets(y, len(points))
    params = fit_metric_params(metric, metric_params, points)
    order = np.random.default_rng(seed).permutation(len(points))
    prototypes = [int(order[0])]
    # Per row: the nearest prototype, its distance, and the number of prototypes compared so far.
    best_distances = np.full(len(points), np.inf)
    nearest, compared_counts = np.zeros((2, len(points)), np.intp)

    def update_nearest(rows: IndexArray, candidates: IndexArray) -> None:
        """Update the nearest prototype of `rows` from the new prototypes `candidates`. Ties go to the lower index."""
        distances, nearest_rows = build_index(points[candidates], metric, "scan", **params).query(points[rows], k=1)
        distances, candidates = distances[:, 0], candidates[nearest_rows[:, 0]]
        is_nearer = (distances < best_distances[rows]) | (
            (distances == best_distances[rows]) & (candidates < nearest[rows])
        )
        best_distances[rows[is_nearer]], nearest[rows[is_nearer]] = distances[is_nearer], candidates[is_nearer]

    previous_count = 0
    while previous_count < len(prototypes):
        previous_count, pending = len(prototypes), order[~np.isin(order, prototypes)]
        for start in range(0, len(pending), _ROWS_PER_BLOCK):
            block = pending[start : start + _ROWS_PER_BLOCK]
            if new_prototypes := prototypes[compared_counts[block].min() :]:
                update_nearest(block, np.sort(new_prototypes))
            offset = 0
            while len(misclassified := np.flatnonzero(labels[nearest[block[offset:]]] != labels[block[offset:]])):
                offset += int(misclassified[0]) + 1
                prototypes.append(int(block[offset - 1]))
                update_nearest(block, block[offset - 1 : offset])
            compared_counts[block] = len(prototypes)
    return np.sort(prototypes)


def fit_metric_params(metric: str, params: dict[str, Any], points: NDArray[Any]) -> dict[str, Any]:
    """Return `params`, with the covariance of `points` added if `metric` is Mahalanobis and has none.

    Subsets of `points` are then searched with the same metric.
    """
    if metric == "mahalanobis" and params.get("covariance") is None and len(points) > 1:
        return params | {"covariance": np.atleast_2d(np.cov((points - points[0].astype(np.float64)).T))}
    return params
