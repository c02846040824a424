"""The user-facing exception, and the formatting of argument names in its messages."""

import os
import re
from ast import literal_eval
from collections.abc import Callable

type ArgumentValue = bool | int | str | None

_ARGUMENT_PATTERN = re.compile(r"""`([a-z_]+)=(True|False|-?\d+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")?`""")


class InputError(ValueError):
    """An invalid input file or argument. The message is one line that names the input and the cause."""


def format_argument(name: str, value: ArgumentValue | os.PathLike[str] = None) -> str:
    """Format a keyword argument for an error or a warning: `label=`, `header=True`, `decimal='comma'`.

    Python callers see this form. The command line replaces it with the corresponding flag.
    """
    value_text = "" if value is None else repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
    return f"`{name}={value_text}`"


def replace_arguments(message: str, formatter: Callable[[str, ArgumentValue], str]) -> str:
    """Replace each `format_argument(name, value)` in `message` with `formatter(name, value)`."""

    def replace_match(match: re.Match[str]) -> str:
        try:
            return formatter(match[1], literal_eval(match[2] or "None"))
        except SyntaxError, ValueError:  # user-supplied text that only resembles an argument
            return match[0]

    return _ARGUMENT_PATTERN.sub(replace_match, message)
