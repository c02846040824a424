"""Parsing of locale-formatted numbers: 1234.5, 1.234,5, 1 234,5, $1,234.50, 12%, (3)."""

import math
import re
import unicodedata
from collections.abc import Iterable
from itertools import filterfalse

DECIMAL_MARKS = {"point": ".", "comma": ","}

_MISSING_TOKENS = frozenset({"", "-", "--", ".", "?", "na", "n/a", "nan", "null", "none"})
_FORMATTED_NUMBER_PATTERN = re.compile(
    r"(?P<before>[-+(]?) ?[$€£¥₹]? ?(?P<sign>[-+]?)(?P<bare>[\d.,].*?) ?(?P<unit>[$€£¥₹%]?)(?P<after>[-)]?)"
)
_CURRENCY = r"R\$|US\$|CHF|Fr\.|EUR|USD|GBP|SEK|NOK|DKK|PLN|CZK|HUF|JPY|CNY|INR|CAD|AUD|kr\.?|zł|Kč|Ft|lei|[₽₺₩₪฿元円]"
_MEASURE = r"[kcmnµ]?[mgls][23²³]?|mL|L|in|ft|lbs?|oz|h|min|°[CF]?|km/h|mph"
_UNIT_PATTERN = re.compile(rf"^[-(]?({_CURRENCY}) ?(?=[-\d])|(?<=\d) ?({_CURRENCY}|{_MEASURE})$")
_NON_UNIT_SUFFIXES = "st|nd|rd|th|am|pm|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_QUANTITY_PATTERN = re.compile(
    rf"[-+]?\d[\d., ]*(?!(?:{_NON_UNIT_SUFFIXES})$)([^\W\d_]{{1,5}}(?:/[a-z]+)?)", re.IGNORECASE
)
_MAX_UNIT_COUNT = 6  # more suffixes are codes, as in the postcode 1234 AB
_SYMBOL_PATTERN = re.compile("[$€£¥₹%]")
_CURRENCY_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "円": "¥", "kr.": "kr"}
# The minus sign, and Arabic's decimal and thousands marks.
_ASCII_TRANSLATION = str.maketrans("\u2212\u066b\u066c", "-. ")
_THREE_DIGIT_GROUP_PATTERN = re.compile(r"[.,]\d{3}(?!\d)")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


def _compile_number_pattern(mark: str, separators: str) -> re.Pattern[str]:
    """Compile the pattern of a unitless number with the decimal `mark` and the thousands `separators`."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{separators}]\d\d)*(?:[{separators}]\d{{3}})+"  # India groups by twos
    return re.compile(rf"[-+]?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ", '\u2019"), ",": _compile_number_pattern(",", ". '\u2019")}
_FLOAT_TRANSLATIONS = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}


def parse_number(cell: str, mark: str) -> float | None:
    """Parse `cell` with the decimal mark `mark`. Return None unless it is a finite number."""
    scale = 1.0
    if not _NUMBER_PATTERNS[mark].fullmatch(cell):
        parts = _FORMATTED_NUMBER_PATTERN.fullmatch(
            unicodedata.normalize("NFKC", cell).translate(_ASCII_TRANSLATION).strip()
        )
        sign = _SIGNS.get("".join(parts.group("before", "sign", "after"))) if parts else None
        if not parts or not sign or not _NUMBER_PATTERNS[mark].fullmatch(parts["bare"]):
            return None
        cell, scale = parts["bare"], sign * (100 if parts["unit"] == "%" else 1)
    number = float(cell.translate(_FLOAT_TRANSLATIONS[mark])) / scale
    return number if math.isfinite(number) else None


def is_number(cell: str) -> bool:
    """Return whether `cell` is a finite number under either decimal mark."""
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def strip_common_unit(cells: list[str]) -> list[str]:
    """Remove the unit, such as cm or kr, if all non-missing cells have the same one; else return `cells`."""
    common_unit = ""
    for cell in filterfalse(is_missing, cells):
        unit = (match := _UNIT_PATTERN.search(cell)) and (match[1] or match[2])
        if not unit or common_unit not in ("", unit):
            return cells
        common_unit = unit
    return [cell if is_missing(cell) else cell.replace(common_unit, "").strip() for cell in cells]


def find_unit(cell: str) -> str:
    """Return the cell's unit, currency or percent sign, or "" if it has none."""
    if match := _UNIT_PATTERN.search(cell):
        return _CURRENCY_SYMBOLS.get(unit := match[1] or match[2], unit)
    return "".join(_SYMBOL_PATTERN.findall(unicodedata.normalize("NFKC", cell)))


def find_unit_suffixes(cells: list[str]) -> list[str]:
    """Return each cell's suffix if all are numbers with a few alphabetic units, else []. 1a and 2nd are codes."""
    suffixes = []
    for cell in cells:
        if not (match := _QUANTITY_PATTERN.fullmatch(cell)) and not is_missing(cell):
            return []
        suffixes.append(match[1] if match else "")
    has_unit = any(len(suffix) > 1 or (suffix and "." in cell) for suffix, cell in zip(suffixes, cells, strict=True))
    return suffixes if has_unit and len(set(suffixes) - {""}) <= _MAX_UNIT_COUNT else []


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty, a missing-value token, or a spreadsheet error such as #DIV/0!."""
    return cell.lower() in _MISSING_TOKENS or (cell.startswith("#") and cell.endswith(("!", "?", "N/A")))


def is_ambiguous_number(cell: str) -> bool:
    """Return whether the value of `cell` depends on the decimal mark, as that of 1,234 does."""
    return (
        bool(_THREE_DIGIT_GROUP_PATTERN.search(cell))
        and len({parse_number(cell, "."), parse_number(cell, ",")} - {None}) == 2
    )


def detect_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that `cells` imply: 1,5 implies the comma, while 12 and 1,234 imply none."""
    valid_marks = ([mark for mark in ".," if parse_number(cell, mark) is not None] for cell in cells)
    return {marks[0] for marks in valid_marks if len(marks) == 1}
