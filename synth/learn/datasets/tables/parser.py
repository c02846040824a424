"""Parsing of CSV, TSV, whitespace-separated text and workbooks into named text columns."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets import file_contents
from synth.learn.datasets.categorical import normalize_text
from synth.learn.datasets.tables import sniffer, workbooks
from synth.learn.datasets.tables.sniffer import WHITESPACE_SEPARATOR, Row
from synth.learn.formatting import format_count
from synth.runtime.errors import InputError, format_argument
from synth.runtime.types import IndexArray

MAX_COLUMNS = 100_000
CELL_DELIMITER = "\0"  # separates the cells of a column; `file_contents` removes it from the text

_HEAD_LINE_RANGE = (12, 100)  # minimum and maximum number of lines for layout detection
_MAX_HEAD_CHARS = 20_000
_CELLS_PER_BATCH = 2**13  # a batch fits in the cache
_MIN_BATCH_ROWS = 32
_MIN_CHUNK_CHARS = 2**16
_CONTENT_PATTERN = re.compile(r"[^\s,;]")


@dataclass(frozen=True)
class RawTable:
    """The unparsed cells of a table. Each column is one delimited string, a tenth of the size of a list."""

    path: Path
    separator: str
    has_header: bool
    column_names: list[str]  # "" where a column has none
    columns: list[str]
    row_numbers: IndexArray  # as a spreadsheet shows them
    displayed_text: workbooks.DisplayedText
    preamble: list[Row]  # the header and all other rows above the data
    warnings: list[str]  # everything that was skipped or assumed

    def warn(self, message: str) -> None:
        """Append `message` to `warnings`, prefixed with the file name."""
        self.warnings.append(f"{self.path.name}: {message}")

    def format_row_numbers(self, row_mask: NDArray[np.bool_]) -> str:
        """Format the count and first row numbers of `row_mask`, as in "2 rows (5, 341)"."""
        numbers = self.row_numbers[row_mask]
        preview = ", ".join(map(str, numbers[:3])) + ", ..." * (len(numbers) > 3)
        return f"{format_count(len(numbers), 'row')} ({preview})"

    def get_column(self, index: int) -> list[str]:
        return self.columns[index].split(CELL_DELIMITER)

    def iter_chunks(self, index: int) -> Iterator[str]:
        """Yield a column's string in chunks of complete cells that fit in the cache."""
        text, start = self.columns[index], 0
        while (stop := text.find(CELL_DELIMITER, start + _MIN_CHUNK_CHARS)) >= 0:
            yield text[start:stop]
            start = stop + 1
        yield text[start:]

    def get_first_cells(self, index: int, count: int) -> list[str]:
        """Return the first `count` cells of column `index`, with `normalize_text` applied."""
        return [normalize_text(cell) for cell in self.columns[index].split(CELL_DELIMITER, count)[:count]]

    def get_last_cells(self, index: int, count: int) -> list[str]:
        """Return the last `count` cells of column `index`, with `normalize_text` applied."""
        return [normalize_text(cell) for cell in self.columns[index].rsplit(CELL_DELIMITER, count)[-count:]]

    def select_rows(self, row_mask: NDArray[np.bool_]) -> RawTable:
        """Return the rows in `row_mask`, which must select at least one."""
        flags = row_mask.tolist()
        columns = [CELL_DELIMITER.join(compress(self.get_column(index), flags)) for index in range(len(self.columns))]
        return replace(self, columns=columns, row_numbers=self.row_numbers[row_mask])


class _TableLayout(NamedTuple):
    """The header and the position of the data, as detected from the first rows."""

    has_header: bool
    names: list[str]
    first_row: int  # the 1-based row number of the first data row
    min_width: int  # a row may end before the last columns if those are mostly empty
    preamble: list[Row]


def parse_table(
    path: Path, data: bytes, table_format: file_contents.Format, training_preamble: list[Row] | None
) -> RawTable:
    """Detect the separator and the header, and read the data rows.

    For a query, `training_preamble` is the training table's `preamble`.
    """
    warnings: list[str] = []
    if data.startswith(workbooks.MAGIC_NUMBERS):
        text, displayed_text = workbooks.read_sheet(path, data, table_format.sheet, warnings)
        reader = _RowReader(path, text, "\t")
    else:
        text, displayed_text = file_contents.transcode_to_utf8(path, data, table_format.encoding, warnings), {}
        reader = _RowReader(path, text, None)
    layout = _detect_layout(reader, table_format.header, warnings, training_preamble)
    width, number_batches = len(layout.names), []
    chunks: list[list[str]] = []
    for batch_numbers, rows in reader.iter_batches(max(_CELLS_PER_BATCH // width, _MIN_BATCH_ROWS), layout.first_row):
        if set(map(len, rows)) != {width}:
            rows = [_pad_row(path, layout, *entry) for entry in zip(batch_numbers, rows, strict=True)]
        number_batches.append(batch_numbers)
        chunks.append(list(map(CELL_DELIMITER.join, zip(*rows, strict=True))))
    columns = list(map(CELL_DELIMITER.join, zip(*chunks, strict=True)))
    row_numbers = np.concatenate(number_batches)
    return RawTable(
        path,
        reader.separator,
        layout.has_header,
        layout.names,
        columns,
        row_numbers,
        displayed_text,
        layout.preamble,
        warnings,
    )


class _RowReader:
    """Reader of the rows of delimited UTF-8 text."""

    def __init__(self, path: Path, text: bytes, separator: str | None) -> None:
        """A `sep=` first line overrides `separator`. If there is neither, the separator is detected."""
        self.path, self._text, self._hint_line_count = path, text, 0
        first_lines = self.read_head_lines()
        if max(line.count(mark) for line in first_lines for mark in ",;\t| ") > MAX_COLUMNS:
            raise InputError(f"{path} exceeds the limit of {MAX_COLUMNS:,} columns")
        if hint := re.fullmatch(r'"?sep=([,;|\t])"?\s*', first_lines[0], re.I):  # Excel's separator hint
            self._hint_line_count, separator = 1, hint[1]
        try:
            self.separator = separator or sniffer.detect_separator(first_lines)
        except csv.Error as error:
            raise InputError(f"{path} is not a table: {error}") from error

    def _iter_lines(self) -> Iterator[str]:
        """Iterate over the decoded lines, after the `sep=` line if there is one."""
        return islice(io.TextIOWrapper(io.BytesIO(self._text), "utf-8"), self._hint_line_count, None)

    def read_head_lines(self) -> list[str]:
        """Return the first lines, for layout detection."""
        lines, row_count, char_count = [], 0, 0
        for line in self._iter_lines():
            lines.append(line)
            row_count, char_count = row_count + bool(_CONTENT_PATTERN.search(line)), char_count + len(line)
            if row_count == _HEAD_LINE_RANGE[1] or (row_count >= _HEAD_LINE_RANGE[0] and char_count > _MAX_HEAD_CHARS):
                break
        if not row_count:
            raise InputError(f"{self.path} is empty")
        return lines

    def iter_batches(self, size: int, first_row: int = 0) -> Iterator[tuple[IndexArray, list[Row]]]:
        """Yield (row numbers, rows) for batches of up to `size` non-empty rows, starting at `first_row`."""
        lines, raw_lines = tee(self._iter_lines())
        reader: Any = sniffer.split_rows(lines, self.separator)
        row_number = 1 + self._hint_line_count
        while True:
            rows: list[Row] = []
            lines_before = reader.line_num
            try:
                rows.extend(islice(reader, size))
            except csv.Error as error:
                raise self._make_quote_error(row_number + len(rows)) from error
            if not rows:
                return
            if len(batch_lines := list(islice(raw_lines, reader.line_num - lines_before))) > len(rows):
                self._check_quotes(batch_lines, row_number)
            row_numbers = np.arange(row_number, row_number + len(rows))
            row_number += len(rows)
            if row_numbers[0] < first_row or not all(map(str.strip, map("".join, rows))):
                row_mask = (row_numbers >= first_row) & [bool("".join(row).strip()) for row in rows]
                row_numbers, rows = row_numbers[row_mask], list(compress(rows, row_mask))
            if rows:
                yield row_numbers, rows

    def _check_quotes(self, lines: Sequence[str], first_row_number: int) -> None:
        """Parse multi-line rows strictly, because an unclosed quote would consume the rows below it."""
        reader: Any = sniffer.split_rows(lines, self.separator)
        start = 0
        for row_number, _ in enumerate(reader, first_row_number):
            if reader.line_num > start + 1:
                try:
                    list(sniffer.split_rows(lines[start : reader.line_num], self.separator, strict=True))
                except csv.Error as error:
                    raise self._make_quote_error(row_number) from error
            start = reader.line_num

    def _make_quote_error(self, row_number: int) -> InputError:
        return InputError(f"{self.path}, row {row_number}: unclosed quote")


def _detect_layout(
    reader: _RowReader, has_header: bool | None, warnings: list[str], training_preamble: list[Row] | None
) -> _TableLayout:
    """Detect the header, the column names and the first data row. Append what is skipped or assumed to `warnings`."""
    path, separator = reader.path, reader.separator
    batch = next(reader.iter_batches(len(reader.read_head_lines())), ((), ()))
    normalized = {row_number: [normalize_text(cell) for cell in row] for row_number, row in zip(*batch, strict=True)}
    row_numbers = [row_number for row_number, row in normalized.items() if any(row)]
    rows = [normalized[row_number] for row_number in row_numbers]
    if not rows:
        raise InputError(f"{path} is empty")
    header, start = sniffer.detect_header(rows, separator, has_header)
    if training_preamble is not None:
        header, start = sniffer.recover_query_rows(rows, header, start, has_header, training_preamble)
    if start >= len(rows):
        raise InputError(f"{path} has a header but no rows of data")
    if skipped := [index for index in range(start) if index != header]:
        skipped_numbers = ", ".join(str(row_numbers[index]) for index in skipped)
        text = " ".join(rows[skipped[0]]).strip()
        warnings.append(f"{path.name}: skipped row {skipped_numbers} above the data ({text[:40]!r}).")
    if header is None and has_header is None:
        warnings.append(
            f"{path.name}: found no header; if row {row_numbers[start]} is one, specify "
            f"{format_argument('header', True)}."
        )
    body = rows[start:]
    width = sniffer.find_modal_width(body)
    names = [""] * width if header is None else rows[header]
    if separator in (WHITESPACE_SEPARATOR, "\t") and len(names) == width + 1 and names[0] == "#":
        names = names[1:]  # NumPy writes the header as a comment
    elif separator == WHITESPACE_SEPARATOR and len(names) == width - 1:
        names = ["", *names]  # R omits the header of its row names
    dense_columns = [
        index for index in range(len(names)) if 2 * sum(any(row[index : index + 1]) for row in body) >= len(body)
    ]
    return _TableLayout(header is not None, names, row_numbers[start], max(dense_columns, default=-1) + 1, rows[:start])


def _pad_row(path: Path, layout: _TableLayout, row_number: int, row: Row) -> Row:
    """Pad or trim `row` to the table's width. Raise if it omits a dense column or has extra content."""
    width = len(layout.names)
    is_too_short = len(row) < layout.min_width and not any(map(sniffer.SUMMARY_PATTERN.match, row))
    if is_too_short or "".join(row[width:]).strip():
        subject = "the header has" if layout.has_header else "most rows have"
        hint = "; quote cells that contain the separator" if len(row) > width else ""
        raise InputError(f"{path}, row {row_number}: {subject} {width} cells, this row {len(row)}{hint}")
    return (row + [""] * width)[:width]
