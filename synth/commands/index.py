"""`synth index`: build or update the index of a photo directory for `synth fill --library`."""

from pathlib import Path

import click

from synth.commands.options import PATH_TYPE, threads_option
from synth.commands.terminal import print_result, print_warning, show_progress


@click.command(short_help="Index a directory of photos for fill --library.")
@click.argument("photo_directory", type=PATH_TYPE, metavar="FOLDER")
@click.option(
    "--index", "index_directory", type=PATH_TYPE, metavar="DIR", help="Index directory (default: in the user cache)."
)
@click.option("--prune", is_flag=True, help="Remove missing photos, even if they are most of the index.")
@click.option("--scheduler", metavar="ADDRESS", help="Compute descriptors on the Dask cluster with this scheduler.")
@threads_option
def index(photo_directory: Path, index_directory: Path | None, prune: bool, scheduler: str | None) -> None:
    """Index the photos in FOLDER and its subdirectories for `synth fill --library`.

    The photos are not modified. Rerun after a change or an interruption: only new and changed files are processed.
    """
    from synth.completion.library.search import Library

    with show_progress("Indexing") as progress:
        library = Library.build(photo_directory, index_directory, prune=prune, scheduler=scheduler, progress=progress)
    changes = library.changes
    for _, reason in changes.skipped:
        print_warning(f"Skipped: {reason}")
    counts = {"new or changed": changes.described, "moved": changes.moved, "removed": changes.removed}
    summary = [f"{count:,} {label}" for label, count in {**counts, "skipped": len(changes.skipped)}.items() if count]
    photo_count = len(library)
    details = ", ".join(summary) or "nothing has changed"
    print_result(f"{photo_count:,} photo{'s' * (photo_count != 1)} in {library.index} ({details})")
