"""What the hosted protocols have in common."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

from glasshound.core.events import Delta, Finish, Request, Usage
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json, Sampling, ToolCallRequest, new_call_id
from glasshound.models.base import ModelRequest
from glasshound.models.config import ModelConfig
from glasshound.models.hosted.limits import Watchdog


@dataclass(frozen=True)
class ModelResponse:
    finish: Finish
    thinking: str
    reply: str
    calls: tuple[ToolCallRequest, ...]
    echo: Json
    usage: Usage | None
    cost: float | None = None  # as the provider reports it


# The request as it is sent, its deltas, and last the response, unless that was cut off.
ResponseStream = AsyncGenerator[Request | Delta | ModelResponse]


class ProtocolClient(Protocol):
    def exchange(self, request: ModelRequest, watchdog: Watchdog) -> ResponseStream:
        """Send one request. An error response raises `ProviderError`."""

    async def close(self) -> None: ...


class Assembler(ABC):
    """Builds a response from its chunks, or from one chunk that holds all of it."""

    finish: Finish | None = None
    refusal = ""  # why the provider withheld the answer
    may_be_reasoning = False  # which some protocols do without sending a byte
    is_over = False  # whether the protocol's last chunk has come
    on_held_token: Callable[[], object] = tuple  # called for a chunk that reports a token, but has no text
    stored_ids: Sequence[str] = ()  # by which a later request may cite this response, if the provider stores it

    @abstractmethod
    def take(self, chunk: object) -> Iterator[Delta]:
        """Raise `ProviderError` if the server reports a failure."""

    @abstractmethod
    def hidden_progress(self) -> object:
        """Return a value that changes during hidden thinking, if the server gives any sign of it."""

    def end(self) -> None:  # noqa: B027 (it says nothing new in a protocol that has a last chunk)
        """Note that the server marked the end of the stream."""

    def rest(self) -> Iterator[Delta]:
        """Yield the text that was held back, once the stream has ended."""
        return iter(())

    @abstractmethod
    def whole(self) -> ModelResponse: ...


def sampling_for(entry: ModelConfig, sampling: Sampling) -> Sampling:
    limits = [limit for limit in (sampling.max_new_tokens, entry.max_output_tokens) if limit]
    supported = entry.supported_settings
    unsupported = [s for s in ("temperature", "top_p", "top_k", "seed") if supported is not None and s not in supported]
    return replace(sampling, max_new_tokens=min(limits, default=None), **dict.fromkeys(unsupported))


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def fix_surrogates(value: Any) -> Any:
    """Make every string in a JSON value well formed."""
    if isinstance(value, dict):
        return {well_formed(key): fix_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fix_surrogates(item) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def valid_name(name: str) -> str:
    """A model can call a tool by any name, but providers validate the names in the history too."""
    return re.sub(r"[^\w-]|^(?=[\d-]|$)", "_", name, flags=re.ASCII)[:64]


def valid_id(call_id: str, pattern: str) -> str:
    return call_id if re.fullmatch(pattern, call_id) else f"call_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"


def parse_call(call_id: str, name: str, text: str) -> ToolCallRequest:
    call_id, name = well_formed(call_id) or new_call_id(), well_formed(name).strip()
    try:
        arguments = _decoded(text)
        if isinstance(arguments, str):  # encoded twice
            arguments = _decoded(arguments)
        if isinstance(arguments, dict | None):
            return ToolCallRequest(call_id, name, fix_surrogates(arguments or {}))
    except (ValueError, RecursionError):
        pass
    return ToolCallRequest(call_id, name, {}, unreadable=well_formed(text))


def _decoded(text: str) -> object:
    return json.loads(text.strip() or "{}", strict=False, parse_constant=_not_json)


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)


# These read JSON in which any field may be missing, null or of another type.


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "".join(as_text(part.get("text")) for part in as_objects(value))


def get_count(counts: Json, name: str) -> int | None:
    count = counts.get(name)
    return int(count) if isinstance(count, int | float) and 0 <= count < 1e12 else None
