"""Selection of feature columns, and their numeric encoding."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.tables.column import MAX_CATEGORIES, Column, sample_rows
from synth.learn.datasets.tables.dates import is_date_column
from synth.learn.datasets.tables.identifiers import is_counter_column, is_row_id_column
from synth.learn.datasets.tables.normalization import match_spellings, unify_spellings
from synth.learn.datasets.tables.number_parsing import find_unit_suffixes, is_missing
from synth.learn.datasets.tables.outliers import warn_about_outlier
from synth.learn.formatting import format_list
from synth.runtime.errors import InputError, format_argument
from synth.runtime.threads import parallel_map_ranges

_MISSING_CATEGORY = "(missing)"
_VALID_CATEGORY_WORDS = ("none", "-", "--")  # missing in a numeric column, but valid in a categorical one
_MAX_LEAK_MISMATCH_FRACTION = 0.1  # rows in which a copy of the label may differ from it
_ROWS_PER_TASK = 4096  # small enough to stay in the cache while the columns are stacked


class Feature(NamedTuple):
    """A feature column: numeric, or one-hot encoded with one output column for each of `categories`."""

    column: Column
    name: str  # in the training table
    categories: list[str] | None = None

    @property
    def encoded_names(self) -> list[str]:
        """The names of the output columns: `name`, or `name=category` for each category."""
        return [self.name] if self.categories is None else [f"{self.name}={category}" for category in self.categories]

    @property
    def missing_mask(self) -> NDArray[np.bool_]:
        if self.categories is None:
            return np.isnan(self.column.numbers)
        return self.column.text.map_rows(lambda name: _merge_missing_category(name) == _MISSING_CATEGORY)

    def encode(self) -> list[NDArray[np.float64]]:
        """Return the output columns, and warn about categories that are not in `categories`."""
        if self.categories is None:
            return [self.column.numbers]
        values, codes = match_spellings(self.column.text.rename_categories(_merge_missing_category), self.categories)
        if unknown := [repr(value) for value in values if value not in self.categories]:
            self.column.raw.warn(f"in column {self.name!r}, no training row has {format_list(unknown, 3)}.")
        return [np.array([float(value == name) for value in values])[codes] for name in self.categories]


def select_feature_columns(
    candidates: list[Column], label: Column, targets: NDArray[Any], query_columns: dict[Column, Column]
) -> list[Column]:
    """Return the `candidates` that are usable and do not leak the label, and warn about the others.

    A leaking column is used, with a warning, if the query has it or no other column is usable. `targets` are class
    codes, or floats for regression. `query_columns` maps training columns to those of the query.
    """
    available = {
        column for column in candidates if column in query_columns and _is_available(column, query_columns[column])
    }
    reasons = {column: _find_exclusion_reason(column, column in available) for column in candidates}
    leaks = {column: _detect_label_leak(column, targets) for column in candidates if not reasons[column]}
    for column, leak in leaks.items():
        if leak and column in available:
            hint = f"See {format_argument('features')}."
            label.raw.warn(f"used column {column.name!r} because the query has it, although {leak}. {hint}")
            leaks[column] = ""
    if not all(leaks.values()):
        reasons |= leaks
    elif leaks:
        column, leak = next(iter(leaks.items()))
        label.raw.warn(f"used column {column.name!r} as no other is usable, although {leak}.")
    for column, reason in reasons.items():
        if reason:
            label.raw.warn(f"excluded column {column.name!r}: {reason}.")
    if not leaks:
        details = format_list([f"{column.name!r} ({reason})" for column, reason in reasons.items()], 3)
        message = f"has no column of numbers or categories besides {label.name!r}"
        raise InputError(f"{label.raw.path} {message}" + (f"; excluded {details}" if details else ""))
    return [column for column in candidates if not reasons[column]]


def _is_available(column: Column, query_column: Column) -> bool:
    """Return whether the query has values other than row numbers for `column`, which then cannot leak the label."""
    if query_column.is_mostly_missing or is_row_id_column(column):
        return False
    return not (is_counter_column(column) and query_column.is_numeric and (np.diff(query_column.numbers) == 1).all())


def _find_exclusion_reason(column: Column, is_in_query: bool) -> str:
    """Return why a column cannot be a feature, or "" if it can."""
    if not column.is_numeric and column.missing_mask.all():
        return "it is empty"
    if not column.is_numeric and len(column.text.categories) == 1 < len(column.text.codes):
        return "it is constant"
    if not is_in_query and column.is_mostly_missing:
        return "it is mostly empty"
    if is_date_column(column):
        return "it contains dates or times"
    if column.is_numeric:
        return ""
    values, codes = column.text
    if len(values) > MAX_CATEGORIES or len(unify_spellings(column.text)[0].categories) > len(codes) // 2 + 1:
        if units := find_unit_suffixes(values):
            column.check_unit(np.array(units)[codes], next(filter(None, units)), "other rows")
        return "it is neither numeric nor categorical"
    return ""


def _detect_label_leak(column: Column, targets: NDArray[Any]) -> str:
    """Return how a column leaks the label, or "" if it does not. A near copy of the label only adds a warning."""
    if is_row_id_column(column) or (targets.dtype.kind != "f" and is_counter_column(column)):
        return "it is a row index"  # this leaks the label if the table is sorted by class
    values: NDArray[Any] = column.numbers if column.is_numeric else column.text.codes
    if (missing_mask := np.isnan(values)).any():
        values, targets = values[~missing_mask], targets[~missing_mask]
    if targets.dtype.kind == "f":
        return "it is a copy of the label" if np.array_equal(values, targets) else ""
    class_count = int(targets.max()) + 1
    if column.is_numeric and len(np.unique(sample_rows(values))) > class_count:
        return ""
    distinct, codes = np.unique(values, return_inverse=True)
    if not 1 < len(distinct) <= len(codes) // 2:  # unique values determine any label
        return ""
    pairs, counts = np.unique(codes * class_count + targets, return_counts=True)
    if len(pairs) == len(distinct) == class_count:
        return "it maps one-to-one to the label"
    if len(pairs) == len(distinct) and not column.is_numeric:
        return "each of its values determines the label"
    top_pairs = np.argsort(-counts)[: len(distinct)]
    one_to_one = all(len(np.unique(part)) == len(distinct) for part in np.divmod(pairs[top_pairs], class_count))
    # Either a noisy leak or a strong feature.
    if one_to_one and len(codes) - counts[top_pairs].sum() <= len(codes) * _MAX_LEAK_MISMATCH_FRACTION:
        column.raw.warn(
            f"used column {column.name!r}, which nearly equals the label. See {format_argument('features')}."
        )
    return ""


def make_feature(column: Column) -> Feature:
    """Create the numeric or categorical `Feature` for a training column. Warn about outliers and merged spellings."""
    if column.is_numeric:
        warn_about_outlier(column)
        return Feature(column, column.name)
    if (count := len(column.text.categories)) > MAX_CATEGORIES:
        raise InputError(
            f"{column.raw.path}: column {column.name!r} has {count:,} categories; the limit is {MAX_CATEGORIES}"
        )
    text, changes = unify_spellings(column.text)
    if changes:
        column.raw.warn(f"in column {column.name!r}, read {format_list(changes, 3)}.")
    categories = sorted(set(map(_merge_missing_category, text.categories)))
    column.raw.warn(f"read column {column.name!r} as categories: {format_list(categories, 5)}.")
    return Feature(column, column.name, categories)


def build_feature_matrix(features: list[Feature]) -> NDArray[np.float64]:
    """Return the (rows, encoded features) matrix. Missing numbers are NaN."""
    parts = [part for feature in features for part in feature.encode()]
    rows = np.empty((len(parts[0]), len(parts)))

    def stack_rows(start: int, stop: int) -> None:
        np.stack([part[start:stop] for part in parts], axis=1, out=rows[start:stop])

    parallel_map_ranges(stack_rows, len(rows), _ROWS_PER_TASK)
    return rows


def _merge_missing_category(name: str) -> str:
    """Return `_MISSING_CATEGORY` for a missing-value token other than `_VALID_CATEGORY_WORDS`, else `name`."""
    return _MISSING_CATEGORY if is_missing(name) and name.lower() not in _VALID_CATEGORY_WORDS else name
