"""The tables of `explain`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from glasshound.core.i18n import Lang, translate
from glasshound.insight.explain.cache_misses import CacheBreak, Cause
from glasshound.insight.explain.results import Bill, CallStats, Explanation, Step
from glasshound.ui.render.tables import ABSENT, Table, count, left_out, seconds, signature, usage, usage_head


@dataclass(frozen=True)
class ExplanationReport:
    explanation: Explanation
    lang: Lang
    max_rows: int | None = None  # rows in a table that grows with the session

    def overview(self) -> list[Table]:
        every = (self.totals(), self.breaks(), *self.waste(), self.all_sources(), self.steps())
        return [table for table in every if table.rows]

    def detail(self, step: Step) -> list[Table]:
        sources = self.sources(step.sources, step.estimated, "step_sources")
        return [table for table in (self.step_totals(step), sources, self.calls(step)) if table.rows]

    def totals(self) -> Table:
        explanation = self.explanation
        parts = {"own": explanation.own, "sub_agents": explanation.sub_agents, "summaries": explanation.summaries}
        bills = parts if explanation.total != explanation.own else {}
        rewound = sum((step.total for step in explanation.steps if step.rewound), Bill())
        bills |= {"total": explanation.total, "inherited": explanation.inherited, "rewound": rewound}
        return self._bills(self._t("totals"), bills, "" if explanation.total.cost is not None else self._t("absent"))

    def step_totals(self, step: Step) -> Table:
        title = " · ".join([translate("page.step", self.lang, number=step.step), step.model, *self._marks(step)])
        bills = {"own": step.own, "sub_agents": step.sub_agents} if step.sub_agents.requests else {}
        note = self._t("broke", cause=self.cause(step.cache_break)) if step.cache_break else ""
        return self._bills(title, bills | {"total": step.total}, note)

    def steps(self) -> Table:
        steps = self.explanation.steps[-(self.max_rows or 0) :]
        rows = [
            (str(step.step), *usage(step.total), " ".join([*(call.name for call in step.calls), *self._marks(step)]))
            for step in steps
        ]
        head = (self._t("step"), *usage_head(self.lang), self._t("calls"))
        note = left_out(len(self.explanation.steps), len(steps), self.lang)
        return Table(self._t("steps"), "snnnnt", head, rows, note)

    def all_sources(self) -> Table:
        return self.sources(self.explanation.sources, self.explanation.estimated, "all_sources")

    def sources(self, sources: Mapping[str, int], estimated: bool, title: str) -> Table:
        total = sum(sources.values()) or 1
        ranked = sorted(sources.items(), key=lambda pair: -pair[1])
        rows = [(source, count(tokens, estimated), f"{tokens / total:.1%}") for source, tokens in ranked]
        note = self._t("estimated") if estimated else ""
        return Table(self._t(title), "cnn", self._head("source", "tokens", "share"), rows, note)

    def breaks(self) -> Table:
        rows = [(str(step.step), self.cause(step.cache_break)) for step in self.explanation.breaks if step.cache_break]
        shown = rows[-(self.max_rows or 0) :]
        note = left_out(len(rows), len(shown), self.lang)
        return Table(self._t("breaks"), "st", self._head("step", "cause"), shown, note)

    def cause(self, cache_break: CacheBreak) -> str:
        causes: list[CacheBreak | Cause] = [cache_break, *cache_break.also]
        text = " ".join(self._t(f"because_{cause.kind}", source=cause.source) for cause in causes)
        return f"{text} {self._t('differs_at', at=cache_break.at)}" if cache_break.at else text

    def waste(self) -> list[Table]:
        waste, estimated = self.explanation.waste, self.explanation.estimated
        repeats = [
            (str(repeat.steps[0]), signature(repeat), str(len(repeat.steps) - 1), count(repeat.tokens, True))
            for repeat in waste.repeated_calls[: self.max_rows]
        ]
        unused = [(tool.name, count(tool.steps), count(tool.tokens, estimated)) for tool in waste.unused_tools]
        largest = [(str(call.step), signature(call), _size(call), count(call.sent)) for call in waste.largest_results]
        more = left_out(len(waste.repeated_calls), len(repeats), self.lang)
        return [
            Table(self._t("repeats"), "scnn", self._head("step", "call", "again", "tokens"), repeats, more),
            Table(self._t("unused"), "cnn", self._head("tool", "offered", "tokens"), unused),
            Table(self._t("largest"), "scnn", self._head("step", "call", "tokens", "sent"), largest),
        ]

    def calls(self, step: Step) -> Table:
        rows = [(signature(call), self._outcome(call), seconds(call.seconds), _size(call)) for call in step.calls]
        return Table(self._t("calls"), "ctnn", self._head("call", "outcome", "time", "tokens"), rows)

    def _outcome(self, call: CallStats) -> str:
        outcome = translate(f"events.{call.outcome}", self.lang) if call.outcome else ABSENT
        return f"{outcome} · {self._t('as_before', step=call.repeats)}" if call.repeats else outcome

    def _marks(self, step: Step) -> list[str]:
        marks = {"shared": step.session != self.explanation.session, "rewound": step.rewound, "break": step.cache_break}
        marks["stuck"] = step.stuck
        return [self._t(f"mark_{name}") for name, applies in marks.items() if applies]

    def _bills(self, title: str, bills: Mapping[str, Bill], note: str) -> Table:
        rows = [
            (self._t(name), count(bill.requests), *usage(bill))
            for name, bill in bills.items()
            if bill.requests or name == "total"
        ]
        return Table(title, "tnnnnn", ("", self._t("requests"), *usage_head(self.lang)), rows, note)

    def _head(self, *names: str) -> list[str]:
        return [self._t(name) for name in names]

    def _t(self, name: str, /, **data: Any) -> str:
        return translate(f"explain.{name}", self.lang, **data)


def _size(call: CallStats) -> str:
    return count(call.tokens if call.outcome else None, call.estimated)
