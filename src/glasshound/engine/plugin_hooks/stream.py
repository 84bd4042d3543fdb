"""The hooks around one request to a model. Plugins may change its messages, and may follow its stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from glasshound.core import events
from glasshound.core.messages import Message
from glasshound.core.plugins.dispatch import AttrDict, Hooks
from glasshound.models.base import Model, ModelRequest

_PART_TYPES = {"reply": "TextPart", "thinking": "ThinkingPart", "tool_call": "ToolCallPart"}


def stream_with_hooks(
    request: ModelRequest, *, model: Model, hooks: Hooks, agent: str, session: str
) -> AsyncGenerator[events.Event]:
    if hooks.has("stream_event") or hooks.has("transform_model_messages"):
        return _stream(request, model, hooks, agent, session)
    return model.stream(request)


async def _stream(
    request: ModelRequest, model: Model, hooks: Hooks, agent: str, session: str
) -> AsyncGenerator[events.Event]:
    messages = list(request.messages)
    async for result in hooks.each("transform_model_messages", agent, messages):
        if not all(isinstance(message, Message) for message in messages):
            messages[:] = request.messages
            yield events.PluginError(result.plugin.name, "transform_model_messages", "TypeError: not a message")
        elif messages != request.messages:
            request = replace(request, messages=list(messages))
            yield events.PluginAction(result.plugin.name, "transform_model_messages", "changed_messages")

    # A run of text on one channel is a part, which has a start, deltas and an end.
    part: AttrDict | None = None
    indexes = count()
    async with aclosing(model.stream(request)) as stream:
        async for event in stream:
            yield event
            kind = _PART_TYPES[event.channel] if isinstance(event, events.Delta | events.Token) else None
            if part and part.part_type != kind:
                await hooks.fire("stream_event", "part_end", part, session)
                part = None
            if isinstance(event, events.Delta | events.Token):
                if not part:
                    part = AttrDict(index=next(indexes), part_type=kind, part=AttrDict(content=""))
                    await hooks.fire("stream_event", "part_start", part, session)
                delta = AttrDict({"args_delta" if event.channel == "tool_call" else "content_delta": event.text})
                data = AttrDict(index=part.index, delta_type=f"{kind}Delta", delta=delta)
                await hooks.fire("stream_event", "part_delta", data, session)
