"""The interface between the agent loop and a model, the errors that the loop acts on, and shared checks."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, Protocol
from urllib.parse import SplitResult, urlsplit

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Token
from glasshound.core.messages import Json, Logprobs, Media, MediaKind, Message, PromptSection, Sampling, ToolSpec
from glasshound.models.profile import Profile

Publish = Callable[[Event], object]
Pricing = Literal["priced", "free", "unknown"]


@dataclass(frozen=True)
class ForcedPrefix:
    """How a local model's output must begin: with `kept`, and then `text` or the token `id` in place of `replaced`."""

    kept: Sequence[Token]
    replaced: Token
    text: str
    id: int | None
    measured: bool  # whether the kept tokens' probabilities still hold for this model and prompt


@dataclass(frozen=True)
class ModelRequest:
    system: Sequence[PromptSection]
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    sampling: Sampling = field(default_factory=Sampling)
    load_media: Callable[[str], bytes] | None = None  # by digest; given whenever a message has media
    cache_key: str = ""  # the same for requests that share a prefix, so that a provider routes them to one cache
    must_call: bool = False  # only a local model can enforce this, with its grammar
    forced_prefix: ForcedPrefix | None = None
    logprobs: Logprobs = "off"  # whether to ask a server for them; a local model always has them
    extra_body: Json = field(default_factory=dict)  # fields that a hosted model's codec adds to the request

    @property
    def system_text(self) -> str:
        return "\n\n".join(section.text for section in self.system)

    @property
    def thinks(self) -> bool:
        return self.sampling.thinking not in (None, "off")


class Model(Protocol):
    @property
    def window(self) -> int:
        """How many tokens a request and its answer may hold together."""

    @property
    def window_is_assumed(self) -> bool: ...

    @property
    def pricing(self) -> Pricing:
        """Whether a budget in dollars can count it. Finding out may be slow."""

    @property
    def profile(self) -> Profile: ...

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        """The kinds of media that a request may hold."""

    @property
    def max_audio_seconds(self) -> float: ...

    def preload(self) -> None:
        """Begin to import, in the background, what the first request would wait for."""

    async def prepare(self, publish: Publish) -> None:
        """Learn the window and the other facts. Each turn begins with it, so it must be quick when repeated."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        """Yield the events of one model call. Cancelling ends the work within a second.

        A hosted model yields `request` before sending it, then deltas. A local one yields `context`, `prefill` and
        tokens. Both end with `model_end` and `parsed`, or raise a GlasshoundError.
        """

    async def close(self) -> None: ...


def accepts(model: Model, media: Media) -> bool:
    if media.kind not in model.input_modalities:
        return False
    return media.kind != "audio" or (media.seconds or 0) <= model.max_audio_seconds


def media_bytes(request: ModelRequest, media: Media) -> bytes:
    assert request.load_media, "a request with media must say how to load them"
    return request.load_media(media.digest)


def non_empty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def checked_url(text: str, where: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and text.isprintable():
            return url
    raise GlasshoundError("models.bad_url", where=where)


def require_extra(extra: str, *modules: str) -> None:
    """Raise unless these modules are installed, without importing them."""
    for module in modules:
        if not (find_spec(module.partition(".")[0]) and find_spec(module)):
            raise GlasshoundError("core.missing_extra", extra=extra, module=module)


class RetryableError(GlasshoundError):
    """A transient failure: the same request may work later."""

    least_retries = 0  # that the request gets, even if the user allows fewer

    def __init__(self, code: str, /, *, after: float | None = None, **data: Any) -> None:
        super().__init__(code, **data)
        self.after = after  # seconds to wait, if the server said


class RateLimited(RetryableError):
    pass


class Overloaded(RetryableError):
    """The server is too busy, whatever the request holds."""


class Stalled(RetryableError):
    """The response made no progress for too long."""


class Adapted(RetryableError):
    """The server objected to the form of the request, and the next one will suit it. That costs no retry."""

    def __init__(self, url: str, name: str, code: str = "models.conceded") -> None:
        super().__init__(code, after=0, url=url, name=name)


class ContextOverflowError(GlasshoundError):
    """The request is too long for the model."""

    def __init__(self, code: str, /, *, window: int | None = None, **data: Any) -> None:
        super().__init__(code, window=window, **data)
        self.window = window  # in tokens, if the server said


class RequestTooLarge(ContextOverflowError):
    """The request has too many bytes, which may be due to its text or to its media."""


class PromptTruncated(ContextOverflowError):
    """The server answered, but had read only part of the request."""


class CannotScore(GlasshoundError):
    """The backend cannot give log probabilities for chosen tokens."""


class BadRequestError(GlasshoundError):
    """The server rejects something in this request."""
