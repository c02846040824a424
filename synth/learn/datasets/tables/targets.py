"""Inference of the label column, and its reading as classes or regression targets."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.categorical import Categorical
from synth.learn.datasets.tables.column import Column
from synth.learn.datasets.tables.dates import DATE_PATTERN
from synth.learn.datasets.tables.identifiers import is_row_id_column
from synth.learn.datasets.tables.normalization import normalize_column_name, normalize_label
from synth.learn.datasets.tables.number_parsing import is_missing, is_number
from synth.learn.datasets.tables.table import Table
from synth.learn.formatting import format_list
from synth.runtime.errors import InputError, format_argument

_LABEL_NAMES = ("label", "class", "target", "outcome")
_MAX_LIKELY_CLASSES = 30  # a column with more distinct values is more likely a count than a label
_MAX_FRACTIONAL_CLASSES = 20  # more distinct fractions than this, or than half the rows, are a regression target
_MAX_TARGET_MAGNITUDE = 1e100  # errors are squared and summed
_REGRESSION_HINT = f", and {format_argument('regress', True)} needs one"


def infer_label_column(table: Table, query: Table | None, regress: bool) -> Column:
    """Infer the label column, and add a warning that names it.

    In order of preference: the column missing from `query`; one with a name such as "label"; then the last numeric
    column for regression, or else the only categorical text column, or a categorical last or first column.
    """
    if len(table.columns) == 1:
        hint = "it needs a label and features, separated by commas, semicolons, tabs or spaces"
        raise InputError(f"{table.path} has only one column, {table.column_names[0][:40]!r}; {hint}")
    columns = [column for column in table.used_columns if column.is_named or not column.is_mostly_missing]
    candidates = [[column for column in columns if normalize_column_name(column.name) in _LABEL_NAMES]]
    if query is not None and query.has_header and table.has_header:
        absent = [
            column for column in columns if all(match.is_empty for match in query.get_columns_by_name(column.name))
        ]
        candidates.insert(0, [column for column in absent if not is_row_id_column(column)])
    if regress:
        candidates.append([column for column in columns if column.is_numeric][-1:])
    else:
        text_columns = [column for column in columns if not column.is_numeric and _is_class_column(column)]
        end_columns = list(filter(_is_class_column, columns[-1:] + columns[:1]))
        end_columns.sort(key=lambda column: len(column.text.categories) > _MAX_LIKELY_CLASSES)
        candidates += [text_columns, end_columns[:1]]
    label = next((matches[0] for matches in candidates if len(matches) == 1), None)
    option = format_argument("label")
    if label is None:
        hint = "" if regress else f", and {format_argument('regress', True)} if it is continuous"
        raise InputError(
            f"{table.path}: cannot infer the label among {format_list(table.column_names)}; specify {option}{hint}"
        )
    table.raw.warn(f"using column {label.name!r} as the label; {option} selects another.")
    return label


def _is_class_column(column: Column) -> bool:
    """Return whether a column has few enough distinct values to be class labels, and no fractions or dates."""
    max_class_count = len(column.raw.row_numbers) // 2 + 1
    with suppress(InputError):  # labels are text, so they need not parse as numbers
        if column.is_numeric and (column.has_fractions or len(np.unique(column.present_numbers)) > max_class_count):
            return False
    values = column.text.categories
    return 2 <= len(values) <= max_class_count and not DATE_PATTERN.match(values[0]) and not column.is_mostly_missing


def drop_unlabeled_rows(table: Table, label: Column, regress: bool) -> Table:
    """Return `table` without its unlabeled rows. In a text column, `NA` and `none` may be classes and are kept."""
    if regress or label.is_plain_numeric or _has_only_numbers(label):
        missing_mask = label.missing_mask
    else:
        missing_mask = label.text.map_rows(lambda name: name in ("", "?"))
    if missing_mask.all():
        raise InputError(f"{table.path}: column {label.name!r} is the label, but it is empty")
    if not missing_mask.any():
        return table
    table.raw.warn(f"excluded {table.raw.format_row_numbers(missing_mask)} with no label.")
    return table.select_rows(~missing_mask)


def _has_only_numbers(column: Column) -> bool:
    """Return whether `column` is numeric and every cell is a number or missing."""
    return column.is_numeric and all(is_number(name) or is_missing(name) for name in column.text.categories)


def read_regression_targets(label: Column) -> NDArray[np.float64]:
    """Return the numbers in `label`. Raise `InputError` for text or a magnitude above `_MAX_TARGET_MAGNITUDE`."""
    label.parse_error_hint = _REGRESSION_HINT
    if (overflow_mask := np.abs(label.numbers) > _MAX_TARGET_MAGNITUDE).any():
        cause = f"the value exceeds the limit of {_MAX_TARGET_MAGNITUDE:g} for a regression target"
        label.raise_cell_error(overflow_mask, cause)
    return label.numbers


def read_class_labels(label: Column) -> Categorical:
    """Return the class labels as written. Warn about similar spellings, and raise if the column is continuous."""
    names = label.text.categories
    if similar_labels := sorted(set(names).difference(_index_unique_spellings(names).values())):
        examples = format_list(list(map(repr, similar_labels)), 3)
        label.raw.warn(
            f"using {examples} as separate classes, although they differ only in case, a period or numeric spelling."
        )
    for name in names:
        if name.lower() in ("na", "n/a", "nan", "null"):
            label.raw.warn(f"using {name!r} as a class. Only an empty cell or ? is a missing label.")
    if len(names) > min(_MAX_FRACTIONAL_CLASSES, len(label.text.codes) // 2 + 1) and label.is_numeric:
        fraction_count = sum(bool(re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*", name)) for name in names)
        if 2 * fraction_count > len(names):
            description = f"{len(names):,} distinct numbers, not classes"
            hint = f"specify {format_argument('regress', True)} or another {format_argument('label')}"
            raise InputError(f"{label.raw.path}: column {label.name!r} contains {description}; {hint}")
    return label.text


def read_query_targets(label: Column, classes: Categorical | None) -> NDArray[Any] | None:
    """Return the query's true labels for scoring, with "" or NaN where missing, or None if all are missing.

    `classes` are the training labels, whose spellings are adopted, or None for regression.
    """
    if classes is None:
        label.parse_error_hint = _REGRESSION_HINT
        return None if label.missing_mask.all() else label.numbers
    spellings = _index_unique_spellings(classes.categories)
    text = label.text.rename_categories(
        lambda name: (
            "" if is_missing(name) and name not in classes.categories else spellings.get(normalize_label(name), name)
        )
    )
    return None if text.categories == [""] else text.to_array()


def _index_unique_spellings(names: list[str]) -> dict[object, str]:
    """Map each normalized label that has only one spelling in `names` to that spelling."""
    key_counts = Counter(map(normalize_label, names))
    return {key: name for name in names if key_counts[key := normalize_label(name)] == 1}
