"""Messages for a model, in a form that is independent of any provider."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from msgspec import Struct

Json = dict[str, Any]
Logprobs = Literal["auto", "on", "off"]
Effort = Literal["off", "low", "medium", "high"]
MediaKind = Literal["image", "audio", "video"]
SUFFIXES: dict[MediaKind, tuple[str, ...]] = {
    "image": (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"),
    "audio": (".wav", ".mp3", ".flac", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".weba"),
    "video": (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".mpg", ".mpeg"),
}


class PromptSection(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """Part of the system prompt, and where it came from: `agent:coder`, `rules:/app/AGENTS.md`."""

    source: str
    text: str
    fingerprint: str = ""  # of an attached file, if `text` holds all of it


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json
    source: str = "built-in"

    @property
    def function(self) -> Json:
        """The spec as a `function` object of OpenAI's protocol."""
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


class ToolCallRequest(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: Json
    unreadable: str | None = None  # the raw arguments, if they were not a JSON object


class Media(Struct, frozen=True, omit_defaults=True):
    """An image, audio or video file for the model. The journal stores its bytes once, under `digest`."""

    name: str
    media_type: str
    digest: str
    seconds: float | None = None

    @property
    def kind(self) -> MediaKind:
        return cast(MediaKind, self.media_type.partition("/")[0])


def media_kind(path: Path) -> MediaKind | None:
    return next((kind for kind, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes), None)


def new_call_id() -> str:
    return f"call_{os.urandom(6).hex()}"


# Messages compare by identity, so that a model can cache each one's serialised form between steps.
@dataclass(frozen=True, eq=False)
class UserMessage:
    text: str
    media: tuple[Media, ...] = ()
    source: Literal["user", "harness", "summary"] = "user"
    preface: int = 0  # how many of the first characters are the orientation, which the user did not write


@dataclass(frozen=True, eq=False)
class ModelMessage:
    reply: str = ""
    thinking: str = ""
    calls: tuple[ToolCallRequest, ...] = ()
    author: str = ""  # the model that wrote it, which alone gets `thinking` and `echo` back
    echo: Json = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ToolMessage:
    call_id: str
    name: str
    text: str
    ok: bool = True
    media: tuple[Media, ...] = ()
    rules: tuple[PromptSection, ...] = ()  # folders' instructions, with which `text` ends

    @property
    def own_text(self) -> str:
        """The call's result alone."""
        return self.text[: len(self.text) - sum(len(rules.text) for rules in self.rules)]


Message = UserMessage | ModelMessage | ToolMessage


def sections_of(message: UserMessage | ToolMessage) -> list[PromptSection]:
    """Split a message's text by source, since the orientation and folders' rules travel inside other messages."""
    text = message.text
    if isinstance(message, UserMessage):
        typed = PromptSection("reminder" if message.source == "harness" else message.source, text[message.preface :])
        return [PromptSection("orientation", text[: message.preface]), typed] if message.preface else [typed]
    rules = (PromptSection(f"rules:{one.source}", one.text) for one in message.rules)
    return [PromptSection(f"result:{message.name}", message.own_text), *rules]


@dataclass(frozen=True)
class Sampling:
    """Sampling parameters. None means the model's default."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    max_new_tokens: int | None = None
    thinking: Effort | None = None
