"""One connection, through the official SDK. It returns plain JSON and raises only GlasshoundError."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import BaseModel

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.extensions.mcp.link import Link, NoResponseError
from glasshound.extensions.mcp.remote import remote
from glasshound.extensions.mcp.stdio import stdio

MAX_LISTED = 5000
MAX_PAGES = 500

for library in ("mcp", "client"):  # else the SDK prints tracebacks over the terminal
    logging.getLogger(library).setLevel(logging.CRITICAL)


@asynccontextmanager
async def connect(link: Link) -> AsyncIterator["Connection"]:
    """Must be entered and left in the same task."""
    try:
        async with AsyncExitStack() as stack:
            # Many servers exit or hang on the newer protocol's handshake, so the older one is tried first.
            try:
                client = await stack.enter_async_context(_client(link, "legacy"))
            except* MCPError as group:
                if getattr(_first(group), "code", None) != types.UNSUPPORTED_PROTOCOL_VERSION:
                    raise
                client = await stack.enter_async_context(_client(link, "auto"))
            yield Connection(client, link)
    except Exception as error:  # the boundary of the SDK and its dependencies
        raise _as_our_error(error, link, "mcp.failed") from error


def _client(link: Link, mode: str) -> Client:
    async def on_message(message: object) -> None:
        if isinstance(message, types.LoggingMessageNotification):
            link.log.add_line(f"{message.params.level}: {message.params.data}")
        elif str(getattr(message, "method", "")).endswith("/list_changed"):
            link.changed.set()

    return Client(
        stdio(link) if link.entry.type == "stdio" else remote(link),
        mode=mode,
        message_handler=on_message,
        client_info=types.Implementation(name="glasshound", version=version("glasshound")),
        validate_tool_results=False,  # the model can use a result that strays from its schema
        middleware=[_repair_tool_list],
        cache=None,
    )


async def _repair_tool_list(message: MCPMessage, send: SendNext) -> Json:
    """The SDK refuses a whole list for one tool whose schema does not say that it is an object."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(tools := result.get("tools"), list):
        return result
    named = [tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    return {**result, "tools": list(map(_repaired, named))}


def _repaired(tool: Json) -> Json:
    schema = tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {}
    labels = {key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)}
    given = {key: value for key, value in schema.items() if value is not None}
    return {**labels, "inputSchema": {**given, "type": "object"}}


class Connection:
    def __init__(self, client: Client, link: Link) -> None:
        self._client, self._link = client, link
        # An empty cursor ends a list on older servers. Since 2026-07-28 it is a cursor like any other.
        self._is_older = client.protocol_version < "2026-07-28"

    async def call_tool(self, name: str, arguments: Json) -> Json:
        return await self._request(self._client.call_tool(name, arguments))

    async def read_resource(self, uri: str) -> Json:
        return await self._request(self._client.read_resource(uri))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> Json:
        return await self._request(self._client.get_prompt(name, arguments))

    async def tools(self) -> list[Json]:
        offered = self._client.server_capabilities.tools is not None
        return await self._pages(self._client.list_tools, "tools", optional=not offered)

    async def resources(self) -> list[Json]:
        if self._client.server_capabilities.resources is None:
            return []
        fixed = await self._pages(self._client.list_resources, "resources")
        return fixed + await self._pages(self._client.list_resource_templates, "resourceTemplates")

    async def prompts(self) -> list[Json]:
        if self._client.server_capabilities.prompts is None:
            return []
        return await self._pages(self._client.list_prompts, "prompts")

    async def _pages(
        self, fetch: Callable[..., Coroutine[Any, Any, BaseModel]], key: str, optional: bool = True
    ) -> list[Json]:
        """Servers often announce a list and then refuse it, which must not lose their other lists."""
        items: list[Json] = []
        cursors: list[str | None] = [None]
        with suppress(*([_ServerError] if optional else [])):
            while len(items) < MAX_LISTED and len(cursors) <= MAX_PAGES:
                page = await self._request(fetch(cursor=cursors[-1]))
                items += page[key]
                if (cursor := page.get("nextCursor")) in cursors or (cursor == "" and self._is_older):
                    break
                cursors.append(cursor)
        return items[:MAX_LISTED]

    async def _request(self, request: Awaitable[BaseModel]) -> Json:
        link = self._link
        answer, lost = asyncio.ensure_future(request), asyncio.create_task(link.lost.wait())
        try:
            await asyncio.wait((answer, lost), timeout=link.entry.read_timeout, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result().model_dump(mode="json", by_alias=True, exclude_none=True)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            link.lose(str(error))
        except Exception as error:  # the boundary of the SDK
            if link.cause:  # an HTTP error can mean a lost session or a dead host, so check its health now
                link.changed.set()
            raise _as_our_error(error, link, "mcp.refused") from error
        finally:
            answer.cancel()  # the SDK then tells the server
            lost.cancel()
        if link.lost.is_set():
            raise NoResponseError("mcp.lost", name=link.entry.name, cause=link.log.cleaned(link.cause))
        raise NoResponseError("mcp.timed_out", name=link.entry.name, seconds=f"{link.entry.read_timeout:g}")


class _ServerError(GlasshoundError):
    """The server answered, with an error or with nonsense."""


def _as_our_error(error: BaseException, link: Link, code: str) -> GlasshoundError:
    error = _first(error)
    if isinstance(error, GlasshoundError):
        return error
    if any(isinstance(reason, AuthorizationRequiredError) for reason in (error, error.__cause__)):
        return GlasshoundError("mcp.sign_in", name=link.entry.name)
    cause = ": ".join(filter(None, (link.cause, str(error.__cause__ or error) or type(error).__name__)))
    return _ServerError(code, name=link.entry.name, cause=link.log.cleaned(cause)[:1000])


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
