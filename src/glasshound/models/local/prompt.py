"""A prompt as parts that know their source. Only a Control or a model's own ids can be a control token."""

from collections.abc import Sequence
from dataclasses import dataclass

from glasshound.core.messages import Media


@dataclass(frozen=True)
class Text:
    text: str
    source: str = "template"


@dataclass(frozen=True)
class Control:
    name: str


@dataclass(frozen=True)
class Generated:
    """What the model generated. Tokenising its text again could give other ids, and miss the cache."""

    ids: Sequence[int]


@dataclass(frozen=True)
class MediaSlot:
    """The control tokens that stand for a file, until a backend expands them."""

    media: Media
    placeholder: str
    bounds: tuple[str, ...] = ()

    @property
    def controls(self) -> tuple[str, ...]:
        return (*self.bounds[:1], self.placeholder, *self.bounds[1:])


PromptPart = Text | Control | Generated | MediaSlot
