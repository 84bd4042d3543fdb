"""Forwards requests and responses unchanged. Recording starts only once it cannot delay the first byte."""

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

RECORDING_DELAY = 0.05  # seconds that recording waits for the first byte; a slower model is not delayed by it
_PROTOCOLS = {"chat/completions": "chat", "responses": "responses", "messages": "anthropic"}
_CREDENTIALS = {"authorization", "x-api-key", "api-key"}
_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "proxy-authorization"}
_DROPPED_UP = {*_HOP_BY_HOP, "host", "content-length", "accept-encoding", "expect"}
_DROPPED_DOWN = {*_HOP_BY_HOP, "date"}


@dataclass
class ProxyCall:
    protocol: str
    endpoint: Endpoint
    body: bytes
    began: float
    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    error: GlasshoundError | None = None
    first_byte: float = 0.0
    last_byte: float = 0.0
    begun: asyncio.Event = field(default_factory=asyncio.Event)  # the response has begun, or never will
    chunks: asyncio.Queue[bytes] = field(default_factory=asyncio.Queue)  # an empty one is the end

    def add_chunk(self, chunk: bytes) -> None:
        self.last_byte = time.time()
        self.first_byte = self.first_byte or self.last_byte
        self.chunks.put_nowait(chunk)
        self.begun.set()

    async def response(self) -> AsyncIterator[bytes]:
        while chunk := await self.chunks.get():
            yield chunk


class Proxy:
    """`upstreams` are keyed by the path's first segment. With `own_key`, their credentials replace the client's."""

    def __init__(
        self,
        upstreams: Mapping[str, Endpoint],
        own_key: bool,
        secrets: Secrets,
        lang: Lang,
        record: Callable[[ProxyCall], Awaitable[None]],
    ) -> None:
        self._upstreams = {prefix: (endpoint, client_for(endpoint)) for prefix, endpoint in upstreams.items()}
        self._own_key, self._secrets, self._lang, self._record = own_key, secrets, lang, record
        self._recordings: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._recordings)
        for _, client in self._upstreams.values():
            await client.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        prefix, _, path = scope["raw_path"].decode().removeprefix(scope["root_path"] + "/").partition("/")
        if prefix not in self._upstreams:
            return await JSONResponse({"error": {"message": "Not found."}}, 404)(scope, receive, send)
        endpoint, client = self._upstreams[prefix]
        try:
            body = await request.body()
        except ClientDisconnect:
            return None
        protocol = _PROTOCOLS.get(path.removeprefix("v1/").rstrip("/"), "") if request.method == "POST" else ""
        call = ProxyCall(protocol, endpoint, body, time.time())
        if protocol:
            self._recordings.add(recording := asyncio.create_task(self._record_later(call)))
            recording.add_done_callback(self._recordings.discard)
        upstream = httpx2.Request(
            request.method,
            _url(endpoint, path, request.url.query),
            headers=self._headers(request, endpoint),
            content=body,
            extensions={"timeout": client.timeout.as_dict()},
        )
        forwarding = asyncio.create_task(self._forward(client, upstream, call, send))
        gone = asyncio.ensure_future(receive())  # after the body, the only message is a disconnect
        try:
            await asyncio.wait([forwarding, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            forwarding.cancel()
            gone.cancel()
            with suppress(asyncio.CancelledError):
                await forwarding
            call.add_chunk(b"")
        if call.error and not call.status:
            error = {"type": "api_error", "message": call.error.worded(self._lang)}
            await JSONResponse({"type": "error", "error": error}, 502)(scope, receive, send)
        return None

    async def _record_later(self, call: ProxyCall) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(call.begun.wait(), RECORDING_DELAY)
        await self._record(call)

    async def _forward(self, client: httpx2.AsyncClient, upstream: httpx2.Request, call: ProxyCall, send: Send) -> None:
        try:
            async with aclosing(await client.send(upstream, stream=True)) as response:
                call.status, call.headers = response.status_code, response.headers
                # If the server compressed anyway, the client gets the decompressed bytes.
                stale = {"content-encoding", "content-length"} if "content-encoding" in response.headers else set()
                dropped = {name.encode() for name in _DROPPED_DOWN | stale}
                headers = [(name, value) for name, value in response.headers.raw if name.lower() not in dropped]
                await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
                async for chunk in response.aiter_bytes():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    call.add_chunk(chunk)
            await send({"type": "http.response.body"})
        except httpx2.RequestError as error:
            url = call.endpoint.display_url
            call.error = classify_network_error(error, url, self._secrets, has_answered=bool(call.status))

    def _headers(self, request: Request, endpoint: Endpoint) -> httpx2.Headers:
        keys = (request.headers[name].split()[-1:] for name in _CREDENTIALS if name in request.headers)
        self._secrets.add(key for found in keys for key in found)
        dropped = {name.encode() for name in _DROPPED_UP | (_CREDENTIALS if self._own_key else set())}
        headers = httpx2.Headers([(name, value) for name, value in request.headers.raw if name not in dropped])
        headers.update({"accept-encoding": "identity", **endpoint.credentials, **endpoint.headers})
        return headers


def _url(endpoint: Endpoint, path: str, query: str) -> str:
    """Anthropic's base URL stops before the version, and OpenAI's after it."""
    url, path = endpoint.url, path if endpoint.protocol == "anthropic" else path.removeprefix("v1/")
    return url._replace(path=f"{url.path}/{path}", query="&".join(filter(None, [url.query, query]))).geturl()
