"""Helpers shared by the benchmarks: argument parsing, timing, peak memory and Markdown tables."""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from synth.runtime.threads import get_thread_count, set_threads


def parse_arguments(description: str | None, parts: Iterable[str]) -> argparse.Namespace:
    """Parse `DATA_DIRECTORY [PART ...]` into `.data` and `.parts`. The default is all of `parts`."""
    part_names = list(parts)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the benchmark data directory")
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(part_names)}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(part_names):
        parser.error(f"no such part: {', '.join(unknown)}")
    options.parts = options.parts or part_names
    return options


def measure_seconds(job: Callable[[], Any], run_count: int = 3) -> float:
    """Return the minimum wall time of `run_count` calls of `job`, which excludes first-call compilation."""
    times = []
    for _ in range(run_count):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_thread_speedup(job: Callable[[], Any], run_count: int = 2) -> float:
    """Return the time of `job` on one thread divided by its time on all threads."""
    thread_count = get_thread_count()
    set_threads(1)
    single_thread_seconds = measure_seconds(job, run_count)
    set_threads(thread_count)
    return single_thread_seconds / measure_seconds(job, run_count)


def measure_peak_megabytes(job: Callable[[], Any]) -> float:
    """Return the peak memory of `job` in Python objects and NumPy arrays. Kernels allocate nothing."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def print_row(*cells: Any) -> None:
    """Print one row of a Markdown table, with floats rounded to three significant digits below 1000."""
    texts = [f"{cell:.0f}" if isinstance(cell, float) and cell >= 1000 else cell for cell in cells]
    print("|", " | ".join(f"{text:.3g}" if isinstance(text, float) else str(text) for text in texts), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
