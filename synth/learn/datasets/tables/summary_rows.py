"""Detection of trailing rows of totals and averages: found by keyword, and confirmed by their values."""

from functools import partial
from typing import Any

import numpy as np

from synth.learn.datasets.tables import number_parsing
from synth.learn.datasets.tables.sniffer import SUMMARY_PATTERN
from synth.learn.datasets.tables.table import Table

_MAX_SUMMARY_ROWS = 8
_RELATIVE_TOLERANCE = 1e-3  # a spreadsheet sums digits that it does not export
_STATISTICS: tuple[Any, ...] = (np.sum, np.mean, np.median, np.std, partial(np.std, ddof=1))


def split_summary_rows(table: Table) -> tuple[Table, list[str]]:
    """Return the table without its trailing summary rows, and their titles."""
    max_count = min(_MAX_SUMMARY_ROWS, len(table) - 2)
    if max_count < 1:
        return table, []
    tail = list(zip(*(table.raw.get_last_cells(column.index, max_count) for column in table.columns), strict=True))
    candidate_count = next(
        (count for count, row in enumerate(reversed(tail)) if not any(map(SUMMARY_PATTERN.match, row))), max_count
    )
    for count in range(candidate_count, 0, -1):
        body = table.select_rows(np.arange(len(table)) < len(table) - count)
        if all(titles := [_match_summary_row(body, row) for row in tail[-count:]]):
            return body, titles
    return table, []


def _match_summary_row(body: Table, row: tuple[str, ...]) -> str:
    """Return the title of `row` if it is new to its column and most numbers are statistics of `body`, else "".

    The title is the first cell that matches `SUMMARY_PATTERN`.
    """
    index, keyword = next((index, match) for index, cell in enumerate(row) if (match := SUMMARY_PATTERN.match(cell)))
    if row[index] in body.columns[index].text.categories:
        return ""
    # A longer title, such as "Total Recall", can only be a sum.
    statistics = _STATISTICS if keyword[0].strip(" :") == row[index].strip(" :") else _STATISTICS[:1]
    matches = []
    for column, cell in zip(body.columns, row, strict=True):
        text = number_parsing.strip_common_unit([cell])[0]
        candidates = [number for mark in ".," if (number := number_parsing.parse_number(text, mark))]
        if candidates and column.is_numeric:
            numbers = column.present_numbers
            values = [float(statistic(numbers)) for statistic in statistics] if len(numbers) > 1 else []
            matches.append(any(_rounds_to(value, candidate) for value in values for candidate in candidates))
    return row[index] if 2 * sum(matches) > len(matches) else ""


def _rounds_to(value: float, displayed: float) -> bool:
    """Return whether `value` matches `displayed` at the precision of the latter."""
    decimals = next((count for count in range(16) if round(displayed, count) == displayed), 16)
    return abs(value - displayed) <= 0.5 * 10.0**-decimals + _RELATIVE_TOLERANCE * abs(value)
