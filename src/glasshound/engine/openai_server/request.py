"""From a client's messages to those of a request."""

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
from glasshound.engine.openai_server.schema import (
    ChatMessage,
    ContentPart,
    HTTPError,
    InputAudioPart,
    TextPart,
    read_object,
)
from glasshound.models.base import Model

# MERGED: Media in a request, held to the same checks and limits as an attachment.


MOST_BYTES = 200_000_000


class MediaCache:
    """Every request of a conversation sends its files again, so the latest are not decoded twice."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._checked: dict[tuple[MediaKind, str], tuple[Media, bytes]] = {}  # oldest first

    def check(self, kind: MediaKind, data: bytes, place: str) -> tuple[Media, bytes]:
        """The file as the model is to get it."""
        key = (kind, _digest(data))
        found = self._checked.pop(key) if key in self._checked else self._fitted(kind, data, place)
        self._checked[key] = found
        while sum(len(data) for _, data in self._checked.values()) > MOST_BYTES:
            del self._checked[next(iter(self._checked))]
        return found

    def _fitted(self, kind: MediaKind, data: bytes, place: str) -> tuple[Media, bytes]:
        with TemporaryDirectory() as folder:
            (path := Path(folder, kind)).write_bytes(data)
            try:
                media, data = prepare_media(path, kind, self._model, lambda _: None)
            except GlasshoundError as error:
                about: Json = error.data | {"path": f"`{place}`"}
                if "cause" in about:  # a library's words, which may name the file too
                    about["cause"] = str(about["cause"]).replace(str(path), place)
                raise HTTPError(error.code, place, **about) from error
        return replace(media, digest=_digest(data)), data


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


DATA_URL = re.compile(r"data:(image|audio|video)/[^,]{1,200};base64,", re.IGNORECASE | re.ASCII)


class MessageReader:
    def __init__(self, said: Sequence[ChatMessage], author: str, uploads: MediaCache) -> None:
        self.system: list[PromptSection] = []
        self.messages: list[Message] = []
        self.files: dict[str, bytes] = {}  # by digest
        self._author, self._uploads, self._numbers = author, uploads, count(1)
        self._calls: dict[str, ToolCallRequest] = {}  # the last assistant message's, until all have their results
        self._results: dict[str, ToolMessage] = {}
        for place, message in enumerate(said):
            self._add(message, f"messages[{place}]")
        self._require_results("messages")
        if not self.messages:
            raise HTTPError("serve.only_system", "messages")

    def _add(self, said: ChatMessage, place: str) -> None:
        if said.role == "tool":
            return self._add_result(said, place)
        self._require_results(place)
        for name in ("name", "audio", "function_call"):
            if getattr(said, name):
                raise HTTPError("serve.unsupported_parameter", f"{place}.{name}")
        if said.content is None and said.role != "assistant":
            raise HTTPError("serve.no_content", f"{place}.content")
        text, media = self._content(said, place)
        if said.role == "assistant":
            self._add_answer(said, text, place)
        elif said.role == "user" or self.messages:  # no family has a place for a system message further on
            self.messages.append(UserMessage(text, media))
        else:
            self.system.append(PromptSection(f"client:{said.role}", text))
        return None

    def _add_answer(self, said: ChatMessage, reply: str, place: str) -> None:
        for number, call in enumerate(said.tool_calls or ()):
            where = f"{place}.tool_calls[{number}]"
            if call.id in self._calls:
                raise HTTPError("serve.duplicate", f"{where}.id", name=call.id)
            arguments = read_object(call.function.arguments.strip() or "{}", f"{where}.function.arguments")
            self._calls[call.id] = ToolCallRequest(call.id, call.function.name, arguments)
        thinking = said.reasoning_content or said.reasoning or ""
        self.messages.append(ModelMessage(reply, thinking, tuple(self._calls.values()), self._author))

    def _add_result(self, said: ChatMessage, place: str) -> None:
        call = self._calls.get(said.tool_call_id)
        if call is None or call.id in self._results:
            raise HTTPError("serve.stray_result", f"{place}.tool_call_id", id=said.tool_call_id)
        text, media = self._content(said, place)
        self._results[call.id] = ToolMessage(call.id, call.name, text, media=media)
        if len(self._results) == len(self._calls):
            # The prompt holds no ids, so only their order ties results to calls.
            self.messages += [self._results[id] for id in self._calls]
            self._calls, self._results = {}, {}

    def _require_results(self, place: str) -> None:
        if missing := [id for id in self._calls if id not in self._results]:
            raise HTTPError("serve.missing_result", place, id=missing[0])

    def _content(self, said: ChatMessage, place: str) -> tuple[str, tuple[Media, ...]]:
        parts: Sequence[ContentPart] = [TextPart(said.content)] if isinstance(said.content, str) else said.content or ()
        texts, media = [], []
        for number, part in enumerate(parts):
            where = f"{place}.content[{number}]"
            if isinstance(part, TextPart):
                texts.append(part.text)
            elif said.role not in ("user", "tool"):
                raise HTTPError("serve.text_only", where, role=said.role)
            elif isinstance(part, InputAudioPart):
                media.append(self._media("audio", part.input_audio.data, where))
            elif head := DATA_URL.match(part.link.url):
                kind = cast(MediaKind, head[1].lower())
                media.append(self._media(kind, unquote(part.link.url[head.end() :]), where))
            else:
                raise HTTPError("serve.not_data_url", where)
        return "\n".join(texts), tuple(media)

    def _media(self, kind: MediaKind, encoded: str, place: str) -> Media:
        try:
            data = base64.b64decode("".join(encoded.split()), validate=True)
        except ValueError as error:
            raise HTTPError("serve.not_base64", place, cause=error) from error
        media, data = self._uploads.check(kind, data, place)
        self.files[media.digest] = data
        return replace(media, name=f"{media.kind} {next(self._numbers)}")
