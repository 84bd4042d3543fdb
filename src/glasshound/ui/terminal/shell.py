"""Shows a `!command` in the terminal."""

import re
from collections.abc import Iterator

from rich.console import RenderableType

from glasshound.engine.session import Session
from glasshound.tools.redraws import last_frames, shown_rows
from glasshound.ui.commands.user_shell import UserCommand
from glasshound.ui.terminal.blocks import Prefixed, indented, note, plain
from glasshound.ui.terminal.screen import Screen

MAX_ROWS = 2000  # printed; past them, only the latest are shown
_ROW_CHARACTERS, _LATEST_ROWS = 1000, 6
_ROW = re.compile(rf".{{,{_ROW_CHARACTERS}}}+\n|.{{{_ROW_CHARACTERS}}}")


class ShellCommand(UserCommand):
    def __init__(self, screen: Screen, session: Session, command: str) -> None:
        super().__init__(session, command)
        self.screen = screen
        self._rows_left = MAX_ROWS
        self._unprinted = ""

    def open_block(self) -> Iterator[RenderableType]:
        if rows := shown_rows(self._unprinted[-_ROW_CHARACTERS:])[-_LATEST_ROWS:]:
            yield indented(plain("\n".join(rows)))

    def show(self, text: str) -> None:
        super().show(text)
        text, start = last_frames(self._unprinted + text), 0
        while self._rows_left and (row := _ROW.match(text, start)):
            self.screen.print(indented(plain("".join(shown_rows(row[0])))))
            self._rows_left, start = self._rows_left - 1, row.end()
        self._unprinted = text[start:][-_ROW_CHARACTERS:]
        self.screen.changed()

    def finish(self, output: str) -> None:
        ctx = self.session.tool_context
        if not self._rows_left:
            self.screen.print(note(ctx.translate("terminal.output_cut")))
        for block in self.open_block():
            self.screen.print(block)
        self.screen.print(Prefixed("  └ ", plain(output.rpartition("\n")[2].strip("[]"), "dim")))
        self.session.pending_attachments.append(self.as_attachment(output))
