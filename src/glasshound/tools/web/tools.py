"""The web tools. Each imports its implementation when it is first used, to keep the HTTP client out of start-up."""

from typing import Annotated, Literal

from msgspec import Meta

from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext

Edition = Literal["en", "zh"]
Offset = Annotated[int, Meta(ge=0)]
SearchText = Annotated[str, Meta(min_length=1, max_length=300)]  # the longest search that Wikipedia accepts


def _page_url(ctx: ToolContext, url: str, start: int) -> str:
    """Return the URL as it will be sent, so that approval is for the host that is really reached."""
    from glasshound.tools.web.download import parse_url

    return str(parse_url(url))


def _wikipedia_url(ctx: ToolContext, lang: Edition, **_: object) -> str:
    from glasshound.tools.web import wikipedia

    return str(wikipedia.api_url(ctx, lang))


@tool("network", "url", approval_subject=_page_url)
async def fetch_url(ctx: ToolContext, url: str, start: Offset = 0) -> Observation:
    """Read a web page as Markdown, or a PDF as text."""
    from glasshound.tools.web import fetch

    return await fetch.read(ctx, url, start)


@tool("network", approval_subject=_wikipedia_url)
async def search_wikipedia(ctx: ToolContext, query: SearchText, lang: Edition = "en") -> str:
    """Find Wikipedia articles: their titles and first words."""
    from glasshound.tools.web import wikipedia

    return await wikipedia.search(ctx, query, lang)


@tool("network", approval_subject=_wikipedia_url)
async def read_wikipedia(ctx: ToolContext, title: SearchText, lang: Edition = "en", start: Offset = 0) -> str:
    """Read the Wikipedia article with this title."""
    from glasshound.tools.web import wikipedia

    return await wikipedia.read(ctx, title, lang, start)
