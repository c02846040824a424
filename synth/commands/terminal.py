"""Terminal output. Results go to standard output; warnings and progress go to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TextIO

import click

from synth.runtime.errors import ArgumentValue, InputError, replace_arguments
from synth.runtime.progress import ProgressCallback, ignore_progress

_deferred_prints: ContextVar[list[Callable[[], None]] | None] = ContextVar("deferred", default=None)
_IRREGULAR_FLAGS = {"invert": "--invert-mask", "k": "-k"}  # the arguments whose flag differs from their name


def print_result(line: str) -> None:
    """Print `line` to standard output."""
    _print_line(line, sys.stdout)


def print_warning(line: str) -> None:
    """Print `line` to standard error, with Python argument names replaced by flags."""
    _print_line(substitute_flags(line), sys.stderr)


def substitute_flags(message: str) -> str:
    """Replace each Python argument that a library message names with its command-line flag."""
    return replace_arguments(message, _format_flag)


def _format_flag(name: str, value: ArgumentValue) -> str:
    """Return the command-line form of the argument `name=value`: `--name value`, `--name` or `--no-name`."""
    flag = _IRREGULAR_FLAGS.get(name, "--" + name.replace("_", "-"))
    if value is False:
        return flag.replace("--", "--no-")
    return flag if value is None or value is True else f"{flag} {value}"


def _print_line(line: str, stream: TextIO) -> None:
    """Print `line` with unprintable characters escaped, or queue it if `defer_output` is active."""
    encoding = stream.encoding or "utf-8"  # a pipe on Windows has a code page, which lacks most characters
    echo = partial(
        click.echo, _escape_unprintable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream
    )
    if (deferred := _deferred_prints.get()) is None:
        echo()
    else:
        deferred.append(echo)


def defer_output(deferred: list[Callable[[], None]]) -> AbstractContextManager[object]:
    """For a concurrent job: hide progress bars, and append a print function for each line to `deferred`."""
    return _deferred_prints.set(deferred)


def format_error(error: BaseException) -> str:
    """Format `error` as one printable line."""
    if isinstance(error, MemoryError):
        return f"not enough memory for this job. {error}".strip()
    if isinstance(error, OSError) and error.filename:
        return _escape_unprintable(f"{error.filename}: {error.strerror}")
    is_expected = isinstance(error, InputError | OSError)
    return _escape_unprintable(substitute_flags(" ".join(str(error).splitlines())) if is_expected else repr(error))


def _escape_unprintable(text: str) -> str:
    """Escape control characters and undecodable bytes, which file names may contain."""
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in "\n\t" else ascii(character)[1:-1] for character in text
    )


@contextmanager
def show_progress(label: str) -> Iterator[ProgressCallback]:
    """Yield a progress callback that draws a bar on a terminal, and announce any kernel compilation."""
    with notify_on_compile():
        if not sys.stderr.isatty() or _deferred_prints.get() is not None:
            yield ignore_progress
            return
        from rich import progress
        from rich.console import Console

        name = progress.TextColumn("{task.description}", markup=False)
        columns = name, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
        console = Console(stderr=True, soft_wrap=True)
        with progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
            task = bar.add_task(label, total=1)
            yield lambda fraction: bar.update(task, completed=fraction)


_has_announced_compilation = False


@contextmanager
def notify_on_compile() -> Iterator[None]:
    """Print a notice, once, if a kernel has to be compiled. This imports Numba, so validate the inputs first."""
    from numba.core import event

    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, compile_event: Any) -> None:
            """Print the notice at the first compilation in this process."""
            global _has_announced_compilation
            if not _has_announced_compilation:
                _has_announced_compilation = True
                print_warning("Compiling for this computer, which takes a few seconds the first time only.")

        def on_end(self, compile_event: Any) -> None:
            """Do nothing. The base class requires this method."""

    with event.install_listener("numba:compile", CompileListener()):
        yield
