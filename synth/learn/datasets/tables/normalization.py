"""Normalization of the spelling of column names and feature categories. Class labels are never merged."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np

from synth.learn.datasets.categorical import Categorical, normalize_text

_MAX_SYMBOL_LENGTH = 2  # case is significant in names as short as A and a, or Co and CO


def _normalize_name(name: str) -> str:
    """Apply Unicode NFKC and case folding, and remove a final period."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def normalize_column_name(name: str) -> str:
    """Return a comparison key that ignores case, Unicode form, a final period, and runs of spaces or underscores."""
    return re.sub(r"[ _]+", " ", _normalize_name(normalize_text(name)))


def _strip_zero_fraction(name: str) -> str:
    """Return 2 for 2.0. Exactly three zeros stay, because 1,000 may be a thousand."""
    return re.sub(r"^(-?\d+)[.,](?!000$)0+$", r"\1", name)


def normalize_label(label: str) -> str | Decimal:
    """Return a key that is equal for labels that differ only in case, a final period or numeric spelling."""
    key = _strip_zero_fraction(_normalize_name(label))
    return Decimal(key) if re.fullmatch(r"[-+]?\d*\.?\d+", key) else key


def _make_spelling_key(names: Iterable[str]) -> Callable[[str], str]:
    """Return a key function that is equal for spelling variants, such as 2 and 2.0.

    It also ignores case and a final period, unless `names` has variants whose case is significant, such as Co and CO.
    """
    groups: dict[str, set[str]] = {}
    for name in names:
        groups.setdefault(_normalize_name(name), set()).add(name)
    is_case_sensitive = any(
        len(key) <= _MAX_SYMBOL_LENGTH or name not in (name.lower(), name.upper(), name.capitalize(), name.title())
        for key, spellings in groups.items()
        if len(spellings) > 1
        for name in spellings
    )
    return _strip_zero_fraction if is_case_sensitive else lambda name: _normalize_name(_strip_zero_fraction(name))


def unify_spellings(names: Categorical) -> tuple[Categorical, list[str]]:
    """Return `names` with each variant replaced by the most frequent spelling, and a description of each change."""
    key, counts = _make_spelling_key(names.categories), np.bincount(names.codes)
    modal_spellings: dict[str, str] = {}
    for code in np.argsort(-counts, kind="stable"):
        modal_spellings.setdefault(key(names.categories[code]), names.categories[code])
    unified = {name: modal_spellings[key(name)] for name in names.categories}
    changes = [f"{old!r} as {new!r}" for old, new in unified.items() if old != new]
    return names.rename_categories(unified.__getitem__), changes


def match_spellings(names: Categorical, known_names: list[str]) -> Categorical:
    """Replace each name by its spelling in `known_names`, if it has one."""
    key = _make_spelling_key(known_names)
    spellings = {key(name): name for name in known_names}
    return names.rename_categories(lambda name: spellings.get(key(name), name))
