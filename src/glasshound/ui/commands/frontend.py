"""The interface through which a slash command talks to the user, in the terminal UI, the web UI or an editor."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Progress

if TYPE_CHECKING:  # subcommands that only read the journal import this module too, and must not load the engine
    from glasshound.engine.options import Handover, SessionOptions
    from glasshound.engine.session import Session
    from glasshound.ui.render.tables import Table

MAX_TABLE_ROWS = 20  # in a slash command's report


@dataclass(frozen=True)
class Choice:
    value: str
    label: str
    note: str = ""


class Frontend(Protocol):
    """A user who backs out of a question cancels the command, so every question that returns has an answer."""

    @property
    def session(self) -> "Session": ...

    def translate(self, code: str, /, **data: Any) -> str: ...

    def show_message(self, code: str, /, **data: Any) -> None: ...

    def table(self, rows: Sequence[Sequence[str]]) -> None: ...

    def diff(self, text: str) -> None: ...

    def progress(self, event: Progress) -> None:
        """Show the progress of slow work, until the command ends."""

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str: ...

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]: ...

    async def ask(self, question: str, secret: bool = False) -> str: ...

    async def edit(self, text: str) -> str: ...

    async def copy(self, text: str) -> None: ...

    async def paste(self) -> None:
        """Attach the clipboard's image to the next prompt."""

    def send(self, prompt: str, plan: bool = False, handover: "Handover | None" = None) -> None: ...

    async def switch(self, options: "SessionOptions") -> None:
        """Open another session, and close this one if that worked."""

    async def fork(self, options: "SessionOptions") -> None:
        """`switch` to a new fork, and continue its turn."""

    def leave(self) -> None: ...


async def confirm(frontend: Frontend, question: str, *, no: str, yes: str, **data: Any) -> bool:
    """Ask a yes-or-no question, given as three message codes. No comes first, so that a stray Enter does nothing."""
    choices = [Choice("no", frontend.translate(no)), Choice("yes", frontend.translate(yes))]
    return await frontend.choose(frontend.translate(question, **data), choices) == "yes"


def split_words(line: str, error_code: str, **data: Any) -> list[str]:
    """Split a command's arguments as a shell would. An unclosed quote raises the given error."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise GlasshoundError(error_code, **data) from error


def show_tables(frontend: Frontend, tables: Iterable["Table"]) -> None:
    for table in tables:
        frontend.show_message("explain.said", text=table.title)
        frontend.table([table.head, *table.rows])
        if table.note:
            frontend.show_message("explain.said", text=table.note)
