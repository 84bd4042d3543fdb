"""Find the text that a model quoted. It may differ from the file's in ways that the model cannot see."""

import re
import unicodedata
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.secrets import MASK
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import MAX_EDIT_BYTES, clip_line
from glasshound.tools.files.diff import same_lines
from glasshound.tools.files.text import Draft, Splice, find_all, nearest_line, plain_form, shared_start, with_lf

MAX_COUNTED = 10_000
NEAREST_LINES = 30
UNDECODED = "\ufffd".encode()
LINE_NUMBER = re.compile(rb" *(\d{1,9})(?:\t|\xe2\x86\x92|$)")  # as read_file writes it, or with Claude Code's arrow


class Quotation(NamedTuple):
    """A file in which to find what a model quoted. `where` names it in messages."""

    ctx: ToolContext
    draft: Draft
    where: str
    secret: bool

    def miss(self, old: bytes) -> GlasshoundError:
        """Return the error for text that is not there, with the nearest text that is."""
        if any(not self.draft.is_editable(at, at + len(old)) for at in islice(find_all(self.draft.text, old), 1)):
            return GlasshoundError("notebook.not_source", where=self.where)
        if MASK.encode() in old or UNDECODED in old:
            return GlasshoundError("tools.stand_in", where=self.where, mask=MASK)
        # Reading a secrets file needs approval, so a failed match must not quote it.
        line = None if self.secret else nearest_line(self.draft.text, old)
        if line is None:
            return GlasshoundError("tools.miss", where=self.where)
        first, last = max(line - 2, 0), line + min(old.count(b"\n") + 3, NEAREST_LINES)
        near = self.draft.text.removeprefix(BOM_UTF8).removesuffix(b"\n").split(b"\n", last)[first:last]
        rows = (clip_line(self.ctx, row.decode(errors="replace"), 300) for row in near)
        text = "\n".join(f"{number}\t{row}" for number, row in enumerate(rows, first + 1))
        return GlasshoundError("tools.nearest", where=self.where, text=text)

    def note(self, code: str, **data: object) -> LocalizedMessage:
        return LocalizedMessage(code, {"where": self.where, **data})


def find_spans(quote: Quotation, old: bytes, new: bytes, every: bool) -> tuple[list[Splice], list[LocalizedMessage]]:
    """Return the changes that one replacement makes, and what the model should know about them."""
    if not old:
        raise GlasshoundError("tools.empty_old", where=quote.where)
    text, notes = quote.draft.text, []
    found = _find(quote, old, every)
    if not found and (bare := without_line_numbers(old)) and bare.strip():
        # In a table whose rows begin with numbers, the rest of another row must not match.
        found = [one for one in _find(quote, bare, every) if not _follows_number(text, one[0])]
        old, new = bare, _strip_numbers(new, old, bare)
        notes.append(quote.note("tools.numbers_dropped"))
    if not found:
        raise quote.miss(old)
    if len(found) > 1 and not every:
        lines = ", ".join(str(text.count(b"\n", 0, start) + 1) for start, _ in found[:5])
        count = f"{len(found)}+" if text.find(old, found[-1][0] + 1) >= 0 else len(found)
        raise GlasshoundError("tools.ambiguous", where=quote.where, count=count, lines=lines)
    refuse_line_numbers(quote, new, found[0][0])
    if len(text) + len(found) * (len(new) - len(old)) > 2 * MAX_EDIT_BYTES:  # before that much is built
        raise GlasshoundError("tools.too_big", path=quote.where, limit=MAX_EDIT_BYTES)
    if every:
        notes.append(quote.note("tools.replaced_all", count=len(found)))
    if text[slice(*found[0])] == old:
        return [Splice(start, end, new) for start, end in found], notes
    spans = [Splice(start, end, keep_unchanged(text[start:end], old, with_lf(new))) for start, end in found]
    return spans, [*notes, quote.note("tools.loose_match")]


def plain_bytes(text: bytes) -> bytes:
    if text.isascii():
        return text
    return plain_form(text.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def keep_unchanged(actual: bytes, old: bytes, new: bytes) -> bytes:
    """Return `new`, with the file's own characters wherever it repeats `old`, which is the model's copy of `actual`."""
    actual_lines, old_lines, new_lines = (text.split(b"\n") for text in (actual, old, new))
    lines: list[bytes] = []
    used = 0
    for same in same_lines(old_lines, new_lines):
        written = new_lines[len(lines) : same.b]
        if len(written) == same.a - used:
            written = list(map(_keep_ends, actual_lines[used : same.a], old_lines[used : same.a], written))
        used = same.a + same.size
        lines += [*written, *actual_lines[same.a : used]]
    return b"\n".join(lines)


def without_line_numbers(text: bytes) -> bytes | None:
    """Return None unless the lines are numbered in order. The first may have been copied from past its number."""
    lines = text.removesuffix(b"\n").split(b"\n")
    prefixes = [LINE_NUMBER.match(line) for line in lines]
    numbers = [int(prefix[1]) for prefix in prefixes if prefix]
    if not (numbers and all(prefixes[1:])) or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return None
    if all(line.strip().isdigit() for line, prefix in zip(lines, prefixes, strict=True) if prefix):
        return None
    return _unnumbered(text)


def refuse_line_numbers(quote: Quotation, new: bytes, offset: int) -> None:
    """Refuse new text that is numbered as read_file would number it there, unless the file has such lines."""
    if not (first := LINE_NUMBER.match(new)) or without_line_numbers(with_lf(new)) is None:
        return
    text = quote.draft.text
    if int(first[1]) == text.count(b"\n", 0, offset) + 1 and not has_numbered_line(text):
        raise GlasshoundError("tools.would_save_numbers", path=quote.where)


def has_numbered_line(text: bytes) -> bool:
    return re.search(rb"(?m)^ *\d+\t", text.removeprefix(BOM_UTF8)) is not None


def _unnumbered(text: bytes) -> bytes:
    return b"\n".join(line[found.end() :] if (found := LINE_NUMBER.match(line)) else line for line in text.split(b"\n"))


def _strip_numbers(new: bytes, old: bytes, bare: bytes) -> bytes:
    """Where the file's own lines begin with numbers, `new` has read_file's only if it begins as `old` does."""
    if not has_numbered_line(new) or (has_numbered_line(bare) and new.split(b"\t")[0] != old.split(b"\t")[0]):
        return new
    return _unnumbered(with_lf(new))


def _follows_number(text: bytes, offset: int) -> bool:
    return has_numbered_line(text[text.rfind(b"\n", 0, offset) + 1 : offset])


def _find(quote: Quotation, old: bytes, every: bool) -> list[tuple[int, int]]:
    """Return the exact matches, or else the loose ones."""
    text = quote.draft.text
    limit = None if every else max(2, min(MAX_COUNTED, 10 * MAX_EDIT_BYTES // len(old)))
    exact = ((start, start + len(old)) for start in find_all(text, old, overlapping=not every))
    for matches in (exact, _loose_matches(text, old, overlapping=not every)):
        if found := list(islice((one for one in matches if quote.draft.is_editable(*one)), limit)):
            return found
    return []


def _loose_matches(text: bytes, old: bytes, overlapping: bool) -> Iterator[tuple[int, int]]:
    """Compare plain forms without the spaces at the ends of lines, and yield offsets in `text`."""
    *whole, last = plain_bytes(old).split(b"\n")
    wanted = b"\n".join(line.rstrip() for line in (*whole, last))
    if not wanted.strip():
        return
    trailing = last[len(last.rstrip()) :]
    lines, plain_lines = text.split(b"\n"), [line.rstrip() for line in plain_bytes(text).split(b"\n")]
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    plain, columns = b"\n".join(plain_lines), dict[int, dict[int, int]]()

    def offset(row: int, position: int) -> int | None:
        column = position - plain.rfind(b"\n", 0, position) - 1
        if lines[row].isascii():
            return starts[row] + column
        if row not in columns:
            columns[row] = _columns(lines[row])
        return starts[row] + columns[row][column] if column in columns[row] else None

    row = counted = 0
    for position in find_all(plain, wanted, overlapping):
        row, counted = row + plain.count(b"\n", counted, position), position
        last_row, stop = row + len(whole), position + len(wanted)
        if trailing and plain[stop : stop + 1] in (b"", b"\n"):
            end: int | None = starts[last_row + 1] - 1
        elif plain.startswith(trailing, stop):
            end = offset(last_row, stop + len(trailing))
        else:
            continue
        # The spaces before a quoted line break were not quoted.
        start = starts[row + 1] - 1 if old.startswith(b"\n") else offset(row, position)
        if start is not None and end is not None:
            yield _past_invisible(text, start), end


def _past_invisible(text: bytes, offset: int) -> int:
    """A BOM or another character of no width that comes just before a match is not part of it."""
    while not plain_bytes(character := text[offset : offset + 4].decode(errors="ignore")[:1].encode()):
        if not character or not text.startswith(character, offset):
            break
        offset += len(character)
    return offset


def _columns(line: bytes) -> dict[int, int]:
    """Map offsets in the plain form to offsets in the line. There is none between a letter and its accent."""
    columns: dict[int, int] = {}
    plain = actual = 0
    for character in line.decode(errors="surrogateescape"):
        if not unicodedata.combining(character) or not actual:
            columns.setdefault(plain, actual)
        encoded = character.encode(errors="surrogateescape")
        plain, actual = plain + len(plain_bytes(encoded)), actual + len(encoded)
    columns.setdefault(plain, actual)
    return columns


def _keep_ends(actual: bytes, old: bytes, new: bytes) -> bytes:
    """Take from the file the start and the end of a line, as far as `old` and `new` agree on them."""
    size = len(plain_bytes(actual).rstrip())
    before, after = old.decode(), new.decode()
    head = shared_start(before, after)
    tail = shared_start(before[head:][::-1], after[head:][::-1])
    start, end = (len(plain_bytes(before[:cut].encode())) for cut in (head, len(before) - tail))
    columns = _columns(actual)
    if (
        end > size
        or start not in columns
        or end not in columns
        or not plain_bytes(old).startswith(plain_bytes(actual)[:size])
    ):
        return new
    return actual[: columns[start]] + after[head : len(after) - tail].encode() + actual[columns[end] :]
