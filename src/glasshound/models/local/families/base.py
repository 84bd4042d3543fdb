"""How one kind of model writes its turns and calls."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from glasshound.core.events import Channel, Parsed
from glasshound.core.messages import Json, MediaKind, ModelRequest, Sampling, ToolMessage, ToolSpec, UserMessage
from glasshound.models.local.prompt import MediaSlot, PromptPart, Text


class Parser(Protocol):
    """Reads one step's output. However the text is split, the result is the same."""

    def feed(self, text: str, special: bool) -> list[Channel]:
        """Take one token. Give a channel for each token, oldest first, whose channel has now become certain."""

    def flush(self) -> list[Channel]:
        """The output is over: the channels of the tokens that still wait."""

    def result(self, cut: bool) -> Parsed:
        """`cut` says that a limit ended the output, not the model."""


@dataclass(frozen=True)
class Modality:
    """How a family reads one kind of media."""

    encoder: str  # the section of config.json that a checkpoint must have
    placeholder: str
    bounds: tuple[str, ...] = ()  # the control tokens that the chat template puts round it
    repeats_bounds: bool = False  # the processor takes those away, and bounds each frame
    longest: float = math.inf  # seconds
    settings: Json = field(default_factory=dict)  # for the processor, where the checkpoint does not say


@dataclass(frozen=True)
class Family:
    key: str  # for `models parse`
    name: str
    model_type: str
    control_tokens: frozenset[str]  # control tokens that it uses, or that tell it from others of its model_type
    stops: tuple[str, ...]
    sampling: Sampling  # for what the user leaves open
    render: Callable[[ModelRequest], Iterable[PromptPart]]
    parser: Callable[[Sequence[ToolSpec]], Parser]
    grammar: Callable[[Sequence[ToolSpec], Mapping[str, int]], str] | None = None  # in Lark, given the control tokens
    thinking_tags: tuple[str, ...] = ()  # the control tokens that open and close one
    thinking_label: str = ""  # what the model writes first in a thought, and is no part of it
    call_tag: str = "<tool_call>"
    variant: Callable[[str], "Family"] | None = None  # where sizes differ: the one that a chat template's text is for
    modalities: Mapping[MediaKind, Modality] = field(default_factory=dict, hash=False)
    processor: str = ""  # `module:class` in this package, which only the transformers backend loads

    def start_parser(self, tools: Sequence[ToolSpec], in_thought: bool) -> Parser:
        parser = self.parser(tools)
        if in_thought:
            parser.feed(self.thinking_tags[0], True)
        return parser

    def parse(self, output: str, tools: Sequence[ToolSpec]) -> Parsed:
        """Saved output has no ids, so here whatever spells a control token is one."""
        pieces = re.split(f"({'|'.join(map(re.escape, self.control_tokens))})", output)
        # If the first tag closes a thought, the prompt had opened it.
        parser = self.start_parser(tools, in_thought=len(pieces) > 1 and pieces[1] in self.thinking_tags[1:])
        for piece in filter(None, pieces):
            parser.feed(piece, piece in self.control_tokens)
            if piece in self.stops:
                break
        return parser.result(cut=False)


def thinks(request: ModelRequest) -> bool:
    return request.sampling.thinking not in (None, "off")


def last_user_message(request: ModelRequest) -> int:
    """Its place. The steps before it lose their thoughts."""
    places = (place for place, message in enumerate(request.messages) if isinstance(message, UserMessage))
    return max(places, default=-1)


def media_parts(message: UserMessage | ToolMessage, senses: Mapping[MediaKind, Modality]) -> list[PromptPart]:
    """Of several files, each follows its name. So the model can speak of them, and their runs can be told apart."""
    parts: list[PromptPart] = []
    for media in message.media:
        if len(message.media) > 1:
            parts.append(Text(f"[{media.name}]"))
        parts.append(MediaSlot(media, senses[media.kind].placeholder, senses[media.kind].bounds))
    return parts


def system_parts(request: ModelRequest) -> list[PromptPart]:
    """The system text with no space at either end, each piece under its source."""
    whole = request.system_text
    start, end = len(whole) - len(whole.lstrip()), len(whole.rstrip())
    parts: list[PromptPart] = []
    place = 0
    for piece in request.system:
        for text, source in ((piece.text, piece.source), ("\n\n", "template")):
            if kept := whole[max(place, start) : min(place + len(text), end)]:
                parts.append(Text(kept, source))
            place += len(text)
    return parts
