"""Completion of commands, their arguments, and `@file`."""

import asyncio
import heapq
import os
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.engine.attachments import PARTIAL_MENTION, mention
from glasshound.engine.session import Session
from glasshound.tools.files.ripgrep import listed_files
from glasshound.ui.commands import custom
from glasshound.ui.commands.registry import BY_SLASH_NAME, custom_commands, slash_commands
from glasshound.ui.render.events import printable

MAX_COMPLETIONS = 50
CACHE_SECONDS = 5


class PromptCompleter(Completer):
    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session
        self._listed: tuple[Path, float, set[str]] | None = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text, session = document.text_before_cursor, self._session()
        if not text.startswith("/") or "\n" in text:
            return
        name, *words = text[1:].split(" ")
        if not words:
            theirs = custom.listing(session)
            for command in slash_commands(theirs):
                if command.name.startswith(name.lower()):
                    about = translate(command.description, session.settings.lang)
                    yield Completion(f"/{command.name}", -len(text), display_meta=about)
            for own, hint, about in custom_commands(theirs):
                spellings = (own.lower(), own.lower().replace("/", ":"), re.split("[:/]", own.lower())[-1])
                if any(one.startswith(name.lower()) for one in spellings) and own.isprintable():
                    shown, about = printable(f"/{own} {hint}".strip()), printable(" ".join(about.split())[:80])
                    yield Completion(f"/{own}", -len(text), shown, about)
        elif name in BY_SLASH_NAME:
            with suppress(GlasshoundError):  # the command itself reports the error
                candidates = list(BY_SLASH_NAME[name].completions(session, [*filter(None, words[:-1])]))
                for found in _best(words[-1], candidates):
                    yield Completion(found, -len(words[-1]), printable(found))

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        if not (at := PARTIAL_MENTION.search(document.current_line_before_cursor[-500:])):
            for completion in self.get_completions(document, complete_event):
                yield completion
            return
        typed = at[1] or at[2] or ""
        if typed.startswith(("/", "~/", "./", "../")):
            folder = self._session().tool_context.resolve(typed + "_").parent
            found = await asyncio.to_thread(_folder_entries, typed, folder)
        else:
            found = await asyncio.to_thread(_best_files, typed, await self._files())
        for path in filter(str.isprintable, found):
            text = mention(path).removesuffix('"') if path.endswith("/") else mention(path)
            yield Completion(text, -len(at[0]), path)

    async def _files(self) -> set[str]:
        folder = self._session().folder
        if not self._listed or self._listed[0] != folder or time.monotonic() - self._listed[1] > CACHE_SECONDS:
            files: set[str] = set()
            with suppress(GlasshoundError, OSError):
                files = await listed_files(folder)
            self._listed = (folder, time.monotonic(), files)
        return self._listed[2]


def _best(typed: str, names: list[str]) -> list[str]:
    typed = typed.lower()
    return sorted((name for name in names if typed in name.lower()), key=lambda n: not n.lower().startswith(typed))


def _best_files(typed: str, paths: set[str]) -> list[str]:
    """A match at the start of the path or of the name comes first, and then the shortest."""
    typed = typed.lower()

    def rank(path: str) -> tuple[bool, int, str]:
        return f"/{typed}" not in f"/{path.lower()}", len(path), path

    return heapq.nsmallest(MAX_COMPLETIONS, (path for path in paths if typed in path.lower()), key=rank)


def _folder_entries(typed: str, folder: Path) -> list[str]:
    """Complete a path outside the project, one folder at a time."""
    parent, _, start = typed.rpartition("/")
    with suppress(OSError), os.scandir(folder) as entries:
        names = (entry.name + "/" * entry.is_dir() for entry in entries if entry.name.startswith(start))
        return [f"{parent}/{name}" for name in heapq.nsmallest(MAX_COMPLETIONS, names)]
    return []
