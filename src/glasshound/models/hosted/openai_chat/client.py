"""OpenAI's Chat Completions protocol, spoken directly."""

import asyncio
import json
import time
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from types import AsyncGeneratorType
from typing import TypeVar, cast

import httpx2
import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Request
from glasshound.core.messages import Json, ModelRequest
from glasshound.models.base import RetryableError
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import WANTS_RESPONSES, ProviderError
from glasshound.models.hosted.limits import MAX_BYTES, Stalled, Watchdog
from glasshound.models.hosted.openai_chat.request import ChatRequestBuilder, Quirks
from glasshound.models.hosted.openai_chat.response import ChatAssembler
from glasshound.models.hosted.protocol import ModelResponse, fix_surrogates

# MERGED: Some models send thousands of chunks a second, and waking for each would cost more than reading it.


FLOOD_RATE, FLOOD_CHUNKS = 500, 100  # a flood is faster than this many a second, and longer than this many
WAIT_SECONDS = 0.0003  # a chunk that is already here takes less
LONGEST_PAUSE, PAUSE_SHARE = 0.1, 0.05  # seconds, and of the time so far, so that a short answer is still timed well
T = TypeVar("T")


async def throttled(chunks: AsyncIterator[T]) -> AsyncGenerator[T]:
    """The same chunks. In a flood, one that had to be waited for is followed by a pause, in which the next gather."""
    count, began = 0, time.monotonic()
    asked = began
    async for chunk in chunks:
        count, came = count + 1, time.monotonic()
        yield chunk
        if came - asked > WAIT_SECONDS and count > max(FLOOD_CHUNKS, FLOOD_RATE * (came - began)):
            await asyncio.sleep(min(LONGEST_PAUSE, PAUSE_SHARE * (came - began)))
        asked = time.monotonic()


_DONE = "[DONE]"


class ChatClient:
    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient) -> None:
        self._endpoint, self._client = endpoint, client
        self._writer = ChatRequestBuilder(endpoint)
        self._url = endpoint.url._replace(path=f"{endpoint.url.path}/chat/completions").geturl()
        self._headers = httpx2.Headers({"Content-Type": "application/json", **endpoint.credentials})
        self._headers.update(endpoint.headers)
        self._concessions = Quirks()

    async def exchange(
        self, request: ModelRequest, watchdog: Watchdog
    ) -> AsyncGenerator[Request | Delta | ModelResponse]:
        body, content = _encoded(self._concessions.applied_to(self._writer.body(request)))
        yield Request(body)
        answer = ChatAssembler()
        async with self._client.stream("POST", self._url, content=content, headers=self._headers) as response:
            if not response.is_success:
                said = response.content.decode("utf-8-sig", "replace")  # `shorten_error` has read it
                raise self._explained(ProviderError(said, response.status_code, response.headers), body)
            try:
                async with aclosing(self._read(response, answer)) as deltas:
                    watchdog.response, watchdog.hidden_work = response, answer.hidden_work
                    watchdog.is_reading = lambda: cast("AsyncGeneratorType[Delta]", deltas).ag_running
                    with watchdog:
                        async for delta in deltas:
                            watchdog.count(delta.text)
                            yield delta
            except (httpx2.TransportError, Stalled):
                if not answer.finish:  # after the finish, only the usage is lost
                    raise
        if answer.finish:
            for delta in answer.rest():
                yield delta
            yield answer.whole()

    async def close(self) -> None:
        await self._client.aclose()

    async def _read(self, response: httpx2.Response, answer: ChatAssembler) -> AsyncGenerator[Delta]:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            head, body = await _peeked(response)
            if not head.startswith((b"data:", b":")):
                for delta in answer.take(self._completion(await _text_of(body))):
                    yield delta
                answer.end()
                return
            headers = {"content-type": "text/event-stream"}  # a stream under another name
            response = httpx2.Response(200, headers=headers, content=body, request=response.request)
        events = throttled(aiter(httpx2.EventSource(response, MAX_BYTES)))
        async for event in events:
            if event.data.strip() == _DONE:
                answer.end()
                await _drain(events)
                return
            if event.event == "error":
                raise ProviderError(event.data)
            if event.event != "ping" and event.data.strip():
                for delta in answer.take(self._chunk(event.data)):
                    yield delta

    def _chunk(self, data: str) -> object:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, RecursionError):
            return self._odd_chunk(data)

    def _odd_chunk(self, data: str) -> object:
        try:
            return json.loads(data)  # unlike msgspec, it reads half of a surrogate pair
        except (ValueError, RecursionError) as error:
            raise RetryableError("models.garbled", url=self._endpoint.display_url) from error

    def _completion(self, text: str) -> object:
        whole = self._chunk(text) if text.lstrip()[:1] in ("{", "") else None
        if not isinstance(whole, dict) or not whole.keys() & {"choices", "error"}:
            raise GlasshoundError("models.not_an_api", url=self._endpoint.display_url)
        return whole

    def _explained(self, refusal: ProviderError, body: Json) -> Exception:
        negotiable = refusal.status in (400, 422) and not WANTS_RESPONSES.search(refusal.message)
        if negotiable and (name := self._concessions.learn(body, refusal.message)):
            return RetryableError("models.conceded", after=0, url=self._endpoint.display_url, name=name)
        return refusal


def _encoded(body: Json) -> tuple[Json, bytes]:
    try:
        return body, msgspec.json.encode(body)
    except UnicodeEncodeError:
        return _encoded(fix_surrogates(body))


async def _peeked(response: httpx2.Response) -> tuple[bytes, AsyncIterator[bytes]]:
    """The first few bytes of the body that are not blank, and the body from there on."""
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
    """A connection can be used again only if its response was read to the end, which some servers never send."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            async for _ in events:
                pass
