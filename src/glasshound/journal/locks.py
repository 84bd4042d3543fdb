"""One process at a time owns a session, by a file lock that dies with the process."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO


def take(path: Path) -> BinaryIO | None:
    """Return the open file that holds the lock, or None if another process has it."""
    path.parent.mkdir(exist_ok=True)
    file = path.open("ab")
    for _ in range(5):  # `is_held` takes the lock for an instant
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            return file
    file.close()
    return None


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
