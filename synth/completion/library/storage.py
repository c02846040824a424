"""On-disk format of an index: a SQLite catalog of files, and an append-only file of their descriptors.

Descriptors are written and synced before the catalog commits them, so a crash leaves at most unused bytes.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synth.imaging.gist import DESCRIPTOR_LENGTH
from synth.runtime.errors import InputError

FORMAT_VERSION = 1
CATALOG_FILENAME = "synth-index.sqlite"
_BUSY_TIMEOUT_SECONDS = 60  # for another process's commit or search
_NON_CORRUPTION_CODES = {
    getattr(sqlite3, f"SQLITE_{name}") for name in ("FULL", "IOERR", "BUSY", "CANTOPEN", "READONLY")
}
_ROWS_PER_COPY = 2**14
_SCHEMA = f"""
CREATE TABLE state (root BLOB, root_from_index BLOB, generation INTEGER, rows INTEGER);
CREATE TABLE photos (row INTEGER PRIMARY KEY, path BLOB UNIQUE, size INTEGER, modified INTEGER, sample BLOB);
CREATE TABLE retired (row INTEGER PRIMARY KEY);
CREATE TRIGGER retire AFTER DELETE ON photos BEGIN INSERT INTO retired VALUES (old.row); END;
INSERT INTO state VALUES (x'', x'', 0, 0);
PRAGMA user_version = {FORMAT_VERSION};
"""


class CatalogEntry(NamedTuple):
    """An indexed photo. `path` is relative to the photo directory, with forward slashes."""

    path: bytes
    size_bytes: int
    mtime_ns: int
    sample_digest: bytes
    descriptor: NDArray[np.uint8]


def is_index_directory(directory: Path) -> bool:
    return (directory / CATALOG_FILENAME).is_file()


class Catalog:
    """A connection to an index, obtained from `open_for_reading` or `open_for_writing`."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self.directory, self.connection = directory, connection

    def make_corruption_error(self, cause: object) -> InputError:
        return InputError(f"the index in {self.directory} is damaged ({cause}); delete it and index the photos again")

    def validate(self) -> None:
        """Raise `InputError` if the format version, the state row or the descriptor file is invalid."""
        (version,) = self.connection.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise InputError(
                f"the index in {self.directory} has format {version}, but this synth reads format {FORMAT_VERSION}; "
                "delete it and index the photos again"
            )
        state = self.connection.execute("SELECT * FROM state").fetchall()
        if [tuple(map(type, row)) for row in state] != [(bytes, bytes, int, int)] or self.row_count < 0:
            raise self.make_corruption_error("its state cannot be read")
        if self.row_count and not (
            self.descriptor_path.is_file() and self.descriptor_path.stat().st_size >= self.row_count * DESCRIPTOR_LENGTH
        ):
            raise self.make_corruption_error(f"{self.descriptor_path.name} is missing or truncated")

    @property
    def row_count(self) -> int:
        """The number of committed descriptors, including those of deleted photos."""
        return int(self.connection.execute("SELECT rows FROM state").fetchone()[0])

    @property
    def generation(self) -> int:
        """The suffix of the current descriptor file, which each compaction increments."""
        return int(self.connection.execute("SELECT generation FROM state").fetchone()[0])

    def __len__(self) -> int:
        """Return the number of indexed photos, excluding deleted ones."""
        return self.row_count - int(self.connection.execute("SELECT count(*) FROM retired").fetchone()[0])

    @property
    def descriptor_path(self) -> Path:
        return self.directory / f"descriptors-{self.generation}.u8"

    @property
    def photo_directory(self) -> Path:
        """The last indexed directory or, if that is missing, the directory at the same path relative to the index."""
        last_root, relative = map(
            os.fsdecode, self.connection.execute("SELECT root, root_from_index FROM state").fetchone()
        )
        moved_root = Path(os.path.normpath(self.directory / relative))
        return moved_root if not os.path.isdir(last_root) and os.path.isdir(moved_root) else Path(last_root)  # noqa: PTH112 (never raises)

    def set_photo_directory(self, root: Path) -> None:
        """Store `root` as the photo directory, both as given and relative to the index. Does not commit."""
        relative = os.path.relpath(root, self.directory) if root.drive == self.directory.drive else root
        self.connection.execute("UPDATE state SET root = ?, root_from_index = ?", [*map(os.fsencode, (root, relative))])

    def map_descriptors(self) -> NDArray[np.uint8]:
        """Return the committed descriptors as a read-only memory map of shape (row_count, DESCRIPTOR_LENGTH)."""
        if not self.row_count:
            return np.empty((0, DESCRIPTOR_LENGTH), np.uint8)
        return np.memmap(self.descriptor_path, np.uint8, "r", shape=(self.row_count, DESCRIPTOR_LENGTH))

    def read_active_mask(self) -> NDArray[np.bool_]:
        """Return, for each descriptor row, whether its photo is still in the library."""
        active_mask = np.ones(self.row_count, bool)
        retired = self.connection.execute("SELECT row FROM retired WHERE row BETWEEN 0 AND ?", [len(active_mask) - 1])
        active_mask[np.fromiter((row for (row,) in retired), np.int64)] = False
        return active_mask

    def _decode_path(self, path: object) -> str:
        """Decode a stored path, and check that it stays inside the photo directory."""
        name = os.fsdecode(path) if isinstance(path, bytes) else ""
        parsed = PurePath(name)  # by this platform's rules: `C:x` and `..\x` are valid file names on POSIX
        if parsed.anchor or parsed.parts != tuple(name.split("/")) or ".." in parsed.parts or "\0" in name:
            raise self.make_corruption_error(f"photo path {name!r} is not a relative path inside the photo directory")
        return name

    def get_path(self, row: int) -> str:
        """Return the path, relative to the photo directory, of the photo whose descriptor is in `row`."""
        return self._decode_path(
            self.connection.execute("SELECT max(path) FROM photos WHERE row = ?", [row]).fetchone()[0]
        )

    def find_adjacent_paths(self, path: str, count: int) -> list[str]:
        """Return up to `count` relative paths before `path` and `count` after it, in name order."""
        before, after = "path < ? ORDER BY path DESC", "path > ? ORDER BY path"
        queries = (f"SELECT path FROM photos WHERE {condition} LIMIT {count}" for condition in (before, after))
        return [
            self._decode_path(name)
            for query in queries
            for (name,) in self.connection.execute(query, [os.fsencode(path)])
        ]

    def list_first_files(self, count: int) -> list[tuple[str, int]]:
        """Return the relative paths and sizes in bytes of up to `count` photos."""
        rows = self.connection.execute("SELECT path, size FROM photos LIMIT ?", [count])
        return [(self._decode_path(path), size) for path, size in rows]

    def append(self, entries: Sequence[CatalogEntry]) -> None:
        """Append `entries` and commit."""
        first_row = self.row_count
        self.descriptor_path.touch()
        with self.descriptor_path.open("r+b") as file:
            # Overwrite any bytes left by a crash; readers map only the committed rows.
            file.seek(first_row * DESCRIPTOR_LENGTH)
            file.writelines(entry.descriptor.data for entry in entries)
            file.flush()
            os.fsync(file.fileno())
        with self.connection:
            rows = ((row, *entry[:4]) for row, entry in enumerate(entries, first_row))
            self.connection.executemany("INSERT INTO photos VALUES (?, ?, ?, ?, ?)", rows)
            self.connection.execute("UPDATE state SET rows = ?", [first_row + len(entries)])

    def compact(self) -> None:
        """Rewrite the descriptors without deleted rows if those are the majority, and delete stale descriptor files.

        The remaining rows are renumbered and copied to a new file, since a mapped file must never shrink.
        """
        if 2 * len(self) < self.row_count:
            active_rows, descriptors = np.flatnonzero(self.read_active_mask()), self.map_descriptors()
            with (self.directory / f"descriptors-{self.generation + 1}.u8").open("wb") as file:
                file.writelines(
                    descriptors[active_rows[start : start + _ROWS_PER_COPY]].data
                    for start in range(0, len(active_rows), _ROWS_PER_COPY)
                )
                file.flush()
                os.fsync(file.fileno())
            with self.connection:
                self.connection.executemany("UPDATE photos SET row = ? WHERE row = ?", enumerate(map(int, active_rows)))
                self.connection.execute("DELETE FROM retired")
                self.connection.execute("UPDATE state SET generation = generation + 1, rows = ?", [len(active_rows)])
        for unused in set(self.directory.glob("descriptors-*.u8")) - {self.descriptor_path}:
            with suppress(OSError):  # Windows cannot delete a mapped file; the next update removes it
                unused.unlink()


@contextmanager
def _connect(directory: Path) -> Iterator[Catalog]:
    """Open the catalog, and convert SQLite errors to single-line `InputError` messages."""
    try:
        with closing(sqlite3.connect(directory / CATALOG_FILENAME, timeout=_BUSY_TIMEOUT_SECONDS)) as connection:
            connection.set_progress_handler(lambda: None, 100_000)  # lets Python see Ctrl-C during a long statement
            yield Catalog(directory, connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the damaged bytes
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        if code in _NON_CORRUPTION_CODES:
            raise InputError(f"cannot use the index in {directory}: {error}") from error
        raise Catalog(directory, connection).make_corruption_error(" ".join(str(error).split())) from error


@contextmanager
def open_for_reading(directory: Path) -> Iterator[Catalog]:
    """Yield a consistent snapshot of the index, which writers cannot change until the block exits."""
    if not is_index_directory(directory):
        raise InputError(f"{directory} is not an index; index a directory of photos first")
    with _connect(directory) as catalog:
        catalog.connection.execute("BEGIN")
        catalog.validate()
        yield catalog


class IndexBusyError(InputError):
    """Another process is updating the index."""


@contextmanager
def open_for_writing(directory: Path, root: Path) -> Iterator[Catalog]:
    """Yield the index under an exclusive writer lock, creating it for the photos in `root` if necessary."""
    try:
        if directory.is_file():
            raise InputError(f"cannot store the index in {directory}: it is a file, not a directory")
        directory.mkdir(parents=True, exist_ok=True)
        # SQLite's lock works on every platform, and the system releases it when a process is killed.
        with closing(sqlite3.connect(directory / "writer.lock", timeout=0)) as lock:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            if not is_index_directory(directory):
                _create_catalog(directory, root)
            with _connect(directory) as catalog:
                catalog.validate()
                yield catalog
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise IndexBusyError(f"the index in {directory} is being updated; wait for that to finish") from error
        raise InputError(f"cannot write the index in {directory}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot write the index in {directory}: {error.strerror or error}") from error


def _create_catalog(directory: Path, root: Path) -> None:
    """Create the catalog under a temporary name and rename it, so that no reader sees a partial file."""
    temporary_path = directory / f"{CATALOG_FILENAME}.new"
    temporary_path.unlink(missing_ok=True)
    with closing(sqlite3.connect(temporary_path)) as connection:
        connection.executescript(f"PRAGMA journal_mode = OFF; BEGIN; {_SCHEMA}")
        Catalog(directory, connection).set_photo_directory(root)
        connection.commit()
    temporary_path.replace(directory / CATALOG_FILENAME)
