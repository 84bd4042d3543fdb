"""Plugins that watch: a model's requests and stream, and the journal."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import count

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.messages import MediaKind, Message, ModelRequest
from glasshound.core.plugins.dispatch import AttrDict, Hooks
from glasshound.journal.recorder import Recorder
from glasshound.models.base import Model

_PARTS = {"reply": "TextPart", "thinking": "ThinkingPart", "tool_call": "ToolCallPart"}


@dataclass
class WatchedModel:
    """A model whose messages plugins may change, for one request only, and whose stream they may follow."""

    model: Model
    hooks: Hooks
    agent: str
    session: str

    @property
    def window(self) -> int:
        return self.model.window

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return self.model.input_modalities

    @property
    def max_audio_seconds(self) -> float:
        return self.model.max_audio_seconds

    async def close(self) -> None:
        await self.model.close()

    async def stream(self, request: ModelRequest) -> AsyncGenerator[events.Event]:
        messages = list(request.messages)
        async for reply in self.hooks.each("transform_model_messages", self.agent, messages):
            if not all(isinstance(message, Message) for message in messages):
                messages[:] = request.messages
                yield events.PluginError(reply.plugin.name, "transform_model_messages", "TypeError: not a message")
            elif messages != request.messages:
                request = replace(request, messages=list(messages))
                yield events.PluginAction(reply.plugin.name, "transform_model_messages", "changed_messages")
        parts = _Parts(self.hooks, self.session)
        async with aclosing(self.model.stream(request)) as stream:
            async for event in stream:
                yield event
                await parts.follow(event)


class _Parts:
    """A run of text on one channel is a part, with a start, deltas and an end."""

    def __init__(self, hooks: Hooks, session: str) -> None:
        self._hooks, self._session, self._numbers = hooks, session, count()
        self._part: AttrDict | None = None

    async def follow(self, event: events.Event) -> None:
        kind = _PARTS[event.channel] if isinstance(event, events.Delta | events.Token) else None
        if self._part and self._part.part_type != kind:
            await self._fire("part_end", self._part)
            self._part = None
        if isinstance(event, events.Delta | events.Token):
            if not self._part:
                self._part = AttrDict(index=next(self._numbers), part_type=kind, part=AttrDict(content=""))
                await self._fire("part_start", self._part)
            delta = AttrDict({"args_delta" if event.channel == "tool_call" else "content_delta": event.text})
            await self._fire("part_delta", AttrDict(index=self._part.index, delta_type=f"{kind}Delta", delta=delta))

    async def _fire(self, kind: str, data: AttrDict) -> None:
        await self._hooks.fire("stream_event", kind, data, self._session)


class JournalWatcher:
    """A listener. Plugins hear of each event a moment later and in order, so that none holds up the others' views."""

    def __init__(self, hooks: Hooks, recorder: Recorder) -> None:
        self._hooks, self._recorder = hooks, recorder
        self._latest: asyncio.Task[None] | None = None
        self._waiting = False

    def __call__(self, event: events.Event) -> None:
        # A plugin's own words are passed over, or one that answers each message would never stop.
        if not isinstance(event, (*events.STREAMED, events.PluginMessage, events.PluginError)):
            self._later("on_message", event.seq, event)
        match event:
            case events.ApprovalRequest() | events.Question():
                self._waiting = True
                self._later("awaiting_user_input", True)
                asked = (
                    translate(f"approval.{event.why}")
                    if isinstance(event, events.ApprovalRequest)
                    else event.questions[0]["question"]
                )
                self._later("notification", asked, "prompt", AttrDict(session_id=event.session))
            case events.Approval() | events.ToolResult() | events.RunEnd() if self._waiting:
                self._waiting = False
                self._later("awaiting_user_input", False)
            case events.Notice() | events.Error():
                level = "error" if isinstance(event, events.Error) else "warning"
                self._later("notification", event.worded("en"), level, AttrDict(session_id=event.session))
        if isinstance(event, events.Error):
            self._later(
                "error_logged", GlasshoundError(event.code, **event.data), context="turn", include_traceback=False
            )
        elif isinstance(event, events.RunEnd):
            conversation = self._recorder.conversation
            about = {"message_count": len(conversation.messages), "total_tokens": conversation.tokens}
            self._later(
                "post_autosave", AttrDict(session_name=event.session, timestamp=event.time, auto_saved=True, **about)
            )

    async def settle(self) -> None:
        if self._latest:
            await asyncio.wait([self._latest], timeout=10)

    def _later(self, phase: str, *args: object, **kwargs: object) -> None:
        async def fire(before: asyncio.Task[None] | None) -> None:
            if before:
                await before
            await self._hooks.fire(phase, *args, **kwargs)

        if self._hooks.has(phase):
            self._latest = asyncio.create_task(fire(self._latest))
