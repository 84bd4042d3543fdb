"""Writing a file in place, so that a kill or a power cut in the middle can be undone.

Renaming a copy over the file would be atomic, but it cuts hard links and loses the owner and extended attributes.
So the old and new bytes go to an undo log first: a folder with one record for each write that is under way.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from glasshound.core.i18n import LocalizedMessage

_SECTOR = 512  # an interrupted write ends at a multiple of this


class _Write(msgspec.Struct):
    path: bytes
    old: bytes | None  # None if the write creates the file
    new: bytes


class UndoLog:
    def __init__(self, home: Path) -> None:
        self._home, self._records = home, home / "writing"

    def write(self, path: Path, new: bytes) -> None:
        """Replace a file's bytes, or leave it as it was and raise OSError. A symbolic link in `path` is refused."""
        write = _Write(os.fsencode(path), _content_of(path), new)
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._records.mkdir(mode=0o700, exist_ok=True)
        with self._locked(fcntl.LOCK_SH):
            record = self._records / os.urandom(8).hex()
            try:
                _save(record, msgspec.msgpack.encode(write))
                _apply(write)
            except BaseException:
                _roll_back(write)  # if this fails too, the record stays for the next start
                record.unlink(missing_ok=True)
                raise
            record.unlink()

    def recover(self) -> list[LocalizedMessage]:
        """Undo the writes that were interrupted, and say what became of each file."""
        if not self._list_records():
            return []
        with self._locked(fcntl.LOCK_EX):  # this waits for live writers, so the records that remain are orphans
            return [note for record in self._list_records() if (note := self._recover(record))]

    def _recover(self, record: Path) -> LocalizedMessage | None:
        try:
            note = self._undo(msgspec.msgpack.decode(record.read_bytes(), type=_Write), record.name)
        except msgspec.DecodeError:  # the kill came while the record was saved, before the file was touched
            note = None
        except OSError as error:
            return LocalizedMessage("core.not_recovered", {"record": str(record), "cause": error.strerror})
        record.unlink()
        return note

    def _undo(self, write: _Write, name: str) -> LocalizedMessage | None:
        path = Path(os.fsdecode(write.path))
        with suppress(OSError):  # a file that cannot be put back is treated as one that someone has changed
            present = _content_of(path)
            if present in (write.old, write.new):
                return None
            if present is not None and _is_half_written(write, present):
                _roll_back(write)
                return LocalizedMessage("core.write_undone", {"path": str(path)})
        if not write.old:
            return None
        copy = self._home / "recovered" / name / path.name
        copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _save(copy, write.old)
        return LocalizedMessage("core.write_left", {"path": str(path), "copy": str(copy)})

    def _list_records(self) -> list[Path]:
        try:
            return list(self._records.iterdir())
        except OSError:
            return []

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        descriptor = os.open(self._records, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, mode)
            yield
        finally:
            os.close(descriptor)


def refuse_links(path: str | Path) -> None:
    """Raise if a path that was resolved earlier now has a link in it, since its target was never approved."""
    if os.path.realpath(path) != str(path):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))


def _open_directly(path: str | Path, flags: int) -> int:
    refuse_links(path)
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o666)
    try:  # O_NOFOLLOW covers only the last name, and a folder may have been swapped since the check
        refuse_links(path)
        if not os.path.samestat(os.fstat(descriptor), os.lstat(path)):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _content_of(path: Path) -> bytes | None:
    """Return None if there is no file. Opening it for writing makes a read-only file fail at once."""
    try:
        with open(path, "r+b", opener=_open_directly) as file:
            return file.read()
    except FileNotFoundError:
        return None


def _save(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _apply(write: _Write) -> None:
    size = len(write.old or b"")
    with os.fdopen(_open_directly(os.fsdecode(write.path), os.O_WRONLY | os.O_CREAT), "wb") as file:
        # Grow first: a full disk then fails before any old byte is gone.
        _write_at(file.fileno(), write.new[size:], size)
        _write_at(file.fileno(), write.new[:size], 0)
        file.truncate(len(write.new))
        os.fsync(file.fileno())


def _roll_back(write: _Write) -> None:
    path = Path(os.fsdecode(write.path))
    if _content_of(path) == write.old:
        return
    if write.old is None:
        path.unlink()
        return
    with open(path, "r+b", buffering=0, opener=_open_directly) as file:
        file.truncate(len(write.old))
        if file.readall() != write.old:
            _write_at(file.fileno(), write.old, 0)
        os.fsync(file.fileno())


def _write_at(descriptor: int, content: bytes, offset: int) -> None:
    done = 0
    while done < len(content):
        done += os.pwrite(descriptor, memoryview(content)[done:], offset + done)


def _is_half_written(write: _Write, present: bytes) -> bool:
    """Whether `_apply` or `_roll_back` can leave these bytes. Anything else is somebody's later work."""
    old, new, size = write.old or b"", write.new, len(present)
    grown, overwritten = old + new[len(old) :], new + old[len(new) :]
    if size not in (len(old), len(grown)) and not (len(old) < size < len(grown) and size % _SECTOR == 0):
        return False
    sectors = (slice(start, min(start + _SECTOR, size)) for start in range(0, size, _SECTOR))
    return all(present[sector] in (grown[sector], overwritten[sector]) for sector in sectors)
