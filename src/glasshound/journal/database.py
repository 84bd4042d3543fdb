"""The journal's SQLite file: opening it, transactions, and going on when the disk is full."""

import fcntl
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.i18n import well_formed
from glasshound.journal import disk_space
from glasshound.journal.schema import migrate

# A full secure_delete would log every freed page, and `disk_space.shrink` cuts those off anyway.
_PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON; PRAGMA secure_delete=FAST"


class JournalFailure(GlasshoundError):
    """The journal cannot be written. Work must stop, since it could not be recorded."""


class JournalFile:
    def __init__(self, folder: Path | None = None) -> None:
        self.home = folder or home()
        self.path = self.home / "journal.db"
        self._reserve = disk_space.Reserve(self.home / "journal-reserve")
        with self._journal_errors():
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self.home / "journal.lock").open("ab") as held:  # one process at a time opens and migrates
                fcntl.flock(held, fcntl.LOCK_EX)
                self._connect()

    def _connect(self, first: str = "") -> None:
        if not self.path.exists():
            self.path.touch(0o600)
            first = disk_space.INCREMENTAL
        self._db = sqlite3.connect(self.path, timeout=30, isolation_level=None)
        self._db.create_function("casefold", 1, str.casefold, deterministic=True)  # SQLite's `lower` knows only ASCII
        try:
            self._db.executescript(f"{first}; {_PRAGMAS}")
            migrate(self._db)
        except sqlite3.OperationalError as error:
            self._db.close()
            if first or not disk_space.is_disk_full(error):
                raise
            # SQLite's shared-memory file needs space, but on a full disk sessions must still be listed and deleted.
            self._connect("PRAGMA locking_mode=EXCLUSIVE")

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check(self) -> None:
        if (verdict := self._query("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise JournalFailure("journal.damaged", path=self.path, cause=verdict)

    def _query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        bound = [well_formed(str(value)) if isinstance(value, str | Path) else value for value in values]
        with self._journal_errors():
            return self._db.execute(sql, bound).fetchall()

    @contextmanager
    def _transaction(self, size: int | None = None) -> Iterator[None]:
        with self._journal_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._reserve.fit(self._db, size)

    @contextmanager
    def _journal_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise JournalFailure("journal.unwritable", path=self.path, cause=error) from error
        except sqlite3.DatabaseError as error:
            raise JournalFailure("journal.damaged", path=self.path, cause=error) from error

    def _shrink(self) -> None:
        """Return free pages to the disk. If that fails, new events reuse them and the next delete tries again."""
        try:
            disk_space.shrink(self._db, disk_space.ROOMY)
        except sqlite3.DatabaseError as error:
            if disk_space.is_disk_full(error):
                self._reserve.release()
                with suppress(sqlite3.DatabaseError):
                    disk_space.empty_log(self._db)
                    disk_space.shrink(self._db, disk_space.TIGHT)
                with suppress(sqlite3.DatabaseError):  # a rewrite that did not fit has filled the log
                    disk_space.empty_log(self._db)

    def _retry_if_full(self, write: Callable[[], object]) -> None:
        """Call `write`. If the disk is full, free the reserve and the write-ahead log, and try once more."""
        for is_last_try in (False, True):
            try:
                write()
                return
            except JournalFailure as error:
                if not disk_space.is_disk_full(error.__cause__):
                    raise
                if is_last_try:
                    raise JournalFailure("journal.no_room", path=self.path) from error
            self._reserve.release()
            with suppress(sqlite3.DatabaseError):
                disk_space.empty_log(self._db)
