"""The transport for a server at a URL: SSE or streamable HTTP, with headers or OAuth."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.config import ServerConfig
from glasshound.extensions.mcp.link import MAX_MESSAGE_BYTES, SIGN_IN_SECONDS, Link, OpenUrl

GREETING_SECONDS = 2


@asynccontextmanager
async def remote(link: Link) -> AsyncIterator[Any]:
    """Code Puppy takes a bare URL for SSE and most other programs for streamable HTTP, so SSE falls back."""
    url, auth = link.entry.url, await _oauth(link) if _may_sign_in(link.entry) else None
    async with AsyncExitStack() as stack:
        if link.entry.type == "sse" and await _speaks_sse(link, auth):
            transport = sse_client(
                url,
                httpx_client_factory=lambda *_, **__: _client(link, auth, sse=True),
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
        else:
            client = await stack.enter_async_context(_client(link, auth, sse=False))
            transport = streamable_http_client(
                url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            )
        yield await stack.enter_async_context(transport)


async def _speaks_sse(link: Link, auth: UserAuth | None) -> bool:
    """An SSE server names its endpoint at once, and a streamable one refuses the GET. Failing both, the URL decides."""
    url, accept = link.entry.url, {"Accept": "text/event-stream"}
    timeout = httpx2.Timeout(link.entry.timeout, read=GREETING_SECONDS)
    with suppress(TimeoutError, httpx2.ReadTimeout):
        async with (
            _client(link, auth, sse=False) as client,
            client.stream("GET", url, headers=accept, timeout=timeout) as reply,
        ):
            if reply.is_client_error:
                return False
            async with asyncio.timeout(GREETING_SECONDS):
                async for line in reply.aiter_lines():
                    if line.startswith("event:"):
                        return line.removeprefix("event:").strip() == "endpoint"
    return "sse" in httpx2.URL(url).path.split("/")


def _client(link: Link, auth: UserAuth | None, sse: bool) -> httpx2.AsyncClient:
    async def on_response(response: httpx2.Response) -> None:
        if response.request.method != "POST" or link.lost.is_set():
            return
        link.cause = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
        # Over SSE the SDK only logs a refused message, and its sender would wait for the answer in vain.
        if sse and response.is_error and not (auth and response.status_code in (401, 403)):
            link.lose(link.cause)

    return httpx2.AsyncClient(
        headers={name: str(value) for name, value in link.entry.headers.items()},
        auth=auth,
        timeout=httpx2.Timeout(link.entry.timeout, read=None),
        event_hooks={"response": [on_response]},
    )


def sign_in_error(error: BaseException, link: Link) -> GlasshoundError | None:
    """Word an error of the SDK's OAuth client, which another error may wrap."""
    name, reasons = link.entry.name, (error, error.__cause__)
    if any(isinstance(reason, PreRegistrationRequiredError) for reason in reasons):
        return GlasshoundError("mcp.needs_client_id", name=name, path=link.entry.file)
    if any(isinstance(reason, AuthorizationRequiredError) for reason in reasons):
        return GlasshoundError("mcp.sign_in", name=name)
    if reason := next((reason for reason in reasons if isinstance(reason, OAuthError)), None):
        return GlasshoundError("mcp.sign_in_failed", name=name, cause=link.log.cleaned(str(reason))[:1000])
    return None


def _may_sign_in(entry: ServerConfig) -> bool:
    """OAuth would replace the credentials that an entry gives itself."""
    url = httpx2.URL(entry.url)
    has_credentials = "authorization" in map(str.lower, entry.headers) or bool(url.userinfo)
    return url.scheme in ("http", "https") and (entry.auth == "oauth" or not (entry.auth or has_credentials))


async def _oauth(link: Link) -> UserAuth:
    """Requests go without a token until the server answers 401. Only `/mcp start` opens a browser."""

    async def authorize(auth: UserAuth, challenge: Challenge | None, open_url: OpenUrl) -> None:
        link.browser_opened = True
        await authorize_in_browser(auth, challenge, open_url=open_url, timeout=SIGN_IN_SECONDS)

    async def authorize_later(auth: UserAuth, challenge: Challenge | None, open_url: OpenUrl) -> None:
        try:
            await authorize(auth, challenge, open_url)
        except OAuthError as error:
            raise sign_in_error(error, link) or error from error
        link.sign_in = None

    async def on_challenge(auth: UserAuth, challenge: Challenge | None) -> None:
        if link.open_url is None:
            link.sign_in = partial(authorize_later, auth, challenge)
            raise AuthorizationRequiredError
        await authorize(auth, challenge, link.open_url)

    def auth_with(settings: ServerSettings) -> UserAuth:
        url, store = link.entry.url, _MaskingStore(link.secrets)
        app = OAuthApp("Glasshound", store=store, authorization_handler=on_challenge, server_settings={url: settings})
        return app.auth(url, user_id="local")

    given, client = link.entry.oauth, None
    if given.client_id:
        issuer = given.issuer or await _issuer(auth_with(ServerSettings()))
        client = RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None)
    # A client is registered with a fixed address. With a port, this is the one that Claude Code's clients have.
    usual = f"http://localhost:{given.callback_port}/callback" if client or given.callback_port else None
    redirect = given.redirect_uri or usual
    scopes = given.scopes.split() if isinstance(given.scopes, str) else given.scopes
    return auth_with(
        ServerSettings(
            client=client, scopes=scopes or None, redirect_uri=redirect, allow_fixed_redirect_uri=bool(redirect)
        )
    )


async def _issuer(auth: UserAuth) -> str:
    """After a sign-in the issuer is kept, so that the server cannot have the client's secret sent elsewhere."""
    tokens = await auth.get_tokens()
    return tokens.client.issuer if tokens and tokens.client else (await auth.discover()).authorization_server.issuer


class _MaskingStore(FileOAuthStore):
    """Registers each token as a secret before it is used."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__(home() / "mcp", encryption_key=None)
        self._secrets = secrets

    async def get(self, key: StoreKey) -> str | None:
        is_used = (home() / "mcp").exists()  # a server that is open to all needs no database
        return self._masked(key, await super().get(key)) if is_used else None

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        return await super().compare_and_set(key, expected, self._masked(key, value), ttl)

    def _masked(self, key: StoreKey, value: str | None) -> str | None:
        if key.kind == "tokens" and value and (tokens := StoredTokens.model_validate_json(value).tokens):
            self._secrets.add(filter(None, (tokens.access_token, tokens.refresh_token)))
        return value
