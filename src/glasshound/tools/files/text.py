"""Find and replace text in a file's bytes. Models write UTF-8 with LF; the file keeps its encoding and line endings."""

import unicodedata
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from glasshound.core.encoding import UTF8, Encoding
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import line_ending
from glasshound.tools.files.diff import lines_of, same_lines

_SAMPLES = 32  # of each size
_HITS_PER_SAMPLE = 50
_LOOKALIKES = {
    " ": "\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B))),
    "'": "\u2018\u2019\u201a\u201b",
    '"': "\u201c\u201d\u201e\u201f",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    "": "\u00ad\u200b\u200e\u200f\u2060\ufeff",
}
_PLAIN = {ord(odd): plain for plain, lookalikes in _LOOKALIKES.items() for odd in lookalikes}


def plain_form(text: str) -> str:
    """Give one form to texts that look alike: accents decomposed, and ASCII's spaces, quotes and dashes."""
    return text if text.isascii() else unicodedata.normalize("NFD", text).translate(_PLAIN)


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """Count the items at the start that both have."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n")


def find_all(content: bytes, wanted: bytes, overlapping: bool = True) -> Iterator[int]:
    offset = content.find(wanted)
    while offset >= 0:
        yield offset
        offset = content.find(wanted, offset + (1 if overlapping else len(wanted)))


class Splice(NamedTuple):
    """New text for the bytes between two offsets in `with_lf(content)`."""

    start: int
    end: int
    new: bytes


def splice(content: bytes, spans: Sequence[Splice]) -> bytes:
    """The spans are in order, and do not overlap."""
    is_crlf = b"\r\n" in content
    parts, used, passed = [], 0, 0
    for span in spans:
        start = _advance(content, used, max(span.start - passed, 0))
        end = _advance(content, start, max(span.end - max(span.start, passed), 0))
        has_endings = is_crlf and b"\n" in span.new
        new = _match_endings(span.new, content[start:end], _ending_at(content, start, end)) if has_endings else span.new
        parts += [content[used:start], new]
        used, passed = end, max(passed, span.end)
    return b"".join([*parts, content[used:]])


def _advance(content: bytes, offset: int, size: int) -> int:
    """Return the offset `size` bytes further on, where a CRLF counts as one."""
    while size:
        offset, size = offset + size, content.count(b"\r\n", offset, offset + size + 1)
    return offset


def _ending_at(content: bytes, start: int, end: int) -> bytes:
    """The lines that the span touches set the style, or else the line before them."""
    stop = content.find(b"\n", max(start, end - 1)) + 1 or len(content)
    around = content[start:stop] if b"\n" in content[start:stop] else content[:start].rpartition(b"\n")[0][-1:] + b"\n"
    return line_ending(around)


class Draft:
    """A file's text while an edit is worked out."""

    def __init__(self, utf8: bytes) -> None:
        self._set(utf8)

    @property
    def utf8(self) -> bytes:
        return self._utf8

    @property
    def text(self) -> bytes:
        """What the model quotes from."""
        return self._text

    def is_editable(self, start: int, end: int) -> bool:
        return True

    def change(self, spans: Sequence[Splice]) -> None:
        self._set(splice(self._utf8, spans))

    def shown_change(self) -> tuple[bytes, bytes] | None:
        """Return the two sides of the diff, if the file's own text would be hard to read."""
        return None

    @contextmanager
    def final_newline(self) -> Iterator[None]:
        """Lend the last line a newline, for an edit of whole lines."""
        if lacks := self.text.removeprefix(BOM_UTF8)[-1:] not in (b"", b"\n"):
            self._set(self._utf8 + line_ending(self._utf8))
        yield
        if lacks:
            self._set(self._utf8.removesuffix(b"\r\n" if self._utf8.endswith(b"\r\n") else b"\n"))

    def _set(self, utf8: bytes) -> None:
        self._utf8, self._text = utf8, with_lf(utf8)


def rewrite(content: bytes, new: bytes) -> bytes:
    """Give `new` the BOM and line endings of the content that it replaces."""
    bom = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
    return bom + _match_endings(new.removeprefix(bom), content.removeprefix(bom), line_ending(content))


def _match_endings(new: bytes, old: bytes, ending: bytes) -> bytes:
    """End each kept or changed line of `new` as it ended in `old`, and each added line in `ending`."""
    if b"\r\n" not in old and ending == b"\n":
        return new
    old_lines, new_lines = lines_of(old), lines_of(new)
    lines: list[bytes] = []
    used = 0
    for a, b, size in same_lines(lines_of(with_lf(old)), new_lines):
        replaced = iter(old_lines[used:a])
        lines += [_ended_like(next(replaced, b""), line, ending) for line in new_lines[len(lines) : b]]
        lines += old_lines[a : a + size]
        used = a + size
    return b"".join(lines)


def nearest_line(content: bytes, wanted: bytes) -> int | None:
    """Find the line (from 0) of the text most like `wanted`. Short samples vote, and rare ones weigh more."""
    hits: list[tuple[int, int, float]] = []
    for sample, row in _samples(wanted):
        found = list(islice(find_all(content, sample), _HITS_PER_SAMPLE))
        hits += [(offset, row, len(sample) / len(found)) for offset in found]
    votes: dict[int, float] = defaultdict(float)
    line = counted = 0
    for offset, row, weight in sorted(hits):
        line, counted = line + content.count(b"\n", counted, offset), offset
        votes[max(line - row, 0)] += weight
    return max(votes, key=votes.__getitem__, default=None)


def _ended_like(old: bytes, line: bytes, ending: bytes) -> bytes:
    if line.endswith(b"\r\n") or not line.endswith(b"\n"):
        return line
    return line[:-1] + (line_ending(old) if old.endswith(b"\n") else ending)


def _samples(wanted: bytes) -> Iterator[tuple[bytes, int]]:
    lines = [line.strip() for line in wanted[:10_000].split(b"\n")]
    for size in (16, 4):
        pieces = [
            (line[start : start + size], row)
            for row, line in enumerate(lines)
            if line
            for start in range(max(len(line) - size, 0) + 1)
        ]
        yield from pieces[:: len(pieces) // _SAMPLES + 1]


class TextFile(Struct, frozen=True):
    name: str
    content: bytes
    encoding: Encoding
    utf8: bytes

    def encoded(self, new: bytes) -> bytes:
        """Convert edited UTF-8 back to the file's encoding, leaving untouched bytes as they are."""
        if new == self.utf8:
            return self.content
        if self.encoding != UTF8:
            self._check_added(set(new.decode(errors="ignore")) - set(self.utf8.decode(errors="ignore")))
        if self.encoding.codec == UTF8.codec:
            return new
        if self._encode(self.utf8) == self.content:
            return self._encode(new)
        return self._encode_changed_lines(new)

    def _check_added(self, characters: set[str]) -> None:
        codec, rivals = self.encoding
        for character in sorted(character for character in characters if not character.isascii()):
            written = character.encode(codec, "ignore")
            about = {"path": self.name, "name": self.encoding.name, "character": character}
            if any(character.encode(rival, "ignore") != written for rival in rivals):
                raise GlasshoundError("tools.unsure_encoding", rivals=self.encoding.rival_names, **about)
            if written.decode(codec) != character:
                raise GlasshoundError("tools.not_in_encoding", codec=codec, **about)

    def _encode_changed_lines(self, new: bytes) -> bytes:
        """For a file with bad bytes, or with a character that has two codes, as some do in Big5 and Shift-JIS."""
        if self.encoding.codec.startswith("utf-"):  # in UTF-16 and UTF-32 the byte of LF does not mark a line
            raise GlasshoundError("tools.damaged", path=self.name, name=self.encoding.name)
        saved, old_lines, new_lines = lines_of(self.content), lines_of(self.utf8), lines_of(new)
        lines: list[bytes] = []
        used = 0
        for same in same_lines(old_lines, new_lines):
            written = new_lines[len(lines) : same.b]
            for row in range(used, same.a) if written else ():
                if self._encode(old_lines[row]) != saved[row]:
                    raise GlasshoundError("tools.no_round_trip", path=self.name, name=self.encoding.name, line=row + 1)
            used = same.a + same.size
            lines += [*map(self._encode, written), *saved[same.a : used]]
        return b"".join(lines)

    def _encode(self, utf8: bytes) -> bytes:
        return utf8.decode().encode(self.encoding.codec, "replace")
