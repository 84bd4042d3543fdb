"""One request to the model: it is built, recorded as it streams, and sent again after a recoverable error."""

import asyncio
import dataclasses
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Event, Finish, MediaDropped, ModelEnd, Notice, Parsed, Request, Retry, Token
from glasshound.core.i18n import translate
from glasshound.core.messages import Media, new_call_id
from glasshound.core.settings import Settings
from glasshound.engine.plugin_hooks.stream import stream_with_hooks
from glasshound.engine.silence import SilenceReporter
from glasshound.engine.turn import Turn
from glasshound.journal.conversation import Conversation, without_media
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.base import (
    Adapted,
    BadRequestError,
    ContextOverflowError,
    Model,
    ModelRequest,
    Overloaded,
    PromptTruncated,
    RateLimited,
    RequestTooLarge,
    RetryableError,
    Stalled,
    accepts,
)

FIRST_DELAY, MAX_DELAY, MAX_RETRY_AFTER = 0.5, 30.0, 300.0  # seconds
RATE_LIMIT_DELAYS = (1.0, 4.0, 16.0, 45.0)  # together they outlast a limit per minute
MAX_ADAPTATIONS = 20  # of one request, before they too count as retries
MAX_STALLED_SECONDS = 600  # once stalls have taken this long, the request is not sent again
_Stream = Callable[[ModelRequest], AsyncGenerator[Event]]


class ModelOutput(NamedTuple):
    finish: Finish
    parsed: Parsed


async def complete(turn: Turn, on_overflow: Callable[[ContextOverflowError], Awaitable[None]]) -> ModelOutput:
    """Get the model's next output. `on_overflow` must shorten the conversation or raise.

    If the provider refuses or keeps failing, media is left out, newest first, to see whether it is the cause.
    """
    recorder, model, conversation = turn.recorder, turn.model, turn.recorder.conversation
    stream = partial(stream_with_hooks, model=model, hooks=turn.hooks, agent=turn.agent.name, session=recorder.session)
    suspects: list[Media] = []
    refusals: list[GlasshoundError] = []
    retries = turn.settings.max_retries
    while True:
        try:
            request = build_request(conversation, model, turn.settings, recorder.journal, suspects)
            request = dataclasses.replace(request, forced_prefix=turn.forced_prefix, logprobs=turn.settings.logprobs)
            output = await generate(recorder, stream, request, retries=retries, aside=False)
        except GlasshoundError as error:
            sent = [media for media in _media_in(conversation) if accepts(model, media)]
            if len(suspects) < len(sent) and _may_be_due_to_media(error):
                suspects = sent[-(2 * len(suspects) or 1) :]
                refusals.append(error)
                retries = 0 if isinstance(error, RetryableError) else retries  # they have been used up
            elif isinstance(error, ContextOverflowError):
                await on_overflow(error)
                suspects, refusals = [], []
            else:
                raise
        else:
            notices = [_without_advice(error) for error in refusals[-1:]]
            for event in [*notices, *(MediaDropped(media, _left_out_note(media)) for media in suspects)]:
                recorder.publish(event)
            turn.forced_prefix = None
            return output


def _without_advice(error: GlasshoundError) -> Notice:
    """The turn has recovered, so the user needs only the server's own words."""
    return Notice("models.server_said" if error.data.get("message") else error.code, error.data)


def _may_be_due_to_media(error: GlasshoundError) -> bool:
    """Servers refuse media with nearly any status, or crash on them."""
    if isinstance(error, RetryableError):
        return not isinstance(error, Overloaded | RateLimited | Stalled)
    is_unexplained = error.code in ("models.not_found", "models.unexpected")
    return is_unexplained or isinstance(error, BadRequestError | RequestTooLarge)


def build_request(
    conversation: Conversation, model: Model, settings: Settings, journal: Journal, left_out: Sequence[Media] = ()
) -> ModelRequest:
    messages = conversation.messages
    for media in [*left_out, *(media for media in _media_in(conversation) if not accepts(model, media))]:
        messages = [without_media(message, media, _left_out_note(media)) for message in messages]
    system, tools = conversation.instructions.system, conversation.instructions.tools
    return ModelRequest(system, messages, tools, settings.sampling, journal.blob, conversation.origin)


async def generate(
    recorder: Recorder, stream: _Stream, request: ModelRequest, *, retries: int, aside: bool
) -> ModelOutput:
    """Send the request, with retries. An aside, such as a summary, is recorded but does not join the conversation."""
    attempt, failures, stalled_seconds = 0, 0, 0.0
    while True:
        attempt, began = attempt + 1, time.monotonic()
        try:
            return await _record_stream(recorder, stream(request), aside)
        except PromptTruncated as error:  # the caller shortens the request, if it can
            recorder.publish(Notice("models.answer_discarded", error.data))
            raise
        except RetryableError as error:
            failures += not isinstance(error, Adapted) or attempt > MAX_ADAPTATIONS
            stalled_seconds += time.monotonic() - began if isinstance(error, Stalled) else 0
            if failures > max(retries, error.least_retries) or stalled_seconds >= MAX_STALLED_SECONDS:
                raise
            seconds = retry_delay(error, failures)
            recorder.publish(Retry(error.code, error.data, attempt=attempt, seconds=round(seconds, 2)))
            await asyncio.sleep(seconds)


def retry_delay(error: RetryableError, attempt: int) -> float:
    if isinstance(error, RateLimited):
        backoff = RATE_LIMIT_DELAYS[min(attempt, len(RATE_LIMIT_DELAYS)) - 1]
    else:
        backoff = min(FIRST_DELAY * 2 ** min(attempt - 1, 10), MAX_DELAY)
    seconds = backoff * random.uniform(1, 1.25) if error.after is None else error.after
    if seconds > MAX_RETRY_AFTER:
        raise GlasshoundError("turn.wait_too_long", minutes=round(seconds / 60)) from error
    return seconds


async def _record_stream(recorder: Recorder, events: AsyncGenerator[Event], aside: bool) -> ModelOutput:
    finish: Finish = "stop"
    parsed = Parsed("", "", ())
    reply_so_far: list[str] = []
    silence = SilenceReporter(recorder)
    try:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Delta):
                    silence.note_output()
                elif isinstance(event, Request):  # a local model reports its own progress
                    silence.start()
                if isinstance(event, Parsed):
                    parsed = event
                elif not isinstance(event, (Delta, Token)):
                    recorder.publish(event)
                    finish = event.finish if isinstance(event, ModelEnd) else finish
                elif not aside:
                    recorder.publish(event)
                    if event.channel == "reply" and not (isinstance(event, Token) and event.special):
                        reply_so_far.append(event.text)
    except asyncio.CancelledError:
        if reply_so_far:  # the user has read this and may refer to it
            recorder.publish(Parsed("", "".join(reply_so_far), ()))
        raise
    finally:
        silence.stop()
    if aside:
        return ModelOutput(finish, parsed)
    parsed = with_runnable_calls(parsed, finish, recorder)
    stored = recorder.publish(parsed)
    # The journal masks secrets, but that must not change what a tool does, so calls keep the model's own arguments.
    pairs = zip(stored.calls, parsed.calls, strict=True)
    calls = tuple(replace(call, arguments=written.arguments) for call, written in pairs)
    return ModelOutput(finish, replace(stored, calls=calls))


def with_runnable_calls(parsed: Parsed, finish: Finish, recorder: Recorder) -> Parsed:
    if finish == "length" and parsed.calls:  # any of them may be cut short
        return replace(parsed, calls=(), echo={})
    # Some servers number their calls from 0 at each step, and an approval must name exactly one call.
    taken, calls = recorder.conversation.call_ids, {}
    for call in parsed.calls:
        unique = new_call_id() if call.id in taken or call.id in calls else call.id
        calls[unique] = replace(call, id=unique)
    return replace(parsed, calls=tuple(calls.values()))


def _media_in(conversation: Conversation) -> list[Media]:
    return list({media: None for exchange in conversation.exchanges for media in exchange.media})


def _left_out_note(media: Media) -> str:
    """It is always in English, so that the message is the same in every turn that sends it."""
    return translate("attach.left_out", name=media.name)
