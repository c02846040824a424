"""CSV and TSV output, escaped against spreadsheet formula injection."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}

# A formula can start a cell, or follow a separator at which another locale would split the cell.
_FORMULA_START_PATTERN = re.compile(
    r"(?:^|(?<=[;,\t\n\r]))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])(?!\s*[-+](?:[\d.,]+(?:[eE][-+]?\d+)?)?$)"
)
_FORMULA_CHARACTER_PATTERN = re.compile(r"[=+\-@\uff1d\uff0b\uff0d\uff20]")


def check_table_extension(path: Path) -> None:
    """Raise `InputError` unless `path` ends in .csv, .tsv or .txt."""
    if path.suffix.lower() not in _SEPARATORS:
        raise InputError(f"cannot write {path}: a table's name must end in .csv, .tsv or .txt")


def write_table(path: Path, columns: list[tuple[str, NDArray[Any]]]) -> None:
    """Write (name, values) columns as UTF-8, atomically and with formulas escaped."""
    check_table_extension(path)
    names = _escape_formulas([name for name, _ in columns])
    cells = [_escape_formulas(column.tolist()) if column.dtype == object else column.tolist() for _, column in columns]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=_SEPARATORS[path.suffix.lower()], lineterminator="\n")
    writer.writerow(names)
    writer.writerows(zip(*cells, strict=True))
    content = text.getvalue()
    encoding = "utf-8" if content.isascii() else "utf-8-sig"  # without a BOM, Excel assumes a code page
    write_atomically(path, lambda file: file.write(content.encode(encoding, "replace")))


def _escape_formulas(cells: list[str]) -> list[str]:
    """Insert an apostrophe before any text that a spreadsheet would evaluate as a formula."""
    escaped = {
        cell: _FORMULA_START_PATTERN.sub("'", cell) for cell in set(cells) if _FORMULA_CHARACTER_PATTERN.search(cell)
    }
    return [escaped.get(cell, cell) for cell in cells] if escaped else cells
