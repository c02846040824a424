"""Detection of date columns, and of the date column by which the rows are sorted."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.tables.column import Column, sample_rows
from synth.learn.datasets.tables.normalization import normalize_column_name
from synth.learn.datasets.tables.number_parsing import is_missing

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = re.compile(
    r"([a-z]{3,9},? )?\d{1,4}(st|nd|rd|th)?[-/. ] ?(\d\d?|[^\W\d]{3,9})[-/., ] ?\d{1,4}(\b|T)|\d\d?:\d\d"
    rf"|([a-z]{{3,9}},? )?{_MONTH}[- ](\d\d?(st|nd|rd|th)?,? )?\d{{2,4}}\b|(19|20)\d\d([-/](0[1-9]|1[0-2])$|年)",
    re.IGNORECASE,
)
_DATE_NAME_PATTERN = re.compile(r"(.* )?(date|day|datum|fecha|datetime|timestamp)( .*)?")
_PERIOD_NAMES = ("year", "month", "week", "time")
_YYYYMMDD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_SERIAL_DATE_RANGE = (20_000, 60_000)  # days, as spreadsheets store dates
_UNIX_TIME_RANGE = (5e8, 4e12)  # seconds or milliseconds
_MIN_UNNAMED_ROWS = 20
_MAX_RANK_ERROR = 0.01  # mean, as a fraction of the rows: tolerates a few late entries or a clock change


def is_date_column(column: Column) -> bool:
    """Return whether a column contains dates or times: text, YYYYMMDD, spreadsheet serial dates or Unix time."""
    if not column.is_numeric:
        cells = sample_rows(column.stored_text.categories)
        return all(DATE_PATTERN.match(cell) or is_missing(cell) for cell in cells)
    name = _normalize_name(column.name)
    ranges = (
        [_SERIAL_DATE_RANGE, _UNIX_TIME_RANGE]
        if _DATE_NAME_PATTERN.fullmatch(name)
        else [_UNIX_TIME_RANGE] * ("time" in name.split())
    )
    if not (ranges or column.is_plain_numeric):
        return False
    values = column.numbers
    sample = sample_rows(column.present_numbers)
    if len(sample) and all(_YYYYMMDD.fullmatch(f"{value:.12g}") for value in sample):
        return True
    if not column.is_named and len(values) >= _MIN_UNNAMED_ROWS and _SERIAL_DATE_RANGE[0] <= values[0]:
        day_steps = np.diff(values) * np.sign(values[-1] - values[0])
        if np.isin(day_steps, range(1, 8)).all():  # daily or weekly; sorted measurements have ties or larger gaps
            ranges = [_SERIAL_DATE_RANGE]
    return any(not ((values < low) | (values > high)).any() for low, high in ranges)


def _normalize_name(name: str) -> str:
    """Split camelCase and normalize the column name."""
    return normalize_column_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))


def is_sorted_date_column(column: Column) -> bool:
    """Return whether a column contains dates or periods in ascending or descending order."""
    name = _normalize_name(column.name)
    has_date_name = bool(_DATE_NAME_PATTERN.fullmatch(name)) or name in _PERIOD_NAMES
    if not (has_date_name or is_date_column(column)):
        return False
    values, codes = column.stored_text
    run_codes = codes[np.diff(codes, prepend=-1) != 0]  # one row for each run of equal dates
    sample = [values[code] for code in sample_rows(run_codes) if not is_missing(values[code])]
    return any(
        2 * len(times) > len(sample) and (_is_sorted(times) or _is_sorted(-times))
        for times in _iter_interpretations(sample, column.is_plain_numeric, has_date_name)
    )


def _iter_interpretations(cells: list[str], is_numeric: bool, has_date_name: bool) -> Iterator[NDArray[np.float64]]:
    """Yield the sort keys of `cells` for each field order, because 01/02/03 is ambiguous.

    Numeric cells are their own keys. With `has_date_name`, the lexicographic ranks are tried too.
    """
    if is_numeric:
        yield np.array([float(cell.replace(",", ".")) for cell in cells])
    else:
        yield from (_parse_dates(cells, *order) for order in ((False, False), (True, False), (False, True)))
        if has_date_name and all(cell[0].isdigit() for cell in cells):  # 1950-Q1 does not parse, but sorts as text
            yield np.unique(cells, return_inverse=True)[1].astype(np.float64)


def _parse_dates(cells: list[str], day_first: bool, year_first: bool) -> NDArray[np.float64]:
    """Return a timestamp for each cell that can be parsed."""
    from dateutil import parser

    dates = []
    for cell in cells:
        with suppress(ValueError, OverflowError):
            text = re.sub("[年月]", "-", cell).replace("日", " ")
            dates.append(parser.parse(text, ignoretz=True, dayfirst=day_first, yearfirst=year_first))
    return np.array(dates, "datetime64[us]").astype(np.float64)


def _is_sorted(times: NDArray[np.float64]) -> bool:
    """Return whether `times` is non-constant and ascending, within `_MAX_RANK_ERROR`."""
    rank_errors = np.abs(times.argsort(kind="stable") - np.arange(len(times)))
    return bool(np.ptp(times) > 0 and rank_errors.mean() <= _MAX_RANK_ERROR * len(times))
