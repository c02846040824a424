"""Reading of one sheet of a workbook: the stored values with calamine, and the number formats with openpyxl."""

import csv
import io
import re
import warnings
import zipfile
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from synth.learn.datasets.file_contents import check_file_size
from synth.learn.datasets.tables.number_formats import format_value
from synth.runtime.errors import InputError, format_argument

type DisplayedText = dict[int, dict[int, str]]  # by column index and row number, where it is not the stored text

MAX_SHEET_CELLS = 10**8  # a sheet is read as a full rectangle, however few of its cells are used

_ZIP_MAGIC = b"PK\x03\x04"
MAGIC_NUMBERS = (_ZIP_MAGIC, b"\xd0\xcf\x11\xe0")  # the second is that of .xls
_STYLES_PART = "xl/styles.xml"
_NUMBER_FORMAT_PATTERN = re.compile(rb"xf\s[^>]*numFmtId=.[1-9]")
_DEFAULT_FORMATS = ("General", "mm-dd-yy")  # the second stands for the short date of the viewer's locale


def read_sheet(path: Path, data: bytes, sheet: str | None, warning_messages: list[str]) -> tuple[bytes, DisplayedText]:
    """Return the stored values as tab-separated UTF-8, and the displayed text of formatted cells.

    Without `sheet`, read the first visible sheet that holds a table.
    """
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    try:
        styles = b""
        if data.startswith(_ZIP_MAGIC):
            archive = zipfile.ZipFile(io.BytesIO(data))
            check_file_size(path, sum(part.file_size for part in archive.infolist()))
            styles = archive.read(_STYLES_PART) if _STYLES_PART in archive.namelist() else b""
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is None:
            names = [
                metadata.name for metadata in workbook.sheets_metadata if metadata.visible == SheetVisibleEnum.Visible
            ]
        else:
            names = [name for name in workbook.sheet_names if name.casefold() == sheet.casefold()]
        if not names:
            raise InputError(f"{path} has no sheet {sheet!r}; its sheets are {', '.join(workbook.sheet_names)}")
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        name = max(names, key=lambda name: min(sheets[name].height, 3) * min(sheets[name].width, 2))
        cells = sheets[name]
        if cells.total_height * cells.total_width > MAX_SHEET_CELLS:
            raise InputError(f"{path}: the sheet {name!r} spans more than the limit of {MAX_SHEET_CELLS:,} cells")
        rows: list[Any] = cells.to_python(skip_empty_area=False, preserve_errors=True)
        # openpyxl is several times slower than calamine, so it reads only workbooks that have a number format.
        displayed_text = _apply_number_formats(data, name) if _NUMBER_FORMAT_PATTERN.search(styles) else {}
    except InputError, MemoryError:
        raise
    except Exception as error:  # a damaged archive can raise anything
        raise InputError(f"{path} is not a workbook that can be read: {error}") from error
    if len(names) > 1:
        warning_messages.append(
            f"{path.name}: read the sheet {name!r}, one of {len(names)}; {format_argument('sheet')} selects another."
        )

    def format_cell(value: Any, row_number: int, column: int) -> Any:
        """Return the value to write for a cell. A float with three decimals gets a fourth, to be unambiguous.

        Its original text is then recorded in `displayed_text`.
        """
        if type(value) is not float:  # an error, such as #DIV/0!, has its text in `value`
            return str(value).upper() if type(value) is bool else getattr(value, "value", value)
        text = repr(value).removesuffix(".0")
        if text[-4:-3] != ".":
            return text
        displayed_text.setdefault(column, {}).setdefault(row_number, text)
        return text + "0"  # 1.2340 cannot be parsed as 1234

    file = io.StringIO()
    csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
        [format_cell(value, row_number, column) for column, value in enumerate(row)]
        for row_number, row in enumerate(rows, 1)
    )
    return file.getvalue().replace("\0", "").encode(), displayed_text


def _apply_number_formats(data: bytes, sheet_name: str) -> DisplayedText:
    """Return the displayed text of the cells that have a non-default number format."""
    import openpyxl

    format_cached = lru_cache(2**16)(format_value)
    displayed_text: DisplayedText = defaultdict(dict)
    with warnings.catch_warnings(action="ignore"):  # about features that openpyxl would lose on saving
        sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)[sheet_name]
        sheet.reset_dimensions()  # some writers store a wrong range
        for row in sheet.iter_rows():
            for cell in row:
                is_formatted = cell.data_type in "nd" and cell.number_format not in (None, *_DEFAULT_FORMATS)
                if is_formatted and (text := format_cached(cell.value, cell.number_format)):
                    displayed_text[cell.column - 1][cell.row] = text
    return displayed_text
