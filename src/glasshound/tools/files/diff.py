"""Line diffs and merges in near-linear time. difflib is quadratic, so it only sees short stretches between anchors."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import Match, SequenceMatcher
from io import BytesIO
from typing import NamedTuple

_SHORT = 10_000  # old lines times new lines
ByteLines = Sequence[bytes]


def lines_of(content: bytes) -> list[bytes]:
    """Only LF ends a line, as for git and ripgrep."""
    return BytesIO(content).readlines()


def unified_diff(before: bytes, after: bytes, old_name: str, new_name: str) -> str:
    return as_diff(hunks(before, after), old_name, new_name)


def as_diff(parts: Iterable[bytes], old_name: str, new_name: str) -> str:
    return f"--- {old_name}\n+++ {new_name}\n" + b"".join(parts).replace(b"\r\n", b"\n").decode(errors="replace")


def by_file(diff: str) -> list[str]:
    """Split a diff where each file's part begins."""
    return [part for part in re.split(r"(?m)^(?=--- (?:a/.*|/dev/null)\n\+\+\+ (?:b/.*|/dev/null)$)", diff) if part]


def hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    old, new = lines_of(before), lines_of(after)
    for group in _Matcher(old, new).get_grouped_opcodes():
        yield _header(group[0][1], group[-1][2], group[0][3], group[-1][4])
        for kind, old_start, old_end, new_start, new_end in group:
            yield from _marked(b" " if kind == "equal" else b"-", old[old_start:old_end])
            yield from _marked(b"+", [] if kind == "equal" else new[new_start:new_end])


def changed_lines(parts: Iterable[bytes], most: int = 5) -> str:
    """Given what `hunks` yields, name the changed lines by their new numbers. A removal is named by the line after."""
    ranges: list[list[int]] = []
    number = 0
    for part in parts:
        if part.startswith(b"@@"):
            number = int(part.split(b"+")[1].split(b",")[0])
        elif not part.startswith(b" "):
            if not ranges or number > ranges[-1][1] + 1:
                ranges.append([number, number])
            if part.startswith(b"+"):
                ranges[-1][1] = number
        number += part.startswith((b" ", b"+"))
    named = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:most]]
    return ",".join(named) + (",…" if len(ranges) > most else "")


def hunk(old_start: int, removed: ByteLines, new_start: int, added: ByteLines) -> bytes:
    """Format a hunk without context. Lines count from 0."""
    header = _header(old_start, old_start + len(removed), new_start, new_start + len(added))
    return b"".join([header, *_marked(b"-", removed), *_marked(b"+", added)])


def same_lines(old: ByteLines, new: ByteLines) -> Iterator[Match]:
    """Yield the runs of lines that both sides share. The last run, which may be empty, ends both."""
    head, tail = _common_ends(old, new)
    yield Match(0, 0, head)
    old_end, new_end = len(old) - tail, len(new) - tail
    anchors = [Match(head + a, head + b, 1) for a, b in _anchors(old[head:old_end], new[head:new_end])]
    a = b = head
    for anchor in [*anchors, Match(old_end, new_end, tail)]:
        if a < anchor.a and b < anchor.b:
            yield from (Match(a + i, b + j, size) for i, j, size in _between(old[a : anchor.a], new[b : anchor.b]))
        yield anchor
        a, b = anchor.a + 1, anchor.b + 1


class _Matcher(SequenceMatcher[bytes]):
    """difflib's grouping into hunks, over the runs from `same_lines`."""

    def __init__(self, old: ByteLines, new: ByteLines) -> None:
        super().__init__(a=(), b=())
        self.runs: list[Match] = []
        for run in same_lines(old, new):
            if self.runs and ((last := self.runs[-1]).a + last.size, last.b + last.size) == (run.a, run.b):
                self.runs[-1] = Match(last.a, last.b, last.size + run.size)
            elif run.size:
                self.runs.append(run)
        self.runs.append(Match(len(old), len(new), 0))

    def get_matching_blocks(self) -> list[Match]:
        return self.runs


def _common_ends(old: ByteLines, new: ByteLines) -> tuple[int, int]:
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    return head, next((n for n in range(most - head) if old[~n] != new[~n]), most - head)


def _anchors(old: ByteLines, new: ByteLines) -> list[tuple[int, int]]:
    """Find the longest ordered chain of lines that occur once on each side (patience sorting)."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: a for a, line in enumerate(old) if in_old[line] == 1 == in_new[line]}
    pairs = [(places[line], b) for b, line in enumerate(new) if line in places]
    tops: list[int] = []
    piles = []
    for a, _ in pairs:
        piles.append(pile := bisect_left(tops, a))
        tops[pile : pile + 1] = [a]
    chain: list[tuple[int, int]] = []
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == len(tops) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]


def _between(old: ByteLines, new: ByteLines) -> list[Match]:
    if len(old) * len(new) <= _SHORT:
        return SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    if len(old) == len(new):
        return [Match(n, n, 1) for n in range(len(old)) if old[n] == new[n]]
    head, tail = _common_ends(old, new)
    return [Match(0, 0, head), Match(len(old) - tail, len(new) - tail, tail)]


def _header(old_start: int, old_end: int, new_start: int, new_end: int) -> bytes:
    old, new = (f"{start + (end > start)},{end - start}" for start, end in ((old_start, old_end), (new_start, new_end)))
    return f"@@ -{old} +{new} @@\n".encode()


def _marked(sign: bytes, lines: ByteLines) -> list[bytes]:
    return [sign + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n") for line in lines]


class _Change(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge_three_way(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Apply both sides' changes to `base`, line by line. None if they conflict."""
    if base in (one, other) or one == other:
        return other if base == one else one
    if any(b"\0" in side for side in (base, one, other)):
        return None
    lines = lines_of(base)
    result: list[bytes] = []
    last: _Change | None = None
    for hunk in sorted({*_changes(lines, lines_of(one)), *_changes(lines, lines_of(other))}):
        if last and _conflict(last, hunk):
            return None
        result += [*lines[last.end if last else 0 : hunk.start], *hunk.lines]
        last = hunk
    return b"".join([*result, *lines[last.end if last else 0 :]])


def _changes(old: ByteLines, new: ByteLines) -> Iterator[_Change]:
    a = b = 0
    for run in [*(run for run in same_lines(old, new) if run.size), (len(old), len(new), 0)]:
        if (a, b) != run[:2]:
            yield _Change(a, run[0], tuple(new[b : run[1]]))
        a, b = run[0] + run[2], run[1] + run[2]


def _conflict(first: _Change, second: _Change) -> bool:
    """Adjacent lines may change independently, but lines inserted beside a change probably belong to it."""
    inserts = first.start == first.end or second.start == second.end
    return second.start < first.end or (second.start == first.end and inserts)
