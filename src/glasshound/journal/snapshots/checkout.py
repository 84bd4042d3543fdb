"""Writing a snapshot's entries into a folder."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from glasshound.core.files import write_whole
from glasshound.core.undo_log import refuse_links
from glasshound.journal.snapshots.store import STORE_ERRORS, TreeEntry, digest_of, is_folder

ContentReader = Callable[[TreeEntry], bytes]


def write_entries(
    folder: Path,
    now: Mapping[bytes, TreeEntry],
    wanted: Mapping[bytes, TreeEntry | None],
    content: ContentReader,
    *,
    save: Callable[[Path], None] = lambda path: None,
    to_unlink: Collection[bytes] = (),
    links: Mapping[int, bytes] | None = None,
) -> dict[bytes, str]:
    """Change the folder's paths from `now` to `wanted`, and return the cause of each failure.

    `save` is called on each path before it is touched. A file keeps its hard links unless it is in `to_unlink`.
    `links` gives, by inode, files in the folder that a wanted one may have been linked to.
    """
    failed: dict[bytes, str] = {}
    modes = {path: entry.mode for path, entry in wanted.items() if entry and is_folder(entry)}

    def attempt(path: bytes, action: Callable[..., object], *arguments: object) -> None:
        try:
            if (parent := parent_of(path)) in failed:  # it may still be a link to somewhere else
                failed[path] = failed[parent]
            elif parent and not (is_folder(now.get(parent)) or is_folder(wanted.get(parent))):
                raise NotADirectoryError(os.fsdecode(parent))
            if path not in failed:
                refuse_links(path_in(folder, parent))
                action(path_in(folder, path), *arguments)
        except STORE_ERRORS as error:
            failed[path] = getattr(error, "strerror", None) or str(error)

    for path, entry in now.items():
        if is_folder(entry) and ~entry.mode & stat.S_IRWXU and wanted:
            with suppress(OSError):
                _change_mode(path_in(folder, path), entry.mode | stat.S_IRWXU)
                modes |= {} if path in wanted else {path: entry.mode}
    linked = {path for path in wanted if path in now and now[path].linked}
    for path in linked:  # writing one name changes the others
        attempt(path, save)
    for path in sorted(wanted, reverse=True):
        if path in now and (wanted[path] is None or is_folder(now[path]) != is_folder(wanted[path])):
            attempt(path, save)
            attempt(path, Path.rmdir if is_folder(now[path]) else Path.unlink)
    for path in sorted(wanted):
        if (new := wanted[path]) and not is_folder(new):
            in_place = path in linked and new.kind == "file" and path not in to_unlink
            attempt(path, save)
            attempt(path, _overwrite if in_place else _replace, new, content)
        elif new and not is_folder(now.get(path)):
            attempt(path, Path.mkdir)
    written = {path: entry for path, entry in wanted.items() if entry and entry.linked and path not in failed}
    _relink(folder, written, links or {})
    for path in sorted(modes, reverse=True):
        attempt(path, _change_mode, modes[path])
    return failed


def remove_temp_files(folder: Path, now: Mapping[bytes, TreeEntry], paths: Iterable[bytes]) -> None:
    """Remove the temporary files that a killed `write_entries` left behind."""
    for path in paths:
        if not (parent := parent_of(path)) or is_folder(now.get(parent)):
            _temp_path(path_in(folder, path)).unlink(missing_ok=True)


def path_in(folder: Path, path: bytes) -> Path:
    return folder / os.fsdecode(path)


def parent_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def _temp_path(path: Path) -> Path:
    return path.with_name(f".rewind-{digest_of(os.fsencode(path.name))[:12]}")


def _change_mode(path: Path, mode: int) -> None:
    refuse_links(path)
    path.chmod(mode)


def _replace(path: Path, entry: TreeEntry, content: ContentReader) -> None:
    """Write by renaming, so that a full disk leaves the old file whole, and nothing is written through a link."""
    data, temp = content(entry), _temp_path(path)
    try:
        temp.unlink(missing_ok=True)
        if entry.kind == "link":
            os.symlink(data, temp)  # noqa: PTH211 (a Path would tidy the target)
        else:
            with os.fdopen(os.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
            with suppress(OSError):
                owner = path.lstat() if os.path.lexists(path) else path.parent.stat()
                os.chown(temp, owner.st_uid, owner.st_gid)
            temp.chmod(entry.mode)
        temp.replace(path)
    finally:
        temp.unlink(missing_ok=True)


def _overwrite(path: Path, entry: TreeEntry, content: ContentReader) -> None:
    """Write in place, so that the file's other hard links get the same bytes."""
    data, mode = content(entry), stat.S_IMODE(path.lstat().st_mode)
    try:
        if not os.access(path, os.W_OK):
            _change_mode(path, mode | stat.S_IWUSR)
        write_whole(path, data)
        mode = entry.mode
    finally:
        if stat.S_IMODE(path.lstat().st_mode) != mode:
            _change_mode(path, mode)


def _relink(folder: Path, written: Mapping[bytes, TreeEntry], links: Mapping[int, bytes]) -> None:
    """Restore the hard links between files that have the same bytes and mode again."""
    first: dict[int, bytes] = {}
    for name, entry in written.items():
        path = path_in(folder, name)
        other = path_in(folder, links.get(entry.inode) or first.setdefault(entry.inode, name))
        temp = _temp_path(path)
        with suppress(OSError):  # the bytes are right without the link
            mine, theirs = path.lstat(), other.lstat()
            apart = mine.st_nlink == 1 and path != other
            if apart and mine.st_mode == theirs.st_mode and path.read_bytes() == other.read_bytes():
                temp.hardlink_to(other)
                temp.replace(path)
