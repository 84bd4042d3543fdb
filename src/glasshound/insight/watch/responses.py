"""Assembles a response of any protocol, streamed or whole."""

import json
from collections.abc import Callable, Iterator
from typing import Protocol

from glasshound.core.events import Channel, Delta, Finish, Usage
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.insight.watch.requests import is_result, output_text
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.hosted.openai_chat.response import ChatAssembler
from glasshound.models.hosted.protocol import ModelResponse, as_object, as_objects, as_text, get_count, parse_call

_ANTHROPIC_CHANNELS: dict[str, Channel] = {"text": "reply", "thinking": "thinking", "partial_json": "tool_call"}
_RESPONSES_CHANNELS: dict[str, Channel] = {
    "output_text.delta": "reply",
    "refusal.delta": "reply",
    "reasoning_text.delta": "thinking",
    "reasoning_summary_text.delta": "thinking",
    "function_call_arguments.delta": "tool_call",
    "custom_tool_call_input.delta": "tool_call",
}


class Assembler(Protocol):
    finish: Finish | None

    def take(self, chunk: object) -> Iterator[Delta]:
        """Raise ProviderError if the server reports a failure."""

    def ended(self, said_done: bool) -> Iterator[Delta]:
        """Yield any text that was held back."""
        return iter(())

    def whole(self) -> ModelResponse: ...


class _Chat(ChatAssembler):
    """Other clients also use custom tools and the older `function_call`, which we never ask for."""

    def take(self, chunk: object) -> Iterator[Delta]:
        for choice in as_objects(as_object(chunk).get("choices")):
            if choice.get("index"):  # with `n`, the first answer stands for all
                as_object(chunk)["choices"].remove(choice)
            message = as_object(choice.get("delta") or choice.get("message"))
            if older := as_object(message.get("function_call")):
                message["tool_calls"] = [{"index": 0, "id": older.get("name"), "function": older}]
            for call in as_objects(message.get("tool_calls")):
                if custom := as_object(call.get("custom")):
                    call["function"] = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
        return super().take(chunk)

    def ended(self, said_done: bool) -> Iterator[Delta]:
        yield from self.rest()
        if said_done:
            self.end()


class _Responses(Assembler):
    def __init__(self) -> None:
        self.finish: Finish | None = None
        self.id = ""
        self._items: list[Json] = []
        self._usage: Json = {}

    def take(self, chunk: object) -> Iterator[Delta]:
        chunk = as_object(chunk)
        kind, response = as_text(chunk.get("type")).removeprefix("response."), as_object(chunk.get("response", chunk))
        if kind == "error" or response.get("error"):
            raise ProviderError(response)
        if channel := _RESPONSES_CHANNELS.get(kind):
            yield Delta(as_text(chunk.get("delta")), channel)
        elif kind == "output_item.added" and (name := as_text(as_object(chunk.get("item")).get("name"))):
            yield Delta(f"{name} ", "tool_call")
        elif kind == "output_item.done":
            self._items.append(as_object(chunk.get("item")))
        elif kind in ("completed", "incomplete") or "output" in chunk:
            self.finish = "length" if response.get("status") == "incomplete" else "stop"
            self.id, self._usage = as_text(response.get("id")), as_object(response.get("usage"))
            self._items = as_objects(response.get("output")) or self._items

    def whole(self) -> ModelResponse:
        def texts(kind: str) -> Iterator[str]:
            return (output_text(i.get("summary") or i.get("content")) for i in self._items if i.get("type") == kind)

        read, written = get_count(self._usage, "input_tokens"), get_count(self._usage, "output_tokens")
        cached = get_count(as_object(self._usage.get("input_tokens_details")), "cached_tokens")
        thought = get_count(as_object(self._usage.get("output_tokens_details")), "reasoning_tokens")
        usage = Usage(read, written, cached, None, thought) if read and written is not None else None
        answered = [item.get("call_id") for item in self._items if is_result(item)]  # the provider ran these itself
        calls = tuple(_responses_call(i) for i in self._items if i.get("call_id") and i["call_id"] not in answered)
        ids = {"id": self.id, "items": [item.get("id") for item in self._items]}
        thinking, reply = "\n\n".join(texts("reasoning")), "".join(texts("message"))
        return ModelResponse(self.finish or "stop", thinking, reply, calls, ids, usage)


def _responses_call(item: Json) -> ToolCallRequest:
    """A custom tool takes free text, and the provider's own tools an action."""
    other: Json = {name: item[name] for name in ("input", "action", "actions", "operation") if name in item}
    other |= as_object(item.get("arguments"))
    name = as_text(item.get("name") or item.get("type"))
    return parse_call(as_text(item["call_id"]), name, as_text(item.get("arguments")) or json.dumps(other))


class _Anthropic(Assembler):
    def __init__(self) -> None:
        self.finish: Finish | None = None
        self._blocks: list[tuple[Json, list[str]]] = []  # each as it began, and what was streamed into it
        self._streams: dict[int | None, list[str]] = {}  # by index, since a gateway may interleave calls
        self._usage: Json = {}
        self._reason: object = None

    def take(self, chunk: object) -> Iterator[Delta]:
        chunk = as_object(chunk)
        kind, delta = chunk.get("type"), as_object(chunk.get("delta"))
        message = as_object(chunk.get("message", chunk))
        self._usage |= {name: count for name, count in as_object(message.get("usage")).items() if count is not None}
        self._reason = delta.get("stop_reason") or message.get("stop_reason") or self._reason
        if kind == "error":
            raise ProviderError(chunk)
        if kind == "content_block_start":
            self._blocks.append((block := as_object(chunk.get("content_block")), []))
            self._streams[get_count(chunk, "index")] = self._blocks[-1][1]
            if block.get("type") == "tool_use":
                yield Delta(f"{as_text(block.get('name'))} ", "tool_call")
        elif kind == "content_block_delta" and self._blocks:
            for name, channel in _ANTHROPIC_CHANNELS.items():
                if text := as_text(delta.get(name)):
                    self._streams.get(get_count(chunk, "index"), self._blocks[-1][1]).append(text)
                    yield Delta(text, channel)
        elif kind in ("message", "message_stop"):
            self._blocks += [(block, []) for block in as_objects(chunk.get("content"))]
            self.finish = "length" if self._reason in ("max_tokens", "model_context_window_exceeded") else "stop"

    def whole(self) -> ModelResponse:
        def texts(kind: str) -> Iterator[str]:
            return (as_text(b.get(kind)) + "".join(more) for b, more in self._blocks if b.get("type") == kind)

        calls = tuple(
            parse_call(as_text(b.get("id")), as_text(b.get("name")), "".join(more) or json.dumps(b.get("input")))
            for b, more in self._blocks
            if b.get("type") == "tool_use"
        )
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, written, cached, stored = (get_count(self._usage, name) for name in names)
        read = (fresh or 0) + (cached or 0) + (stored or 0)
        usage = Usage(read, written, cached, stored) if read and written is not None else None
        thinking, reply = "\n\n".join(texts("thinking")), "".join(texts("text"))
        return ModelResponse(self.finish or "stop", thinking, reply, calls, {}, usage)


ASSEMBLERS: dict[str, Callable[[], Assembler]] = {
    "chat": _Chat,
    "responses": _Responses,
    "anthropic": _Anthropic,
}
