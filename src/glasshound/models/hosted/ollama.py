"""A model on Ollama, whose window is 4,096 tokens on most machines, and which drops what does not fit in silence.

Its OpenAI and Anthropic routes take no window. So a larger one needs a copy of the model with `num_ctx` set, which
shares the weights of the original.
"""

import asyncio
import dataclasses
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Notice, Progress, Request
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.models.base import ContextOverflowError, ModelRequest, Publish
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.model import FACTS_SECONDS, HostedModel
from glasshound.models.hosted.model_list import fetch_json
from glasshound.models.hosted.protocol import as_object, as_objects, as_text, get_count

USUAL_WINDOW = 4096  # Ollama's own without a large GPU, assumed if it does not say
RAISED_WINDOW = 16_384  # takes 2.4 GB for Qwen3-8B; more would push common models out of common GPUs


class OllamaModel(HostedModel):
    def __init__(self, endpoint: Endpoint, secrets: Secrets, window: int | None) -> None:
        """`window` is the one that the user asks for, which comes before the entry's."""
        super().__init__(endpoint, secrets)
        self._name, self._asked = endpoint.entry.name, window or endpoint.entry.context_length
        self._preparing, self._is_fitted, self._can_render = asyncio.Lock(), False, False

    async def prepare(self, publish: Publish) -> None:
        await self.unlock()
        async with self._preparing:  # sub-agents begin together
            if not self._is_fitted:
                with suppress(GlasshoundError, TimeoutError):  # if the server is at fault, the request will say so
                    await self._fit(publish)
                    self._is_fitted = True
        if not self._is_fitted:  # or a proxy passes on only the /v1 routes
            await super().prepare(publish)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        try:
            async with aclosing(super().stream(request)) as events:
                async for event in events:
                    if isinstance(event, Request) and await self._would_drop_messages(event.body):
                        raise ContextOverflowError("models.ollama_full", window=self.window, name=self._name)
                    yield event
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
            window = self._asked or facts.window
        else:
            window = await self._raise_window(shown, facts.window, loaded, publish)
            self._can_render = self.endpoint.protocol == "chat"
        self.facts = replace(ModelFacts.of_entry(self.endpoint.entry).over(facts).over(self.facts), window=window)

    async def _raise_window(self, shown: Json, trained: int | None, loaded: dict[str, int], publish: Publish) -> int:
        """Return the window that requests will have."""
        pinned = re.search(r"^num_ctx\s+([1-9]\d{0,8})\s*$", as_text(shown.get("parameters")), re.MULTILINE)
        wanted = self._asked or (int(pinned[1]) if pinned else RAISED_WINDOW)
        wanted = min(wanted, trained or wanted)
        publish(Progress("load", 0))
        if _copy_name(self._name, wanted) in loaded:  # loading the original would evict it, and its cache
            own = 0
        else:
            own = await self._load(self._name, loaded) or (int(pinned[1]) if pinned else USUAL_WINDOW)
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


def _tagged(name: str) -> str:
    """Ollama ignores case, and leaves out its own registry."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _copy_name(name: str, window: int) -> str:
    return f"{_tagged(name)}-glasshound-{window}"


def is_copy(name: str) -> bool:
    return bool(re.search(r":.+-glasshound-\d+$", name))
