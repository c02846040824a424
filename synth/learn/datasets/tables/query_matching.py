"""Matching of training columns to a query's columns: by name, or by position if either table has no header."""

from itertools import product

from synth.learn.datasets.tables.column import Column
from synth.learn.datasets.tables.table import Table
from synth.learn.formatting import format_list
from synth.runtime.errors import InputError, format_argument


def match_columns(query: Table, train: Table, label: Column, features: list[Column]) -> dict[Column, Column]:
    """Map each training column that the query has to the query's column.

    By position, the query has only the `features`, or all training columns, or all but the `label`; else return {}.
    """
    if query.has_header and train.has_header:
        return {column: matches[0] for column in train.columns if (matches := query.get_columns_by_name(column.name))}
    layouts = [
        sorted(features, key=lambda column: column.index),
        train.used_columns,
        [column for column in train.used_columns if column is not label],
    ]
    # Empty query columns are tried as margins, then as data, then as spacing.
    nonempty = [column for column in query.columns if not column.is_empty] or query.columns
    query_layouts = [query.columns[nonempty[0].index : nonempty[-1].index + 1], query.columns, nonempty]
    for query_layout, layout in product(query_layouts, layouts):
        if len(layout) == len(query_layout):
            return dict(zip(layout, query_layout, strict=True))
    return {}


def match_feature_columns(query: Table, train: Table, label: Column, features: list[Column]) -> dict[Column, Column]:
    """Like `match_columns`, but raise if one of the `features` is absent or ambiguous, and warn about assumptions."""
    matches = match_columns(query, train, label, features)
    if query.has_header and train.has_header:
        if absent_names := [column.name for column in features if column not in matches]:
            message = f"{query.path} is missing the column {format_list(absent_names)}"
            raise InputError(f"{message}; it has {format_list(query.column_names)}. See {format_argument('features')}")
        if extra := [
            column.name for column in query.columns if column.is_named and not train.get_columns_by_name(column.name)
        ]:
            query.raw.warn(f"ignored columns not in {train.path.name}: {format_list(extra)}.")
        return {column: query.find_column(column.name) for column in (*features, label) if column in matches}
    if not matches.keys() >= set(features):
        counts = f"{len(query.columns)} columns, and {train.path} has {len(train.used_columns)}"
        hint = "add a header to both so that the columns can be matched"
        raise InputError(f"{query.path} has {counts}, {len(features)} of them features; {hint}")
    if query.has_header or train.has_header:
        query.raw.warn(
            f"one table has no header; assuming the columns {format_list([column.name for column in matches])}."
        )
    return matches
