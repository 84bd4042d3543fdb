"""Completion of `@path`, for the terminal UI and the web UI."""

import asyncio
import heapq
import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.engine.attachments import PARTIAL_MENTION, mention
from glasshound.tools.files.ripgrep import listed_files

MAX_COMPLETIONS = 50
CACHE_SECONDS = 5


class PathCompletion(Struct):
    path: str
    text: str  # the mention, quoted if it needs to be
    replaces: str  # what was typed of it


class PathCompleter:
    def __init__(self) -> None:
        self._listed: tuple[Path, float, set[str]] | None = None

    async def complete(self, before_cursor: str, folder: Path) -> list[PathCompletion] | None:
        """Return None unless the text ends in a mention."""
        if not (at := PARTIAL_MENTION.search(before_cursor[-500:])):
            return None
        typed = at[1] or at[2] or ""
        if typed.startswith(("/", "~/", "./", "../")):
            found = await asyncio.to_thread(_folder_entries, typed, (folder / expand_user(typed + "_")).parent)
        else:
            found = await asyncio.to_thread(_best_files, typed, await self._files(folder))
        return [
            PathCompletion(path, mention(path).removesuffix('"') if path.endswith("/") else mention(path), at[0])
            for path in filter(str.isprintable, found)
        ]

    async def _files(self, folder: Path) -> set[str]:
        if not self._listed or self._listed[0] != folder or time.monotonic() - self._listed[1] > CACHE_SECONDS:
            files: set[str] = set()
            with suppress(GlasshoundError, OSError):
                files = await listed_files(folder)
            self._listed = (folder, time.monotonic(), files)
        return self._listed[2]


def _best_files(typed: str, paths: set[str]) -> list[str]:
    """A match at the start of the path or of the name comes first, and then the shortest."""
    typed = typed.lower()

    def rank(path: str) -> tuple[bool, int, str]:
        return f"/{typed}" not in f"/{path.lower()}", len(path), path

    return heapq.nsmallest(MAX_COMPLETIONS, (path for path in paths if typed in path.lower()), key=rank)


def _folder_entries(typed: str, folder: Path) -> list[str]:
    """Complete a path outside the project, one folder at a time."""
    parent, _, start = typed.rpartition("/")
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        names = (entry.name + "/" * entry.is_dir() for entry in entries if entry.name.startswith(start))
        return [f"{parent}/{name}" for name in heapq.nsmallest(MAX_COMPLETIONS, names)]
    return []
