"""What runs the weights. It sees token ids and media, and knows nothing of turns or calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from glasshound.core.events import CheckpointFile, Notice, Prefill
from glasshound.core.messages import Json, Sampling
from glasshound.core.settings import Settings
from glasshound.models.local.grammar import Grammar
from glasshound.models.local.sampling import Sample
from glasshound.models.local.worker import InferenceJob

LEAST_ROOM = 64  # tokens after a prompt; with less, an answer would only be cut


@dataclass(frozen=True)
class MediaFile:
    """A picture, a sound or a video, as its file holds it."""

    kind: Literal["image", "audio", "video"]
    media_type: str
    digest: str
    data: bytes


@dataclass(frozen=True)
class GenerateRequest:
    ids: Sequence[int]  # with one placeholder for each clip
    sampling: Sampling
    limit: int  # on new tokens
    stops: frozenset[int]
    settings: Settings
    clips: Sequence[MediaFile] = ()
    grammar: Grammar | None = None
    drawn: int = 0  # random numbers that the step has used already, so that a seeded fork draws as its ancestor did


@dataclass(frozen=True)
class Expanded:
    """The prompt as the weights read it: each placeholder has become its run of tokens."""

    ids: Sequence[int]


@dataclass(frozen=True)
class Drafts:
    """The places count the step's tokens from 0. They are for a backend that learns them only at the end."""

    drafted: int
    kept: int
    kept_at: tuple[int, ...] = ()
    turned_down_at: tuple[int, ...] = ()


@dataclass(frozen=True)
class Cached:
    """How many of the prompt's tokens were in the KV cache, from a backend that cannot time its prefill."""

    tokens: int


@dataclass(frozen=True)
class Scored:
    log_probabilities: Sequence[float]  # of the raw distribution, one for each token
    read: int  # the prompt's tokens
    cached: int | None = None  # those of them that were in the KV cache


Output = Expanded | Prefill | Cached | Sample | Drafts | Notice


class Backend(Protocol):
    name: str
    window: int

    def generate(self, ask: GenerateRequest, job: InferenceJob) -> Iterator[Output]:
        """First `Expanded`. Then `Prefill` if it is measured, each token up to a stop or the limit, and `Drafts`."""

    def score(self, ask: GenerateRequest, ids: Sequence[int], job: InferenceJob) -> Scored:
        """How likely these tokens are as the answer. Raises `CannotScore` where that is not to be had."""

    def describe(self, settings: Settings, job: InferenceJob) -> tuple[Json, tuple[CheckpointFile, ...]]:
        """What it knows of the architecture, and the files of the checkpoint and its drafter."""

    def close(self) -> None: ...
