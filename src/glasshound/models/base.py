"""The seam between the loop and whatever answers it."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event
from glasshound.core.messages import Media, MediaKind, ModelRequest


class Model(Protocol):
    @property
    def window(self) -> int:
        """How many tokens a request and its answer may hold together."""

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        """The kinds of media that requests may hold."""

    @property
    def max_audio_seconds(self) -> float:
        """In seconds."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        """Yield `request` (before it is sent) and deltas, or `context`, `prefill` and tokens; then `model_end`
        and `parsed`. Raise a GlasshoundError on failure. Cancelling ends the work within a second.
        """

    async def close(self) -> None: ...


def accepts(model: Model, media: Media) -> bool:
    return media.kind in model.input_modalities and (
        media.kind != "audio" or (media.seconds or 0) <= model.max_audio_seconds
    )


class RetryableError(GlasshoundError):
    """A passing fault: the same request may well work later."""

    def __init__(self, code: str, /, *, after: float | None = None, **data: Any) -> None:
        super().__init__(code, **data)
        self.after = after  # seconds, where the server named them


class RateLimited(RetryableError):
    pass


class ContextOverflowError(GlasshoundError):
    """The request is too long for the model."""

    def __init__(self, code: str, /, *, window: int | None = None, **data: Any) -> None:
        super().__init__(code, window=window, **data)
        self.window = window  # tokens, where the model named them


class CannotScore(GlasshoundError):
    """A local model's backend cannot say how likely it finds given tokens."""


class BadRequestError(GlasshoundError):
    """The server will not take something in this request."""
