"""The terminal as the commands see it."""

import asyncio
import base64
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from glasshound.core.crash_log import report_crash
from glasshound.core.i18n import translate
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Choice
from glasshound.ui.terminal import blocks, input
from glasshound.ui.terminal.completion import Completions
from glasshound.ui.terminal.dialogs import Dialog, Picker
from glasshound.ui.terminal.input import Box, PrivateHistory
from glasshound.ui.terminal.screen import Screen


class TerminalFrontend:
    """The part of a `Frontend` that shows and asks. `Terminal` adds the part that runs things."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.screen = Screen()
        history = PrivateHistory(lambda text: self.session.secrets.mask(text))
        self.box = Box(self.screen, history, Completions(lambda: self.session))
        self._pasted = TemporaryDirectory(prefix="glasshound-")

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.session.settings.lang, **data)

    def show_message(self, code: str, /, **data: Any) -> None:
        self.screen.print(blocks.indented(blocks.plain(self.translate(code, **data))))

    def complain(self, error: BaseException) -> None:
        error = report_crash(error, "terminal.fault")
        text = self.session.secrets.mask(error.worded(self.session.settings.lang))
        self.screen.paragraph(blocks.warning(text, "red"))

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self.screen.print(blocks.indented(blocks.Grid(rows)))
            self.screen.gap()

    def diff(self, text: str) -> None:
        self.screen.print(blocks.Diff(text.rstrip("\n").split("\n")))

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str:
        return (await self.box.put(Picker(title, self.translate("terminal.picker"), choices, current, many=False)))[0]

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]:
        return await self.box.put(Picker(title, self.translate("terminal.ticker"), choices, None, many=True))

    async def ask(self, question: str, secret: bool = False) -> str:
        hint = blocks.plain(self.translate("terminal.hidden" if secret else "terminal.cancel"), "dim")
        return (await self.box.put(Dialog(question, hint, secret=secret)))[0]

    async def edit(self, text: str) -> str:
        buffer = Buffer(document=Document(text))
        await buffer.open_in_editor()
        return buffer.text

    async def copy(self, text: str) -> None:
        if await asyncio.to_thread(input.copy_text, text):
            self.show_message("terminal.copied")
        else:
            self.screen.output.write_raw(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a")
            self.show_message("terminal.copied_by_terminal")

    async def paste(self) -> None:
        self.box.attached.append(await asyncio.to_thread(input.paste_image, Path(self._pasted.name)))
