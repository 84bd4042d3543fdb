"""`!command`: the user's own command, whose output the model reads with the next prompt."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType

from glasshound.core.messages import PromptSection
from glasshound.engine.session import Session
from glasshound.tools.output import TAIL_CHARACTERS
from glasshound.tools.redraws import last_frames, shown_rows
from glasshound.tools.shell.command import run_command
from glasshound.ui.terminal.blocks import Prefixed, indented, note, plain
from glasshound.ui.terminal.screen import Screen

MAX_ROWS = 2000  # printed; past them, only the latest are shown
_ROW_CHARACTERS, _LATEST_ROWS = 1000, 6
_ROW = re.compile(rf".{{,{_ROW_CHARACTERS}}}+\n|.{{{_ROW_CHARACTERS}}}")


class ShellCommand:
    def __init__(self, screen: Screen, session: Session, command: str) -> None:
        self.screen, self.session, self.command = screen, session, command
        self._rows_left = MAX_ROWS
        self._unprinted = self._tail = ""

    async def run(self) -> None:
        # The sandbox is for the model's commands.
        ctx = replace(self.session.tool_context, settings=self.session.settings.changed("sandbox", False))
        try:
            self._finish((await run_command(ctx, self.command, show=self._show)).text)
        except asyncio.CancelledError:
            self._finish(f"{self._tail}\n[{ctx.translate('terminal.command_stopped')}]")
            raise

    def open_block(self) -> Iterator[RenderableType]:
        if rows := shown_rows(self._unprinted[-_ROW_CHARACTERS:])[-_LATEST_ROWS:]:
            yield indented(plain("\n".join(rows)))

    def _show(self, text: str) -> None:
        self._tail = last_frames(self._tail + text)[-TAIL_CHARACTERS:]
        text, start = last_frames(self._unprinted + text), 0
        while self._rows_left and (row := _ROW.match(text, start)):
            self.screen.print(indented(plain("".join(shown_rows(row[0])))))
            self._rows_left, start = self._rows_left - 1, row.end()
        self._unprinted = text[start:][-_ROW_CHARACTERS:]
        self.screen.changed()

    def _finish(self, output: str) -> None:
        ctx = self.session.tool_context
        if not self._rows_left:
            self.screen.print(note(ctx.translate("terminal.output_cut")))
        for block in self.open_block():
            self.screen.print(block)
        self.screen.print(Prefixed("  └ ", plain(output.rpartition("\n")[2].strip("[]"), "dim")))
        text = ctx.translate("terminal.user_ran", command=self.command, output=output)
        self.session.pending_attachments.append(PromptSection(f"!{self.command[:60]}", text))
