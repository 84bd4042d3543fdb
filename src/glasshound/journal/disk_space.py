"""Returning the journal's unused space to the disk, even when the disk is full."""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

INCREMENTAL = "PRAGMA auto_vacuum = INCREMENTAL"
ROOMY, TIGHT = 500, 16  # pages or rows in one transaction: on a disk with room, and on a full one
_ROW_BYTES = 200  # that an event takes besides its data
_STEP = 128 * 1024
_MAX_RESERVE = 48 * _STEP  # SQLite lets its log grow to 4 MB before it moves the pages into the database


class Reserve:
    """A file that holds disk space for deleting sessions, since SQLite needs room even to delete safely.

    It must cover the pages that are still only in the write-ahead log, so it grows with a young journal.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unmeasured = 0  # bytes
        self._fitted = 0  # the size that was last asked for

    def fit(self, db: sqlite3.Connection, written: int | None = None) -> None:
        """Resize the reserve to suit the journal. It takes at most half of the free space, and failure is ignored.

        `written` is the bytes just added, where known. The journal is then measured only once they add up.
        """
        self._unmeasured += _STEP if written is None else written + _ROW_BYTES
        if self._fitted and self._unmeasured < _STEP // 4:
            return
        self._unmeasured = 0
        with suppress(OSError, sqlite3.Error):
            journal = db.execute("PRAGMA page_count").fetchone()[0] * db.execute("PRAGMA page_size").fetchone()[0]
            if (size := min((journal // _STEP + 3) * _STEP, _MAX_RESERVE)) != self._fitted:
                self._fitted = size
                self._resize(size)

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        self._fitted = 0

    def _resize(self, size: int) -> None:
        self._path.touch(0o600)
        with self._path.open("ab") as file:
            if (missing := size - file.tell()) < 0:
                file.truncate(size)
            elif missing:  # random bytes, because a file system may compress zeros away
                file.write(os.urandom(min(missing, shutil.disk_usage(self._path).free // 2)))


def is_disk_full(error: BaseException | None) -> bool:
    """SQLite gives other codes when it meets a quota, or cannot make its shared-memory or rollback file."""
    codes = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


def empty_log(db: sqlite3.Connection) -> None:
    db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")


def shrink(db: sqlite3.Connection, pages: int) -> None:
    """Cut the free pages off the file, so many at a time, and empty the write-ahead log."""
    if not db.execute("PRAGMA auto_vacuum").fetchone()[0]:  # an older journal is rewritten once, to allow the rest
        db.executescript(f"{INCREMENTAL}; VACUUM")
    (free,) = db.execute("PRAGMA freelist_count").fetchone()
    for _ in range(0, free, pages):
        db.executescript(f"PRAGMA wal_checkpoint; PRAGMA incremental_vacuum({pages})")
    empty_log(db)
