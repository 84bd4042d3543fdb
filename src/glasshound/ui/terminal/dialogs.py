"""What can take the place of the prompt: a line to type, or a list to pick from."""

import asyncio
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from glasshound.ui.commands.frontend import Choice
from glasshound.ui.terminal.blocks import Marked, line, plain

PICKER_ROWS = 10
NOTE_CELLS = 8  # the least room in which a note is worth showing


class Dialog:
    """`unasked`: the turn opened it, and not the user, who may be in the middle of a sentence."""

    def __init__(self, title: str, hint: RenderableType, *, secret: bool = False, unasked: bool = False) -> None:
        self.title, self.hint, self.secret, self.unasked = title, hint, secret, unasked
        self.answer: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()

    def view(self, width: int, rows: int) -> Iterator[RenderableType]:
        yield plain(self.title, "bold yellow" if self.unasked else "bold")
        yield self.hint

    def typed(self, text: str) -> None:
        """The line has changed."""

    def result(self, text: str) -> list[str] | None:
        """What Enter gives, if anything."""
        return [text] if text.strip() or not self.unasked else None


class Permission(Dialog):
    """A slash command typed here is run, and is no answer."""

    def __init__(self, title: str, hint: RenderableType) -> None:
        super().__init__(title, hint, unasked=True)


class Picker(Dialog):
    def __init__(self, title: str, hint: str, choices: Sequence[Choice], current: str | None, many: bool) -> None:
        super().__init__(title, plain(hint, "dim"))
        self.choices, self.many = choices, many
        self.matching = list(choices)
        self.place = next((place for place, choice in enumerate(choices) if choice.value == current), 0)
        self.ticked: set[str] = set()

    def view(self, width: int, rows: int) -> Iterator[RenderableType]:
        room = max(min(PICKER_ROWS, rows - 8), 1)
        start = max(min(self.place - room // 2, len(self.matching) - room), 0)
        shown = self.matching[start : start + room]
        position = f"{min(self.place + 1, len(self.matching))}/{len(self.matching)}"
        yield line((self.title, "bold"), (position if len(shown) < len(self.choices) else "", "dim"))
        widest = max((line((choice.label, "")).cell_len for choice in shown), default=0)
        for place, choice in enumerate(shown, start):
            yield self._row(choice, place == self.place, min(widest, max(width * 3 // 5, 32)), width)
        yield self.hint

    def _row(self, choice: Choice, here: bool, column: int, width: int) -> Marked:
        mark = ("▸ " if here else "  ") + (("[x] " if choice.value in self.ticked else "[ ] ") if self.many else "")
        row = line((choice.label, "bold cyan" if here else ""))
        if width - len(mark) - column > NOTE_CELLS:
            row.truncate(column, overflow="ellipsis", pad=True)
            row.append("  ").append_text(line((choice.note, "dim")))
        return Marked(mark, row, "cyan")

    def typed(self, text: str) -> None:
        words = text.casefold().split()
        self.matching = [c for c in self.choices if all(word in f"{c.label} {c.note}".casefold() for word in words)]
        self.place = 0

    def move(self, by: int) -> None:
        self.place = (self.place + by) % max(len(self.matching), 1)

    def tick(self) -> None:
        self.ticked ^= {choice.value for choice in self.matching[self.place : self.place + 1]}

    def result(self, text: str) -> list[str] | None:
        if self.many:
            return [choice.value for choice in self.choices if choice.value in self.ticked]
        return [self.matching[self.place].value] if self.matching else None
