"""One request through pydantic-ai, watched at the HTTP client so that what is recorded is what was sent."""

import asyncio
import json
import re
import threading
import warnings
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl

import httpx2
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import AgentRunError, ModelAPIError, UnsupportedSettingWarning, UserError
from pydantic_ai.messages import ModelMessage, PartStartEvent, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Request
from glasshound.core.messages import Json, ModelRequest, Sampling
from glasshound.models.base import BadRequestError, RetryableError
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError, causes
from glasshound.models.hosted.limits import Watchdog, check_call_count
from glasshound.models.hosted.protocol import ModelResponse, sampling_for, without_none
from glasshound.models.hosted.sdk.messages import MessageConverter, delta_of, parameters_of, response_of, settings_of

# MERGED: An event loop on a thread of its own.
# MERGED: An SDK converts the whole history for each request without once yielding. On a long one that takes seconds, in
# which
# MERGED: the main loop could neither draw nor stop.


T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="sdk", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Cancelling the future ends it at once, and the work as soon as it next yields."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def call(self, function: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(function)

    async def close(self) -> None:
        self.call(self._loop.stop)
        await asyncio.to_thread(self._thread.join)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # which winds up what is left
            runner.get_loop().run_forever()


# The SDKs add other headers from the environment, which are meant for some other server.
_PROTOCOL_HEADERS = re.compile(
    r"host|connection|user-agent|accept.*|content-.*|anthropic-(version|beta)|x-stainless-.*|x-server-timeout"
)


@dataclass
class _Exchange:
    watchdog: Watchdog  # it runs on the side loop, and holds the response once there is one
    listener: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    parts: asyncio.Queue[Request | Delta | None] = field(default_factory=asyncio.Queue)  # on the listener's loop
    on_record: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))  # on the side loop

    def tell(self, part: Request | Delta) -> None:
        self.listener.call_soon_threadsafe(self.parts.put_nowait, part)


# Several requests may share a client at once. Each runs in a task of its own, where the hooks find it.
_EXCHANGE = ContextVar[_Exchange]("exchange")


def sdk_options(endpoint: Endpoint, client: httpx2.AsyncClient) -> Json:
    """An SDK insists on a key. The real one is put in as the request leaves."""
    return {"api_key": "none", "base_url": endpoint.url._replace(query="").geturl(), "http_client": client}


class SdkClient:
    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient, model: Model, settings: ModelSettings) -> None:
        self._endpoint, self._client, self._model = endpoint, client, model
        self._side: LoopThread | None = None
        self._fixed = {**settings, "timeout": client.timeout.read, "framing_announcement": "never"}
        self._writer = MessageConverter(endpoint.author, model)
        client.event_hooks["request"] = [self._before_sending]
        client.event_hooks["response"].append(_on_response)
        # They would be printed across the screen, and the request event shows what was left out.
        warnings.simplefilter("ignore", UnsupportedSettingWarning)
        warnings.filterwarnings("ignore", category=UserWarning, module=r"pydantic_ai\.|google\.genai\.")

    async def exchange(
        self, request: ModelRequest, watchdog: Watchdog
    ) -> AsyncGenerator[Request | Delta | ModelResponse]:
        side = self._side = self._side or LoopThread()
        exchange = _Exchange(watchdog)
        messages = self._writer.messages(request)  # on this thread, which alone may read images from the journal
        asking = side.run(self._ask(request, messages, exchange))
        asking.add_done_callback(lambda _: exchange.parts.put_nowait(None))
        try:
            while part := await exchange.parts.get():
                yield part
                if isinstance(part, Request):
                    side.call(exchange.on_record.release)
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)
        if answer := asking.result():
            yield answer

    async def close(self) -> None:
        side, self._side = self._side, None
        if side:
            await side.run(self._client.aclose())
            await side.close()

    async def _ask(
        self, request: ModelRequest, messages: list[ModelMessage], exchange: _Exchange
    ) -> ModelResponse | None:
        _EXCHANGE.set(exchange)
        parameters = parameters_of(request)
        settings = self._settings(sampling_for(self._endpoint.entry, request.sampling))
        watchdog, parts, calls = exchange.watchdog, 0, 0
        watchdog.hidden_work = lambda: parts  # hidden reasoning comes as parts with no text
        watchdog.is_reading = lambda: watchdog.response is not None  # until then the client's own time-out holds
        try:
            with watchdog:
                async with model_request_stream(
                    self._model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,
                ) as stream:
                    async for event in stream:
                        if isinstance(event, PartStartEvent):
                            parts, calls = parts + 1, calls + isinstance(event.part, ToolCallPart)
                            check_call_count(calls)
                        if delta := delta_of(event):
                            watchdog.count(delta.text)
                            exchange.tell(delta)
                    return response_of(stream.get())
        except (AgentRunError, UserError, ValueError) as error:
            failure = self._explained(error, watchdog.response)
        raise failure  # out here, because it may be among the causes of `error`

    def _settings(self, sampling: Sampling) -> ModelSettings:
        chosen = settings_of(sampling) | without_none(
            thinking_summary=True if sampling.thinking not in (None, "off") else None
        )
        return cast(ModelSettings, self._fixed | chosen)

    async def _before_sending(self, request: httpx2.Request) -> None:
        signed_in = self._endpoint.url.username and request.headers.get("authorization")  # by the URL's password
        request.headers = httpx2.Headers({n: v for n, v in request.headers.items() if _PROTOCOL_HEADERS.fullmatch(n)})
        request.headers.update(self._endpoint.credentials | ({"Authorization": signed_in} if signed_in else {}))
        request.headers.update(self._endpoint.headers)
        request.url = request.url.copy_merge_params(dict(parse_qsl(self._endpoint.url.query)))
        exchange = _EXCHANGE.get()
        exchange.tell(Request(json.loads(request.content)))
        await exchange.on_record.acquire()

    def _explained(self, error: Exception, response: httpx2.Response | None) -> Exception:
        """The failure in the terms that the direct protocol uses, so that one place tells what it means."""
        url = self._endpoint.display_url
        if lost := next((cause for cause in causes(error) if isinstance(cause, httpx2.RequestError)), None):
            return lost
        if response is None:
            return BadRequestError("models.unsendable", url=url, cause=error)
        if not response.is_success:
            return ProviderError(response.text, response.status_code, response.headers)
        if "html" in response.headers.get("content-type", ""):
            return GlasshoundError("models.not_an_api", url=url)
        if isinstance(error, ModelAPIError) and error.body:
            return ProviderError(error.body)
        return RetryableError("models.garbled", url=url)


async def _on_response(response: httpx2.Response) -> None:
    _EXCHANGE.get().watchdog.response = response
