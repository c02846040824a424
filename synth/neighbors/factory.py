"""Construction of a nearest-neighbor index from a metric name and an index name."""

from numpy.typing import ArrayLike

from synth.neighbors.registry import INDEXES
from synth.neighbors.vectors.approximate import ApproximateIndex
from synth.neighbors.vectors.auto import build_exact_index
from synth.neighbors.vectors.index import Index
from synth.neighbors.vectors.metrics import build_metric_space
from synth.neighbors.vectors.scan.exact import ScanIndex
from synth.neighbors.vectors.trees.indexes import BallTree, KDTree, VantagePointTree
from synth.neighbors.vectors.validation import check_matrix
from synth.runtime.errors import InputError
from synth.runtime.progress import ProgressCallback, ignore_progress, scale_progress

_TREE_CLASSES = {tree_class.name: tree_class for tree_class in (KDTree, BallTree, VantagePointTree)}


def build_index(
    points: ArrayLike,
    metric: str = "euclidean",
    index: str = "auto",
    *,
    p: float | None = None,
    weights: ArrayLike | None = None,
    covariance: ArrayLike | None = None,
    gamma: float | None = None,
    degree: int | None = None,
    coef0: float | None = None,
    effort: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Index:
    """Build a nearest-neighbor index over the rows of `points`.

    Every index type except "approximate" returns identical, exact results. The index may reference `points` without
    copying, so do not modify the array while the index is in use.

    Parameters
    ----------
    points : (n, d) array of numbers
    metric : str, default "euclidean"
        One of `METRICS`.
    index : str, default "auto"
        One of `INDEXES`.
    p : float, default 2
        For "minkowski": the exponent, any number > 0.
    weights : (d,) array, optional
        For "euclidean": the weight of each column's squared difference.
    covariance : (d, d) array, optional
        For "mahalanobis". The default is the sample covariance of `points`.
    gamma : float, default 1 / d
        For the kernels exp(-gamma |x - y|^2) and (gamma x.y + coef0)^degree.
    degree : int, default 3
    coef0 : float, default 1
    effort : int, default 8
        For "approximate": higher values are slower and give higher recall.
    progress : callable, optional
        Called with the completed fraction. An exception that it raises cancels the build.

    Returns
    -------
    Index
        An index with the methods `query`, `query_radius` and `graph`.

    References
    ----------
    Friedman, Bentley and Finkel, "An algorithm for finding best matches in logarithmic expected time", 1977.
    Omohundro, "Five balltree construction algorithms", 1989.
    Yianilos, "Data structures and algorithms for nearest neighbor search in general metric spaces", 1993.

    Examples
    --------
    >>> build_index([[2, 3], [5, 4], [9, 6]], "manhattan").query([[6, 4]], k=2)
    (array([[1., 5.]]), array([[1, 0]]))
    """
    if index not in INDEXES:
        raise InputError(f"unknown index {index!r}; choose from {', '.join(INDEXES)}")
    if effort is not None and index != "approximate":
        raise InputError(f"effort is an option of the approximate index, not of {index}")
    matrix, max_abs = check_matrix(points, "points")
    if not len(matrix):
        raise InputError("points must have at least 1 row, got 0")
    options = {"p": p, "weights": weights, "covariance": covariance, "gamma": gamma, "degree": degree, "coef0": coef0}
    space = build_metric_space(matrix, max_abs, metric, options, scale_progress(progress, 0, 0.1))
    build_progress = scale_progress(progress, 0.1, 1)
    result: Index
    match index:
        case "auto":
            result = build_exact_index(space, build_progress)
        case "scan":
            result = ScanIndex(space)
        case "approximate":
            result = ApproximateIndex(space, effort, build_progress)
        case _:
            result = _TREE_CLASSES[index](space, build_progress)
    progress(1.0)
    return result
