"""Work out what an edit would do, without touching the file."""

import codecs
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, get_args

from msgspec import Meta, Struct

from glasshound.core.encoding import encoding_of
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import Lang, translate, well_formed
from glasshound.core.private_keys import without_private_keys
from glasshound.core.read_ranges import first_unread_line
from glasshound.core.secrets import MASK, is_secret_file
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import MAX_EDIT_BYTES, clip_line, digest, display_path, fingerprint, open_file
from glasshound.tools.files.diff import as_diff, hunks, lines_of
from glasshound.tools.files.secret_diff import overwrite_hunks, replacement_hunks
from glasshound.tools.files.text import TextFile, find_all, nearest_line, rewrite, splice, with_lf

MAX_REPLACEMENTS = 200
MAX_COUNTED = 10_000
MAX_DIFF_CHARACTERS = 500_000
NEAREST_LINES = 30
_UNDECODED = "\ufffd".encode()
# The notices that mark omitted text in a tool's output. A model may copy one into a file.
_NOTICE_CODES = (
    *("tools.more_lines", "tools.line_cut", "tools.odd_bytes", "tools.guessed_encoding"),
    *("tools.spilled", "tools.partly_spilled", "tools.not_spilled", "lookup.more"),
    *("sandbox.head", "sandbox.whole", "attach.garbled", "attach.encoding"),
)
_NOTICE_FIELDS = ("first", "last", "next", "count", "size", "path", "end", "total", "name", "rivals")
_OTHER_NOTICES = (
    r"\[\.\.\. \d+ characters left out \.\.\.\]",  # a shortened result
    r"\[(?:Showing lines \d+-\d+ of \d+[^\n\]]*|\d+ more lines in file)\. Use offset=\d+ to continue\.\]",  # pi's
)


class Replacement(Struct, forbid_unknown_fields=True):
    old_str: str
    new_str: str
    replace_all: bool = False


Replacements = Annotated[list[Replacement], Meta(min_length=1, max_length=MAX_REPLACEMENTS)]


@dataclass(frozen=True)
class FileEdit:
    path: Path
    name: str
    before: bytes | None  # None where there is no file
    after: bytes | None
    diff: str
    stale: bool = False  # the file is not as the model last saw it
    known: bool = False  # the model has all the text of `after`
    secret: bool = False  # the file's text must stay out of the result


def plan_write(ctx: ToolContext, file_path: str, content: str, overwrite: bool = False) -> FileEdit:
    path, new = ctx.resolve(file_path), _encoded(content)
    if file_path.endswith("/"):
        raise GlasshoundError("tools.is_folder", path=file_path)
    _require_size(new, file_path)
    if not os.path.lexists(path):
        return plan_edit(ctx, file_path, None, new)
    file = read_editable(path, file_path)
    if not overwrite:
        raise GlasshoundError("tools.exists", path=file_path)
    if _is_stale(ctx, path, digest(file.content)):
        raise GlasshoundError("tools.changed", path=file_path)
    if line := _first_unread_line(ctx, path, file):
        raise GlasshoundError("tools.unread" if line == 1 else "tools.partly_read", path=file_path, line=line)
    return plan_edit(ctx, file_path, file, rewrite(file.utf8, new))


def plan_replace(ctx: ToolContext, file_path: str, replacements: Sequence[Replacement]) -> FileEdit:
    file = read_editable(ctx.resolve(file_path), file_path)
    after, secret = file.utf8, _is_secret(ctx, file_path)
    for number, replacement in enumerate(replacements, 1):
        old = with_lf(_encoded(replacement.old_str))
        where = f"{file_path} ({number}/{len(replacements)})" if len(replacements) > 1 else file_path
        if replacement.replace_all and old and old in with_lf(after):
            for start in reversed([found.start() for found in re.finditer(re.escape(old), with_lf(after))]):
                after = splice(after, start, start + len(old), _encoded(replacement.new_str))
                _require_size(after, file_path)
            continue
        start = _unique_offset(ctx, with_lf(after), old, where, secret)
        after = splice(after, start, start + len(old), _encoded(replacement.new_str))
        _require_size(after, file_path)
    return plan_edit(ctx, file_path, file, after, replacements)


def plan_delete(ctx: ToolContext, file_path: str) -> FileEdit:
    named = Path(file_path)
    link = ctx.resolve(str(named.parent)) / named.name
    if os.path.islink(link):  # noqa: PTH114 (Path.is_symlink raises for a name that is too long)
        note = ctx.translate("tools.link_to", target=link.readlink())
        return FileEdit(link, display_path(ctx, link), None, None, _diff(ctx, link, (), deletes=True) + note + "\n")
    path = ctx.resolve(file_path)
    with open_file(path, file_path) as file:
        before = file.read(MAX_EDIT_BYTES + 1)
        if _is_stale(ctx, path, fingerprint(file)):
            raise GlasshoundError("tools.changed", path=file_path)
    if len(before) > MAX_EDIT_BYTES or _is_secret(ctx, file_path) or not (encoding := encoding_of(before)):
        note = ctx.translate("tools.not_shown", size=path.stat().st_size)
        return FileEdit(path, display_path(ctx, path), None, None, _diff(ctx, path, (), deletes=True) + note + "\n")
    removed = hunks(encoding.as_utf8(before).removeprefix(codecs.BOM_UTF8), b"")
    return FileEdit(path, display_path(ctx, path), before, None, _diff(ctx, path, removed, deletes=True))


def read_editable(path: Path, name: str) -> TextFile:
    with open_file(path, name) as file:
        content = file.read(MAX_EDIT_BYTES + 1)
    _require_size(content, name)
    if not (encoding := encoding_of(content)):
        raise GlasshoundError("tools.binary", path=name, size=len(content))
    return TextFile(name, content, encoding, encoding.as_utf8(content))


def plan_edit(
    ctx: ToolContext, file_path: str, file: TextFile | None, new: bytes, replacements: Sequence[Replacement] = ()
) -> FileEdit:
    """`new` is the whole text, in UTF-8. Without `replacements`, the model wrote all of it."""
    path, secret = ctx.resolve(file_path), _is_secret(ctx, file_path)
    name, old = display_path(ctx, path), file.utf8 if file else b""
    _refuse_placeholders(old, new, name)
    parts = _hunks(old, new, replacements, secret)
    if file is None:
        return FileEdit(path, name, None, new, _diff(ctx, path, parts, creates=True), known=True, secret=secret)
    return FileEdit(
        path,
        name,
        before=file.content,
        after=file.encoded(new),
        diff="" if new == old else _diff(ctx, path, parts),
        stale=_is_stale(ctx, path, digest(file.content)),
        known=not replacements or _first_unread_line(ctx, path, file) is None,
        secret=secret,
    )


def _refuse_placeholders(old: bytes, new: bytes, name: str) -> None:
    """Refuse to save a mask, a replacement character or a notice in place of text that the model never saw."""
    if new.count(MASK.encode()) > old.count(MASK.encode()):
        raise GlasshoundError("tools.would_lose_key", path=name, mask=MASK)
    if notices := _notice_pattern().findall(new.decode(errors="replace")):
        before = _notice_pattern().findall(old.decode(errors="replace"))
        if added := next((notice for notice in notices if notices.count(notice) > before.count(notice)), None):
            raise GlasshoundError("tools.would_save_notice", path=name, notice=added)
    if new.count(_UNDECODED) > old.count(_UNDECODED) and _undecodable(new) < _undecodable(old):
        raise GlasshoundError("tools.would_lose_bytes", path=name)


@cache
def _notice_pattern() -> re.Pattern[str]:
    """A notice must end its line, so one that is quoted in code is ignored."""
    data = dict.fromkeys(_NOTICE_FIELDS, 777)  # a number, because some fields have a numeric format
    texts = [translate(code, lang, **data).strip() for code in _NOTICE_CODES for lang in get_args(Lang)]  # type: ignore[arg-type]
    patterns = [re.escape(text).replace("777", r"[^\n{}]{1,300}?") for text in texts]
    return re.compile(rf"(?:{'|'.join([*patterns, *_OTHER_NOTICES])})(?=\r?$)", re.MULTILINE)


def _unique_offset(ctx: ToolContext, content: bytes, old: bytes, where: str, secret: bool) -> int:
    if not old:
        raise GlasshoundError("tools.empty_old", where=where)
    found = list(islice(find_all(content, old), max(2, min(MAX_COUNTED, 10 * MAX_EDIT_BYTES // len(old)))))
    if len(found) > 1:
        lines = ", ".join(str(content.count(b"\n", 0, offset) + 1) for offset in found[:5])
        count = f"{len(found)}+" if content.find(old, found[-1] + 1) >= 0 else len(found)
        raise GlasshoundError("tools.ambiguous", where=where, count=count, lines=lines)
    if found:
        return found[0]
    if MASK.encode() in old or _UNDECODED in old:
        raise GlasshoundError("tools.stand_in", where=where, mask=MASK)
    # Reading a secrets file needs approval, so a failed match must not quote it.
    line = None if secret else nearest_line(content, old)
    if line is None:
        raise GlasshoundError("tools.miss", where=where)
    first = max(line - 1, 0)
    last = line + min(old.count(b"\n") + 2, NEAREST_LINES)
    near = content.removeprefix(codecs.BOM_UTF8).split(b"\n", last)[first:last]
    text = "\n".join(clip_line(ctx, row.decode(errors="replace"), 300) for row in near)
    raise GlasshoundError("tools.near_miss", where=where, line=first + 1, text=text)


def _hunks(old: bytes, new: bytes, replacements: Sequence[Replacement], secret: bool) -> Iterable[bytes]:
    old, new = old.removeprefix(codecs.BOM_UTF8), new.removeprefix(codecs.BOM_UTF8)
    if not secret:
        return hunks(old, new)
    pairs = [(with_lf(_encoded(one.old_str)), with_lf(_encoded(one.new_str))) for one in replacements]
    return replacement_hunks(with_lf(old), pairs) if pairs else overwrite_hunks(old, new)


def _diff(ctx: ToolContext, path: Path, parts: Iterable[bytes], creates: bool = False, deletes: bool = False) -> str:
    name = display_path(ctx, path).lstrip("/")
    diff = as_diff(parts, "/dev/null" if creates else f"a/{name}", "/dev/null" if deletes else f"b/{name}")
    diff = ctx.secrets.mask(without_private_keys(diff))
    if len(diff) <= MAX_DIFF_CHARACTERS:
        return diff
    return f"{diff[:MAX_DIFF_CHARACTERS]}\n{ctx.translate('tools.diff_cut', count=len(diff) - MAX_DIFF_CHARACTERS)}\n"


def _is_secret(ctx: ToolContext, file_path: str) -> bool:
    """`.env` is often a link, so both its name and its target count."""
    names = (ctx.resolve(file_path), ctx.folder / expand_user(file_path))
    return any(is_secret_file(name, ctx.folder) for name in names)


def _first_unread_line(ctx: ToolContext, path: Path, file: TextFile) -> int | None:
    lines = len(lines_of(file.utf8.removeprefix(codecs.BOM_UTF8)))
    return first_unread_line(ctx.seen, path, digest(file.content), lines)


def _is_stale(ctx: ToolContext, path: Path, version: str) -> bool:
    return ctx.seen.get(str(path), version) != version


def _require_size(content: bytes, name: str) -> None:
    if len(content) > MAX_EDIT_BYTES:
        raise GlasshoundError("tools.too_big", path=name, limit=MAX_EDIT_BYTES)


def _undecodable(content: bytes) -> int:
    return len(content) - len(content.decode(errors="ignore").encode())


def _encoded(text: str) -> bytes:
    return well_formed(text).encode()
