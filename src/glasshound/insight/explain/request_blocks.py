"""Reads the body of a request in any protocol as a flat list of blocks.

It may be another program's JSON, so any field may be missing or mistyped. What is not understood stays as JSON.
"""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from glasshound.core.messages import Json
from glasshound.models.hosted.protocol import as_object, as_objects, as_text

Kind = Literal["text", "thinking", "call", "result", "file", "tool", "json"]
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_TOOLS = ("tools", "functions")
_HISTORY = ("messages", "input", "contents")
_ROLES = {"developer": "system", "model": "assistant", "response": "assistant", "request": "user", "function": "tool"}
_DATA_URL = re.compile(r"data:([\w.+/-]+)(?:;[\w=.-]+)*;base64,")
_ENCODED = re.compile(r"[A-Za-z0-9+/_=-]{2000,}")


@dataclass(frozen=True)
class SentFile:
    media_type: str
    data: bytes = field(repr=False, compare=False)
    digest: str  # as the journal names the same bytes

    @property
    def is_picture(self) -> bool:
        """Whether a browser can show it, in a format that cannot hold a script."""
        return self.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class Block:
    role: str  # system, user, assistant or tool, whatever the protocol calls them
    kind: Kind
    text: str = ""  # empty for thinking that is encrypted
    name: str = ""  # of the tool, or of the file
    call_id: str = ""
    file: SentFile | None = None


def blocks_of(body: Json) -> list[Block]:
    """Return the system prompt, the tools and the history, in that order."""
    blocks = [block for name in _SYSTEM for block in _message(body.get(name), "system")]
    blocks += [block for name in _TOOLS for block in _tools(body.get(name))]
    blocks += _tools(as_object(body.get("toolConfig")).get("tools"))
    return blocks + [block for name in _HISTORY for block in _message(body.get(name), "user")]


def settings_of(body: Json) -> Json:
    """Return all that `blocks_of` leaves out."""
    settings = {name: value for name, value in body.items() if name not in (*_SYSTEM, *_TOOLS, *_HISTORY)}
    if "tools" in (config := as_object(settings.get("toolConfig"))):
        settings["toolConfig"] = {name: value for name, value in config.items() if name != "tools"}
    return settings


def _tools(given: object) -> Iterator[Block]:
    for tool in as_objects(given):
        if inner := tool.get("functionDeclarations") or tool.get("function_declarations") or tool.get("tools"):
            yield from _tools(inner)
        elif "cachePoint" not in tool:
            spec = as_object(tool.get("function") or tool.get("custom") or tool.get("toolSpec")) or tool
            rest = {name: value for name, value in spec.items() if name not in ("name", "description", "cache_control")}
            text = f"{as_text(spec.get('description'))}\n\n{_json(rest)}".lstrip()
            yield Block("system", "tool", text, as_text(spec.get("name") or spec.get("type")))


def _message(item: Any, role: str) -> Iterator[Block]:
    if isinstance(item, list):
        for one in item:
            yield from _message(one, role)
        return
    if not isinstance(item, dict) or not ("role" in item or "parts" in item) or "tools" in item:
        yield from _content(item, role)
        return
    if role != "system":  # Gemini gives its system prompt the user's role
        named = as_text(item.get("role") or item.get("kind")) or role
        role = _ROLES.get(named, named)
    if role == "tool":
        yield from _result(item.get("content"), item.get("tool_call_id"), item.get("name"))
        return
    details = as_objects(item.get("reasoning_details"))
    thinking = as_text(item.get("reasoning_content") or item.get("reasoning"))
    if thinking or details:
        yield Block(role, "thinking", thinking or "".join(as_text(d.get("text") or d.get("summary")) for d in details))
    for name in ("content", "parts", "refusal", "tool_calls"):
        yield from _content(item.get(name), role)
    if call := as_object(item.get("function_call")):
        yield _call(call.get("name"), call.get("arguments"), "")


def _content(part: Any, role: str) -> Iterator[Block]:
    """The cases of each kind are in the order: Chat Completions, Messages, Responses, Gemini, Bedrock, pydantic-ai."""
    match part:
        case None | "" | {"cachePoint": _}:
            pass
        case list():
            for one in part:
                yield from _content(one, role)
        case (
            {"type": "thinking", "thinking": str(text)}
            | {"thought": True, "text": str(text)}
            | {"reasoningContent": {"reasoningText": {"text": str(text)}}}
            | {"part_kind": "thinking", "content": str(text)}
        ):
            yield Block("assistant", "thinking", text)
        case {"type": "reasoning" | "redacted_thinking"}:
            texts = as_objects(part.get("summary")) + as_objects(part.get("content"))
            yield Block("assistant", "thinking", "\n\n".join(as_text(one.get("text")) for one in texts))
        case str(text) | {"text": str(text)}:
            yield Block(role, "text", text)
        case {"part_kind": "user-prompt" | "text", "content": content}:
            yield from _content(content, role)
        case {"function": {"name": name, "arguments": given}} | {"type": "tool_use", "name": name, "input": given}:
            yield _call(name, given, part.get("id"))
        case {"type": "function_call" | "custom_tool_call", "name": name}:
            yield _call(name, part.get("arguments", part.get("input")), part.get("call_id"))
        case {"functionCall": dict(call)} | {"toolUse": dict(call)}:
            yield _call(call.get("name"), call.get("args", call.get("input")), call.get("id") or call.get("toolUseId"))
        case {"part_kind": "tool-call"}:
            yield _call(part.get("tool_name"), part.get("args"), part.get("tool_call_id"))
        case {"type": "tool_result"} | {"part_kind": "tool-return"}:
            yield from _result(part.get("content"), part.get("tool_use_id") or part.get("tool_call_id"))
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            yield from _result(part.get("output"), part.get("call_id"))
        case {"functionResponse": dict(result)}:
            values = list(as_object(response := result.get("response")).values())
            content = values[0] if len(values) == 1 else response  # the text has to be wrapped in an object
            yield from _result([content, result.get("parts")], result.get("id"), result.get("name"))
        case {"toolResult": dict(result)}:
            yield from _result(result.get("content"), result.get("toolUseId"))
        case {"type": "additional_tools", "tools": tools}:
            yield from _tools(tools)
        case _:
            file = _file_in(part)
            yield Block(role, "file", file=file) if file else Block(role, "json", _json(part))


def _call(name: object, arguments: object, call_id: object) -> Block:
    """Protocols differ in whether the arguments are an object or its JSON."""
    if isinstance(arguments, str):
        try:
            arguments = msgspec.json.decode(arguments)
        except (msgspec.DecodeError, RecursionError):
            return Block("assistant", "call", str(arguments), as_text(name), as_text(call_id))
    values = arguments.items() if isinstance(arguments, dict) else [("", arguments)]
    lines = (f"{key}: " * bool(key) + (value if isinstance(value, str) else _json(value)) for key, value in values)
    return Block("assistant", "call", "\n".join(lines), as_text(name), as_text(call_id))


def _result(content: object, call_id: object, name: object = "") -> Iterator[Block]:
    for block in list(_content(content, "tool")) or [Block("tool", "text")]:
        kind: Kind = "file" if block.file else "result"
        yield Block("tool", kind, block.text, as_text(name), as_text(call_id), block.file)


def _file_in(part: object) -> SentFile | None:
    match part:
        case (
            {"image_url": {"url": str(url)} | str(url)}
            | {"video_url": {"url": str(url)}}
            | {"file": {"file_data": str(url)}}
            | {"file_data": str(url)}
        ) if found := _DATA_URL.match(url):
            return _decoded(found[1], url[found.end() :])
        case {"inlineData": blob} | {"inline_data": blob}:
            return _file_in(blob)
        case {"input_audio": {"format": str(form), "data": str(data)}}:
            return _decoded(f"audio/{form}", data)
        case (
            {"source": {"type": "base64", "media_type": str(media_type), "data": str(data)}}
            | {"mimeType": str(media_type), "data": str(data)}
            | {"mime_type": str(media_type), "data": str(data)}
            | {"kind": "binary", "media_type": str(media_type), "data": str(data)}
        ):
            return _decoded(media_type, data)
        case {"image": {"format": str(form), "source": {"bytes": str(data)}}}:
            return _decoded(f"image/{form}", data)
    return None


def _decoded(media_type: str, text: str) -> SentFile | None:
    try:
        data = base64.urlsafe_b64decode(f"{text}==")  # it takes both alphabets, and spare padding
    except ValueError:
        return None
    return SentFile(media_type, data, hashlib.sha256(data).hexdigest()[:32])


def _json(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    return _ENCODED.sub(lambda found: f"{found[0][:40]}… (+{len(found[0]) - 40:,})", text)
