"""Converts between our messages and pi's. Each turn gives pi the whole conversation, so pi stores no history."""

import json
import uuid
from base64 import b64encode
from collections.abc import Callable, Sequence
from pathlib import Path

from glasshound.core.events import Parsed, Usage
from glasshound.core.i18n import translate
from glasshound.core.messages import Json, Message, ModelMessage, ToolCallRequest, ToolMessage, UserMessage

LoadBlob = Callable[[str], bytes]  # by digest
_TIMESTAMP = "1970-01-01T00:00:00.000Z"
_COUNTS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_NO_USAGE = {**_COUNTS, "totalTokens": 0, "cost": {**_COUNTS, "total": 0}}
_ORIGIN = ("api", "provider", "model")  # pi gives signatures back only to the model that made them


def session_file(messages: Sequence[Message], folder: Path, session: str, load: LoadBlob) -> str:
    id = uuid.uuid5(uuid.NAMESPACE_OID, session)  # providers route their caches by it
    entries: list[Json] = [
        {"type": "session", "version": 3, "id": str(id), "timestamp": _TIMESTAMP, "cwd": str(folder)}
    ]
    for index, message in enumerate(messages):
        links = {"id": f"{index:08x}", "parentId": f"{index - 1:08x}" if index else None, "timestamp": _TIMESTAMP}
        entries.append({"type": "message", **links, "message": {**_message(message, load), "timestamp": 0}})
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def prompt_for(message: UserMessage, load: LoadBlob) -> Json:
    text, *images = _content(message, load)
    return {"type": "prompt", "message": text["text"], "images": images}


def parsed_of(message: Json) -> Parsed:
    parts = message["content"]
    thinking = "\n\n".join(part["thinking"] for part in parts if part["type"] == "thinking")
    calls = tuple(
        ToolCallRequest(part["id"], part["name"], part["arguments"]) for part in parts if part["type"] == "toolCall"
    )
    echo = {name: message[name] for name in _ORIGIN}
    if any(name.endswith("Signature") for part in parts for name in part):
        echo["content"] = parts
    return Parsed(thinking, text_of(parts), calls, author="pi", echo=echo)


def text_of(parts: Sequence[Json]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


def usage_of(counts: Json) -> Usage | None:
    """pi fills in zeros where a provider reports nothing."""
    read, written = counts.get("cacheRead", 0), counts.get("cacheWrite", 0)
    if not (whole := counts.get("input", 0) + read + written):
        return None
    return Usage(whole, counts["output"], read or None, written or None, counts.get("reasoning") or None)


def _message(message: Message, load: LoadBlob) -> Json:
    match message:
        case UserMessage():
            return {"role": "user", "content": _content(message, load)}
        case ToolMessage(call_id, name, ok=ok):
            about = {"toolCallId": call_id, "toolName": name, "isError": not ok}
            return {"role": "toolResult", **about, "content": _content(message, load)}
    return _assistant_message(message)


def _assistant_message(message: ModelMessage) -> Json:
    echo = message.echo if message.author == "pi" else {}
    calls = [{"type": "toolCall", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    parts = [*([{"type": "text", "text": message.reply}] if message.reply else []), *calls]
    if signed := echo.get("content"):
        ours = iter(calls)  # a repeated id was replaced
        parts = [{**part, **next(ours)} if part["type"] == "toolCall" else part for part in signed]
    origin = {name: echo.get(name, "") for name in _ORIGIN}
    reason = "toolUse" if calls else "stop"
    return {"role": "assistant", **origin, "content": parts, "usage": _NO_USAGE, "stopReason": reason}


def _content(message: UserMessage | ToolMessage, load: LoadBlob) -> list[Json]:
    """pi takes images, and no other media."""
    notes = [translate("attach.left_out", name=media.name) for media in message.media if media.kind != "image"]
    images = (
        {"type": "image", "mimeType": media.media_type, "data": b64encode(load(media.digest)).decode()}
        for media in message.media
        if media.kind == "image"
    )
    return [{"type": "text", "text": "\n".join([message.text, *notes])}, *images]
