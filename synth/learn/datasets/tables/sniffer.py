"""Detection of a table's separator, header and first data row from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from synth.learn.datasets.tables.normalization import normalize_column_name
from synth.learn.datasets.tables.number_parsing import is_missing, is_number, strip_common_unit

type Row = list[str]

WHITESPACE_SEPARATOR = " "  # the separator that stands for any run of spaces and tabs
SUMMARY_PATTERN = re.compile(  # the start of a cell in a row of totals or averages
    r"\W*((grand |sub)?totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|итого|合計|合计"
    r"|average|mean|median|stdev|mittelwert|moyenne|promedio)\b",
    re.I,
)
# Ties go to the earlier separator: 1,5;2,5 has two cells.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE_SEPARATOR)
_SINGLE_COLUMN_SEPARATOR = "\x1f"  # does not occur in text
_MIN_HEADER_SEQUENCE_LENGTH = 6
_UNITS_ROW_CELL_PATTERN = re.compile(
    r"|-+|[(\[].*[)\]]|[kcm\u00b5]?[mgls][23\u00b2\u00b3]?|%|\u00b0[CF]?|text|[$\u20ac\u00a3]"
)


def split_rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[Row]:
    """Split `lines` into rows of unnormalized cells. A quoted cell may span lines."""
    if separator == WHITESPACE_SEPARATOR:
        lines = (" ".join(line.split()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _count_nonempty_cells(row: Row) -> int:
    return len(row) - row.count("")


def find_modal_width(rows: list[Row]) -> int:
    """Return the most frequent row length. Ties go to the later rows, because titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def detect_separator(lines: list[str]) -> str:
    """Return the separator that gives the most rows of equal width, breaking ties by the fraction of numeric cells."""
    lines = [line for line in lines if line.strip()]
    scores = {}
    for separator in _SEPARATORS:
        rows = list(split_rows(lines, separator))
        if (width := find_modal_width(rows)) > 1:
            regular_rows = [row for row in rows if len(row) == width]
            cells = [cell for cell in map(str.strip, regular_rows[-1] + regular_rows[len(regular_rows) // 2]) if cell]
            scores[separator] = len(regular_rows) / len(rows), sum(map(is_number, cells)) / max(len(cells), 1)
    best = max(scores, key=scores.__getitem__, default=_SINGLE_COLUMN_SEPARATOR)
    body_lines = strip_common_unit([line.strip() for line in lines[1:]])
    is_single_column = len(next(split_rows(lines, best))) == 1 and all(map(is_number, body_lines))
    # A name above 1,5 and 2,5 is one column with decimal commas.
    return _SINGLE_COLUMN_SEPARATOR if is_single_column else best


def detect_header(rows: list[Row], separator: str, has_header: bool | None) -> tuple[int | None, int]:
    """Return the index of the header or None, and the index of the first data row.

    `rows` must all be non-empty. `has_header` is the user's override, or None to detect it.
    """
    width = find_modal_width(rows)
    body = [row for row in rows if len(row) == width and any(map(is_number, row))]
    numeric_columns = _find_numeric_columns(body)
    modal_cell_count = Counter(map(_count_nonempty_cells, reversed(body or rows))).most_common(1)[0][0]
    title_count = next(
        index for index, row in enumerate(rows) if _count_nonempty_cells(row) >= min(2, modal_cell_count)
    )
    if has_header is False:
        return None, title_count

    def count_numbers(row: Row) -> int:
        """Count the cells of `row` that are numbers and are in a numeric column."""
        return sum(is_number(cell) for column, cell in enumerate(row) if column in numeric_columns)

    def is_units_row(row: Row) -> bool:
        text_cells = [cell for column, cell in enumerate(row) if column not in numeric_columns]
        return not count_numbers(row) and all(map(_UNITS_ROW_CELL_PATTERN.fullmatch, text_cells or row))

    def is_all_missing(row: Row) -> bool:
        """Return whether the numeric columns of `row` hold only missing values, at least one as a token."""
        cells = [cell for column, cell in enumerate(row) if column in numeric_columns]
        return any(cells) and all(map(is_missing, cells)) and not is_units_row(row)

    def is_data(row: Row) -> bool:
        return len(row) == width and _count_nonempty_cells(row) >= modal_cell_count and count_numbers(row) > 0

    first_data_index = next((index for index, row in enumerate(rows) if is_data(row)), None)
    if first_data_index is None:  # without numbers, a header is a full row whose cells do not recur below it
        index = max(
            range(title_count, len(rows)), key=lambda index: min(_count_nonempty_cells(rows[index]), modal_cell_count)
        )
        repeated_count = sum(_recurs_below(rows, index, column) for column in range(len(rows[index])))
        return (index, index + 1) if has_header or 2 * repeated_count <= len(rows[index]) else (None, index)
    if _is_numeric_header(rows, first_data_index, numeric_columns):
        return first_data_index, first_data_index + 1
    text_rows = [
        index
        for index in range(title_count, first_data_index)
        if not count_numbers(rows[index]) and not is_all_missing(rows[index])
    ]
    if separator == WHITESPACE_SEPARATOR:  # a title has cells too, one for each word
        text_rows = [index for index in text_rows if abs(len(rows[index]) - width) <= 1]
    if not text_rows:
        start = (
            first_data_index
            if separator == WHITESPACE_SEPARATOR
            and not any(count_numbers(row) or is_all_missing(row) for row in rows[:first_data_index])
            else title_count
        )
        return (start, start + 1) if has_header else (None, start)
    index = max(
        reversed(text_rows), key=lambda index: (not is_units_row(rows[index]), min(len(set(rows[index]) - {""}), width))
    )
    return index, index + 1 + (index + 1 < first_data_index and is_units_row(rows[index + 1]))


def recover_query_rows(
    rows: list[Row], header: int | None, start: int, has_header: bool | None, training_preamble: list[Row]
) -> tuple[int | None, int]:
    """Correct `header` and `start`, the result of `detect_header`, so that no query row that can be data is skipped.

    `training_preamble` is the rows above the training table's data.
    """
    width = find_modal_width(rows)
    numeric_columns = _find_numeric_columns([row for row in rows[start:] if len(row) == width])
    training_names = {normalize_column_name(cell) for row in training_preamble for cell in row if cell}

    def can_be_data(row: Row) -> bool:
        if len(row) != width or row in training_preamble or set(row) == {"", "-"}:  # the last is a row of units
            return False
        return all(is_number(row[column]) or is_missing(row[column]) for column in numeric_columns)

    if header is not None and has_header is None and can_be_data(rows[header]):
        names = [cell for cell in rows[header] if cell]
        words = [name for name in names if not is_number(name)]
        if training_names.isdisjoint(map(normalize_column_name, words)) and not training_names.issuperset(names):
            header = None
    first_index = 0 if header is None else header + 1
    return header, next((index for index in range(first_index, start) if can_be_data(rows[index])), start)


def _find_numeric_columns(rows: list[Row]) -> set[int]:
    """Return the indices of the columns in which at least half of the non-missing cells are numbers."""
    columns = ([cell for cell in cells if not is_missing(cell)] for cells in zip(*rows, strict=True))
    return {index for index, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) >= len(cells) > 0}


def _recurs_below(rows: list[Row], index: int, column: int) -> bool:
    """Return whether the cell `rows[index][column]` occurs again in a later row of its column."""
    return any(row[column : column + 1] == [rows[index][column]] for row in rows[index + 1 :])


def _is_numeric_header(rows: list[Row], index: int, numeric_columns: set[int]) -> bool:
    """Return whether `rows[index]` is a header despite its numbers: 0,1,2,3 or 400,410,420,kind or x,y,2024."""
    row = rows[index]
    integers = [int(cell) for cell in row if cell.isascii() and cell.isdigit() and len(cell) < 10]
    word_columns = [column for column, cell in enumerate(row) if not is_number(cell) and not is_missing(cell)]
    if any(_recurs_below(rows, index, column) for column in word_columns):
        return False
    if 2 * len(numeric_columns.intersection(word_columns)) > len(numeric_columns):
        return True
    steps = {after - before for before, after in pairwise(integers)}
    is_progression = (
        len(integers) >= 3 and len(steps) == 1 and min(steps) > 0 and len(integers) == sum(map(is_number, row))
    )
    # Data can be 1,2,3 too, so a short progression must also differ from the body, by a word or by fractions below.
    has_fractions = any("." in cell or "," in cell for other in rows[index + 1 :] for cell in other if is_number(cell))
    differs_from_body = bool(numeric_columns.intersection(word_columns)) or (
        has_fractions and (integers[:1] == [0] or bool(word_columns))
    )
    return is_progression and (differs_from_body or len(integers) >= _MIN_HEADER_SEQUENCE_LENGTH)
