"""The project's files as a server sees them: their text, and which of them have changed."""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from glasshound.core.encoding import decode
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, may_be_within, real_path
from glasshound.core.secrets import is_secret_file
from glasshound.extensions.language_servers.catalog import InstalledServer
from glasshound.tools.files.access import open_file
from glasshound.tools.files.ripgrep import listed_files

MAX_SOURCE_BYTES = 2_000_000
SLOW_SCAN_SECONDS = 0.5
_CONFIG_SUFFIXES = (".json", ".toml", ".mod", ".work")
CREATED, CHANGED, DELETED = 1, 2, 3  # the protocol's FileChangeType


def source_text(content: bytes) -> str | None:
    """Only \\n ends a line, as for `read_file`, so that a server's line numbers are the model's."""
    if len(content) > MAX_SOURCE_BYTES or (text := decode(content)) is None:
        return None
    return re.sub("[\r\u2028\u2029]", " ", text.removeprefix("\ufeff").replace("\r\n", "\n"))


def read_bytes(file: Path) -> bytes | None:
    with suppress(GlasshoundError), open_file(file, file.name) as opened:
        return opened.read(MAX_SOURCE_BYTES + 1)
    return None


def read_source(file: Path) -> str | None:
    """None if the file is missing, binary or too large, or has become a link."""
    return None if file.is_symlink() or (content := read_bytes(file)) is None else source_text(content)


def is_private(file: Path, project: Path) -> bool:
    own = real_path(home())
    return is_secret_file(file, project) or (may_be_within(file, own) and not may_be_within(project.parent, own))


class FileStamps:
    """Finds what commands, rewinds and the user have changed. Most servers leave the watching to their client."""

    def __init__(self, server: InstalledServer) -> None:
        self._root = server.root
        self._suffixes = (*_CONFIG_SUFFIXES, *(end for ends in server.entry.languages.values() for end in ends))
        self._stamps: dict[str, tuple[int, int]] | None = None
        self._next_scan = 0.0
        self._lock = asyncio.Lock()

    def expect_changes(self) -> None:
        self._next_scan = 0.0

    async def changes(self) -> dict[Path, int]:
        """Return the changes since the last call. After a slow scan, only `expect_changes` brings another soon."""
        async with self._lock:
            return await self._scan()

    async def _scan(self) -> dict[Path, int]:
        if (began := time.monotonic()) < self._next_scan:
            return {}
        old = self._stamps
        with suppress(GlasshoundError, OSError):  # the folder is too large to list, or has gone
            self._stamps = await asyncio.to_thread(self._stamp, await listed_files(self._root))
        if (seconds := time.monotonic() - began) > SLOW_SCAN_SECONDS:
            self._next_scan = time.monotonic() + 10 * seconds
        if old is None or (new := self._stamps) is None:
            return {}
        names = {name for name, _ in old.items() ^ new.items()}
        return {
            self._root / name: DELETED if name not in new else CHANGED if name in old else CREATED for name in names
        }

    def _stamp(self, names: set[str]) -> dict[str, tuple[int, int]]:
        stamps = {}
        for name in (name for name in names if name.endswith(self._suffixes)):
            with suppress(OSError):
                status = os.stat(f"{self._root}/{name}")  # noqa: PTH116 (speed)
                stamps[name] = status.st_ctime_ns, status.st_size
        return stamps
