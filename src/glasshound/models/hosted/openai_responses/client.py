"""A client for the Responses protocol: builds the request, and adapts it to what the server objects to.

The journal is the only history, so the server is told to store none, and reasoning travels encrypted.
"""

import base64
import json
import re
from collections.abc import Callable
from functools import partial
from itertools import groupby

import httpx2

from glasshound.core.messages import Json, Media, Message, ModelMessage, Sampling, ToolMessage
from glasshound.models.base import ModelRequest, media_bytes, non_empty
from glasshound.models.hosted.client import StreamingClient
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import MUST_THINK
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.history import VALID_ID, WireHistory, answer_parts, text_to_send
from glasshound.models.hosted.openai_responses.response import ResponsesAssembler
from glasshound.models.hosted.protocol import sampling_for, valid_id, valid_name, without_none
from glasshound.models.hosted.quirks import Quirks, Remedy, without_field

_OPENAI_MODEL = re.compile(r"(?:^|[/.])(?:gpt-(\d{1,2})(?:\.(\d{1,2}))?|o\d\b)", re.IGNORECASE)
_O_SERIES = (4, 99)  # they reason, as GPT-5 does, but are older
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_EFFORTS = ("none", "minimal", "low", "medium", "high")
_OPTIONAL = {name: rf"\b{name}\b" for name in ("temperature", "top_p", "prompt_cache_key")} | {
    "include": r"encrypted.content.{0,20}not supported|['\"`]include\b",
    "reasoning": r"reasoning\W+(is )?not supported|(parameter|argument|field)\W+reasoning|not support thinking",
}
_compact_json = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))


class ResponsesClient(StreamingClient):
    route, history_field, answer_field = "responses", "input", "output"

    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient, facts: Callable[[], ModelFacts]) -> None:
        super().__init__(endpoint, client, Quirks(_remedies))
        self._facts = facts
        self._history = WireHistory(self._convert)
        self._version = _version_of(endpoint.entry.name)

    def _assembler(self) -> ResponsesAssembler:
        return ResponsesAssembler()

    def _body(self, request: ModelRequest) -> Json:
        items, instructions = self._history.items(request), request.system_text
        if instructions and self._version and self._version >= (6, 2):  # these leave `instructions` out of the cache
            items, instructions = [{"role": "system", "content": instructions}, *items], ""
        tools = [{"type": "function", **tool.function, "strict": False} for tool in request.tools]
        options, extra = self._options(sampling_for(self._endpoint.entry, request.sampling)), request.extra_body
        return {
            "model": self._endpoint.entry.name,
            "stream": True,
            "store": False,
            **options,
            **extra,
            **non_empty(include=[*options.get("include", ()), *extra.get("include", ())]),
            **non_empty(prompt_cache_key=request.cache_key, tools=tools, tool_choice="auto" if tools else None),
            **non_empty(instructions=instructions),
            "input": items,
        }

    def _options(self, sampling: Sampling) -> Json:
        """A model that is not known, such as an Azure deployment, is asked for all, and may object."""
        version = self._version
        options = without_none(max_output_tokens=sampling.max_new_tokens)
        samplers = without_none(temperature=sampling.temperature, top_p=sampling.top_p)
        if version < _O_SERIES if version else self._facts().reasoning is False:
            return options | samplers
        effort = self._lowest_effort() if sampling.thinking == "off" else sampling.thinking
        reasoning = non_empty(
            effort=effort,
            summary="auto" if sampling.thinking not in (None, "off") else None,
            context="all_turns" if version and version >= (5, 4) else None,
        )
        options |= non_empty(reasoning=reasoning, include=[_ENCRYPTED_REASONING])
        # OpenAI's models refuse sampling settings while they reason, which 5.1 to 5.4 do only when asked.
        if not version or effort == "none" or (not effort and (5, 1) <= version <= (5, 4)):
            options |= samplers
        return options

    def _lowest_effort(self) -> str:
        if self._version == (5, 0):
            return "minimal"
        return "low" if self._version and not (5, 1) <= self._version < (6, 2) else "none"

    def _convert(self, message: Message, request: ModelRequest) -> list[Json]:
        if isinstance(message, ModelMessage):
            return _answer_items(answer_parts(message, self._endpoint.author))
        text = text_to_send(message)
        content: str | list[Json] = text
        if message.media:
            content = [{"type": "input_text", "text": text}] if text else []
            content += [_image(media, request) for media in message.media]
        if not isinstance(message, ToolMessage):
            return [{"role": "user", "content": content}]
        if not (message.ok or message.media):  # the protocol has no flag for a failure
            content = _compact_json({"error": text})
        return [{"type": "function_call_output", "call_id": valid_id(message.call_id, VALID_ID), "output": content}]


def _version_of(model: str) -> tuple[int, int] | None:
    """Return the version of one of OpenAI's own models. A later one than any rule names is taken to be like it."""
    if not (found := _OPENAI_MODEL.search(model)):
        return None
    return (int(found[1]), int(found[2] or 0)) if found[1] else _O_SERIES


def _answer_items(parts: list[Json]) -> list[Json]:
    items: list[Json] = []
    for (kind, _), group in groupby(parts, lambda part: (part["kind"], part.get("id"))):
        run = list(group)
        if kind == "call":
            items += map(_call_item, run)
        else:
            items.append(_reasoning_item(run) if kind == "thinking" else _message_item(run))
    # The server would look for reasoning that holds only a summary among what it has stored.
    return _without_reasoning(items, lambda item: not (item.get("encrypted_content") or item.get("content")))


def _reasoning_item(parts: list[Json]) -> Json:
    raw = [text for part in parts for text in part.get("details", {}).get("raw_content", ())]
    return without_none(
        type="reasoning",
        id=parts[0].get("id"),
        summary=[{"type": "summary_text", "text": part["text"]} for part in parts if part["text"]],
        encrypted_content=next((part["signature"] for part in parts if part.get("signature")), None),
        content=[{"type": "reasoning_text", "text": text} for text in raw] or None,
    )


def _message_item(parts: list[Json]) -> Json:
    content = [{"type": "output_text", "text": part["text"], "annotations": []} for part in parts]
    item = {"type": "message", "role": "assistant", "content": content}
    item |= non_empty(phase=parts[0].get("details", {}).get("phase"))
    return item | {"id": parts[0]["id"], "status": "completed"} if "id" in parts[0] else _without_id(item)


def _call_item(part: Json) -> Json:
    call = part["call"]
    return without_none(
        type="function_call",
        id=part.get("id"),
        call_id=valid_id(call.id, VALID_ID),
        name=valid_name(call.name),
        arguments=_compact_json(call.arguments),
    )


def _image(media: Media, request: ModelRequest) -> Json:
    data = base64.b64encode(media_bytes(request, media)).decode()
    return {"type": "input_image", "image_url": f"data:{media.media_type};base64,{data}", "detail": "auto"}


def _without_reasoning(items: list[Json], is_unusable: Callable[[Json], bool]) -> list[Json]:
    """What followed such reasoning loses its id, since with one the server would ask for the reasoning too."""
    kept, follows = [], False
    for item in items:
        kind = item.get("type")
        follows = is_unusable(item) if kind == "reasoning" else follows and kind in ("message", "function_call")
        if not follows:
            kept.append(item)
        elif kind != "reasoning":
            kept.append(_without_id(item))
    return kept


def _without_id(item: Json) -> Json:
    """A message without an id takes plain text."""
    item = {name: value for name, value in item.items() if name not in ("id", "status")}
    if isinstance(item.get("content"), list):
        item["content"] = "".join(part["text"] for part in item["content"])
    return item


def _remedies(body: Json, error: str) -> list[Remedy]:
    reasoning = body.get("reasoning", {})
    effort, sent = reasoning.get("effort"), {item.get("encrypted_content") for item in body["input"]} - {None}
    higher = _EFFORTS[_EFFORTS.index(effort) + 1 :] if effort else ()
    offered = next((one for one in higher if re.search(rf"['\"`]{one}['\"`]", error)), None)
    refuses_effort = rf"reasoning.effort|{MUST_THINK}|unsupported value: .{effort}."
    # Probabilities are given up before encrypted reasoning is, and both are asked for in `include`.
    optional = {name: text for name, text in _OPTIONAL.items() if name != "include" or "top_logprobs" not in body}
    return [
        ("encrypted_content", r"encrypted.content.*(verified|decrypted)", partial(_without_encrypted, sent)),
        ("reasoning.summary", r"reasoning.summar", partial(_with_reasoning, "summary", "auto", None)),
        ("reasoning.context", r"reasoning.context|all_turns", partial(_with_reasoning, "context", "all_turns", None)),
        ("reasoning.effort", refuses_effort, partial(_with_reasoning, "effort", effort, offered)),
        *((name, pattern, partial(without_field, name, body.get(name))) for name, pattern in optional.items()),
    ]


def _without_encrypted(rejected: set[str | None], body: Json) -> Json:
    """Only the account that got encrypted reasoning can send it back. Later reasoning still goes back."""
    return body | {"input": _without_reasoning(body["input"], lambda item: item.get("encrypted_content") in rejected)}


def _with_reasoning(name: str, rejected: str | None, instead: str | None, body: Json) -> Json:
    if rejected is None or body.get("reasoning", {}).get(name) != rejected:
        return body
    return without_none(**body | {"reasoning": without_none(**body["reasoning"] | {name: instead}) or None})
