"""Validation of public API arguments. Each check raises InputError with the argument's `name` and value."""

import math
import os
from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from pathlib import Path
from reprlib import repr as abbreviate

from synth.runtime.errors import InputError


def check_integer(value: object, name: str, min_value: int = 1) -> int:
    """Return `value` as an `int` >= `min_value`. A bool is rejected, as it suggests a misplaced argument."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < min_value:
        raise InputError(f"{name} must be an integer >= {min_value}, got {format_value(value)}")
    return int(value)


def check_positive_real(value: object, name: str, *, allow_zero: bool = False, allow_inf: bool = False) -> float:
    """Return `value` as a finite `float` > 0, or as 0 or inf if the options allow. A bool is rejected."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (allow_zero and number == 0) or (allow_inf and number == math.inf)):
        raise InputError(f"{name} must be a number {'>=' if allow_zero else '>'} 0, got {format_value(value)}")
    return number


def check_choice(value: object, name: str, choices: Sequence[object]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    if not isinstance(value, Hashable) or value not in choices:  # an array would be compared elementwise
        *others, last = map(repr, choices)
        raise InputError(f"{name} must be {', '.join(others)} or {last}, got {format_value(value)}")


def check_options(progress: object, **flags: object) -> None:
    """Require a callable `progress`, and True or False for each of `flags`."""
    if not callable(progress):
        raise InputError(f"progress must be callable, got {format_value(progress)}")
    for name, value in flags.items():
        check_choice(value, name, (True, False))


def check_integers(values: object, name: str, fields: Sequence[str], min_value: int) -> tuple[int, ...]:
    """Convert a list, tuple or array with one integer >= `min_value` for each of `fields` to a tuple."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Sequence) or len(values) != len(fields):
        raise InputError(f"{name} must be ({', '.join(fields)}), got {format_value(values)}")
    return tuple(
        check_integer(value, f"{field} in {name}", min_value) for field, value in zip(fields, values, strict=True)
    )


def check_path(value: object, name: str) -> Path:
    """Return `value`, a string or a path-like object, as a `Path`. The file need not exist."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, got {format_value(value)}")
    return Path(value)


def format_value(value: object) -> str:
    """Return an abbreviated single-line `repr` of `value`, which may be an array."""
    return " ".join(abbreviate(value).split())
