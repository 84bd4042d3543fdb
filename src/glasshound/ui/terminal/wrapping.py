"""Breaks a line between words. In Chinese each character is one, and punctuation stays with its neighbour."""

import re
from collections import deque
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.segment import Segment

Row = list[Segment]
_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_WORD = re.compile(f"( *[（「『《〈【“(]*(?:[^ {_WIDE}]+|[{_WIDE}])[，。、；：！？）」』》〉】…—”,;!?)]*)( *)")


def wrapped(line: Row, width: int) -> list[Row]:
    cuts = deque(_cuts("".join([segment.text for segment in line]), width))
    rows: list[Row] = [[]]
    place = 0
    for segment in line:
        while cuts and (cut := cuts[0] - place) < len(segment.text):
            rows[-1].append(Segment(segment.text[:cut], segment.style))
            rows.append([])
            segment, place = Segment(segment.text[cut:], segment.style), cuts.popleft()
        rows[-1].append(segment)
        place += len(segment.text)
    return rows


def unpadded(row: Row) -> Row:
    while row and not row[-1].text.strip():
        row.pop()
    return [*row[:-1], Segment(row[-1].text.rstrip(), row[-1].style)] if row else []


def _cuts(text: str, width: int) -> Iterator[int]:
    """Where each row but the first begins. A word that no row can hold is folded."""
    place = filled = 0
    for word, spaces in _WORD.findall(text):
        size = len(word) if word.isascii() else cell_len(word)
        if filled and filled + size > width:
            yield place
            filled = 0
        if size > width:
            *pieces, word = chop_cells(word, width)
            for piece in pieces:
                yield (place := place + len(piece))
            size = cell_len(word)
        place, filled = place + len(word) + len(spaces), filled + size + len(spaces)
