"""Keeping the snapshots of all projects within a limit."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, store_path

_HEADROOM = 0.8  # trim to this share of the limit, so that the next snapshot need not trim again
_SLACK = 0.01  # the share of the limit that a session may add between two checks


class TrimSchedule:
    """Decides when a session should call `trim`, which is too slow to run after every tool call."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._smallest: int | None = None  # the smallest size of the session's stores since the last check

    def is_due(self, folders: Iterable[Path], limit: int) -> bool:
        size = sum(_size(store_path(self._home, folder)) for folder in folders)
        if self._smallest is None or size - self._smallest > limit * _SLACK:
            self._smallest = size
            return True
        self._smallest = min(self._smallest, size)
        return False


def trim(home: Path, limit: int, spare_since: int) -> None:
    """Drop the oldest snapshots of all projects while they take over `limit` bytes.

    Those taken since `spare_since`, in nanoseconds, stay whatever their size.
    """
    sizes = {path: _size(path) for path in (home / "snapshots").glob("*.db")}
    if sum(sizes.values()) <= limit:
        return
    roots: list[tuple[int, Path]] = []
    for path in sizes:
        with suppress(*STORE_ERRORS), SnapshotStore(path) as store:
            roots += [(taken, path) for taken in store.root_times() if taken < spare_since]
    for path, oldest in groupby(sorted(roots), key=lambda root: root[1]):
        with suppress(*STORE_ERRORS), SnapshotStore(path) as store:
            for taken, _ in oldest:
                store.drop(taken)
                sizes[path] = _size(path)
                if sum(sizes.values()) <= limit * _HEADROOM:
                    return


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
