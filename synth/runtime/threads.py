"""Shared thread pool for `nogil` kernels. Numba's `parallel=True` aborts after a fork or under two Python threads."""

import os
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import count, pairwise
from typing import Any

from synth.runtime.validation import check_integer

_thread_count = os.process_cpu_count() or 1


def set_threads(threads: int) -> None:
    """Set the number of threads that synth uses (default: one per core). Results do not depend on it."""
    global _thread_count
    _thread_count = check_integer(threads, "threads", 1)


def get_thread_count() -> int:
    return _thread_count


@cache
def _get_pool(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="synth")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a child inherits the pool but not its threads


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed in parallel. Items are started in order.

    The calling thread also runs items and never waits for a worker that has not started, so calls may nest. After an
    exception or Ctrl-C, no further item is started.
    """
    tasks = list(items)
    if min(_thread_count, len(tasks)) <= 1:
        return list(map(function, tasks))
    results: list[Any] = [None] * len(tasks)
    task_counter = count()
    is_stopped = False

    def run_tasks() -> None:
        nonlocal is_stopped
        try:
            while not is_stopped and (task_index := next(task_counter)) < len(tasks):
                results[task_index] = function(tasks[task_index])
        except BaseException:
            is_stopped = True
            raise

    # A cancelled future stays queued until a worker is free; it must not keep the items and results alive.
    weak_run_tasks = weakref.proxy(run_tasks)
    futures = [_get_pool(_thread_count - 1).submit(weak_run_tasks) for _ in range(min(_thread_count, len(tasks)) - 1)]
    try:
        run_tasks()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results


def parallel_map_ranges[Result](function: Callable[[int, int], Result], total: int, step: int) -> list[Result]:
    """Call `function(start, stop)` in parallel on consecutive ranges of length `step` that cover `range(total)`.

    The last range may be shorter. Return the results in order.
    """
    return parallel_map(lambda bounds: function(*bounds), pairwise([*range(0, total, step), total]))
