"""A log of the files that batches wrote to a directory, so that a rerun skips them and overwrites nothing else."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from synth.commands.results import Report, convert_paths, list_output_paths
from synth.runtime.atomic_write import check_output_path, write_atomically

_FORMAT_VERSION = 2  # version 1 stored absolute paths


class _OutputRecord(NamedTuple):
    """The most recent journal entry for one output file."""

    key: str  # fingerprint of the photo, mask and options
    origin: str  # digest of the input path
    signature: list[int]


def get_file_signature(path: Path) -> list[int]:
    """Return [size in bytes, mtime in nanoseconds], which changes when the file does."""
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns]


class Journal:
    """A hidden file in the output directory, with one line of JSON per finished input.

    The output directory may be shared, so the journal stores no input paths: only digests, and source names as returned
    by `shorten_source_path`.
    """

    def __init__(self, directory: Path, name: str = "fill", shorten_source_path: Callable[[str], str] = str) -> None:
        """Load `directory/.synth-{name}.jsonl` if it exists, and rewrite it if it has version 1 entries."""
        self._directory, self._path, self._append_lock = directory, directory / f".synth-{name}.jsonl", Lock()
        self._shorten_source_path = shorten_source_path
        check_output_path(self._path)
        self._reports: dict[str, Report] = {}
        self._records: dict[Path, _OutputRecord] = {}
        content, entries = self._path.read_bytes() if self._path.exists() else b"", []
        for line in content.splitlines():
            with suppress(ValueError, TypeError, KeyError, AttributeError):  # e.g. a line truncated by a full disk
                entry = json.loads(line)
                if entry["version"] == 1:
                    entry |= self._build_redacted_fields(entry["origin"], entry["report"])
                entries.append(entry)
                if entry["version"] == _FORMAT_VERSION:
                    for file_name, signature in entry["files"].items():
                        self._records[directory / file_name] = _OutputRecord(entry["key"], entry["origin"], signature)
                    self._reports[entry["key"]] = convert_paths(
                        entry["report"], lambda file: str(directory / file), str
                    )
        if b'{"version": 1,' in content:
            write_atomically(self._path, lambda file: file.write("\n".join(map(json.dumps, entries)).encode()))
        self._outputs_by_origin: dict[str, list[Path]] = defaultdict(list)
        for file, record in self._records.items():
            self._outputs_by_origin[record.origin].append(file)

    def find_outputs(self, photos: set[Path]) -> set[Path]:
        """Return the files that were generated from `photos`. All paths are resolved."""
        return {file.resolve() for photo in photos for file in self._outputs_by_origin.get(_hash_path(photo), ())}

    def find_report(self, key: str) -> Report | None:
        """Return the report for the fingerprint `key`, or None if a file is missing, empty or from another run."""
        report = self._reports.get(key)
        files = list_output_paths(report) if report else []
        return (
            report
            if all(file.exists() and file.stat().st_size and self._records[file].key == key for file in files)
            else None
        )

    def find_unmodified_outputs(self, photo: Path) -> set[Path]:
        """Return the files that were generated from `photo` and have not been modified since."""
        outputs = self._outputs_by_origin.get(_hash_path(photo.resolve()), ())
        return {file for file in outputs if file.exists() and get_file_signature(file) == self._records[file].signature}

    def add_entry(self, origin: Path, files: Iterable[Path], key: str = "", report: Report | None = None) -> None:
        """Record that `files`, which are directly in the journal's directory, were generated from the input `origin`.

        `key` is the fingerprint of the inputs and options, under which `find_report` returns `report`.
        """
        entry = self._build_redacted_fields(origin.resolve(), report or {"results": []})
        entry |= {"key": key, "files": {file.name: get_file_signature(file) for file in files}}
        with self._append_lock, self._path.open("a") as journal:
            journal.write("\n" + json.dumps(entry))

    def _build_redacted_fields(self, origin: Path | str, report: Report) -> dict[str, Any]:
        """Return the version, origin and report fields of an entry, with the paths hashed or shortened."""
        report = convert_paths(report, os.path.basename, self._shorten_source_path)
        return {"version": _FORMAT_VERSION, "origin": _hash_path(origin), "report": report}


def _hash_path(path: Path | str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()
