from pathlib import Path

import pytest

from synth.commands.terminal import format_error, print_warning
from synth.runtime.errors import InputError, format_argument


@pytest.mark.parametrize(
    ("argument", "expected_python", "expected_flag"),
    [
        (format_argument("label"), "`label=`", "--label"),
        (format_argument("large_hole", True), "`large_hole=True`", "--large-hole"),
        (format_argument("blend", False), "`blend=False`", "--no-blend"),
        (format_argument("decimal", "comma"), "`decimal='comma'`", "--decimal comma"),
        (format_argument("invert", True), "`invert=True`", "--invert-mask"),
        (format_argument("k", 3), "`k=3`", "-k 3"),
        (format_argument("index", Path("it's `a` \\x")), '`index="it\'s `a` \\\\x"`', "--index it's `a` \\x"),
    ],
)
def test_argument_is_replaced_by_its_flag(argument, expected_python, expected_flag, capsys):
    assert argument == expected_python
    assert format_error(InputError(f"give {argument}, or {argument}")) == f"give {expected_flag}, or {expected_flag}"
    print_warning(f"see {argument}")
    assert capsys.readouterr().err == f"see {expected_flag}\n"


def test_other_text_is_unchanged():
    message = "column 'a=1' of `b`.csv holds `c='\\x'`"
    assert format_error(InputError(message)) == message
