"""Gathers an answer of each protocol, streamed or whole."""

import json
from collections.abc import Callable, Iterator
from typing import Protocol

from glasshound.core.events import Channel, Delta, Finish, Usage
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.insight.watch.requests import is_result, said_in
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.hosted.openai_chat.response import ChatAnswer
from glasshound.models.hosted.protocol import Answer, count_in, object_in, objects_in, read_call, text_in


class Gatherer(Protocol):
    finish: Finish | None

    def take(self, chunk: object) -> Iterator[Delta]:
        """Raises Refusal where the server reports a failure."""

    def ended(self, said_done: bool) -> Iterator[Delta]:
        """What was held back, once no more will come."""
        return iter(())

    def whole(self) -> Answer: ...


class WatchedChat(ChatAnswer):
    """Other clients also use custom tools and the older `function_call`, which we never ask for."""

    def take(self, chunk: object) -> Iterator[Delta]:
        for choice in objects_in(object_in(chunk).get("choices")):
            if choice.get("index"):  # with `n`, the first answer stands for all
                object_in(chunk)["choices"].remove(choice)
            message = object_in(choice.get("delta") or choice.get("message"))
            if older := object_in(message.get("function_call")):
                message["tool_calls"] = [{"index": 0, "id": older.get("name"), "function": older}]
            for call in objects_in(message.get("tool_calls")):
                if custom := object_in(call.get("custom")):
                    call["function"] = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
        return super().take(chunk)

    def ended(self, said_done: bool) -> Iterator[Delta]:
        yield from self.rest()
        if said_done:
            self.end()


class ResponsesAnswer(Gatherer):
    def __init__(self) -> None:
        self.finish: Finish | None = None
        self.id = ""
        self._items: list[Json] = []
        self._usage: Json = {}

    def take(self, chunk: object) -> Iterator[Delta]:
        chunk = object_in(chunk)
        kind, response = text_in(chunk.get("type")).removeprefix("response."), object_in(chunk.get("response", chunk))
        if kind == "error" or response.get("error"):
            raise ProviderError(response)
        if channel := _RESPONSES_CHANNELS.get(kind):
            yield Delta(text_in(chunk.get("delta")), channel)
        elif kind == "output_item.added" and (name := text_in(object_in(chunk.get("item")).get("name"))):
            yield Delta(f"{name} ", "tool_call")
        elif kind == "output_item.done":
            self._items.append(object_in(chunk.get("item")))
        elif kind in ("completed", "incomplete") or "output" in chunk:
            self.finish = "length" if response.get("status") == "incomplete" else "stop"
            self.id, self._usage = text_in(response.get("id")), object_in(response.get("usage"))
            self._items = objects_in(response.get("output")) or self._items

    def whole(self) -> Answer:
        def texts(kind: str) -> Iterator[str]:
            return (said_in(i.get("summary") or i.get("content")) for i in self._items if i.get("type") == kind)

        read, written = count_in(self._usage, "input_tokens"), count_in(self._usage, "output_tokens")
        cached = count_in(object_in(self._usage.get("input_tokens_details")), "cached_tokens")
        thought = count_in(object_in(self._usage.get("output_tokens_details")), "reasoning_tokens")
        usage = Usage(read, written, cached, None, thought) if read and written is not None else None
        answered = [item.get("call_id") for item in self._items if is_result(item)]  # the provider ran these itself
        calls = tuple(_responses_call(i) for i in self._items if i.get("call_id") and i["call_id"] not in answered)
        ids = {"id": self.id, "items": [item.get("id") for item in self._items]}
        thinking, reply = "\n\n".join(texts("reasoning")), "".join(texts("message"))
        return Answer(self.finish or "stop", thinking, reply, calls, ids, usage)


def _responses_call(item: Json) -> ToolCallRequest:
    """A custom tool takes free text, and the provider's own tools an action."""
    other: Json = {name: item[name] for name in ("input", "action", "actions", "operation") if name in item}
    other |= object_in(item.get("arguments"))
    name = text_in(item.get("name") or item.get("type"))
    return read_call(text_in(item["call_id"]), name, text_in(item.get("arguments")) or json.dumps(other))


class AnthropicAnswer(Gatherer):
    def __init__(self) -> None:
        self.finish: Finish | None = None
        self._blocks: list[tuple[Json, list[str]]] = []  # each as it began, and what was streamed into it
        self._streams: dict[int | None, list[str]] = {}  # by index, since a gateway may interleave calls
        self._usage: Json = {}
        self._reason: object = None

    def take(self, chunk: object) -> Iterator[Delta]:
        chunk = object_in(chunk)
        kind, delta = chunk.get("type"), object_in(chunk.get("delta"))
        message = object_in(chunk.get("message", chunk))
        self._usage |= {name: count for name, count in object_in(message.get("usage")).items() if count is not None}
        self._reason = delta.get("stop_reason") or message.get("stop_reason") or self._reason
        if kind == "error":
            raise ProviderError(chunk)
        if kind == "content_block_start":
            self._blocks.append((block := object_in(chunk.get("content_block")), []))
            self._streams[count_in(chunk, "index")] = self._blocks[-1][1]
            if block.get("type") == "tool_use":
                yield Delta(f"{text_in(block.get('name'))} ", "tool_call")
        elif kind == "content_block_delta" and self._blocks:
            for name, channel in _ANTHROPIC_CHANNELS.items():
                if text := text_in(delta.get(name)):
                    self._streams.get(count_in(chunk, "index"), self._blocks[-1][1]).append(text)
                    yield Delta(text, channel)
        elif kind in ("message", "message_stop"):
            self._blocks += [(block, []) for block in objects_in(chunk.get("content"))]
            self.finish = "length" if self._reason in ("max_tokens", "model_context_window_exceeded") else "stop"

    def whole(self) -> Answer:
        def texts(kind: str) -> Iterator[str]:
            return (text_in(b.get(kind)) + "".join(more) for b, more in self._blocks if b.get("type") == kind)

        calls = tuple(
            read_call(
                text_in(block.get("id")), text_in(block.get("name")), "".join(more) or json.dumps(block.get("input"))
            )
            for block, more in self._blocks
            if block.get("type") == "tool_use"
        )
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, written, cached, stored = (count_in(self._usage, name) for name in names)
        read = (fresh or 0) + (cached or 0) + (stored or 0)
        usage = Usage(read, written, cached, stored) if read and written is not None else None
        return Answer(self.finish or "stop", "\n\n".join(texts("thinking")), "".join(texts("text")), calls, {}, usage)


_ANTHROPIC_CHANNELS: dict[str, Channel] = {"text": "reply", "thinking": "thinking", "partial_json": "tool_call"}
_RESPONSES_CHANNELS: dict[str, Channel] = {
    "output_text.delta": "reply",
    "refusal.delta": "reply",
    "reasoning_text.delta": "thinking",
    "reasoning_summary_text.delta": "thinking",
    "function_call_arguments.delta": "tool_call",
    "custom_tool_call_input.delta": "tool_call",
}
GATHERERS: dict[str, Callable[[], Gatherer]] = {
    "chat": WatchedChat,
    "responses": ResponsesAnswer,
    "anthropic": AnthropicAnswer,
}
