"""One column of a table, as text or as numbers with a detected decimal mark and unit."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from synth.learn.datasets.categorical import Categorical, normalize_text
from synth.learn.datasets.tables import number_parsing
from synth.learn.datasets.tables.parser import CELL_DELIMITER, RawTable
from synth.runtime.errors import InputError, format_argument
from synth.runtime.types import Float64Array

MAX_SAMPLE_ROWS = 1000  # rows from which a column's type is inferred
MAX_CATEGORIES = 100  # each becomes a feature

_CLEAR_DECIMAL_MARK = re.compile(r"[.,](?:(?<=\D0.)|(?!\d{3}(?!\d)))")  # as in 0.750 or 1.25, but not 1.250


class DecimalMarks(NamedTuple):
    """The evidence for a file's decimal mark."""

    explicit: str | None  # from the `decimal` option
    detected: set[str]  # implied by the first rows of the numeric columns
    training: set[str]  # for a query, those detected in the training table

    @property
    def file_mark(self) -> str | None:
        """The decimal mark of the file as a whole, if it has one."""
        return self.explicit or (min(self.detected) if len(self.detected) == 1 else None)


@dataclass(eq=False, repr=False)
class Column:
    """The column `index` of `raw`, parsed on demand and cached."""

    raw: RawTable
    index: int
    name: str  # the 1-based number if the column has no name
    marks: DecimalMarks
    has_numeric_head: bool  # whether the first rows have numbers and no other text
    training_column: Column | None = None  # for a query, the matching column of the training table
    parse_error_hint: str = f"; correct it, or name the columns to use with {format_argument('features')}"

    @property
    def is_named(self) -> bool:
        return bool(self.raw.column_names[self.index])

    @cached_property
    def stored_text(self) -> Categorical:
        """The cells without a workbook's number formats, which round."""
        return Categorical.from_values(self.raw.get_column(self.index)).rename_categories(normalize_text)

    @cached_property
    def text(self) -> Categorical:
        """The cells as displayed."""
        if not (displayed_text := self.raw.displayed_text.get(self.index)):
            return self.stored_text
        stored_cells = zip(self.raw.row_numbers.tolist(), self.stored_text.to_array().tolist(), strict=True)
        cells = [displayed_text.get(row_number, cell) for row_number, cell in stored_cells]
        return Categorical.from_values(cells).rename_categories(normalize_text)

    @cached_property
    def _unitless_text(self) -> Categorical:
        """`stored_text` without the unit that all its cells share, if there is one."""
        return Categorical(number_parsing.strip_common_unit(self.stored_text.categories), self.stored_text.codes)

    @property
    def is_plain_numeric(self) -> bool:
        """Whether every cell is an unformatted number or missing, which avoids the slower text path."""
        return self._plain_numbers is not None

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the non-missing values in a sample of the rows are numbers."""
        if self.is_plain_numeric:
            return True
        values, codes = self.stored_text
        number_flags = {
            code: number_parsing.is_number(*number_parsing.strip_common_unit([values[code]]))
            for code in np.unique(sample_rows(codes)).tolist()
            if not number_parsing.is_missing(values[code])
        }
        sample = [number_flags[code] for code in sample_rows(codes).tolist() if code in number_flags]
        return 2 * sum(sample) >= len(sample) > 0

    @cached_property
    def is_empty(self) -> bool:
        """Whether every cell is "" or "?"."""
        return not self.is_numeric and all(value in ("", "?") for value in self.text.categories)

    @cached_property
    def missing_mask(self) -> NDArray[np.bool_]:
        """The rows that are empty or have a missing-value token."""
        if self._plain_numbers is not None:
            return np.isnan(self._plain_numbers)
        return self.text.map_rows(number_parsing.is_missing)

    @cached_property
    def is_mostly_missing(self) -> bool:
        """Whether most rows have no value. In a text column, a token such as `none` counts as a value."""
        missing_mask = self.missing_mask if self.is_numeric else self.text.map_rows(lambda value: not value)
        return bool(2 * np.count_nonzero(missing_mask) > len(missing_mask))

    @cached_property
    def numbers(self) -> Float64Array:
        """The cells as float64, with NaN where missing. Other text or a second unit is an error."""
        if not self.is_plain_numeric or self.index in self.raw.displayed_text:
            self.check_unit(self.text.map_rows(number_parsing.find_unit), self.unit, "other rows")
        return self._unchecked_numbers

    @property
    def present_numbers(self) -> Float64Array:
        """`numbers` without the missing ones."""
        return self.numbers[~np.isnan(self.numbers)]

    @property
    def has_fractions(self) -> bool:
        """Whether any number is not an integer."""
        return bool((self.numbers > np.floor(self.numbers)).any())

    @cached_property
    def unit(self) -> str:
        """The unit in the row of units, or else the first one in the cells, or ""."""
        rows = self.raw.preamble
        has_units_row = self.raw.has_header and self.raw.column_names in rows[:-1] and self.index < len(rows[-1])
        # Below a heading of %, 40 is read as 40, like any number with no unit.
        unit = number_parsing.find_unit("1" + rows[-1][self.index].strip("()[]%")) if has_units_row else ""
        if self.is_plain_numeric and self.index not in self.raw.displayed_text:
            return unit
        return unit or next(filter(None, map(number_parsing.find_unit, self.text.categories)), "")

    def check_unit(self, units: NDArray[np.str_], expected_unit: str, source: str) -> None:
        """Raise for the first cell whose entry in `units` conflicts with `expected_unit`, the unit of `source`."""
        conflicts = (units != expected_unit) & (units != "")
        if expected_unit == "%":  # 0.4 is 40%, but 40 may be 40% or 4000%
            conflicts = conflicts | (units == "") & (np.abs(self._unchecked_numbers) > 1)
        if expected_unit and conflicts.any():
            cause = f"{self.text.to_array()[conflicts.argmax()]!r} is not in {expected_unit}, the unit of {source}"
            self.raise_cell_error(conflicts, f"{cause}; convert the values to one unit")

    @cached_property
    def _plain_numbers(self) -> Float64Array | None:
        """The numbers if all cells are missing or finite numbers with no unit or thousands separator, else None."""
        text, mark = self.raw.columns[self.index], self.marks.file_mark or (None if self.marks.detected else ".")
        # Python parses 1_0 as 10, and a point that is not the decimal mark may be a thousands separator.
        if not self.has_numeric_head or "_" in text or (mark != "." and "." in text):
            return None
        is_uniform = text.count(mark or ".") in (0, len(self.raw.row_numbers))
        if self.marks.explicit or is_uniform or _CLEAR_DECIMAL_MARK.search(text):
            with suppress(ValueError):
                values = np.concatenate([_parse_floats(chunk, mark) for chunk in self.raw.iter_chunks(self.index)])
                return None if np.isinf(values).any() else values
        return None

    @cached_property
    def _unchecked_numbers(self) -> Float64Array:
        """`numbers`, without the check for a second unit."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        values, codes = self._unitless_text
        mark = self._resolve_decimal_mark()
        parsed = [_parse_cell(cell, mark) for cell in values]
        if None in parsed:
            code = parsed.index(None)
            self.raise_cell_error(codes == code, f"{values[code][:40]!r} is not a number{self.parse_error_hint}")
        return np.array(parsed)[codes]

    def _resolve_decimal_mark(self) -> str:
        """Return the decimal mark, from the values, the option, the training table or the file; or raise."""
        values, marks = self._unitless_text.categories, self.marks
        ambiguous = next(filter(number_parsing.is_ambiguous_number, values), None)
        if ambiguous is None:
            return marks.explicit or "."
        # The `decimal` option applies to both files, so evidence in the column overrides it.
        if len(column_marks := number_parsing.detect_decimal_marks(values)) == 1:
            return column_marks.pop()
        if marks.explicit:
            return marks.explicit
        punctuation = "." if "." in ambiguous else ","
        if not column_marks and not marks.detected and self.training_column:
            training_values = self.training_column._unitless_text.categories
            if any(punctuation in value for value in filter(number_parsing.is_ambiguous_number, training_values)):
                return self.training_column._resolve_decimal_mark()
        separator_mark = "." if punctuation == "." else {",": ".", ";": ","}.get(self.raw.separator)
        if not column_marks and (mark := marks.file_mark if marks.detected else separator_mark):
            # Beside 980, 1.250 may be 1250. If other columns have fractions, 1.125 beside 2 is one too.
            integers = {value for value in values if mark not in value and not number_parsing.is_missing(value)}
            is_shortest_form = all(len(value) < 3 if value in integers else value[-1:] != "0" for value in values)
            is_fraction = not integers or (marks.detected and is_shortest_form) or marks.training == {mark}
            if is_fraction or mark != punctuation:
                return mark
        self._raise_ambiguity_error(self._unitless_text.map_rows(number_parsing.is_ambiguous_number))

    def check_decimal_ambiguity(self, row_mask: NDArray[np.bool_]) -> None:
        """Raise if a row in `row_mask` has a number such as 1.250 and the file's decimal mark is undetermined."""
        if self.marks.explicit or self.marks.detected or not row_mask.any():
            return
        error_mask = row_mask & self._unitless_text.map_rows(number_parsing.is_ambiguous_number)
        if self.raw.separator == ",":  # a quoted "1,250" has a thousands separator
            error_mask &= self.numbers < 1000
        if error_mask.any():
            self._raise_ambiguity_error(error_mask)

    def _raise_ambiguity_error(self, error_mask: NDArray[np.bool_]) -> NoReturn:
        """Raise `InputError` with the value of the first cell in `error_mask` under each decimal mark."""
        cell = self._unitless_text.to_array()[error_mask.argmax()]
        interpretations = " or ".join(f"{number_parsing.parse_number(cell, mark):g}" for mark in ".,")
        options = " or ".join(format_argument("decimal", name) for name in number_parsing.DECIMAL_MARKS)
        self.raise_cell_error(error_mask, f"{cell!r} may be {interpretations}; specify {options}")

    def raise_cell_error(self, error_mask: NDArray[np.bool_], cause: str) -> NoReturn:
        """Raise `InputError` for the first cell in `error_mask`."""
        name = repr(self.name) if self.is_named else self.name
        raise InputError(f"{self.raw.path}, row {self.raw.row_numbers[error_mask.argmax()]}, column {name}: {cause}")


def sample_rows[Values: (list[str], NDArray[Any])](values: Values) -> Values:
    """Return up to `MAX_SAMPLE_ROWS` evenly spaced `values`."""
    return values[:: len(values) // MAX_SAMPLE_ROWS + 1]


def _parse_cell(cell: str, mark: str) -> float | None:
    """Parse `cell` with the decimal `mark`, or else with the other mark, as for 1,5 among 2.5 and 3.5.

    Returns NaN for a missing cell and None for other text.
    """
    if (number := number_parsing.parse_number(cell, mark)) is not None:
        return number
    return np.nan if number_parsing.is_missing(cell) else number_parsing.parse_number(cell, "," if mark == "." else ".")


def _parse_floats(cells: str, mark: str | None) -> Float64Array:
    """Parse delimited `cells`. Raise `ValueError` for a cell that is neither missing nor an unformatted number."""
    cells = cells.replace(",", ".") if mark == "," else cells
    if cells.strip():
        with suppress(ValueError):
            return np.loadtxt([cells], delimiter=CELL_DELIMITER, comments=None, ndmin=1)
    return np.array(list(map(_parse_float_or_nan, cells.split(CELL_DELIMITER))))


def _parse_float_or_nan(cell: str) -> float:
    return np.nan if not cell[-1:].isdigit() and number_parsing.is_missing(cell.strip()) else float(cell)
