"""Undoes recorded changes in a folder, and keeps whatever else has happened to it."""

import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from glasshound.core.i18n import LocalizedMessage, well_formed
from glasshound.insight.rewind.attribution import Change, ChangeHistory, Period
from glasshound.journal.snapshots.checkout import parent_of, path_in, write_entries
from glasshound.journal.snapshots.scan import MAX_FILE_BYTES, entries_at
from glasshound.journal.snapshots.store import SnapshotStore, TreeEntry, digest_of, is_folder, same_content
from glasshound.tools.files.diff import merge_three_way

MAX_PATHS = 20  # in one message


class Restoration:
    """What undoing some periods, given oldest first, would do to a folder. Nothing is written before `apply`.

    The changes in `others` are spared, and so is each path that `keep` accepts. If `only` is given, it picks the paths
    to undo. With `overwrite`, a later change that conflicts is given up.
    """

    def __init__(
        self,
        stack: ExitStack,
        home: Path,
        session: str,
        folder: Path,
        spans: Sequence[Period],
        others: Sequence[Period] = (),
        keep: Callable[[Path], bool] = lambda path: False,
        *,
        only: Callable[[Path], bool] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.folder, self._session, self._overwrite = folder, session, overwrite
        sources = {str(folder), *(span.source for span in (*spans, *others))}
        stores = {source: stack.enter_context(SnapshotStore.of(home, source)) for source in sources}
        self._store = stores[str(folder)]
        history = ChangeHistory(stores, spans, others)
        self._changes, self._contents = history.changes, history.contents
        self.possibly_user_edited = history.possibly_user_edited
        self.left = history.spared  # paths, by the reason that they stay as they are
        self.merged: set[bytes] = set()
        if only:
            self._narrow(only)
        self.now = self._scan(self._changes)
        self._contents |= {entry.digest: partial(self._store.read, entry.digest) for entry in self.now.values()}
        kept = {path for path in self._changes if keep(path_in(folder, path))}
        self.left |= {"by_choice": sorted(kept)} if kept else {}
        wanted = {path: self._undone(path, changes) for path, changes in self._changes.items() if path not in kept}
        self.wanted = {
            path: entry for path, entry in sorted(wanted.items()) if not same_content(entry, self.now.get(path))
        }
        self._spare_folders_in_use()
        self._drop_orphans()

    def content(self, entry: TreeEntry | None) -> bytes:
        return self._contents[entry.digest]() if entry and entry.kind != "folder" else b""

    def store_plan(self) -> tuple[str, str]:
        """Store and return two trees of the wanted paths: as they are, and as they will be."""
        store = self._store
        with store.writing():
            for entry in self.wanted.values():
                if entry and not is_folder(entry) and not store.has(entry.digest):
                    store.put(self.content(entry))
            before = store.put_entries(self._session, {path: self.now.get(path) for path in self.wanted})
            return before, store.put_entries(self._session, self.wanted)

    def store_outcome(self, paths: Sequence[bytes]) -> str:
        now = self._scan(paths)
        with self._store.writing():
            return self._store.put_entries(self._session, {path: now.get(path) for path in paths})

    def apply(self, save: Callable[[Path], None] = lambda path: None) -> list[LocalizedMessage]:
        """Write the files. Return the failures, and drop them from `wanted`. `save` gets each path beforehand."""
        to_unlink = {path for path in self.wanted if any(map(_made_a_link, self._changes[path]))}
        failed = write_entries(
            self.folder, self.now, self.wanted, self.content, save=save, to_unlink=to_unlink, links=self._links()
        )
        self.wanted = {path: entry for path, entry in self.wanted.items() if path not in failed}
        return failure_notes(failed)

    def _narrow(self, only: Callable[[Path], bool]) -> None:
        """Keep the chosen paths, and the missing folders that they need."""
        chosen = {path for path in chain(self._changes, *self.left.values()) if only(path_in(self.folder, path))}
        parents = {bytes(parent) for path in chosen for parent in Path(os.fsdecode(path)).parents}
        chosen |= {path for path in parents if not os.path.lexists(path_in(self.folder, path))}
        self._changes = {path: changes for path, changes in self._changes.items() if path in chosen}
        left = {reason: [path for path in paths if path in chosen] for reason, paths in self.left.items()}
        self.left = defaultdict(list, {reason: paths for reason, paths in left.items() if paths})

    def _scan(self, paths: Iterable[bytes]) -> dict[bytes, TreeEntry]:
        """A secret or large file is copied only if a snapshot has it already."""
        sides = {path: [side for change in self._changes[path] for side in change[:2]] for path in paths}
        edited = [path for path, all in sides.items() if any(side and side.kind == "file" for side in all)]
        return entries_at(self._store, self.folder, self._session, sides, edited)

    def _links(self) -> dict[int, bytes]:
        """For each wanted file with hard links, find a name that its inode still has in the folder."""
        inodes, found = {entry.inode for entry in self.wanted.values() if entry and entry.linked}, {}
        for path, _, entry in self._store.differences("", self._store.latest()) if inodes else ():
            with suppress(OSError):
                if entry and entry.inode in inodes and path_in(self.folder, path).lstat().st_ino == entry.inode:
                    found[entry.inode] = path
        return found

    def _undone(self, path: bytes, changes: Sequence[Change]) -> TreeEntry | None:
        state = now = self.now.get(path)
        for before, after, _ in reversed(changes):
            if same_content(state, before):
                continue
            if uncopied := next((entry for entry in (before, after, state) if entry and not entry.copied), None):
                if state or uncopied.kind != "moved_in":
                    lost = uncopied is before and (uncopied.modified or not state)
                    self.left["lost" if lost else uncopied.kind].append(path)
                break
            if same_content(state, after):
                state = before
            elif before and after and state and (joined := self._merge(before, after, state)):
                state = joined
                self.merged.add(path)
            elif self._overwrite:
                state = before
                self.merged.discard(path)
            else:
                self.left["conflict"].append(path)
                return now
        return state

    def _merge(self, before: TreeEntry, after: TreeEntry, now: TreeEntry) -> TreeEntry | None:
        if not before.kind == after.kind == now.kind != "link":
            return None
        if (data := merge_three_way(*map(self.content, (after, now, before)))) is None or len(data) > MAX_FILE_BYTES:
            return None
        self._contents[digest_of(data)] = lambda: data
        undone_bits = before.mode ^ after.mode
        return replace(now, mode=now.mode & ~undone_bits | before.mode & undone_bits, digest=digest_of(data))

    def _spare_folders_in_use(self) -> None:
        for path, entry in reversed([*self.wanted.items()]):
            if is_folder(self.now.get(path)) and not is_folder(entry):
                inside = (path + b"/" + bytes(Path(item.name)) for item in path_in(self.folder, path).iterdir())
                if any(inner not in self.wanted or self.wanted[inner] for inner in inside):
                    del self.wanted[path]
                    self.left["conflict" if entry else "not_empty"].append(path)

    def _drop_orphans(self) -> None:
        for path, entry in [*self.wanted.items()]:
            parent = parent_of(path)
            if entry and parent and not is_folder(self.wanted.get(parent, self.now.get(parent))):
                del self.wanted[path]
                self.left["conflict"].append(path)


def _made_a_link(change: Change) -> bool:
    """Whether the path became a hard link to some other file, which undoing the change must not write through."""
    before, after, _ = change
    return bool(after and after.linked and not (before and before.inode == after.inode))


def failure_notes(failed: Mapping[bytes, str]) -> list[LocalizedMessage]:
    causes: dict[str, list[bytes]] = defaultdict(list)
    for path, cause in failed.items():
        causes[cause].append(path)
    return [LocalizedMessage("rewind.unwritten", {"paths": list_paths(causes[one]), "cause": one}) for one in causes]


def display_path(path: bytes | str) -> str:
    return well_formed(os.fsdecode(path)).replace("\n", "\\n")


def name_in(folder: str, path: Path) -> str:
    """Name a path as the user reads and types it: relative to the session's folder if it is inside."""
    return display_path(str(path.relative_to(folder) if path.is_relative_to(folder) else path))


def list_paths(paths: Iterable[bytes | str]) -> str:
    names = sorted(set(map(display_path, paths)))
    return ", ".join(names[:MAX_PATHS]) + (f" … (+{len(names) - MAX_PATHS})" if len(names) > MAX_PATHS else "")


class Trash:
    """Where a rewind saves what it removes or overwrites. Glasshound never deletes from it.

    Only its owner can open the folder, which is created with the first file.
    """

    def __init__(self, home: Path, session: str) -> None:
        self.folder: Path | None = None
        self._root, self._session = home / "rewound", session
        self._names: Counter[str] = Counter()

    def saver(self, source: Path) -> Callable[[Path], None]:
        """The function copies a file in `source` to the same place under a folder of that name."""
        self._names[source.name] += 1
        name = source.name + (f"-{count}" if (count := self._names[source.name]) > 1 else "")
        seen: set[Path] = set()

        def save(path: Path) -> None:
            if path not in seen and (path.is_symlink() or path.is_file()):
                copy = self._create() / name / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy, follow_symlinks=False)
            seen.add(path)

        return save

    def _create(self) -> Path:
        if not self.folder:
            self._root.mkdir(mode=0o700, exist_ok=True)
            prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{self._session}-"
            self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self._root))
        return self.folder
