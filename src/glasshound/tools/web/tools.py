"""fetch_url, search_wikipedia and read_wikipedia."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from glasshound.core.lazy import load
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext

Edition = Literal["en", "zh"]
Start = Annotated[int, Meta(ge=0)]
Words = Annotated[str, Meta(min_length=1, max_length=300)]  # the longest search that Wikipedia takes


def _from(module: str, name: str) -> Any:
    return load(f"glasshound.tools.web.{module}:{name}")


async def fetch_url(ctx: ToolContext, url: str, start: Start = 0) -> Observation:
    """Read a web page as Markdown."""
    observation: Observation = await _from("fetch", "read")(ctx, url, start)
    return observation


async def search_wikipedia(ctx: ToolContext, query: Words, lang: Edition = "en") -> str:
    """Find Wikipedia articles: their titles and first words."""
    return str(await _from("wikipedia", "search")(ctx, query, lang))


async def read_wikipedia(ctx: ToolContext, title: Words, lang: Edition = "en", start: Start = 0) -> str:
    """Read the Wikipedia article with this title."""
    return str(await _from("wikipedia", "read")(ctx, title, lang, start))


def _page_address(ctx: ToolContext, url: str, start: int) -> str:
    """As it will be sent, so that the gate judges the very host that is reached."""
    return str(_from("download", "checked")(url))


def _wikipedia_address(ctx: ToolContext, lang: Edition, **_: object) -> str:
    return str(_from("wikipedia", "address")(ctx, lang))


TOOLS = (
    Tool(fetch_url, "network", "url", approval_subject=_page_address),
    Tool(search_wikipedia, "network", approval_subject=_wikipedia_address),
    Tool(read_wikipedia, "network", approval_subject=_wikipedia_address),
)
