"""The Context tab: one request or prompt, what is new in it, and where its tokens came from."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Literal, Protocol

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.insight.explain.cache_misses import common_length
from glasshound.insight.explain.request_blocks import SentFile, blocks_of, settings_of
from glasshound.insight.explain.request_parts import Age, RequestPart, fit_to, parts_of
from glasshound.insight.explain.token_shares import grouped
from glasshound.journal.request_delta import DeltaCodec

ModelInput = events.Request | events.Context
PAGE = 50  # parts of a request's history


class EventStore(Protocol):
    """The journal, an export's bundle, or the guide's recorded turn."""

    def stored_events(
        self, session: str, after: int = 0, skip: Collection[type[events.Event]] = ()
    ) -> Iterator[events.AnyEvent]: ...


@dataclass(frozen=True)
class InputEntry:
    """One of the inputs to choose from. A retried step has several, and so may a compaction."""

    event: ModelInput  # still delta-encoded
    step: int  # for a compaction, the step that it followed
    number: int  # among those of its step or compaction


@dataclass(frozen=True)
class TextSpan:
    text: str
    age: Age
    kind: Literal["text", "special", "media"] = "text"
    media: events.MediaRun | None = None


@dataclass(frozen=True)
class PartsPage:
    """Consecutive parts of a history. Drawing them all would take seconds in a long session."""

    first: int  # the number of its first part, from 1
    parts: list[RequestPart]
    is_drawn: bool


@dataclass
class RequestView:
    settings: Json
    system: list[RequestPart]
    tools: list[RequestPart]
    pages: list[PartsPage]
    chosen: int | None  # the first part of the page that was asked for
    is_compared: bool


@dataclass
class ContextView:
    entries: list[InputEntry]
    shown: ModelInput
    shares: Counter[str]
    spans: list[TextSpan] = field(default_factory=list)  # of a local model's prompt
    request: RequestView | None = None
    reported: int | None = None  # the provider's count of the request's tokens

    @property
    def runs(self) -> list[tuple[Age, list[TextSpan]]]:
        return [(age, list(spans)) for age, spans in groupby(self.spans, lambda span: span.age)]

    @property
    def groups(self) -> dict[str, int]:
        return grouped(self.shares)


def entries_of(stored: Iterable[events.Event]) -> Iterator[InputEntry]:
    step, counts = 0, Counter[tuple[int, int | None]]()
    for event in stored:
        if isinstance(event, ModelInput):
            step = event.step or step
            counts[step, event.step] += 1
            yield InputEntry(event, step, counts[step, event.step])


def context_view(journal: EventStore, session: str, seq: int | None, part: int | None = None) -> ContextView | None:
    """Return the view of the input at `seq`, or else of the latest, or None if there is none."""
    stored = list(journal.stored_events(session, skip=events.STREAMED))
    entries = list(entries_of(stored))
    if seq is None and not entries:
        return None
    if not (packed := next((one.event for one in reversed(entries) if seq in (None, one.event.seq)), None)):
        raise GlasshoundError("page.no_event", seq=seq)
    earlier = [event for event in stored if event.seq < packed.seq]
    shown, before = _with_step_before(packed, earlier)
    if isinstance(shown, events.Context):
        special = next((e.special_tokens for e in reversed(earlier) if isinstance(e, events.ModelInfo)), {})
        kept = known = 0
        if isinstance(before, events.Context):
            kept = common_length(before.text, shown.text)
            known = common_length(_prompt_and_output(journal, session, before), shown.text)
        spans = list(_prompt_spans(shown, kept, known, list(special)))
        return ContextView(entries, shown, Counter({one.source: one.tokens for one in shown.shares}), spans)
    answer = list(takewhile(lambda event: not isinstance(event, ModelInput), stored[len(earlier) + 1 :]))
    # That a file was left out is recorded only once the request without it has been answered.
    dropped = [event for event in answer if isinstance(event, events.MediaDropped)]
    parts = parts_of(shown, before.body if isinstance(before, events.Request) else {}, [*earlier, *dropped])
    reported = next((e.usage.input_tokens for e in answer if isinstance(e, events.ModelEnd) and e.usage), None)
    shares = Counter(unknown=fit_to(parts, reported) if reported else 0)
    for one in parts:
        shares[one.source] += one.tokens
    request = _request_view(shown, parts, part, is_compared=isinstance(before, events.Request))
    return ContextView(entries, shown, +shares, request=request, reported=reported)


def sent_picture(requests: Iterable[events.Event], digest: str) -> SentFile | None:
    """A picture that another program sent is only in the requests. The first that has it holds it in its delta."""
    blocks = (block for event in requests if isinstance(event, events.Request) for block in blocks_of(event.body))
    files = (block.file for block in blocks if block.file and block.file.is_picture)
    return next((file for file in files if file.digest == digest), None)


def _with_step_before(packed: ModelInput, earlier: Iterable[events.Event]) -> tuple[ModelInput, ModelInput | None]:
    """Unpack an input and that of the step before. A request for a summary is no part of the conversation."""
    codec, before = DeltaCodec(), None
    for event in earlier:
        if isinstance(event, ModelInput):
            whole = codec.unpack(event)
            if packed.step and event.step not in (None, packed.step):
                before = whole
    return codec.unpack(packed), before


def _request_view(
    request: events.Request, parts: list[RequestPart], part: int | None, is_compared: bool
) -> RequestView:
    """Draw the last page, and the one that was asked for or else the first with something new."""
    tools = [one for one in parts if one.block.kind == "tool"]
    rest = [one for one in parts if one.block.kind != "tool"]
    system = list(takewhile(lambda one: one.block.role == "system", rest))
    history = rest[len(system) :]
    place = part - 1 if part else next((n for n, one in enumerate(history) if one.age != "old"), len(history))
    wanted = place - place % PAGE
    pages = [
        PartsPage(start + 1, history[start : start + PAGE], start == wanted or start + PAGE >= len(history))
        for start in range(0, len(history), PAGE)
    ]
    return RequestView(settings_of(request.body), system, tools, pages, wanted + 1 if part else None, is_compared)


def _prompt_and_output(journal: EventStore, session: str, context: events.Context) -> str:
    later = journal.stored_events(session, context.seq)
    step = takewhile(lambda event: not isinstance(event, events.ModelEnd | events.Context), later)
    return context.text + "".join(event.text for event in step if isinstance(event, events.Token))


def _prompt_spans(context: events.Context, kept: int, known: int, special: Sequence[str]) -> Iterator[TextSpan]:
    text, position = context.text, 0
    special_tokens = re.compile(f"({'|'.join(map(re.escape, sorted(special, key=len, reverse=True))) or '(?!)'})")

    def age(start: int) -> Age:
        return "old" if start < kept else "own" if start < known else "new"

    runs = {run.start: run for run in context.media}
    for end in sorted({kept, known, len(text), *runs}):
        for number, piece in enumerate(special_tokens.split(text[position:end])):
            if piece:
                yield TextSpan(piece, age(position), "special" if number % 2 else "text")
        position = max(position, end)
        if run := runs.get(end):
            yield TextSpan(text[run.start : run.end], age(run.end - 1), "media", run)
            position = run.end
