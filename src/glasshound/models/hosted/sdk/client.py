"""Sends a request through pydantic-ai. It is recorded at the HTTP client, so the journal holds what was sent."""

import asyncio
import json
import re
import threading
import warnings
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import httpx2
from pydantic_ai.exceptions import AgentRunError, ModelAPIError, UnsupportedSettingWarning, UserError
from pydantic_ai.messages import ModelMessage, PartStartEvent, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Request
from glasshound.models.base import BadRequestError, ModelRequest, RetryableError
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError, causes
from glasshound.models.hosted.limits import Watchdog, check_call_count
from glasshound.models.hosted.protocol import ModelResponse, ResponseStream
from glasshound.models.hosted.sdk.messages import MessageConverter, delta_of, open_stream, response_of, settings_of

T = TypeVar("T")
# Only these are sent. The SDKs add others from the environment, which are meant for another server.
_PROTOCOL_HEADERS = re.compile(
    r"host|connection|user-agent|accept.*|content-.*|anthropic-(version|beta)|x-stainless-.*|x-server-timeout"
)


@dataclass
class SdkExchange:
    watchdog: Watchdog  # runs on the SDK's loop, and holds the response once there is one
    main_loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    parts: asyncio.Queue[Request | Delta | None] = field(default_factory=asyncio.Queue)  # on the main loop
    recorded: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))  # on the SDK's loop

    def send(self, part: Request | Delta) -> None:
        self.main_loop.call_soon_threadsafe(self.parts.put_nowait, part)


# Concurrent requests share a client, so the HTTP hooks find their request through its task.
EXCHANGE = ContextVar[SdkExchange]("exchange")


class SdkClient:
    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient, model: Model, settings: ModelSettings) -> None:
        self._endpoint, self._client, self._model = endpoint, client, model
        self._thread: LoopThread | None = None
        self._fixed = {**settings, "timeout": client.timeout.read, "framing_announcement": "never"}
        self._converter = MessageConverter(endpoint.author, model)
        client.event_hooks["request"].insert(0, self._before_sending)
        client.event_hooks["response"].append(_on_response)
        # These warnings would garble the screen, and the request event shows what was left out.
        warnings.simplefilter("ignore", UnsupportedSettingWarning)
        warnings.filterwarnings("ignore", category=UserWarning, module=r"pydantic_ai\.|google\.genai\.")

    async def exchange(self, request: ModelRequest, watchdog: Watchdog) -> ResponseStream:
        thread = self._thread = self._thread or LoopThread()
        exchange = SdkExchange(watchdog)
        messages = self._converter.messages(request)  # here, as only this thread may read the journal
        task = thread.run(self._ask(request, messages, exchange))
        task.add_done_callback(lambda _: exchange.parts.put_nowait(None))
        try:
            while part := await exchange.parts.get():
                yield part
                if isinstance(part, Request):
                    thread.call(exchange.recorded.release)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if response := task.result():
            yield response

    async def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            await thread.run(self._client.aclose())
            await thread.close()

    async def _ask(
        self, request: ModelRequest, messages: list[ModelMessage], exchange: SdkExchange
    ) -> ModelResponse | None:
        EXCHANGE.set(exchange)
        settings = self._fixed | settings_of(self._endpoint.entry, request)
        if request.thinks:
            settings["thinking_summary"] = True
        watchdog, parts, calls = exchange.watchdog, 0, 0
        watchdog.hidden_progress = lambda: parts  # hidden reasoning comes as parts with no text
        watchdog.is_reading = lambda: watchdog.response is not None  # until then, the client's timeout applies
        try:
            with watchdog:
                async with open_stream(self._model, request, messages, settings) as stream:
                    async for event in stream:
                        if isinstance(event, PartStartEvent):
                            parts, calls = parts + 1, calls + isinstance(event.part, ToolCallPart)
                            check_call_count(calls)
                        if delta := delta_of(event):
                            watchdog.count(delta.text)
                            exchange.send(delta)
                    return response_of(stream.get())
        except (AgentRunError, UserError, ValueError) as error:
            failure = self._convert_error(error, watchdog.response)
        raise failure  # outside the handler, because it may be a cause of `error`

    async def _before_sending(self, request: httpx2.Request) -> None:
        basic_auth = self._endpoint.url.username and request.headers.get("authorization")  # from the URL
        request.headers = httpx2.Headers({n: v for n, v in request.headers.items() if _PROTOCOL_HEADERS.fullmatch(n)})
        request.headers.update(self._endpoint.credentials | ({"Authorization": basic_auth} if basic_auth else {}))
        request.headers.update(self._endpoint.headers)
        request.url = request.url.copy_merge_params(dict(parse_qsl(self._endpoint.url.query)))
        exchange = EXCHANGE.get()
        exchange.send(Request(json.loads(request.content)))
        await exchange.recorded.acquire()

    def _convert_error(self, error: Exception, response: httpx2.Response | None) -> Exception:
        """Convert an SDK's error to what `ChatClient` would raise, so that one place classifies both."""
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
    EXCHANGE.get().watchdog.response = response


class LoopThread:
    """An event loop on its own thread.

    An SDK converts the whole history for each request without yielding, which can block a loop for seconds.
    """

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
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # it cancels leftover tasks
            runner.get_loop().run_forever()
