"""One download, bounded in size and time."""

import asyncio

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.extensions.skills.remote import MAX_SECONDS, without_login

MAX_REDIRECTS = 10


async def download(url: str, limit: int) -> bytes:
    source = without_login(url)
    try:
        # Bytes are taken as sent: a compressed answer could unpack far past the limit in one piece.
        client = await asyncio.to_thread(httpx2.AsyncClient, timeout=30, headers={"Accept-Encoding": "identity"})
        async with client, asyncio.timeout(MAX_SECONDS):
            response = await _past_redirects(client, client.build_request("GET", url), source)
            if not response.is_success:
                raise GlasshoundError("skills.cannot_fetch", source=source, cause=f"HTTP {response.status_code}")
            content = bytearray()
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > limit:
                    raise GlasshoundError("skills.download_too_big", source=source, limit=limit)
            return bytes(content)
    except (TimeoutError, httpx2.TimeoutException) as error:
        raise GlasshoundError("skills.too_slow", source=source) from error
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError) as error:
        raise GlasshoundError("skills.cannot_fetch", source=source, cause=without_login(str(error))) from error


async def _past_redirects(client: httpx2.AsyncClient, request: httpx2.Request, source: str) -> httpx2.Response:
    """The client's own following would read each redirect's body, however long."""
    for _ in range(MAX_REDIRECTS):
        response = await client.send(request, stream=True)
        if not (following := response.next_request):
            return response
        await response.aclose()
        if following.url.scheme not in ("https", request.url.scheme):
            break
        request = following
    raise GlasshoundError("skills.bad_redirect", source=source)
