"""Limits on a streamed response: its length, its tool calls, and how long it may make no progress."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.models.base import Stalled

CHARACTERS_PER_TOKEN = 8  # twice the usual, so that no response that fits the window counts as endless
MAX_CALLS = 2000  # in one response
MIN_BYTES, MAX_BYTES, BYTES_PER_CHARACTER = 1_000_000, 32_000_000, 16  # that may arrive without new text
MAX_ERROR_BYTES, ERROR_SECONDS = 1_000_000, 5
CHECK_SECONDS = 0.2
MIN_SILENT_SECONDS = 120
FINISHED_SECONDS = 30  # how long the usage and the end of the stream may take, once the answer is whole
KEEP_ALIVE_TIMEOUTS = 3  # how many times its timeout a server may send only keep-alives, as during hidden reasoning


def silence_limit(timeout: float, has_stalled: bool, is_gateway: bool) -> float:
    """How long an answer that has begun may send nothing at all.

    It is nearly always a dead connection, unless a gateway is holding a call back until it is whole. Each attempt is
    paid for, so a server that has stalled once gets the whole timeout.
    """
    return timeout if has_stalled else max(MIN_SILENT_SECONDS, timeout / (2 if is_gateway else 5))


class Watchdog:
    """Raises out of its `with` block when the response that is read there exceeds a limit.

    A timer checks the counters a few times a second, so that each chunk costs only an addition.
    """

    def __init__(
        self, url: str, seconds: float, tokens: int, silent_seconds: float = math.inf, alive_seconds: float = 0
    ) -> None:
        """`seconds` is the limit on time without progress. `alive_seconds` is a longer one, for a server that sends
        keep-alives, and `silent_seconds` a shorter one, for an answer that has begun and then sends nothing.
        """
        self._url, self.seconds, self._tokens = url, seconds, tokens
        self._silent_seconds, self._alive_seconds = silent_seconds, alive_seconds
        self._room = tokens * CHARACTERS_PER_TOKEN
        self._max_bytes = min(max(self._room * BYTES_PER_CHARACTER, MIN_BYTES), MAX_BYTES)
        self.response: httpx2.Response | None = None
        self.hidden_progress: Callable[[], object] = tuple  # changes when the model progresses without text
        self.may_be_silent: Callable[[], bool] = lambda: False  # as a model is that reasons out of sight
        self.is_finished: Callable[[], bool] = lambda: False
        self.is_reading: Callable[[], bool] = lambda: True  # a suspended generator cannot be interrupted
        self._texts = self._texts_checked = self._bytes_checked = self._received = 0
        self._progress: object = None
        self._failure: GlasshoundError | None = None

    def count(self, text: str) -> None:
        """Count new output. Blanks are not progress: some servers send them to keep the connection alive."""
        self._room -= len(text)
        if self._room < 0:
            raise GlasshoundError("models.endless", url=self._url, tokens=self._tokens)
        if text and not text.isspace():
            self._texts += 1

    def count_token(self) -> None:
        """Count a token whose text the server holds back, as Ollama does until a call is whole."""
        self.count(".")

    def note_progress(self) -> None:
        self._texts += 1

    def __enter__(self) -> "Watchdog":
        task = asyncio.current_task()
        assert task
        self._task = task
        self._since = self._heard = time.monotonic()
        self._timer = task.get_loop().call_later(CHECK_SECONDS, self._check)
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()
        if self._failure and not self._task.uncancel():  # the user's own cancellation comes first
            raise self._failure from None

    def _check(self) -> None:
        now, received = time.monotonic(), self.response.num_bytes_downloaded if self.response else 0
        if self._texts != self._texts_checked:
            self._texts_checked, self._bytes_checked = self._texts, received
        progress = (self.response is not None, received > 0, self._texts, self.hidden_progress())
        if progress != self._progress or not self.is_reading():
            self._progress, self._since = progress, now
        if received != self._received or self.may_be_silent() or not self.is_reading():
            self._received, self._heard = received, now
        silent = now - self._heard
        limit = self.seconds if silent > self.seconds else max(self.seconds, self._alive_seconds)
        if self.is_finished():
            limit = min(limit, FINISHED_SECONDS)
        if self.is_reading() and received - self._bytes_checked > self._max_bytes:
            self._interrupt(GlasshoundError("models.no_text", url=self._url, size=self._max_bytes))
        elif now - self._since > limit or (self._texts and silent > self._silent_seconds):
            self._interrupt(Stalled("models.timeout", url=self._url))
        else:
            self._timer = self._task.get_loop().call_later(CHECK_SECONDS, self._check)

    def _interrupt(self, failure: GlasshoundError) -> None:
        self._failure = failure
        self._task.cancel()


def check_call_count(count: int) -> None:
    if count > MAX_CALLS:
        raise GlasshoundError("models.too_many_calls", limit=MAX_CALLS)


async def shorten_error(response: httpx2.Response) -> None:
    """An httpx response hook that reads an error's body, up to a limit on size and time."""
    if response.is_success:
        return
    stream, body = response.stream, bytearray()
    assert isinstance(stream, httpx2.AsyncByteStream)
    with suppress(TimeoutError, httpx2.TransportError):  # the status says enough
        async with asyncio.timeout(ERROR_SECONDS):
            async for piece in stream:
                body += piece
                if len(body) > MAX_ERROR_BYTES:
                    break
    await stream.aclose()
    response.stream = httpx2.ByteStream(bytes(body))
    await response.aread()
