"""Find where a patch's hunks belong in a file."""

from bisect import bisect_left
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, islice, pairwise

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.tools.files.matching import (
    Quotation,
    keep_unchanged,
    plain_bytes,
    refuse_line_numbers,
    without_line_numbers,
)
from glasshound.tools.files.patch_format import Hunk
from glasshound.tools.files.text import Draft, Splice

MAX_MATCHES = 1000
# Each way of comparing lines is tried only if those before it found nothing.
_FORMS: tuple[Callable[[bytes], bytes], ...] = (
    bytes,
    lambda line: plain_bytes(line).rstrip(),
    lambda line: plain_bytes(line).strip(),
)
_EXACT, _LOOSE, _UNINDENTED = range(3)


class _Lines:
    """The lines of a text that ends in a newline, indexed so that many hunks cost little more than one."""

    def __init__(self, draft: Draft) -> None:
        self._draft, text = draft, draft.text.removeprefix(BOM_UTF8)
        self.lines = text.split(b"\n")[:-1]
        self.starts = list(accumulate((len(line) + 1 for line in self.lines), initial=len(draft.text) - len(text)))
        self._indexes: dict[int, tuple[list[bytes], dict[bytes, list[int]]]] = {}

    def find(self, wanted: Sequence[bytes], first: int) -> tuple[list[int], int]:
        """Return the rows from `first` on where these lines start, and the form in which they matched."""
        for form in range(len(_FORMS)):
            if rows := list(islice(self._rows(form, wanted, first), MAX_MATCHES)):
                return rows, form
        return [], _EXACT

    def find_anchor(self, anchor: bytes, first: int) -> int | None:
        """A model often gives only the start of the line, as in `@@ def run`."""
        rows, _ = self.find([anchor], first)
        lines, part = self._index(_UNINDENTED)[0] if not rows else [], _FORMS[_UNINDENTED](anchor)
        partial = (row for row in range(first, len(lines)) if _has_words(lines[row], part))
        return rows[0] if rows else next(partial, None)

    def _rows(self, form: int, wanted: Sequence[bytes], first: int) -> Iterator[int]:
        lines, places = self._index(form)
        wanted = [_FORMS[form](line) for line in wanted]
        rarest = min(range(len(wanted)), key=lambda n: len(places.get(wanted[n], ())))
        found = places.get(wanted[rarest], [])
        for place in islice(found, bisect_left(found, first + rarest), None):
            row, end = place - rarest, place - rarest + len(wanted)
            if lines[row:end] == wanted and self._draft.is_editable(self.starts[row], self.starts[end]):
                yield row

    def _index(self, form: int) -> tuple[list[bytes], dict[bytes, list[int]]]:
        if form not in self._indexes:
            lines, places = [*map(_FORMS[form], self.lines)], defaultdict(list)
            for row, line in enumerate(lines):
                places[line].append(row)
            self._indexes[form] = lines, places
        return self._indexes[form]


def hunk_spans(quote: Quotation, hunks: Sequence[Hunk]) -> tuple[list[Splice], list[LocalizedMessage]]:
    """Return the changes in the order of the file, and notes for the model. Each hunk is sought after the last."""
    file, cursor = _Lines(quote.draft), 0
    spans: list[Splice] = []
    notes: list[LocalizedMessage] = []
    for number, hunk in enumerate(hunks, 1):
        one = quote._replace(where=f"{quote.where} ({number}/{len(hunks)})") if len(hunks) > 1 else quote
        lines = [(sign, text.encode()) for sign, text in hunk.lines]
        row, form, others = _place(one, file, hunk, lines, cursor)
        if form == _UNINDENTED:
            notes.append(one.note("patching.other_indent"))
        elif form == _LOOSE and (note := quote.note("tools.loose_match")) not in notes:
            notes.append(note)
        if others:
            notes.append(
                one.note("patching.first_match", line=row + 1, others=", ".join(str(n + 1) for n in others[:5]))
            )
        old = [text for sign, text in lines if sign != "+"]
        if form == _UNINDENTED:
            lines = _indented_like(file.lines[row : row + len(old)], lines)
        for span in _changes(file, row, lines, keep_ends=form == _LOOSE):
            refuse_line_numbers(one, span.new, span.start)
            spans.append(span)
        cursor = row + len(old) if old or row < len(file.lines) else cursor
    spans.sort(key=lambda span: span[:2])
    if any(later.start < earlier.end for earlier, later in pairwise(spans)):
        raise GlasshoundError("patching.overlap", where=quote.where)
    return spans, notes


def _place(
    quote: Quotation, file: _Lines, hunk: Hunk, lines: list[tuple[str, bytes]], cursor: int
) -> tuple[int, int, list[int]]:
    """Return the hunk's first row, the form that matched, and other rows that it may have meant.

    A blank line that only separates the hunk from the next is removed from `lines`.
    """
    first, lost = cursor, None
    for anchor in hunk.anchors:
        # Hunks in one function may each name it.
        row = file.find_anchor(anchor.encode(), first)
        if row is None and (row := file.find_anchor(anchor.encode(), 0)) is None:
            lost = anchor
        else:
            first = row + 1
    while True:
        old = [text for sign, text in lines if sign != "+"]
        if not old:
            if lost:
                raise GlasshoundError("patching.no_anchor", where=quote.where, anchor=lost[:200])
            at = first if hunk.anchors else hunk.near_line
            return len(file.lines) if at is None or hunk.at_end else min(at, len(file.lines)), _EXACT, []
        if found := _matches(file, hunk, old, first, lost is not None):
            break
        if lines[-1] != (" ", b""):
            raise _failure(quote, file, old, lost)
        lines.pop()
    rows, form = found
    if (near := hunk.near_line) is not None:
        return min(rows, key=lambda row: abs(row + 1 - near)), form, []
    return rows[0], form, [] if hunk.anchors else rows[1:]


def _matches(file: _Lines, hunk: Hunk, old: list[bytes], first: int, lost: bool) -> tuple[list[int], int] | None:
    if hunk.at_end and (found := file.find(old, max(len(file.lines) - len(old), 0)))[0]:
        return found
    if not lost:
        # The hunk's own first line may be the anchor.
        start = first - 1 if hunk.anchors and _has_words(old[0], hunk.anchors[-1].strip().encode()) else first
        if (found := file.find(old, start))[0]:
            return found
    # A hunk that is out of order, or has a wrong anchor, still lands if only one place fits it.
    return found if len((found := file.find(old, 0))[0]) == 1 else None


def _failure(quote: Quotation, file: _Lines, old: list[bytes], lost: str | None) -> GlasshoundError:
    if rows := file.find(old, 0)[0]:
        if lost:
            return GlasshoundError("patching.no_anchor", where=quote.where, anchor=lost[:200])
        return GlasshoundError(
            "patching.out_of_order", where=quote.where, lines=", ".join(str(n + 1) for n in rows[:5])
        )
    if (bare := without_line_numbers(b"\n".join(old))) and file.find(bare.split(b"\n"), 0)[0]:
        return GlasshoundError("patching.numbered", where=quote.where)
    return quote.miss(b"\n".join(old))


def _changes(file: _Lines, row: int, lines: list[tuple[str, bytes]], keep_ends: bool) -> Iterator[Splice]:
    """Context lines are in no span, so they keep their bytes."""
    for is_context, group in groupby(lines, lambda line: line[0] == " "):
        run = list(group)
        old, new = (b"".join(text + b"\n" for sign, text in run if sign != other) for other in "+-")
        start, row = row, row + old.count(b"\n")
        if not is_context:
            if keep_ends:
                new = keep_unchanged(b"".join(line + b"\n" for line in file.lines[start:row]), old, new)
            yield Splice(file.starts[start], file.starts[row], new)


def _indented_like(actual: list[bytes], lines: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """If the whole hunk lacks the same indentation, give it to the added lines."""
    old = [text for sign, text in lines if sign != "+"]
    pairs = [(_indent(real), _indent(text)) for real, text in zip(actual, old, strict=True) if text.strip()]
    lacks = {real.removesuffix(given) if real.endswith(given) else b"" for real, given in pairs}
    removed, added = ([_indent(text) for sign, text in lines if sign == one and text.strip()] for one in "-+")
    if len(lacks) != 1 or not removed or removed[:1] != added[:1]:
        return lines
    lack = lacks.pop()
    return [(sign, lack + text if sign == "+" and text.strip() else text) for sign, text in lines]


def _indent(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip())]


def _has_words(line: bytes, part: bytes) -> bool:
    """Whether the line holds `part`, and not only as the start of a longer name."""
    _, found, rest = line.partition(part) if part else (b"", b"", b"")
    return bool(found) and not (rest[:1].isalnum() or rest[:1] == b"_")
