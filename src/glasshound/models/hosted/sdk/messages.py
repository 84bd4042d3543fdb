"""Converts between Glasshound's messages and pydantic-ai's."""

import json
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from itertools import groupby
from typing import Any, cast
from weakref import WeakKeyDictionary

import msgspec
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Channel, Delta, Finish, Usage
from glasshound.core.i18n import translate, well_formed
from glasshound.core.messages import Json, ModelMessage, ToolCallRequest, ToolMessage, UserMessage
from glasshound.models.base import ModelRequest, media_bytes
from glasshound.models.config import ModelConfig
from glasshound.models.hosted import protocol
from glasshound.models.hosted.anthropic_messages.response import TRANSFORMATIONS
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.hosted.history import VALID_ID, answer_parts, text_to_send
from glasshound.models.hosted.protocol import ModelResponse, fix_surrogates, valid_id, valid_name, without_none

_THINKING_COUNTS = ("reasoning_tokens", "thinking_tokens", "thoughts_tokens")


def open_stream(
    model: Model, request: ModelRequest, messages: list[ai.ModelMessage], settings: Json
) -> AbstractAsyncContextManager[StreamedResponse]:
    tools = [
        ToolDefinition(
            name=tool.name,
            description=well_formed(tool.description),
            parameters_json_schema=fix_surrogates(tool.parameters),
            strict=False,
        )
        for tool in request.tools
    ]
    system = [ai.InstructionPart(well_formed(request.system_text))] if request.system_text else None
    return model_request_stream(
        model,
        messages,
        model_settings=cast(ModelSettings, settings),
        model_request_parameters=ModelRequestParameters(function_tools=tools, instruction_parts=system),
        instrument=False,
    )


class MessageConverter:
    def __init__(self, author: str, model: Model) -> None:
        self._author, self._model = author, model
        self._cache = WeakKeyDictionary[object, Any]()

    def messages(self, request: ModelRequest) -> list[ai.ModelMessage]:
        for message in request.messages:
            if message not in self._cache:
                self._cache[message] = (
                    self._response(message) if isinstance(message, ModelMessage) else _request_part(message, request)
                )
        messages: list[ai.ModelMessage] = []
        for from_model, run in groupby(request.messages, lambda message: isinstance(message, ModelMessage)):
            converted = [self._cache[message] for message in run]
            if not from_model:
                messages.append(ai.ModelRequest(converted))
                continue
            messages.append(converted[0])
            for answer in converted[1:]:  # its prompt was pruned, but Gemini needs a user turn before a call
                messages += [ai.ModelRequest([ai.UserPromptPart(translate("models.blank"))]), answer]
        return messages

    def _response(self, message: ModelMessage) -> ai.ModelResponse:
        is_own = message.author == self._author and "parts" in message.echo
        provider = self._model.system if is_own else None
        parts: list[ai.ModelResponsePart] = []
        for part in answer_parts(message, self._author):
            extra: Json = {"id": part.get("id"), "provider_details": part.get("details"), "provider_name": provider}
            if part["kind"] == "thinking":
                parts.append(ai.ThinkingPart(part["text"], signature=part.get("signature"), **extra))
            elif part["kind"] == "reply":
                parts.append(ai.TextPart(well_formed(part["text"]), **extra))
            else:
                parts.append(_call_part(part["call"], **extra))
        if not is_own:
            return ai.ModelResponse(parts)
        details = message.echo.get("details")
        return ai.ModelResponse(
            parts, model_name=self._model.model_name, provider_name=provider, provider_details=details
        )


def _call_part(call: ToolCallRequest, **extra: Any) -> ai.ToolCallPart:
    return ai.ToolCallPart(valid_name(call.name), fix_surrogates(call.arguments), valid_id(call.id, VALID_ID), **extra)


def _request_part(message: UserMessage | ToolMessage, request: ModelRequest) -> ai.ModelRequestPart:
    files = [ai.BinaryContent(media_bytes(request, media), media_type=media.media_type) for media in message.media]
    text = well_formed(text_to_send(message))
    content: str | Sequence[ai.UserContent] = [*filter(None, [text]), *files] if files else text
    if isinstance(message, UserMessage):
        return ai.UserPromptPart(content)
    call_id = valid_id(message.call_id, VALID_ID)
    failed = not (message.ok or files)  # Anthropic refuses an error that holds an image
    return ai.ToolReturnPart(valid_name(message.name), content, call_id, outcome="failed" if failed else "success")


def settings_of(entry: ModelConfig, request: ModelRequest) -> Json:
    sampling = protocol.sampling_for(entry, request.sampling)
    return without_none(
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k or None,
        seed=sampling.seed,
        max_tokens=sampling.max_new_tokens,
        thinking=False if sampling.thinking == "off" else sampling.thinking,
    )


def delta_of(event: ai.ModelResponseStreamEvent) -> Delta | None:
    channel: Channel
    match event.part if isinstance(event, ai.PartStartEvent) else getattr(event, "delta", None):
        case ai.TextPart(content=str(text)) | ai.TextPartDelta(content_delta=str(text)):
            channel = "reply"
        case ai.ThinkingPart(content=str(text)) | ai.ThinkingPartDelta(content_delta=str(text)):
            channel = "thinking"
        case ai.ToolCallPart(tool_name=name, args=arguments):
            channel, text = "tool_call", f"{name} {_as_text(arguments)}"
        case ai.ToolCallPartDelta(args_delta=arguments):
            channel, text = "tool_call", _as_text(arguments)
        case _:
            return None
    return Delta(text, channel)


def response_of(response: ai.ModelResponse) -> ModelResponse | None:
    """Return None if the stream was cut off."""
    details = response.provider_details or {}
    reason = details.get("finish_reason") or response.finish_reason
    if response.finish_reason == "content_filter":
        raise GlasshoundError("models.filtered", reason=str(reason))
    if response.finish_reason == "error":
        raise ProviderError(f"finish_reason: {reason}")
    if response.state != "complete" or not reason:
        return None
    finish: Finish = "length" if response.finish_reason == "length" else "stop"
    thinking = "\n\n".join(p.content for p in response.parts if isinstance(p, ai.ThinkingPart) and p.content)
    reply = "".join(part.content for part in response.parts if isinstance(part, ai.TextPart))
    calls = tuple(protocol.parse_call(c.tool_call_id, c.tool_name, _as_text(c.args)) for c in response.tool_calls)
    parts = [_echoed(p) for p in response.parts if isinstance(p, ai.ThinkingPart | ai.TextPart | ai.ToolCallPart)]
    changes = details.get(TRANSFORMATIONS)
    echo = without_none(parts=parts, details={TRANSFORMATIONS: changes} if changes else None)
    return ModelResponse(finish, thinking, reply, calls, msgspec.to_builtins(echo), _usage(response.usage))


def _echoed(part: ai.ThinkingPart | ai.TextPart | ai.ToolCallPart) -> Json:
    extra = without_none(id=part.id, details=part.provider_details)
    if isinstance(part, ai.ThinkingPart):
        return without_none(kind="thinking", text=part.content, signature=part.signature, **extra)
    if isinstance(part, ai.TextPart):
        return {"kind": "reply", "text": part.content, **extra}
    return {"kind": "call", **extra}


def _as_text(arguments: object) -> str:
    return json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else str(arguments or "")


def _usage(usage: RequestUsage) -> Usage | None:
    """pydantic-ai gives zero for a count that was not reported, so zeros are left out."""
    if not usage.input_tokens:
        return None
    thinking = next(filter(None, map(usage.details.get, _THINKING_COUNTS)), None)
    read, written = usage.cache_read_tokens or None, usage.cache_write_tokens or None
    return Usage(usage.input_tokens, usage.output_tokens, read, written, thinking_tokens=thinking)
