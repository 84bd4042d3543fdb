"""Writing a file in place, so that a kill or a power cut in the middle can be undone.

Renaming a copy over the file would be atomic, but it cuts hard links and loses the owner and extended attributes.
So the old and new bytes go to an undo log first: a folder with one record for each change that is under way.
"""

import errno
import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from glasshound.core.i18n import LocalizedMessage

_SECTOR = 512  # an interrupted write ends at a multiple of this


class _Write(msgspec.Struct):
    path: bytes
    old: bytes | None  # None if the write creates the file
    new: bytes


class _Move(msgspec.Struct):
    path: bytes
    target: bytes
    deletes: bool  # the file waits under a temporary name until the rest has succeeded


class _Change(msgspec.Struct):
    writes: list[_Write]
    moves: list[_Move]  # made after the writes


class UndoLog:
    def __init__(self, home: Path) -> None:
        self._home, self._records = home, home / "writing"

    def change(self, writes: Mapping[Path, bytes], moves: Mapping[Path, Path | None]) -> None:
        """Change all the files, or leave them as they were and raise OSError. A symbolic link in a path is refused."""
        change = _Change([_Write(os.fsencode(path), _content_of(path), new) for path, new in writes.items()], [])
        for path, target in moves.items():
            aside = path.with_name(f".glasshound-{os.urandom(8).hex()}")
            change.moves.append(_Move(os.fsencode(path), os.fsencode(target or aside), deletes=target is None))
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._records.mkdir(mode=0o700, exist_ok=True)
        with self._locked(fcntl.LOCK_SH):
            record = self._records / os.urandom(8).hex()
            begun = []
            try:
                _save(record, msgspec.msgpack.encode(change))
                for write in change.writes:
                    begun.append(write)
                    _apply(write)
                for move in change.moves:
                    _rename(move.path, move.target)
            except BaseException:
                # If this fails too, the record stays for the next start.
                _move_back(change.moves)
                for write in reversed(begun):
                    _roll_back(write)
                record.unlink(missing_ok=True)
                raise
            _finish(change)
            record.unlink()

    def recover(self) -> list[LocalizedMessage]:
        """Undo the changes that were interrupted, and say what became of each file."""
        if not self._list_records():
            return []
        with self._locked(fcntl.LOCK_EX):  # this waits for live writers, so the records that remain are orphans
            return [note for record in self._list_records() for note in self._recover(record)]

    def _recover(self, record: Path) -> list[LocalizedMessage]:
        try:
            notes = self._undo_change(_decoded(record.read_bytes()), record.name)
        except msgspec.DecodeError:  # the kill came while the record was saved, before any file was touched
            notes = []
        except OSError as error:
            return [LocalizedMessage("core.not_recovered", {"record": str(record), "cause": error.strerror})]
        record.unlink()
        return notes

    def _undo_change(self, change: _Change, name: str) -> list[LocalizedMessage]:
        if _reached_its_end(change):
            _finish(change)
            return []
        moved = [
            LocalizedMessage("core.write_undone", {"path": os.fsdecode(path)}) for path in _move_back(change.moves)
        ]
        copies = (f"{name}-{index}" if index else name for index in range(len(change.writes)))
        return [*moved, *filter(None, map(self._undo, change.writes, copies))]

    def _undo(self, write: _Write, name: str) -> LocalizedMessage | None:
        path = Path(os.fsdecode(write.path))
        with suppress(OSError):  # a file that cannot be put back is treated as one that someone has changed
            present = _content_of(path)
            if present == write.old:
                return None
            if present is not None and (present == write.new or _is_half_written(write, present)):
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


def _decoded(record: bytes) -> _Change:
    with suppress(msgspec.ValidationError):
        return msgspec.msgpack.decode(record, type=_Change)
    return _Change([msgspec.msgpack.decode(record, type=_Write)], [])  # as an earlier version saved it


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


def _rename(path: bytes, target: bytes) -> None:
    for one in (path, target):
        refuse_links(Path(os.fsdecode(one)).parent)
    if os.path.lexists(target):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), os.fsdecode(path))
    Path(os.fsdecode(path)).rename(os.fsdecode(target))


def _move_back(moves: Sequence[_Move]) -> list[bytes]:
    """Return the paths that were put back."""
    made = [move for move in reversed(moves) if os.path.lexists(move.target) and not os.path.lexists(move.path)]
    for move in made:
        _rename(move.target, move.path)
    return [move.path for move in made]


def _reached_its_end(change: _Change) -> bool:
    if change.moves:
        return not os.path.lexists(change.moves[-1].path)
    with suppress(OSError):
        return _content_of(Path(os.fsdecode(change.writes[-1].path))) == change.writes[-1].new
    return False


def _finish(change: _Change) -> None:
    for move in change.moves:
        if move.deletes:
            Path(os.fsdecode(move.target)).unlink(missing_ok=True)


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
