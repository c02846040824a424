"""Validation of estimator inputs. The messages contain the phrases that scikit-learn's estimator checks match."""

import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synth.learn.datasets.categorical import Categorical
from synth.runtime.errors import InputError, format_argument
from synth.runtime.types import IndexArray

type FeatureMatrix = NDArray[Any]


class NotFittedError(ValueError, AttributeError):
    """Raised when an estimator is used before `fit`."""


def get_sklearn_exception(name: str, default: type) -> Any:
    """Return the class `name` from `sklearn.exceptions` if that is imported and so may be caught, else `default`."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, default)


def check_feature_matrix(X: ArrayLike, *, allow_nan: bool = False) -> FeatureMatrix:
    """Return `X` as a non-empty 2-D float64 array that is finite, except for NaN if `allow_nan` is set.

    uint8 and float32 are preserved, as they are searched faster.
    """
    if hasattr(X, "tocsr"):
        raise InputError("sparse input is not supported; pass X.toarray()")
    rows = np.asarray(X)
    if rows.dtype.kind == "c":
        raise InputError("Complex data not supported")
    if rows.dtype not in (np.uint8, np.float32):
        rows = rows.astype(np.float64, copy=False)
    if rows.ndim != 2:
        raise InputError(
            f"X must have shape (rows, features), got {rows.shape}. Reshape your data, as with X.reshape(1, -1)"
        )
    if 0 in rows.shape:
        empty_axis = "feature(s)" if len(rows) else "sample(s)"
        raise InputError(f"X has 0 {empty_axis} (shape={rows.shape}) while a minimum of 1 is required.")
    if not allow_nan:
        check_finite(rows, "X", f"; {format_argument('impute', True)} imputes missing values")
    elif np.isinf(rows).any():
        check_finite(np.where(np.isnan(rows), 0, rows), "X")
    return rows


def check_finite(values: NDArray[Any], name: str, nan_hint: str = "") -> None:
    """Raise `InputError` with the position of the first NaN or infinity in `values`, if there is one.

    `name` identifies the array in the message, and `nan_hint` is appended for a NaN.
    """
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        position = np.argwhere(~np.isfinite(values))[0]
        location = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), position, strict=False))
        message = f"NaN at {location}{nan_hint}" if np.isnan(values[tuple(position)]) else f"infinity at {location}"
        raise InputError(f"{name} contains {message}")


def check_targets(y: Any, row_count: int) -> NDArray[Any]:
    """Return `y` as a (row_count,) array, rejecting complex and non-finite values."""
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    targets = np.asarray(y)
    if targets.ndim == 2 and targets.shape[1] == 1:
        warning = get_sklearn_exception("DataConversionWarning", UserWarning)
        warnings.warn("A column-vector y was passed when a 1d array was expected", warning, stacklevel=3)
        targets = targets[:, 0]
    if targets.shape != (row_count,):
        raise InputError(
            f"y should be a 1d array with a value for each of the {row_count} rows, got shape {targets.shape}"
        )
    if targets.dtype.kind == "c":
        raise InputError("Complex data not supported")
    check_finite(targets, "y")
    return targets


def encode_groups(groups: ArrayLike | None, row_count: int) -> IndexArray | None:
    """Return `groups` as (row_count,) integer codes, or None for None."""
    if groups is None:
        return None
    names = np.asarray(groups)
    if names.shape != (row_count,):
        raise InputError(f"groups must have a value for each of the {row_count} rows, got shape {names.shape}")
    return Categorical.from_values(names.tolist()).codes
