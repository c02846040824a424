"""The batch runner of `fill`, `grow --each` and `tile --each`: it continues after a failure and reports in order."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from threading import Lock

import click

from synth.commands.results import Report, create_report, make_failure_report
from synth.commands.terminal import defer_output, print_warning
from synth.runtime.atomic_write import iter_number_suffixes
from synth.runtime.threads import parallel_map


@dataclass
class _Task:
    """One input of a batch, with its report and its deferred terminal output."""

    path: Path
    report: Report
    deferred_output: list[Callable[[], None]] = field(default_factory=list)
    is_finished: bool = False


def run_batch(
    paths: Sequence[Path],
    process_input: Callable[[Path, Report], None],
    summary_template: str,
    print_report: Callable[[Report], None] = lambda report: None,
    can_run_in_parallel: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Call `process_input` for each of `paths`, print a summary, and exit with status 1 if any call failed.

    `process_input` sets the report's status to "done" or "skipped". `summary_template` is formatted with the counts
    `done`, `skipped` and `failed`. After the first "done", consecutive paths that pass `can_run_in_parallel` run in
    parallel.
    """
    tasks = [_Task(path, create_report(path)) for path in paths]
    unreported, report_lock = deque(tasks), Lock()

    def flush_reports(include_unfinished: bool = False) -> None:
        """Print deferred output and reports in order, up to the first unfinished task unless `include_unfinished`."""
        with report_lock:
            while unreported and (include_unfinished or unreported[0].is_finished):
                task = unreported.popleft()
                for print_line in task.deferred_output:
                    print_line()
                print_report(task.report)

    def run_task(task: _Task) -> None:
        """Process one input, record any exception in its report, and flush the finished reports."""
        try:
            process_input(task.path, task.report)
        except Exception as error:  # one failure must not stop the remaining inputs
            task.report |= make_failure_report(error)
            message = task.report["error"]
            print_warning(f"Error: {message}" if str(task.path) in message else f"Error: {task.path}: {message}")
        task.is_finished = True
        flush_reports()

    def run_task_in_worker(task: _Task) -> None:
        """Run `task` with its terminal output deferred, so that parallel tasks print in input order."""
        with defer_output(task.deferred_output):
            run_task(task)

    remaining_tasks = iter(tasks)
    try:
        for task in remaining_tasks:  # the first job imports and compiles, which threads should not do concurrently
            run_task(task)
            if task.report["status"] == "done":
                break
        for is_parallel, group in groupby(remaining_tasks, lambda task: can_run_in_parallel(task.path)):
            if is_parallel:
                parallel_map(run_task_in_worker, group)
            else:
                for task in group:
                    run_task(task)
    finally:
        flush_reports(include_unfinished=True)
    status_counts = Counter(task.report["status"] for task in tasks)
    print_warning(summary_template.format_map(status_counts))
    if status_counts["failed"]:
        raise click.exceptions.Exit(1)


def make_unique_stems(paths: Sequence[Path]) -> dict[Path, str]:
    """Return the output stem of each file or directory in `paths`, unique even on a case-insensitive file system."""
    # Append a dummy extension so that a dot in a directory name is not parsed as one.
    names = {path: Path(f"{path.resolve().name}.maps") if path.is_dir() else path for path in paths}
    stem_counts = Counter(name.stem.casefold() for name in names.values())
    stems, used_stems = {}, set()
    for path, name in names.items():
        base = name.stem if stem_counts[name.stem.casefold()] == 1 else f"{name.stem}_{name.suffix[1:]}"
        candidates = (base + suffix for suffix in iter_number_suffixes())
        stems[path] = next(stem for stem in candidates if stem.casefold() not in used_stems)
        used_stems.add(stems[path].casefold())
    return stems
