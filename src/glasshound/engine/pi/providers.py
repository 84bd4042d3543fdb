"""The turn's model, as pi is to reach it."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Parsed, Token, Usage
from glasshound.core.local_server import serve_privately
from glasshound.core.messages import Json, MediaKind, ModelRequest, Sampling
from glasshound.engine.openai_server.app import CompletionApp
from glasshound.engine.openai_server.model import ChatRequest, ServedModel
from glasshound.engine.openai_server.response import SendChunk
from glasshound.engine.pi.process import OURS
from glasshound.engine.turn import Turn
from glasshound.models.base import Model
from glasshound.models.hosted.model import HostedModel
from glasshound.models.hosted.prices import DEFAULT_WINDOW
from glasshound.models.hosted.protocol import sampling_for
from glasshound.models.local.model import LocalModel

PREFIX = "pi:"
MAX_OUTPUT = 16_384  # tokens; pi needs a figure
_APIS = {
    "chat": "openai-completions",
    "responses": "openai-responses",
    "anthropic": "anthropic-messages",
    "gemini": "google-generative-ai",
}
# The fields that a request of each API has at its top.
_SAMPLING = {
    "openai-completions": ("temperature", "top_p", "seed"),
    "openai-responses": ("temperature", "top_p"),
    "anthropic-messages": ("temperature", "top_p", "top_k"),
}


@dataclass(frozen=True, eq=False)
class PisOwn:
    """A model of pi's catalog, which only pi can ask."""

    name: str
    unknown: GlasshoundError | None  # what our catalog said of a name without the prefix
    window: int = DEFAULT_WINDOW
    input_modalities: frozenset[MediaKind] = frozenset({"image"})
    max_audio_seconds: float = math.inf

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        raise GlasshoundError("pi.own_model", name=self.name)

    async def close(self) -> None:
        pass


def open_model(name: str, ours: Callable[[], Model]) -> Model:
    if name.strip().lower().startswith(PREFIX):
        return PisOwn(name.strip()[len(PREFIX) :], None)
    try:
        return ours()
    except GlasshoundError as error:
        if error.code not in ("models.unknown", "models.misspelt"):
            raise
        return PisOwn(name.strip(), error)


class Local:
    """Our endpoint, whose steps go into the turn."""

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
    registered: Json | None = None
    local: Local | None = None
    added: Json = field(default_factory=dict)  # to each request

    def settle(self, chosen: Json) -> list[str]:
        """Take note of the model that pi has chosen, and name the settings that cannot reach it."""
        if isinstance(self.model, PisOwn) and self.model.unknown and not _is_named(chosen, self.name):
            raise self.model.unknown  # pi takes any near match, which may be a costly one
        wished = {name: getattr(self.sampling, name) for name in ("temperature", "top_p", "top_k", "seed")}
        wished = {name: value for name, value in wished.items() if value is not None}
        taken = wished if self.local else _SAMPLING.get(chosen.get("api", ""), ())
        self.added = {name: value for name, value in wished.items() if name in taken}
        limit = ["max_new_tokens"] if self.sampling.max_new_tokens and not self.registered else []
        return [*(name for name in wished if name not in taken), *limit]

    async def cost(self, usage: Usage | None, counts: Json) -> float | None:
        if isinstance(self.model, HostedModel):
            return await self.model.cost_of(usage) if usage else None
        return counts.get("cost", {}).get("total") or None  # pi counts an unknown price as nothing


async def provider_for(turn: Turn, closing: AsyncExitStack) -> Provider:
    model, sampling = turn.model, turn.settings.sampling
    match model:
        case PisOwn():
            return Provider(model, model.name, sampling)
        case HostedModel(endpoint=endpoint) if not endpoint.url.query:
            sampling, name = sampling_for(endpoint.entry, sampling), endpoint.entry.name
            headers = {**endpoint.credentials, **endpoint.headers}
            registered = {
                "api": _APIS[endpoint.protocol],
                "baseUrl": endpoint.url.geturl(),
                "apiKey": _literal(endpoint.key or "none"),
                "headers": {header: _literal(value) for header, value in headers.items()},
                "models": [_card(name, model, sampling)],
            }
            return Provider(model, f"{OURS}/{name}", sampling, registered)
        case LocalModel():
            local = Local(await _served(turn, model), turn)
            url = await closing.enter_async_context(serve_privately(CompletionApp(local, turn.settings.lang)))
            closing.push_async_callback(local.close)
            card = _card(local.served.name, model, sampling)
            registered = {"api": _APIS["chat"], "baseUrl": f"{url}/v1", "apiKey": "none", "models": [card]}
            return Provider(model, f"{OURS}/{local.served.name}", sampling, registered, local)
    raise GlasshoundError("pi.cannot_reach", name=turn.start.model)


@dataclass
class _ServedCache:
    served: ServedModel | None = None


async def _served(turn: Turn, model: LocalModel) -> ServedModel:
    """Kept from turn to turn, for the token ids that let the cache hit."""
    runner = await model.load(turn.recorder.publish)
    cache = turn.tool_context.state.get(_ServedCache)
    served = cache.served
    if not (served and served.runs_on(model, runner)):
        served = cache.served = ServedModel("local", model, runner)
    served.sampling = turn.settings.sampling  # the model keeps the settings of the turn that opened it
    return served


def _card(name: str, model: Model, sampling: Sampling) -> Json:
    return {
        "id": name,
        "name": name,
        "reasoning": sampling.thinking is not None,
        "input": ["text", "image"] if "image" in model.input_modalities else ["text"],
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
        "contextWindow": model.window,
        "maxTokens": sampling.max_new_tokens or min(MAX_OUTPUT, model.window // 4),
    }


def _literal(text: str) -> str:
    """pi would expand `$NAME`, and run what follows a `!`."""
    return "$" * text.startswith("!") + text.replace("$", "$$")


def _is_named(model: Json, name: str) -> bool:
    return name.lower() in (f"{model.get('id')}".lower(), f"{model.get('provider')}/{model.get('id')}".lower())
