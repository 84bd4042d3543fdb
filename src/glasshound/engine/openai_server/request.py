"""Convert a client's messages and media to those of a model request."""

import base64
import hashlib
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast
from urllib.parse import unquote

from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import (
    Json,
    Media,
    MediaKind,
    Message,
    ModelMessage,
    PromptSection,
    ToolCallRequest,
    ToolMessage,
    UserMessage,
)
from glasshound.engine.attachments import prepare_media
from glasshound.engine.openai_server.schema import ChatMessage, HTTPError, InputAudioPart, TextPart, read_object
from glasshound.models.base import Model

MAX_CACHE_BYTES = 200_000_000
DATA_URL = re.compile(r"data:(image|audio|video)/[^,]{1,200};base64,", re.IGNORECASE | re.ASCII)


class MessageReader:
    def __init__(self, messages: Sequence[ChatMessage], author: str, cache: "MediaCache") -> None:
        self.system: list[PromptSection] = []
        self.messages: list[Message] = []
        self.files: dict[str, bytes] = {}  # by digest
        self._author, self._cache, self._numbers = author, cache, count(1)
        self._calls: dict[str, ToolCallRequest] = {}  # the last assistant message's, until all have their results
        self._results: dict[str, ToolMessage] = {}
        for index, message in enumerate(messages):
            add = self._add_result if message.role == "tool" else self._add
            add(message, f"messages[{index}]")
        self._require_results("messages")
        if not self.messages:
            raise HTTPError("serve.only_system", "messages")

    def _add(self, message: ChatMessage, param: str) -> None:
        self._require_results(param)
        for name in ("name", "audio", "function_call"):
            if getattr(message, name):
                raise HTTPError("serve.unsupported_parameter", f"{param}.{name}")
        if message.content is None and message.role != "assistant":
            raise HTTPError("serve.no_content", f"{param}.content")
        text, media = self._content(message, param)
        if message.role == "assistant":
            self._add_answer(message, text, param)
        elif message.role == "user" or self.messages:  # no family allows a later system message
            self.messages.append(UserMessage(text, media))
        else:
            self.system.append(PromptSection(f"client:{message.role}", text))

    def _add_answer(self, message: ChatMessage, reply: str, param: str) -> None:
        for number, call in enumerate(message.tool_calls or ()):
            at = f"{param}.tool_calls[{number}]"
            if call.id in self._calls:
                raise HTTPError("serve.duplicate", f"{at}.id", name=call.id)
            arguments = read_object(call.function.arguments.strip() or "{}", f"{at}.function.arguments")
            self._calls[call.id] = ToolCallRequest(call.id, call.function.name, arguments)
        thinking = message.reasoning_content or message.reasoning or ""
        self.messages.append(ModelMessage(reply, thinking, tuple(self._calls.values()), self._author))

    def _add_result(self, message: ChatMessage, param: str) -> None:
        call = self._calls.get(message.tool_call_id)
        if call is None or call.id in self._results:
            raise HTTPError("serve.stray_result", f"{param}.tool_call_id", id=message.tool_call_id)
        text, media = self._content(message, param)
        self._results[call.id] = ToolMessage(call.id, call.name, text, media=media)
        if len(self._results) == len(self._calls):
            # The prompt has no call ids, so only the order ties results to calls.
            self.messages += [self._results[id] for id in self._calls]
            self._calls, self._results = {}, {}

    def _require_results(self, param: str) -> None:
        if missing := [id for id in self._calls if id not in self._results]:
            raise HTTPError("serve.missing_result", param, id=missing[0])

    def _content(self, message: ChatMessage, param: str) -> tuple[str, tuple[Media, ...]]:
        if isinstance(message.content, str):
            return message.content, ()
        texts, media = [], []
        for number, part in enumerate(message.content or ()):
            at = f"{param}.content[{number}]"
            if isinstance(part, TextPart):
                texts.append(part.text)
            elif message.role not in ("user", "tool"):
                raise HTTPError("serve.text_only", at, role=message.role)
            elif isinstance(part, InputAudioPart):
                media.append(self._media("audio", part.input_audio.data, at))
            elif head := DATA_URL.match(part.link.url):
                kind = cast(MediaKind, head[1].lower())
                media.append(self._media(kind, unquote(part.link.url[head.end() :]), at))
            else:
                raise HTTPError("serve.not_data_url", at)
        return "\n".join(texts), tuple(media)

    def _media(self, kind: MediaKind, encoded: str, param: str) -> Media:
        try:
            data = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError as error:
            raise HTTPError("serve.not_base64", param, cause=error) from error
        media, data = self._cache.fit(kind, data, param)
        self.files[media.digest] = data
        return replace(media, name=f"{media.kind} {next(self._numbers)}")


class MediaCache:
    """Each request resends a conversation's media, so recent files are cached to avoid decoding them again."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._files: dict[tuple[MediaKind, str], tuple[Media, bytes]] = {}  # oldest first

    def fit(self, kind: MediaKind, data: bytes, param: str) -> tuple[Media, bytes]:
        """Apply an attachment's checks and limits."""
        key = (kind, _digest(data))
        found = self._files.pop(key) if key in self._files else self._decode(kind, data, param)
        self._files[key] = found
        while sum(len(data) for _, data in self._files.values()) > MAX_CACHE_BYTES:
            del self._files[next(iter(self._files))]
        return found

    def _decode(self, kind: MediaKind, data: bytes, param: str) -> tuple[Media, bytes]:
        with TemporaryDirectory() as folder:
            (path := Path(folder, kind)).write_bytes(data)
            try:
                media, data = prepare_media(path, kind, self._model, lambda _: None)
            except GlasshoundError as error:
                details: Json = error.data | {"path": f"`{param}`"}
                if "cause" in details:  # a library's message, which may name the temporary file too
                    details["cause"] = str(details["cause"]).replace(str(path), param)
                raise HTTPError(error.code, param, **details) from error
        return replace(media, digest=_digest(data)), data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
