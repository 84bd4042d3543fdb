"""The files that a command or another program changed, read from the snapshots around its call."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from glob import iglob
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from glasshound.core.encoding import as_utf8
from glasshound.core.events import ToolResult
from glasshound.core.files import expand_user
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json
from glasshound.core.private_keys import without_private_keys
from glasshound.core.secrets import is_secret_file
from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, TreeEntry, same_content
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import display_path
from glasshound.tools.files.diff import lines_of, unified_diff

MAX_NAMED = 20  # for the model
MAX_DIFFS = 20
MAX_FILE_DIFF, MAX_WHOLE_DIFF = 10_000, 40_000  # characters
MAX_COMPARED_BYTES = 500_000
MAX_MATCHES, MIN_SECRET_BYTES = 1000, 8


class TreeSpan(NamedTuple):
    """Two snapshots of one folder."""

    folder: Path
    before: str
    after: str
    edited: frozenset[str] = frozenset()  # paths whose changes a file tool has already reported


class _File(NamedTuple):
    folder: Path
    path: Path
    name: str
    before: TreeEntry | None
    after: TreeEntry | None


class ChangedFiles:
    """Ignored files are left out, apart from secrets files, which are ignored for another reason."""

    def __init__(self, ctx: ToolContext, home: Path, spans: Sequence[TreeSpan]) -> None:
        self.ctx, self.home = ctx, home
        found: dict[Path, _File] = {}
        for span in spans:
            with suppress(*STORE_ERRORS), SnapshotStore.of(home, span.folder) as store:
                for file in self._files_in(store, span):
                    found[file.path] = file._replace(before=found.get(file.path, file).before)
        self.files = [file for file in found.values() if not same_content(file.before, file.after)]

    def added_to(self, result: ToolResult, arguments: Json, is_denied: Callable[[str], bool]) -> ToolResult:
        """Give the model the names, and the user the diff. A tool that gave its own diff has said both."""
        result = replace(result, changed=tuple(dict.fromkeys([*result.changed, *self.paths])))
        if result.diff or not self.files:
            return result
        observation, diff = f"{result.observation}\n{self.note}", self.diff(arguments, is_denied)
        return replace(result, observation=observation, diff=diff, from_snapshots=True)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(file.name for file in self.files)

    @property
    def note(self) -> str:
        """One line for the model."""
        names = [self._labelled(file) for file in self.files[:MAX_NAMED]]
        if more := len(self.files) - len(names):
            names.append(self.ctx.translate("jobs.more", count=more))
        return self.ctx.translate("jobs.changed", paths=", ".join(names))

    def diff(self, arguments: Json, is_denied: Callable[[str], bool]) -> str:
        def is_private(file: _File) -> bool:
            return self._is_secret(file) or is_denied(str(file.path))

        secrets = set(self._secrets_in_files_named(arguments))
        private_left = any(file.before and not file.after and is_private(file) for file in self.files)
        parts: list[str] = []
        for file in self.files[:MAX_DIFFS]:
            if sum(map(len, parts)) > MAX_WHOLE_DIFF:
                break
            # A new file may be the private one under another name.
            parts.append(self._diff_of(file, is_private(file) or (private_left and not file.before), secrets))
        if more := len(self.files) - len(parts):
            parts.append(self.ctx.translate("jobs.more_diffs", count=more) + "\n")
        return "".join(parts)

    def _files_in(self, store: SnapshotStore, span: TreeSpan) -> Iterator[_File]:
        for raw, *entries in store.differences(span.before, span.after):
            before, after = (entry if entry and entry.kind != "folder" else None for entry in entries)
            kinds, path = {entry.kind for entry in (before, after) if entry}, span.folder / os.fsdecode(raw)
            if not kinds or os.fsdecode(raw) in span.edited:
                continue
            if "ignored" not in kinds or is_secret_file(path, span.folder):
                yield _File(span.folder, path, well_formed(display_path(self.ctx, path)), before, after)

    def _labelled(self, file: _File) -> str:
        name = _on_one_line(file.name)
        if file.before and file.after:
            return name
        return self.ctx.translate("jobs.added" if file.after else "jobs.removed", path=name)

    def _is_secret(self, file: _File) -> bool:
        kinds = [entry.kind for entry in (file.before, file.after) if entry]
        return "secret" in kinds or is_secret_file(file.path, file.folder)

    def _secrets_in_files_named(self, arguments: Json) -> Iterator[bytes]:
        """A command such as `cp .env notes.txt` or `. .env; envsubst` must not put secrets in the journal by a copy."""
        folder = self.ctx.folder / str(arguments.get("cwd") or ".")
        for word in set(re.findall(r"[\w~.*?/-]+", " ".join(map(str, arguments.values())))):
            with suppress(OSError, ValueError):
                for path in map(folder.joinpath, islice(iglob(str(expand_user(word)), root_dir=folder), MAX_MATCHES)):  # noqa: PTH207
                    if is_secret_file(path, self.ctx.folder) and path.is_file():
                        with path.open("rb") as file:
                            lines = [line.strip() for line in lines_of(file.read(MAX_COMPARED_BYTES))]
                        values = (re.split(rb"[=:]", line, maxsplit=1)[-1].strip(b" \t\"',") for line in lines)
                        yield from (text for text in (*lines, *values) if len(text) >= MIN_SECRET_BYTES)

    def _diff_of(self, file: _File, hidden: bool, secrets: set[bytes]) -> str:
        name, translate = _on_one_line(file.name).lstrip("/"), self.ctx.translate
        names = f"a/{name}" if file.before else "/dev/null", f"b/{name}" if file.after else "/dev/null"
        header = "--- {}\n+++ {}\n".format(*names)
        old, new = (None, None) if hidden else (self._text(file.folder, one) for one in (file.before, file.after))
        if hidden or any(secret in text for text in (old, new) if text for secret in secrets):
            return f"{header}{translate('jobs.secret_not_shown')}\n"
        if old is None or new is None:
            return f"{header}{translate('jobs.not_shown')}\n"
        diff = self.ctx.secrets.mask(unified_diff(old, new, *names))
        if len(diff) <= MAX_FILE_DIFF:
            return diff
        kept = diff[: diff.rfind("\n", 0, MAX_FILE_DIFF) + 1]
        return f"{kept}{translate('tools.diff_cut', count=len(diff) - len(kept))}\n"

    def _text(self, folder: Path, entry: TreeEntry | None) -> bytes | None:
        """None if it is binary, large or not in the snapshot."""
        if entry is None:
            return b""
        with suppress(*STORE_ERRORS), SnapshotStore.of(self.home, folder) as store:
            if entry.copied and len(content := store.read(entry.digest)) <= MAX_COMPARED_BYTES:
                text = as_utf8(content)
                return text and without_private_keys(text.decode(errors="replace")).encode()
        return None


def _on_one_line(name: str) -> str:
    return name if name.isprintable() else repr(name)[1:-1]
