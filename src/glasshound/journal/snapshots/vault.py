"""One project's snapshots: trees and files, each stored once by hash, in a SQLite file apart from the journal."""

import hashlib
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec

from glasshound.core.words import well_formed

# Of these, a snapshot knows only that they are there, and whether they have changed.
Uncopied = Literal["ignored", "large", "secret", "special", "unreadable"]
Kind = Literal["file", "link", "folder"] | Uncopied
FAULTS = (OSError, sqlite3.Error, zlib.error, msgspec.DecodeError, RecursionError)

_SCHEMA = """
PRAGMA auto_vacuum = FULL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (digest TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS roots (session TEXT, digest TEXT, whole INTEGER NOT NULL, UNIQUE (session, digest));
"""
_TREE = "t"  # begins a tree's digest, so that no file can pass for one


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Kind
    mode: int = 0
    digest: str = ""  # of a file's bytes, a link's target or a folder's tree
    stamp: int = 0  # of its size, times and inode
    fresh: bool = False  # written so lately that another write could leave the same stamp

    @property
    def copied(self) -> bool:
        return self.kind in ("file", "link", "folder")


class Tree(msgspec.Struct, array_like=True):
    entries: dict[bytes, Entry] = {}
    rules: str = ""  # a digest of the ignore rules that judged these entries


class Difference(NamedTuple):
    path: bytes
    before: Entry | None
    after: Entry | None


_DECODER = msgspec.msgpack.Decoder(Tree)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def same(one: Entry | None, other: Entry | None) -> bool:
    """Folders are alike whatever they hold."""
    if one is None or other is None:
        return one is other
    if not (one.copied and other.copied):
        return one.stamp == other.stamp
    return (one.kind, one.mode) == (other.kind, other.mode) and (one.kind == "folder" or one.digest == other.digest)


class Vault:
    """An object is counted once for each tree or session that names it, and goes with the last of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        self._db = sqlite3.connect(path, timeout=30, isolation_level=None)
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.Error:
            self._db.close()
            raise

    @classmethod
    def of(cls, home: Path, folder: Path | str) -> Self:
        return cls(home / "snapshots" / f"{digest_of(well_formed(str(folder)).encode())}.db")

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
        if not (row := self._db.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()):
            raise FileNotFoundError(f"{self.path}: {digest}")
        return zlib.decompress(row[0])

    def has(self, digest: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM uses WHERE digest = ?", (digest,)).fetchone())

    def tree(self, digest: str) -> Tree:
        return _DECODER.decode(self.read(digest)) if digest else Tree()

    def latest(self) -> str:
        """Any session's last snapshot of the whole folder. Its stamps spare the next one from reading every file."""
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

    def hold(self, session: str, tree: str, whole: bool) -> None:
        marks = self.path.with_name(session)  # they tell `forget` which vaults to open
        marks.mkdir(exist_ok=True)
        (marks / self.path.name).touch()
        if self._db.execute("INSERT OR IGNORE INTO roots VALUES (?,?,?)", (session, tree, whole)).rowcount:
            self._count([tree], 1)

    def release(self, session: str) -> None:
        with self.writing():
            rows = self._db.execute("SELECT digest FROM roots WHERE session = ?", (session,)).fetchall()
            self._db.execute("DELETE FROM roots WHERE session = ?", (session,))
            if not self._db.execute("SELECT 1 FROM roots").fetchone():
                self._db.rollback()
                self.path.unlink()
                return
            dropped = [digest for (digest,) in rows]
            while dropped:
                self._count([digest := dropped.pop()], -1)
                if self._db.execute("DELETE FROM uses WHERE digest = ? AND count = 0", (digest,)).rowcount:
                    dropped += _named_by(self.tree(digest)) if digest.startswith(_TREE) else []
                    self._db.execute("DELETE FROM contents WHERE digest = ?", (digest,))

    def differences(self, before: str, after: str, under: bytes = b"") -> Iterator[Difference]:
        """A folder comes before what it holds. With no `before`, this lists the whole of `after`."""
        if before == after:
            return
        old, new = self.tree(before).entries, self.tree(after).entries
        for name in sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)):
            path, sides = os.path.join(under, name), (old.get(name), new.get(name))  # noqa: PTH118 (bytes)
            if not same(*sides):
                yield Difference(path, *sides)
            if all(side is None or side.copied for side in sides):
                was, now = (side.digest if side and side.kind == "folder" else "" for side in sides)
                yield from self.differences(was, now, path)

    def _add(self, digest: str, data: bytes) -> bool:
        if new := self._db.execute("INSERT OR IGNORE INTO uses VALUES (?, 0)", (digest,)).rowcount:
            self._db.execute("INSERT INTO contents VALUES (?, ?)", (digest, zlib.compress(data, 1)))
        return bool(new)

    def _count(self, digests: list[str], more: int) -> None:
        self._db.executemany("UPDATE uses SET count = count + ? WHERE digest = ?", ((more, one) for one in digests))


def _named_by(tree: Tree) -> list[str]:
    return [entry.digest for entry in tree.entries.values() if entry.digest]


def forget(marks: Path) -> None:
    """Drop what only one session held. `marks` is its folder among the vaults."""
    for mark in marks.iterdir():
        path = marks.with_name(mark.name)
        try:
            with Vault(path) as vault:
                vault.release(marks.name)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # damaged, and so of no use to any session
            path.unlink()
    shutil.rmtree(marks)
