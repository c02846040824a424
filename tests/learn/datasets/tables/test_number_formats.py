"""Rendering of spreadsheet number formats."""

from datetime import datetime, timedelta

import pytest

from synth.learn.datasets.tables.number_formats import format_value

TIMESTAMP = datetime(2024, 1, 5, 14, 7, 9)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (7, "000", "007"),
        (2.5, "0", "3"),
        (1.1, "0.0##", "1.1"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
        (0.075, "0.0%", "7.5%"),
        (5, '0" mg/100 ml"', "5 mg/100 ml"),
        (5, '0"%"', "5%"),
        (2, "[$¥-411]#,##0", "¥2"),
        (3, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$3.00"),
        (TIMESTAMP, "d/m/yy", "5/1/24"),
        (TIMESTAMP, "[$-409]mmmm\\ yyyy;@", "January 2024"),
        (TIMESTAMP, "yyyy-mm-dd hh:mm:ss", "2024-01-05 14:07:09"),
        (TIMESTAMP.time(), "h:mm AM/PM", "2:07 PM"),
        (1500, "0.00E+00", None),
        (0.5, "# ?/?", None),
        (7, "@", None),
        (timedelta(hours=30), "[h]:mm", None),
    ],
)
def test_value_is_formatted_as_displayed(value, number_format, expected):
    assert format_value(value, number_format) == expected
