"""The state that a transport and its `McpServer` share for one connection."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.config import ServerConfig
from glasshound.tools.output import OutputCleaner, clean_text

MAX_LOG_CHARACTERS = 50_000
MAX_MESSAGE_BYTES = 64_000_000
SIGN_IN_SECONDS = 300
OpenUrl = Callable[[str], Awaitable[object]]
Elicit = Callable[[Json], Coroutine[Any, Any, Json]]  # puts a server's request for input to the user


class NoResponseError(GlasshoundError):
    """The server is gone or silent. A server that answers with an error is healthy."""


class Log:
    """The tail of a server's output, without escapes or secrets."""

    def __init__(self, secrets: Secrets) -> None:
        self.text = ""
        self._secrets = secrets
        self._stream = OutputCleaner(secrets)

    def feed(self, chunk: bytes, final: bool = False) -> None:
        self._append(self._stream.feed(chunk, final))

    def add_line(self, line: str) -> None:
        self._append(self.cleaned(line.rstrip()) + "\n")

    def cleaned(self, text: str) -> str:
        return clean_text(self._secrets, text)

    def _append(self, text: str) -> None:
        self.text = (self.text + text)[-MAX_LOG_CHARACTERS:]


@dataclass
class Link:
    entry: ServerConfig
    folder: Path
    secrets: Secrets
    log: Log
    open_url: OpenUrl | None  # only while a user is waiting to sign in
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # the server's lists must be fetched again
    lost: asyncio.Event = field(default_factory=asyncio.Event)
    cause: str = ""  # why it failed; the transport often knows more than the SDK's error says
    last_stderr: str = ""
    browser_opened: bool = False
    sign_in: Callable[[OpenUrl], Awaitable[None]] | None = None  # set once a request is refused for want of it

    def lose(self, cause: str) -> None:
        self.cause = self.cause or cause
        self.lost.set()
