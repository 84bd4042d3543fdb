"""A table, and how figures are written in one."""

from collections.abc import Sequence
from dataclasses import dataclass

from glasshound.core.events import ToolCall
from glasshound.core.i18n import Lang, translate
from glasshound.insight.explain.results import Bill, Called, Repeat
from glasshound.ui.render.events import call_line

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


def signature(call: Called | Repeat) -> str:
    return call_line(ToolCall("", call.name, call.arguments), 60)


def left_out(total: int, shown: int, lang: Lang) -> str:
    return translate("explain.left_out", lang, shown=shown, count=total) if total > shown else ""
