"""Detection of out-of-scale numbers: typos, mismatched units and misread decimal marks."""

import numpy as np

from synth.learn.datasets.tables.column import Column, sample_rows

_MIN_ROW_COUNT = 20  # fewer rows do not define a typical range
_MIN_OUTLIER_DISTANCE_FACTOR = 2  # an outlier alone multiplies its column's standard deviation by about five
_MAX_OUTLIER_COUNT = 3  # more are a long tail, as in a pixel that is mostly blank
_MAX_SCALE_FACTOR = 10  # relative to the range or the magnitude of the training values
_MAX_QUERY_OUTLIER_FRACTION = 0.1  # rarer outliers do not indicate another scale


def warn_about_outlier(column: Column) -> None:
    """Warn about a value, such as 30000 for 150, that dominates the column's variance and so its standardization."""
    values = column.present_numbers
    if len(values) < max(_MIN_ROW_COUNT, len(column.raw.columns)):
        return
    low, high = np.percentile(sample_rows(values), [10, 90], method="nearest").tolist()
    extreme = max(float(values.min()), float(values.max()), key=lambda value: abs(value - high))
    distance = abs(extreme - high)
    is_distant = 0 < _MIN_OUTLIER_DISTANCE_FACTOR * (high - low) * len(values) ** 0.5 < distance
    if is_distant and np.count_nonzero(np.abs(values - high) > distance / 2) <= _MAX_OUTLIER_COUNT:
        _warn_about_cell(column, np.argmax(column.numbers == extreme), f"most are {low:g} to {high:g}")


def check_query_scale(train: Column, query: Column) -> None:
    """Raise if the unit or decimal mark of `query` conflicts with `train`. Warn if many values are far out of range."""
    train_values, query_values = train.numbers, query.numbers
    if train.unit != query.unit:
        query.check_unit(np.full(len(query_values), query.unit), train.unit, train.raw.path.name)
        train.check_unit(np.full(len(train_values), train.unit), query.unit, query.raw.path.name)
    low, high = float(np.fmin.reduce(train_values)), float(np.fmax.reduce(train_values))
    if not train.has_fractions:  # 1.250, where the training values are integers near 1250
        is_small = np.abs(query_values) <= high * _MAX_SCALE_FACTOR / 1000
        query.check_decimal_ambiguity(is_small & (query_values > np.floor(query_values)))
    off_scale_mask = (query_values > 0) & (
        (query_values < low / _MAX_SCALE_FACTOR) | (query_values > high * _MAX_SCALE_FACTOR)
    )
    if off_scale_mask.any():
        query.check_decimal_ambiguity(off_scale_mask)
        train.check_decimal_ambiguity(np.ones(len(train_values), bool))
    margin = _MAX_SCALE_FACTOR * (high - low)
    outlier_mask = (query_values < low - margin) | (query_values > high + margin)
    if high > low and len(train_values) >= _MIN_ROW_COUNT and outlier_mask.mean() > _MAX_QUERY_OUTLIER_FRACTION:
        _warn_about_cell(query, outlier_mask.argmax(), f"the training range is {low:g} to {high:g}")


def _warn_about_cell(column: Column, row_index: np.intp, expectation: str) -> None:
    """Warn that the number at `row_index` is an outlier. `expectation` describes the expected range."""
    location = f"row {column.raw.row_numbers[row_index]}, column {column.name!r}"
    column.raw.warn(f"{location} contains {column.numbers[row_index]:g}, but {expectation}. Check it.")
