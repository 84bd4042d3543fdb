"""The interface of a backend. It sees token ids and media, and knows nothing of turns or tool calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from glasshound.core.events import CheckpointFile, Notice, Prefill
from glasshound.core.messages import Json, Sampling
from glasshound.core.settings import Settings
from glasshound.models.local.grammar import Grammar
from glasshound.models.local.prompt import MediaInput
from glasshound.models.local.sampling import Sample
from glasshound.models.local.worker import InferenceJob

MIN_ROOM = 64  # tokens after a prompt; with fewer, a response would only be cut off


@dataclass(frozen=True)
class GenerateRequest:
    ids: Sequence[int]  # with one placeholder for each media file
    sampling: Sampling
    limit: int  # on new tokens
    stops: frozenset[int]
    settings: Settings
    media: Sequence[MediaInput] = ()
    grammar: Grammar | None = None
    drawn: int = 0  # random numbers already used in this step, so that a seeded fork draws as its ancestor did


@dataclass(frozen=True)
class Expanded:
    """The prompt as the model reads it, with each placeholder expanded to its run of tokens."""

    ids: Sequence[int]


@dataclass(frozen=True)
class Drafts:
    """Totals of speculative decoding. The token positions are for a backend that learns them only at the end."""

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
    prompt_tokens: int
    cached: int | None = None  # prompt tokens that were in the KV cache


BackendOutput = Expanded | Prefill | Cached | Sample | Drafts | Notice


class Backend(Protocol):
    name: str
    window: int

    def generate(self, request: GenerateRequest, job: InferenceJob) -> Iterator[BackendOutput]:
        """Yield `Expanded`, `Prefill` if it is measured, each token up to a stop or the limit, then `Drafts`."""

    def score(self, request: GenerateRequest, ids: Sequence[int], job: InferenceJob) -> Scored:
        """Score these tokens as the response, or raise `CannotScore`."""

    def describe(self, settings: Settings, job: InferenceJob) -> tuple[Json, tuple[CheckpointFile, ...]]:
        """Return the architecture, and the files of the checkpoint and its drafter."""

    def close(self) -> None: ...
