"""Helper for tests of session expiry."""

import os
import time


def backdate_sessions(directory, day_count):
    """Set the modification time of everything under `directory` to `day_count` days ago."""
    timestamp = time.time() - day_count * 86400
    for path in directory.rglob("*"):
        os.utime(path, (timestamp, timestamp))
