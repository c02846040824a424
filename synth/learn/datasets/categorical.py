"""Dictionary-encoded text columns."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.runtime.types import IndexArray

_ZERO_WIDTH_PATTERN = re.compile("[\ufeff\u200b]")


class Categorical(NamedTuple):
    """A text column: its distinct values in order of appearance, and each row's index into them."""

    categories: list[str]
    codes: IndexArray

    @classmethod
    def from_values(cls, cells: list[str]) -> Categorical:
        code_by_cell = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(code_by_cell), np.fromiter(map(code_by_cell.__getitem__, cells), np.intp, len(cells)))

    def rename_categories(self, rename: Callable[[str], str]) -> Categorical:
        """Return the column with `rename` applied to each category. Categories that become equal are merged."""
        if (values := list(map(rename, self.categories))) == self.categories:
            return self
        merged = Categorical.from_values(values)
        return Categorical(merged.categories, merged.codes[self.codes])

    def map_rows(self, function: Callable[[str], Any]) -> NDArray[Any]:
        """Return `function` of each row's value, calling it once per category."""
        return np.array(list(map(function, self.categories)))[self.codes]

    def to_array(self) -> NDArray[np.object_]:
        """Return each row's value, as an object array."""
        return np.array(self.categories, object)[self.codes]


def normalize_text(cell: str) -> str:
    """Remove zero-width characters, apply Unicode NFC, and strip and collapse whitespace."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", _ZERO_WIDTH_PATTERN.sub("", cell))
    return " ".join(cell.split())
