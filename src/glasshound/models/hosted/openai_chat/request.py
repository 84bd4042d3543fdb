"""Builds the body of a Chat Completions request, and adapts it to a server's quirks."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache, partial

from glasshound.core.messages import Json, Media, Message, ModelMessage, ToolCallRequest, ToolMessage
from glasshound.models.base import ModelRequest, media_bytes
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import MUST_THINK
from glasshound.models.hosted.history import WireHistory
from glasshound.models.hosted.openai_chat.response import THINK_CLOSE, THINK_OPEN
from glasshound.models.hosted.protocol import sampling_for, valid_id, valid_name, without_none
from glasshound.models.hosted.quirks import Remedy, without_field

_VALID_ID = r".{1,40}"
_CACHED = {"type": "ephemeral"}
# Gemini requires a signature on a step's first call, and documents this one for other models' calls.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_OPENAI_FIELDS_ONLY = ("openai", "azure_openai", "cerebras")
_WANTS_TURNS = r"roles must alternate|role .user. after role .tool."
_WANTS_SHORT_IDS = r"tool call ids? .{0,120}length (of )?9"
TEMPLATE_RULES = f"(?i){_WANTS_TURNS}|{_WANTS_SHORT_IDS}"
_WANTS_THINKING = r"reasoning_content.*(is missing|must be passed)|missing .?reasoning_content"
# The fields that a request can do without, and how an error message names each.
_OPTIONAL = {name: rf"\b{name}\b" for name in ("stream_options", "temperature", "top_p", "top_k", "seed")} | {
    "reasoning_effort": r"reasoning.effort|does not support thinking",
    "prompt_cache_key": r"prompt_cache_key",
}


class ChatRequestBuilder:
    def __init__(self, endpoint: Endpoint) -> None:
        self._entry, self._author = endpoint.entry, endpoint.author
        name, routed = self._entry.name.lower(), self._entry.type == "openrouter"
        self._marks_cache = routed and "anthropic/" in name
        self._takes_cache_key = self._entry.type == "openai" or endpoint.url.hostname == "api.openai.com"
        self._wants_signatures = not routed and ("gemini" in name or endpoint.host.endswith(".googleapis.com"))
        self._history = WireHistory(self._convert, _append)

    def body(self, request: ModelRequest) -> Json:
        text = request.system_text
        content = [{"type": "text", "text": text, "cache_control": _CACHED}] if self._marks_cache else text
        system = [{"role": "system", "content": content}] if text else []
        return without_none(
            model=self._entry.name,
            messages=[*system, *self._history.items(request)],
            tools=[{"type": "function", "function": tool.function} for tool in request.tools] or None,
            stream=True,
            stream_options={"include_usage": True},
            cache_control=_CACHED if self._marks_cache else None,  # the server applies it to the last message
            prompt_cache_key=request.cache_key if request.cache_key and self._takes_cache_key else None,
            **self._sampling(request),
            **request.extra_body,
        )

    def _sampling(self, request: ModelRequest) -> Json:
        sampling = sampling_for(self._entry, request.sampling)
        fields: Json = {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": sampling.seed}
        if self._entry.type in _OPENAI_FIELDS_ONLY:
            fields["max_completion_tokens"] = sampling.max_new_tokens
        else:
            fields |= {"max_tokens": sampling.max_new_tokens, "top_k": sampling.top_k or None}
        if effort := "none" if sampling.thinking == "off" else sampling.thinking:
            routed = self._entry.type == "openrouter"
            fields |= {"reasoning": {"effort": effort}} if routed else {"reasoning_effort": effort}
        return fields

    def _convert(self, message: Message, request: ModelRequest) -> list[Json]:
        if isinstance(message, ModelMessage):
            return [self._assistant(message)]
        if not isinstance(message, ToolMessage):
            return [_user(message.text, message.media, request)]
        result = {"role": "tool", "tool_call_id": valid_id(message.call_id, _VALID_ID), "content": message.text}
        # A tool result can hold only text, so its media follow in a user message.
        caption = f"The {message.name} call returned: {', '.join(image.name for image in message.media)}"
        return [result, _user(caption, message.media, request)] if message.media else [result]

    def _assistant(self, message: ModelMessage) -> Json:
        echo = message.echo if message.author == self._author else {}
        wire: Json = {"role": "assistant", "content": message.reply or (None if message.calls else "")}
        if (field := echo.get("thinking_field")) == "content":
            wire[field] = f"{THINK_OPEN}{message.thinking}{THINK_CLOSE}{message.reply}"
        elif field:
            wire[field] = message.thinking
        wire |= echo.get("fields", {})
        extras = dict(enumerate(echo.get("call_extras", ())))
        if self._wants_signatures and not extras.get(0):
            extras[0] = _UNSIGNED
        if message.calls:
            wire["tool_calls"] = [_call(call, extras.get(index)) for index, call in enumerate(message.calls)]
        return wire


def _append(messages: list[Json], message: Json) -> None:
    """A step's results must be adjacent, so a result goes before the media of those that came earlier."""
    place = len(messages)
    while message["role"] == "tool" and place and messages[place - 1]["role"] == "user":
        place -= 1
    messages.insert(place, message)


def _call(call: ToolCallRequest, extra: Json | None) -> Json:
    function = {"name": valid_name(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return without_none(id=valid_id(call.id, _VALID_ID), type="function", function=function, extra_content=extra)


def _user(text: str, media: Sequence[Media], request: ModelRequest) -> Json:
    if not media:
        return {"role": "user", "content": text}
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return {"role": "user", "content": parts + [_file(file, request) for file in media]}


def _file(media: Media, request: ModelRequest) -> Json:
    data = base64.b64encode(media_bytes(request, media)).decode()
    if media.kind == "audio":
        form = "mp3" if media.media_type == "audio/mpeg" else "wav"
        return {"type": "input_audio", "input_audio": {"data": data, "format": form}}
    return {"type": f"{media.kind}_url", f"{media.kind}_url": {"url": f"data:{media.media_type};base64,{data}"}}


def remedies(body: Json, error: str) -> list[Remedy]:
    return [
        ("max_tokens", r"use .max_completion_tokens", _with_newer_limit),
        ("reasoning_content", _WANTS_THINKING, _with_thinking),
        ("messages", _WANTS_TURNS, _with_alternating_roles),
        ("tool_call_id", _WANTS_SHORT_IDS, _with_short_ids),
        ("reasoning" if "reasoning" in body else "reasoning_effort", MUST_THINK, _with_least_thinking),
        *((name, pattern, partial(without_field, name, body.get(name))) for name, pattern in _OPTIONAL.items()),
    ]


def _with_newer_limit(body: Json) -> Json:
    return {"max_completion_tokens" if key == "max_tokens" else key: value for key, value in body.items()}


def _with_alternating_roles(body: Json) -> Json:
    """Some chat templates take a user message only after an answer: not after a summary, or after a call's result."""
    messages: list[Json] = []
    for message in body["messages"]:
        if messages and messages[-1]["role"] == message["role"] == "user":
            message = {"role": "user", "content": _joined(messages.pop()["content"], message["content"])}
        elif messages and (messages[-1]["role"], message["role"]) == ("tool", "user"):
            messages.append({"role": "assistant", "content": "I have the results."})
        messages.append(message)
    return body | {"messages": messages}


def _joined(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    contents = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in (first, second))
    return [part for parts in contents for part in parts]


def _with_short_ids(body: Json) -> Json:
    """Mistral takes only call ids of nine letters and digits, which other models do not write."""

    def shortened(message: Json) -> Json:
        if "tool_call_id" in message:
            return message | {"tool_call_id": _short_id(message["tool_call_id"])}
        if "tool_calls" in message:
            return message | {"tool_calls": [call | {"id": _short_id(call["id"])} for call in message["tool_calls"]]}
        return message

    return body | {"messages": list(map(shortened, body["messages"]))}


@lru_cache(4096)
def _short_id(call_id: str) -> str:
    return call_id if re.fullmatch(r"[a-zA-Z0-9]{9}", call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _with_least_thinking(body: Json) -> Json:
    """Some models cannot stop thinking, and a low effort is the nearest that all of them take."""
    if body.get("reasoning") == {"effort": "none"}:
        return body | {"reasoning": {"effort": "low"}}
    return body | {"reasoning_effort": "low"} if body.get("reasoning_effort") == "none" else body


def _with_thinking(body: Json) -> Json:
    """DeepSeek and Kimi require thinking on every earlier step, even one that another model wrote."""
    messages = [{"reasoning_content": " ", **m} if m["role"] == "assistant" else m for m in body["messages"]]
    return body | {"messages": messages}
