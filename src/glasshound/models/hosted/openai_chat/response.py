"""Assembles a Chat Completions response from its chunks. Compatible servers omit, repeat or null nearly any field."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Finish, Usage
from glasshound.core.messages import Json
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

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
_LENGTH = ("length", "max_tokens", "model_length")
_ABORTED = ("error", "abort", "insufficient_system_resource", "network_error")


@dataclass
class _PartialCall:
    index: object
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None

    @property
    def is_whole(self) -> bool:
        if not (self.arguments and self.arguments[-1].rstrip().endswith("}")):
            return False
        return parse_call("", "", "".join(self.arguments)).unreadable is None


class ChatAssembler(Assembler):
    def __init__(self) -> None:
        self.finish: Finish | None = None
        self._tokens = TokenMatcher()
        self._thinking: list[str] = []
        self._reply: list[str] = []
        self._tags = _ThinkTags()
        self._calls: list[_PartialCall] = []
        self._details: list[Json] = []
        self._thinking_field = ""
        self._extra: Json = {}
        self._usage: Json = {}

    def take(self, chunk: object) -> Iterator[Delta]:
        chunk = as_object(chunk)
        choice = next(iter(as_objects(chunk.get("choices"))), {})
        if chunk.get("error") or choice.get("error") or chunk.get("object") == "error":
            raise ProviderError(choice if choice.get("error") else chunk)
        self._usage = as_object(chunk.get("usage") or choice.get("usage")) or self._usage
        message = as_object(choice.get("delta") or choice.get("message"))
        if len(message) == 1 and isinstance(text := message.get("content"), str):  # the fast path for most chunks
            deltas = self._collect(self._tags.take(text))
        else:
            deltas = self._take_message(message, whole="delta" not in choice)
        if (logprobs := choice.get("logprobs")) or self._tokens.waiting:
            deltas = self._with_tokens(list(deltas), as_object(logprobs))
        yield from deltas
        if reason := choice.get("finish_reason"):
            self._take_finish(as_text(reason).lower())

    def _with_tokens(self, deltas: list[Delta], logprobs: Json) -> Iterator[Delta]:
        reported = logprobs.get("content") or logprobs.get("refusal")
        if reported and not any(delta.text for delta in deltas):
            self.on_held_token()
        return self._tokens.match(deltas, reported)

    def _take_message(self, message: Json, whole: bool) -> Iterator[Delta]:
        self._extra |= as_object(message.get("extra_content"))
        if thinking := self._take_thinking(message):
            self._thinking.append(thinking)
            yield Delta(thinking, "thinking")
        yield from self._collect(self._tags.take(as_text(message.get("content")) or as_text(message.get("refusal"))))
        for index, part in enumerate(as_objects(message.get("tool_calls"))):
            yield Delta(self._take_call({**part, "index": index} if whole else part), "tool_call")

    def hidden_progress(self) -> object:
        """Return a value that changes during hidden thinking, if the server gives any sign of it."""
        return sum(1 for detail in self._details if detail.get("data")), self._usage.get("completion_tokens")

    def rest(self) -> Iterator[Delta]:
        """Yield the text that was held back, once the stream has ended."""
        return self._tokens.match(list(self._collect(self._tags.rest())))

    def end(self) -> None:
        """Note the end of the stream. Some servers never send a finish reason."""
        if self._reply or self._calls:
            self.finish = self.finish or "stop"

    def whole(self) -> ModelResponse:
        partial = [call for call in self._calls if call.name or call.arguments]
        calls = tuple(parse_call(call.id, call.name, "".join(call.arguments)) for call in partial)
        echo = non_empty(
            thinking_field="" if self._details else self._thinking_field,
            fields=non_empty(reasoning_details=self._details, extra_content=self._extra),
            call_extras=[call.extra for call in partial] if any(call.extra for call in partial) else [],
        )
        thinking, reply = "".join(self._thinking), "".join(self._reply)
        usage, cost = _usage(self._usage), _cost(self._usage)
        return ModelResponse(self.finish or "stop", thinking, reply, calls, echo, usage, cost)

    def _collect(self, content: Iterator[Delta]) -> Iterator[Delta]:
        for delta in content:
            if not delta.text:
                continue
            if delta.channel == "thinking":
                self._thinking_field = "content"
            (self._thinking if delta.channel == "thinking" else self._reply).append(delta.text)
            yield delta

    def _take_finish(self, reason: str) -> None:
        if reason in _ABORTED:
            raise ProviderError(f"finish_reason: {reason}")
        if reason == "content_filter":
            raise GlasshoundError("models.filtered", reason=reason)
        if reason and self.finish != "length":
            self.finish = "length" if reason in _LENGTH else "stop"

    def _take_thinking(self, message: Json) -> str:
        details = as_objects(message.get("reasoning_details"))
        for detail in details:
            self._take_detail(detail)
        for name in ("reasoning_content", "reasoning"):
            if text := as_text(message.get(name)):
                self._thinking_field = name
                return text
        return "".join(as_text(detail.get("text") or detail.get("summary")) for detail in details)

    def _take_detail(self, detail: Json) -> None:
        """Join the fragments of a reasoning block, whose signature comes last. It must be sent back whole."""
        last = self._details[-1] if self._details else {}
        text_field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(detail.get("type")))
        if text_field and not last.get("signature") and all(last.get(k) == detail.get(k) for k in ("type", "index")):
            last |= non_empty(**detail) | {text_field: as_text(last.get(text_field)) + as_text(detail.get(text_field))}
        else:
            self._details.append(dict(detail))

    def _take_call(self, part: Json) -> str:
        function = as_object(part.get("function"))
        name, call_id, written = as_text(function.get("name")), str(part.get("id") or ""), function.get("arguments")
        text = written if isinstance(written, str) else "" if written is None else json.dumps(written)
        call = self._call_for(part.get("index"), call_id, name, text)
        if text.lstrip().startswith("{") and call.is_whole and text == "".join(call.arguments):
            return ""  # the server repeated the whole call
        new_name = "" if name == call.name else name
        call.id, call.name = call.id or call_id, call.name + new_name
        call.extra = as_object(part.get("extra_content")) or call.extra
        if call.arguments == ["{}"] and text.strip():  # it was a placeholder
            call.arguments.clear()
        if text:
            call.arguments.append(text)
        return (f"{new_name} " if new_name else "") + text

    def _call_for(self, index: object, call_id: str, name: str, text: str) -> _PartialCall:
        at_index = [call for call in self._calls if index is None or call.index == index]
        named = [call for call in at_index if call_id and call.id == call_id] or at_index
        if named and not _begins_another(named[-1], call_id, name, text):
            return named[-1]
        check_call_count(len(self._calls) + 1)
        self._calls.append(_PartialCall(index, name=named[-1].name if named and not name else ""))
        return self._calls[-1]


class _ThinkTags:
    """Separates out the thinking that some servers leave between tags at the start of the reply."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "reply"] = "start"
        self._held = ""  # text that may be the start of a tag

    def take(self, text: str) -> Iterator[Delta]:
        text, self._held = self._held + text, ""
        if self._state == "start":
            if text.lstrip().startswith(THINK_OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(THINK_OPEN)
            elif THINK_OPEN.startswith(text.lstrip()) and len(text) < 100:
                self._held = text
                return
            else:
                self._state = "reply"
        if self._state == "thinking":
            thinking, closed, text = text.partition(THINK_CLOSE)
            if closed:
                self._state = "reply"
            elif THINK_CLOSE.startswith(tail := thinking[thinking.rfind("<") :]):
                thinking, self._held = thinking.removesuffix(tail), tail
            yield Delta(thinking, "thinking")
        yield Delta(text, "reply")

    def rest(self) -> Iterator[Delta]:
        held, self._held = self._held, ""
        yield Delta(held, "thinking" if self._state == "thinking" else "reply")


def _begins_another(call: _PartialCall, call_id: str, name: str, text: str) -> bool:
    """Tell whether a fragment starts a new call, even though it has the index of `call`."""
    if name and call.name and call_id and call.id and call_id != call.id:
        return True
    if name and call.name and name != call.name:
        return bool(call.arguments) or text.startswith("{")
    if call.arguments == ["{}"] and (call_id or not name):
        return False
    opens = text.lstrip().startswith("{")
    return opens and call.is_whole and not (call_id and text == "".join(call.arguments))


def _usage(usage: Json) -> Usage | None:
    read, written = get_count(usage, "prompt_tokens"), get_count(usage, "completion_tokens")
    if not read or written is None:  # some servers fill in zeros
        return None
    prompt = as_object(usage.get("prompt_tokens_details"))
    cached = get_count(prompt, "cached_tokens")
    return Usage(
        input_tokens=read,
        output_tokens=max(written, (get_count(usage, "total_tokens") or 0) - read),  # some count thinking only there
        cache_read_tokens=get_count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        cache_write_tokens=get_count(prompt, "cache_write_tokens"),
        thinking_tokens=get_count(as_object(usage.get("completion_tokens_details")), "reasoning_tokens"),
    )


def _cost(usage: Json) -> float | None:
    """Return OpenRouter's cost. With the user's own provider key, the provider's charge is listed separately."""
    upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost") if usage.get("is_byok") else 0
    parts: list[Any] = [usage.get("cost"), upstream]
    return float(sum(parts)) if all(isinstance(part, int | float) and 0 <= part < 1e6 for part in parts) else None
