"""What the Context tab shows: one request or prompt, what is new in it, and where its tokens came from."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from textwrap import indent
from typing import Literal, Protocol

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.insight.explain.cache_misses import common_length
from glasshound.insight.explain.token_shares import grouped, instruction_sizes, message_sizes, scaled
from glasshound.journal.conversation import Conversation
from glasshound.journal.request_delta import DeltaCodec
from glasshound.ui.web.templating import pretty

Age = Literal["old", "own", "new"]  # `own` is what the model wrote in the step before
Input = events.Request | events.Context
_ENCODED = re.compile(r'(?<=[",])[A-Za-z0-9+/_-]{2000,}=*(?=")')  # a file in base64


class Stored(Protocol):
    """The journal, or a recording."""

    def stored_events(
        self, session: str, after: int = 0, skip: Collection[type[events.Event]] = ()
    ) -> Iterator[events.Event]: ...


@dataclass(frozen=True)
class Span:
    text: str
    age: Age
    kind: Literal["text", "special", "encoded", "media"] = "text"
    media: events.MediaRun | None = None


@dataclass
class ContextView:
    inputs: list[Input]  # every one of the session, packed
    shown: Input
    spans: list[Span]
    shares: Counter[str] = field(default_factory=Counter)
    estimated: bool = False

    @property
    def runs(self) -> list[tuple[Age, list[Span]]]:
        return [(age, list(spans)) for age, spans in groupby(self.spans, lambda span: span.age)]

    @property
    def groups(self) -> dict[str, int]:
        return grouped(self.shares)


def context_view(journal: Stored, session: str, seq: int | None) -> ContextView | None:
    """Of the request or context at `seq`, or else of the latest. None before the first."""
    stored = list(journal.stored_events(session, skip=events.STREAMED))
    inputs = [event for event in stored if isinstance(event, Input)]
    if seq is None and not inputs:
        return None
    if not (packed := next((event for event in reversed(inputs) if seq in (None, event.seq)), None)):
        raise GlasshoundError("page.no_event", seq=seq)
    earlier = [event for event in stored if event.seq < packed.seq]
    packer, before = DeltaCodec(), None
    for event in earlier:
        if type(event) is type(packed):
            before = packer.unpack(event)
    shown = packer.unpack(packed)
    if isinstance(shown, events.Context):
        special = next((e.special_tokens for e in reversed(earlier) if isinstance(e, events.ModelInfo)), {})
        known = _read_and_written(journal, session, before) if isinstance(before, events.Context) else ""
        spans = _prompt_spans(shown, common_length(known, shown.text), list(special))
        return ContextView(inputs, shown, list(spans), Counter({one.source: one.tokens for one in shown.shares}))
    assert isinstance(shown, events.Request)
    spans = _request_spans(shown.body, before.body if isinstance(before, events.Request) else {})
    return ContextView(inputs, shown, list(spans), _estimates(earlier) if shown.step else Counter(), estimated=True)


def _read_and_written(journal: Stored, session: str, context: events.Context) -> str:
    later = journal.stored_events(session, context.seq)
    step = takewhile(lambda event: not isinstance(event, events.ModelEnd | events.Context), later)
    return context.text + "".join(event.text for event in step if isinstance(event, events.Token))


def _prompt_spans(context: events.Context, known: int, special: Sequence[str]) -> Iterator[Span]:
    text, place = context.text, 0
    marks = re.compile(f"({'|'.join(map(re.escape, sorted(special, key=len, reverse=True))) or '(?!)'})")

    def age(start: int) -> Age:
        return "old" if start < context.kept else "own" if start < known else "new"

    runs = {run.start: run for run in context.media}
    for end in sorted({context.kept, known, len(text), *runs}):
        for number, piece in enumerate(marks.split(text[place:end])):
            if piece:
                yield Span(piece, age(place), "special" if number % 2 else "text")
        place = max(place, end)
        if run := runs.get(end):
            yield Span(text[run.start : run.end], age(run.end - 1), "media", run)
            place = run.end


def _request_spans(body: Json, before: Json) -> Iterator[Span]:
    for text, is_new in _request_lines(body, before):
        age: Age = "new" if is_new else "old"
        place = 0
        for found in _ENCODED.finditer(text):
            yield from (Span(text[place : found.start()], age), Span(found[0], age, "encoded"))
            place = found.end()
        yield Span(text[place:], age)


def _request_lines(body: Json, before: Json) -> Iterator[tuple[str, bool]]:
    """The JSON in pieces: each field, or each item of a list, with whether the request before lacked it there."""
    yield "{\n", not before
    for number, (name, value) in enumerate(body.items(), 1):
        end, old = ",\n" if number < len(body) else "\n", before.get(name)
        if not (isinstance(value, list) and value):
            yield indent(f"{pretty(name)}: {pretty(value)}", "  ") + end, value != old
            continue
        yield f"  {pretty(name)}: [\n", not isinstance(old, list)
        unused = Counter(map(pretty, old if isinstance(old, list) else ()))
        for place, item in enumerate(map(pretty, value), 1):
            unused[item] -= 1
            yield indent(item, "    ") + (",\n" if place < len(value) else "\n"), unused[item] < 0
        yield f"  ]{end}", not isinstance(old, list)
    yield "}", not before


def _estimates(earlier: list[events.Event]) -> Counter[str]:
    conversation = Conversation()
    for event in earlier:
        conversation.apply(event)
    sizes = instruction_sizes(conversation.instructions) + message_sizes(conversation.messages)
    return Counter(scaled(sizes, conversation.scale))
