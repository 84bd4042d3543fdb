"""Completion of commands, their arguments, and `@file`."""

import re
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.engine.session import Session
from glasshound.ui.commands import custom
from glasshound.ui.commands.path_completion import PathCompleter
from glasshound.ui.commands.registry import BY_SLASH_NAME, custom_commands, slash_commands
from glasshound.ui.render.events import printable


class PromptCompleter(Completer):
    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session
        self._paths = PathCompleter()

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
        found = await self._paths.complete(document.current_line_before_cursor, self._session().folder)
        if found is None:
            for completion in self.get_completions(document, complete_event):
                yield completion
        for one in found or ():
            yield Completion(one.text, -len(one.replaces), one.path)


def _best(typed: str, names: list[str]) -> list[str]:
    typed = typed.lower()
    return sorted((name for name in names if typed in name.lower()), key=lambda n: not n.lower().startswith(typed))
