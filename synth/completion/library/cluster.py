"""Descriptor computation on a Dask cluster. The scheduler and workers need synth; workers also need the photos."""

import os
import pkgutil
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import batched, islice
from pathlib import Path
from typing import Any

from synth.completion.library.indexing import DescriptorBatch, FileStat, compute_descriptor_batch
from synth.runtime.errors import InputError

_FILES_PER_TASK = 32
_PENDING_TASKS_PER_THREAD = 3  # keeps workers busy without submitting the entire library to the scheduler
_POLL_INTERVAL_SECONDS = 0.02
_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_TIMEOUT_SECONDS = 30  # how long to wait without any worker, while one starts or is replaced
_TASK_FUNCTION_NAME = f"{__name__}:_compute_batch_on_worker"


def compute_descriptors_on_cluster(scheduler: str, root: Path, files: Iterator[FileStat]) -> Generator[DescriptorBatch]:
    """Yield descriptor batches computed by the workers of `scheduler`; a backend for `update_index`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("using a scheduler requires Dask: pip install 'synth-by-example[cluster]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to the Dask scheduler at {scheduler}: {error}") from error
    with client:
        try:
            # The scheduler unpickles each task, although it runs none.
            client.run_on_scheduler(pkgutil.resolve_name, _TASK_FUNCTION_NAME)
            yield from _run_batches(client, root, batched(files, _FILES_PER_TASK, strict=False))
        except (ImportError, AttributeError) as error:
            raise InputError(f"the Dask scheduler at {scheduler} needs this version of synth: {error}") from error
        except (OSError, CancelledError) as error:
            raise InputError(f"lost the connection to the Dask scheduler at {scheduler}; rerun to resume") from error


class _WorkerMonitor:
    """Tracks the workers that can import synth. Any other worker would hold its tasks indefinitely."""

    def __init__(self, client: Any) -> None:
        self._client, self._last_worker_time = client, time.monotonic()
        self._is_compatible: dict[str, bool] = {}

    def get_thread_counts(self) -> dict[str, int]:
        """Return the thread count of each compatible worker, by address.

        Raise `InputError` if all workers are incompatible, or if none was available for `_WORKER_TIMEOUT_SECONDS`.
        """
        all_thread_counts, scheduler = self._client.nthreads(), self._client.scheduler.address
        if unchecked := [address for address in all_thread_counts if address not in self._is_compatible]:
            for address, response in self._client.run(
                pkgutil.resolve_name, _TASK_FUNCTION_NAME, workers=unchecked, on_error="return"
            ).items():
                if not isinstance(response, OSError):  # an OSError means that the worker has just died
                    self._is_compatible[address] = not isinstance(response, Exception)
        if all_thread_counts and all(self._is_compatible.get(address) is False for address in all_thread_counts):
            raise InputError(f"no worker of the Dask scheduler at {scheduler} has this version of synth")
        if compatible := {
            address: count for address, count in all_thread_counts.items() if self._is_compatible.get(address)
        }:
            self._last_worker_time = time.monotonic()
        elif time.monotonic() > self._last_worker_time + _WORKER_TIMEOUT_SECONDS:
            raise InputError(
                f"the Dask scheduler at {scheduler} has had no worker for {_WORKER_TIMEOUT_SECONDS} seconds"
            )
        return compatible


def _run_batches(client: Any, root: Path, batches: Iterator[Sequence[FileStat]]) -> Iterator[DescriptorBatch]:
    """Submit `batches` with a bounded queue and yield their results. Dask reassigns the tasks of a dead worker."""
    from distributed import KilledWorker

    pending: dict[Any, Sequence[FileStat]] = {}
    monitor = _WorkerMonitor(client)

    def submit_batch(batch: Sequence[FileStat]) -> None:
        placement = {"workers": list(thread_counts), "allow_other_workers": True} if thread_counts else {}
        pending[client.submit(_compute_batch_on_worker, root, batch, pure=False, **placement)] = batch

    while True:
        thread_counts = monitor.get_thread_counts()
        # An adaptive cluster starts its first worker only when a task is pending.
        free_slot_count = _PENDING_TASKS_PER_THREAD * max(sum(thread_counts.values()), 1) - len(pending)
        for batch in islice(batches, max(free_slot_count, 0)):
            submit_batch(batch)
        if not pending:
            return
        # Poll, because blocking on a task would not detect that no worker is left to run it.
        time.sleep(_POLL_INTERVAL_SECONDS)
        for future in [future for future in pending if future.done()]:
            batch = pending.pop(future)
            try:
                yield future.result()
            except KilledWorker:
                if len(batch) == 1:
                    path = root / os.fsdecode(batch[0][0])
                    yield [], [(path, f"cannot read {path}: it crashed every worker that tried to read it")]
                else:  # submit the files singly, to isolate the one that crashes workers
                    for file in batch:
                        submit_batch([file])


def _compute_batch_on_worker(root: Path, files: Sequence[FileStat]) -> DescriptorBatch:
    """Run `compute_descriptor_batch`, raising `InputError` if this worker cannot access the directory `root`."""
    if not root.is_dir():
        raise InputError(f"a worker cannot access {root}; every worker needs the photos at that path")
    return compute_descriptor_batch(root, files)
