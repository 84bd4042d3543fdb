"""Wikipedia's Action API, following its etiquette: a named client, one request at a time, backing off when told."""

import asyncio
import math
import time
from collections import defaultdict
from email.utils import mktime_tz, parsedate_tz
from weakref import WeakKeyDictionary

import httpx2
import msgspec
from msgspec import Struct, field

from glasshound.core.errors import GlasshoundError
from glasshound.tools.context import ToolContext
from glasshound.tools.output import clean_text
from glasshound.tools.web.download import Download, download, parse_url
from glasshound.tools.web.fetch import paginate

HITS = 5
ARTICLE_CHARACTERS = 6000
ATTEMPTS = 3
DEFAULT_WAIT, MAX_WAIT = 5, 20  # seconds
_VARIANT = "zh-tw"
_COMMON = {
    "action": "query",
    "format": "json",
    "formatversion": "2",
    "maxlag": "5",
    "redirects": "1",
    "prop": "extracts|info|pageprops",
    "explaintext": "1",
    "inprop": "url|varianttitles",
    "ppprop": "disambiguation",
}

# Process-wide, since sub-agents and web UI sessions make requests concurrently.
_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()
_not_before: defaultdict[str, float] = defaultdict(float)  # by the setting's address, on the monotonic clock


class Page(Struct):
    title: str = ""
    index: int = 0  # its rank in a search
    extract: str | None = None  # absent for a title that is missing, invalid or special
    fullurl: str = ""
    varianttitles: dict[str, str] = {}
    pageprops: dict[str, object] = {}

    @property
    def name(self) -> str:
        """A Chinese title is stored in whichever script its author used."""
        return self.varianttitles.get(_VARIANT, self.title)


class Query(Struct):
    pages: list[Page] = []
    redirects: list[dict[str, object]] = []


class Failure(Struct):
    code: str
    info: str = ""


class ApiResponse(Struct):
    query: Query = field(default_factory=Query)  # absent where a search finds nothing
    error: Failure | None = None


def api_url(ctx: ToolContext, lang: str) -> httpx2.URL:
    try:
        return parse_url(ctx.settings.wikipedia_url.replace("{lang}", lang))
    except GlasshoundError as error:
        raise GlasshoundError(error.code, where="wikipedia_url", **error.data) from error


async def search(ctx: ToolContext, query: str, lang: str) -> str:
    # `generator=search` gives extracts, whereas the snippets of `list=search` come in mixed scripts.
    params = {"generator": "search", "gsrsearch": query, "gsrlimit": str(HITS), "exintro": "1", "exchars": "200"}
    pages = sorted((await _query(ctx, lang, params)).pages, key=lambda page: page.index)
    lines = [f"- {page.name}: {' '.join((page.extract or '').split())[:300]}" for page in pages[:HITS]]
    return clean_text(ctx.secrets, "\n".join(lines)) or ctx.translate("lookup.no_hits", query=query)


async def read(ctx: ToolContext, title: str, lang: str, start: int) -> str:
    several = "|" in title or "\x1f" in title  # either would make a list of titles
    found = Query() if several else await _query(ctx, lang, {"titles": title.strip(), "converttitles": "1"})
    if not found.pages or (page := found.pages[0]).extract is None:
        raise GlasshoundError("lookup.no_article", title=title)
    notes = [ctx.translate("lookup.redirected", title=title)] if found.redirects else []
    notes += [ctx.translate("lookup.ambiguous")] if "disambiguation" in page.pageprops else []
    heading = clean_text(ctx.secrets, "\n".join([page.name, page.fullurl, *notes]))
    return f"{heading}\n\n{paginate(ctx, page.extract, start, ARTICLE_CHARACTERS)}"


async def _query(ctx: ToolContext, lang: str, params: dict[str, str]) -> Query:
    url = api_url(ctx, lang).copy_merge_params({**_COMMON, **params, **({"variant": _VARIANT} if lang == "zh" else {})})
    site = ctx.settings.wikipedia_url
    async with _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        for attempt in range(ATTEMPTS):
            if (wait := _not_before[site] - time.monotonic()) > MAX_WAIT:
                break
            await asyncio.sleep(wait)
            result = await download(ctx, url, "application/json")
            if (reply := _parse(result)) is not None:
                return reply
            _not_before[site] = time.monotonic() + _retry_after(result.response, DEFAULT_WAIT * 2**attempt)
    raise GlasshoundError("lookup.busy", seconds=max(math.ceil(_not_before[site] - time.monotonic()), 1))


def _parse(result: Download) -> Query | None:
    """Return None if the server asks for a pause. It reports lag, like most errors, with status 200."""
    response = result.response
    place = str(response.url.copy_with(query=None))
    if response.status_code in (429, 503):
        return None
    if not response.is_success:
        raise GlasshoundError("lookup.status", url=place, status=response.status_code)
    try:
        reply = msgspec.json.decode(result.body or b"", type=ApiResponse)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GlasshoundError("lookup.not_the_api", url=place) from error
    if reply.error and reply.error.code not in ("maxlag", "ratelimited"):
        raise GlasshoundError("lookup.api_error", cause=f"{reply.error.info} ({reply.error.code})"[:500])
    return None if reply.error else reply.query


def _retry_after(response: httpx2.Response, default: float) -> float:
    header = response.headers.get("retry-after", "").strip()
    try:
        return mktime_tz(date) - time.time() if (date := parsedate_tz(header)) else float(int(header))
    except (ValueError, OverflowError):
        return default
