"""`glasshound why` and /why: find which parts of its context made the model write a step."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ToolCall
from glasshound.core.i18n import Lang, translate
from glasshound.insight.why.ablation import SHARED_WORDS, Ablation, WhyRequest
from glasshound.insight.why.results import Counts, Finding, Output, Spent, WhyReport
from glasshound.insight.why.sources import Source
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import ProgressLine, can_ask_user, print_json, print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags, parse_step_flags
from glasshound.ui.commands.frontend import Frontend, confirm
from glasshound.ui.commands.status import rounded_dollars
from glasshound.ui.render.events import call_line, printable
from glasshound.ui.render.tables import format_rows
from glasshound.ui.signals import run_cancellable

_Rows = list[tuple[str, ...]]  # a table; a paragraph is a table of one cell


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    _add_why_flags(flags)
    flags.add("--yes", dest="pay", action="store_true")
    flags.shared("--json", "--set", "--lang")
    return _run_cli


def _add_why_flags(flags: Flags) -> None:
    flags.add("--step", type=int, required=True, metavar="N")
    flags.add("--sources", type=int, metavar="N")
    flags.add("--samples", type=int, metavar="N")


def _run_cli(args: Namespace) -> int:
    progress = ProgressLine(args.lang)

    async def confirm_cost(why: WhyReport) -> bool:
        progress.replace(printable("\n".join(_cost_estimate(why, args.lang))) + "\n")
        return args.pay or args.yes or (can_ask_user() and await _ask_yes_no(translate("why.go_on", args.lang)))

    question = WhyRequest(args.session, args.step, args.sources, args.samples, dict(args.set))
    with Journal() as journal:
        with redirect_stdout(sys.stderr):  # keeps what plugins print out of the result
            ablation = Ablation(journal, question)
        try:
            with redirect_stdout(sys.stderr):
                run_cancellable(ablation.run(confirm_cost, progress.show))
        except asyncio.CancelledError:
            return 130
        finally:
            progress.replace()
            if args.json:
                print_json(ablation.why)
            elif tables := list(_report(ablation.why, args.lang)):
                print(printable("\n\n".join(map(format_rows, tables))))
    if not ablation.why.findings:
        raise GlasshoundError("why.needs_yes")
    return 0


async def _ask_yes_no(question: str) -> bool:
    """Wait for the answer on the event loop, where a signal can cancel the wait."""
    print_stderr(f"{question} [y/N]", end=" ")
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip().lower() in ("y", "yes", "是", "好")


async def run_slash(frontend: Frontend, line: str) -> None:
    session, lang = frontend.session, frontend.session.settings.lang
    args = parse_step_flags(
        line.split(), _add_why_flags, session.recorder.conversation.step, "why.bad_flags", session.settings.lang
    )
    if not session.recorder.conversation.step:
        raise GlasshoundError("why.nothing_yet")

    async def confirm_cost(why: WhyReport) -> bool:
        frontend.table([(text,) for text in _cost_estimate(why, lang)])
        return await confirm(frontend, "why.go_on", no="why.no", yes="why.yes")

    question = WhyRequest(session.id, args.step, args.sources, args.samples)
    ablation = Ablation(session.journal, question, session.extensions)
    try:
        await ablation.run(confirm_cost, frontend.progress)
    finally:
        for table in _report(ablation.why, lang):
            frontend.table(table)
    if not ablation.why.findings:
        frontend.show_message("why.nothing_sent")


def _cost_estimate(why: WhyReport, lang: Lang) -> list[str]:
    estimate = why.estimate
    assert estimate
    cost = _dollars(estimate.cost, lang)
    samples = estimate.requests // (why.sources + 1)
    return [
        *(note.worded(lang) for note in why.notes),
        translate("why.offer", lang, model=why.model, requests=estimate.requests, samples=samples, sources=why.sources),
        translate("why.estimate", lang, cost=cost, read=estimate.input_tokens, written=estimate.output_tokens),
    ]


def _report(why: WhyReport, lang: Lang) -> Iterator[_Rows]:
    if not (why.findings or why.baseline):
        if why.spent:
            yield [(_spent(why.spent, lang),)]
        return
    yield [(translate("why.wrote", lang, step=why.step, model=why.model, output=_summary(why.wrote, 300)),)]
    yield from _sample_tables(why, why.baseline, lang) if why.baseline else _probability_tables(why, lang)
    notes = [note.worded(lang) for note in why.notes]
    if any(finding.source.kind == "rest" for finding in why.findings):
        notes.append(translate("why.more_sources", lang))
    if len(why.findings) < why.sources:
        notes.append(translate("why.unfinished", lang, done=len(why.findings), sources=why.sources))
    if notes:
        yield [(note,) for note in notes]


def _probability_tables(why: WhyReport, lang: Lang) -> Iterator[_Rows]:
    def row(finding: Finding) -> tuple[str, ...]:
        if finding.fall is None:
            return _label(finding.source, lang), "-", _refusal(finding, lang)
        fell = (f"{_quoted(stretch.text, 24)} {stretch.fall:.1f}" for stretch in finding.fell_most)
        return _label(finding.source, lang), f"{finding.fall:z.2f}", ", ".join(fell)

    yield [_headings(lang, "left_out", "fall", "fell_most"), *map(row, why.findings)]
    whole = sum(token.log_probability for token in why.tokens)
    yield [(translate("why.about_falls", lang, tokens=len(why.tokens), whole=whole),)]


def _sample_tables(why: WhyReport, baseline: Counts, lang: Lang) -> Iterator[_Rows]:
    def row(label: str, counts: Counts) -> tuple[str, ...]:
        figures = (translate("why.count", lang, count=n, of=counts.samples) for n in (counts.same, counts.alike))
        return label, *figures, (_summary(counts.instead, 60) if counts.instead else "")

    what = "call" if why.wrote.calls else "reply"
    table = [_headings(lang, "left_out", f"same_{what}", f"alike_{what}", "instead")]
    table.append(row(translate("why.nothing", lang), baseline))
    for finding in why.findings:
        label, refused = _label(finding.source, lang), _refusal(finding, lang)
        table.append(row(label, finding.counts) if finding.counts else (label, "-", "-", refused))
    yield table
    lines = [translate(f"why.about_{what}", lang, shared=SHARED_WORDS)]
    if why.spent:
        lines.append(_spent(why.spent, lang))
    yield [(text,) for text in lines]


def _spent(spent: Spent, lang: Lang) -> str:
    return translate("why.spent", lang, requests=spent.requests, cost=_dollars(spent.cost, lang))


def _refusal(finding: Finding, lang: Lang) -> str:
    return finding.refused.worded(lang) if finding.refused else ""


def _headings(lang: Lang, *names: str) -> tuple[str, ...]:
    return tuple(translate(f"why.head_{name}", lang) for name in names)


def _label(source: Source, lang: Lang) -> str:
    name = source.name if len(source.name) <= 40 else f"{source.name[:12]}…{source.name[-27:]}"
    code, text = f"why.source_{source.kind}", _quoted(source.excerpt, 32)
    return translate(code, lang, name=name, turn=source.turn, step=source.step, count=source.count, text=text)


def _summary(written: Output, width: int) -> str:
    calls = "; ".join(call_line(ToolCall(call.id, call.name, call.arguments), width) for call in written.calls[:5])
    return calls or _quoted(written.reply.strip(), width)


def _quoted(text: str, width: int) -> str:
    return printable(json.dumps(text if len(text) <= width else text[: width - 1] + "…", ensure_ascii=False))


def _dollars(cost: float | None, lang: Lang) -> str:
    return translate("why.unknown_price", lang) if cost is None else rounded_dollars(cost)
