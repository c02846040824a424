"""Numba JIT decorators and their on-disk cache."""

import hashlib
import os
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from platformdirs import user_cache_dir

_IMPORT_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^(?:from|import) (synth\b[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
_NUMBA_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},  # all but the flags that break tests for inf and NaN
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counting: it slows hot loops and compilation, and callers allocate
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is callable from Python, cached on disk and run without the GIL.

    A kernel neither validates nor allocates; its caller passes in every array.
    """
    compiled = numba.njit(nogil=True, **_NUMBA_OPTIONS)(function)
    previous_cache_directory = numba.config.CACHE_DIR
    cache_name = f"{function.__module__}-{_compute_source_digest(function.__module__)}"
    numba.config.CACHE_DIR = str(Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("synth"), cache_name))
    try:
        with suppress(RuntimeError):  # no writable cache directory: compile in each process
            disk_cache = _VerifiedCache(function)
            if cache_name in disk_cache.cache_path:  # Numba's fallback has no digest, and would go stale
                compiled._cache = disk_cache
    finally:
        numba.config.CACHE_DIR = previous_cache_directory
    return cast(Function, compiled)


def subkernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as part of each calling kernel."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subkernel that is always inlined, for short functions inside hot loops."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_NUMBA_OPTIONS)(function))


@cache
def _read_source(module: str) -> bytes:
    """Return the source of the module or package `module`, or b"" if there is none."""
    path = _IMPORT_ROOT.joinpath(*module.split("."))
    return b"".join(file.read_bytes() for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file())


@cache
def _find_imports(module: str) -> list[str]:
    """Return the synth modules that `module` imports at its top level, with `import` or `from ... import`."""
    candidates = (
        name
        for parent, members in _IMPORT_PATTERN.findall(_read_source(module).decode())
        for name in (parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members)))
    )
    return list(filter(_read_source, candidates))


@cache
def _compute_source_digest(module: str) -> str:
    """Hash the source of `module` and of its transitive synth imports. Numba itself tracks only one file."""
    modules = [module]
    for dependency in modules:
        modules += sorted(set(_find_imports(dependency)) - set(modules))
    settings = repr(numba.config.BOUNDSCHECK).encode()
    return hashlib.sha256(b"".join([settings, *map(_read_source, modules)])).hexdigest()[:16]


class _VerifiedCache(FunctionCache):  # type: ignore[misc]
    """Function cache that stores each signature in one checksummed file, named by the hash of its key.

    Numba's shared index of numbered files can map a signature to the wrong code after a failed or concurrent write.
    Here a corrupt entry is a cache miss, and a failed write leaves no valid entry.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compilation for `signature`, or None if it is missing or corrupt."""
        # The base method first imports all of Numba's typing rules (0.13 s), which loaded code never needs.
        with suppress(OSError):
            path = self._get_entry_path(signature, context.codegen())
            checksum, _, payload = path.read_bytes().partition(b"\n")
            if checksum == _compute_checksum(path, payload):
                return self._impl.rebuild(context, pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write `compiled` with its checksum, if it is cacheable. Write errors are ignored."""
        if self._impl.check_cachable(compiled):
            path, payload = self._get_entry_path(signature, compiled.codegen), dumps(self._impl.reduce(compiled))
            # No lock or rename is needed: a partial or interleaved write fails the checksum.
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_compute_checksum(path, payload) + b"\n" + payload)

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path:
        """Return the cache file path for `signature`, the target CPU, the source stamp and the Numba version."""
        key = (self._index_key(signature, codegen), self._impl.locator.get_source_stamp(), numba.__version__)
        return Path(
            self.cache_path, f"{self._impl.filename_base}.{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
        )


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Hash `payload` with the name of its file, so that an entry is valid under that name only."""
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()
