"""Tables of text, and the formats of their figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len

from glasshound.core.events import ToolCall
from glasshound.core.i18n import Lang, translate
from glasshound.insight.explain.results import Bill, CallStats, Repeat
from glasshound.ui.render.events import call_line, printable

ABSENT = "-"


@dataclass(frozen=True)
class Table:
    """`columns` has a letter for each: `s` a step's number, `n` a figure, `c` code, and `t` other text."""

    title: str
    columns: str
    head: Sequence[str]  # may be empty
    rows: Sequence[Sequence[str]]
    note: str = ""


def count(value: int | None, estimated: bool = False) -> str:
    return ABSENT if value is None else f"{'≈' * estimated}{value:,}"


def tokens(bill: Bill, value: int | None) -> str:
    return count(value) + (" + ?" if value is not None and bill.unmeasured else "")


def cached(bill: Bill) -> str:
    if bill.cached_tokens and bill.input_tokens:
        return f"{tokens(bill, bill.cached_tokens)} ({bill.cached_tokens / bill.input_tokens:.0%})"
    return tokens(bill, bill.cached_tokens)


def dollars(amount: float) -> str:
    return "< $0.0001" if 0 < amount < 0.0001 else f"${amount:.4f}"


def cost(bill: Bill) -> str:
    if bill.known_cost is None:
        return ABSENT
    return dollars(bill.known_cost) + " + ?" * bool(bill.unpriced)


def seconds(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.2f} s"


def usage_head(lang: Lang) -> list[str]:
    return [translate(f"explain.{name}", lang) for name in ("input", "cached", "output", "cost")]


def usage(bill: Bill) -> list[str]:
    return [tokens(bill, bill.input_tokens), cached(bill), tokens(bill, bill.output_tokens), cost(bill)]


def signature(call: CallStats | Repeat) -> str:
    return call_line(ToolCall("", call.name, call.arguments, call.called if isinstance(call, CallStats) else None), 60)


def left_out(total: int, shown: int, lang: Lang) -> str:
    return translate("explain.left_out", lang, shown=shown, count=total) if total > shown else ""


def format_rows(table: Sequence[Sequence[str]], kinds: str = "", indent: str = "") -> str:
    """Align rows in columns. `kinds` is as in `Table.columns`. A cell may have several lines."""
    cells = ([printable(cell).split("\n") for cell in row] for row in table)
    rows = [line for row in cells for line in zip_longest(*row, fillvalue="")]
    widths = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]

    def padded(cell: str, width: int, kind: str) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if kind in "sn" else cell + gap

    return "\n".join(indent + "  ".join(map(padded, row, widths, kinds or "t" * len(row))).rstrip() for row in rows)


def format_tables(tables: Sequence[Table]) -> str:
    def one(table: Table) -> str:
        rows = format_rows([table.head, *table.rows], table.columns, "  ")
        return "\n".join(filter(None, [printable(table.title), rows, table.note and f"  {printable(table.note)}"]))

    return "\n\n".join(map(one, tables))
