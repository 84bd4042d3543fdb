"""A model on Ollama, whose window is 4,096 tokens on most machines, and which drops what does not fit in silence.

Its OpenAI and Anthropic routes take no window. So a larger one needs a copy of the model with `num_ctx` set, which
shares the weights of the original. Nor can they stop it from forgetting the start of the prompt when an answer fills
the window. So each request limits the answer to the room that is left.
"""

import asyncio
import dataclasses
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, ModelEnd, Notice, Progress, Request
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.models.base import ContextOverflowError, ModelRequest, PromptTruncated, Publish
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.model import FACTS_SECONDS, HostedModel, with_output_limit
from glasshound.models.hosted.model_list import fetch_json
from glasshound.models.hosted.protocol import as_object, as_objects, as_text, get_count
from glasshound.models.hosted.truncation import added_messages, fewest_tokens, generous_tokens, may_shrink

USUAL_WINDOW = 4096  # Ollama's own without a large GPU, assumed if it does not say
RAISED_WINDOW = 16_384  # takes 2.4 GB for Qwen3-8B; more would push common models out of common GPUs
SPARE_TOKENS = 4  # Ollama begins to forget just before the window is full
MIN_ROOM = 64  # tokens for an answer; with fewer, the request counts as too long


class OllamaModel(HostedModel):
    def __init__(self, endpoint: Endpoint, secrets: Secrets, window: int | None) -> None:
        """`window` is the one that the user asks for, which comes before the entry's."""
        super().__init__(endpoint, secrets)
        self._name, self._asked = endpoint.entry.name, window or endpoint.entry.context_length
        self._preparing, self._is_fitted, self._can_render = asyncio.Lock(), False, False
        self._longest_answer: int | None = None  # once the window is known, unless the model runs elsewhere
        self._last, self._last_read = ModelRequest((), ()), 0
        is_cloud = endpoint.url.hostname == "ollama.com" or re.search("[:-]cloud$", self._name)
        self._prices.is_free = not (is_cloud or endpoint.entry.price or endpoint.entry.local is False)

    async def prepare(self, publish: Publish) -> None:
        await self.unlock()
        async with self._preparing:  # sub-agents begin together
            if not self._is_fitted:
                with suppress(GlasshoundError, TimeoutError):  # if the server is at fault, the request will say so
                    await self._fit(publish)
                    self._is_fitted = True
        if not self._is_fitted:  # or a proxy passes on only the /v1 routes
            await super().prepare(publish)

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        return self._stream_within_window(request) if self._longest_answer else self._stream_whole(request)

    async def _stream_within_window(self, request: ModelRequest) -> AsyncGenerator[Event]:
        wanted = request.sampling.max_new_tokens or self._longest_answer or self.window
        room, estimated = self._room_beside(request)
        if room < min(wanted, max(estimated, MIN_ROOM)):  # the estimate's error may be much of the room
            if fewest_tokens(request) > self.window:
                raise self._too_long()
            try:
                async with aclosing(self._stream_whole(with_output_limit(request, 1))) as events:
                    async for event in events:  # Ollama keeps the prompt in its cache, and so reads it only once
                        if isinstance(event, Request):
                            yield Notice("models.counting", {"url": self.endpoint.display_url})
                        elif isinstance(event, ModelEnd) and event.usage:
                            room = self.window - SPARE_TOKENS - event.usage.input_tokens
            except PromptTruncated as error:
                raise self._too_long(error.window) from error
            if room < min(wanted, MIN_ROOM):
                raise self._too_long()
        async with aclosing(self._stream_whole(with_output_limit(request, min(wanted, room)))) as events:
            async for event in events:
                if not (isinstance(event, ModelEnd) and event.usage):
                    yield event
                    continue
                # If the estimate was too low after all, the end of this answer was written without the whole prompt.
                overran = event.usage.input_tokens + event.usage.output_tokens > self.window
                yield replace(event, finish="length") if overran else event
                if overran or (event.finish == "length" and room < wanted):
                    yield Notice("models.ollama_filled", {"window": self.window})

    def _room_beside(self, request: ModelRequest) -> tuple[int, int]:
        """Return the room for an answer, and how many of the request's tokens had to be estimated for that."""
        added = added_messages(self._last, request)
        if added is None or may_shrink(self._last.messages, added):
            counted, estimated = 0, generous_tokens(request)
        else:
            counted, estimated = self._last_read, generous_tokens(ModelRequest((), added))
        return self.window - SPARE_TOKENS - counted - estimated, estimated

    def _too_long(self, window: int | None = None) -> ContextOverflowError:
        return ContextOverflowError("models.ollama_full", window=window or self.window, name=self._name)

    async def _stream_whole(self, request: ModelRequest) -> AsyncGenerator[Event]:
        """Raise rather than let Ollama drop a message."""
        read = 0
        try:
            async with aclosing(super().stream(request)) as events:
                async for event in events:
                    if isinstance(event, Request) and await self._would_drop_messages(event.body):
                        raise self._too_long()
                    if isinstance(event, ModelEnd) and event.usage:
                        read = event.usage.input_tokens
                    yield event
            if read:
                self._last, self._last_read = ModelRequest(request.system, list(request.messages), request.tools), read
        except GlasshoundError as error:
            if error.code == "models.not_found" and f"'{self._name}' not found" in error.data["message"]:
                raise GlasshoundError("models.ollama_missing", url=error.data["url"], name=self._name) from error
            raise

    async def _fit(self, publish: Publish) -> None:
        async with asyncio.timeout(FACTS_SECONDS):
            loaded = await self._loaded()
        shown: Json = {}
        with suppress(GlasshoundError):  # for a model that is missing, loading it fails too
            shown = await self._ask("api/show", {"model": self._name})
        facts = _facts(shown)
        if shown.get("remote_host") or re.search("[:-]cloud$", self._name):  # it runs elsewhere, with its whole window
            window, self._prices.is_free = self._asked or facts.window, False
        else:
            window = await self._raise_window(shown, facts.window, loaded, publish)
            self._can_render = self.endpoint.protocol == "chat"
            self._longest_answer = _parameter(shown, "num_predict") or window  # a request's limit would override it
        self.facts = replace(ModelFacts.of_entry(self.endpoint.entry).over(facts).over(self.facts), window=window)

    async def _raise_window(self, shown: Json, trained: int | None, loaded: dict[str, int], publish: Publish) -> int:
        """Return the window that requests will have."""
        pinned = _parameter(shown, "num_ctx")
        wanted = self._asked or pinned or RAISED_WINDOW
        wanted = min(wanted, trained or wanted)
        publish(Progress("load", 0))
        if _copy_name(self._name, wanted) in loaded:  # loading the original would evict it, and its cache
            own = 0
        else:
            own = await self._load(self._name, loaded) or pinned or USUAL_WINDOW
        if own >= wanted:
            if not self._asked and own < min(RAISED_WINDOW, trained or RAISED_WINDOW):
                publish(Notice("models.ollama_pinned", {"name": self._name, "window": own}))
            return wanted if self._asked else own
        for size in dict.fromkeys([wanted, min(wanted, max(own, RAISED_WINDOW))]):  # memory may be short
            if size <= own:
                break
            try:
                window = await self._use_copy(size)
            except GlasshoundError as error:
                cause = error.data.get("message") or error.data.get("cause", "")
            else:
                publish(Notice("models.ollama_raised", {"copy": self.endpoint.entry.name, "window": window}))
                return window
        own = own or await self._load(self._name, loaded) or USUAL_WINDOW
        publish(Notice("models.ollama_small", {"name": self._name, "window": own, "message": cause}))
        return own

    async def _use_copy(self, window: int) -> int:
        """The copy is made anew for each session, so that it follows a pull of the original."""
        name = _copy_name(self._name, window)
        recipe = {"model": name, "from": self._name, "parameters": {"num_ctx": window}, "stream": False}
        await self._ask("api/create", recipe)
        try:
            window = await self._load(name, {}) or window
        except GlasshoundError:
            with suppress(GlasshoundError):
                await self._ask("api/delete", {"model": name}, "DELETE")
            raise
        self._connect(dataclasses.replace(self.endpoint, entry=replace(self.endpoint.entry, name=name)))
        return window

    async def _load(self, name: str, loaded: dict[str, int]) -> int | None:
        """Load a model and return its window. Another client may have loaded it with a window of its own."""
        try:
            await self._ask("api/chat", {"model": name, "messages": [], "stream": False})
        except GlasshoundError:
            if _tagged(name) not in loaded:
                raise
        return (await self._loaded()).get(_tagged(name))

    async def _loaded(self) -> dict[str, int]:
        """The window of each model in memory, or 0 on an Ollama too old to say."""
        answer = await self._ask("api/ps", None, "GET")
        if "models" not in answer:
            raise GlasshoundError("models.not_an_api", url=self.endpoint.display_url)
        models = as_objects(answer["models"])
        return {_tagged(as_text(one.get("name"))): get_count(one, "context_length") or 0 for one in models}

    async def _would_drop_messages(self, body: Json) -> bool:
        """Ollama drops the oldest messages first. It would, if its prompt is the same without the first of them."""
        if not self._can_render or len(msgspec.json.encode(body)) <= self.window:  # a token takes at least a byte
            return False
        messages = body["messages"]
        first = int(messages[0]["role"] == "system")
        if len(messages) < first + 2:
            return False
        with suppress(GlasshoundError):  # the request itself will report what is wrong
            whole = await self._rendered(body)
            self._can_render = bool(whole)
            rest = body | {"messages": messages[:first] + messages[first + 1 :]}
            return self._can_render and whole == await self._rendered(rest)
        return False

    async def _rendered(self, body: Json) -> str:
        """Return the prompt that the model would read. A version that cannot say writes one token instead."""
        answer = await self._ask(
            "v1/chat/completions", body | {"_debug_render_only": True, "stream": False, "max_tokens": 1}
        )
        return as_text(as_object(answer.get("_debug_info")).get("rendered_template"))

    async def _ask(self, route: str, body: Json | None, method: str = "POST") -> Json:
        path = f"{self.endpoint.url.path.removesuffix('/v1')}/{route}"
        return as_object(await fetch_json(self.endpoint, self._client, self._secrets, path, method=method, sent=body))


def _facts(shown: Json) -> ModelFacts:
    """The window here is the one that the model was trained with."""
    info, capabilities = as_object(shown.get("model_info")), shown.get("capabilities")
    window = get_count(info, f"{info.get('general.architecture')}.context_length") or None
    return ModelFacts(window, vision="vision" in capabilities if isinstance(capabilities, list) else None)


def _parameter(shown: Json, name: str) -> int | None:
    """Return a positive number that the Modelfile sets."""
    found = re.search(rf"^{name}\s+([1-9]\d{{0,8}})\s*$", as_text(shown.get("parameters")), re.MULTILINE)
    return int(found[1]) if found else None


def _tagged(name: str) -> str:
    """Ollama ignores case, and leaves out its own registry."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _copy_name(name: str, window: int) -> str:
    return f"{_tagged(name)}-glasshound-{window}"


def is_copy(name: str) -> bool:
    return bool(re.search(r":.+-glasshound-\d+$", name))
