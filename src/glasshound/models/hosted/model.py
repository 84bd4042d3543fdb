"""A model behind an HTTP API, whichever protocol it speaks."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from importlib import import_module

import httpx2
from msgspec.structs import replace as replace_fields

from glasshound.core.errors import IMPORT_LOCK, GlasshoundError
from glasshound.core.events import Channel, Delta, Event, ModelEnd, Parsed, Request, Usage
from glasshound.core.i18n import well_formed
from glasshound.core.messages import MediaKind, Sampling
from glasshound.core.secrets import Secrets
from glasshound.models.base import Adapted, ModelRequest, Pricing, Publish, RetryableError, Stalled
from glasshound.models.hosted.anthropic_messages.client import MessagesClient
from glasshound.models.hosted.client import StreamingClient
from glasshound.models.hosted.endpoint import Endpoint, key_commands, responses_type, unlocked_endpoint
from glasshound.models.hosted.errors import ProviderError, classify_error, classify_network_error
from glasshound.models.hosted.facts import DEFAULT_WINDOW, ModelFacts, assumed_facts, known_facts, seller_of
from glasshound.models.hosted.http import http_client
from glasshound.models.hosted.limits import KEEP_ALIVE_TIMEOUTS, Watchdog, shorten_error, silence_limit
from glasshound.models.hosted.logprobs import LogprobRequests
from glasshound.models.hosted.model_list import served_facts
from glasshound.models.hosted.openai_chat.client import ChatClient
from glasshound.models.hosted.openai_responses.client import ResponsesClient
from glasshound.models.hosted.prices import Prices
from glasshound.models.hosted.protocol import ModelResponse, ProtocolClient, ResponseStream, fix_surrogates
from glasshound.models.hosted.truncation import TruncationDetector
from glasshound.models.hosted.vertex import GoogleSignIn, VertexMessagesClient
from glasshound.models.profile import Profile, profile_for
from glasshound.models.providers import HOSTED

CONNECT_SECONDS = 15
FACTS_SECONDS = 3  # that a turn waits for a server's list of models


class HostedModel:
    max_audio_seconds = math.inf

    def __init__(self, endpoint: Endpoint, secrets: Secrets) -> None:
        try:
            httpx2.URL(endpoint.url.geturl())
        except httpx2.InvalidURL as error:
            raise GlasshoundError("models.bad_url", where=endpoint.display_url) from error
        self._secrets, self._prices, self._closing = secrets, Prices(endpoint), AsyncExitStack()
        self._has_answered = self._is_key_new = False
        self._truncation, self._has_stalled = TruncationDetector(endpoint, self._count), False
        self.is_gateway = not seller_of(endpoint)
        self._connect(endpoint)
        self.facts = ModelFacts.of_entry(endpoint.entry).over(known_facts(endpoint))
        self._assumed = ModelFacts() if self.facts.window else assumed_facts(endpoint.entry)
        # A custom server may run a well-known model with limits of its own.
        is_listed = bool(HOSTED[endpoint.entry.type].listed_as or seller_of(endpoint))
        in_table = is_listed and self.facts.window and self.facts.max_output
        self._has_facts = bool(endpoint.entry.context_length or in_table)

    def _connect(self, endpoint: Endpoint) -> None:
        """Send later requests here. Those in flight keep their client until the model is closed."""
        self.endpoint, self._client = endpoint, client_for(endpoint)
        self._client.event_hooks["response"] += [self._note_answer, shorten_error]
        if endpoint.entry.type == "vertex" and not endpoint.key:
            self._client.event_hooks["request"].append(GoogleSignIn(self._secrets))
        self._logprobs = LogprobRequests(endpoint, self._send)
        self._protocol: ProtocolClient | None = None
        if endpoint.protocol == "chat":
            self._protocol = ChatClient(endpoint, self._client)
        elif endpoint.protocol == "anthropic":
            kind = VertexMessagesClient if endpoint.entry.type == "vertex" else MessagesClient
            self._protocol = kind(endpoint, self._client, lambda: self.facts)
        elif endpoint.protocol == "responses":
            self._protocol = ResponsesClient(endpoint, self._client, lambda: self.facts)
        if self._protocol:
            self._closing.push_async_callback(self._protocol.close)

    @property
    def window(self) -> int:
        """Servers list the whole window even where a request may fill only a part of it."""
        facts = self.facts if self.facts.window else self._assumed
        window = facts.window or DEFAULT_WINDOW
        return window if self.endpoint.entry.context_length else min(window, facts.max_input or window)

    @property
    def window_is_assumed(self) -> bool:
        return not self.facts.window

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return self.endpoint.entry.input_modalities(self.facts.vision)

    @property
    def profile(self) -> Profile:
        return profile_for(self.endpoint.entry.name, self.window, self.facts.price_tier or self._assumed.price_tier)

    @property
    def pricing(self) -> Pricing:
        if self._prices.is_free:
            return "free"
        return "priced" if self._prices.are_known else "unknown"

    def preload(self) -> None:
        if not self._protocol:  # a daemon, so that leaving need not wait for it
            threading.Thread(target=_import_sdk, args=(self.endpoint.protocol,), name="preload", daemon=True).start()

    async def unlock(self) -> None:
        """Get the keys that come from commands. Opening a model runs none, since they may prompt or hang."""
        if self.endpoint.is_locked:
            await self._fetch_keys()

    async def _fetch_keys(self) -> None:
        endpoint = await unlocked_endpoint(self.endpoint.entry, self.endpoint.display_url)
        self._secrets.add(endpoint.secrets)
        if endpoint != self.endpoint:
            self._connect(endpoint)

    async def prepare(self, publish: Publish) -> None:
        await self.unlock()
        if self._has_facts:
            return
        served = await self._served_facts()
        self.facts = ModelFacts.of_entry(self.endpoint.entry).over(served).over(self.facts)
        self._prices.fallback = self.facts.price
        if not self.facts.window and seller_of(self.endpoint):
            self.facts = self.facts.over(ModelFacts(await asyncio.to_thread(self._prices.listed_window)))
        # A local server may load the model only for its first request, and have a window from then on.
        self._has_facts = bool(self.facts.window) or not HOSTED[self.endpoint.entry.type].local

    async def _served_facts(self) -> ModelFacts:
        with suppress(GlasshoundError, TimeoutError):  # if the server is at fault, the request will say so
            async with asyncio.timeout(FACTS_SECONDS), AsyncExitStack() as stack:
                client = self._client
                if not isinstance(self._protocol, StreamingClient):  # an SDK uses that client on another event loop
                    client = await stack.enter_async_context(client_for(self.endpoint))
                return await served_facts(self.endpoint, client, self._secrets)
        return ModelFacts()

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        return self._logprobs.stream(request)

    def _send(self, request: ModelRequest) -> AsyncGenerator[Event]:
        endpoint = self.endpoint
        events = to_events(self._exchange(request), self._prices, author=endpoint.author, url=endpoint.display_url)
        return self._truncation.watch(request, events, self.window, self.window_is_assumed)

    async def _count(self, request: ModelRequest) -> int | None:
        """Return how many tokens the server reads of this request, by asking for an answer of one."""
        usage = None
        with suppress(GlasshoundError):
            async for part in self._exchange(with_output_limit(request, 1)):
                usage = part.usage if isinstance(part, ModelResponse) else usage
        return usage.input_tokens if usage else None

    def watchdog(self, sampling: Sampling) -> Watchdog:
        """Limit one response to the window's length, unless the user has asked for more."""
        asked = sampling.max_new_tokens or self.endpoint.entry.max_output_tokens or 0
        timeout = _timeout_of(self.endpoint)
        # Ollama and Gemini send nothing while the model writes a call, which can take minutes.
        holds_calls = self.endpoint.is_local or self.endpoint.protocol == "gemini"
        silence = timeout if holds_calls else silence_limit(timeout, self._has_stalled, self.is_gateway)
        tokens = max(self.window, asked)
        return Watchdog(self.endpoint.display_url, timeout, tokens, silence, KEEP_ALIVE_TIMEOUTS * timeout)

    async def cost_of(self, usage: Usage) -> float | None:
        return await self._prices.cost(usage, None)

    async def close(self) -> None:
        await self._closing.aclose()

    async def _exchange(self, request: ModelRequest) -> ResponseStream:
        await self.unlock()
        if not self._protocol:
            connected = await asyncio.to_thread(self._connect_sdk)
            self._closing.push_async_callback(connected.close)
            self._protocol = self._protocol or connected  # another request may have connected meanwhile
        endpoint, url = self.endpoint, self.endpoint.display_url
        request = replace(request, sampling=self.facts.fit(request.sampling))
        try:
            async with aclosing(self._protocol.exchange(request, self.watchdog(request.sampling))) as parts:
                async for part in parts:
                    yield part
            self._is_key_new = False
        except ProviderError as error:
            failure = classify_error(error, url, self._secrets)
            raise await self._reconnect(endpoint, error.status, failure) or failure from error
        except Stalled:
            self._has_stalled = True
            raise
        except httpx2.RequestError as error:
            raise classify_network_error(error, url, self._secrets, has_answered=self._has_answered) from error

    async def _reconnect(self, used: Endpoint, status: int | None, failure: GlasshoundError) -> RetryableError | None:
        """If another API or a fresh key may mend this failure, change to it and return the error that retries."""
        entry, url = used.entry, used.display_url
        if failure.code == "models.wants_responses" and used.protocol == "chat" and (kind := responses_type(entry)):
            self._connect(await unlocked_endpoint(replace_fields(entry, type=kind), url))
            return Adapted(url, kind, "models.to_responses")
        if status != 401:
            return None
        if used is self.endpoint and not self._is_key_new and (commands := key_commands(entry)):
            for command in commands:
                command.forget()
            await self._fetch_keys()
            self._is_key_new = True
        return RetryableError("models.key_renewed", after=0, url=url) if self.endpoint != used else None

    def _connect_sdk(self) -> ProtocolClient:
        """This takes a second or two, nearly all of it for imports."""
        with IMPORT_LOCK:
            from glasshound.models.hosted.sdk.providers import CONNECTORS

            return CONNECTORS[self.endpoint.protocol](self.endpoint, self._client)

    async def _note_answer(self, response: httpx2.Response) -> None:
        self._has_answered = True


def with_output_limit(request: ModelRequest, tokens: int | None) -> ModelRequest:
    return replace(request, sampling=replace(request.sampling, max_new_tokens=tokens))


def _import_sdk(protocol: str) -> None:
    with IMPORT_LOCK, suppress(ImportError):  # a request names the missing extra
        import_module("glasshound.models.hosted.sdk.providers")
        import_module(f"pydantic_ai.models.{'bedrock' if protocol == 'bedrock' else 'google'}")


async def to_events(parts: ResponseStream, prices: Prices, *, author: str, url: str) -> AsyncGenerator[Event]:
    """Pass on the request and the deltas, then turn the complete response into `model_end` and `parsed`."""
    response, first, sent, held = None, None, 0.0, dict[Channel, str]()
    async with aclosing(parts):
        async for part in parts:
            if isinstance(part, Request):
                yield part
                sent = time.perf_counter()
            elif isinstance(part, ModelResponse):
                response = part
            elif text := _whole_characters(part, held):
                first = first or time.perf_counter() - sent
                yield part if text == part.text else Delta(text, part.channel)
    if response is None:
        raise RetryableError("models.cut", url=url)
    seconds = time.perf_counter() - sent
    yield ModelEnd(response.finish, seconds, first, response.usage, await prices.cost(response.usage, response.cost))
    thinking, reply = well_formed(response.thinking), well_formed(response.reply)
    yield Parsed(thinking, reply, response.calls, author=author, echo=fix_surrogates(response.echo))


def _whole_characters(delta: Delta, held: dict[Channel, str]) -> str:
    """Hold back the first half of a surrogate pair until the second arrives."""
    text = held.pop(delta.channel, "") + delta.text
    if "\ud800" <= text[-1:] <= "\udbff":
        text, held[delta.channel] = text[:-1], text[-1]
    return well_formed(text)


def _timeout_of(endpoint: Endpoint) -> float:
    return endpoint.entry.custom_endpoint.timeout or endpoint.entry.timeout


def client_for(endpoint: Endpoint) -> httpx2.AsyncClient:
    seconds = _timeout_of(endpoint)
    timeout = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
    return http_client(endpoint.url.scheme, endpoint.entry.custom_endpoint.ca_certs_path, timeout=timeout)
