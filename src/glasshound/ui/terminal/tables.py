"""A table in the width that there is. rich's would drop a character that is wider than its column."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from glasshound.ui.terminal.wrapping import Row, unpadded, wrapped

Cell = list[Row]  # its lines, before they are wrapped
NARROWEST = 8  # a column that is squeezed further cannot be read


@dataclass
class Table:
    head: list[Cell]
    body: list[list[Cell]]
    sides: list[str]
    border: Style

    def rows(self, width: int) -> Iterator[Row]:
        if not (widths := self._widths(width - 2 * len(self.head) + 1)):
            yield from self._stacked(width)
            return
        yield from self._across(self.head, widths)
        yield [Segment(" " + "─" * (sum(widths) + 2 * len(widths) - 2), self.border)]
        for cells in self.body:
            yield from self._across(cells, widths)

    def _widths(self, room: int) -> list[int] | None:
        """The widest columns give way first."""
        wanted = [
            max(_size(line) for cell in column for line in cell) for column in zip(self.head, *self.body, strict=True)
        ]
        for widest in range(max(room, NARROWEST), NARROWEST - 1, -1):
            if sum(widths := [min(size, widest) for size in wanted]) <= room:
                return widths
        return None

    def _across(self, cells: list[Cell], widths: list[int]) -> Iterator[Row]:
        columns = [
            [row for line in cell for row in wrapped(line, width)] for cell, width in zip(cells, widths, strict=True)
        ]
        for parts in zip_longest(*columns):
            row: Row = []
            owed = 1  # the spaces before the next cell's text
            for part, width, side in zip(parts, widths, self.sides, strict=True):
                text = unpadded(part or [])
                spare = width - _size(text)
                before = {"right": spare, "center": spare // 2}.get(side, 0)
                row += [Segment(" " * (owed + before)), *text]
                owed = spare - before + 2
            yield row

    def _stacked(self, width: int) -> Iterator[Row]:
        """Each cell on a line of its own, after its column's name."""
        empty: Cell = [[]]
        for place, cells in enumerate(self.body or [[empty] * len(self.head)]):
            if place:
                yield []
            for name, (first, *rest) in zip(self.head, cells, strict=True):
                for line in (*name[:-1], [*name[-1], Segment(": " if _size(name[-1]) else ""), *first], *rest):
                    yield from wrapped(line, width)


def _size(row: Row) -> int:
    return cell_len("".join([part.text for part in row]))
