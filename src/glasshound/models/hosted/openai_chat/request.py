"""Writes a request in the Chat Completions form."""

import base64
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from glasshound.core.messages import (
    Json,
    Media,
    Message,
    ModelMessage,
    ModelRequest,
    Sampling,
    ToolCallRequest,
    ToolMessage,
    ToolSpec,
)
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.openai_chat.response import THINK_CLOSE, THINK_OPEN
from glasshound.models.hosted.protocol import media_bytes, sampling_for, valid_id, valid_name, without_none

_LEGAL_ID = r".{1,40}"
_CACHED = {"type": "ephemeral"}
# Gemini refuses a step whose first call has no signature, and documents this one for calls that it did not write.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_OPENAI_FIELDS_ONLY = ("openai", "azure_openai", "cerebras")


class ChatRequestBuilder:
    def __init__(self, endpoint: Endpoint) -> None:
        self._entry, self._author = endpoint.entry, endpoint.author
        name, routed = self._entry.name.lower(), self._entry.type == "openrouter"
        self._marks_cache = routed and "anthropic/" in name
        self._wants_signatures = not routed and ("gemini" in name or endpoint.host.endswith(".googleapis.com"))
        # Each message's wire form, and any that must wait until all the results of its step are in.
        self._written = WeakKeyDictionary[Message, tuple[Json, list[Json]]]()
        self._last: tuple[list[Message], list[Json], list[Json]] = [], [], []  # as given, as written, and held back

    def body(self, request: ModelRequest) -> Json:
        return without_none(
            model=self._entry.name,
            messages=[*self._system(request.system_text), *self._messages(request)],
            tools=[_tool(tool) for tool in request.tools] or None,
            stream=True,
            stream_options={"include_usage": True},
            cache_control=_CACHED if self._marks_cache else None,  # this mark moves to the last message by itself
            **self._sampling(sampling_for(self._entry, request.sampling)),
        )

    def _system(self, text: str) -> list[Json]:
        content = [{"type": "text", "text": text, "cache_control": _CACHED}] if self._marks_cache else text
        return [{"role": "system", "content": content}] if text else []

    def _sampling(self, sampling: Sampling) -> Json:
        fields: Json = {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": sampling.seed}
        if self._entry.type in _OPENAI_FIELDS_ONLY:
            fields["max_completion_tokens"] = sampling.max_new_tokens
        else:
            fields |= {"max_tokens": sampling.max_new_tokens, "top_k": sampling.top_k or None}
        if effort := "none" if sampling.thinking == "off" else sampling.thinking:
            routed = self._entry.type == "openrouter"
            fields |= {"reasoning": {"effort": effort}} if routed else {"reasoning_effort": effort}
        return fields

    def _messages(self, request: ModelRequest) -> list[Json]:
        """A request nearly always extends the last, and then only its new messages are gone through."""
        earlier, messages, waiting = self._last
        if list(request.messages[: len(earlier)]) != earlier:
            earlier, messages, waiting = [], [], []
        messages, waiting = list(messages), list(waiting)
        for message in request.messages[len(earlier) :]:
            if not (written := self._written.get(message)):
                written = self._written[message] = self._write(message, request)
            if waiting and not isinstance(message, ToolMessage):
                messages += waiting
                waiting = []
            messages.append(written[0])
            waiting += written[1]
        self._last = list(request.messages), messages, waiting
        return messages + waiting

    def _write(self, message: Message, request: ModelRequest) -> tuple[Json, list[Json]]:
        if isinstance(message, ModelMessage):
            return self._assistant(message), []
        if not isinstance(message, ToolMessage):
            return _user(message.text, message.media, request), []
        result = {"role": "tool", "tool_call_id": valid_id(message.call_id, _LEGAL_ID), "content": message.text}
        # A result can hold only text, so its pictures follow as the user's.
        caption = f"The {message.name} call returned: {', '.join(image.name for image in message.media)}"
        return result, [_user(caption, message.media, request)] if message.media else []

    def _assistant(self, message: ModelMessage) -> Json:
        echo = message.echo if message.author == self._author else {}
        written: Json = {"role": "assistant", "content": message.reply or (None if message.calls else "")}
        if (field := echo.get("thinking_field")) == "content":
            written[field] = f"{THINK_OPEN}{message.thinking}{THINK_CLOSE}{message.reply}"
        elif field:
            written[field] = message.thinking
        written |= echo.get("fields", {})
        extras = dict(enumerate(echo.get("call_extras", ())))
        if self._wants_signatures and not extras.get(0):
            extras[0] = _UNSIGNED
        if message.calls:
            written["tool_calls"] = [_call(call, extras.get(place)) for place, call in enumerate(message.calls)]
        return written


def _tool(tool: ToolSpec) -> Json:
    return {"type": "function", "function": tool.function}


def _call(call: ToolCallRequest, extra: Json | None) -> Json:
    function = {"name": valid_name(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return without_none(id=valid_id(call.id, _LEGAL_ID), type="function", function=function, extra_content=extra)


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


# MERGED: Servers of Chat Completions differ in what they take, and say so only by refusing. This remembers what one
# said.


# The fields that a request can do without, and how a refusal names each.
_OPTIONAL = {name: rf"\b{name}\b" for name in ("stream_options", "temperature", "top_p", "top_k", "seed")} | {
    "reasoning_effort": r"reasoning.effort|does not support thinking"
}


class Quirks:
    def __init__(self) -> None:
        self._changes: list[Callable[[Json], Json]] = []

    def applied_to(self, body: Json) -> Json:
        for change in self._changes:
            body = change(body)
        return body

    def learn(self, body: Json, said: str) -> str | None:
        """The field that will be written otherwise from now on, if that may satisfy the server that refused `body`."""
        remedies: list[tuple[str, str, Callable[[Json], Json]]] = [
            ("max_tokens", r"use .max_completion_tokens", _with_newer_limit),
            (
                "reasoning_content",
                r"reasoning_content.*(is missing|must be passed)|missing .?reasoning_content",
                _with_thinking,
            ),
            *((name, wording, partial(_without, name, body.get(name))) for name, wording in _OPTIONAL.items()),
        ]
        for name, wording, change in remedies:
            if re.search(wording, said, re.IGNORECASE) and change(body) != body:
                self._changes.append(change)
                return name
        return None


def _without(name: str, refused: object, body: Json) -> Json:
    """Another value may still be welcome: a model that cannot stop thinking can think less."""
    return {key: value for key, value in body.items() if (key, value) != (name, refused)}


def _with_newer_limit(body: Json) -> Json:
    return {"max_completion_tokens" if key == "max_tokens" else key: value for key, value in body.items()}


def _with_thinking(body: Json) -> Json:
    """DeepSeek and Kimi want thinking with every earlier step, even one that another model wrote."""
    messages = [{"reasoning_content": " ", **m} if m["role"] == "assistant" else m for m in body["messages"]]
    return body | {"messages": messages}
