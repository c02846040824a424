"""Names of the metrics, their options and the index types. This module imports nothing, so help texts can use it."""

METRIC_OPTIONS = {
    "euclidean": ("weights",),
    "manhattan": (),
    "minkowski": ("p",),
    "chebyshev": (),
    "mahalanobis": ("covariance",),
    "cosine": (),
    "hamming": (),
    "gaussian": ("gamma",),
    "polynomial": ("gamma", "degree", "coef0"),
}
METRICS = tuple(METRIC_OPTIONS)
INDEXES = ("auto", "scan", "kd-tree", "ball-tree", "vp-tree", "approximate")
