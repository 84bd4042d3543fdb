"""One connection, through the official SDK. It returns plain JSON and raises only GlasshoundError."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from typing import Any

from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError, UrlElicitationRequiredError
from pydantic import BaseModel

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.extensions.mcp.link import Elicit, Link, NoResponseError
from glasshound.extensions.mcp.remote import remote, sign_in_error
from glasshound.extensions.mcp.stdio import stdio

MAX_LISTED = 5000
MAX_PAGES = 500

for library in ("mcp", "client"):  # else the SDK prints tracebacks over the terminal
    logging.getLogger(library).setLevel(logging.CRITICAL)


@asynccontextmanager
async def connect(link: Link) -> AsyncIterator["Connection"]:
    """Must be entered and left in the same task."""
    questions = _Questions()
    try:
        async with AsyncExitStack() as stack:
            # Many servers exit or hang on the newer protocol's handshake, so the older one is tried first.
            try:
                client = await stack.enter_async_context(_client(link, questions, "legacy"))
            except* MCPError as group:
                if getattr(_first(group), "code", None) != types.UNSUPPORTED_PROTOCOL_VERSION:
                    raise
                client = await stack.enter_async_context(_client(link, questions, "auto"))
            yield Connection(client, link, questions)
    except Exception as error:  # the boundary of the SDK and its dependencies
        raise _as_our_error(error, link, "mcp.failed") from error


class _Questions:
    """A server's requests for input. One does not name its call, so it goes to the latest call that can ask."""

    def __init__(self) -> None:
        self.calls: list[tuple[Elicit, list[asyncio.Task[Json]]]] = []
        self._open, self._closed_at = 0, 0.0

    def quiet_since(self) -> float:
        return time.monotonic() if self._open else self._closed_at

    async def __call__(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if not self.calls:
            return types.ElicitResult(action="decline")
        elicit, asked = self.calls[-1]
        asked.append(task := asyncio.create_task(elicit(_plain(params))))
        self._open += 1
        try:
            await asyncio.wait([task])
        finally:
            self._open, self._closed_at = self._open - 1, time.monotonic()
            task.cancel()  # in case the server has withdrawn its request
        failed = task.cancelled() or task.exception()
        return types.ElicitResult(action="cancel") if failed else types.ElicitResult(**task.result())

    @contextmanager
    def during_call(self, elicit: Elicit | None) -> Iterator[None]:
        """A question ends with its call. If asking failed, as it does after `approval_timeout`, the call fails."""
        asked: list[asyncio.Task[Json]] = []
        if elicit:
            self.calls.append((elicit, asked))
        try:
            yield
        finally:
            self.calls = [call for call in self.calls if call[1] is not asked]
            for task in asked:
                if not task.cancel() and not task.cancelled():
                    task.result()


def _plain(message: BaseModel) -> Json:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)


def _client(link: Link, questions: _Questions, mode: str) -> Client:
    async def on_message(message: object) -> None:
        if isinstance(message, types.LoggingMessageNotification):
            link.log.add_line(f"{message.params.level}: {message.params.data}")
        elif str(getattr(message, "method", "")).endswith("/list_changed"):
            link.changed.set()

    return Client(
        stdio(link) if link.entry.type == "stdio" else remote(link),
        mode=mode,
        message_handler=on_message,
        elicitation_callback=questions,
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
    def __init__(self, client: Client, link: Link, questions: _Questions, elicit: Elicit | None = None) -> None:
        self._client, self._link, self._questions, self._elicit = client, link, questions, elicit
        # An empty cursor ends a list on older servers. Since 2026-07-28 it is a cursor like any other.
        self._is_older = client.protocol_version < "2026-07-28"

    def asking(self, elicit: Elicit) -> "Connection":
        """Return this connection for one call, during which the server can ask the user for input."""
        return Connection(self._client, self._link, self._questions, elicit)

    async def call_tool(self, name: str, arguments: Json) -> Json:
        """A server may refuse a call until the user has visited a page. Only then is a call sent again."""
        try:
            return await self._request(self._client.call_tool(name, arguments))
        except _ServerError as error:
            if not (self._elicit and (pages := _pages_to_visit(error))):
                raise
            for page in pages:
                if (await self._elicit(page))["action"] != "accept":
                    raise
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
        with self._questions.during_call(self._elicit):
            return await self._answer_to(request)

    async def _answer_to(self, request: Awaitable[BaseModel]) -> Json:
        """The time that the user takes over a question does not count against the server."""
        link, began = self._link, time.monotonic()
        answer, lost = asyncio.ensure_future(request), asyncio.create_task(link.lost.wait())
        try:
            while not (answer.done() or lost.done()):
                left = max(began, self._questions.quiet_since()) + link.entry.read_timeout - time.monotonic()
                if left <= 0:
                    break
                await asyncio.wait((answer, lost), timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return _plain(answer.result())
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


def _pages_to_visit(error: _ServerError) -> list[Json]:
    with suppress(ValueError, TypeError, AttributeError):  # another error, or one whose data is malformed
        if isinstance(cause := error.__cause__, MCPError):
            return list(map(_plain, UrlElicitationRequiredError.from_error(cause.error).elicitations))
    return []


def _as_our_error(error: BaseException, link: Link, code: str) -> GlasshoundError:
    error = _first(error)
    if isinstance(error, GlasshoundError):
        return error
    if refusal := sign_in_error(error, link):
        return refusal
    cause = ": ".join(filter(None, (link.cause, str(error.__cause__ or error) or type(error).__name__)))
    return _ServerError(code, name=link.entry.name, cause=link.log.cleaned(cause)[:1000])


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
