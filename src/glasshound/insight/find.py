"""Searches everything that was said and done in a session, with its sub-agents and the history that it shares."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import msgspec

from glasshound.core import events
from glasshound.core.i18n import Lang
from glasshound.journal.queries import SubAgentRuns, events_of, sub_agent_runs
from glasshound.journal.store import Journal
from glasshound.tools.files.patch_format import named_files

FAILURES = ("failed", "invalid", "refused")  # outcomes; a call that was stopped did not fail
BEFORE, AFTER = 24, 160  # characters that are quoted around a match

PassageKind = Literal[
    "prompt", "steering", "thinking", "reply", "call", "result", "diff", "reason", "reminder", "summary", "error"
]
_STRUCTURE = (events.RunStart, events.StepStart, events.CompactionStart, events.SubAgentStart)
_SEARCHED = (
    events.Fork, events.Steering, events.Parsed, events.ToolCall, events.Approval, events.ToolResult, events.Reminder,
    events.Compaction, events.Retry, events.Error,
)  # fmt: skip
_NAMING_FILES = ("file_path", "path", "directory", "command")  # arguments


class Anchor(NamedTuple):
    """A turn, a step or a compaction, which is numbered by its seq."""

    kind: Literal["turn", "step", "summary"]
    number: int
    sub_agent: str = ""  # its session
    agent: str = ""  # and its name
    within: "Anchor | None" = None  # the step that started the sub-agent, or that the compaction may have interrupted

    @property
    def path(self) -> list["Anchor"]:
        """The places that lead here, outermost first."""
        return [*(self.within.path if self.within else ()), self]


@dataclass(slots=True)
class Call:
    seq: int
    tool: str
    files: list[str]  # the paths and the command that it names, and the files that it changed
    failed: bool = False


@dataclass(slots=True)
class Passage:
    place: Anchor
    seq: int
    kind: PassageKind
    text: str
    call: Call | None = None

    @property
    def failed(self) -> bool:
        return self.call.failed if self.call else self.kind == "error"


class FindQuery(NamedTuple):
    """A phrase in any letter case. Without one, the filters alone pick calls and errors."""

    text: str = ""
    tool: str = ""
    file: str = ""  # any part of a path
    failed: bool = False


class Hit(NamedTuple):
    passage: Passage
    occurrence: int  # within the passage, from 0
    before: str
    match: str  # as the passage spells it
    after: str


class Found(NamedTuple):
    total: int
    hits: list[Hit]


def find(journal: Journal, session: str, query: FindQuery, lang: Lang, skip: int = 0, limit: int = 50) -> Found:
    """Count every occurrence, and return so many of them, in the order of the session. `lang` is for errors."""
    passages = [one for one in _passages(journal, session, lang) if _passes(one, query)]
    if not query.text:
        outlines = [one for one in passages if _stands_for_itself(one, query)]
        return Found(len(outlines), [_outline(one) for one in outlines[skip : skip + limit]])
    total, hits = 0, list[Hit]()
    as_text = query.text.casefold()
    as_json = msgspec.json.encode(as_text).decode()[1:-1]  # a call's arguments have their quotes escaped
    for passage in passages:
        folded = passage.text.casefold()
        phrase = as_json if passage.kind == "call" and as_json in folded else as_text
        count = folded.count(phrase)
        if wanted := range(max(0, skip - total), min(count, skip + limit - total)):
            hits += _hits(passage, folded, phrase, wanted)
        total += count
    return Found(total, hits)


def tools_called(journal: Journal, session: str) -> list[str]:
    walk = _walk(journal, session, events.ToolCall)
    return sorted({event.name for event, _ in walk if isinstance(event, events.ToolCall)})


def locate(journal: Journal, session: str, kind: str, number: int, sub_agent: str = "") -> Anchor | None:
    places = (place for _, place in _walk(journal, session))
    return next((place for place in places if place[:3] == (kind, number, sub_agent)), None)


def _walk(journal: Journal, session: str, *kinds: type[events.AnyEvent]) -> Iterator[tuple[events.AnyEvent, Anchor]]:
    """Yield events of these kinds with their places. A sub-agent's come right after the event that started it."""
    runs: dict[str, SubAgentRuns] = {}

    def walk(stored: Iterable[events.AnyEvent], base: Anchor) -> Iterator[tuple[events.AnyEvent, Anchor]]:
        place = step = base
        for event in stored:
            if isinstance(event, events.RunStart):
                place = step = base._replace(number=event.turn or 0)
            elif isinstance(event, events.StepStart):
                place = step = base._replace(kind="step", number=event.step or 0)
            elif isinstance(event, events.CompactionStart):
                place = base._replace(kind="summary", number=event.seq, within=step)
            elif event.step:
                place = step
            yield event, place
            if isinstance(event, events.SubAgentStart):
                if event.child not in runs:
                    runs[event.child] = sub_agent_runs(events_of(journal, event.child, *_STRUCTURE, *kinds))
                inside = Anchor("turn", 0, event.child, event.agent, place)
                yield from walk(runs[event.child].pop(event.call_id, ()), inside)

    return walk(events_of(journal, session, *_STRUCTURE, *kinds), Anchor("turn", 0))


def _passages(journal: Journal, session: str, lang: Lang) -> list[Passage]:
    passages: list[Passage] = []
    calls: dict[tuple[str, str], Call] = {}  # the latest, by sub-agent and call id
    for event, place in _walk(journal, session, *_SEARCHED):
        call = None
        if isinstance(event, events.ToolCall):
            call = calls[place.sub_agent, event.call_id] = Call(event.seq, event.name, _files_named(event))
        elif isinstance(event, events.Approval | events.ToolResult):
            call = calls.get((place.sub_agent, event.call_id))
        if call and isinstance(event, events.ToolResult):
            call.files += event.changed
            call.failed = event.outcome in FAILURES
        if isinstance(event, events.Fork):
            changed = {calls[key].seq: event.results[key[1]] for key in calls if key[1] in event.results and not key[0]}
            passages = [_as_forked(one, event, changed) for one in passages]
        elif not (isinstance(event, events.RunStart) and place.sub_agent):  # the call that started it has its prompt
            passages += [Passage(place, event.seq, kind, text, call) for kind, text in _texts(event, lang)]
    return passages


def _files_named(call: events.ToolCall) -> list[str]:
    named = (call.arguments.get(name) for name in _NAMING_FILES)
    return [*(one for one in named if isinstance(one, str)), *named_files(call.name, call.arguments)]


def _texts(event: events.Event, lang: Lang) -> list[tuple[PassageKind, str]]:
    match event:
        case events.ToolCall():
            return [("call", f"{event.name} {msgspec.json.format(msgspec.json.encode(event.arguments)).decode()}")]
        case events.ToolResult():
            return [("diff", event.diff or ""), ("result", event.observation)]
        case events.Parsed() if event.step:
            texts: list[tuple[PassageKind, str]] = [("thinking", event.thinking), ("reply", event.reply)]
            if event.errors:
                texts.append(("error", " ".join(error.worded(lang) for error in event.errors)))
            return texts
        case events.RunStart():
            return [("prompt", event.prompt)]
        case events.Steering():
            return [("steering", event.text)]
        case events.Approval(reason=str(reason)):
            return [("reason", reason)]
        case events.Reminder():
            return [("reminder", event.observation)]
        case events.Compaction():
            return [("summary", event.observation)]
        case events.Retry() | events.Error():
            return [("error", event.worded(lang))]
    return []


def _as_forked(passage: Passage, fork: events.Fork, results: dict[int, str]) -> Passage:
    """A fork's prompt takes the place of its ancestor's. A result that it changed is shown above the original."""
    if passage.kind == "prompt" and passage.place.number == fork.turn and fork.prompt is not None:
        return replace(passage, text=fork.prompt)
    if passage.kind == "result" and passage.call and passage.call.seq in results and not passage.place.sub_agent:
        return replace(passage, text=f"{results[passage.call.seq]}\n{passage.text}")
    return passage


def _passes(passage: Passage, query: FindQuery) -> bool:
    call = passage.call
    if query.failed and not passage.failed:
        return False
    if query.tool and not (call and call.tool == query.tool):
        return False
    return not query.file or bool(call and query.file.casefold() in "\n".join(call.files).casefold())


def _stands_for_itself(passage: Passage, query: FindQuery) -> bool:
    """Filters alone give one hit for each call: its result if failures are wanted, and else its arguments."""
    return passage.kind in (("result", "error") if query.failed else ("call",))


def _outline(passage: Passage) -> Hit:
    """Quote the end of a result, which is where a command says why it failed."""
    text = passage.text.strip()
    if passage.kind == "result":
        text = " ".join(text.rsplit("\n", 2)[-2:])[-AFTER:]  # the last line may be just the exit status
    return Hit(passage, 0, "", "", " ".join(text[:AFTER].split()))


def _hits(passage: Passage, folded: str, phrase: str, wanted: range) -> Iterator[Hit]:
    text, end = passage.text, 0
    # Folding makes some letters longer, such as ß, so an offset in the folded text is not one in the text.
    origins = None if len(folded) == len(text) else [at for at, one in enumerate(text) for _ in one.casefold()]
    for occurrence in range(wanted.stop):
        start = folded.index(phrase, end)
        end = start + len(phrase)
        if occurrence in wanted:
            first, last = (origins[start], origins[end - 1] + 1) if origins else (start, end)
            line = text[max(0, first - BEFORE - 1) : first].rpartition("\n")[2]
            before = f"…{line[1:]}" if len(line) > BEFORE else line.lstrip()
            yield Hit(passage, occurrence, before, text[first:last], text[last : last + AFTER].partition("\n")[0])
