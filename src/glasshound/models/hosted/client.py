"""Posts a request as JSON and reads its server-sent events. A subclass supplies what one protocol adds."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from types import AsyncGeneratorType
from typing import TypeVar, cast

import httpx2
import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Request
from glasshound.core.messages import Json
from glasshound.models.base import Adapted, ModelRequest, RetryableError, Stalled
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.hosted.history import BodyEncoder
from glasshound.models.hosted.limits import MAX_BYTES, Watchdog
from glasshound.models.hosted.logprobs import blames_logprobs, logprob_fields_in
from glasshound.models.hosted.protocol import Assembler, ResponseStream
from glasshound.models.hosted.quirks import Quirks

_DONE = "[DONE]"
FLOOD_RATE, FLOOD_CHUNKS = 500, 100  # a flood exceeds both: chunks per second, and chunks in total
WAIT_SECONDS = 0.0003  # a chunk that has already arrived takes less
MAX_PAUSE, PAUSE_SHARE = 0.1, 0.05  # seconds, and a share of the time so far, which keeps short responses' timing true
T = TypeVar("T")


class StreamingClient(ABC):
    route: str  # after the endpoint's URL
    history_field: str  # of the request
    answer_field: str  # which a response that is not streamed has

    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient, quirks: Quirks) -> None:
        self._endpoint, self._client, self._quirks = endpoint, client, quirks
        self._url = httpx2.URL(endpoint.url._replace(path=f"{endpoint.url.path}/{self.route}").geturl())
        self._headers = httpx2.Headers({"Content-Type": "application/json", **endpoint.credentials})
        self._headers.update(endpoint.headers)
        self._encoder = BodyEncoder(self.history_field)

    def exchange(self, request: ModelRequest, watchdog: Watchdog) -> ResponseStream:
        return self._send(self._quirks.applied_to(self._body(request)), watchdog)

    async def close(self) -> None:
        await self._client.aclose()

    @abstractmethod
    def _body(self, request: ModelRequest) -> Json: ...

    @abstractmethod
    def _assembler(self) -> Assembler: ...

    def _headers_for(self, body: Json) -> httpx2.Headers:
        return self._headers

    def _is_fixable(self, error: ProviderError) -> bool:
        """Whether another form of the same request may be accepted."""
        return error.status in (400, 422)

    async def _send(self, body: Json, watchdog: Watchdog) -> ResponseStream:
        body, content = self._encoder.encode(body)
        yield Request(body)
        assembler = self._assembler()
        assembler.on_held_token = watchdog.count_token
        async with self._client.stream("POST", self._url, content=content, headers=self._headers_for(body)) as response:
            if not response.is_success:
                text = response.content.decode("utf-8-sig", "replace")  # `shorten_error` has read it
                raise self._adapt_to(ProviderError(text, response.status_code, response.headers), body)
            try:
                async with aclosing(self._read(response, assembler)) as deltas:
                    watchdog.response, watchdog.hidden_progress = response, assembler.hidden_progress
                    watchdog.may_be_silent = lambda: assembler.may_be_reasoning
                    watchdog.is_finished = lambda: bool(assembler.finish)
                    watchdog.is_reading = lambda: cast("AsyncGeneratorType[Delta]", deltas).ag_running
                    with watchdog:
                        async for delta in deltas:
                            watchdog.count(delta.text)
                            yield delta
            except (httpx2.TransportError, Stalled):
                if not assembler.finish:  # after the finish, only the usage is lost
                    raise
            finally:
                # The watchdog and the assembler refer to each other. Until the next collection of garbage, they
                # would keep the response, and with it each step's copy of the whole history.
                watchdog.response = None
        if assembler.refusal:
            raise GlasshoundError("models.filtered", reason=assembler.refusal)
        if assembler.finish:
            for delta in assembler.rest():
                yield delta
            yield assembler.whole()

    async def _read(self, response: httpx2.Response, assembler: Assembler) -> AsyncGenerator[Delta]:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            head, body = await _peek(response)
            if not head.startswith((b"data:", b":")):
                for delta in assembler.take(self._completion(await _text_of(body))):
                    yield delta
                assembler.end()
                return
            headers = {"content-type": "text/event-stream"}  # a stream with the wrong content type
            response = httpx2.Response(200, headers=headers, content=body, request=response.request)
        events = throttled(aiter(httpx2.EventSource(response, MAX_BYTES)))
        async for event in events:
            if event.data.strip() == _DONE:
                assembler.end()
                break
            if event.event == "error":
                raise ProviderError(event.data)
            if event.event != "ping" and event.data.strip():
                for delta in assembler.take(self._decode(event.data)):
                    yield delta
                if assembler.is_over:
                    break
        await _drain(events)

    def _decode(self, data: str) -> object:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, RecursionError):
            with suppress(ValueError, RecursionError):
                return json.loads(data)  # unlike msgspec, it reads half of a surrogate pair
        raise RetryableError("models.garbled", url=self._endpoint.display_url)

    def _completion(self, text: str) -> object:
        whole = self._decode(text) if text.lstrip()[:1] in ("{", "") else None
        if not isinstance(whole, dict) or not whole.keys() & {self.answer_field, "error"}:
            raise GlasshoundError("models.not_an_api", url=self._endpoint.display_url)
        return whole

    def _adapt_to(self, error: ProviderError, body: Json) -> Exception:
        if logprob_fields_in(body) and blames_logprobs(error):  # it may name other fields, which must not suffer for it
            return error
        if self._is_fixable(error) and (name := self._quirks.learn(body, error.message)):
            return Adapted(self._endpoint.display_url, name)
        return error


async def throttled(chunks: AsyncIterator[T]) -> AsyncGenerator[T]:
    """Pause during a flood of chunks, so that they pile up: waking for each one costs more than reading it."""
    count, began = 0, time.monotonic()
    asked = began
    async for chunk in chunks:
        count, came = count + 1, time.monotonic()
        yield chunk
        if came - asked > WAIT_SECONDS and count > max(FLOOD_CHUNKS, FLOOD_RATE * (came - began)):
            await asyncio.sleep(min(MAX_PAUSE, PAUSE_SHARE * (came - began)))
        asked = time.monotonic()


async def _peek(response: httpx2.Response) -> tuple[bytes, AsyncIterator[bytes]]:
    """Return the first few non-blank bytes of the body, and the body from there on."""
    pieces, head = response.aiter_bytes(), b""
    async for piece in pieces:
        if len(head := (head + piece).removeprefix(BOM_UTF8).lstrip()) >= len("data:"):
            break

    async def body() -> AsyncIterator[bytes]:
        yield head
        async for piece in pieces:
            yield piece

    return head, body()


async def _text_of(body: AsyncIterator[bytes]) -> str:
    content = bytearray()
    async for piece in body:
        content += piece
        if len(content) > MAX_BYTES:
            break
    return content.decode(errors="replace")


async def _drain(events: AsyncIterator[object]) -> None:
    """Read to the end, so that the connection can be reused. Some servers never end the response."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            async for _ in events:
                pass
