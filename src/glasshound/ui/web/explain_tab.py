"""The Explain tab and the compare page. Their tables come from `ui/render`; the charts are laid out here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.insight.diff import compare
from glasshound.insight.explain.analysis import find_step
from glasshound.insight.explain.results import Explanation, Step
from glasshound.insight.explain.token_shares import GROUPS, grouped
from glasshound.journal.queries import first_fork
from glasshound.journal.store import Journal
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.render.explain import ExplanationReport
from glasshound.ui.render.tables import cost, count
from glasshound.ui.web.templating import macros, templates

MAX_BARS, MIN_SLOTS = 100, 12
MAX_ROWS, MAX_COMPARED_ROWS, EXCERPT_WIDTH = 50, 200, 400
Measure = tuple[Mapping[str, float], str]  # a step's layers, and its label
_LAYERS = {  # from the bottom of a bar up, each with its label's message code
    **{f"from-{group}": f"tabs.from_{group}" for group in GROUPS},
    **{name: f"explain.{name}" for name in ("cached", "fresh", "own", "sub_agents")},
}


@dataclass(frozen=True)
class Bar:
    step: int
    value: str
    layers: list[tuple[str, float, float]]  # name, top and height, in percent of the chart
    cache_break: bool
    chosen: bool


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]
    highest: Bar
    legend: dict[str, str]
    per_bar: int  # steps
    slots: int  # bars that the width has room for


def explain_tab(explanation: Explanation, lang: Lang, step: str | None = None, served: bool = True) -> str:
    """A static page (not `served`) has no view of one step, so it has no links to one, and shows every row."""
    chosen = None if step is None else find_step(explanation, step)
    report = ExplanationReport(explanation, lang, MAX_ROWS if served else None)
    kinds = ["sources"] if chosen else ["sources", "cache", "cost"]
    charts = [chart for kind in kinds if (chart := _chart(kind, explanation.steps, chosen, lang))]
    return str(macros(lang, "explain.html").view(report, charts, chosen, served))


def compare_page(journal: Journal, a: str, b: str, lang: Lang, theme: str | None) -> str:
    if not (a.strip() and b.strip()):
        raise GlasshoundError("compare.two_needed")
    sides = journal.find(a), journal.find(b)
    comparison = compare(journal, *(info.session for info in sides))
    report = ComparisonReport(comparison, lang, MAX_COMPARED_ROWS, EXCERPT_WIDTH)
    with_forks = [(info, first_fork(journal, info)) for info in sides]
    return templates(lang).get_template("compare.html").render(report=report, sides=with_forks, theme=theme)


def _chart(kind: str, steps: Sequence[Step], chosen: Step | None, lang: Lang) -> Chart | None:
    """In a long session one bar stands for several steps, so that the chart stays the same size."""
    measure = {"sources": _sources, "cache": _cache, "cost": _cost}[kind]
    layers, labels = zip(*map(measure, steps), strict=True) if steps else ((), ())
    heights = [sum(one.values()) for one in layers]
    if not (top := max(heights, default=0)):
        return None
    per_bar, bars = ceil(len(steps) / MAX_BARS), dict[int, Bar]()
    for start in range(0, len(steps), per_bar):
        run = steps[start : start + per_bar]
        tallest = max(range(start, start + len(run)), key=heights.__getitem__)
        stacked, level = [], 100.0
        for name, value in layers[tallest].items():
            level -= (height := 100 * value / top)
            stacked += [(name, round(level, 2), round(height, 2))] if value else []
        broken = kind != "cost" and any(step.cache_break for step in run)
        bars[tallest] = Bar(steps[tallest].step, labels[tallest], stacked, broken, any(step is chosen for step in run))
    drawn = {name for bar in bars.values() for name, _, _ in bar.layers}
    legend = {name: code for name, code in _LAYERS.items() if name in drawn}
    title = translate(f"explain.chart_{kind}", lang)
    return Chart(title, list(bars.values()), bars[heights.index(top)], legend, per_bar, max(len(bars), MIN_SLOTS))


def _sources(step: Step) -> Measure:
    layers = {f"from-{group}": tokens for group, tokens in grouped(step.sources).items()}
    return layers, count(sum(step.sources.values()), step.estimated and step.own.input_tokens is None)


def _cache(step: Step) -> Measure:
    cached, total = step.own.cached_tokens, step.own.input_tokens
    return {} if cached is None or total is None else {"cached": cached, "fresh": max(total - cached, 0)}, count(total)


def _cost(step: Step) -> Measure:
    return {"own": step.own.known_cost or 0, "sub_agents": step.sub_agents.known_cost or 0}, cost(step.total)
