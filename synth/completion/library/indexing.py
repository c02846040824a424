"""Incremental update of an index from a directory: only new and changed files are decoded."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from stat import S_ISREG

import numpy as np

from synth.completion.library.storage import Catalog, CatalogEntry
from synth.imaging.arrays import ImageArray
from synth.imaging.files import IMAGE_EXTENSIONS, read_thumbnail
from synth.imaging.gist import INPUT_SIZE_PX, compute_descriptors, resize_to_input
from synth.runtime.errors import InputError, format_argument
from synth.runtime.progress import ProgressCallback
from synth.runtime.threads import get_thread_count, parallel_map, parallel_map_ranges

type FileStat = tuple[bytes, int, int]  # relative path, size in bytes, mtime in nanoseconds
type SkippedFile = tuple[Path, str]
type DescriptorBatch = tuple[list[CatalogEntry], list[SkippedFile]]
type DescriptorBackend = Callable[[Path, Iterator[FileStat]], Generator[DescriptorBatch]]

_FILES_PER_THREAD = 32  # per batch; the threads synchronize after each batch
_DESCRIPTORS_PER_TASK = 8  # amortizes NumPy's call overhead and still fits in the CPU cache
_COMMIT_INTERVAL_SECONDS = 1.0
_SAMPLE_BYTES = 4096


@dataclass
class Changes:
    """Counts of the files that one update processed. A changed file counts as `described`, not as `removed`."""

    described: int = 0  # new or changed files whose descriptors were computed
    moved: int = 0  # renamed files whose descriptors were reused
    removed: int = 0
    skipped: list[SkippedFile] = field(default_factory=list)  # unreadable paths, each with its error message


def update_index(
    catalog: Catalog, root: Path, backend: DescriptorBackend, prune: bool, progress: ProgressCallback
) -> Changes:
    """Synchronize `catalog` with the files under `root`. Removing most of its photos requires `prune`."""
    changes = Changes()
    connection = catalog.connection
    with connection:  # compare in SQLite temporary tables, so that memory use does not grow with the library
        connection.execute("CREATE TEMP TABLE seen (path BLOB PRIMARY KEY, size, modified) WITHOUT ROWID")
        connection.executemany("INSERT INTO seen VALUES (?, ?, ?)", _walk_image_files(root, changes.skipped, progress))
        if not connection.execute("SELECT 1 FROM seen").fetchone():
            raise InputError(changes.skipped[0][1] if changes.skipped else f"{root} contains no images")
        _retain_unreadable(connection, root, changes.skipped)
        for name, table, other_table in (("gone", "photos", "seen"), ("new", "seen", "photos")):
            match_query = (
                f"SELECT 1 FROM {other_table} b WHERE (b.path, b.size, b.modified) = (a.path, a.size, a.modified)"
            )
            connection.execute(f"CREATE TEMP TABLE {name} AS SELECT * FROM {table} a WHERE NOT EXISTS ({match_query})")
    with connection:
        changes.moved = _detect_moves(connection, root)
        if not prune:
            _check_missing_fraction(catalog, root)
        catalog.set_photo_directory(root)
        changes.removed = _count_rows(connection, "gone WHERE path NOT IN (SELECT path FROM seen)")
        connection.execute("DELETE FROM photos WHERE row IN (SELECT row FROM gone)")
    _add_new_files(catalog, root, backend, changes, progress)
    catalog.compact()
    return changes


def _check_missing_fraction(catalog: Catalog, root: Path) -> None:
    """Raise if most indexed photos are missing, which suggests an unmounted drive or the wrong directory."""
    is_different_root = catalog.photo_directory != root
    condition = (
        "seen.path = gone.path" + " AND seen.size = gone.size" * is_different_root
    )  # every camera has an IMG_0001.JPG
    missing_count = _count_rows(catalog.connection, f"gone WHERE NOT EXISTS (SELECT 1 FROM seen WHERE {condition})")
    if 2 * missing_count > len(catalog):
        message = f"{missing_count:,} of the {len(catalog):,} indexed photos are not in {root}"
        if is_different_root:
            message = f"{catalog.directory} is the index of {catalog.photo_directory}, and {message}"
        remedy = "use a separate index for that directory" if is_different_root else "restore them"
        raise InputError(f"{message}; {remedy}, or index it with {format_argument('prune', True)} to remove them")


def _count_rows(connection: sqlite3.Connection, from_clause: str) -> int:
    """Return the row count of `from_clause`, an SQL table name with an optional WHERE clause."""
    return int(connection.execute(f"SELECT count(*) FROM {from_clause}").fetchone()[0])


def _walk_image_files(root: Path, skipped: list[SkippedFile], progress: ProgressCallback) -> Iterator[FileStat]:
    """Yield every non-hidden image file under `root`. Symlinks are followed, and each directory is visited once.

    Unreadable paths are appended to `skipped`. `progress` is called with 0 for each directory, so that it can cancel.
    """
    pending, visited = [(str(root), b"")], set()
    while pending:
        directory, prefix = pending.pop()
        progress(0)
        try:
            if (real_path := os.path.realpath(directory)) in visited:
                continue
            visited.add(real_path)
            with os.scandir(directory) as listing:
                items = [item for item in listing if not item.name.startswith(".")]
        except OSError as error:
            skipped.append((Path(directory), f"cannot read {directory}: {error.strerror}"))
            continue
        subdirectories = []
        for item in items:
            name = prefix + os.fsencode(item.name)
            try:
                if item.is_dir():
                    subdirectories.append((item.path, name + b"/"))
                elif item.name[item.name.rfind(".") :].lower() in IMAGE_EXTENSIONS and S_ISREG(
                    (stat := item.stat()).st_mode
                ):
                    yield name, stat.st_size, stat.st_mtime_ns
            except OSError as error:
                skipped.append((Path(item.path), f"cannot read {item.path}: {error.strerror}"))
        pending += sorted(subdirectories, reverse=True)


def _retain_unreadable(connection: sqlite3.Connection, root: Path, skipped: list[SkippedFile]) -> None:
    """Add the photos under the `skipped` directories to the table `seen`, so that they are not removed."""
    for directory, _ in skipped:
        name = os.fsencode(directory.relative_to(root).as_posix())
        query = "SELECT path, size, modified FROM photos WHERE path > ? AND path < ?"
        connection.execute(f"INSERT OR IGNORE INTO seen {query}", [name + b"/", name + b"0"])  # "0" follows "/"


def _detect_moves(connection: sqlite3.Connection, root: Path) -> int:
    """Give each new file the row of a missing file with the same size, mtime and digest. Return the move count."""
    connection.execute("CREATE INDEX gone_stamps ON gone (size, modified, sample)")
    candidate_query = "SELECT rowid, * FROM new WHERE (size, modified) IN (SELECT size, modified FROM gone)"
    moves = []
    for rowid, path, size, mtime_ns in connection.execute(candidate_query).fetchall():
        with suppress(OSError):  # the error is reported when the file is decoded
            signature = size, mtime_ns, _compute_sample_digest(root / os.fsdecode(path), size)
            match_query = "SELECT rowid, row FROM gone WHERE (size, modified, sample) = (?, ?, ?)"
            if old_row := connection.execute(match_query, signature).fetchone():
                connection.execute("DELETE FROM gone WHERE rowid = ?", old_row[:1])
                connection.execute("DELETE FROM new WHERE rowid = ?", [rowid])
                moves.append((path, old_row[1]))
    # A file may take the path of another moved or replaced file, so release those paths first.
    connection.execute("UPDATE photos SET path = NULL WHERE row IN (SELECT row FROM gone)")
    connection.executemany("UPDATE photos SET path = NULL WHERE row = ?", [move[1:] for move in moves])
    connection.executemany("UPDATE photos SET path = ? WHERE row = ?", moves)
    return len(moves)


def _compute_sample_digest(path: Path, size: int) -> bytes:
    """Hash the middle of a file. Size and mtime alone do not distinguish bitmaps extracted from one archive."""
    with path.open("rb", buffering=0) as file:
        file.seek(max(size - _SAMPLE_BYTES, 0) // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()[:8]


def _add_new_files(
    catalog: Catalog, root: Path, backend: DescriptorBackend, changes: Changes, progress: ProgressCallback
) -> None:
    """Compute descriptors for the files in the temporary table `new`, committing periodically."""
    total_count = _count_rows(catalog.connection, "new")
    processed_count, last_commit_time = 0, time.monotonic()
    pending: list[CatalogEntry] = []
    with closing(catalog.connection.execute("SELECT * FROM new")) as new, closing(backend(root, new)) as batches:
        try:
            for entries, skipped in batches:
                pending += entries
                changes.described += len(entries)
                changes.skipped += skipped
                if time.monotonic() > last_commit_time + _COMMIT_INTERVAL_SECONDS:
                    ready, pending = pending, []
                    catalog.append(ready)
                    last_commit_time = time.monotonic()
                processed_count += len(entries) + len(skipped)
                progress(processed_count / total_count)
        finally:  # also commit the work finished before an interrupt
            if pending:
                catalog.append(pending)


def compute_descriptors_locally(root: Path, files: Iterator[FileStat]) -> Generator[DescriptorBatch]:
    """Yield descriptor batches computed on local threads; the default backend for `update_index`."""
    for batch in batched(files, _FILES_PER_THREAD * get_thread_count(), strict=False):
        yield compute_descriptor_batch(root, batch)


def compute_descriptor_batch(root: Path, files: Sequence[FileStat]) -> DescriptorBatch:
    """Decode `files` and return their catalog entries and the skipped files. Also runs on cluster workers."""

    def read_file(file: FileStat) -> tuple[ImageArray, bytes] | str:
        """Return the resized image and the sample digest, or an error message."""
        path = root / os.fsdecode(file[0])
        try:
            return resize_to_input(read_thumbnail(path, INPUT_SIZE_PX)[0]), _compute_sample_digest(path, file[1])
        except InputError as error:
            return str(error)
        except (OSError, MemoryError) as error:
            return f"cannot read {path}: {getattr(error, 'strerror', 'not enough memory')}"

    results = list(zip(files, parallel_map(read_file, files), strict=True))
    decoded = [(file, *result) for file, result in results if not isinstance(result, str)]

    def build_entries(start: int, stop: int) -> list[CatalogEntry]:
        file_stats, images, digests = zip(*decoded[start:stop], strict=True)
        records = zip(file_stats, digests, compute_descriptors(np.stack(images)), strict=True)
        return [CatalogEntry(name, size, mtime_ns, *fields) for (name, size, mtime_ns), *fields in records]

    entries = [
        entry for part in parallel_map_ranges(build_entries, len(decoded), _DESCRIPTORS_PER_TASK) for entry in part
    ]
    return entries, [(root / os.fsdecode(file[0]), reason) for file, reason in results if isinstance(reason, str)]
