"""Session persistence: one directory per session. docs/paint.md specifies the format.

Only `index.json` is ever rewritten. Every other file is written once, before the index that references it, so a
directory is consistent whenever the process is killed.
"""

import json
import re
import secrets
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_state_path

from synth.runtime.atomic_write import write_atomically
from synth.runtime.errors import InputError

FORMAT_VERSION = 1
MAX_AGE_DAYS = 30
MAX_STORAGE_BYTES = 2**32
THUMBNAIL_FILENAME = "thumbnail.jpg"
_MIN_RETAINED_SESSIONS = 3  # The newest sessions are exempt from the size limit: one per tab, and the one just closed.
_SECONDS_PER_DAY = 86400
_DIRECTORY_NAME_PATTERN = re.compile(r"(photo|texture)-[0-9a-f]+-[0-9a-f]+")
_INDEX_FILENAME = "index.json"
_LOCK_FILENAME = "lock"
_RETRY_COUNT = 50
_RETRY_INTERVAL_SECONDS = 0.02
_INDEX_ERRORS = (OSError, ValueError, LookupError, TypeError)

type FileWriter = Callable[[BinaryIO], object]


def format_storage_error(error: OSError | InputError) -> str:
    """Return the OS message behind `error` without its path, or else the message of `error`."""
    return getattr(error.__cause__ or error, "strerror", None) or str(error)


def _retry_on_permission_error[T](operation: Callable[[], T]) -> T:
    """Call `operation`, retrying on `PermissionError`.

    Windows denies replacing a file that is open for reading, and opening a file that is being replaced.
    """
    for _ in range(_RETRY_COUNT):
        try:
            return operation()
        except (OSError, InputError) as error:
            if not isinstance(error.__cause__ or error, PermissionError):
                raise
        time.sleep(_RETRY_INTERVAL_SECONDS)
    return operation()


class SessionStore:
    """One session directory. The process using it holds a file lock, which the OS releases when that process exits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.kind, self.digest, _ = path.name.split("-")
        self._lock = FileLock(path / _LOCK_FILENAME, timeout=0, thread_local=False)

    def acquire_lock(self) -> bool:
        """Try to lock the directory without blocking. Return False if another process holds the lock."""
        with suppress(Timeout):
            self._lock.acquire()
        return self._lock.is_locked

    def _require_lock(self) -> None:
        """Acquire the lock, or raise `InputError` if another process holds it."""
        if not self.acquire_lock():
            raise InputError("it is open in another “synth paint”")

    def release_lock(self) -> None:
        self._lock.release(force=True)

    def read_index(self) -> dict[str, Any]:
        """Parse `index.json`. Raise `InputError` if it has another format version."""
        index: dict[str, Any] = json.loads(_retry_on_permission_error((self.path / _INDEX_FILENAME).read_bytes))
        if index["version"] != FORMAT_VERSION:
            raise InputError("another version of synth wrote it")
        return index

    def write(self, index: Mapping[str, Any], files: Mapping[str, FileWriter]) -> None:
        """Write the missing `files`, then `index`, then delete unreferenced files. Recovers from failed writes."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        self._require_lock()
        existing_names = {path.name for path in self.path.iterdir()}
        for name in files.keys() - existing_names:
            write_atomically(self.path / name, files[name])
        content = json.dumps({"version": FORMAT_VERSION, **index}).encode()
        _retry_on_permission_error(
            lambda: write_atomically(self.path / _INDEX_FILENAME, lambda file: file.write(content))
        )
        for name in existing_names - {*files, _INDEX_FILENAME, _LOCK_FILENAME}:
            with suppress(PermissionError):  # open in another process on Windows; the next write deletes it
                (self.path / name).unlink()

    def delete(self) -> None:
        """Delete the directory. Raise `InputError` if the session is open or the deletion fails."""
        try:
            self._require_lock()
            self.release_lock()  # Windows cannot delete a file that is open
            shutil.rmtree(self.path)
        except (OSError, InputError) as error:
            raise InputError(f"cannot delete {self.path}: {format_storage_error(error)}") from error

    def read_thumbnail(self) -> bytes:
        """Return the JPEG thumbnail, or empty bytes if it is unreadable."""
        with suppress(OSError):
            return (self.path / THUMBNAIL_FILENAME).read_bytes()
        return b""

    def get_age_days(self) -> float:
        """Return the days since the index was last written, or else the directory; 0 if neither exists."""
        with suppress(OSError):
            index_path = self.path / _INDEX_FILENAME
            return (time.time() - (index_path if index_path.exists() else self.path).stat().st_mtime) / _SECONDS_PER_DAY
        return 0  # another process has just deleted it

    def can_expire(self) -> bool:
        """Return whether the index shows that the session is saved or unedited; False if the index is unreadable."""
        with suppress(*_INDEX_ERRORS):
            index = self.read_index()
            is_unedited = index["done"] == index["undone"] == [] if self.kind == "photo" else index["grown"] is None
            return is_unedited or index.get("saved") is True
        return False

    def to_dict(self) -> dict[str, Any]:
        """Return the start screen's entry for this session. "daysToExpiry" is None if it never expires."""
        try:
            index = self.read_index()
            name, summary = str(index["name"]), str(index["summary"])
        except _INDEX_ERRORS:
            name, summary = "Unknown image", "unreadable"
        return {
            "id": self.path.name,
            "kind": self.kind,
            "name": name,
            "summary": summary,
            "ageDays": self.get_age_days(),
            "daysToExpiry": MAX_AGE_DAYS - self.get_age_days() if self.can_expire() else None,
        }


class SessionRepository:
    """The collection of session directories under `root`."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or user_state_path("synth", appauthor=False) / "paint"

    def create_store(self, kind: str, digest: str) -> SessionStore:
        """Return a store with a new random name for the upload with `digest`. Its directory is not created yet."""
        return SessionStore(self.root / f"{kind}-{digest}-{secrets.token_hex(4)}")

    def list_stores(self) -> list[SessionStore]:
        """Return all stored sessions, newest first."""
        stores = [SessionStore(path) for path in self.root.glob("*") if _DIRECTORY_NAME_PATTERN.fullmatch(path.name)]
        return sorted(stores, key=SessionStore.get_age_days)

    def find_store(self, session_id: str) -> SessionStore:
        """Return the store whose directory is named `session_id`, or raise `InputError`."""
        for store in self.list_stores():
            if store.path.name == session_id:
                return store
        raise InputError(f"session {session_id!r} has been deleted")

    def prune(self) -> None:
        """Delete saved or unedited sessions beyond `MAX_AGE_DAYS` or `MAX_STORAGE_BYTES`, unless they are open.

        The newest `_MIN_RETAINED_SESSIONS` of them are exempt from the size limit.
        """
        total_bytes = 0
        for rank, store in enumerate(filter(SessionStore.can_expire, self.list_stores())):
            with suppress(OSError, InputError):
                total_bytes += sum(path.stat().st_size for path in store.path.iterdir())
                if (
                    total_bytes > MAX_STORAGE_BYTES and rank >= _MIN_RETAINED_SESSIONS
                ) or store.get_age_days() > MAX_AGE_DAYS:
                    store.delete()
