"""Adapts a plugin's pydantic-ai model to the `Model` interface."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import Model

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Event, Request
from glasshound.core.messages import Json
from glasshound.core.plugins.registry import acting_as
from glasshound.core.secrets import Secrets
from glasshound.models.base import ModelRequest, Pricing, Publish
from glasshound.models.config import ModelConfig
from glasshound.models.from_plugins import ModelFactory
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError, classify_error
from glasshound.models.hosted.facts import DEFAULT_WINDOW
from glasshound.models.hosted.model import to_events
from glasshound.models.hosted.prices import Prices
from glasshound.models.hosted.protocol import ModelResponse, ResponseStream
from glasshound.models.hosted.sdk.messages import MessageConverter, delta_of, open_stream, response_of, settings_of
from glasshound.models.profile import Profile, profile_for

# pydantic-ai timestamps each message, which says nothing about the request.
_TIMESTAMPS = {"__all__": {"timestamp": True, "parts": {"__all__": {"timestamp"}}}}


class PluginModel:
    max_audio_seconds = math.inf

    def __init__(self, name: str, entry: ModelConfig, made: object, factory: ModelFactory, secrets: Secrets) -> None:
        if not isinstance(made, Model):
            raise factory.failure(name, f"TypeError: it returned {type(made).__name__}", secrets)
        self._name, self._entry, self._model, self._factory, self._secrets = name, entry, made, factory, secrets
        self._source = f"plugin:{factory.plugin.name}"
        self._author = f"{self._source}:{name}"
        self.input_modalities = entry.input_modalities(entry.vision)
        self.window, self.window_is_assumed = entry.context_length or DEFAULT_WINDOW, not entry.context_length
        self._converter = MessageConverter(self._author, made)
        self._prices = Prices(Endpoint(entry, urlsplit(""), "", {}))  # no known host, so no listed prices

    @property
    def pricing(self) -> Pricing:
        return "priced" if self._entry.price else "unknown"

    @property
    def profile(self) -> Profile:
        return profile_for(self._model.model_name, self.window)

    def preload(self) -> None:
        """The plugin has imported it all."""

    async def prepare(self, publish: Publish) -> None:
        """Only its entry says anything about it."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        return to_events(self._exchange(request), self._prices, author=self._author, url=self._name)

    async def close(self) -> None:
        """The plugin closes its own connections, in its `shutdown` hook."""

    async def _exchange(self, request: ModelRequest) -> ResponseStream:
        messages = self._converter.messages(request)
        settings = settings_of(self._entry, request)
        yield Request(self._record(request, messages, settings))
        deltas = asyncio.Queue[Delta | None]()
        task = asyncio.create_task(self._ask(request, messages, settings, deltas.put_nowait))
        task.add_done_callback(lambda _: deltas.put_nowait(None))
        try:
            while delta := await deltas.get():
                yield delta
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if response := task.result():
            yield response

    def _record(self, request: ModelRequest, messages: list[ai.ModelMessage], settings: Json) -> Json:
        """Describe the request as the plugin gets it. What the plugin then sends cannot be seen from here."""
        adapter, stamps = ai.ModelMessagesTypeAdapter, cast(Json, _TIMESTAMPS)
        return {
            "handed_to": self._source,
            "model": self._name,
            "instructions": request.system_text,
            "messages": adapter.dump_python(messages, mode="json", exclude=stamps, exclude_none=True),
            "tools": [t.function for t in request.tools],
            "settings": settings,
        }

    async def _ask(
        self, request: ModelRequest, messages: list[ai.ModelMessage], settings: Json, on_delta: Callable[[Delta], None]
    ) -> ModelResponse | None:
        try:
            with acting_as(self._factory.plugin, self._factory.hooks.host):
                async with open_stream(self._model, request, messages, settings) as stream:
                    async for event in stream:
                        if delta := delta_of(event):
                            on_delta(delta)
                    response = stream.get()
            # Many plugin models give no finish reason, so an end without an error counts as a stop.
            return response_of(replace(response, finish_reason=response.finish_reason or "stop"))
        except ModelHTTPError as error:
            raise classify_error(ProviderError(error.body, error.status_code), self._name, self._secrets) from error
        except GlasshoundError:
            raise
        except (Exception, SystemExit) as error:  # a plugin's boundary
            raise self._factory.failure(self._name, f"{type(error).__name__}: {error}", self._secrets) from error
