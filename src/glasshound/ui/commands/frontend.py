"""What a command may ask of the terminal or the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from glasshound.core.events import Progress
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session


@dataclass(frozen=True)
class Choice:
    value: str
    label: str
    note: str = ""


class Frontend(Protocol):
    """A user who backs out of a question cancels the command, so every question that returns has an answer."""

    @property
    def session(self) -> Session: ...

    def translate(self, code: str, /, **data: Any) -> str: ...

    def show_message(self, code: str, /, **data: Any) -> None: ...

    def table(self, rows: Sequence[Sequence[str]]) -> None: ...

    def diff(self, text: str) -> None: ...

    def progress(self, event: Progress) -> None:
        """How far slow work has got. It is shown until the command ends."""

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str: ...

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]: ...

    async def ask(self, question: str, secret: bool = False) -> str: ...

    async def edit(self, text: str) -> str: ...

    async def copy(self, text: str) -> None: ...

    async def paste(self) -> None:
        """Attach the clipboard's image to the next prompt."""

    def send(self, prompt: str, plan: bool = False) -> None: ...

    async def switch(self, options: SessionOptions) -> None:
        """Open another session, and close this one if that worked."""

    async def fork(self, options: SessionOptions) -> None:
        """`switch` to a new fork, and go on with its turn."""

    def leave(self) -> None: ...


async def agrees(frontend: Frontend, question: str, no: str, yes: str) -> bool:
    """`no` and `yes` are the codes of the two answers. No comes first, so that a stray Enter does nothing."""
    return (
        await frontend.choose(question, [Choice("no", frontend.translate(no)), Choice("yes", frontend.translate(yes))])
        == "yes"
    )
