"""Options and argument types that several commands share."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from synth.runtime.errors import InputError

# click does not check readability, so that the code that opens a file reports every failure consistently.
PATH_TYPE = click.Path(path_type=Path, readable=False)
INPUT_PATH_TYPE = click.Path(path_type=Path, readable=False)  # marks input options, for wildcard expansion


class HiddenRangeOption(click.Option):
    """An option whose help omits click's bracketed suffix: the value range, the default and "required"."""

    def get_help_extra(self, ctx: click.Context) -> Any:
        """Return no items for the bracketed suffix."""
        return {}


def make_output_option[Command: Callable[..., Any]](help: str) -> Callable[[Command], Command]:
    """Return the decorator for `-o`, with a command-specific help text."""
    return click.option("-o", "--output", type=PATH_TYPE, metavar="PATH", help=help)


def _parse_extension(name: str) -> str:
    """Convert the value of `--format` to a lowercase extension with a dot."""
    from synth.imaging.io.formats import WRITABLE_EXTENSIONS

    if (extension := "." + name.lower().removeprefix(".")) not in WRITABLE_EXTENSIONS:
        raise click.BadParameter(f"{name!r} is not one of {' '.join(writable[1:] for writable in WRITABLE_EXTENSIONS)}")
    return extension


def _apply_thread_count(ctx: click.Context, param: click.Parameter, threads: int | None) -> None:
    """Set the thread count of synth and OpenImageIO to the value of `--threads`, if given."""
    if threads is not None:
        from synth.runtime.threads import set_threads

        set_threads(threads)
        # OpenImageIO reads this when it is imported.
        os.environ.setdefault("OPENIMAGEIO_OPTIONS", f"threads={threads},exr_threads={threads if threads > 1 else -1}")


format_option = click.option(
    "--format",
    "extension",
    type=_parse_extension,
    metavar="EXT",
    help="Output format, such as jpg, tif or webp (default: the extension of -o, or a lossless format).",
)
quality_option = click.option(
    "--quality",
    type=click.IntRange(1, 100),
    metavar="1..100",
    cls=HiddenRangeOption,
    help="For JPEG, AVIF and WebP (default: high; an edited JPEG keeps its tables, and WebP is lossless).",
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="N",
    cls=HiddenRangeOption,
    help="Random seed; another seed gives another result (default: 0).",
)
threads_option = click.option(
    "--threads",
    type=int,
    metavar="N",
    callback=_apply_thread_count,
    expose_value=False,
    help="Number of threads (default: one per core). The result does not depend on it.",
)


def check_mutually_exclusive(option: str, other_options: Mapping[str, object]) -> None:
    """Raise `InputError` for the first truthy value in `other_options`, naming its flag (the key) and `option`.

    Call it only if `option` was given. For an option that accepts 0, pass `value is not None`.
    """
    for name, value in other_options.items():
        if value:
            raise InputError(f"{option} cannot be combined with {name}")
