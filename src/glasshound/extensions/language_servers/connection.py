"""A language server's process, and JSON-RPC over its standard streams."""

import asyncio
import itertools
import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.import_path import with_absolute_pythonpath
from glasshound.core.messages import Json
from glasshound.extensions.language_servers.catalog import InstalledServer
from glasshound.tools.context import ToolContext
from glasshound.tools.sandbox.policy import Mount, command_policy, secrets_to_hide
from glasshound.tools.sandbox.run import SandboxedProcess, find_engine, ready_engine
from glasshound.tools.shell.process import Process

MAX_MESSAGE_BYTES = 50_000_000
MAX_NOISE_BYTES = 1_000_000  # of output between two messages
REQUEST_SECONDS = 60
_HEADER = re.compile(rb"(?i)Content-Length: *(\d{1,12})\r\n(?:[^\r\n]{1,200}\r\n){0,5}\r\n")
_ASK_AGAIN = (-32800, -32801, -32802)  # cancelled, or the content changed meanwhile
_OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}
# A sandbox keeps its standard input for itself, so a server reads from a named pipe. Its log is kept short.
_REDIRECTED = 'exec 3>&1; "$@" <"$0/input" 2>&1 >&3 3>&- | tail -c 1000 >"$0/log" 3>&-'


class ServerFailure(GlasshoundError):
    """The server has gone, or cannot be understood."""


class RequestRefused(GlasshoundError):
    """The server answered one request with an error, and may still answer others."""


class ServerConnection:
    """`handle` gets the method and parameters of the server's requests and notifications, and returns the answer."""

    def __init__(self, server: InstalledServer, handle: Callable[[str, Any], object]) -> None:
        self.failure: ServerFailure | None = None
        self._server, self._handle = server, handle
        self._process: Process | None = None
        self._cleanup = ExitStack()
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}

    async def start(self, ctx: ToolContext) -> None:
        server = self._server
        scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="glasshound-")))
        os.mkfifo(scratch / "input", 0o600)
        self._input = os.open(scratch / "input", os.O_RDWR | os.O_NONBLOCK)
        self._cleanup.callback(os.close, self._input)
        (scratch / "log").touch()
        self._log = self._cleanup.enter_context((scratch / "log").open("rb"))  # now, before it can become a link
        command = ["/bin/sh", "-c", _REDIRECTED, str(scratch), str(server.program), *server.entry.command[1:]]
        if ctx.settings.sandbox:
            self._process = await self._start_sandboxed(ctx, command, scratch)
        else:
            outside = with_absolute_pythonpath(ctx.secrets.safe_environment())
            self._process = Process(command, server.root, self._environment(ctx, outside), self._receive)
        self._cleanup.callback(asyncio.create_task(self._report_exit(self._process)).cancel)

    async def _start_sandboxed(self, ctx: ToolContext, command: list[str], scratch: Path) -> Process:
        if not (await asyncio.to_thread(find_engine, ctx.settings)).uses_host_system:
            raise GlasshoundError("lsp.not_in_docker")
        engine, hidden = await ready_engine(ctx), await asyncio.to_thread(secrets_to_hide, ctx)
        policy = command_policy(ctx, self._server.root, self._cleanup, True, hidden)
        mounts = [*policy.mounts, Mount(scratch, scratch, "write")]
        policy = replace(policy, mounts=mounts, network=False, environment=self._environment(ctx, policy.environment))
        return SandboxedProcess(ctx, engine, policy, command, self._receive)

    def _environment(self, ctx: ToolContext, given: Mapping[str, str]) -> dict[str, str]:
        """No secret is passed on. A Python server finds the project's packages as in an activated environment."""
        base = {name: value for name, value in given.items() if ctx.secrets.mask(value) == value}
        if venv := self._server.venv:
            base |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin{os.pathsep}{base.get('PATH', os.defpath)}"}
        return base | _OFFLINE | self._server.entry.env

    async def close(self) -> None:
        self.fail("stopped")
        try:
            if self._process:
                await self._process.stop()
        finally:
            self._cleanup.close()

    def fail(self, cause: str) -> ServerFailure:
        """Give up on the server. The first cause is the one that is kept."""
        self.failure = self.failure or ServerFailure("lsp.failed", name=self._server.entry.name, cause=cause[:300])
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result({})
        return self.failure

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> Any:
        for attempt in range(5):
            await asyncio.sleep(attempt / 5)
            error = (response := await self._exchange(method, params)).get("error")
            if not (isinstance(error, dict) and error.get("code") in _ASK_AGAIN):
                break
        if error:
            cause = well_formed(str(error.get("message") if isinstance(error, dict) else error))[:300]
            raise RequestRefused("lsp.refused", name=self._server.entry.name, cause=cause)
        return response.get("result")

    async def _exchange(self, method: str, params: Json) -> Json:
        number = next(self._ids)
        waiting = self._waiting[number] = asyncio.Future[Json]()
        try:
            self._send({"id": number, "method": method, "params": params})
            if not self.failure and not (await asyncio.wait([waiting], timeout=REQUEST_SECONDS))[0]:
                self.fail(f"{method} > {REQUEST_SECONDS} s")
        finally:
            del self._waiting[number]
        if self.failure:
            raise self.failure
        return waiting.result()

    def _send(self, message: Json) -> None:
        body, was_idle = json.dumps({"jsonrpc": "2.0", **message}).encode(), not self._outgoing
        self._outgoing += b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
        if len(self._outgoing) > MAX_MESSAGE_BYTES:
            self.fail(f"unread input > {MAX_MESSAGE_BYTES:,} bytes")
        if was_idle:
            self._flush()

    def _flush(self) -> None:
        """This polls, because on macOS an event loop is not told when a named pipe has room."""
        if self.failure:
            self._outgoing.clear()
            return
        with suppress(BlockingIOError):
            del self._outgoing[: os.write(self._input, self._outgoing)]
        if self._outgoing:
            asyncio.get_running_loop().call_later(0.005, self._flush)

    def _receive(self, chunk: bytes) -> None:
        """Stray output between messages, such as a banner, is skipped."""
        if self.failure:
            return
        self._incoming += chunk
        while header := _HEADER.search(self._incoming):
            start, size = header.end(), int(header[1])
            if size > MAX_MESSAGE_BYTES:
                self.fail(f"message > {MAX_MESSAGE_BYTES:,} bytes")
            if self.failure or len(self._incoming) < start + size:
                return
            body = self._incoming[start : start + size]
            del self._incoming[: start + size]
            try:
                self._dispatch(json.loads(body.decode(errors="replace")))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                self.fail(f"{type(error).__name__}: {error}")
        if len(self._incoming) > MAX_NOISE_BYTES:
            self.fail(f"no message in {MAX_NOISE_BYTES:,} bytes")

    def _dispatch(self, message: Json) -> None:
        if "method" in message:
            answer = self._handle(message["method"], message.get("params"))
            if "id" in message:
                self._send({"id": message["id"], "result": answer})
        elif (waiting := self._waiting.get(message.get("id", 0))) and not waiting.done():
            waiting.set_result(message)

    async def _report_exit(self, process: Process) -> None:
        await process.wait(None)
        last_words = self._log.read(1000).decode(errors="replace").strip().rpartition("\n")[2]
        self.fail((isinstance(process, SandboxedProcess) and process.failure()) or last_words or "EOF")
