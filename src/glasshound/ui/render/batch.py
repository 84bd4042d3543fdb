"""A batch's results, as tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from glasshound.core.i18n import Lang, translate
from glasshound.ui.render.tables import ABSENT, Table, count, dollars, seconds

if TYPE_CHECKING:  # it imports the engine, which an HTML export does not need
    from glasshound.batch.jobs import Result


def summary(results: Sequence["Result"], lang: Lang) -> Table:
    """The pass rate is over the runs that have a check and were not skipped."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.model, result.agent), []).append(result)
    rows = []
    for names, own in groups.items():
        ran = [one for one in own if one.outcome != "skipped"]
        judged, passed = sum(one.checked for one in ran), sum(one.outcome == "passed" for one in ran)
        rate = f"{passed}/{judged} ({passed / judged:.0%})" if judged else ABSENT
        errors = sum(one.outcome == "error" for one in ran)
        rows.append([*names, count(len(ran)), rate, count(errors), *_totals(own)])
    heads = ("model", "agent", "count", "pass_rate", "errors", "tokens", "cost", "time")
    return Table(translate("batch.summary", lang), "ttnnnnnn", _heads(heads, lang), rows)


def runs(results: Sequence["Result"], lang: Lang) -> Table:
    rows = [
        [one.id[:60], one.model, one.agent, translate(f"batch.{one.outcome}", lang), count(one.steps), *_totals([one])]
        for one in results
    ]
    heads = ("task", "model", "agent", "outcome", "steps", "tokens", "cost", "time")
    return Table(translate("batch.runs", lang), "ttttnnnn", _heads(heads, lang), rows)


def _heads(names: Iterable[str], lang: Lang) -> list[str]:
    return [translate(f"batch.{name}", lang) for name in names]


def _totals(results: Sequence["Result"]) -> list[str]:
    def total(figures: list[float | None], format: Callable[[float], str]) -> str:
        known = [figure for figure in figures if figure is not None]
        return format(sum(known)) + " + ?" * (len(known) < len(figures)) if known else ABSENT

    asked = [one for one in results if one.steps]
    tokens = [None if one.input_tokens is None else one.input_tokens + (one.output_tokens or 0.0) for one in asked]
    time = seconds(sum(one.seconds or 0 for one in results) or None)
    return [total(tokens, "{:,.0f}".format), total([one.cost for one in asked], dollars), time]
