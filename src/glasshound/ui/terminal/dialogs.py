"""Dialogs, which replace the prompt: a line to type, or a list to pick from."""

import asyncio
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from glasshound.ui.commands.frontend import Choice
from glasshound.ui.terminal.blocks import Prefixed, line, plain

PICKER_ROWS = 10
NOTE_CELLS = 8  # the least width in which a note is shown


class Dialog:
    """`from_turn` means that the turn opened it, so the user may be in the middle of a sentence."""

    def __init__(self, title: str, hint: RenderableType, *, secret: bool = False, from_turn: bool = False) -> None:
        self.title, self.hint, self.secret, self.from_turn = title, hint, secret, from_turn
        self.answer: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()

    def view(self, width: int, rows: int) -> Iterator[RenderableType]:
        yield plain(self.title, "bold yellow" if self.from_turn else "bold")
        yield self.hint

    def typed(self, text: str) -> None:
        """Called when the typed text changes."""

    def result(self, text: str) -> list[str] | None:
        """Return the answer that Enter submits, or None to stay open."""
        return [text] if text.strip() or not self.from_turn else None


class ApprovalDialog(Dialog):
    """A slash command typed here is run, and is not taken as the answer."""


class OptionalDialog(Dialog):
    """Enter alone is an answer."""

    def result(self, text: str) -> list[str]:
        return [text]


class Picker(Dialog):
    def __init__(self, title: str, hint: str, choices: Sequence[Choice], current: str | None, many: bool) -> None:
        super().__init__(title, plain(hint, "dim"))
        self.choices, self.many = choices, many
        self.matching = list(choices)
        self.cursor = next((index for index, choice in enumerate(choices) if choice.value == current), 0)
        self.ticked: set[str] = set()

    def view(self, width: int, rows: int) -> Iterator[RenderableType]:
        room = max(min(PICKER_ROWS, rows - 8), 1)
        start = max(min(self.cursor - room // 2, len(self.matching) - room), 0)
        shown = self.matching[start : start + room]
        position = f"{min(self.cursor + 1, len(self.matching))}/{len(self.matching)}"
        title = line((self.title, "bold"), (position if len(shown) < len(self.choices) else "", "dim"))
        title.no_wrap = False  # it may be a question of trust, which must be read to its end
        yield Prefixed("", title)
        column = max((line((choice.label, "")).cell_len for choice in shown), default=0)
        if any(choice.note for choice in shown):
            column = min(column, max(width * 3 // 5, 32))
        for index, choice in enumerate(shown, start):
            yield self._row(choice, index == self.cursor, column, width)
        yield self.hint

    def _row(self, choice: Choice, current: bool, column: int, width: int) -> Prefixed:
        mark = ("▸ " if current else "  ") + (("[x] " if choice.value in self.ticked else "[ ] ") if self.many else "")
        row = line((choice.label, "bold cyan" if current else ""))
        if width - len(mark) - column > NOTE_CELLS:
            row.truncate(column, overflow="ellipsis", pad=True)
            row.append("  ").append_text(line((choice.note, "dim")))
        return Prefixed(mark, row, "cyan")

    def typed(self, text: str) -> None:
        words = text.casefold().split()
        self.matching = [c for c in self.choices if all(word in f"{c.label} {c.note}".casefold() for word in words)]
        self.cursor = 0

    def move(self, by: int) -> None:
        self.cursor = (self.cursor + by) % max(len(self.matching), 1)

    def tick(self) -> None:
        self.ticked ^= {choice.value for choice in self.matching[self.cursor : self.cursor + 1]}

    def result(self, text: str) -> list[str] | None:
        if self.many:
            return [choice.value for choice in self.choices if choice.value in self.ticked]
        return [self.matching[self.cursor].value] if self.matching else None
