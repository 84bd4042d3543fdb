"""Taking one snapshot: list the folder, then read only the files whose stamps have changed."""

import os
import stat
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import PLACEHOLDER, expand_user, home, may_be_within
from glasshound.core.secrets import Secrets, is_secret_file
from glasshound.journal.snapshots.gitignore import IgnoreRules, rules_above
from glasshound.journal.snapshots.store import EntryKind, SnapshotStore, Tree, TreeEntry

MAX_FILE_BYTES = 10_000_000
MAX_EDITED_BYTES = 200_000_000
MAX_TOTAL_BYTES = 500_000_000
MAX_ENTRIES = 100_000
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that a file system has
_MOMENT_NS = 10**7  # a file that is written and then renamed into place takes less
_REPOSITORIES = {b".git", b".hg", b".jj", b".svn"}


class FolderTooLarge(GlasshoundError):
    """The folder cannot be copied whole."""


def stamp_of(status: os.stat_result) -> int:
    return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino))


def _backdated(status: os.stat_result) -> bool:
    return status.st_ctime_ns - status.st_mtime_ns > _MOMENT_NS


def _uncopied(kind: EntryKind, status: os.stat_result) -> TreeEntry:
    return TreeEntry(kind, stamp=stamp_of(status), modified=status.st_mtime if stat.S_ISREG(status.st_mode) else 0)


@dataclass
class _Listing:
    tree: Tree
    old: Tree
    old_digest: str
    unread: list[tuple[bytes, bytes, os.stat_result]] = field(default_factory=list)  # name, path, status
    folders: list[tuple[bytes, os.stat_result, "_Listing"]] = field(default_factory=list)  # name, status, listing


@dataclass
class Scan:
    store: SnapshotStore
    folder: Path
    secrets: Secrets
    only: Collection[bytes] | None = None  # these paths in the folder, in place of all
    heed_rules: bool = True
    since: str = ""  # what this tree copied is copied again, even if a rule now ignores it
    given_up: threading.Event = field(default_factory=threading.Event)
    edited: Collection[bytes] = ()  # those of `only` that a file tool writes: copied even if secret or large

    def __post_init__(self) -> None:
        self._entries = self._bytes = 0
        self._root, self._home = bytes(self.folder), bytes(home().resolve())
        self._settled = time.time_ns() - _CLOCK_TICK_NS
        paths = [Path(os.fsdecode(path)) for path in self.only or ()]
        self._wanted = {bytes(self.folder / step) for path in paths for step in (path, *path.parents)}
        self._edited = {os.path.join(self._root, path) for path in self.edited}  # noqa: PTH118 (bytes)

    def take(self, session: str) -> str:
        """Store a snapshot for as long as the session exists, and return its tree's digest."""
        whole = self.only is None
        if whole and may_be_within(expand_user("~").resolve(), self.folder):
            raise FolderTooLarge("rewind.home_folder", folder=self.folder)
        rules = rules_above(self.folder) if self.heed_rules else IgnoreRules()
        with self.store.writing():
            tree = self._store_tree(self._list(self._root, self.since or self.store.latest(), rules))
            self.store.hold(session, tree, whole)
        return tree

    def _list(self, folder: bytes, old_digest: str, rules: IgnoreRules) -> _Listing:
        with os.scandir(folder) as listed:
            found = {item.name: item for item in listed}
        if self.heed_rules:
            rules = rules.inside(folder, b".git" in found, b".gitignore" in found)
        if self.only is not None:
            found = {name: item for name, item in found.items() if item.path in self._wanted}
        old = self.store.tree(old_digest)
        listing, same_rules = _Listing(Tree({}, rules.digest), old, old_digest), old.rules == rules.digest
        self._entries += len(found)
        self._check()
        for name, item in found.items():
            try:
                status = item.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            known, stamp = old.entries.get(name), stamp_of(status)
            if (
                same_rules
                and known
                and known.stamp == stamp
                and not known.fresh
                and known.kind == "file"
                and known.inode
            ):
                listing.tree.entries[name] = known
                self._bytes += status.st_size
            elif entry := self._classify(listing, item, status, known, rules):
                listing.tree.entries[name] = entry
        return listing

    def _classify(
        self,
        listing: _Listing,
        item: os.DirEntry[bytes],
        status: os.stat_result,
        known: TreeEntry | None,
        rules: IgnoreRules,
    ) -> TreeEntry | None:
        """Return the entry for an item that is not copied. Queue any other, to be read once the limits are checked."""
        name, mode, stamp = item.name, status.st_mode, stamp_of(status)
        edited, whole = item.path in self._edited, self.only is None
        if (whole and item.path == self._home) or (mode & PLACEHOLDER and name.startswith(b".")):
            return None
        if whole and name in _REPOSITORIES:
            return TreeEntry("ignored", stamp=1)  # a fixed stamp, since even `git status` writes there
        was_folder, is_folder = bool(known and known.kind == "folder"), stat.S_ISDIR(mode)
        passed = was_folder and is_folder and listing.old.rules == rules.digest
        if not passed and rules.ignores(item.path, is_folder):
            if not (self.since and known and known.copied):
                return _uncopied("ignored", status)
            listing.tree.rules = ""  # the next snapshot must judge it again
        if is_folder:
            try:
                inner = self._list(item.path, known.digest if known and was_folder else "", rules)
            except (PermissionError, FileNotFoundError, NotADirectoryError):
                return TreeEntry("unreadable", stamp=stamp)
            listing.folders.append((name, status, inner))
        elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return TreeEntry("special", stamp=status.st_ino)
        elif not edited and stat.S_ISREG(mode) and is_secret_file(os.fsdecode(item.path), self.folder):
            return _uncopied("secret", status)
        elif status.st_size > (MAX_EDITED_BYTES if edited else MAX_FILE_BYTES):
            return _uncopied("large", status)
        else:
            self._bytes += status.st_size
            listing.unread.append((name, item.path, status))
        return None

    def _store_tree(self, listing: _Listing) -> str:
        entries = listing.tree.entries
        for name, path, status in listing.unread:
            self._check()
            entries[name] = self._copy(Path(os.fsdecode(path)), status)
        for name, status, inner in listing.folders:
            mode = stat.S_IMODE(status.st_mode)
            entries[name] = TreeEntry("folder", mode, self._store_tree(inner), backdated=_backdated(status))
        unchanged = listing.old_digest and listing.tree == listing.old
        return listing.old_digest if unchanged else self.store.put_tree(listing.tree)

    def _copy(self, path: Path, status: os.stat_result) -> TreeEntry:
        stamp = stamp_of(status)
        try:
            if stat.S_ISLNK(status.st_mode):
                return TreeEntry("link", 0, self.store.put(os.readlink(bytes(path))), stamp)  # noqa: PTH115 (as it is)
            # It may have become a link or a pipe since it was listed.
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                data = file.read(status.st_size) or b""
        except OSError:
            return _uncopied("unreadable", status)
        if bytes(path) not in self._edited and self.secrets.mask(data) != data:
            return _uncopied("secret", status)
        return TreeEntry(
            "file",
            stat.S_IMODE(status.st_mode),
            self.store.put(data),
            stamp,
            fresh=max(status.st_ctime_ns, status.st_mtime_ns) > self._settled,
            modified=status.st_mtime,
            backdated=_backdated(status),
            inode=status.st_ino,
            linked=status.st_nlink > 1,
        )

    def _check(self) -> None:
        if self.given_up.is_set():
            raise InterruptedError
        if self.only is None and (self._entries > MAX_ENTRIES or self._bytes > MAX_TOTAL_BYTES):
            raise FolderTooLarge(
                "rewind.too_wide", folder=self.folder, files=MAX_ENTRIES, megabytes=MAX_TOTAL_BYTES // 10**6
            )


def entries_at(
    store: SnapshotStore, folder: Path, session: str, paths: Collection[bytes], edited: Collection[bytes]
) -> dict[bytes, TreeEntry]:
    """Return the current entries at these paths and their parent folders, whatever the ignore rules say."""
    tree = Scan(store, folder, Secrets(), paths, heed_rules=False, edited=edited).take(session)
    return {path: entry for path, _, entry in store.differences("", tree) if entry}
