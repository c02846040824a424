"""Process setup for the `synth` command: fast start-up and exit, and a bounded response time to Ctrl-C."""

import atexit
import faulthandler
import gc
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

INTERRUPTED_EXIT_CODE = 130  # the status that shells give for Ctrl-C
_INTERRUPT_TIMEOUT_SECONDS = 0.6  # for an interrupted command to clean up
_GC_THRESHOLD_OBJECTS = 200_000  # importing Numba allocates fewer, and none of them is garbage


def run_and_exit(command: Callable[[], object]) -> NoReturn:
    """Set up signals, standard error and garbage collection for this process, run `command`, and exit.

    The exit status is that of its `SystemExit`, 0 if it returns, 130 after Ctrl-C or SIGTERM, and 1 after any other
    error.
    """
    exit_code = 1

    def exit_immediately() -> None:
        """Run as the last exit handler, and skip interpreter finalization, which takes 0.1 s with Numba loaded."""
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(exit_code)

    atexit.register(exit_immediately)
    _silence_native_stderr()
    gc.set_threshold(_GC_THRESHOLD_OBJECTS)
    # Idle OpenBLAS threads otherwise spin for a tenth of a second, on the cores that the imports and kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_enforce_interruption, args=_create_signal_sockets(), daemon=True).start()
    try:
        command()
        exit_code = 0
    except SystemExit as error:
        exit_code = error.code if isinstance(error.code, int) else int(error.code is not None)
        raise
    except KeyboardInterrupt:
        exit_code = INTERRUPTED_EXIT_CODE
    sys.exit(exit_code)


def _silence_native_stderr() -> None:
    """Redirect descriptor 2, where libtiff and libpng print errors, and give `sys.stderr` a duplicate of it."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)  # opened first, so it is descriptor 2 if that was closed
    encoding = sys.stderr.encoding if sys.stderr else None
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=encoding, errors="backslashreplace")
    os.dup2(null_descriptor, 2)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # synth has its own size limit and warnings
    faulthandler.enable()  # so that a crash in compiled code still prints a traceback


def _create_signal_sockets() -> tuple[socket.socket, socket.socket]:
    """Return a socket pair that receives each signal number at once, even while the main thread runs native code."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    return receiver, sender


def _enforce_interruption(receiver: socket.socket, _sender: socket.socket) -> None:
    """After SIGINT or SIGTERM, wait `_INTERRUPT_TIMEOUT_SECONDS`, delete the staged files and exit the process.

    A decoder, the compiler or a kernel may delay the normal handling. `_sender` is passed only to keep it open.
    """
    while receiver.recv(1)[0] not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(_INTERRUPT_TIMEOUT_SECONDS)
    from synth.runtime.atomic_write import remove_staging_files

    remove_staging_files()
    if sys.stderr.isatty():
        os.write(sys.stderr.fileno(), b"\x1b[?25h\n")  # a progress bar hides the cursor
    os._exit(INTERRUPTED_EXIT_CODE)
