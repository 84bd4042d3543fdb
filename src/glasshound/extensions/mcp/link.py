"""What a transport and the server's keeper share, for one connection."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.config import ServerConfig
from glasshound.tools.output import OutputCleaner, clean_text

MAX_LOG_CHARACTERS = 50_000
MAX_MESSAGE_BYTES = 64_000_000
SIGN_IN_SECONDS = 300
OpenUrl = Callable[[str], Awaitable[object]]


class Unanswered(GlasshoundError):
    """The server is gone or silent. One that answers with an error is in good health."""


class Log:
    """The end of what a server has printed, with no escapes or keys."""

    def __init__(self, secrets: Secrets) -> None:
        self.text = ""
        self._secrets = secrets
        self._stream = OutputCleaner(secrets)

    def feed(self, chunk: bytes, final: bool = False) -> None:
        self._keep(self._stream.feed(chunk, final))

    def add_line(self, line: str) -> None:
        self._keep(self.cleaned(line.rstrip()) + "\n")

    def cleaned(self, text: str) -> str:
        return clean_text(self._secrets, text)

    def _keep(self, text: str) -> None:
        self.text = (self.text + text)[-MAX_LOG_CHARACTERS:]


@dataclass
class Link:
    entry: ServerConfig
    folder: Path
    secrets: Secrets
    log: Log
    open_url: OpenUrl | None  # only while a user is waiting to sign in
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # what it offers should be listed again
    lost: asyncio.Event = field(default_factory=asyncio.Event)
    cause: str = ""  # what the transport knows of a failure, which is often more than the SDK's error says
    last_words: str = ""  # on stderr

    def lose(self, cause: str) -> None:
        self.cause = self.cause or cause
        self.lost.set()
