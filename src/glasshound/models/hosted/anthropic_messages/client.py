"""A client for the Messages protocol: builds the request, and adapts it to what the server objects to."""

import base64
import re
from collections.abc import Callable
from functools import partial

import httpx2

from glasshound.core.messages import Json, Media, Message, ModelMessage, ToolMessage, ToolSpec, UserMessage
from glasshound.models.base import ModelRequest, media_bytes
from glasshound.models.hosted.anthropic_messages.options import options_for
from glasshound.models.hosted.anthropic_messages.response import REDACTED, TRANSFORMATIONS, MessagesAssembler
from glasshound.models.hosted.client import StreamingClient
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import MUST_THINK
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.history import VALID_ID, WireHistory, answer_parts, text_to_send
from glasshound.models.hosted.protocol import sampling_for, valid_id, valid_name
from glasshound.models.hosted.quirks import Quirks, Remedy, without_field

# Other servers know only the older version. The newer one takes no sampling settings.
API_VERSION, COMMON_API_VERSION = "2026-10-21", "2023-06-01"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CACHE_MARK = {"cache_control": {"type": "ephemeral", "ttl": "5m"}}
_STALE_THINKING = r"bound to a different conversation"
_BAD_SIGNATURE = r"invalid .?(signature|data).? in .?(redacted_)?thinking|thinking.? blocks .{0,60}cannot be modified"
_OPTIONAL = {name: rf"\b{name}\b" for name in ("temperature", "top_p", "top_k")} | {
    "output_config": r"output_config|\beffort\b",
    "thinking": rf"thinking\.(type|adaptive|enabled)|thinking is not supported|not support thinking|{MUST_THINK}",
}


class MessagesClient(StreamingClient):
    route, history_field, answer_field = "v1/messages", "messages", "content"

    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient, facts: Callable[[], ModelFacts]) -> None:
        super().__init__(endpoint, client, Quirks(_remedies))
        self._facts = facts
        self._history = WireHistory(self._convert, _append)
        self._has_stale_thinking = False
        version = COMMON_API_VERSION if endpoint.imitates_anthropic else API_VERSION
        self._headers.setdefault("anthropic-version", version)

    def _assembler(self) -> MessagesAssembler:
        return MessagesAssembler()

    def _body(self, request: ModelRequest) -> Json:
        """The tools, the system prompt and the history each end in a cache mark, as gateways reject one for all."""
        entry, messages = self._endpoint.entry, self._history.items(request)
        if messages:
            messages[-1] = messages[-1] | {"content": _with_cache_mark(messages[-1]["content"])}
        takes_sampling = self._headers["anthropic-version"] < API_VERSION
        options = options_for(entry.name, sampling_for(entry, request.sampling), self._facts(), takes_sampling)
        body = {"model": entry.name, "stream": True, **options}
        if request.tools:
            body |= {"tools": _with_cache_mark(list(map(_tool, request.tools))), "tool_choice": {"type": "auto"}}
        if (system := request.system_text).strip():
            body["system"] = _with_cache_mark([{"type": "text", "text": system}])
        body["messages"] = messages
        return _dropping_stale_thinking(body) if self._has_stale_thinking else body

    def _headers_for(self, body: Json) -> httpx2.Headers:
        if "block_binding" not in body.get("thinking", {}):
            return self._headers
        headers = self._headers.copy()
        headers["anthropic-beta"] = ",".join([*headers.get_list("anthropic-beta"), _BINDING_BETA])
        return headers

    def _convert(self, message: Message, request: ModelRequest) -> list[Json]:
        if isinstance(message, ModelMessage):
            if message.author == self._endpoint.author and _dropped_thinking(message.echo):
                self._has_stale_thinking = True
            blocks = [_answer_block(part) for part in answer_parts(message, self._endpoint.author)]
            return [{"role": "assistant", "content": blocks}] if blocks else []
        blocks = [*_text_blocks(message), *(_image(media, request) for media in message.media)]
        if isinstance(message, ToolMessage):
            is_error = not (message.ok or message.media)  # an error may hold only text
            call_id = valid_id(message.call_id, VALID_ID)
            blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": blocks, "is_error": is_error}]
        return [{"role": "user", "content": blocks}]


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": {"type": "object"} | tool.parameters}


def _append(messages: list[Json], message: Json) -> None:
    """Roles must alternate, and all the results of a step must be in one message."""
    if not messages or messages[-1]["role"] != message["role"]:
        messages.append(message)
    elif message["role"] == "user":
        messages[-1] = {"role": "user", "content": messages[-1]["content"] + message["content"]}
    else:  # its prompt was pruned, and joining two answers would move their signed thinking
        messages += [{"role": "user", "content": _text_blocks(UserMessage(""))}, message]


def _answer_block(part: Json) -> Json:
    if call := part.get("call"):
        call_id = valid_id(call.id, VALID_ID)
        return {"type": "tool_use", "id": call_id, "name": valid_name(call.name), "input": call.arguments}
    if part["kind"] == "reply":
        return {"type": "text", "text": part["text"]}
    if part.get("id") == REDACTED:
        return {"type": REDACTED, "data": part.get("signature", "")}
    return {"type": "thinking", "thinking": part["text"], "signature": part.get("signature", "")}


def _text_blocks(message: UserMessage | ToolMessage) -> list[Json]:
    return [{"type": "text", "text": text}] if (text := text_to_send(message)) else []


def _image(media: Media, request: ModelRequest) -> Json:
    data = base64.b64encode(media_bytes(request, media)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": media.media_type, "data": data}}


def _with_cache_mark(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | _CACHE_MARK]


def _dropped_thinking(echo: Json) -> bool:
    """Once the server has had to drop thinking from a history, it has to for each later request."""
    changes = echo.get("details", {}).get(TRANSFORMATIONS, ())
    return any(change.get("reason") == "prefix_binding_mismatch" for change in changes)


def _remedies(body: Json, error: str) -> list[Remedy]:
    signatures = {_signature(block) for message in body["messages"] for block in message["content"]} - {None}
    limit = re.search(r"max_tokens: \d+ > (\d{1,9})", error)
    return [
        ("thinking", _STALE_THINKING, _dropping_stale_thinking),
        ("signature", f"{_STALE_THINKING}|{_BAD_SIGNATURE}", partial(_without_thinking, signatures)),
        *([("max_tokens", "", partial(_with_limit, int(limit[1])))] if limit else []),
        *((name, pattern, partial(without_field, name, body.get(name))) for name, pattern in _OPTIONAL.items()),
    ]


def _dropping_stale_thinking(body: Json) -> Json:
    """Thinking is bound to all that came before it, which compaction or a new tool changes."""
    thinking = body.get("thinking", {"type": "adaptive"})
    if thinking["type"] != "adaptive":  # the only kind that can ask the server to drop it
        return body
    return body | {"thinking": thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}}


def _signature(block: Json) -> str | None:
    return block.get("signature", block.get("data"))


def _without_thinking(signatures: set[str | None], body: Json) -> Json:
    """A signature no longer fits once a secret in its thinking has been masked. Later thinking still goes back."""

    def cleaned(message: Json) -> Json:
        blocks = [block for block in message["content"] if _signature(block) not in signatures]
        return message if len(blocks) == len(message["content"]) else message | {"content": blocks}

    return body | {"messages": list(map(cleaned, body["messages"]))}


def _with_limit(limit: int, body: Json) -> Json:
    return body | {"max_tokens": min(body["max_tokens"], limit)}
