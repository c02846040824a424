"""Rendering of a cell value under a spreadsheet number format (ECMA-376, part 1, 18.8.31)."""

import re
from datetime import date, time
from decimal import ROUND_HALF_UP, Decimal, localcontext

# A quoted, escaped or currency literal is group 1, 2 or 3. Colors, conditions and padding are not displayed.
_LITERAL = r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|\[[^]]*\]|[_*].'
_NUMBER_TOKEN = re.compile(rf"{_LITERAL}|(?P<integer>[#0?][#0?,]*)(?:\.(?P<fraction>[#0?]+))?")
_DATE_TOKEN = re.compile(rf"{_LITERAL}|(?P<field>am/pm|y+|m+|d+|h+|s+)", re.IGNORECASE)
_STRFTIME_CODES = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "am/pm": "%p"}
_STRFTIME_CODES |= {"dd": "%d", "ddd": "%a", "dddd": "%A", "hh": "%H", "ss": "%S"}


def format_value(value: object, number_format: str) -> str | None:
    """Return the displayed text, or None for a duration, a fraction, an exponent or any other unsupported format."""
    sections = number_format.split(";")
    if isinstance(value, date | time):
        return _format_date(value, sections[0])
    if not isinstance(value, int | float):
        return None
    if value < 0 and len(sections) > 1:  # the second section has its own sign
        return _format_number(-value, sections[1])
    text = _format_number(abs(value), sections[0])
    return text and "-" * (value < 0) + text


def _format_number(value: float, section: str) -> str | None:
    """Render a non-negative `value` under one format `section`. Return None unless that has one digit pattern."""
    numbers = [token for token in _NUMBER_TOKEN.finditer(section) if token["integer"]]
    if len(numbers) != 1:
        return None
    integer, fraction = numbers[0]["integer"], numbers[0]["fraction"] or ""
    scaled = Decimal(repr(value)).scaleb(2 * re.sub(_LITERAL, "", section).count("%"))
    with localcontext(rounding=ROUND_HALF_UP):
        digits, _, decimals = format(scaled, f"{',' * (',' in integer)}.{len(fraction)}f").partition(".")
    decimals = decimals.rstrip("0").ljust(fraction.count("0"), "0")
    number = digits.zfill(integer.count("0")) + (decimals and f".{decimals}")
    return _NUMBER_TOKEN.sub(lambda token: number if token["integer"] else token.expand(r"\1\2\3"), section).strip()


def _format_date(value: date | time, section: str) -> str:
    """Render `value` under one format `section`, such as `dd/mm/yyyy hh:mm`."""

    def format_token(token: re.Match[str]) -> str:
        if not (field := (token["field"] or "").lower()):
            return token.expand(r"\1\2\3")
        code = _STRFTIME_CODES.get(field.ljust(2, field[0]), "%Y")
        if code == "%m" and ":" in section[max(token.start() - 1, 0) : token.end() + 1]:
            code = "%M"
        text = value.strftime("%I" if code == "%H" and "am/pm" in section.lower() else code)
        return text.removeprefix("0") if len(field) == 1 else text

    return _DATE_TOKEN.sub(format_token, section)
