"""The Context tab: one request or prompt, what is new in it, and where its tokens came from."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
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
ModelInput = events.Request | events.Context
_ENCODED = re.compile(r'(?<=[",])[A-Za-z0-9+/_-]{2000,}=*(?=")')  # a file in base64


class EventStore(Protocol):
    """The journal, an export's bundle, or the guide's recorded turn."""

    def stored_events(
        self, session: str, after: int = 0, skip: Collection[type[events.Event]] = ()
    ) -> Iterator[events.AnyEvent]: ...


@dataclass(frozen=True)
class TextSpan:
    text: str
    age: Age
    kind: Literal["text", "special", "encoded", "media"] = "text"
    media: events.MediaRun | None = None


@dataclass
class ContextView:
    inputs: list[ModelInput]  # all of the session's, still delta-encoded
    shown: ModelInput
    spans: list[TextSpan]
    shares: Counter[str]
    estimated: bool = False

    @property
    def runs(self) -> list[tuple[Age, list[TextSpan]]]:
        return [(age, list(spans)) for age, spans in groupby(self.spans, lambda span: span.age)]

    @property
    def groups(self) -> dict[str, int]:
        return grouped(self.shares)


def context_view(journal: EventStore, session: str, seq: int | None) -> ContextView | None:
    """Return the view of the input at `seq`, or else of the latest, or None if there is none."""
    stored = list(journal.stored_events(session, skip=events.STREAMED))
    inputs = [event for event in stored if isinstance(event, ModelInput)]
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
        known = _prompt_and_output(journal, session, before) if isinstance(before, events.Context) else ""
        spans = _prompt_spans(shown, common_length(known, shown.text), list(special))
        return ContextView(inputs, shown, list(spans), Counter({one.source: one.tokens for one in shown.shares}))
    assert isinstance(shown, events.Request)
    spans = _request_spans(shown.body, before.body if isinstance(before, events.Request) else {})
    shares = _estimated_shares(earlier) if shown.step else Counter()
    return ContextView(inputs, shown, list(spans), shares, estimated=True)


def _prompt_and_output(journal: EventStore, session: str, context: events.Context) -> str:
    later = journal.stored_events(session, context.seq)
    step = takewhile(lambda event: not isinstance(event, events.ModelEnd | events.Context), later)
    return context.text + "".join(event.text for event in step if isinstance(event, events.Token))


def _prompt_spans(context: events.Context, known: int, special: Sequence[str]) -> Iterator[TextSpan]:
    text, position = context.text, 0
    special_tokens = re.compile(f"({'|'.join(map(re.escape, sorted(special, key=len, reverse=True))) or '(?!)'})")

    def age(start: int) -> Age:
        return "old" if start < context.kept else "own" if start < known else "new"

    runs = {run.start: run for run in context.media}
    for end in sorted({context.kept, known, len(text), *runs}):
        for number, piece in enumerate(special_tokens.split(text[position:end])):
            if piece:
                yield TextSpan(piece, age(position), "special" if number % 2 else "text")
        position = max(position, end)
        if run := runs.get(end):
            yield TextSpan(text[run.start : run.end], age(run.end - 1), "media", run)
            position = run.end


def _request_spans(body: Json, before: Json) -> Iterator[TextSpan]:
    for text, is_new in _request_lines(body, before):
        age: Age = "new" if is_new else "old"
        position = 0
        for found in _ENCODED.finditer(text):
            yield from (TextSpan(text[position : found.start()], age), TextSpan(found[0], age, "encoded"))
            position = found.end()
        yield TextSpan(text[position:], age)


def _request_lines(body: Json, before: Json) -> Iterator[tuple[str, bool]]:
    """Yield the JSON of each field or list item, and whether it is new since the previous request."""
    yield "{\n", not before
    for number, (name, value) in enumerate(body.items(), 1):
        end, old = ",\n" if number < len(body) else "\n", before.get(name)
        if not (isinstance(value, list) and value):
            yield indent(f"{pretty(name)}: {pretty(value)}", "  ") + end, value != old
            continue
        yield f"  {pretty(name)}: [\n", not isinstance(old, list)
        unused = Counter(map(pretty, old if isinstance(old, list) else ()))
        for position, item in enumerate(map(pretty, value), 1):
            unused[item] -= 1
            yield indent(item, "    ") + (",\n" if position < len(value) else "\n"), unused[item] < 0
        yield f"  ]{end}", not isinstance(old, list)
    yield "}", not before


def _estimated_shares(earlier: list[events.AnyEvent]) -> Counter[str]:
    conversation = Conversation()
    for event in earlier:
        conversation.apply(event)
    sizes = instruction_sizes(conversation.instructions) + message_sizes(conversation.messages)
    return Counter(scaled(sizes, conversation.scale))
