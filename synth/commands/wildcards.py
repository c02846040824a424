"""Wildcard expansion for Windows, whose shell has none. Click's version would also expand output paths."""

import glob
import os
from collections.abc import Sequence

import click

from synth.commands.options import INPUT_PATH_TYPE


def expand_wildcards(command: click.Command, arguments: Sequence[str]) -> list[str]:
    """Expand `~` in all values, and `*` and `?` in positional arguments and `INPUT_PATH_TYPE` option values.

    A repeatable option is repeated for each match; any other raises `click.UsageError` for several matches.
    """
    options = {
        flag: parameter
        for parameter in command.params
        if isinstance(parameter, click.Option)
        for flag in parameter.opts
    }
    expanded: list[str] = []
    pending_values: list[tuple[str, click.Option]] = []  # one entry per value that the last option still takes
    for argument in arguments:
        if option := options.get(argument):
            pending_values = [] if option.is_flag else [(argument, option)] * option.nargs
            expanded.append(argument)
        elif pending_values:
            flag, option = pending_values.pop()
            first, *others = _expand_glob(argument) if option.type is INPUT_PATH_TYPE else [_expand_user(argument)]
            if others and not option.multiple:
                raise click.UsageError(f"{flag} takes one file there, and {argument} matches {len(others) + 1}")
            expanded += [first, *(part for other in others for part in (flag, other))]
        else:
            expanded += [argument] if argument.startswith("-") else _expand_glob(argument)
    return expanded


def _expand_user(argument: str) -> str:
    """Expand a leading `~`, unless `argument` is an existing path."""
    return argument if os.path.lexists(argument) else os.path.expanduser(argument)  # noqa: PTH111 (not always a path)


def _expand_glob(argument: str) -> list[str]:
    """Return the matching paths, or `argument` itself if it is an existing path or matches nothing."""
    argument = _expand_user(argument)
    pattern = argument.replace("[", "[[]")  # on Windows, brackets are literal characters
    return [argument] if os.path.lexists(argument) else sorted(glob.glob(pattern, recursive=True)) or [argument]  # noqa: PTH207
