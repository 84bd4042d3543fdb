"""Assembles a Messages response, streamed or whole. Any field may be missing, null or of another type."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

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

REDACTED = "redacted_thinking"  # the block's type, and its part's id in an echo
TRANSFORMATIONS = "input_transformations"  # what the server changed in the request
_CHANNELS: dict[str, Channel] = {"text": "reply", "thinking": "thinking", "partial_json": "tool_call"}
_LENGTH = ("max_tokens", "model_context_window_exceeded")


@dataclass
class _Block:
    start: Json
    pieces: list[str] = field(default_factory=list)
    signature: str = ""

    @property
    def kind(self) -> str:
        return as_text(self.start.get("type"))

    @property
    def text(self) -> str:
        return as_text(self.start.get(self.kind)) + "".join(self.pieces)

    @property
    def call(self) -> ToolCallRequest:
        arguments = "".join(self.pieces) or json.dumps(self.start.get("input"))
        return parse_call(as_text(self.start.get("id")), as_text(self.start.get("name")), arguments)

    @property
    def echo(self) -> Json | None:
        if self.kind == "thinking":
            signature = self.signature or as_text(self.start.get("signature"))
            return {"kind": "thinking", "text": self.text, **non_empty(signature=signature)}
        if self.kind == REDACTED:
            return {"kind": "thinking", "text": "", "signature": as_text(self.start.get("data")), "id": REDACTED}
        if self.kind == "text":
            return {"kind": "reply", "text": self.text}
        return {"kind": "call"} if self.kind == "tool_use" else None


class MessagesAssembler(Assembler):
    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}  # a gateway may interleave calls
        self._call_count = 0
        self._usage: Json = {}
        self._transformations: list[Json] = []

    def take(self, chunk: object) -> Iterator[Delta]:
        chunk = as_object(chunk)
        kind = chunk.get("type")
        if kind == "content_block_delta":
            yield from self._take_delta(as_object(chunk.get("delta")), get_count(chunk, "index"))
        elif kind == "content_block_start":
            yield from self._begin(as_object(chunk.get("content_block")), get_count(chunk, "index"))
        elif kind == "error" or chunk.get("error"):
            raise ProviderError(chunk)
        else:
            message = as_object(chunk.get("message")) or chunk | as_object(chunk.get("delta"))
            for block in as_objects(message.get("content")):
                yield from self._begin(block, None)
            self._take_outcome(message)
            if kind == "message_stop" or "content" in chunk:
                self.finish, self.is_over = self.finish or "stop", True

    def hidden_progress(self) -> object:
        return len(self._blocks), self._usage.get("output_tokens")

    def whole(self) -> ModelResponse:
        thinking = "\n\n".join(filter(None, (block.text for block in self._blocks if block.kind == "thinking")))
        reply = "".join(block.text for block in self._blocks if block.kind == "text")
        calls = tuple(block.call for block in self._blocks if block.kind == "tool_use")
        echo: Json = {"parts": [part for block in self._blocks if (part := block.echo)]}
        if self._transformations:
            echo["details"] = {TRANSFORMATIONS: self._transformations}
        return ModelResponse(self.finish or "stop", thinking, reply, calls, echo, _usage(self._usage))

    def _begin(self, start: Json, index: int | None) -> Iterator[Delta]:
        block = self._by_index[index] = _Block(start)
        self._blocks.append(block)
        if block.kind == "tool_use":
            self._call_count += 1
            check_call_count(self._call_count)
            arguments = json.dumps(start["input"], ensure_ascii=False) if start.get("input") else ""
            yield Delta(f"{as_text(start.get('name'))} {arguments}", "tool_call")
        elif block.kind in _CHANNELS and block.text:
            yield Delta(block.text, _CHANNELS[block.kind])

    def _take_delta(self, delta: Json, index: int | None) -> Iterator[Delta]:
        if not self._blocks:
            self._blocks.append(_Block({"type": "thinking" if "thinking" in delta else "text"}))
        block = self._by_index.get(index, self._blocks[-1])
        block.signature += as_text(delta.get("signature"))
        for name, channel in _CHANNELS.items():
            if name in delta and (text := as_text(delta[name])):
                block.pieces.append(text)
                yield Delta(text, channel)

    def _take_outcome(self, message: Json) -> None:
        counts = as_object(message.get("usage")).items()
        # The last counts are the right ones, but some servers fill in zeros for those that they sent at the start.
        self._usage |= {name: count for name, count in counts if count or not self._usage.get(name)}
        self._transformations = as_objects(message.get(TRANSFORMATIONS)) or self._transformations
        if reason := message.get("stop_reason"):
            self.finish = "length" if reason in _LENGTH else "stop"
        if reason == "refusal":
            self.refusal = as_text(as_object(message.get("stop_details")).get("explanation")) or "refusal"


def _usage(usage: Json) -> Usage | None:
    """The protocol's `input_tokens` leaves out those that were read from the cache or written to it."""
    cached, stored = get_count(usage, "cache_read_input_tokens"), get_count(usage, "cache_creation_input_tokens")
    read = (get_count(usage, "input_tokens") or 0) + (cached or 0) + (stored or 0)
    written = get_count(usage, "output_tokens")
    thought = get_count(as_object(usage.get("output_tokens_details")), "thinking_tokens")
    return Usage(read, written, cached, stored, thought) if read and written is not None else None
