"""Masking secrets in events, including a secret that is split across the chunks of a stream."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from msgspec import Struct, structs

from glasshound.core import events
from glasshound.core.secrets import MASK, Secrets, Span

Streamed = events.Delta | events.Token | events.ToolOutput
T = TypeVar("T")
MASKED_ID = -1  # of a token that held part of a secret
# Ordinary words often end like the start of a secret, so a match this short is held back only briefly.
SHORT_START, SHORT_WAIT_SECONDS = 3, 0.1
REVEALING_LENGTH = 4  # an alternative that is shorter is part of some secret by chance
# Glasshound's own codes and ids hold no secret, and a session cannot be read back without them.
_CODES = frozenset(
    ("code", "why", "mode", "harness", "id", "call_id", "parent_call", "session", "parent", "child", "ancestor")
) | {"digest", "media_type"}


def masked_fields(value: T, mask: Callable[[str, str], str], name: str = "") -> T:
    """Return a copy with each string replaced by `mask(text, name)`, where `name` is its JSON key, if it has one."""
    result: Any = value
    match value:
        case str():
            result = mask(value, name)
        case list() | tuple():
            result = type(value)(masked_fields(item, mask) for item in value)
        case dict():
            result = {mask(str(key), ""): _masked_item(item, mask, str(key)) for key, item in value.items()}
        case Struct():
            fields = {field: masked_fields(getattr(value, field), mask) for field in _free_fields(type(value))}
            result = structs.replace(value, **fields)
            if isinstance(value, events.Parsed) and "ids" in value.echo and result != value:
                result.echo = {}  # a local model's token ids would spell the secret
    return cast(T, result)


def _masked_item(item: object, mask: Callable[[str, str], str], name: str) -> object:
    """A model may write a key of digits as a number."""
    if type(item) is int and (masked := mask(str(item), "")) != str(item):
        return masked
    return masked_fields(item, mask, name)


@cache
def _free_fields(kind: type[Struct]) -> list[str]:
    def is_choice(annotation: object) -> bool:
        return Literal in map(get_origin, (annotation, *get_args(annotation)))

    return [field.name for field in structs.fields(kind) if field.name not in _CODES and not is_choice(field.type)]


def stream_of(chunk: Streamed) -> str:
    return f"call {chunk.call_id}" if isinstance(chunk, events.ToolOutput) else chunk.channel


def with_text(chunk: Streamed, text: str) -> Streamed:
    if isinstance(chunk, events.Token):  # its id and its top candidates would reveal the secret too
        return structs.replace(chunk, text=text, id=MASKED_ID, top=(), draft=None)
    if isinstance(chunk, events.Delta):
        return structs.replace(chunk, text=text, tokens=())
    return structs.replace(chunk, text=text)


def without_secret_alternatives(delta: events.Delta, secrets: Sequence[str]) -> events.Delta:
    """A model that has read a secret may have been about to write it, and then a token's `top` holds a piece."""

    def reveals(token: events.ReportedToken) -> bool:
        texts = [text for other in token.top if len(text := other.text.strip(" \"'=:\n")) >= REVEALING_LENGTH]
        return any(text in secret or secret in text for secret in secrets for text in texts)

    if not any(map(reveals, delta.tokens)):
        return delta
    tokens = tuple(structs.replace(token, top=()) if reveals(token) else token for token in delta.tokens)
    return structs.replace(delta, tokens=tokens)


class StreamMasker:
    """Passes on each chunk at once, but holds back one whose end may be the start of a secret."""

    def __init__(self, secrets: Secrets, emit: Callable[[Streamed, float], object]) -> None:
        self._secrets, self._emit = secrets, emit
        self._stream = ""
        self._held: list[tuple[Streamed, float]] = []  # all of that one stream, each with its time
        self._sent: dict[str, str] = {}  # by stream, a possible start of a secret that could not wait
        self._timer: asyncio.TimerHandle | None = None

    def add(self, chunk: Streamed, when: float) -> None:
        if type(chunk) is events.Delta and chunk.tokens:
            chunk = without_secret_alternatives(chunk, self._secrets.values)
        if (stream := stream_of(chunk)) != self._stream:
            self.flush()
            self._stream = stream
        if self._held or stream in self._sent or self._secrets.may_begin_in(chunk.text):
            self._held.append((chunk, when))
            self._release(everything=False)
        else:
            self._emit(chunk, when)

    def flush(self) -> None:
        """Pass on what is held. If it does turn out to begin a secret, the rest of that is still masked."""
        if self._held:
            self._release(everything=True)

    def end(self) -> None:
        """End every stream."""
        self.flush()
        self._sent.clear()

    def _release(self, everything: bool) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        sent, held = self._sent.pop(self._stream, ""), self._held
        text = sent + "".join([chunk.text for chunk, _ in held])
        settled = self._secrets.settled_length(text)
        known = text if everything else text[:settled]
        spans = [(start - len(sent), end - len(sent)) for start, end in self._secrets.spans(known) if end > len(sent)]
        count, length = 0, len(sent)
        while count < len(held) and length + len(held[count][0].text) <= len(known):
            length += len(held[count][0].text)
            count += 1
        if spans:
            held = list(_masked_chunks(held, spans))
        self._held = held[count:]
        if settled < length:
            self._sent[self._stream] = text[settled:length]
        if self._held and len(text) - settled <= SHORT_START:
            self._timer = asyncio.get_running_loop().call_later(SHORT_WAIT_SECONDS, self.flush)
        for chunk, when in held[:count]:
            if chunk.text or not spans or isinstance(chunk, events.Token):  # tokens are counted, so each one stays
                self._emit(chunk, when)


def _masked_chunks(chunks: Sequence[tuple[Streamed, float]], spans: Sequence[Span]) -> Iterator[tuple[Streamed, float]]:
    """The mask goes in the chunk where a secret begins, and the rest of the secret is dropped."""
    start = 0
    for chunk, when in chunks:
        text, end = chunk.text, start + len(chunk.text)
        inside = [(first, last) for first, last in spans if first < max(end, start + 1) and last > start]
        for first, last in reversed(inside):
            mask = MASK if start <= max(first, 0) < end else ""
            text = text[: max(first - start, 0)] + mask + text[last - start :]
        yield with_text(chunk, text) if inside else chunk, when
        start = end
