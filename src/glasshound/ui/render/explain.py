"""An Explanation in words."""

from collections.abc import Mapping
from dataclasses import dataclass

from glasshound.core.i18n import Lang, translate
from glasshound.insight.explain.cache_misses import CacheBreak, Cause
from glasshound.insight.explain.results import Bill, CallStats, Explanation, Step
from glasshound.ui.render import tables
from glasshound.ui.render.tables import ABSENT, Table, count, left_out, signature, usage, usage_head


@dataclass(frozen=True)
class ExplanationReport:
    found: Explanation
    lang: Lang
    most: int | None = None  # rows in a table that grows with the session

    def overview(self) -> list[Table]:
        every = (self.totals(), self.breaks(), *self.waste(), self.all_sources(), self.steps())
        return [table for table in every if table.rows]

    def detail(self, step: Step) -> list[Table]:
        sources = self.sources(step.sources, step.estimated, "step_sources")
        return [table for table in (self.step_totals(step), sources, self.calls(step)) if table.rows]

    def totals(self) -> Table:
        found = self.found
        parts = {"own": found.own, "sub_agents": found.sub_agents, "summaries": found.summaries}
        bills = parts if found.total != found.own else {}
        rewound = sum((step.total for step in found.steps if step.rewound), Bill())
        bills |= {"total": found.total, "inherited": found.inherited, "rewound": rewound}
        return self._bills(self._word("totals"), bills, "" if found.total.cost is not None else self._word("absent"))

    def step_totals(self, step: Step) -> Table:
        title = " · ".join([translate("page.step", self.lang, number=step.step), step.model, *self._marks(step)])
        bills = {"own": step.own, "sub_agents": step.sub_agents} if step.sub_agents.requests else {}
        note = self._word("broke", cause=self.cause(step.cache_break)) if step.cache_break else ""
        return self._bills(title, bills | {"total": step.total}, note)

    def steps(self) -> Table:
        steps = self.found.steps[-(self.most or 0) :]
        rows = [
            (str(step.step), *usage(step.total), " ".join([*(call.name for call in step.calls), *self._marks(step)]))
            for step in steps
        ]
        head = (self._word("step"), *usage_head(self.lang), self._word("calls"))
        return Table(self._word("steps"), "snnnnt", head, rows, left_out(len(self.found.steps), len(steps), self.lang))

    def all_sources(self) -> Table:
        return self.sources(self.found.sources, self.found.estimated, "all_sources")

    def sources(self, sources: Mapping[str, int], estimated: bool, title: str) -> Table:
        total = sum(sources.values()) or 1
        ranked = sorted(sources.items(), key=lambda pair: -pair[1])
        rows = [(source, count(tokens, estimated), f"{tokens / total:.1%}") for source, tokens in ranked]
        note = self._word("estimated") if estimated else ""
        return Table(self._word(title), "cnn", self._head("source", "tokens", "share"), rows, note)

    def breaks(self) -> Table:
        rows = [(str(step.step), self.cause(step.cache_break)) for step in self.found.breaks if step.cache_break]
        shown = rows[-(self.most or 0) :]
        note = left_out(len(rows), len(shown), self.lang)
        return Table(self._word("breaks"), "st", self._head("step", "cause"), shown, note)

    def cause(self, broken: CacheBreak) -> str:
        causes: list[CacheBreak | Cause] = [broken, *broken.also]
        said = " ".join(self._word(f"because_{cause.kind}", source=cause.source) for cause in causes)
        return f"{said} {self._word('differs_at', at=broken.at)}" if broken.at else said

    def waste(self) -> list[Table]:
        waste, estimated = self.found.waste, self.found.estimated
        repeats = [
            (str(repeat.steps[0]), signature(repeat), str(len(repeat.steps) - 1), count(repeat.tokens, True))
            for repeat in waste.repeated_calls[: self.most]
        ]
        unused = [(tool.name, count(tool.steps), count(tool.tokens, estimated)) for tool in waste.unused_tools]
        largest = [(str(call.step), signature(call), _size(call), count(call.sent)) for call in waste.largest_results]
        more = left_out(len(waste.repeated_calls), len(repeats), self.lang)
        return [
            Table(self._word("repeats"), "scnn", self._head("step", "call", "again", "tokens"), repeats, more),
            Table(self._word("unused"), "cnn", self._head("tool", "offered", "tokens"), unused),
            Table(self._word("largest"), "scnn", self._head("step", "call", "tokens", "sent"), largest),
        ]

    def calls(self, step: Step) -> Table:
        rows = [
            (signature(call), self._outcome(call), tables.seconds(call.seconds), _size(call)) for call in step.calls
        ]
        return Table(self._word("calls"), "ctnn", self._head("call", "outcome", "time", "tokens"), rows)

    def _outcome(self, call: CallStats) -> str:
        outcome = translate(f"events.{call.outcome}", self.lang) if call.outcome else ABSENT
        return f"{outcome} · {self._word('as_before', step=call.repeats)}" if call.repeats else outcome

    def _marks(self, step: Step) -> list[str]:
        marks = {"shared": step.session != self.found.session, "rewound": step.rewound, "break": step.cache_break}
        marks["stuck"] = step.stuck
        return [self._word(f"mark_{name}") for name, applies in marks.items() if applies]

    def _bills(self, title: str, bills: Mapping[str, Bill], note: str) -> Table:
        rows = [
            (self._word(name), count(bill.requests), *usage(bill))
            for name, bill in bills.items()
            if bill.requests or name == "total"
        ]
        return Table(title, "tnnnnn", ("", self._word("requests"), *usage_head(self.lang)), rows, note)

    def _head(self, *names: str) -> list[str]:
        return [self._word(name) for name in names]

    def _word(self, name: str, /, **data: object) -> str:
        return translate(f"explain.{name}", self.lang, where="", **data)


def _size(call: CallStats) -> str:
    return count(call.tokens if call.outcome else None, call.estimated)
