"""The transport for a server at a URL: SSE or streamable HTTP, with headers or OAuth."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from glasshound.core.files import home
from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.link import MAX_MESSAGE_BYTES, SIGN_IN_SECONDS, Link

GREETING_SECONDS = 2


@asynccontextmanager
async def remote(link: Link) -> AsyncIterator[Any]:
    """Code Puppy takes a bare URL for SSE and most other programs for streamable HTTP, so SSE falls back."""
    url = link.entry.url
    async with AsyncExitStack() as stack:
        if link.entry.type == "sse" and await _speaks_sse(link):
            transport = sse_client(
                url, httpx_client_factory=lambda *_, **__: _client(link, sse=True), max_sse_event_size=MAX_MESSAGE_BYTES
            )
        else:
            client = await stack.enter_async_context(_client(link, sse=False))
            transport = streamable_http_client(
                url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            )
        yield await stack.enter_async_context(transport)


async def _speaks_sse(link: Link) -> bool:
    """An SSE server names its endpoint at once, and a streamable one refuses the GET. Failing both, the URL decides."""
    url, accept = link.entry.url, {"Accept": "text/event-stream"}
    timeout = httpx2.Timeout(link.entry.timeout, read=GREETING_SECONDS)
    with suppress(TimeoutError, httpx2.ReadTimeout):
        async with (
            _client(link, sse=False) as client,
            client.stream("GET", url, headers=accept, timeout=timeout) as reply,
        ):
            if reply.is_client_error:
                return False
            async with asyncio.timeout(GREETING_SECONDS):
                async for line in reply.aiter_lines():
                    if line.startswith("event:"):
                        return line.removeprefix("event:").strip() == "endpoint"
    return "sse" in httpx2.URL(url).path.split("/")


def _client(link: Link, sse: bool) -> httpx2.AsyncClient:
    async def on_response(response: httpx2.Response) -> None:
        if response.request.method != "POST" or link.lost.is_set():
            return
        link.cause = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
        # Over SSE the SDK only logs a refused message, and its sender would wait for the answer in vain.
        if sse and response.is_error and not (link.entry.auth and response.status_code in (401, 403)):
            link.lose(link.cause)

    return httpx2.AsyncClient(
        headers={name: str(value) for name, value in link.entry.headers.items()},
        auth=_oauth(link) if link.entry.auth else None,
        timeout=httpx2.Timeout(link.entry.timeout, read=None),
        event_hooks={"response": [on_response]},
    )


def _oauth(link: Link) -> UserAuth:
    async def sign_in(auth: UserAuth, challenge: Challenge | None) -> None:
        if link.open_url is None:
            raise AuthorizationRequiredError
        await authorize_in_browser(auth, challenge, open_url=link.open_url, timeout=SIGN_IN_SECONDS)

    app = OAuthApp("Glasshound", store=_MaskingStore(link.secrets), authorization_handler=sign_in)
    return app.auth(link.entry.url, user_id="local")


class _MaskingStore(FileOAuthStore):
    """Registers each token as a secret before it is used."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__(home() / "mcp", encryption_key=None)
        self._secrets = secrets

    async def get(self, key: StoreKey) -> str | None:
        return self._masked(key, await super().get(key))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        return await super().compare_and_set(key, expected, self._masked(key, value), ttl)

    def _masked(self, key: StoreKey, value: str | None) -> str | None:
        if key.kind == "tokens" and value and (tokens := StoredTokens.model_validate_json(value).tokens):
            self._secrets.add(filter(None, (tokens.access_token, tokens.refresh_token)))
        return value
