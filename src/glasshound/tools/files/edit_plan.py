"""Work out what an edit would do, without touching the file."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, get_args

from msgspec import Meta, Struct

from glasshound.core.encoding import encoding_of
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import Lang, LocalizedMessage, translate, well_formed
from glasshound.core.private_keys import without_private_keys
from glasshound.core.read_ranges import first_unread_line
from glasshound.core.secrets import MASK, is_secret_file
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import MAX_EDIT_BYTES, digest, display_path, fingerprint, open_file
from glasshound.tools.files.diff import as_diff, changed_lines, hunks, lines_of
from glasshound.tools.files.matching import UNDECODED, Quotation, find_spans, has_numbered_line, without_line_numbers
from glasshound.tools.files.notebook import is_notebook, open_notebook, refuse_invalid_notebook
from glasshound.tools.files.secret_diff import overwrite_hunks, replacement_hunks
from glasshound.tools.files.text import Draft, Splice, TextFile, rewrite, with_lf

MAX_REPLACEMENTS = 200
MAX_DIFF_CHARACTERS = 500_000
MISSES = ("tools.miss", "tools.nearest", "tools.stand_in", "patching.no_anchor")
_TABLE_SUFFIXES = ("", ".tsv", ".tab", ".csv", ".txt", ".dat", ".in", ".out", ".expected", ".golden", ".conllu")
# The notices that mark omitted text in a tool's output. A model may copy one into a file.
_NOTICE_CODES = (
    *("tools.more_lines", "tools.more_lines_of", "tools.line_cut", "tools.odd_bytes", "tools.guessed_encoding"),
    *("tools.spilled", "tools.partly_spilled", "tools.not_spilled", "lookup.more"),
    *("sandbox.head", "sandbox.whole", "attach.garbled", "attach.encoding", "notebook.shown"),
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
    before: bytes | None  # None where there is no file, or its content is not needed
    after: bytes | None
    diff: str
    stale: bool = False  # the file is not as the model last saw it
    known: bool = False  # the model has all the text of `after`
    secret: bool = False  # the file's text must stay out of the result
    renumbers: bool = False  # the numbers by which the model knows a notebook's cells have changed
    changed_lines: str = ""  # such as "12-15,40", where that helps the model
    moved_to: Path | None = None
    notes: Sequence[LocalizedMessage] = ()  # for the model

    @property
    def deletes(self) -> bool:
        return self.after is None and self.moved_to is None


def plan_write(
    ctx: ToolContext, file_path: str, content: str, overwrite: bool = True, *, even_unread: bool = False
) -> FileEdit:
    path, new = ctx.resolve(file_path), _encoded(content)
    if file_path.endswith("/"):
        raise GlasshoundError("tools.is_folder", path=file_path)
    _require_size(new, file_path)
    file = read_editable(path, file_path) if os.path.lexists(path) else None
    if _is_numbered_copy(path, file.utf8 if file else b"", new):
        raise GlasshoundError("tools.would_save_numbers", path=file_path)
    if file is None:
        return plan_edit(ctx, file_path, None, new)
    if not overwrite:
        raise GlasshoundError("tools.exists", path=file_path)
    if _is_stale(ctx, path, digest(file.content)):
        raise GlasshoundError("tools.changed", path=file_path)
    if not even_unread and (line := _first_unread_line(ctx, path, file)):
        raise GlasshoundError("tools.unread" if line == 1 else "tools.partly_read", path=file_path, line=line)
    return plan_edit(ctx, file_path, file, rewrite(file.utf8, new))


def plan_replace(ctx: ToolContext, file_path: str, replacements: Sequence[Replacement]) -> FileEdit:
    def find(draft: Draft, index: int) -> tuple[list[Splice], list[LocalizedMessage]]:
        one = replacements[index]
        where = f"{file_path} ({index + 1}/{len(replacements)})" if len(replacements) > 1 else file_path
        old, new = with_lf(_encoded(one.old_str)), _encoded(one.new_str)
        return find_spans(Quotation(ctx, draft, where, secret), old, new, one.replace_all)

    def in_order(draft: Draft) -> Iterator[LocalizedMessage]:
        for index in range(len(replacements)):
            spans, notes = find(draft, index)
            draft.change(spans)
            _require_size(draft.utf8, file_path)
            yield from notes

    def together(draft: Draft) -> list[LocalizedMessage]:
        found = [find(draft, index) for index in range(len(replacements))]
        spans = sorted(span for spans, _ in found for span in spans)
        if any(later.start < earlier.end for earlier, later in pairwise(spans)):
            raise GlasshoundError("patching.overlap", where=file_path)
        draft.change(spans)
        return [note for _, notes in found for note in notes]

    secret = is_secret(ctx, file_path)
    try:
        return plan_changes(ctx, file_path, in_order, replacements)
    except GlasshoundError as error:
        # In pi's form each replacement quotes the file as it was, so one may repeat what another adds.
        # A secrets file's diff is made by applying the replacements in order, so it would be wrong.
        if error.code == "tools.ambiguous" and not secret and not any(one.replace_all for one in replacements):
            with suppress(GlasshoundError):
                return plan_changes(ctx, file_path, together, replacements)
        raise


def plan_changes(
    ctx: ToolContext,
    file_path: str,
    change: Callable[[Draft], Iterable[LocalizedMessage]],
    quoted: Sequence[Replacement],
) -> FileEdit:
    """`change` edits a draft, and gives notes. A notebook is tried as cells, and then as the JSON that grep shows."""
    file = read_editable(path := ctx.resolve(file_path), file_path)
    misses = []
    for draft in filter(None, [open_notebook(path, file_path, file.utf8), Draft(file.utf8)]):
        try:
            notes = list(change(draft))
        except GlasshoundError as error:
            misses.append(error)
            if error.code not in MISSES:
                break
        else:
            return replace(plan_edit(ctx, file_path, file, draft.utf8, quoted, draft.shown_change()), notes=notes)
    raise misses[0]


def link_at(ctx: ToolContext, file_path: str) -> Path | None:
    named = Path(file_path)
    link = ctx.resolve(str(named.parent)) / named.name
    return link if os.path.islink(link) else None  # noqa: PTH114 (Path.is_symlink raises for a name that is too long)


def plan_delete(ctx: ToolContext, file_path: str) -> FileEdit:
    if link := link_at(ctx, file_path):
        note = ctx.translate("tools.link_to", target=link.readlink())
        return FileEdit(link, display_path(ctx, link), None, None, _diff(ctx, link, (), deletes=True) + note + "\n")
    path = ctx.resolve(file_path)
    with open_file(path, file_path) as file:
        before = file.read(MAX_EDIT_BYTES + 1)
        if _is_stale(ctx, path, fingerprint(file)):
            raise GlasshoundError("tools.changed", path=file_path)
    if len(before) > MAX_EDIT_BYTES or is_secret(ctx, file_path) or not (encoding := encoding_of(before)):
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
    ctx: ToolContext,
    file_path: str,
    file: TextFile | None,
    new: bytes,
    replacements: Sequence[Replacement] = (),
    shown: tuple[bytes, bytes] | None = None,
) -> FileEdit:
    """`new` is the whole text, in UTF-8. Without `replacements`, the model wrote all of it.

    `shown` has the two sides of the diff, where they are not the old and the new text.
    """
    path, secret = ctx.resolve(file_path), is_secret(ctx, file_path)
    name, old = display_path(ctx, path), file.utf8 if file else b""
    sides = shown or (old, new)
    _require_size(new, file_path)
    _refuse_placeholders(*sides, name)
    refuse_invalid_notebook(path, name, old, new)
    parts = list(_hunks(*sides, replacements, secret))
    if file is None:
        return FileEdit(path, name, None, new, _diff(ctx, path, parts, creates=True), known=True, secret=secret)
    has_numbers = replacements and not (secret or is_notebook(path)) and b"\n" in new.rstrip()
    return FileEdit(
        path,
        name,
        before=file.content,
        after=file.encoded(new),
        diff="" if new == old else _diff(ctx, path, parts),
        changed_lines=changed_lines(parts) if has_numbers else "",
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
    if new.count(UNDECODED) > old.count(UNDECODED) and _undecodable(new) < _undecodable(old):
        raise GlasshoundError("tools.would_lose_bytes", path=name)


@cache
def _notice_pattern() -> re.Pattern[str]:
    """A notice must end its line, so one that is quoted in code is ignored."""
    data = dict.fromkeys(_NOTICE_FIELDS, 777)  # a number, because some fields have a numeric format
    texts = [translate(code, lang, **data).strip() for code in _NOTICE_CODES for lang in get_args(Lang)]  # type: ignore[arg-type]
    patterns = [re.escape(text).replace("777", r"[^\n{}]{1,300}?") for text in texts]
    return re.compile(rf"(?:{'|'.join([*patterns, *_OTHER_NOTICES])})(?=\r?$)", re.MULTILINE)


def _is_numbered_copy(path: Path, old: bytes, new: bytes) -> bool:
    """Whether `new` still has read_file's line numbers. In a table, each row may rightly begin with its number."""
    if not re.match(rb" *1\t.*\n *2\t", new) or has_numbered_line(old):
        return False
    if (bare := without_line_numbers(with_lf(new))) is None:
        return False
    return path.suffix.lower() not in _TABLE_SUFFIXES or bool(set(bare.splitlines()) & set(old.splitlines()))


def _hunks(old: bytes, new: bytes, replacements: Sequence[Replacement], secret: bool) -> Iterable[bytes]:
    old, new = old.removeprefix(codecs.BOM_UTF8), new.removeprefix(codecs.BOM_UTF8)
    if not secret:
        return hunks(old, new)
    pairs = [(with_lf(_encoded(one.old_str)), with_lf(_encoded(one.new_str)), one.replace_all) for one in replacements]
    return replacement_hunks(with_lf(old), pairs) if pairs else overwrite_hunks(old, new)


def _diff(ctx: ToolContext, path: Path, parts: Iterable[bytes], creates: bool = False, deletes: bool = False) -> str:
    name = display_path(ctx, path).lstrip("/")
    diff = as_diff(parts, "/dev/null" if creates else f"a/{name}", "/dev/null" if deletes else f"b/{name}")
    diff = ctx.secrets.mask(without_private_keys(diff))
    if len(diff) <= MAX_DIFF_CHARACTERS:
        return diff
    return f"{diff[:MAX_DIFF_CHARACTERS]}\n{ctx.translate('tools.diff_cut', count=len(diff) - MAX_DIFF_CHARACTERS)}\n"


def is_secret(ctx: ToolContext, file_path: str) -> bool:
    """`.env` is often a link, so both its name and its target count."""
    names = (ctx.resolve(file_path), ctx.folder / expand_user(file_path))
    return any(is_secret_file(name, ctx.folder) for name in names)


def _first_unread_line(ctx: ToolContext, path: Path, file: TextFile) -> int | None:
    shown = notebook.text if (notebook := open_notebook(path, file.name, file.utf8)) else file.utf8
    lines = len(lines_of(shown.removeprefix(codecs.BOM_UTF8)))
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
