"""An HTTP GET that is bounded in size, time and redirects, for the web tools and for installing skills."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from importlib.metadata import version

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.tools.context import ToolContext

MAX_BYTES = 5_000_000  # as sent, and again once decompressed
MAX_SECONDS = 30.0
MAX_REDIRECTS = 10
MAX_URL = 8000
# Wikimedia asks for the client and the library. It also asks for a contact, but the project has no address to give.
USER_AGENT = f"Glasshound/{version('glasshound')} (coding agent) httpx2/{httpx2.__version__}"
_NEVER_TEXT = ("image/", "audio/", "video/", "font/", "application/zip", "application/gzip")


@dataclass(frozen=True)
class Download:
    response: httpx2.Response  # closed
    body: bytes | None  # None if it was not wanted
    cut: bool = False


def parse_url(typed: str) -> httpx2.URL:
    try:
        url = httpx2.URL(typed.strip())
        usable = url.scheme in ("http", "https") and url.host and "%" not in url.host and 0 <= (url.port or 0) < 65536
    except (httpx2.InvalidURL, ValueError):
        usable = False
    if not usable or len(typed) > MAX_URL:
        raise GlasshoundError("lookup.bad_url", url=typed[:200], limit=MAX_URL)
    if url.userinfo:  # it could pass for the host in an approval prompt
        raise GlasshoundError("lookup.login_in_url")
    return url


def media_type(response: httpx2.Response) -> str:
    return response.headers.get("content-type", "").partition(";")[0].strip().lower()


async def bounded_get(
    client: httpx2.AsyncClient,
    url: httpx2.URL | str,
    *,
    max_bytes: int,
    seconds: float,
    max_redirects: int,
    check_redirect: Callable[[httpx2.URL, httpx2.URL], Awaitable[None]],
    wants_body: Callable[[httpx2.Response], bool],
) -> Download:
    """Return the body as sent, not decompressed. Raises TimeoutError and httpx2's errors.

    `check_redirect(source, target)` refuses a redirect by raising; its time is not counted. Redirects are followed
    here because the client would read each one's body, however long.
    """
    request, source = client.build_request("GET", url), None
    for _ in range(max_redirects + 1):
        if source:
            await check_redirect(source, request.url)
        began = time.monotonic()
        async with asyncio.timeout(seconds), aclosing(await client.send(request, stream=True)) as response:
            if not response.next_request:
                if not wants_body(response):
                    return Download(response, None)
                body = bytearray()
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > max_bytes:
                        break
                return Download(response, bytes(body), cut=len(body) > max_bytes)
        source, request, seconds = request.url, response.next_request, seconds - (time.monotonic() - began)
    raise httpx2.TooManyRedirects("Too many redirects", request=request)


async def download(ctx: ToolContext, url: httpx2.URL, accept: str) -> Download:
    """Download text for a tool. `url` is already approved; a redirect to another origin needs its own approval."""
    approved = {(url.scheme, url.netloc)}

    async def authorize(source: httpx2.URL, target: httpx2.URL) -> None:
        nonlocal url
        url = parse_url(str(target))
        if (url.scheme, url.netloc) not in approved:
            assert ctx.host
            await ctx.host.authorize_url(str(url))
            approved.add((url.scheme, url.netloc))

    try:
        async with await asyncio.to_thread(_client, accept) as client:
            result = await bounded_get(
                client,
                url,
                max_bytes=MAX_BYTES,
                seconds=MAX_SECONDS,
                max_redirects=MAX_REDIRECTS,
                check_redirect=authorize,
                wants_body=_may_be_text,
            )
        return await asyncio.to_thread(_decompress, result)
    except TimeoutError:
        raise GlasshoundError("lookup.too_slow", url=str(url), seconds=MAX_SECONDS) from None
    except httpx2.TooManyRedirects as error:
        raise GlasshoundError("lookup.redirect_loop", limit=MAX_REDIRECTS, url=str(error.request.url)) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError) as error:
        raise GlasshoundError("lookup.unreachable", url=str(url), cause=str(error) or type(error).__name__) from error


def _client(accept: str) -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(timeout=None, headers={"User-Agent": USER_AGENT, "Accept": accept})
    except (ValueError, ImportError, httpx2.InvalidURL) as error:  # its text may hold the proxy's password
        raise GlasshoundError("models.bad_proxy") from error


def _may_be_text(response: httpx2.Response) -> bool:
    return not (kind := media_type(response)).startswith(_NEVER_TEXT) or kind.endswith("+xml")


def _decompress(raw: Download) -> Download:
    if raw.body is None:
        return raw
    body, stream = bytearray(), httpx2.ByteStream(raw.body)
    try:
        for piece in httpx2.Response(200, headers=raw.response.headers, stream=stream).iter_bytes():
            body += piece
            if len(body) > MAX_BYTES:
                break
    except httpx2.DecodingError:
        if not raw.cut:
            raise
    return Download(raw.response, bytes(body[:MAX_BYTES]), raw.cut or len(body) > MAX_BYTES)
