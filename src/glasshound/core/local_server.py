"""What the local HTTP servers share: a socket on 127.0.0.1, a cross-site check and a clean shutdown."""

import asyncio
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from typing import Literal

import uvicorn
from starlette.routing import Mount, Router
from starlette.types import ASGIApp

from glasshound.core.errors import GlasshoundError

HOST = "127.0.0.1"


def listen(port: int | None, usual: int) -> socket.socket:
    """Open a socket. With no `port`, use the usual one if it is free, and else any."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((HOST, usual))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        raise GlasshoundError("page.no_port", port=port, cause=str(error.strerror).partition(" (")[0]) from error


def foreign_header(headers: Mapping[str, str]) -> Literal["host", "origin"] | None:
    """Return the header, if any, that shows that a page of another site sent the request."""
    host = headers.get("host", "")
    if host.partition(":")[0] not in (HOST, "localhost"):  # any port, so that a tunnel works
        return "host"
    return None if headers.get("origin") in (None, f"http://{host}") else "origin"


class LocalServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, ready: Callable[[], None], close: Callable[[], Awaitable[None]]) -> None:
        super().__init__(_config(app))
        self._ready, self._close = ready, close

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.handle_exit, signal.SIGTERM, None)
        self._ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._close()  # first, because uvicorn waits for every open stream
        await super().shutdown(sockets)


@asynccontextmanager
async def serve_privately(app: ASGIApp) -> AsyncIterator[str]:
    """Serve an app to a child process, at a URL that other users of the machine cannot guess."""
    secret = secrets.token_hex(16)
    server = _ServerWithoutSignals(_config(Router([Mount(f"/{secret}", app)], redirect_slashes=False)))
    with listen(0, 0) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}/{secret}"
        finally:
            server.should_exit = True
            await serving


class _ServerWithoutSignals(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


def _config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
