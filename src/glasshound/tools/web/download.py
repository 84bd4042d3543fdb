"""One GET, bounded in size and time, that reaches no origin which the gate has not seen."""

import asyncio
import time
from dataclasses import dataclass
from importlib.metadata import version

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext

MAX_BYTES = 5_000_000  # as sent, and again once unpacked
MAX_SECONDS = 30.0
MAX_REDIRECTS = 10
MAX_URL = 8000
# Wikimedia asks for the client, a way to reach its makers, and the library.
USER_AGENT = f"Glasshound/{version('glasshound')} ({Settings().issue_tracker}) httpx2/{httpx2.__version__}"
_NEVER_TEXT = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip", "application/gzip")


@dataclass(frozen=True)
class Download:
    response: httpx2.Response  # closed
    body: bytes | None  # None where the type says that it is no text
    cut: bool = False


def parse_url(typed: str) -> httpx2.URL:
    try:
        url = httpx2.URL(typed.strip())
        usable = url.scheme in ("http", "https") and url.host and "%" not in url.host and 0 <= (url.port or 0) < 65536
    except (httpx2.InvalidURL, ValueError):
        usable = False
    if not usable or len(typed) > MAX_URL:
        raise GlasshoundError("lookup.bad_url", url=typed[:200], limit=MAX_URL)
    if url.userinfo:  # it could pass for the host in an approval
        raise GlasshoundError("lookup.login_in_url")
    return url


def media_type(response: httpx2.Response) -> str:
    return response.headers.get("content-type", "").partition(";")[0].strip().lower()


async def download(ctx: ToolContext, url: httpx2.URL, accept: str) -> Download:
    """The first address has passed the gate already. The time that the user takes over a redirect is not counted."""
    admitted, seconds_left = {_origin(url)}, MAX_SECONDS
    async with await asyncio.to_thread(_client, accept) as client:
        for _ in range(MAX_REDIRECTS + 1):
            if _origin(url) not in admitted:
                assert ctx.host
                await ctx.host.authorize_url(str(url))
                admitted.add(_origin(url))
            began = time.monotonic()
            if isinstance(answer := await _get(client, url, seconds_left), Download):
                return answer
            url, seconds_left = parse_url(answer), seconds_left - (time.monotonic() - began)
    raise GlasshoundError("lookup.redirect_loop", limit=MAX_REDIRECTS, url=str(url))


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _client(accept: str) -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(timeout=None, headers={"User-Agent": USER_AGENT, "Accept": accept})
    except (ValueError, ImportError, httpx2.InvalidURL) as error:  # its text may hold the proxy's password
        raise GlasshoundError("models.bad_proxy") from error


async def _get(client: httpx2.AsyncClient, url: httpx2.URL, seconds: float) -> Download | str:
    """The answer, or the address that it redirects to."""
    try:
        async with asyncio.timeout(seconds), client.stream("GET", url) as response:
            if response.next_request:
                return str(response.next_request.url)
            if (kind := media_type(response)).startswith(_NEVER_TEXT) and not kind.endswith("+xml"):
                return Download(response, None)
            sent = bytearray()
            async for chunk in response.aiter_raw():
                sent += chunk
                if len(sent) > MAX_BYTES:
                    break
        return await asyncio.to_thread(_unpacked, response, bytes(sent))
    except TimeoutError:
        raise GlasshoundError("lookup.too_slow", url=str(url), seconds=MAX_SECONDS) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError) as error:
        raise GlasshoundError("lookup.unreachable", url=str(url), cause=str(error) or type(error).__name__) from error


def _unpacked(response: httpx2.Response, sent: bytes) -> Download:
    body, cut = bytearray(), len(sent) > MAX_BYTES
    try:
        for piece in httpx2.Response(200, headers=response.headers, stream=httpx2.ByteStream(sent)).iter_bytes():
            body += piece
            if len(body) > MAX_BYTES:
                break
    except httpx2.DecodingError:
        if not cut:
            raise
    return Download(response, bytes(body[:MAX_BYTES]), cut or len(body) > MAX_BYTES)
