"""Conversion of a training table and a query table to datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.dataset import Dataset
from synth.learn.datasets.tables.column import Column
from synth.learn.datasets.tables.dates import is_sorted_date_column
from synth.learn.datasets.tables.features import Feature, build_feature_matrix, make_feature, select_feature_columns
from synth.learn.datasets.tables.identifiers import find_group_column, read_groups
from synth.learn.datasets.tables.outliers import check_query_scale
from synth.learn.datasets.tables.query_matching import match_columns, match_feature_columns
from synth.learn.datasets.tables.summary_rows import split_summary_rows
from synth.learn.datasets.tables.table import Table
from synth.learn.datasets.tables.targets import (
    drop_unlabeled_rows,
    infer_label_column,
    read_class_labels,
    read_query_targets,
    read_regression_targets,
)
from synth.learn.formatting import format_count
from synth.runtime.errors import InputError, format_argument
from synth.runtime.types import IndexArray


def build_table_datasets(
    table: Table,
    query: Table | None,
    *,
    label_name: str | None,
    feature_names: Sequence[str],
    group_name: str | None,
    regress: bool,
) -> tuple[Dataset, Dataset | None]:
    """Return the training set and, given `query`, the query set. See `read_examples` for the options."""
    table, summary_titles = split_summary_rows(table)
    for title in summary_titles:
        table.raw.warn(f"skipped the row {title!r} at the end, which summarizes the others.")
    label = infer_label_column(table, query, regress) if label_name is None else table.find_column(label_name)
    table = drop_unlabeled_rows(table, label, regress)
    label = table.columns[label.index]
    classes = None if regress else read_class_labels(label)
    targets = read_regression_targets(label) if classes is None else classes.codes

    columns = table.find_columns(feature_names)
    if label in columns:
        raise InputError(f"{label.name!r} is the label, so it cannot be one of the {format_argument('features')}")
    query_columns = match_columns(query, table, label, []) if query else {}
    for column, query_column in query_columns.items():
        query_column.training_column = column
    assigned_columns = {label, *columns}
    candidates = [column for column in table.used_columns if column not in assigned_columns]
    group = (
        find_group_column(candidates, targets, query_columns) if group_name is None else table.find_column(group_name)
    )
    if group is label:
        raise InputError(f"{label.name!r} is the label, so it cannot be the {format_argument('group')} too")
    groups = None if group is None else _read_and_report_groups(group, is_inferred=group_name is None)
    columns = columns or select_feature_columns(
        [column for column in candidates if column is not group], label, targets, query_columns
    )
    features = list(map(make_feature, columns))

    train_set = _build_unlabeled_dataset(table, features, label, label.name)
    train_set.labels, train_set.groups = targets if classes is None else classes.to_array(), groups
    if date_column := next(
        (column for column in table.columns if column is not label and is_sorted_date_column(column)), None
    ):
        train_set.is_time_series = True
        unit = "rows" if groups is None else "groups"
        table.raw.warn(
            f"the rows are sorted by {date_column.name!r}, so folds are contiguous blocks of {unit}, not shuffled."
        )
    if (blank_mask := _warn_about_missing_values(table, features, "excluded {} with no feature")).all():
        raise InputError(f"{table.path}: no row has both a label and a feature")
    if query is None:
        return train_set.select_rows(~blank_mask), None

    row_numbers = table.raw.row_numbers
    train_set.get_id_columns = lambda: [("row", row_numbers)]  # identifies a neighbor, and releases the table's text
    _warn_about_query_rows(query)
    query_columns = match_feature_columns(query, table, label, columns)
    query_features = [feature._replace(column=query_columns[feature.column]) for feature in features]
    query_set = _build_unlabeled_dataset(query, query_features, query_columns.get(label), label.name)
    query_set.labels = read_query_targets(query_columns[label], classes) if label in query_columns else None
    _warn_about_missing_values(query, query_features, "can only guess for {} with no feature")
    for column in [*columns, label] if regress else columns:
        if column.is_numeric and column in query_columns:
            check_query_scale(column, query_columns[column])
    return train_set.select_rows(~blank_mask), query_set


def _read_and_report_groups(column: Column, *, is_inferred: bool) -> IndexArray:
    """Return each row's group index and add a warning that states the grouping. Raise if there is only one group.

    `is_inferred` means that `column` was detected, not specified by the user.
    """
    groups = read_groups(column)
    if (count := np.count_nonzero(np.bincount(groups))) < 2:
        raise InputError(f"{column.raw.path}: column {column.name!r} is constant, so it defines no groups")
    message = f"rows with the same {column.name!r} are held out together ({count:,} groups)"
    hint = (
        ", as it looks like an ID. "
        f"{format_argument('group')} selects another; {format_argument('features')} can make it a feature"
    )
    column.raw.warn(f"{message}{hint if is_inferred else ''}.")
    return groups


def _build_unlabeled_dataset(table: Table, features: list[Feature], label: Column | None, label_name: str) -> Dataset:
    """Build a dataset of `features`. The other columns, except `label`, become its ID columns."""

    def get_id_columns() -> list[tuple[str, NDArray[Any]]]:
        excluded = {label, *(feature.column for feature in features)}
        columns = [column for column in table.columns if column not in excluded and column.text.categories != [""]]
        return [("row", table.raw.row_numbers), *((column.name, column.text.to_array()) for column in columns)]

    names = [name for feature in features for name in feature.encoded_names]
    numeric_mask = np.array([feature.categories is None for feature in features for _ in feature.encoded_names])
    rows = build_feature_matrix(features)
    return Dataset(rows, None, [table.path], get_id_columns, label_name, names, numeric_mask, notes=table.raw.warnings)


def _warn_about_query_rows(query: Table) -> None:
    """Warn about summary rows, which a query keeps, and about skipped empty rows, which misalign pasted predictions."""
    for title in split_summary_rows(query)[1]:
        query.raw.warn(f"the row {title!r} summarizes the others, so ignore its prediction.")
    row_numbers = query.raw.row_numbers
    if count := row_numbers[-1] - row_numbers[0] + 1 - len(row_numbers):
        first = row_numbers[(np.diff(row_numbers) > 1).argmax()] + 1
        rows = f"{format_count(count, 'empty row')} ({first}{', ...' if count > 1 else ''})"
        query.raw.warn(f"skipped {rows}; each prediction has its row's number.")


def _warn_about_missing_values(table: Table, features: list[Feature], blank_message: str) -> NDArray[np.bool_]:
    """Warn about missing numbers and about rows with no feature at all, and return the mask of the latter.

    `blank_message` is the warning for those rows, with `{}` for their count and row numbers.
    """
    missing_masks = np.array([feature.missing_mask for feature in features])
    blank_mask: NDArray[np.bool_] = missing_masks.all(axis=0)
    if blank_mask.any():
        table.raw.warn(f"{blank_message.format(table.raw.format_row_numbers(blank_mask))}.")
    imputed_masks = missing_masks[[feature.categories is None for feature in features]] & ~blank_mask
    if imputed_count := np.count_nonzero(imputed_masks):
        subject = "1 missing number is" if imputed_count == 1 else f"{imputed_count:,} missing numbers are"
        rows = table.raw.format_row_numbers(imputed_masks.any(axis=0))
        table.raw.warn(f"in {rows}, {subject} imputed from the nearest training rows.")
    return blank_mask
