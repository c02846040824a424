"""Progress callbacks. An exception raised by a callback cancels the operation."""

from collections.abc import Callable

type ProgressCallback = Callable[[float], object]
"""Receives the completed fraction of the work, from 0 to 1. It may be called from any worker thread."""


def ignore_progress(fraction: float) -> None:
    """Do nothing. This is the default progress callback."""


def scale_progress(progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """Return a callback that maps a subtask's progress in [0, 1] to [`start`, `stop`] of `progress`."""
    return lambda fraction: progress(start + fraction * (stop - start))
