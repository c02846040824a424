"""Feature preprocessing: imputation, selection, standardization, weighting and PCA."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.learn.imputation import Imputer
from synth.learn.input_validation import FeatureMatrix
from synth.learn.standardization import fit_standardization
from synth.runtime.errors import InputError
from synth.runtime.types import Float64Array, IndexArray
from synth.runtime.validation import check_integer


@dataclass(frozen=True)
class Preprocessor:
    """Transform from rows to search points. Steps that are None are skipped; with no step, the dtype is preserved."""

    selected_indices: IndexArray | None = None
    center: Float64Array | None = None
    scale: Float64Array | None = None
    pca_axes: Float64Array | None = None
    imputer: Imputer | None = None

    def impute(self, rows: FeatureMatrix) -> FeatureMatrix:
        """Return `rows` with each NaN imputed, or unchanged if there is no imputer."""
        return rows if self.imputer is None else self.imputer(rows)

    def __call__(self, rows: FeatureMatrix) -> FeatureMatrix:
        """Impute, select features, subtract `center`, multiply by `scale`, and project onto `pca_axes`."""
        rows = self.impute(rows)
        points = rows if self.selected_indices is None else rows[:, self.selected_indices]
        if self.center is not None:
            points = points - self.center
            points *= self.scale
        return points if self.pca_axes is None else points @ self.pca_axes


def fit_preprocessor(
    rows: FeatureMatrix,
    targets: NDArray[Any],
    *,
    standardize: Any,
    feature_weights: Any,
    select: Any,
    n_components: Any,
    impute: bool,
) -> tuple[Preprocessor, FeatureMatrix]:
    """Fit each step on `rows`, and return the preprocessor and the transformed rows.

    `targets` are class codes, or floats for regression.
    """
    feature_count = rows.shape[1]
    standardized_mask = _broadcast_to_features(standardize, feature_count, "standardize").astype(bool)
    weights = _broadcast_to_features(
        1 if feature_weights is None else feature_weights, feature_count, "feature_weights"
    )
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError("feature_weights must be finite and >= 0, with at least one > 0")
    imputer = Imputer(rows, standardized_mask) if impute else None
    rows, selected = imputer(rows) if imputer else rows, None
    if select is not None:
        if check_integer(select, "select") > feature_count:
            raise InputError(f"cannot select {select} features out of {feature_count}")
        selected = np.sort(np.argsort(-_compute_feature_relevance(rows, targets), kind="stable")[:select])
        rows, standardized_mask, weights = rows[:, selected], standardized_mask[selected], weights[selected]
    scaling = Preprocessor()
    if standardized_mask.any() or feature_weights is not None:
        mean, scale = fit_standardization(rows)
        scaling = Preprocessor(
            None, np.where(standardized_mask, mean, 0.0), np.where(standardized_mask, scale, 1.0) * weights
        )
    points = scaling(rows)
    axes = None if n_components is None else compute_principal_axes(points, n_components)
    preprocessor = Preprocessor(selected, scaling.center, scaling.scale, axes, imputer)
    return preprocessor, points if axes is None else points @ axes


def _broadcast_to_features(value: Any, feature_count: int, name: str) -> Float64Array:
    """Return the parameter `name`, a scalar or one `value` per feature, as a (feature_count,) array."""
    values = np.asarray(value, np.float64)
    if values.shape not in ((), (feature_count,)):
        raise InputError(f"{name} has {values.size} values for {feature_count} features")
    return np.broadcast_to(values, feature_count)


def _compute_feature_relevance(rows: FeatureMatrix, targets: NDArray[Any]) -> Float64Array:
    """Return the fraction of each feature's variance that the classes, or a linear fit to the target, explain.

    The ranking equals that of the F-test. It is univariate, so it misses interactions between features.
    """
    points = Preprocessor(None, *fit_standardization(rows))(rows)
    if targets.dtype.kind == "f":
        target_column = targets[:, None]
        return np.asarray(
            (Preprocessor(None, *fit_standardization(target_column))(target_column)[:, 0] @ points / len(rows)) ** 2
        )
    sizes = np.maximum(np.bincount(targets), 1)
    return np.array([(np.bincount(targets, column) ** 2 / sizes).sum() / len(rows) for column in points.T])


def compute_principal_axes(points: FeatureMatrix, n_components: Any) -> Float64Array:
    """Return the principal axes as a (features, count) array.

    `n_components` is the count or, if below 1, the fraction of the variance to explain.
    """
    centered = points - points.mean(axis=0, dtype=np.float64)
    centered /= max(centered.max(), -centered.min()) or 1  # prevents overflow of the squares
    if len(points) < points.shape[1]:
        _, singular_values, directions = np.linalg.svd(centered, full_matrices=False)
        variances, axes = singular_values**2, directions.T
    else:
        variances, axes = (np.flip(part, axis=-1) for part in np.linalg.eigh(centered.T @ centered))
    if isinstance(n_components, Real) and not isinstance(n_components, Integral) and 0 < float(n_components) < 1:
        count = int(np.count_nonzero(np.cumsum(variances) < float(n_components) * variances.sum())) + 1
    elif (count := check_integer(n_components, "n_components")) > len(variances):
        limit = f"{points.shape[1]} features" if count > points.shape[1] else f"{len(points)} training rows"
        raise InputError(f"cannot compute {count} components from {limit}")
    return np.ascontiguousarray(axes[:, :count])
