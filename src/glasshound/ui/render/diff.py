"""The tables of `diff`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from glasshound.core.i18n import Lang, translate
from glasshound.insight.changed_files import FileChanges
from glasshound.insight.diff import Comparison, Difference, Side
from glasshound.insight.explain.cache_misses import common_length
from glasshound.ui.render.tables import ABSENT, Table, count, left_out, seconds, signature, usage, usage_head


@dataclass(frozen=True)
class ComparisonReport:
    comparison: Comparison
    lang: Lang
    max_rows: int | None = None  # rows in a table that grows with the sessions
    width: int = 60  # characters of a text

    @property
    def verdict(self) -> str:
        step, shared = self.comparison.parts_at, self.comparison.shared_steps
        verdict = self._t("part", step=step) if step else self._t("alike")
        return f"{verdict} {self._t('shared', count=shared)}" if shared else verdict

    def tables(self) -> list[Table]:
        every = (self.differences(), self.totals(), self.tools(), self.calls(), self.files())
        return [table for table in every if table.rows]

    def differences(self) -> Table:
        rows = [(str(one.step), self._subject(one), *self._excerpts(one)) for one in self.comparison.differences]
        return Table(self._t("differences"), "stcc", (translate("explain.step", self.lang), "", "A", "B"), rows)

    def totals(self) -> Table:
        before, after = ("session", "model", "turns", "steps"), ("model_time", "tool_time", "ending", "last_reply")
        names = [*map(self._t, before), *usage_head(self.lang), *map(self._t, after)]
        rows = list(zip(names, self._facts(self.comparison.a), self._facts(self.comparison.b), strict=True))
        return Table(self._t("totals"), "ttt", ("", "A", "B"), rows)

    def tools(self) -> Table:
        a, b = self.comparison.a.tools, self.comparison.b.tools
        rows = [(name, count(a[name]), count(b[name])) for name, _ in (a + b).most_common()]
        return Table(self._t("tools"), "cnn", (translate("explain.tool", self.lang), "A", "B"), rows)

    def calls(self) -> Table:
        """The calls from the first step that differs."""
        first = self.comparison.parts_at
        lines = defaultdict[int, tuple[list[str], list[str]]](lambda: ([], []))
        for index, side in enumerate((self.comparison.a, self.comparison.b)):
            for call in (call for call in side.calls if first and call.step >= first):
                failed = call.outcome not in (None, "ok")
                outcome = f" ({translate(f'events.{call.outcome}', self.lang)})" if failed else ""
                lines[call.step][index].append(signature(call) + outcome)
        steps = sorted(lines)[: self.max_rows]
        rows = [(str(step), *("\n".join(side) or ABSENT for side in lines[step])) for step in steps]
        note = left_out(len(lines), len(rows), self.lang)
        return Table(self._t("calls"), "scc", (translate("explain.step", self.lang), "A", "B"), rows, note)

    def files(self) -> Table:
        a, b = self.comparison.a.files, self.comparison.b.files
        paths = sorted(a | b, key=lambda path: (a.get(path) == b.get(path), path))
        rows = [(path, *self._changes(a.get(path), b.get(path))) for path in paths[: self.max_rows]]
        note = left_out(len(paths), len(rows), self.lang)
        return Table(self._t("files"), "cttt", (self._t("file"), "A", "B", ""), rows, note)

    def _changes(self, a: FileChanges | None, b: FileChanges | None) -> tuple[str, str, str]:
        verdict = "same" if a == b else "unknown" if a and b and (a.commands or b.commands) else "other"
        return self._change(a), self._change(b), self._t(verdict)

    def _change(self, file: FileChanges | None) -> str:
        if not file:
            return ABSENT
        lines = [f"+{file.added:,} -{file.removed:,}"] if file.edits else []
        return ", ".join(lines + ([self._t("by_command")] if file.commands else []))

    def _facts(self, side: Side) -> list[str]:
        return [
            *(side.session, ", ".join(side.models) or ABSENT, count(side.turns), count(side.steps)),
            *usage(side.total),
            *(seconds(side.model_seconds), seconds(side.tool_seconds)),
            translate(f"events.{side.stop_reason}", self.lang) if side.stop_reason else ABSENT,
            self._excerpt(side.reply or None, 0),
        ]

    def _subject(self, difference: Difference) -> str:
        return self._t(f"of_{difference.kind}", subject=difference.subject).strip()

    def _excerpts(self, difference: Difference) -> list[str]:
        """Both excerpts begin a little before the first character that differs."""
        texts = difference.a, difference.b
        same = common_length(*(text or "" for text in texts))
        return [self._excerpt(text, same - self.width // 3 if same > self.width // 2 else 0) for text in texts]

    def _excerpt(self, text: str | None, start: int) -> str:
        if text is None:
            return ABSENT
        end = start + self.width
        return "…" * bool(start) + text[start:end].replace("\n", "↵").replace("\t", "⇥") + "…" * (len(text) > end)

    def _t(self, name: str, /, **data: Any) -> str:
        return translate(f"compare.{name}", self.lang, **data)
