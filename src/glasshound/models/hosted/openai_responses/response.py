"""Assembles a response of the Responses protocol, streamed or whole. Any field may be missing or of another type."""

import json
from collections.abc import Iterator

from glasshound.core.events import Channel, Delta, Usage
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.models.base import non_empty
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.hosted.limits import check_call_count
from glasshound.models.hosted.protocol import (
    Assembler,
    ModelResponse,
    as_object,
    as_objects,
    as_text,
    get_count,
    parse_call,
)
from glasshound.models.hosted.tokens import TokenMatcher

_CHANNELS: dict[str, Channel] = {
    "output_text.delta": "reply",
    "refusal.delta": "reply",
    "reasoning_text.delta": "thinking",
    "reasoning_summary_text.delta": "thinking",
    "function_call_arguments.delta": "tool_call",
    "custom_tool_call_input.delta": "tool_call",
}


class ResponsesAssembler(Assembler):
    """The deltas are only shown. The response is read from its finished items, which repeat them."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._streamed: dict[Channel, list[str]] = {"thinking": [], "reply": [], "tool_call": []}
        self._begun_items = self._begun_calls = 0
        self._usage: Json = {}
        self._tokens: TokenMatcher | None = None

    def take(self, chunk: object) -> Iterator[Delta]:
        for delta in self._deltas(as_object(chunk)):
            self._streamed[delta.channel].append(delta.text)
            self.may_be_reasoning = delta.channel == "thinking"
            yield delta

    def hidden_progress(self) -> object:
        return self._begun_items, len(self._items)

    def whole(self) -> ModelResponse:
        items, calls = self._items, self._calls()
        if not any(item.get("type") == "message" for item in items) and self._streamed["reply"]:
            items = [*items, {"type": "message", "content": "".join(self._streamed["reply"])}]
        reasoning = (_texts(i, "summary") or _texts(i, "content") for i in items if i.get("type") == "reasoning")
        thinking = "\n\n".join(text for texts in reasoning for text in texts)
        reply = "".join(output_text(item.get("content")) for item in items if item.get("type") == "message")
        echo = {"parts": [part for item in items for part in _echoed(item)]}
        return ModelResponse(self.finish or "stop", thinking, reply, calls, echo, _usage(self._usage))

    def _deltas(self, chunk: Json) -> Iterator[Delta]:
        kind = as_text(chunk.get("type")).removeprefix("response.")
        if channel := _CHANNELS.get(kind):
            delta = Delta(as_text(chunk.get("delta")), channel)
            if channel == "reply" and (reported := chunk.get("logprobs")):
                self._tokens = self._tokens or TokenMatcher()
                yield from self._tokens.match([delta], reported)
            elif delta.text:
                yield delta
            return
        if self._tokens and kind.endswith(".done"):  # each repeats every token, which is many bytes but no flood
            self.on_held_token()
        response = as_object(chunk.get("response", chunk))
        if kind in ("error", "failed") or response.get("error"):
            raise ProviderError(response if kind == "error" or response.get("error") else "status: failed")
        if kind == "output_item.added":
            yield from self._begin(as_object(chunk.get("item")))
        elif kind == "output_item.done":
            self._items.append(as_object(chunk.get("item")))
            self.may_be_reasoning = True
        elif kind == "reasoning_summary_part.added" and self._streamed["thinking"]:
            yield Delta("\n\n", "thinking")
        elif kind in ("completed", "incomplete") or ("output" in chunk and "output_index" not in chunk):
            self._take_outcome(response, is_incomplete="incomplete" in (kind, response.get("status")))
            yield from self._not_streamed()

    def _begin(self, item: Json) -> Iterator[Delta]:
        self._begun_items += 1
        if item.get("type") == "function_call":
            self._begun_calls += 1
            check_call_count(self._begun_calls)
        if name := as_text(item.get("name")):
            yield Delta(f"{name} ", "tool_call")

    def _take_outcome(self, response: Json, is_incomplete: bool) -> None:
        # Some servers repeat no items at the end, and some repeat them without the encrypted reasoning.
        done = {as_text(item.get("id")): item for item in self._items if item.get("type") == "reasoning"}
        output = as_objects(response.get("output"))
        repeated = [done.get(as_text(item.get("id")), {}) | non_empty(**item) for item in output]
        self._items = repeated if len(repeated) >= len(self._items) else self._items
        self._usage = as_object(response.get("usage"))
        self.stored_ids = [as_text(one.get("id")) for one in (response, *self._items) if one.get("id")]
        self.is_over, call_count = True, len(self._calls())
        check_call_count(call_count)
        if is_incomplete:
            self.finish = "length"
        elif call_count >= self._begun_calls:  # otherwise a call was lost on the way
            self.finish = "stop"
        if as_object(response.get("incomplete_details")).get("reason") == "content_filter":
            self.refusal = "content_filter"
        elif any(part.get("refusal") for item in self._items for part in as_objects(item.get("content"))):
            self.refusal = "refusal"

    def _not_streamed(self) -> Iterator[Delta]:
        if any(self._streamed.values()):
            return
        whole = self.whole()
        yield Delta(whole.thinking, "thinking")
        yield Delta(whole.reply, "reply")
        for call in whole.calls:
            yield Delta(f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}", "tool_call")

    def _calls(self) -> tuple[ToolCallRequest, ...]:
        answered = [item.get("call_id") for item in self._items if is_result(item)]  # the provider ran these itself
        return tuple(_call(item) for item in self._items if _is_call(item) and item.get("call_id") not in answered)


def is_result(item: Json) -> bool:
    return as_text(item.get("type")).endswith("_output")


def output_text(content: object) -> str:
    """Return the model's text. A refusal has a field of its own."""
    parts = (as_text(part.get("text") or part.get("refusal")) for part in as_objects(content))
    return content if isinstance(content, str) else "".join(parts)


def _is_call(item: Json) -> bool:
    return bool(item.get("call_id")) or item.get("type") == "function_call"


def _call(item: Json) -> ToolCallRequest:
    """Other clients also offer custom tools, which take free text, and the provider's own, which take an action."""
    other: Json = {name: item[name] for name in ("input", "action", "actions", "operation") if name in item}
    other |= as_object(item.get("arguments"))
    name = as_text(item.get("name") or item.get("type"))
    return parse_call(as_text(item.get("call_id")), name, as_text(item.get("arguments")) or json.dumps(other))


def _texts(item: Json, field: str) -> list[str]:
    return [text for part in as_objects(item.get(field)) if (text := as_text(part.get("text")))]


def _echoed(item: Json) -> Iterator[Json]:
    """Reasoning gives one part for each summary, and the first of them holds the rest of the item."""
    named = non_empty(id=as_text(item.get("id")))
    if item.get("type") == "reasoning":
        first, *others = _texts(item, "summary") or [""]
        signature, details = as_text(item.get("encrypted_content")), non_empty(raw_content=_texts(item, "content"))
        yield {"kind": "thinking", "text": first, **named, **non_empty(signature=signature, details=details)}
        yield from ({"kind": "thinking", "text": text, **named} for text in others)
    elif item.get("type") == "message":
        details = non_empty(phase=as_text(item.get("phase")))
        yield {"kind": "reply", "text": output_text(item.get("content")), **named, **non_empty(details=details)}
    elif _is_call(item):
        yield {"kind": "call", **named}


def _usage(usage: Json) -> Usage | None:
    read, written = get_count(usage, "input_tokens"), get_count(usage, "output_tokens")
    if not read or written is None:
        return None
    prompt = as_object(usage.get("input_tokens_details"))
    return Usage(
        input_tokens=read,
        output_tokens=written,
        cache_read_tokens=get_count(prompt, "cached_tokens"),
        cache_write_tokens=get_count(prompt, "cache_write_tokens"),
        thinking_tokens=get_count(as_object(usage.get("output_tokens_details")), "reasoning_tokens"),
    )
