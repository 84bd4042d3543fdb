"""Keeping one server: starting it, checking its health, and resting it when it keeps failing."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.lazy import load
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.config import ServerConfig, Tell, expand_variables
from glasshound.extensions.mcp.link import SIGN_IN_SECONDS, Link, Log, OpenUrl, Unanswered

if TYPE_CHECKING:
    from glasshound.extensions.mcp.connection import Connection

T = TypeVar("T")
ServerState = Literal["idle", "stopped", "starting", "running", "failed", "resting"]
FAILURES_BEFORE_REST = 3


@dataclass(frozen=True)
class ServerListing:
    tools: list[Json] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)
    prompts: list[Json] = field(default_factory=list)


@dataclass
class _Life:
    """From one start to its end."""

    link: Link
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # it has listed its offer, or failed
    connection: "Connection | None" = None
    waited_since: float | None = None
    calls: int = 0
    ended: bool = False


class McpServer:
    health_seconds: float = 60
    rest_seconds: float = 30

    def __init__(self, entry: ServerConfig, folder: Path, secrets: Secrets, tell: Tell) -> None:
        self.entry, self.folder, self._secrets, self._tell = entry, folder, secrets, tell
        self.log = Log(secrets)
        self.listing = ServerListing()
        self.failure: GlasshoundError | None = None
        self.wanted: bool | None = None  # what the user last said, with /mcp start or stop
        self._life: _Life | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._rest_until = 0.0
        self._worth_waiting = True

    @property
    def state(self) -> ServerState:
        if self._life and not self._life.link.lost.is_set():
            return "running" if self._life.connection else "starting"
        if self.wanted is False:
            return "stopped"
        if time.monotonic() < self._rest_until:
            return "resting"
        return "failed" if self._life else "idle"

    @property
    def can_begin(self) -> bool:
        return self.state in ("idle", "failed")

    def begin(self, open_url: OpenUrl | None = None) -> None:
        self._life = _Life(Link(self.entry, self.folder, self._secrets, self.log, open_url))
        task = asyncio.create_task(self._live(self._life, set(self._tasks)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def wait(self, patience: float) -> None:
        """For a turn. A server that has once failed to start in time is not waited for again."""
        if not (life := self._life) or not self._worth_waiting:
            return
        if life.link.changed.is_set() and self.state == "running":
            life.settled.clear()
        if life.settled.is_set():
            return
        life.waited_since = life.waited_since or time.monotonic()
        if not await _happens(life.settled, life.waited_since + patience - time.monotonic()):
            self._worth_waiting = False
            self._tell(Notice("mcp.slow", {"name": self.entry.name, "seconds": f"{patience:g}"}))

    async def start(self, open_url: OpenUrl) -> None:
        """At the user's word, which ends a rest and may open a browser."""
        if self.state != "running":
            await self.stop()
            self._failures, self._rest_until = 0, 0
            self.begin(open_url)
        self.wanted = True
        await self._running()

    def end(self) -> None:
        self.wanted = False
        if self._life:
            self._life.link.lost.set()

    async def stop(self) -> None:
        self.end()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def ask(self, request: "Callable[[Connection], Awaitable[T]]") -> T:
        """Sent once at most. A server that has died is first started again."""
        if self.can_begin:
            self.begin()
        life, connection = await self._running()
        life.calls += 1
        try:
            answer = await request(connection)
        except Unanswered as error:
            self._fail(life, error, fatal=life.link.lost.is_set())
            raise
        finally:
            life.calls -= 1
        self._failures = 0
        return answer

    async def _running(self) -> "tuple[_Life, Connection]":
        if self.state == "resting":
            seconds = math.ceil(self._rest_until - time.monotonic())
            raise GlasshoundError("mcp.resting", name=self.entry.name, seconds=seconds)
        if (life := self._life) and self.state == "starting":
            await life.settled.wait()
        if life and life.connection and not life.link.lost.is_set():
            return life, life.connection
        if self.wanted is False or self.failure is None:
            raise GlasshoundError("mcp.is_stopped", name=self.entry.name)
        raise GlasshoundError(self.failure.code, **self.failure.data)

    async def _live(self, life: _Life, earlier: set[asyncio.Task[None]]) -> None:
        """Whoever finds the connection dead, or wants it ended, sets `lost`."""
        link = life.link
        if earlier:
            await asyncio.wait(earlier)  # the last process may hold a port or a lock
        holding = asyncio.create_task(self._hold(life))
        try:
            patience = self.entry.timeout + (SIGN_IN_SECONDS if link.open_url and self.entry.auth else 0)
            if not await _happens(link.lost, patience) and life.connection is None:
                self._fail(life, GlasshoundError("mcp.silent", name=self.entry.name, seconds=f"{patience:g}"))
            await link.lost.wait()
            self._fail(life, GlasshoundError("mcp.failed", name=self.entry.name, cause=self.log.cleaned(link.cause)))
        finally:
            life.settled.set()
            holding.cancel()
            await asyncio.wait([holding])

    async def _hold(self, life: _Life) -> None:
        link = life.link
        try:
            connect = await asyncio.to_thread(load, "glasshound.extensions.mcp.connection:connect", "mcp")
            link.entry, secrets = await asyncio.to_thread(expand_variables, self.entry)
            self._secrets.add(secrets, withhold=False)  # `gh` may need the token that a server has too
            async with connect(link) as connection:
                await self._list(life, connection)
                life.connection, link.open_url, self.failure = connection, None, None
                await self._watch(life, connection)
        except GlasshoundError as error:
            self._fail(life, error)
        except ImportError as error:  # an older SDK
            self._fail(life, GlasshoundError("core.missing_extra", extra="mcp", module=f"{error.name} 2"))

    async def _list(self, life: _Life, connection: "Connection") -> None:
        for _ in range(2):  # servers often add to their lists just after the handshake
            life.link.changed.clear()
            self.listing = ServerListing(
                await connection.tools(), await connection.resources(), await connection.prompts()
            )
            if not life.link.changed.is_set():
                break
        life.waited_since, self._worth_waiting = None, True
        life.settled.set()

    async def _watch(self, life: _Life, connection: "Connection") -> None:
        """Listing again is the health check, since it also finds changes that were not announced."""
        while True:
            if await _happens(life.link.changed, self.health_seconds):
                life.settled.clear()
            elif life.calls:  # many servers do one thing at a time
                continue
            await self._list(life, connection)
            await asyncio.sleep(0.3)  # a server may announce changes without end

    def _fail(self, life: _Life, error: GlasshoundError, fatal: bool = True) -> None:
        """Each life's end counts once, however many find out about it."""
        if life is not self._life or life.ended or self.wanted is False:
            return
        self.failure = error
        self._failures += 1
        if self._failures >= FAILURES_BEFORE_REST:
            self._rest_until, fatal = time.monotonic() + self.rest_seconds, True
        if fatal:
            life.ended = True
            life.link.lost.set()
            self._worth_waiting = life.connection is not None
            if life.connection or not life.link.open_url:  # a start at the user's word raises the error itself
                self._tell(Notice(error.code, error.data))


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False
