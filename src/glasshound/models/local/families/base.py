"""`Family` describes one kind of model: its chat template, its tool call syntax and its media."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from glasshound.core.events import Channel, CheckpointFile, Parsed
from glasshound.core.messages import Json, Sampling, ToolMessage, ToolSpec, UserMessage, sections_of
from glasshound.models.base import ModelRequest
from glasshound.models.local.prompt import MediaSlot, Modalities, PromptPart, Text
from glasshound.models.local.worker import InferenceJob

if TYPE_CHECKING:
    from glasshound.models.local.families.processor import Processor


class Parser(Protocol):
    """Parses one step's output. However the text is split into tokens, the result is the same."""

    def feed(self, text: str, special: bool) -> list[Channel]:
        """Take one token. Return a channel for each token, oldest first, whose channel has become certain."""

    def flush(self) -> list[Channel]:
        """Return the channels of the tokens that are still undecided at the end of the output."""

    def result(self, cut: bool) -> Parsed:
        """`cut` says that a limit ended the output."""


class Drafter(ABC):
    """Guesses tokens for speculative decoding."""

    files: tuple[CheckpointFile, ...] = ()
    length = 4  # of a draft, unless the user has set one
    pass_options: ClassVar[Json] = {}  # extra arguments that it needs in the model's forward passes

    @abstractmethod
    def guess(self, ids: Sequence[int], limit: int, job: InferenceJob) -> Sequence[int]:
        """Guess what follows. The model has read all of `ids` but the last."""


@dataclass
class MtpDrafter(Drafter):
    """A multi-token prediction drafter for transformers. Its `assistant` works from the model's last output."""

    assistant: Any
    model: Any
    last_pass: Callable[[], Any]
    files: tuple[CheckpointFile, ...]

    @abstractmethod
    def fits_model(self) -> bool: ...


@dataclass(frozen=True)
class Family:
    key: str  # its folder's name
    name: str
    model_type: str  # as in config.json
    control_tokens: frozenset[str]  # those that it uses, or that tell it from others of its model_type
    stops: tuple[str, ...]
    sampling: Sampling  # defaults
    render: Callable[[ModelRequest], Iterable[PromptPart]]
    parser: Callable[[Sequence[ToolSpec]], Parser]
    grammar: Callable[[Sequence[ToolSpec], Mapping[str, int]], str] | None = None  # in Lark, given the control tokens
    thinking_tags: tuple[str, ...] = ()  # the control tokens that open and close the thinking
    thinking_label: str = ""  # text after the opening tag that is not part of the thinking
    call_tag: str = "<tool_call>"
    variant: Callable[["Family", str], "Family"] | None = None  # adjusts it by the chat template's source text
    modalities: Modalities = field(default_factory=dict, hash=False)
    mtp_in_weights: bool = False  # its checkpoints include an MTP layer, which vLLM can use
    mtp_model_type: str | None = None  # of an MTP drafter that is a separate checkpoint
    # For the transformers backend. These are functions because the classes import torch.
    processor: "Callable[[], type[Processor]] | None" = None
    mtp_drafter: Callable[[], type[MtpDrafter]] | None = None

    def start_parser(self, tools: Sequence[ToolSpec], in_thought: bool) -> Parser:
        parser = self.parser(tools)
        if in_thought:
            parser.feed(self.thinking_tags[0], True)
        return parser

    def parse(self, output: str, tools: Sequence[ToolSpec]) -> Parsed:
        """Parse saved output. It has no ids, so any text that spells a control token counts as one."""
        pieces = re.split(f"({'|'.join(map(re.escape, self.control_tokens))})", output)
        # If the first tag closes a thought, the prompt had opened it.
        parser = self.start_parser(tools, in_thought=len(pieces) > 1 and pieces[1] in self.thinking_tags[1:])
        for piece in filter(None, pieces):
            parser.feed(piece, piece in self.control_tokens)
            if piece in self.stops:
                break
        return parser.result(cut=False)


def last_user_index(request: ModelRequest) -> int:
    """The steps before the last user message are rendered without their thinking."""
    indexes = (index for index, message in enumerate(request.messages) if isinstance(message, UserMessage))
    return max(indexes, default=-1)


def media_parts(message: UserMessage | ToolMessage, modalities: Modalities) -> list[PromptPart]:
    """With several files, each follows its name, so that the model can refer to them and tell them apart."""
    parts: list[PromptPart] = []
    for media in message.media:
        if len(message.media) > 1:
            parts.append(Text(f"[{media.name}]"))
        parts.append(MediaSlot(media, modalities[media.kind].placeholder, modalities[media.kind].bounds))
    return parts


def system_parts(request: ModelRequest) -> list[PromptPart]:
    """Return the stripped system text, with each section under its own source."""
    return _stripped([text for one in request.system for text in (Text(one.text, one.source), Text("\n\n"))])


def text_parts(message: UserMessage | ToolMessage, strip: bool = False) -> list[PromptPart]:
    """Return a message's text, with each section under its own source."""
    texts = [Text(section.text, section.source) for section in sections_of(message)]
    return _stripped(texts) if strip else [*texts]


def _stripped(texts: Sequence[Text]) -> list[PromptPart]:
    """Strip them as one text."""
    whole = "".join(one.text for one in texts)
    start, end = len(whole) - len(whole.lstrip()), len(whole.rstrip())
    parts: list[PromptPart] = []
    index = 0
    for one in texts:
        if kept := whole[max(index, start) : min(index + len(one.text), end)]:
            parts.append(Text(kept, one.source))
        index += len(one.text)
    return parts
