"""The Explain tab and the compare view. Their tables come from `ui/reports`; the charts are laid out here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.insight.diff import compare
from glasshound.insight.explain.analysis import step_of
from glasshound.insight.explain.results import Explanation, Step
from glasshound.insight.explain.token_shares import GROUPS, grouped
from glasshound.journal.store import Journal
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.render.explain import ExplanationReport
from glasshound.ui.render.tables import cost, count
from glasshound.ui.web.templating import macros, templates

MOST_BARS, LEAST_PLACES = 100, 12
MOST_ROWS, MOST_COMPARED, EXCERPT = 50, 200, 400
_LAYERS = {  # from the bottom of a bar, each with its name's code
    **{f"from-{group}": f"tabs.from_{group}" for group in GROUPS},
    **{name: f"explain.{name}" for name in ("cached", "fresh", "own", "sub_agents")},
}


@dataclass(frozen=True)
class Bar:
    step: int
    value: str
    layers: list[tuple[str, float, float]]  # each with its top and its height, in hundredths of the chart
    broken: bool
    chosen: bool


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]
    highest: Bar
    legend: dict[str, str]
    per_bar: int  # steps

    @property
    def places(self) -> int:
        return max(len(self.bars), LEAST_PLACES)


def explain_tab(found: Explanation, lang: Lang, step: str | None = None, served: bool = True) -> str:
    """With no server there is no view of one step, so nothing links to one, and every row is there."""
    chosen = None if step is None else step_of(found, step)
    report = ExplanationReport(found, lang, MOST_ROWS if served else None)
    return str(macros(lang, "explain.html").view(report, _charts(found, lang, chosen), chosen, served))


def compare_page(journal: Journal, a: str, b: str, lang: Lang, theme: str | None) -> str:
    if not (a.strip() and b.strip()):
        raise GlasshoundError("compare.two_needed")
    sides = journal.find(a), journal.find(b)
    report = ComparisonReport(compare(journal, *(info.session for info in sides)), lang, MOST_COMPARED, EXCERPT)
    return templates(lang).get_template("compare.html").render(report=report, sides=sides, theme=theme)


def _charts(found: Explanation, lang: Lang, chosen: Step | None) -> list[Chart]:
    def chart(name: str, layers: Callable[[Step], Mapping[str, float]], worded: Callable[[Step], str]) -> Chart | None:
        return _chart(translate(f"explain.chart_{name}", lang), found.steps, layers, worded, chosen, name != "cost")

    charts = [chart("sources", _sources, lambda step: count(sum(step.sources.values()), _is_guessed(step)))]
    if not chosen:
        charts += [
            chart("cache", _cache, lambda step: count(step.own.input_tokens)),
            chart("cost", _cost, lambda step: cost(step.total)),
        ]
    return [one for one in charts if one]


def _chart(
    title: str,
    steps: Sequence[Step],
    layers_of: Callable[[Step], Mapping[str, float]],
    worded: Callable[[Step], str],
    chosen: Step | None,
    marks_breaks: bool,
) -> Chart | None:
    """A long session gets a bar for each run of steps, so the drawing stays the same size."""
    layers = [layers_of(step) for step in steps]
    heights = [sum(one.values()) for one in layers]
    if not (top := max(heights, default=0)):
        return None
    per_bar, bars = ceil(len(steps) / MOST_BARS), dict[int, Bar]()
    for start in range(0, len(steps), per_bar):
        run = steps[start : start + per_bar]
        place = max(range(start, start + len(run)), key=heights.__getitem__)
        stacked, level = [], 100.0
        for name, value in layers[place].items():
            level -= (height := 100 * value / top)
            stacked += [(name, round(level, 2), round(height, 2))] if value else []
        broken = marks_breaks and any(step.cache_break for step in run)
        bars[place] = Bar(steps[place].step, worded(steps[place]), stacked, broken, any(step is chosen for step in run))
    drawn = {name for bar in bars.values() for name, _, _ in bar.layers}
    legend = {name: code for name, code in _LAYERS.items() if name in drawn}
    return Chart(title, list(bars.values()), bars[heights.index(top)], legend, per_bar)


def _is_guessed(step: Step) -> bool:
    return step.estimated and step.own.input_tokens is None


def _sources(step: Step) -> dict[str, int]:
    return {f"from-{group}": tokens for group, tokens in grouped(step.sources).items()}


def _cache(step: Step) -> dict[str, int]:
    bill = step.own
    if bill.cached_tokens is None or bill.input_tokens is None:
        return {}
    return {"cached": bill.cached_tokens, "fresh": max(bill.input_tokens - bill.cached_tokens, 0)}


def _cost(step: Step) -> dict[str, float]:
    return {"own": step.own.known_cost or 0, "sub_agents": step.sub_agents.known_cost or 0}
