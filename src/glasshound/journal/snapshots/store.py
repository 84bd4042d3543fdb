"""One project's snapshots: trees and files, each stored once by hash, in a SQLite file apart from the journal.

A large file is stored as a list of chunks, which its other versions share.
"""

import hashlib
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from glasshound.core.i18n import well_formed
from glasshound.journal.disk_space import is_disk_full
from glasshound.journal.snapshots.chunking import MAX_BYTES, chunks_of

# For these kinds a snapshot records only that they exist, and whether they changed.
Uncopied = Literal["ignored", "large", "secret", "special", "unreadable", "moved_in"]
EntryKind = Literal["file", "link", "folder"] | Uncopied
STORE_ERRORS = (OSError, sqlite3.Error, zlib.error, msgspec.DecodeError, RecursionError)

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (digest TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS roots (session TEXT, digest TEXT, whole INTEGER NOT NULL, UNIQUE (session, digest));
"""
_TREE = "t"  # begins a tree's digest, so that no file can pass for one
_CHUNK_LIST = b"chunks "  # begins a list of digests, where any other content begins with zlib's header


class TreeEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: EntryKind
    mode: int = 0
    digest: str = ""  # of a file's bytes, a link's target or a folder's tree
    stamp: int = 0  # of its size, times and inode
    fresh: bool = False  # written so recently that another write could leave the same stamp
    modified: float = 0  # a regular file's mtime
    backdated: bool = False  # its mtime is older than its ctime, as after a move
    inode: int = 0
    linked: bool = False  # it has other hard links

    @property
    def copied(self) -> bool:
        return self.kind in ("file", "link", "folder")


class Tree(msgspec.Struct, array_like=True):
    entries: dict[bytes, TreeEntry] = {}
    rules: str = ""  # a digest of the ignore rules that judged these entries


class TreeChange(NamedTuple):
    path: bytes
    before: TreeEntry | None
    after: TreeEntry | None


_DECODER = msgspec.msgpack.Decoder(Tree)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def store_path(home: Path, folder: Path | str) -> Path:
    return home / "snapshots" / f"{digest_of(well_formed(str(folder)).encode())}.db"


def is_folder(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def same_content(one: TreeEntry | None, other: TreeEntry | None) -> bool:
    """Compare two entries. Folders are compared without their contents."""
    if one is None or other is None:
        return one is other
    if not (one.copied and other.copied):
        return one.stamp == other.stamp
    return (one.kind, one.mode) == (other.kind, other.mode) and (one.kind == "folder" or one.digest == other.digest)


class SnapshotStore:
    """Objects are reference-counted: each is deleted with the last tree, chunk list or session that names it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        self._db = sqlite3.connect(path, timeout=30, isolation_level=None)
        try:
            self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'roots'").fetchone():
                self._db.executescript(_SCHEMA)  # only then, because it writes, and the disk may be full
        except sqlite3.Error:
            self._db.close()
            raise

    @classmethod
    def of(cls, home: Path, folder: Path | str) -> Self:
        return cls(store_path(home, folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def read(self, digest: str) -> bytes:
        stored = self._stored(digest)
        return b"".join(map(self.read, chunks)) if (chunks := _chunks_in(stored)) else zlib.decompress(stored)

    def has(self, digest: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM uses WHERE digest = ?", (digest,)).fetchone())

    def tree(self, digest: str) -> Tree:
        return _DECODER.decode(self.read(digest)) if digest else Tree()

    def latest(self) -> str:
        """Return the latest whole-folder tree of any session. Its stamps let the next scan skip unchanged files."""
        row = self._db.execute("SELECT digest FROM roots WHERE whole ORDER BY rowid DESC LIMIT 1").fetchone()
        return str(row[0]) if row else ""

    def put(self, data: bytes) -> str:
        self._add(digest := digest_of(data), data)
        return digest

    def put_tree(self, tree: Tree) -> str:
        data = msgspec.msgpack.encode(Tree(dict(sorted(tree.entries.items())), tree.rules))
        if self._add(digest := _TREE + digest_of(data), data):
            self._count(_named_by(tree), 1)
        return digest

    def put_entries(self, session: str, entries: Mapping[bytes, TreeEntry | None]) -> str:
        """Store a flat tree, whose names are whole paths. Its files must be stored already."""
        flat = {path: replace(one, digest="") if is_folder(one) else one for path, one in entries.items() if one}
        self.hold(session, tree := self.put_tree(Tree(flat)), whole=False)
        return tree

    def hold(self, session: str, tree: str, whole: bool) -> None:
        marks = self.path.with_name(session)  # tells `delete_session_snapshots` which stores to open
        marks.mkdir(exist_ok=True)
        (marks / self.path.name).touch()
        held = self._db.execute("DELETE FROM roots WHERE session = ? AND digest = ?", (session, tree)).rowcount
        # A root's rowid is the time when it was last taken, which orders the roots of all stores by age.
        self._db.execute(
            """INSERT INTO roots (rowid, session, digest, whole)
            SELECT max(?, coalesce(max(rowid), 0) + 1), ?, ?, ? FROM roots""",
            (time.time_ns(), session, tree, whole),
        )
        self._count([tree], 1 - held)

    def root_times(self) -> list[int]:
        return [taken for (taken,) in self._db.execute("SELECT rowid FROM roots")]

    def drop(self, taken: int) -> None:
        """Drop the snapshot with this one of the `root_times`."""
        self._drop_roots("rowid = ?", taken)

    def release(self, session: str) -> None:
        try:
            self._drop_roots("session = ?", session)
        except sqlite3.OperationalError as error:
            if not is_disk_full(error):
                raise
            self._drop_roots("session = ?", session, one_by_one=True)

    def differences(self, before: str, after: str, under: bytes = b"") -> Iterator[TreeChange]:
        """Yield the changes, each folder before its contents. With no `before`, this lists the whole of `after`."""
        if before == after:
            return
        old, new = self.tree(before).entries, self.tree(after).entries
        for name in sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)):
            path, sides = os.path.join(under, name), (old.get(name), new.get(name))  # noqa: PTH118 (bytes)
            if not same_content(*sides):
                yield TreeChange(path, *sides)
            if all(side is None or side.copied for side in sides):
                was, now = (side.digest if side and side.kind == "folder" else "" for side in sides)
                yield from self.differences(was, now, path)

    def _drop_roots(self, condition: str, value: int | str, one_by_one: bool = False) -> None:
        """`one_by_one` is for a full disk: each object goes in a transaction of its own, which needs little room."""
        with self.writing():
            if not self._db.execute(f"SELECT 1 FROM roots WHERE NOT {condition}", (value,)).fetchone():
                self.path.unlink()
                self._db.rollback()
                return
            rows = self._db.execute(f"SELECT digest FROM roots WHERE {condition}", (value,))
            self._count(unused := [digest for (digest,) in rows], -1)
            self._db.execute(f"DELETE FROM roots WHERE {condition}", (value,))
            while unused and not one_by_one:
                unused += self._delete_if_unused(unused.pop())
        if one_by_one:  # this also finds what an interrupted run left behind
            unused = [digest for (digest,) in self._db.execute("SELECT digest FROM uses WHERE count = 0")]
        while unused:
            with self.writing():
                unused += self._delete_if_unused(unused.pop())

    def _delete_if_unused(self, digest: str) -> list[str]:
        """Return the objects that it named, which may now be unused too."""
        if not self._db.execute("DELETE FROM uses WHERE digest = ? AND count = 0", (digest,)).rowcount:
            return []
        named = (_named_by(self.tree(digest)) if digest.startswith(_TREE) else []) + _chunks_in(self._stored(digest))
        self._count(named, -1)
        self._db.execute("DELETE FROM contents WHERE digest = ?", (digest,))
        return named

    def _stored(self, digest: str) -> bytes:
        if not (row := self._db.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()):
            raise FileNotFoundError(f"{self.path}: {digest}")
        return bytes(row[0])

    def _add(self, digest: str, data: bytes) -> bool:
        if not self._db.execute("INSERT OR IGNORE INTO uses VALUES (?, 0)", (digest,)).rowcount:
            return False
        if len(data) > MAX_BYTES:
            self._count(chunks := [self.put(chunk) for chunk in chunks_of(data)], 1)
            stored = _CHUNK_LIST + " ".join(chunks).encode()
        else:
            stored = zlib.compress(data, 1)
        self._db.execute("INSERT INTO contents VALUES (?, ?)", (digest, stored))
        return True

    def _count(self, digests: list[str], more: int) -> None:
        self._db.executemany("UPDATE uses SET count = count + ? WHERE digest = ?", ((more, one) for one in digests))


def _named_by(tree: Tree) -> list[str]:
    return [entry.digest for entry in tree.entries.values() if entry.digest]


def _chunks_in(stored: bytes) -> list[str]:
    return stored.removeprefix(_CHUNK_LIST).decode().split() if stored.startswith(_CHUNK_LIST) else []


def delete_session_snapshots(marks: Path) -> None:
    """Drop what only one session held. `marks` is its folder in `snapshots/`."""
    for mark in marks.glob("*.db"):
        path = marks.with_name(mark.name)
        try:
            if path.exists():
                with SnapshotStore(path) as store:
                    store.release(marks.name)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # damaged, and so of no use to any session
            path.unlink()
    shutil.rmtree(marks)
