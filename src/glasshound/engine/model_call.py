"""Getting the conversation to the model, whatever stands in the way: a full window, or a file that it refuses."""

import asyncio
import dataclasses
import random
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Literal

from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import (
    Compaction,
    CompactionStart,
    Delta,
    Finish,
    MediaDropped,
    ModelEnd,
    Notice,
    Parsed,
    Retry,
    Token,
)
from glasshound.core.i18n import translate
from glasshound.core.messages import ForcedPrefix, Media, ModelRequest, new_call_id
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Scope, Settings, settings_in
from glasshound.engine.compaction import Cut, choose_cut, summarise
from glasshound.engine.plugin_hooks.stream import WatchedModel
from glasshound.journal.conversation import Conversation, without_media
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.base import BadRequestError, ContextOverflowError, Model, RetryableError, accepts
from glasshound.models.catalog import Catalog

# MERGED: One request to a model, recorded as it streams and sent again after a passing fault.


FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
LONGEST_RETRY_AFTER = 300.0


@dataclass(frozen=True)
class ModelOutput:
    finish: Finish
    parsed: Parsed


async def generate(
    recorder: Recorder, model: Model, request: ModelRequest, retries: int, *, aside: bool
) -> ModelOutput:
    """An aside, such as a summary, is on record but does not join the conversation."""
    for attempt in count(1):
        try:
            return await _attempt(recorder, model, request, aside)
        except RetryableError as fault:
            if attempt > retries:
                raise
            seconds = retry_delay(fault, attempt)
            recorder.publish(Retry(fault.code, fault.data, attempt=attempt, seconds=round(seconds, 2)))
            await asyncio.sleep(seconds)
    raise AssertionError("count() has no end")


def retry_delay(fault: RetryableError, attempt: int) -> float:
    backoff = min(FIRST_DELAY * 2 ** min(attempt - 1, 10), LONGEST_DELAY) * random.uniform(1, 1.25)
    seconds = backoff if fault.after is None else fault.after
    if seconds > LONGEST_RETRY_AFTER:
        raise GlasshoundError("turn.wait_too_long", minutes=round(seconds / 60)) from fault
    return seconds


async def _attempt(recorder: Recorder, model: Model, request: ModelRequest, aside: bool) -> ModelOutput:
    finish: Finish = "stop"
    parsed = Parsed("", "", ())
    so_far: list[str] = []
    try:
        async with aclosing(model.stream(request)) as events:
            async for event in events:
                if isinstance(event, Parsed):
                    parsed = event
                elif not isinstance(event, (Delta, Token)):
                    recorder.publish(event)
                    finish = event.finish if isinstance(event, ModelEnd) else finish
                elif not aside:
                    recorder.publish(event)
                    if event.channel == "reply" and not (isinstance(event, Token) and event.special):
                        so_far.append(event.text)
    except asyncio.CancelledError:
        if so_far:  # the user read this and may refer to it
            recorder.publish(Parsed("", "".join(so_far), ()))
        raise
    return ModelOutput(finish, parsed if aside else _recorded(with_runnable_calls(parsed, finish, recorder), recorder))


def _recorded(parsed: Parsed, recorder: Recorder) -> Parsed:
    """As the journal has it, but with the arguments that the model wrote: a mask must not change what a tool does."""
    stored = recorder.publish(parsed)
    pairs = zip(stored.calls, parsed.calls, strict=True)
    return replace(stored, calls=tuple(replace(call, arguments=written.arguments) for call, written in pairs))


def with_runnable_calls(parsed: Parsed, finish: Finish, recorder: Recorder) -> Parsed:
    if finish == "length" and parsed.calls:  # any of them may be cut
        return replace(parsed, calls=(), echo={})
    # Some servers number their calls from 0 at each step, and an approval must name one call only.
    taken, calls = recorder.conversation.call_ids, {}
    for call in parsed.calls:
        unique = new_call_id() if call.id in taken or call.id in calls else call.id
        calls[unique] = replace(call, id=unique)
    return replace(parsed, calls=tuple(calls.values()))


# MERGED: The models that a session and its sub-agents have opened.


class OpenModels:
    def __init__(self, hooks: Hooks, secrets: Secrets, closing: AsyncExitStack) -> None:
        self._hooks, self._secrets, self._closing = hooks, secrets, AsyncExitStack()
        closing.push_async_callback(self.close)
        self._open: dict[tuple[object, ...], Model] = {}
        self.proven_windows: dict[Model, int] = {}  # where a provider showed a smaller one than the catalog says

    def reload(self) -> None:
        """First of all, and again after a key, an entry or a plugin has changed."""
        self.catalog = Catalog(self._hooks)
        self._secrets.add(self.catalog.keys())
        self._open.clear()

    def open(self, name: str, settings: Settings) -> Model:
        key = (name, *(getattr(settings, setting) for setting in settings_in(Scope.LOCAL_MODEL)))
        if key not in self._open:
            self._open[key] = self.catalog.open(name, settings, self._secrets)
            self._closing.push_async_callback(self._open[key].close)
        return self._open[key]

    async def close(self) -> None:
        self._open.clear()
        await self._closing.aclose()

    def window_of(self, model: Model) -> int:
        return min(model.window, self.proven_windows.get(model, model.window))

    def ready(self) -> list[str]:
        """A local model's description gives its size, which an agent should know before it starts a download."""
        about = (
            (entry.name, filter(None, [entry.type, entry.description]))
            for entry in self.catalog.listing()
            if entry.ready
        )
        return [f"{name} ({': '.join(facts)})" for name, facts in about]


@dataclass
class ModelCaller:
    recorder: Recorder
    settings: Settings
    model: Model
    models: OpenModels
    hooks: Hooks
    agent: str
    opening: ForcedPrefix | None = None  # of the next output alone

    @property
    def window(self) -> int:
        return self.models.window_of(self.model)

    async def next_output(self) -> ModelOutput:
        """If the provider refuses the request, media is left out, newest first, to see if it is the cause."""
        suspects: list[Media] = []
        cause: list[Notice] = []
        conversation = self.recorder.conversation
        while True:
            try:
                request = build_request(conversation, self.model, self.settings, self.recorder.journal, suspects)
                request = dataclasses.replace(request, forced_prefix=self.opening)
                output = await generate(self.recorder, self._watched(), request, self.settings.max_retries, aside=False)
            except ContextOverflowError as full:
                await self._make_fit(full)
            except BadRequestError as refusal:
                sent = [media for media in _media_in(conversation) if accepts(self.model, media)]
                if len(suspects) >= len(sent):
                    raise
                suspects = sent[-(2 * len(suspects) or 1) :]
                cause = [Notice(refusal.code, refusal.data)]
            else:
                for event in [*cause, *(MediaDropped(media, _note_for(media)) for media in suspects)]:
                    self.recorder.publish(event)
                self.opening = None
                return output

    async def _make_fit(self, full: ContextOverflowError) -> None:
        conversation, window = self.recorder.conversation, full.window or self.window
        if conversation.fixed_tokens * conversation.scale > 0.8 * window:
            raise GlasshoundError("turn.window_too_small", window=window) from full
        before = conversation.tokens
        await self._compact("window_full", min(window, before, self.window))  # it did not fit, whatever we estimate
        if conversation.tokens >= before:
            raise full
        self.models.proven_windows[self.model] = full.window or before

    async def make_room(self) -> None:
        conversation, names = self.recorder.conversation, (self.agent, self.recorder.session)
        watched = self.hooks.has("message_history_processor_start") or self.hooks.has("message_history_processor_end")
        before = conversation.messages if watched else []
        incoming = list(conversation.exchanges[-1].messages) if before else []
        await self.hooks.fire(
            "message_history_processor_start", *names, before[: len(before) - len(incoming)], incoming
        )
        if conversation.tokens > self.settings.compaction_threshold * self.window:
            await self._compact("threshold", self.window)
        after = conversation.messages if watched else []
        await self.hooks.fire("message_history_processor_end", *names, after, len(incoming), len({*before} - {*after}))

    async def compact_now(self) -> bool:
        """A user who asks wants a smaller history, even when all of it is recent enough to be protected."""
        return await self._compact("user", self.window) or await self._compact("user", self.window, protect=False)

    def _watched(self) -> Model:
        if self.hooks.has("stream_event") or self.hooks.has("transform_model_messages"):
            return WatchedModel(self.model, self.hooks, self.agent, self.recorder.session)
        return self.model

    async def _compact(
        self, cause: Literal["threshold", "window_full", "user"], window: int, protect: bool = True
    ) -> bool:
        conversation, settings = self.recorder.conversation, self.settings
        protected = settings.protected_token_count if protect else 0
        cut = choose_cut(conversation, settings.compaction_threshold * window, protected)
        if cut is None and cause == "window_full":  # a long prompt may still fit once all else is gone
            cut = choose_cut(conversation, window, protected)
        if cut is None:
            return False
        sizes = len(conversation.messages), conversation.tokens
        await self.hooks.fire("pre_compact", self.agent, settings.compaction_strategy, *sizes)
        with self.recorder.between_steps():
            self.recorder.publish(CompactionStart(cause, conversation.tokens))
            summary = await self._summary(cut, window) if settings.compaction_strategy == "summarization" else ""
            self.recorder.publish(
                Compaction(
                    "summarization" if summary else "truncation",
                    tuple(exchange.seq for exchange in cut.hidden),
                    translate("turn.summary" if summary else "turn.truncated", settings.lang, summary=summary),
                    cut.result_characters,
                )
            )
        return True

    async def _summary(self, cut: Cut, window: int) -> str:
        """Raises unless there is a summary of all that is to be hidden, so that the history stays whole."""
        name = self.settings.summarization_model
        model = self.models.open(name, self.settings) if name else self.model
        ask = partial(generate, self.recorder, model, retries=self.settings.max_retries, aside=True)
        try:
            return await summarise(cut, (model.window if name else window) / self.recorder.conversation.scale, ask)
        except (ContextOverflowError, BadRequestError) as error:
            self.recorder.publish(Notice(error.code, error.data))
            raise GlasshoundError("turn.no_summary") from error


def build_request(
    conversation: Conversation, model: Model, settings: Settings, journal: Journal, left_out: Sequence[Media] = ()
) -> ModelRequest:
    messages = conversation.messages
    for media in [*left_out, *(media for media in _media_in(conversation) if not accepts(model, media))]:
        messages = [without_media(message, media, _note_for(media)) for message in messages]
    system, tools = conversation.instructions.system, conversation.instructions.tools
    return ModelRequest(system, messages, tools, settings.sampling, journal.blob)


def _media_in(conversation: Conversation) -> list[Media]:
    return list({media: None for exchange in conversation.exchanges for media in exchange.media})


def _note_for(media: Media) -> str:
    """In one language, so that the message is the same in every turn that it is sent in."""
    return translate("attach.left_out", name=media.name)
