"""Glasshound's home folder, and safe reading and writing of configuration and other small files."""

import difflib
import fcntl
import os
import re
import shutil
import stat
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import pyjson5

from glasshound.core.encoding import decode
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.undo_log import UndoLog

MAX_CONFIG_BYTES = 1_000_000
# The mode bit that marks the empty `.git` and similar entries that the sandbox puts in a project that lacks them.
PLACEHOLDER = stat.S_ISVTX
_COMMENT_OR_STRING = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""", re.DOTALL)


def expand_user(path: str | Path) -> Path:
    """With `~` expanded. Unlike Path.expanduser, it takes `~nobody` for an ordinary name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real_path(path: Path) -> Path:
    """With links followed. Unlike Path.resolve before Python 3.13, it does not raise at a loop of them."""
    return Path(os.path.realpath(path))


def may_be_within(path: str | Path, folder: str | Path) -> bool:
    """As `Path.is_relative_to`, in any letter case, since some file systems ignore it. Use it to forbid, not allow."""
    return f"{path}/".casefold().startswith(f"{str(folder).rstrip('/')}/".casefold())


def ignores_case(folder: Path) -> bool:
    """Whether the folder's files also open under other spellings, as is usual on macOS and on Windows drives."""
    for place in (folder, *folder.parents):  # an empty folder cannot tell
        with suppress(OSError):
            names = {path.name for path in place.iterdir()}
            if other := next((one for one in map(str.swapcase, names) if one.isascii() and one not in names), None):
                return os.path.lexists(place / other)
    return False


def home() -> Path:
    return _home(os.environ.get("GLASSHOUND_HOME") or "~/.glasshound", os.environ.get("HOME")).absolute()


@cache
def _home(path: str, _users_home: str | None) -> Path:
    """Cached, because each tool call asks for it several times."""
    return expand_user(path)


def read_config_text(path: Path, limit: int = MAX_CONFIG_BYTES) -> str:
    """Read a hand-written UTF-8 file, without any BOM or CR. A missing file is empty."""
    try:
        return _with_lf(_read_small(path, limit).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise GlasshoundError("core.not_utf8", path=path, line=line) from error


def read_prose(path: Path) -> str:
    """Like `read_config_text`, in any encoding. Use it for text that is never parsed or written back."""
    text = decode(_read_small(path, MAX_CONFIG_BYTES))
    if text is None:
        raise GlasshoundError("core.not_text", path=path)
    return _with_lf(text)


def read_project_text(path: Path, root: Path) -> str:
    """Read a project's Markdown file, refusing a link that could send some private file to the provider."""
    if not ((target := real_path(path)).is_relative_to(root) and target.suffix.lower() == ".md"):
        raise GlasshoundError("turn.rules_link", path=path)
    return read_prose(path)


def _read_small(path: Path, limit: int) -> bytes:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):  # reading a pipe would wait for ever
            raise GlasshoundError("core.not_a_file", path=path)
        if status.st_size > limit:
            raise GlasshoundError("core.file_too_big", path=path, limit=limit)
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise GlasshoundError("core.unreadable", path=path, cause=error.strerror) from error


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_attachment(path: Path, name: str | Path, limit: int) -> None:
    if not path.is_file():
        raise GlasshoundError("attach.no_file", path=name)
    if path.stat().st_size > limit:
        raise GlasshoundError("attach.too_big", path=name, limit=limit)


def read_config_json(path: Path) -> dict[str, Any]:
    if not isinstance(value := parse_config_value(path), dict):
        raise GlasshoundError("core.not_an_object", path=path)
    return value


def parse_config_value(path: Path) -> Any:
    """Read JSON that may have comments and trailing commas. An empty file is an empty object."""
    text = read_config_text(path)
    try:
        value = pyjson5.decode(text) if text.strip() else {}
    except pyjson5.Json5Exception as error:
        near = re.search(r"near (\d+)", str(error.message))
        line = text.count("\n", 0, int(near[1]) - 1 if near else len(text)) + 1
        raise GlasshoundError("core.bad_json", path=path, line=line) from error
    if stray := stray_escape(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise GlasshoundError("core.stray_escape", where=f"{path}:{line}", escape=stray[0])
    return value


def stray_escape(json: str) -> re.Match[str] | None:
    r"""Find the first escape that JSON lacks. JSON5 would silently read the `\d` of a regex or a path as `d`."""
    for found in _COMMENT_OR_STRING.finditer(json) if "\\" in json else ():
        for escape in re.compile(r"\\.").finditer(json, *found.span()) if found[1] else ():
            if escape[0][1] not in "\"'\\/bfnrtu":
                return escape
    return None


def normalize_keys(given: Mapping[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    """Return the fields with their keys normalised: `Read-Only` and `readOnly` become `read_only`.

    An unknown key may be another program's, so it stays. One that is close to a known key is refused as a typo.
    """
    spellings, fields = {_letters(name): name for name in known}, {}
    for key, value in given.items():
        if not (name := spellings.get(_letters(key))) and (
            near := difflib.get_close_matches(key.strip().lower(), known, n=1, cutoff=0.85)
        ):
            raise GlasshoundError("core.misspelt_setting", where=where, key=key, near=near[0])
        fields[name or key] = value
    return fields


def spelling_in(given: Mapping[str, Any], name: str) -> str:
    """Return the key that `normalize_keys` would read as `name`, or else `name` itself."""
    return next((key for key in reversed(list(given)) if _letters(key) == _letters(name)), name)


def _letters(key: str) -> str:
    return re.sub(r"[-_\s]", "", key.lower())


def update_config_text(path: Path, change: Callable[[str], str]) -> None:
    """Rewrite an owner-only text file, which keeps its BOM and line endings. Other processes wait their turn."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        with path.open("rb") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            undo_interrupted_writes()  # the last holder of the lock may have been killed
            new = change(read_config_text(path)).encode()
            old = held.read()
            bom = BOM_UTF8 if old.startswith(BOM_UTF8) else b""
            new = new.removeprefix(bom).replace(b"\r\n", b"\n").replace(b"\n", line_ending(old))
            write_whole(real_path(path), bom + new)
    except OSError as error:
        raise GlasshoundError("core.unwritable", path=path, cause=error.strerror) from error


def line_ending(content: bytes) -> bytes:
    return b"\r\n" if 2 * content.count(b"\r\n") > content.count(b"\n") else b"\n"


def write_whole(path: Path, new: bytes) -> None:
    """Replace a file's bytes, or leave it as it was and raise OSError. Its links, mode, owner and attributes stay.

    `path` must be resolved: a symbolic link in it is refused.
    """
    change_together({path: new}, {})


def change_together(writes: Mapping[Path, bytes], moves: Mapping[Path, Path | None]) -> None:
    """Write files as `write_whole` does, and then move files, or delete those that go to None. All happens, or none."""
    UndoLog(home()).change(writes, moves)


def undo_interrupted_writes() -> list[LocalizedMessage]:
    """Put back each file that a kill left half written. Returns what the user should be told."""
    return UndoLog(home()).recover()


def has_git(folder: Path) -> bool:
    try:
        return not (folder / ".git").lstat().st_mode & PLACEHOLDER
    except OSError:
        return False


def back_up(file: Path) -> Path:
    """Copy a file that no snapshot covers to `NAME.~1~`, `NAME.~2~` and so on, as `cp --backup=numbered` does."""
    names = (file.with_name(f"{file.name}.~{number}~") for number in count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    shutil.copy2(file, copy)
    return copy
