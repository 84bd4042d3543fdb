"""Compares two sessions: where they diverge, and what each did and spent. `diff --json` prints a Comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from glasshound.core import events
from glasshound.insight.changed_files import FileChanges, edited_files
from glasshound.insight.explain.analysis import explain
from glasshound.insight.explain.results import Bill, CallStats, known_sum
from glasshound.insight.explain.token_shares import instruction_texts
from glasshound.journal.store import Journal

DifferenceKind = Literal[
    "model", "setting", "instructions", "prompt", "attached", "history", "result", "token", "reply", "calls", "end"
]
_KINDS = get_args(DifferenceKind)  # causes before effects
_Key = tuple[DifferenceKind, str, object]  # the kind, its subject, and whatever else tells two such facts apart
_Facts = dict[_Key, str | None]


class Difference(Struct, frozen=True):
    step: int
    kind: DifferenceKind
    subject: str  # a setting, a source of the instructions, or a result's tool
    a: str | None  # None where absent
    b: str | None


class Side(Struct, omit_defaults=True):
    session: str
    models: list[str]
    turns: int
    steps: int
    total: Bill
    calls: list[CallStats]
    files: dict[str, FileChanges]
    model_seconds: float | None = None
    tool_seconds: float | None = None
    stop_reason: events.StopReason | None = None  # of the latest turn, once it has ended
    reply: str = ""

    @property
    def tools(self) -> Counter[str]:
        return Counter(call.name for call in self.calls)


class Comparison(Struct):
    shared_steps: int  # inherited through a fork
    parts_at: int | None
    differences: list[Difference]
    a: Side
    b: Side


def compare(journal: Journal, a: str, b: str) -> Comparison:
    stored = [list(journal.stored_events(session, skip=events.STREAMED)) for session in (a, b)]
    starts = [{(event.session, event.seq) for event in side if isinstance(event, events.StepStart)} for side in stored]
    differences = list(_differences(*map(_steps, stored)))
    parts_at = differences[0].step if differences else None
    sides = _side(journal, a, stored[0]), _side(journal, b, stored[1])
    return Comparison(len(starts[0] & starts[1]), parts_at, differences, *sides)


def _side(journal: Journal, session: str, stored: Sequence[events.Event]) -> Side:
    result = explain(session, stored)
    calls = [call for step in result.steps for call in step.calls]
    turns = [event for event in stored if isinstance(event, events.RunStart | events.RunEnd)]
    end = turns[-1] if turns and isinstance(turns[-1], events.RunEnd) else None
    return Side(
        session=session,
        models=list(dict.fromkeys(step.model for step in result.steps)),
        turns=sum(isinstance(event, events.RunStart) for event in turns),
        steps=len(result.steps),
        total=result.total,
        calls=calls,
        files=edited_files(journal, stored),
        model_seconds=known_sum(event.seconds for event in stored if isinstance(event, events.ModelEnd)),
        tool_seconds=known_sum(call.seconds for call in calls),
        stop_reason=end.stop_reason if end else None,
        reply=end.reply if end else "",
    )


def _differences(a: list[_Facts], b: list[_Facts]) -> Iterator[Difference]:
    """Yield each subject's first difference. Stop once the calls differ, as later steps cannot be paired."""
    known_a, known_b, reported = _Facts(), _Facts(), set[tuple[DifferenceKind, str]]()
    for step, (new_a, new_b) in enumerate(zip(a, b, strict=False), 1):
        known_a |= new_a
        known_b |= new_b
        for key in sorted(new_a | new_b, key=lambda key: _KINDS.index(key[0])):
            if known_a.get(key) != known_b.get(key) and key[:2] not in reported:
                reported.add(key[:2])
                yield Difference(step, *key[:2], known_a.get(key), known_b.get(key))
        if ("calls", "") in reported:
            return
    if len(a) != len(b):
        yield Difference(min(len(a), len(b)) + 1, "end", "", str(len(a)), str(len(b)))


def _steps(stored: Sequence[events.Event]) -> list[_Facts]:
    """For each step, list its new input and its output. Call ids are left out."""
    steps, new = list[_Facts](), _Facts()
    current: dict[DifferenceKind, dict[str, str]] = {"setting": {}, "instructions": {}}
    results: dict[str, _Key] = {}  # by call id

    def reset(kind: DifferenceKind, texts: dict[str, str]) -> None:
        new.update({(kind, name, None): texts.get(name) for name in current[kind] | texts})
        current[kind] = texts

    for event in stored:
        match event:
            case events.RunStart():
                new["model", "", None] = event.model
                reset("setting", {"harness": event.harness, "agent": event.agent, "mode": event.mode, **event.settings})
                new["prompt", "", event.turn] = event.prompt
                new["attached", "", event.turn] = _attachments(event)
            case events.Fork():
                new["model", "", None] = event.model
                harness = current["setting"].get("harness", "")
                reset("setting", {"harness": harness, "agent": event.agent, "mode": event.mode, **event.settings})
                new |= {results[call]: text for call, text in event.results.items()}
                new |= {} if event.prompt is None else {("prompt", "", event.turn): event.prompt}
                new |= {} if event.attached is None else {("attached", "", event.turn): _attachments(event)}
                new |= {("token", str(event.token), len(steps)): event.text} if event.token else {}
            case events.PromptChanged():
                new["prompt", "", event.turn] = event.prompt
            case events.Steering():
                key: _Key = ("prompt", "", (event.turn, len(steps)))
                new[key] = "\n".join(filter(None, (new.get(key), event.text)))
            case events.Instructions():
                reset("instructions", instruction_texts(event))
            case events.Compaction() | events.ResultsCleared() | events.HistoryEdit() | events.Rewind():
                new["history", "", len(steps)] = event.type
            case events.StepStart():
                steps.append(new)
                new = {}
            case events.Parsed() if steps:
                lines = (f"{c.name} {msgspec.json.encode(c.arguments, order='sorted').decode()}" for c in event.calls)
                steps[-1]["reply", "", len(steps)] = event.reply.strip() or None
                steps[-1]["calls", "", len(steps)] = "\n".join(lines) or None
                results |= {call.id: ("result", call.name, (len(steps), n)) for n, call in enumerate(event.calls)}
            case events.ToolResult() if event.call_id in results:
                new[results[event.call_id]] = event.observation
    return steps


def _attachments(event: events.RunStart | events.Fork) -> str | None:
    texts = [section.text for section in event.attached or ()]
    return "\n".join([*texts, *(f"{media.name} {media.digest}" for media in event.media or ())]) or None
