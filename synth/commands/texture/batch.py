"""Job dispatch of `grow` and `tile`: one job for all examples, or with `--each` a batch of one job per example."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from synth.commands.batch import make_unique_stems, run_batch
from synth.commands.journal import Journal
from synth.commands.options import check_mutually_exclusive
from synth.commands.outputs import OutputOptions
from synth.commands.results import Report
from synth.commands.terminal import print_result, print_warning
from synth.commands.texture.job import TextureJob
from synth.commands.texture.options import TextureOptions
from synth.imaging.files import list_image_files
from synth.materials.naming import is_material_directory
from synth.runtime.atomic_write import check_output_directory
from synth.runtime.errors import InputError


def run_texture_jobs(
    paths: Sequence[Path],
    suffix: str,
    options: TextureOptions,
    run_job: Callable[[TextureJob], list[Path]],
    other_inputs: Sequence[Path] = (),
) -> None:
    """Create the jobs for the examples in `paths` and call `run_job`, which returns the written paths, on each.

    `suffix` ends the default output names, and names the default directory of a batch. No output may overwrite one of
    `other_inputs`.
    """
    if not options.is_batch:
        run_job(TextureJob(paths, suffix, options, other_inputs))
        return
    check_mutually_exclusive(
        "--each", {"--with": options.maps, "--animate": options.animate, "--save-map": options.map_paths}
    )
    directory = OutputOptions(options.output, options.extension, options.quality).resolve_directory(
        "with --each"
    ) or Path(suffix)
    check_output_directory(directory / suffix)
    # Resolve the shared masks first, so that a missing one gives a single error and not one per example.
    excluded_paths = {directory.resolve(), *(mask.resolve(strict=True) for mask in options.avoid)}
    discovered = {entry.resolve(): entry for path in paths for entry in _iter_examples(path, excluded_paths)}
    journal = Journal(directory, "each")
    if previous_outputs := journal.find_outputs(set(discovered)) & set(discovered):
        print_result(f"Skipping the earlier results of these examples in {directory} ({len(previous_outputs)})")
    # A rerun can mistake results for examples only if both are in the same directory.
    needs_journal = any(entry.parent.resolve() == directory.resolve() for entry in discovered.values())
    if not (examples := [entry for resolved, entry in discovered.items() if resolved not in previous_outputs]):
        raise InputError(f"there are no examples in {', '.join(map(str, paths))}")
    if len(options.avoid) not in (0, 1, len(examples)):
        raise InputError(f"give one --avoid for all, or one for each of the {len(examples)} examples, in their order")
    stems = make_unique_stems(examples)

    def run_example(example: Path, report: Report) -> None:
        """Run the job of one `example`, and journal its outputs if a rerun could mistake them for examples."""
        avoid = (options.avoid[examples.index(example)],) if len(options.avoid) > 1 else options.avoid
        job_options = replace(options, output=directory, avoid=avoid, batch_stem=stems[example])
        written_paths = run_job(TextureJob([example], suffix, job_options, other_inputs))
        if needs_journal:
            journal.add_entry(example, {directory / path.relative_to(directory).parts[0] for path in written_paths})
        report["status"] = "done"

    run_batch(examples, run_example, f"{{done}} {suffix}, {{failed}} failed.")


def _iter_examples(path: Path, excluded_paths: set[Path]) -> Iterator[Path]:
    """Yield `path` if it is an image or a material directory, and else the images and materials directly in it.

    Entries whose resolved path is in `excluded_paths` are skipped.
    """
    if not path.is_dir() or is_material_directory(list_image_files(path)):
        yield from [path] * (path.resolve() not in excluded_paths)
        return
    subdirectories = sorted(entry for entry in path.iterdir() if entry.is_dir() and not entry.name.startswith("."))
    for entry in [*list_image_files(path), *subdirectories]:
        if entry.resolve() in excluded_paths:
            continue
        if entry.is_dir() and not is_material_directory(list_image_files(entry)):
            print_warning(f"Skipping {entry}: not a directory with the maps of one material")
        else:
            yield entry
