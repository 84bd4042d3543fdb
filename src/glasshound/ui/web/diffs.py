"""A unified diff as rows to draw: each with its line numbers, and with the words that changed marked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, pairwise

MAX_WORDS = 300  # in a line whose words are compared, since that takes quadratic time
MAX_LINE = 2000  # characters shown of one line
MIN_SHARED = 0.4  # of two lines' words; with less in common, marking them is only noise
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\s+|.")  # Chinese and Japanese have no spaces to go by


@dataclass(slots=True)
class DiffRow:
    kind: str
    text: str  # with its sign
    old: int | None = None
    new: int | None = None
    partner: str | None = None  # the line that this one replaces, or is replaced by

    @property
    def pieces(self) -> list[tuple[str, bool]]:
        """The line without its sign, in runs that are each changed or not."""
        line = self.text[1 : MAX_LINE + 1] + "…" * (len(self.text) > MAX_LINE + 1)
        if self.partner is None:
            return [(line, False)]
        own, other = _WORD.findall(line), _WORD.findall(self.partner[1 : MAX_LINE + 1])
        if max(len(own), len(other)) > MAX_WORDS:
            return [(line, False)]
        removed = self.kind == "removed"
        matcher = SequenceMatcher(None, *((own, other) if removed else (other, own)), autojunk=False)
        runs = [(own[a:b] if removed else own[c:d], tag != "equal") for tag, a, b, c, d in matcher.get_opcodes()]
        pieces = [("".join(words), changed) for words, changed in runs if words]
        shared = sum(len(text.strip()) for text, changed in pieces if not changed)
        shorter = min(len(line.strip()), len(self.partner[1:].strip()))
        return pieces if shared >= MIN_SHARED * shorter else [(line, False)]


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Yield each line's kind and text."""
    return ((row.kind, row.text) for row in _numbered(diff))


def diff_rows(diff: str) -> list[DiffRow]:
    """The lines of a removed run are paired, in order, with those of the added run that follows it."""
    runs = [list(run) for _, run in groupby(_numbered(diff), lambda row: row.kind)]
    for removed, added in pairwise(runs):
        if (removed[0].kind, added[0].kind) == ("removed", "added"):
            for old, new in zip(removed, added, strict=False):
                old.partner, new.partner = new.text, old.text
    return [row for run in runs for row in run]


def _numbered(diff: str) -> Iterator[DiffRow]:
    """`---` is a removed line inside a hunk, and a file's header after it."""
    old = new = old_end = new_end = 0  # the next line's numbers, and those at which the hunk ends
    for line in diff.removesuffix("\n").split("\n"):
        row = DiffRow("meta", line.removesuffix("\r"))
        if (old < old_end or new < new_end) and not line.startswith(("@", "\\")):
            row.kind = {"+": "added", "-": "removed"}.get(line[:1], "same")
            if row.kind != "added":
                row.old, old = old, old + 1
            if row.kind != "removed":
                row.new, new = new, new + 1
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[3])
            old_end, new_end = old + int(hunk[2] or 1), new + int(hunk[4] or 1)
        elif line.startswith(("--- ", "+++ ")):
            row.kind = "old-name" if line[0] == "-" else "new-name"
        yield row
