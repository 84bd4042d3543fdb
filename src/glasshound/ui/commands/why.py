"""`/why`, and the words for what it finds, which `glasshound why` uses too."""

import json
from collections.abc import Callable, Iterator

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ToolCall
from glasshound.insight.why.ablation import SHARED_WORDS, Inquiry, Question
from glasshound.insight.why.results import Counts, Finding, Why, Written
from glasshound.insight.why.sources import Source
from glasshound.ui.cli.arguments import parse_why
from glasshound.ui.commands.frontend import Frontend, agrees
from glasshound.ui.commands.reports import rounded_dollars
from glasshound.ui.render.events import call_line, printable

Say = Callable[..., str]  # words a code and its data in the reader's language
Table = list[tuple[str, ...]]  # a paragraph is a table of one cell


async def run(frontend: Frontend, line: str) -> None:
    session, words = frontend.session, line.split()
    if words and not words[0].startswith("-"):
        words.insert(0, "--step")
    args = parse_why(["--step", str(session.recorder.conversation.step), *words])
    if not session.recorder.conversation.step:
        raise GlasshoundError("why.nothing_yet")

    async def agree(why: Why) -> bool:
        frontend.table([(text,) for text in offer(why, frontend.translate)])
        return await agrees(frontend, frontend.translate("why.go_on"), "why.no", "why.yes")

    inquiry = Inquiry(session.journal, Question(session.id, args.step, args.sources, args.samples), session.extensions)
    try:
        await inquiry.run(agree, frontend.progress)
    finally:
        for table in report(inquiry.why, frontend.translate):
            frontend.table(table)
    if not inquiry.why.findings:
        frontend.show_message("why.nothing_sent")


def offer(why: Why, say: Say) -> list[str]:
    assert why.estimate
    asks = why.estimate
    tokens = {"read": asks.input_tokens, "written": asks.output_tokens}
    samples = asks.requests // (why.sources + 1)
    return [
        *(say(note.code, **note.data) for note in why.notes),
        say("why.offer", model=why.model, requests=asks.requests, samples=samples, sources=why.sources),
        say("why.estimate", cost=_dollars(asks.cost, say), **tokens),
    ]


def report(why: Why, say: Say) -> Iterator[Table]:
    if not (why.findings or why.baseline):
        return
    yield [(say("why.wrote", step=why.step, model=why.model, output=_brief(why.wrote, 300)),)]
    yield from _counts(why, why.baseline, say) if why.baseline else _falls(why, say)
    notes = [say(note.code, **note.data) for note in why.notes]
    if any(finding.source.kind == "rest" for finding in why.findings):
        notes.append(say("why.more_sources"))
    if len(why.findings) < why.sources:
        notes.append(say("why.unfinished", done=len(why.findings), sources=why.sources))
    if notes:
        yield [(note,) for note in notes]


def _falls(why: Why, say: Say) -> Iterator[Table]:
    def row(finding: Finding) -> tuple[str, ...]:
        if finding.fall is None:
            return _label(finding.source, say), "-", _refusal(finding, say)
        fell = (f"{_quoted(stretch.text, 24)} {stretch.fall:.1f}" for stretch in finding.fell_most)
        return _label(finding.source, say), f"{finding.fall:z.2f}", ", ".join(fell)

    yield [_heads(say, "left_out", "fall", "fell_most"), *map(row, why.findings)]
    whole = sum(token.log_probability for token in why.tokens)
    yield [(say("why.about_falls", tokens=len(why.tokens), whole=whole),)]


def _counts(why: Why, baseline: Counts, say: Say) -> Iterator[Table]:
    def row(label: str, counts: Counts) -> tuple[str, ...]:
        figures = (say("why.count", count=count, of=counts.samples) for count in (counts.same, counts.alike))
        return label, *figures, (_brief(counts.instead, 60) if counts.instead else "")

    what = "call" if why.wrote.calls else "reply"
    table = [_heads(say, "left_out", f"same_{what}", f"alike_{what}", "instead"), row(say("why.nothing"), baseline)]
    for finding in why.findings:
        label, refused = _label(finding.source, say), _refusal(finding, say)
        table.append(row(label, finding.counts) if finding.counts else (label, "-", "-", refused))
    yield table
    lines = [say(f"why.about_{what}", shared=SHARED_WORDS)]
    if why.spent:
        lines.append(say("why.spent", requests=why.spent.requests, cost=_dollars(why.spent.cost, say)))
    yield [(text,) for text in lines]


def _refusal(finding: Finding, say: Say) -> str:
    return say(finding.refused.code, **finding.refused.data) if finding.refused else ""


def _heads(say: Say, *names: str) -> tuple[str, ...]:
    return tuple(say(f"why.head_{name}") for name in names)


def _label(source: Source, say: Say) -> str:
    name = source.name if len(source.name) <= 40 else f"{source.name[:12]}…{source.name[-27:]}"
    facts = {"turn": source.turn, "step": source.step, "count": source.count, "text": _quoted(source.excerpt, 32)}
    return say(f"why.source_{source.kind}", name=name, **facts)


def _brief(written: Written, width: int) -> str:
    calls = "; ".join(call_line(ToolCall(call.id, call.name, call.arguments), width) for call in written.calls[:5])
    return calls or _quoted(written.reply.strip(), width)


def _quoted(text: str, width: int) -> str:
    return printable(json.dumps(text if len(text) <= width else text[: width - 1] + "…", ensure_ascii=False))


def _dollars(cost: float | None, say: Say) -> str:
    return say("why.unknown_price") if cost is None else rounded_dollars(cost)
