"""Detection of ID columns: row IDs, and repeated IDs such as a patient's, whose rows must be held out together."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.tables.column import MAX_CATEGORIES, MAX_SAMPLE_ROWS, Column
from synth.learn.datasets.tables.dates import is_date_column
from synth.learn.datasets.tables.normalization import normalize_column_name, unify_spellings
from synth.learn.datasets.tables.number_parsing import is_missing
from synth.runtime.types import IndexArray

_ROW_ID_NAME_PATTERN = re.compile(r"(.*[\W_])?(id|index|no\.?|nr\.?)|row|#|unnamed: 0")
_MIN_COUNTER_ROWS = 10  # fewer rows may be 1, 2, 3 by chance
_SUBJECT_WORDS = (
    "patient|subject|participant|person|speaker|writer|user|customer|client|animal|specimen|household|session"
)
_SUBJECT_NAME_PATTERN = re.compile(rf"({_SUBJECT_WORDS})\W*(id|no|nr|number|name|code)?")
_ID_NAME_PATTERN = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[Dd]")
# With fewer distinct names, or fewer codes such as P07, a column is more likely categorical.
_MIN_ID_COUNT = 10
_MIN_CODED_ID_COUNT = 5
_MIN_IDS_PER_CLASS = 5
_MIN_REPEATED_ROW_FRACTION = 0.1  # text that repeats less often does so by chance
_MAX_GROUP_ROW_FRACTION = 0.25


def is_row_id_column(column: Column) -> bool:
    """Return whether a column has unique integer values and an ID-like name, or an empty header cell.

    If the name merely ends in "id", the integers must also be consecutive.
    """
    name = normalize_column_name(column.name)
    has_id_name = _ROW_ID_NAME_PATTERN.fullmatch(name) or (column.raw.has_header and not column.is_named)
    if not (has_id_name or name.endswith("id")) or not column.is_numeric or column.has_fractions:
        return False
    steps = np.diff(np.sort(column.present_numbers))
    return bool((steps > 0 if has_id_name else steps == 1).all())


def is_counter_column(column: Column) -> bool:
    """Return whether a column consists of consecutive integers from 0 or 1."""
    values = column.present_numbers if column.is_numeric else np.empty(0)
    return len(values) >= _MIN_COUNTER_ROWS and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def read_groups(column: Column) -> IndexArray:
    """Return each row's group index, from the IDs in `column`. A row without an ID forms a separate group."""
    values, codes = unify_spellings(column.text)[0]
    return np.where(column.missing_mask, len(values) + np.arange(len(codes)), codes)


def find_group_column(
    columns: list[Column], targets: NDArray[Any], query_columns: dict[Column, Column]
) -> Column | None:
    """Return the first of `columns` that is a repeated ID by its name, or else by its values; or None."""
    id_columns = [column for column in columns if _SUBJECT_NAME_PATTERN.fullmatch(normalize_column_name(column.name))]
    id_columns += [column for column in columns if _ID_NAME_PATTERN.fullmatch(column.name)]
    class_count = 1 if targets.dtype.kind == "f" else int(targets.max()) + 1
    for column in dict.fromkeys(id_columns + columns if len(columns) > 1 else id_columns):
        if _is_repeated_id(column, column in id_columns, targets, class_count, query_columns.get(column)):
            return column
    return None


def _is_repeated_id(
    column: Column, has_id_name: bool, targets: NDArray[Any], class_count: int, query_column: Column | None
) -> bool:
    """Return whether `column` identifies groups of rows. Without an ID-like name, its values must prove that."""
    if column.is_numeric and not (
        (has_id_name or _is_nominal(column, targets, class_count)) and _has_repeated_integers(column)
    ):
        return False
    values = [value for value in column.text.categories if not is_missing(value)]
    if not class_count < len(values) < len(targets) or column.is_mostly_missing or is_date_column(column):
        return False
    groups = read_groups(column)
    sizes = np.bincount(groups)
    if not 1 < sizes.max() <= _MAX_GROUP_ROW_FRACTION * len(targets):
        return False
    if has_id_name:
        is_coded = all(re.search(r"\d", value) for value in values)
        return len(values) >= (_MIN_CODED_ID_COUNT if is_coded else _MIN_ID_COUNT)
    query_values = set(query_column.text.categories if query_column else ())
    if 2 * len(query_values.intersection(values)) > len(query_values):
        return False  # new subjects would have new IDs, so this is a feature
    is_free_text = len(values) > MAX_CATEGORIES and not column.is_numeric
    return bool(sizes[sizes > 1].sum() >= _MIN_REPEATED_ROW_FRACTION * len(targets)) and (
        is_free_text or (_has_enough_ids(len(values), class_count) and _has_one_label_per_group(groups, targets))
    )


def _has_enough_ids(id_count: int, class_count: int) -> bool:
    """Return whether `id_count` distinct values are enough to be IDs and not categories."""
    return id_count >= max(_MIN_ID_COUNT, _MIN_IDS_PER_CLASS * class_count)


def _is_nominal(column: Column, targets: NDArray[Any], class_count: int) -> bool:
    """Return whether, in the first rows, each number has one class but its magnitude does not predict the class."""
    _, first_rows, groups, _ = np.unique_all(column.numbers[:MAX_SAMPLE_ROWS])
    run_count = 1 + int(np.count_nonzero(np.diff(targets[first_rows])))
    return (
        class_count > 1
        and _has_enough_ids(run_count, class_count)
        and _has_one_label_per_group(groups, targets[:MAX_SAMPLE_ROWS])
    )


def _has_repeated_integers(column: Column) -> bool:
    """Return whether all numbers of `column` are integers and at least one occurs twice."""
    return not column.has_fractions and bool((np.diff(np.sort(column.numbers)) == 0).any())


def _has_one_label_per_group(groups: IndexArray, targets: NDArray[Any]) -> bool:
    group_labels = np.empty(groups.max() + 1, targets.dtype)
    group_labels[groups] = targets
    return bool((group_labels[groups] == targets).all())
