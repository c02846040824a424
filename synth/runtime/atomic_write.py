"""Atomic file writes, and checks that an output path is writable and is not an input."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from synth.runtime.errors import InputError

_RESULT_NAME_PATTERN = re.compile(r"_(filled[\d_]*|(filled|layer)[\d_]*_sheet[\d_]*)$")
_staging_paths: set[Path] = set()
_publish_lock = Lock()  # keeps `remove_staging_files` from interrupting `publish_files`


def write_atomically(path: Path, write: Callable[[BinaryIO], object], *, replace: bool = True) -> Path:
    """Call `write` on a hidden staging file, then move the complete file to `path`. Return the final path.

    With `replace=False`, a numeric suffix is appended if `path` exists by then: `a.png`, `a_2.png`, `a_3.png`.
    """
    with reserve_staging_path(path, replace=replace) as staging_path:
        with _translate_write_errors(path), staging_path.open("xb") as file:
            write(file)
        return next(
            candidate for candidate in _iter_numbered_paths(path) if publish_files([(staging_path, candidate, replace)])
        )


@contextmanager
def reserve_staging_path(path: Path, *, replace: bool, extension: str = "") -> Iterator[Path]:
    """Yield an unused hidden path on the file system of `path`, and delete it on exit. No directory is created."""
    directory = _find_existing_ancestor(path if replace else path.parent / ".synth")
    staging_path = directory / f".synth-{os.urandom(6).hex()}.part{extension}"
    _staging_paths.add(staging_path)
    try:
        yield staging_path
    finally:
        with suppress(OSError):
            staging_path.unlink()
        _staging_paths.discard(staging_path)


def publish_files(files: Iterable[tuple[Path, Path, bool]]) -> bool:
    """Move each `(staging_path, path, replace)` to its final path, as one all-or-nothing transaction.

    Returns False if a path with `replace=False` exists. The staged files can then be published under other paths.

    On a file system without hard links, a file that has been replaced cannot be restored.
    """
    with ExitStack() as backups:
        replacements, new_files = [], []
        for staging_path, path, replace in files:
            # Write to a symlink's target, and keep the symlink.
            target = Path(os.path.realpath(path)) if replace else path
            with _translate_write_errors(path):
                target.parent.mkdir(parents=True, exist_ok=True)
                if replace and target.exists():
                    with staging_path.open("r+b") as file:  # flush to disk first, in case of a power failure
                        os.fsync(file.fileno())
                    staging_path.chmod(target.stat().st_mode)
                    replacements.append((staging_path, path, target))
                else:
                    new_files.append((staging_path, path, target, replace))
        # Each undo step is registered before its action, so that Ctrl-C cannot separate the two.
        with _publish_lock, ExitStack() as rollback:
            for staging_path, path, target, replace in new_files:
                with _translate_write_errors(path):
                    rollback.callback(_undo_publish, staging_path, staging_path.stat(), target)
                    if replace:
                        staging_path.replace(target)
                    elif not _link_exclusively(staging_path, target):
                        return False
            for staging_path, path, target in replacements:
                backup_path = backups.enter_context(reserve_staging_path(target, replace=True))
                rollback.callback(_restore_backup, backup_path, target)
                with suppress(OSError):  # without hard links, a replacement cannot be undone
                    backup_path.hardlink_to(target)
                with _translate_write_errors(path):
                    staging_path.replace(target)
            rollback.pop_all()
    return True


def remove_staging_files() -> None:
    """Delete the staging files of all writes in progress, before the process exits without unwinding."""
    with _publish_lock:
        for staging_path in list(_staging_paths):
            with suppress(OSError):
                staging_path.unlink()


def iter_number_suffixes() -> Iterator[str]:
    """Yield the suffixes that make a file name unique: "", "_2", "_3", ..."""
    yield ""
    yield from (f"_{number}" for number in count(2))


def is_result_name(path: Path) -> bool:
    """Return whether `path` is named like a filled photo or a contact sheet written by synth, numbered or not."""
    return _RESULT_NAME_PATTERN.search(path.stem) is not None


def find_unused_path(path: Path) -> Path:
    """Return `path`, or the first of `NAME_2`, `NAME_3`, ... that does not exist."""
    return next(candidate for candidate in _iter_numbered_paths(path) if not os.path.lexists(candidate))


def check_output_path(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise InputError if `path` is not writable or is the same file as one of `inputs`."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    check_not_input(path, inputs)
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: it is read-only or not a regular file")
    check_output_directory(path)


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `path` is the same file as one of `inputs`, including through a link."""
    target = Path(os.path.realpath(path))
    if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input, and would be overwritten; give the output another name")


def check_output_directory(path: Path) -> None:
    """Raise InputError if the parent directory of `path` cannot be created or written to."""
    directory = _find_existing_ancestor(path)
    if not directory.is_dir():
        raise InputError(f"cannot write {path}: {directory} is not a directory")
    if not os.access(directory, os.W_OK):
        raise InputError(f"cannot write {path}: the directory {directory} is read-only")
    for name in path.parts:
        with _translate_write_errors(path), suppress(FileNotFoundError):
            (directory / name).lstat()  # raises if the name is too long for this file system


def _find_existing_ancestor(path: Path) -> Path:
    """Return the nearest existing ancestor of `path`, with symlinks resolved."""
    return next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError to an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _iter_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, then `path` with `_2`, `_3`, ... appended to its stem."""
    return (path.with_stem(path.stem + suffix) for suffix in iter_number_suffixes())


def _undo_publish(staging_path: Path, staging_status: os.stat_result, path: Path) -> None:
    """Undo a rename or a hard link of `staging_path` to `path`, if one was made."""
    with suppress(OSError):
        if not staging_path.exists():
            path.rename(staging_path)
        elif os.path.samestat(staging_status, path.lstat()):
            path.unlink()


def _restore_backup(backup_path: Path, path: Path) -> None:
    """Move `backup_path` back to `path`. Errors, such as a missing backup, are ignored."""
    with suppress(OSError):
        backup_path.replace(path)


def _link_exclusively(staging_path: Path, path: Path) -> bool:
    """Atomically link `staging_path` to `path`, so that only one process gets it. Return False if `path` exists."""
    try:
        os.link(staging_path, path)
    except FileExistsError:
        return False
    except OSError:  # memory cards and some network drives have no hard links
        if os.path.lexists(path):
            return False
        staging_path.rename(path)
    return True
