"""Reading of data files: decompression, the size limit and text decoding."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import chardet
from isal import igzip, isal_zlib

from synth.runtime.errors import InputError, format_argument

MAX_FILE_BYTES = 2 * 10**9  # decompressed: about 25 million rows of ten numbers

_GZIP_MAGIC = b"\x1f\x8b"
_DECOMPRESS_CHUNK_BYTES = 1 << 24
_NON_ASCII_WORD_PATTERN = re.compile(r"[A-Za-z]{0,20}[^\0-\x7f]+[A-Za-z]*")


@dataclass(frozen=True)
class Format:
    """Overrides for a table's format. A field that is None is detected from the file.

    Parameters
    ----------
    header : bool, optional
        Whether the table begins with the names of its columns.
    decimal : "point" or "comma", optional
    encoding : str, optional
        A Python codec name, such as "cp1251".
    sheet : str, optional
        The name of the workbook sheet to read.
    """

    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None


def read_decompressed_bytes(path: Path) -> bytes:
    """Return a file's bytes, decompressed if it is a gzip file."""
    try:
        check_file_size(path, path.stat().st_size)
        data = path.read_bytes()
        return _decompress_gzip(path, data) if data.startswith(_GZIP_MAGIC) else data
    except (igzip.BadGzipFile, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{path} is corrupt or truncated: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _decompress_gzip(path: Path, data: bytes) -> bytes:
    """Decompress `data`, failing early if the result would exceed `MAX_FILE_BYTES`.

    The gzip trailer stores the size modulo 2^32. The compression ratio so far gives the multiple of 2^32.
    """
    compressed, output, trailer_size = io.BytesIO(data), io.BytesIO(), int.from_bytes(data[-4:], "little")
    with igzip.IGzipFile(fileobj=compressed) as file:  # type: ignore[no-untyped-call]
        while output.write(file.read(_DECOMPRESS_CHUNK_BYTES)):
            estimated_size = output.tell() * len(data) / compressed.tell()
            size = trailer_size + 2**32 * round((estimated_size - trailer_size) / 2**32)
            # The trailer of a truncated file is arbitrary.
            check_file_size(path, max(output.tell(), min(size, 2 * estimated_size)))
    return output.getvalue()


def check_file_size(path: Path, size: float) -> None:
    """Raise `InputError` if `size`, in bytes, exceeds `MAX_FILE_BYTES`."""
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the size limit of {MAX_FILE_BYTES / 1e9:g} GB")


def transcode_to_utf8(path: Path, data: bytes, encoding: str | None, warnings: list[str]) -> bytes:
    """Return `data` as UTF-8, without the NUL padding of some exports.

    If `encoding` is None it is detected, and a detected non-Unicode encoding is reported in `warnings`.
    """
    era = chardet.EncodingEra.MODERN_WEB  # with older encodings too, twice as many Western tables are misread
    name = encoding or chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    option = format_argument("encoding")
    if name is None:
        raise InputError(f"{path} is not a table: it contains binary data. If it is text, specify {option}")
    try:
        text = data.decode(name)
    except LookupError as error:
        raise InputError(f"unknown text encoding {name!r}; try utf-8, cp1252 or mac-roman") from error
    except UnicodeError as error:
        raise InputError(f"{path} cannot be decoded as {name}; specify {option}") from error
    if (
        not encoding
        and not text.isascii()
        and not name.lower().startswith("utf")
        and (word := _NON_ASCII_WORD_PATTERN.search(text))
    ):
        warnings.append(f"{path.name}: read as {name} text; if {word[0][:30]!r} is garbled, specify {option}.")
    return text.replace("\0", "").encode(errors="replace")
