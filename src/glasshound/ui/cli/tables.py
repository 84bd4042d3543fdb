"""Rows of text, in columns."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len

from glasshound.ui.render.events import printable
from glasshound.ui.render.tables import Table


def aligned(table: Sequence[Sequence[str]], kinds: str = "", indent: str = "") -> str:
    """`kinds` are those of a Table's columns. A cell may have several lines."""
    cells = ([printable(cell).split("\n") for cell in row] for row in table)
    rows = [line for row in cells for line in zip_longest(*row, fillvalue="")]
    widths = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]

    def padded(cell: str, width: int, kind: str) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if kind in "sn" else cell + gap

    return "\n".join(indent + "  ".join(map(padded, row, widths, kinds or "t" * len(row))).rstrip() for row in rows)


def drawn(tables: Sequence[Table]) -> str:
    def one(table: Table) -> str:
        rows = aligned([table.head, *table.rows], table.columns, "  ")
        return "\n".join(filter(None, [printable(table.title), rows, table.note and f"  {printable(table.note)}"]))

    return "\n\n".join(map(one, tables))
