"""The server's HTTP routes."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Protocol

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.core.local_server import foreign_header
from glasshound.core.messages import Json
from glasshound.engine.openai_server.model import ChatRequest, ServedModel
from glasshound.engine.openai_server.response import SendChunk
from glasshound.engine.openai_server.schema import HTTPError, as_glasshound_error, error_response

MAX_BODY = 50_000_000  # bytes
KEEPALIVE_SECONDS = 1  # clients close a silent stream, and on a CPU a long prompt or call takes minutes


class CompletionHandler(Protocol):
    served: ServedModel

    def start(self, chat: ChatRequest, send: SendChunk) -> asyncio.Task[Json]: ...


class CompletionApp:
    def __init__(self, handler: CompletionHandler, lang: Lang) -> None:
        self._handler, self._lang, self._created = handler, lang, int(time.time())
        self._app = Starlette(
            routes=[
                Route("/v1/models", self._models),
                Route("/v1/models/{name:path}", self._model),
                Route("/v1/chat/completions", self._complete, methods=["POST"]),
            ],
            exception_handlers={GlasshoundError: self._error, HTTPException: self._no_route},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if header := foreign_header(request.headers):
            response = await self._error(request, HTTPError(f"serve.wrong_{header}", status=403))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._model_card()]})

    async def _model(self, request: Request) -> Response:
        self._handler.served.require(request.path_params["name"])
        return JSONResponse(self._model_card())

    def _model_card(self) -> Json:
        served = self._handler.served
        card = {"id": served.name, "object": "model", "created": self._created, "owned_by": "glasshound"}
        return card | {"max_model_len": served.model.window}

    async def _complete(self, request: Request) -> Response:
        chat = await self._handler.served.read(await _read_body(request))
        chunks: asyncio.Queue[Json | None] = asyncio.Queue()
        task = self._handler.start(chat, chunks.put_nowait if chat.body.stream else lambda _: None)
        task.add_done_callback(lambda _: chunks.put_nowait(None))
        # Once the body is read, the only ASGI message left is the disconnect.
        disconnect = asyncio.ensure_future(request.receive())
        disconnect.add_done_callback(lambda _: task.cancel())
        task.add_done_callback(lambda _: disconnect.cancel())
        if first := await chunks.get():
            stream = self._stream(first, chunks, task)
            return StreamingResponse(stream, media_type="text/event-stream", headers={"Cache-Control": "no-store"})
        if error := _error_of(task):
            raise error
        return JSONResponse(task.result())

    async def _stream(
        self, chunk: Json | None, chunks: asyncio.Queue[Json | None], task: asyncio.Task[Json]
    ) -> AsyncIterator[bytes]:
        while chunk:
            yield b"data: %b\n\n" % msgspec.json.encode(chunk)
            pending = asyncio.ensure_future(chunks.get())  # the queue always ends with None
            while not (await asyncio.wait([pending], timeout=KEEPALIVE_SECONDS))[0]:
                yield b": working\n\n"
            chunk = pending.result()
        error = _error_of(task)
        yield b"data: %b\n\n" % (msgspec.json.encode(error_response(error, self._lang)[1]) if error else b"[DONE]")

    async def _no_route(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        asked = f"{request.method} {request.scope['path']}"
        return await self._error(request, HTTPError("serve.unknown_url", status=error.status_code, asked=asked))

    async def _error(self, request: Request, error: Exception) -> Response:
        status, body = error_response(as_glasshound_error(error), self._lang)
        # A retry would not help, and the official clients retry unless told not to.
        return JSONResponse(body, status, {"x-should-retry": "false"})


async def _read_body(request: Request) -> bytes:
    too_large, body = HTTPError("serve.too_large", status=413, limit=MAX_BODY), bytearray()
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY:
                raise too_large
    except ClientDisconnect as error:
        raise HTTPError("serve.stopped") from error
    return bytes(body)


def _error_of(task: asyncio.Task[Json]) -> GlasshoundError | None:
    if task.cancelled():
        return HTTPError("serve.stopped", status=503)
    error = task.exception()
    return as_glasshound_error(error) if isinstance(error, Exception) else None
