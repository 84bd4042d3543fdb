"""A pydantic-ai model that a plugin made, as a model of ours."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Event, ModelEnd, Parsed, Request
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json, MediaKind, ModelRequest
from glasshound.core.plugins.registry import acting_as
from glasshound.core.secrets import Secrets
from glasshound.models.base import RetryableError
from glasshound.models.config import ModelConfig
from glasshound.models.from_plugins import ModelFactory
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError, classify_error
from glasshound.models.hosted.prices import Prices
from glasshound.models.hosted.protocol import ModelResponse, fix_surrogates, sampling_for
from glasshound.models.hosted.sdk.messages import MessageConverter, delta_of, parameters_of, response_of, settings_of

# The library stamps each message as it is made, which says nothing about the request.
_STAMPS = {"__all__": {"timestamp": True, "parts": {"__all__": {"timestamp"}}}}


class PluginModel:
    max_audio_seconds = math.inf

    def __init__(self, name: str, entry: ModelConfig, made: object, maker: ModelFactory, secrets: Secrets) -> None:
        if not isinstance(made, Model):
            raise maker.failure(name, f"TypeError: it returned {type(made).__name__}", secrets)
        self._name, self._entry, self._model, self._maker, self._secrets = name, entry, made, maker, secrets
        self._source = f"plugin:{maker.plugin.name}"
        self._author = f"{self._source}:{name}"
        self._writer = MessageConverter(self._author, made)
        self._prices = Prices(Endpoint(entry, urlsplit(""), "", {}))  # its host is unknown, so only the entry counts

    @property
    def window(self) -> int:
        return self._prices.window

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return self._entry.input_modalities

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        messages = self._writer.messages(request)
        yield Request(self._handed_over(request, messages))
        began, first, deltas = time.perf_counter(), None, asyncio.Queue[Delta | None]()
        asking = asyncio.create_task(self._ask(request, messages, deltas.put_nowait))
        asking.add_done_callback(lambda _: deltas.put_nowait(None))
        try:
            while delta := await deltas.get():
                first = first or time.perf_counter() - began
                yield delta
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)
        if (answer := asking.result()) is None:
            raise RetryableError("models.cut", url=self._name)
        seconds = time.perf_counter() - began
        yield ModelEnd(answer.finish, seconds, first, answer.usage, await self._prices.cost(answer.usage, None))
        thinking, reply = well_formed(answer.thinking), well_formed(answer.reply)
        yield Parsed(thinking, reply, answer.calls, author=self._author, echo=fix_surrogates(answer.echo))

    async def close(self) -> None:
        """Its connections are the plugin's, to close at `shutdown`."""

    def _handed_over(self, request: ModelRequest, messages: list[ai.ModelMessage]) -> Json:
        """What the plugin sends on is not ours to see, so this is all that can be recorded."""
        return {
            "handed_to": self._source,
            "model": self._name,
            "instructions": request.system_text,
            "messages": ai.ModelMessagesTypeAdapter.dump_python(
                messages, mode="json", exclude=cast(Json, _STAMPS), exclude_none=True
            ),
            "tools": [t.function for t in request.tools],
            "settings": self._settings(request),
        }

    def _settings(self, request: ModelRequest) -> ModelSettings:
        return cast(ModelSettings, settings_of(sampling_for(self._entry, request.sampling)))

    async def _ask(
        self, request: ModelRequest, messages: list[ai.ModelMessage], show: Callable[[Delta], None]
    ) -> ModelResponse | None:
        try:
            with acting_as(self._maker.plugin, self._maker.hooks.host):
                response = await self._response(request, messages, show)
            # Many such models name no reason for stopping. An end without an error has to do.
            return response_of(replace(response, finish_reason=response.finish_reason or "stop"))
        except ModelHTTPError as error:
            raise classify_error(ProviderError(error.body, error.status_code), self._name, self._secrets) from error
        except GlasshoundError:
            raise
        except (Exception, SystemExit) as error:  # a plugin's boundary
            raise self._maker.failure(self._name, f"{type(error).__name__}: {error}", self._secrets) from error

    async def _response(
        self, request: ModelRequest, messages: list[ai.ModelMessage], show: Callable[[Delta], None]
    ) -> ai.ModelResponse:
        settings, parameters = self._settings(request), parameters_of(request)
        async with model_request_stream(
            self._model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for event in stream:
                if (delta := delta_of(event)) and delta.text:
                    show(Delta(well_formed(delta.text), delta.channel))
            return stream.get()
