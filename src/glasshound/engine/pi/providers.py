"""How pi reaches the turn's model: directly, through a local endpoint, or from its own catalog."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Parsed, Token, Usage
from glasshound.core.local_server import serve_privately
from glasshound.core.messages import Json, MediaKind, Sampling
from glasshound.engine.openai_server.app import CompletionApp
from glasshound.engine.openai_server.model import ChatRequest, ServedModel
from glasshound.engine.openai_server.response import SendChunk
from glasshound.engine.pi.process import EXTENSION_NAME
from glasshound.engine.turn import Turn
from glasshound.models.base import Model, ModelRequest, Pricing, Publish
from glasshound.models.hosted.facts import DEFAULT_WINDOW
from glasshound.models.hosted.model import HostedModel
from glasshound.models.hosted.protocol import sampling_for
from glasshound.models.local.model import LocalModel
from glasshound.models.profile import Profile
from glasshound.models.providers import HOSTED, maker_of

PREFIX = "pi:"
MAX_OUTPUT = 16_384  # tokens; pi needs a figure
_APIS = {
    "chat": "openai-completions",
    "responses": "openai-responses",
    "anthropic": "anthropic-messages",
    "gemini": "google-generative-ai",
}
# The sampling fields that each API takes at the top level of a request.
_SAMPLING = {
    "openai-completions": ("temperature", "top_p", "seed"),
    "openai-responses": ("temperature", "top_p"),
    "anthropic-messages": ("temperature", "top_p", "top_k"),
}


@dataclass(frozen=True, eq=False)
class PiCatalogModel:
    """A model in pi's catalog, which only pi can call."""

    name: str
    lookup_error: GlasshoundError | None  # our catalog's error, for a name without the prefix
    window: int = DEFAULT_WINDOW
    window_is_assumed: bool = True
    pricing: Pricing = "priced"  # by pi, whose first answer shows whether it knows the price
    profile: Profile = field(default_factory=Profile)
    input_modalities: frozenset[MediaKind] = frozenset({"image"})
    max_audio_seconds: float = math.inf

    def preload(self) -> None:
        """pi sends the requests."""

    async def prepare(self, publish: Publish) -> None:
        pass

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        raise GlasshoundError("pi.own_model", name=self.name)

    async def close(self) -> None:
        pass


def open_model(name: str, open_from_catalog: Callable[[], Model]) -> Model:
    if name.strip().lower().startswith(PREFIX):
        return PiCatalogModel(name.strip()[len(PREFIX) :], None)
    try:
        return open_from_catalog()
    except GlasshoundError as error:
        # Someone who has signed in to pi needs no key for a name such as claude-sonnet-5-5.
        lacks_key = error.code == "models.missing_key" and maker_of(name.strip())
        if not lacks_key and error.code not in ("models.unknown", "models.misspelt"):
            raise
        return PiCatalogModel(name.strip(), error)


class LocalEndpoint:
    """Serves a local model to pi, and records its events in the turn."""

    def __init__(self, served: ServedModel, turn: Turn) -> None:
        self.served, self._recorder = served, turn.recorder
        self.aside = False  # whether pi is asking for a summary
        self.parsed = Parsed("", "", ())
        self._work: set[asyncio.Task[Json]] = set()

    def start(self, chat: ChatRequest, send: SendChunk) -> asyncio.Task[Json]:
        self._work.add(task := asyncio.create_task(self._answer(chat, send)))
        task.add_done_callback(self._work.discard)
        return task

    async def close(self) -> None:
        await asyncio.gather(*(task for task in self._work if task.cancel()), return_exceptions=True)

    async def _answer(self, chat: ChatRequest, send: SendChunk) -> Json:
        return (await self.served.answer(chat, self._publish, send)).response

    def _publish(self, event: Event) -> None:
        if isinstance(event, Parsed):
            self.parsed = event
        elif not (self.aside and isinstance(event, Token)):
            self._recorder.publish(event)


@dataclass
class Provider:
    model: Model
    name: str  # as pi's --model takes it
    sampling: Sampling
    registration: Json | None = None  # what our extension registers with pi; None for a model of pi's catalog
    local: LocalEndpoint | None = None
    extra_fields: Json = field(default_factory=dict)  # added to each request

    def confirm_model(self, chosen: Json) -> list[str]:
        """Check the model that pi chose, and return the names of the settings that cannot reach it."""
        names = f"{chosen.get('id')}".lower(), f"{chosen.get('provider')}/{chosen.get('id')}".lower()
        if isinstance(self.model, PiCatalogModel) and self.model.lookup_error and self.name.lower() not in names:
            raise self.model.lookup_error  # pi takes any near match, which may be a costly one
        requested = {name: getattr(self.sampling, name) for name in ("temperature", "top_p", "top_k", "seed")}
        requested = {name: value for name, value in requested.items() if value is not None}
        supported = requested if self.local else _SAMPLING.get(chosen.get("api", ""), ())
        self.extra_fields = {name: value for name, value in requested.items() if name in supported}
        limit = ["max_new_tokens"] if self.sampling.max_new_tokens and not self.registration else []
        return [*(name for name in requested if name not in supported), *limit]

    async def cost(self, usage: Usage | None, counts: Json) -> float | None:
        if isinstance(self.model, HostedModel):
            return await self.model.cost_of(usage) if usage else None
        return counts.get("cost", {}).get("total") or None  # pi counts an unknown price as nothing


async def provider_for(turn: Turn, closing: AsyncExitStack) -> Provider:
    model, sampling = turn.model, turn.settings.sampling
    match model:
        case PiCatalogModel():
            return Provider(model, model.name, sampling)
        case HostedModel(endpoint=endpoint) if not (endpoint.url.query or HOSTED[endpoint.entry.type].cloud):
            sampling, name = sampling_for(endpoint.entry, sampling), endpoint.entry.name
            headers = {**endpoint.credentials, **endpoint.headers}
            registration = {
                "api": _APIS[endpoint.protocol],
                "baseUrl": endpoint.url.geturl(),
                "apiKey": _escape(endpoint.key or "none"),
                "headers": {header: _escape(value) for header, value in headers.items()},
                "models": [_model_entry(name, model, sampling)],
            }
            return Provider(model, f"{EXTENSION_NAME}/{name}", sampling, registration)
        case LocalModel():
            local = LocalEndpoint(await _served_model(turn, model), turn)
            url = await closing.enter_async_context(serve_privately(CompletionApp(local, turn.settings.lang)))
            closing.push_async_callback(local.close)
            card = _model_entry(local.served.name, model, sampling)
            registration = {"api": _APIS["chat"], "baseUrl": f"{url}/v1", "apiKey": "none", "models": [card]}
            return Provider(model, f"{EXTENSION_NAME}/{local.served.name}", sampling, registration, local)
    raise GlasshoundError("pi.cannot_reach", name=turn.start.model)


@dataclass
class _ServedCache:
    served: ServedModel | None = None


async def _served_model(turn: Turn, model: LocalModel) -> ServedModel:
    """It is reused from turn to turn, because its remembered token ids let the KV cache hit."""
    runner = await model.load(turn.recorder.publish)
    cache = turn.tool_context.state.get(_ServedCache)
    served = cache.served
    if not (served and served.runs_on(model, runner)):
        served = cache.served = ServedModel("local", model, runner)
    served.sampling = turn.settings.sampling  # the model keeps the settings of the turn that opened it
    return served


def _model_entry(name: str, model: Model, sampling: Sampling) -> Json:
    return {
        "id": name,
        "name": name,
        "reasoning": sampling.thinking is not None,
        "input": ["text", "image"] if "image" in model.input_modalities else ["text"],
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
        "contextWindow": model.window,
        "maxTokens": sampling.max_new_tokens or min(MAX_OUTPUT, model.window // 4),
    }


def _escape(text: str) -> str:
    """pi would expand `$NAME`, and run what follows a `!`."""
    return "$" * text.startswith("!") + text.replace("$", "$$")
