"""Passes requests on, and their answers back, as they are. Recording waits until it cannot delay the first byte."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.core.secrets import Secrets
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import classify_network_error
from glasshound.models.hosted.model import client_for

RECORDING_DELAY = 0.05  # seconds; a model that takes longer than this is not delayed by the recording
_PROTOCOLS = {"chat/completions": "chat", "responses": "responses", "messages": "anthropic"}
_CREDENTIALS = {"authorization", "x-api-key", "api-key"}
_OF_ONE_HOP = {"connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "proxy-authorization"}
_NOT_PASSED_ON = {*_OF_ONE_HOP, "host", "content-length", "accept-encoding", "expect"}
_NOT_PASSED_BACK = {*_OF_ONE_HOP, "date"}


@dataclass
class ProxyCall:
    """A request to a model and its answer, for whoever records them."""

    protocol: str
    endpoint: Endpoint
    body: bytes
    began: float
    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    fault: GlasshoundError | None = None
    first_byte: float = 0.0
    last_byte: float = 0.0
    begun: asyncio.Event = field(default_factory=asyncio.Event)  # the answer has, or never will
    chunks: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)  # an empty one is the end

    def hear(self, chunk: bytes) -> None:
        self.last_byte = time.time()
        self.first_byte = self.first_byte or self.last_byte
        self.chunks.put_nowait(chunk)
        self.begun.set()

    async def answer(self) -> AsyncIterator[bytes]:
        while chunk := await self.chunks.get():
            yield chunk


class Proxy:
    """`upstreams` are by the first part of the path. With `lends_key`, their credentials replace the client's."""

    def __init__(
        self,
        upstreams: Mapping[str, Endpoint],
        lends_key: bool,
        secrets: Secrets,
        lang: Lang,
        record: Callable[[ProxyCall], Awaitable[None]],
    ) -> None:
        self._upstreams = {side: (endpoint, client_for(endpoint)) for side, endpoint in upstreams.items()}
        self._lends_key, self._secrets, self._lang, self._record = lends_key, secrets, lang, record
        self._recordings: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._recordings)
        for _, client in self._upstreams.values():
            await client.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        side, _, path = scope["raw_path"].decode().removeprefix(scope["root_path"] + "/").partition("/")
        if side not in self._upstreams:
            return await JSONResponse({"error": {"message": "Not found."}}, 404)(scope, receive, send)
        endpoint, client = self._upstreams[side]
        try:
            body = await request.body()
        except ClientDisconnect:
            return None
        protocol = _PROTOCOLS.get(path.removeprefix("v1/").rstrip("/"), "") if request.method == "POST" else ""
        exchange = ProxyCall(protocol, endpoint, body, time.time())
        if protocol:
            self._recordings.add(recording := asyncio.create_task(self._recorded(exchange)))
            recording.add_done_callback(self._recordings.discard)
        onward = httpx2.Request(
            request.method,
            _address(endpoint, path, request.url.query),
            headers=self._headers(request, endpoint),
            content=body,
            extensions={"timeout": client.timeout.as_dict()},
        )
        passing = asyncio.create_task(self._pass_on(client, onward, exchange, send))
        gone = asyncio.ensure_future(receive())  # once the body is read, the only news is that the client has left
        try:
            await asyncio.wait([passing, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            passing.cancel()
            gone.cancel()
            with suppress(asyncio.CancelledError):
                await passing
            exchange.hear(b"")
        if exchange.fault and not exchange.status:
            error = {"type": "api_error", "message": exchange.fault.worded(self._lang)}
            await JSONResponse({"type": "error", "error": error}, 502)(scope, receive, send)
        return None

    async def _recorded(self, exchange: ProxyCall) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(exchange.begun.wait(), RECORDING_DELAY)
        await self._record(exchange)

    async def _pass_on(
        self, client: httpx2.AsyncClient, onward: httpx2.Request, exchange: ProxyCall, send: Send
    ) -> None:
        try:
            async with aclosing(await client.send(onward, stream=True)) as response:
                exchange.status, exchange.headers = response.status_code, response.headers
                # A server may compress though it was asked not to. Then the client gets the bytes that were packed.
                unpacked = {"content-encoding", "content-length"} if "content-encoding" in response.headers else set()
                dropped = {name.encode() for name in _NOT_PASSED_BACK | unpacked}
                headers = [(name, value) for name, value in response.headers.raw if name.lower() not in dropped]
                await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
                async for chunk in response.aiter_bytes():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    exchange.hear(chunk)
            await send({"type": "http.response.body"})
        except httpx2.RequestError as error:
            exchange.fault = classify_network_error(
                error, exchange.endpoint.display_url, self._secrets, has_answered=bool(exchange.status)
            )

    def _headers(self, request: Request, endpoint: Endpoint) -> httpx2.Headers:
        keys = (request.headers[name].split()[-1:] for name in _CREDENTIALS if name in request.headers)
        self._secrets.add(key for found in keys for key in found)
        dropped = {name.encode() for name in _NOT_PASSED_ON | (_CREDENTIALS if self._lends_key else set())}
        headers = httpx2.Headers([(name, value) for name, value in request.headers.raw if name not in dropped])
        headers.update({"accept-encoding": "identity", **endpoint.credentials, **endpoint.headers})
        return headers


def _address(endpoint: Endpoint, path: str, query: str) -> str:
    """Anthropic's base URL stops before the version, and OpenAI's after it."""
    url, path = endpoint.url, path if endpoint.protocol == "anthropic" else path.removeprefix("v1/")
    return url._replace(path=f"{url.path}/{path}", query="&".join(filter(None, [url.query, query]))).geturl()
