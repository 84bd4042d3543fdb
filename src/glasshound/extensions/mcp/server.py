"""Run one MCP server: start it, check its health, and rest it (back off) after repeated failures."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from glasshound.core.errors import IMPORT_LOCK, GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.messages import Json
from glasshound.core.plugins.registry import Notify
from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.config import ServerConfig
from glasshound.extensions.mcp.link import SIGN_IN_SECONDS, Link, Log, NoResponseError, OpenUrl
from glasshound.extensions.mcp.variables import expand_variables, secrets_in

if TYPE_CHECKING:
    from glasshound.extensions.mcp.connection import Connection

T = TypeVar("T")
ServerState = Literal["idle", "stopped", "starting", "running", "failed", "resting"]
FAILURES_BEFORE_REST = 3


class ServerListing(NamedTuple):
    tools: Sequence[Json] = ()
    resources: Sequence[Json] = ()
    prompts: Sequence[Json] = ()


@dataclass
class _Run:
    """One connection attempt, from launch to exit."""

    link: Link
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # it has listed its tools, or failed
    connection: "Connection | None" = None
    waited_since: float | None = None
    calls: int = 0
    ended: bool = False


class McpServer:
    health_seconds: float = 60
    rest_seconds: float = 30

    def __init__(self, entry: ServerConfig, folder: Path, secrets: Secrets, warn: Notify) -> None:
        self.entry, self.folder, self._secrets, self._warn = entry, folder, secrets, warn
        self.log = Log(secrets)
        self.listing = ServerListing()
        self.failure: GlasshoundError | None = None
        self.wanted: bool | None = None  # the user's last /mcp start or stop
        self.answers: dict[str, str] = {}  # to the entry's inputs
        self._run: _Run | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._rest_until = 0.0
        self._worth_waiting = True
        # The model may read the file, whether or not the server starts.
        secrets.add((one for one in secrets_in(entry) if "$" not in one), withhold=False)

    @property
    def state(self) -> ServerState:
        if self._run and not self._run.link.lost.is_set():
            return "running" if self._run.connection else "starting"
        if self.wanted is False:
            return "stopped"
        if time.monotonic() < self._rest_until:
            return "resting"
        return "failed" if self._run else "idle"

    @property
    def can_launch(self) -> bool:
        return self.state in ("idle", "failed")

    def launch(self, open_url: OpenUrl | None = None) -> None:
        self._run = _Run(Link(self.entry, self.folder, self._secrets, self.log, open_url))
        task = asyncio.create_task(self._supervise(self._run, set(self._tasks)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def wait(self, timeout: float) -> None:
        """A server that once failed to start in time is not waited for again."""
        if not (run := self._run) or not self._worth_waiting:
            return
        if run.link.changed.is_set() and self.state == "running":
            run.settled.clear()
        if run.settled.is_set():
            return
        run.waited_since = run.waited_since or time.monotonic()
        if not await _is_set_within(run.settled, run.waited_since + timeout - time.monotonic()):
            self._worth_waiting = False
            self._warn(Notice("mcp.slow", {"name": self.entry.name, "seconds": f"{timeout:g}"}))

    async def start(self, open_url: OpenUrl) -> None:
        """Start at the user's request, which ends any rest and may open a browser."""
        if self.state != "running":
            await self.stop()
            self._failures, self._rest_until = 0, 0
            self.launch(open_url)
        elif self._run and self._run.link.sign_in:  # it lists its tools for anyone, and has refused a call
            await self._run.link.sign_in(open_url)
        self.wanted = True
        await self._running()

    def request_stop(self) -> None:
        self.wanted = False
        if self._run:
            self._run.link.lost.set()

    async def stop(self) -> None:
        self.request_stop()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def ask(self, request: "Callable[[Connection], Awaitable[T]]") -> T:
        """The request is sent at most once. A server that has died is restarted first."""
        if self.can_launch:
            self.launch()
        run, connection = await self._running()
        run.calls += 1
        try:
            answer = await request(connection)
        except NoResponseError as error:
            self._fail(run, error, fatal=run.link.lost.is_set())
            raise
        finally:
            run.calls -= 1
        self._failures = 0
        return answer

    async def _running(self) -> "tuple[_Run, Connection]":
        if self.state == "resting":
            seconds = math.ceil(self._rest_until - time.monotonic())
            raise GlasshoundError("mcp.resting", name=self.entry.name, seconds=seconds)
        if (run := self._run) and self.state == "starting":
            await run.settled.wait()
        if run and run.connection and not run.link.lost.is_set():
            return run, run.connection
        if self.wanted is False or self.failure is None:
            raise GlasshoundError("mcp.is_stopped", name=self.entry.name)
        raise GlasshoundError(self.failure.code, **self.failure.data)

    async def _supervise(self, run: _Run, earlier: set[asyncio.Task[None]]) -> None:
        """Run until `lost` is set, by whatever finds the connection dead or wants it closed."""
        link = run.link
        if earlier:
            await asyncio.wait(earlier)  # the last process may hold a port or a lock
        connecting = asyncio.create_task(self._connect(run))
        try:
            timeout = self.entry.timeout
            if not await _is_set_within(link.lost, timeout) and link.browser_opened:
                await _is_set_within(link.lost, SIGN_IN_SECONDS)
            if not link.lost.is_set() and run.connection is None:
                self._fail(run, GlasshoundError("mcp.silent", name=self.entry.name, seconds=f"{timeout:g}"))
            await link.lost.wait()
            self._fail(run, GlasshoundError("mcp.failed", name=self.entry.name, cause=self.log.cleaned(link.cause)))
        finally:
            run.settled.set()
            connecting.cancel()
            await asyncio.wait([connecting])

    async def _connect(self, run: _Run) -> None:
        link = run.link
        try:
            expanded = await expand_variables(self.entry, self.folder, self.answers)
            link.entry = expanded.entry
            self._secrets.add(expanded.secrets, withhold=False)  # `gh` may need the token that a server has too
            connect = await asyncio.to_thread(_import_connect)
            async with connect(link) as connection:
                await self._list(run, connection)
                run.connection, link.open_url, self.failure = connection, None, None
                await self._watch(run, connection)
        except GlasshoundError as error:
            self._fail(run, error)
        except ImportError as error:  # something else in this environment installed an older SDK, or removed it
            self._fail(run, GlasshoundError("mcp.no_sdk", module=error.name))

    async def _list(self, run: _Run, connection: "Connection") -> None:
        for _ in range(2):  # servers often add to their lists just after the handshake
            run.link.changed.clear()
            tools = [tool for tool in await connection.tools() if self._offers(tool["name"])]
            self.listing = ServerListing(tools, await connection.resources(), await connection.prompts())
            if not run.link.changed.is_set():
                break
        run.waited_since, self._worth_waiting = None, True
        run.settled.set()

    def _offers(self, tool: str) -> bool:
        matches = partial(fnmatchcase, tool)
        return any(map(matches, self.entry.enabled_tools)) and not any(map(matches, self.entry.disabled_tools))

    async def _watch(self, run: _Run, connection: "Connection") -> None:
        """Listing again is the health check, since it also finds changes that were not announced."""
        while True:
            if await _is_set_within(run.link.changed, self.health_seconds):
                run.settled.clear()
            elif run.calls:  # many servers do one thing at a time
                continue
            await self._list(run, connection)
            await asyncio.sleep(0.3)  # a server may announce changes without end

    def _fail(self, run: _Run, error: GlasshoundError, fatal: bool = True) -> None:
        """A run's end is counted once, however many tasks notice it."""
        if run is not self._run or run.ended or self.wanted is False:
            return
        self.failure = error
        self._failures += 1
        if self._failures >= FAILURES_BEFORE_REST:
            self._rest_until, fatal = time.monotonic() + self.rest_seconds, True
        if fatal:
            run.ended = True
            run.link.lost.set()
            self._worth_waiting = run.connection is not None
            if run.connection or not run.link.open_url:  # `start` raises the error itself
                self._warn(Notice(error.code, error.data))


def _import_connect() -> "Callable[[Link], AbstractAsyncContextManager[Connection]]":
    with IMPORT_LOCK:
        from glasshound.extensions.mcp.connection import connect
    return connect


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False
