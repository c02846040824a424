"""A table of columns, and their lookup by name or number."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.file_contents import Format
from synth.learn.datasets.tables import number_parsing
from synth.learn.datasets.tables.column import Column, DecimalMarks
from synth.learn.datasets.tables.normalization import normalize_column_name
from synth.learn.datasets.tables.parser import RawTable, parse_table
from synth.learn.formatting import format_list
from synth.runtime.errors import InputError, format_argument

# The size of the sample of first rows from which the decimal mark is detected.
_MAX_HEAD_CELLS = 4000
_HEAD_ROW_RANGE = (12, 100)


class Table:
    """The columns of `raw`.

    `explicit_mark` is the decimal mark from the `decimal` option. For a query, `training_marks` are the decimal marks
    detected in the training table.
    """

    def __init__(self, raw: RawTable, explicit_mark: str | None, training_marks: set[str]) -> None:
        self.raw, self.path, self.has_header = raw, raw.path, raw.has_header
        head_row_count = int(np.clip(_MAX_HEAD_CELLS // len(raw.columns), *_HEAD_ROW_RANGE))
        heads = [
            {cell for cell in raw.get_first_cells(index, head_row_count) if not number_parsing.is_missing(cell)}
            for index in range(len(raw.columns))
        ]
        numeric_heads = [cells if all(map(number_parsing.is_number, cells)) else set() for cells in heads]
        detected_marks = number_parsing.detect_decimal_marks(set().union(*numeric_heads))
        self.marks = DecimalMarks(explicit_mark, detected_marks, training_marks)
        self.column_names = [name or str(number) for number, name in enumerate(raw.column_names, 1)]
        self.columns = [
            Column(raw, index, name, self.marks, bool(numeric_heads[index]))
            for index, name in enumerate(self.column_names)
        ]
        self._columns_by_name: dict[str, list[Column]] = {}
        for column in self.columns:
            self._columns_by_name.setdefault(normalize_column_name(column.name), []).append(column)

    @classmethod
    def from_bytes(cls, path: Path, data: bytes, table_format: Format, train: Table | None = None) -> Table:
        """Read a training table or, given `train`, a query for it."""
        raw = parse_table(path, data, table_format, train.raw.preamble if train else None)
        explicit_mark = number_parsing.DECIMAL_MARKS.get(table_format.decimal or "")
        return cls(raw, explicit_mark, train.marks.detected if train else set())

    def __len__(self) -> int:
        return len(self.raw.row_numbers)

    @property
    def used_columns(self) -> list[Column]:
        """The columns that have a name or a value, as opposed to margins and spacing."""
        return [column for column in self.columns if column.is_named or not column.is_empty]

    def select_rows(self, row_mask: NDArray[np.bool_]) -> Table:
        """Return the rows in `row_mask`, which must select at least one. The list of warnings is shared."""
        return Table(self.raw.select_rows(row_mask), self.marks.explicit, self.marks.training)

    def get_columns_by_name(self, name: str) -> list[Column]:
        """Return all columns whose name is `name`, ignoring case and spacing."""
        return self._columns_by_name.get(normalize_column_name(name), [])

    def find_column(self, name: str) -> Column:
        """Return the column whose name or 1-based number is `name`, preferring the exact spelling.

        Raises `InputError` if there is none, or if the name is ambiguous.
        """
        if columns := self.get_columns_by_name(name):
            first, *others = [column for column in columns if column.name == name] or columns
            if others:
                numbers = f"{first.index + 1} and {others[0].index + 1}"
                raise InputError(f"{self.path}: columns {numbers} are both named {name!r}")
            return first
        if name.strip().isdecimal() and 1 <= int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        if not self.has_header:
            hint = f"specify a number from 1 to {len(self.columns)}, or {format_argument('header', True)} if it has one"
            raise InputError(f"{self.path} has no header, so no column {name!r}; {hint}")
        names = format_list(self.column_names)
        raise InputError(f"{self.path} has no column {name!r}; it has {names}. {' '.join(self.raw.warnings)}".strip())

    def find_columns(self, names: Sequence[str]) -> list[Column]:
        """Return the distinct columns for `names`, each of which is one column's name or a comma-separated list."""
        parts = [part for name in names for part in ([name] if self.get_columns_by_name(name) else name.split(","))]
        return list(dict.fromkeys(self.find_column(part) for part in parts if part.strip()))
