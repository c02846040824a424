"""Tests of the shared thread pool."""

import multiprocessing
import threading
import weakref

import numpy as np
import pytest

from synth.runtime.threads import parallel_map, parallel_map_ranges


def test_results_are_ordered_and_calls_can_nest(set_threads):
    set_threads(3)
    sums = parallel_map(lambda n: sum(parallel_map_ranges(lambda a, b: sum(range(a, b)), n, 7)), range(50))
    assert sums == [sum(range(n)) for n in range(50)]


def test_exception_propagates_and_cancels_remaining_items(set_threads):
    set_threads(2)
    barrier, started = threading.Barrier(2), []

    def raise_error(item):
        started.append(item)
        barrier.wait(60)
        raise KeyError(item)

    with pytest.raises(KeyError):
        parallel_map(raise_error, range(100))
    assert len(started) == 2


def test_nested_call_does_not_retain_results(set_threads):
    set_threads(2)
    barrier = threading.Barrier(2)

    def is_freed(item):
        barrier.wait(60)  # the pool is now busy, so the nested call's worker never starts
        result = weakref.ref(parallel_map(np.zeros, [1, 2])[0])
        barrier.wait(60)
        return result() is None

    assert parallel_map(is_freed, range(2)) == [True, True]


def run_two_concurrent_tasks(_):
    barrier = threading.Barrier(2)
    return sorted(parallel_map(lambda item: barrier.wait(60), range(2)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_creates_new_thread_pool(set_threads):
    set_threads(2)
    assert run_two_concurrent_tasks(None) == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(run_two_concurrent_tasks, [None]) == [[0, 1]]
