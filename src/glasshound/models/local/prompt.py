"""The parts of a prompt. A `Text` stays text even if it spells a control token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from glasshound.core.messages import Json, Media, MediaKind


@dataclass(frozen=True)
class Text:
    text: str
    source: str = "template"


@dataclass(frozen=True)
class Control:
    name: str


@dataclass(frozen=True)
class Generated:
    """The model's own token ids. Tokenising their text again could give other ids, and miss the cache."""

    ids: Sequence[int]


@dataclass(frozen=True)
class MediaSlot:
    """The control tokens that stand for a media file until a backend expands them."""

    media: Media
    placeholder: str
    bounds: tuple[str, ...] = ()

    @property
    def controls(self) -> tuple[str, ...]:
        return (*self.bounds[:1], self.placeholder, *self.bounds[1:])


PromptPart = Text | Control | Generated | MediaSlot


@dataclass(frozen=True)
class MediaInput:
    """The file that a `MediaSlot` stands for."""

    kind: MediaKind
    media_type: str
    digest: str
    data: bytes


@dataclass(frozen=True)
class Modality:
    """How a family takes one kind of media."""

    encoder: str  # the section of config.json that a checkpoint must have
    placeholder: str
    bounds: tuple[str, ...] = ()  # the control tokens that the chat template puts around the placeholder
    repeats_bounds: bool = False  # the processor puts them around each frame instead
    max_seconds: float = math.inf
    settings: Json = field(default_factory=dict)  # defaults for the processor


Modalities = dict[MediaKind, Modality]
