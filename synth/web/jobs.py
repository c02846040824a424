"""Background jobs: one thread per job kind, started and canceled to match the requested set."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from threading import Lock, Thread
from typing import Any

from synth.runtime.errors import InputError, replace_arguments
from synth.runtime.progress import ProgressCallback

type CommitCallback = Callable[[], object]

_TOOL_LABELS = {"avoid": "“Don't copy from here”", "only": "“Copy only from here”", "lines": "“Line to continue”"}


class JobCancelledError(Exception):
    """Raised from the progress callback of a job that is no longer requested."""


@dataclass(eq=False)
class JobRequest:
    """A job to run, with its failure handler and its progress in [0, 1]."""

    key: object  # a running job continues while it is requested with the same key, compared by identity
    # Runs without the state lock, and returns the callback that stores the result under that lock.
    compute: Callable[[ProgressCallback], CommitCallback]
    on_failure: CommitCallback
    progress: float = 0.0


class JobRunner:
    """Runs at most one job of each kind.

    `lock_for_update` locks the state and calls `reconcile` on exit. `report_error` receives a failed job's exception.
    """

    def __init__(
        self, lock_for_update: Callable[[], AbstractContextManager[object]], report_error: Callable[[Exception], None]
    ):
        self._lock_for_update, self._report_error = lock_for_update, report_error
        self._running: dict[str, JobRequest] = {}
        # To bound memory, a job waits until the job that it replaces has stopped.
        self._locks_by_kind: dict[str, Lock] = defaultdict(Lock)

    def reconcile(self, requests: Mapping[str, JobRequest]) -> None:
        """Start the new jobs in `requests`. Running jobs absent from it stop at their next progress report."""
        continuing = {
            kind: running
            for kind, running in self._running.items()
            if kind in requests and requests[kind].key is running.key
        }
        self._running = {**requests, **continuing}
        for kind in requests.keys() - continuing.keys():
            Thread(target=self._run_job, args=(kind, requests[kind], self._locks_by_kind[kind]), daemon=True).start()

    def get_progress(self) -> dict[str, Any]:
        """Return the completed fraction of each running job, by job kind."""
        return {kind: request.progress for kind, request in self._running.items()}

    def _run_job(self, kind: str, request: JobRequest, kind_lock: Lock) -> None:
        """Compute and commit one job, or report its failure. A canceled job has no effect."""

        def report_progress(fraction: float) -> None:
            """Store the completed `fraction`, or raise `JobCancelledError` if the job is no longer requested."""
            if self._running.get(kind) is not request:
                raise JobCancelledError
            request.progress = float(fraction)

        try:
            with kind_lock:
                report_progress(0)
                commit = request.compute(report_progress)
            with self._lock_for_update():
                report_progress(1)
                commit()
        except Exception as error:
            with self._lock_for_update():
                if self._running.get(kind) is not request:
                    return
                request.on_failure()
                self._report_error(error)
            if not isinstance(error, InputError | MemoryError):
                raise  # prints the traceback in the terminal


def format_error(error: Exception) -> str:
    """Format `error` as a sentence for the page, replacing parameter names with tool labels."""
    if isinstance(error, InputError):
        message = replace_arguments(str(error), lambda name, _: _TOOL_LABELS.get(name, name))
        return f"{message[:1].upper()}{message[1:]}."
    if isinstance(error, MemoryError):
        return "Not enough memory for this operation. Your edits are intact."
    return "Internal error in synth; see the traceback in the terminal."
