"""A model behind HTTP, whichever protocol it speaks."""

import asyncio
import math
import os
import ssl
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Channel, Delta, Event, ModelEnd, Parsed, Request, Usage
from glasshound.core.files import expand_user
from glasshound.core.i18n import well_formed
from glasshound.core.lazy import load
from glasshound.core.messages import MediaKind, ModelRequest, Sampling
from glasshound.core.secrets import Secrets
from glasshound.models.base import RetryableError
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError, classify_error, classify_network_error
from glasshound.models.hosted.limits import Watchdog, shorten_error
from glasshound.models.hosted.openai_chat.client import ChatClient
from glasshound.models.hosted.prices import Prices
from glasshound.models.hosted.protocol import ModelResponse, ProtocolClient, fix_surrogates

CONNECT_SECONDS = 15


class HostedModel:
    max_audio_seconds = math.inf

    def __init__(self, endpoint: Endpoint, secrets: Secrets) -> None:
        try:
            httpx2.URL(endpoint.url.geturl())
        except httpx2.InvalidURL as error:
            raise GlasshoundError("models.bad_url", where=endpoint.display_url) from error
        self.endpoint, self._secrets = endpoint, secrets
        self._prices = Prices(endpoint)
        self._client = client_for(endpoint)
        self._client.event_hooks["response"] += [self._note_answer, shorten_error]
        self._has_answered = False
        self._wire: ProtocolClient | None = ChatClient(endpoint, self._client) if endpoint.protocol == "chat" else None

    @property
    def window(self) -> int:
        return self._prices.window

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return self.endpoint.entry.input_modalities

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        answer, first, sent, halves = None, None, 0.0, dict[Channel, str]()
        async with aclosing(self._exchange(request)) as parts:
            async for part in parts:
                if isinstance(part, Request):
                    yield part
                    sent = time.perf_counter()
                elif isinstance(part, ModelResponse):
                    answer = part
                elif text := _whole_characters(part, halves):
                    first = first or time.perf_counter() - sent
                    yield Delta(text, part.channel)
        if answer is None:
            raise RetryableError("models.cut", url=self.endpoint.display_url)
        seconds = time.perf_counter() - sent
        yield ModelEnd(answer.finish, seconds, first, answer.usage, await self._prices.cost(answer.usage, answer.cost))
        thinking, reply = well_formed(answer.thinking), well_formed(answer.reply)
        yield Parsed(thinking, reply, answer.calls, author=self.endpoint.author, echo=fix_surrogates(answer.echo))

    def watchdog(self, sampling: Sampling) -> Watchdog:
        """For one answer, which can be no longer than the window unless the user has asked for more."""
        asked = sampling.max_new_tokens or self.endpoint.entry.max_output_tokens or 0
        return Watchdog(self.endpoint.display_url, _timeout_of(self.endpoint), max(self.window, asked))

    async def cost_of(self, usage: Usage) -> float | None:
        return await self._prices.cost(usage, None)

    async def close(self) -> None:
        if self._wire:  # a client that has not been used holds nothing
            await self._wire.close()

    async def _exchange(self, request: ModelRequest) -> AsyncGenerator[Request | Delta | ModelResponse]:
        if not self._wire:
            wire = await asyncio.to_thread(self._sdk_wire)
            self._wire = self._wire or wire  # another request may have got there meanwhile
        url = self.endpoint.display_url
        try:
            async with aclosing(self._wire.exchange(request, self.watchdog(request.sampling))) as parts:
                async for part in parts:
                    yield part
        except ProviderError as refusal:
            raise classify_error(refusal, url, self._secrets) from refusal
        except httpx2.RequestError as error:
            raise classify_network_error(error, url, self._secrets, has_answered=self._has_answered) from error

    def _sdk_wire(self) -> ProtocolClient:
        """Takes a second or two, nearly all of it imports."""
        connect = load(f"glasshound.models.hosted.sdk.{self.endpoint.protocol}:connect", "providers")
        wire: ProtocolClient = connect(self.endpoint, self._client)
        return wire

    async def _note_answer(self, response: httpx2.Response) -> None:
        self._has_answered = True


def _whole_characters(delta: Delta, halves: dict[Channel, str]) -> str:
    """Holds back the first half of a surrogate pair until the second comes."""
    text = halves.pop(delta.channel, "") + delta.text
    if "\ud800" <= text[-1:] <= "\udbff":
        text, halves[delta.channel] = text[:-1], text[-1]
    return well_formed(text)


def _timeout_of(endpoint: Endpoint) -> float:
    return endpoint.entry.custom_endpoint.timeout or endpoint.entry.timeout


def client_for(endpoint: Endpoint) -> httpx2.AsyncClient:
    seconds = _timeout_of(endpoint)
    timeout = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
    trust = _trust_for(endpoint)
    try:
        return httpx2.AsyncClient(verify=trust, timeout=timeout)
    except (ValueError, ImportError, httpx2.InvalidURL) as error:  # its text may hold the proxy's password
        raise GlasshoundError("models.bad_proxy") from error


def _trust_for(endpoint: Endpoint) -> ssl.SSLContext:
    if endpoint.url.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, so spared the loading of certificates
    own = endpoint.entry.custom_endpoint.ca_certs_path
    try:
        if not own:
            return httpx2.create_ssl_context()
        path = expand_user(own)
        return ssl.create_default_context(capath=path) if path.is_dir() else ssl.create_default_context(cafile=path)
    except OSError as error:
        setting, named = ("ca_certs_path", own) if own else ("SSL_CERT_FILE", os.environ.get("SSL_CERT_FILE"))
        raise GlasshoundError("models.bad_ca", setting=setting, path=named, cause=error.strerror) from error
