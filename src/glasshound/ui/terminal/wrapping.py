"""Word wrapping. Each Chinese character counts as a word, and punctuation stays with its neighbour."""

import re
from collections import deque
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.segment import Segment

Row = list[Segment]
_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_WORD = re.compile(f"( *[（「『《〈【“(]*(?:[^ {_WIDE}]+|[{_WIDE}])[，。、；：！？）」』》〉】…—”,;!?)]*)( *)")


def has_wide_characters(text: str) -> bool:
    return not text.isascii() and re.search(f"[{_WIDE}]", text) is not None


def wrapped(line: Row, width: int) -> list[Row]:
    cuts = deque(_cuts("".join([segment.text for segment in line]), width))
    rows: list[Row] = [[]]
    offset = 0
    for segment in line:
        while cuts and (cut := cuts[0] - offset) < len(segment.text):
            rows[-1].append(Segment(segment.text[:cut], segment.style))
            rows.append([])
            segment, offset = Segment(segment.text[cut:], segment.style), cuts.popleft()
        rows[-1].append(segment)
        offset += len(segment.text)
    return rows


def rstripped(row: Row) -> Row:
    while row and not row[-1].text.strip():
        row.pop()
    return [*row[:-1], Segment(row[-1].text.rstrip(), row[-1].style)] if row else []


def _cuts(text: str, width: int) -> Iterator[int]:
    """Yield the offset of each row but the first. A word wider than a row is split."""
    offset = filled = 0
    for word, spaces in _WORD.findall(text):
        size = len(word) if word.isascii() else cell_len(word)
        if filled and filled + size > width:
            yield offset
            filled = 0
        if size > width:
            *pieces, word = chop_cells(word, width)
            for piece in pieces:
                yield (offset := offset + len(piece))
            size = cell_len(word)
        offset, filled = offset + len(word) + len(spaces), filled + size + len(spaces)
