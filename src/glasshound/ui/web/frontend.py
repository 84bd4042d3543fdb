"""What a slash command may ask of the page. It all travels in the answers to the page's requests."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from markupsafe import Markup
from msgspec import Struct

from glasshound.core.events import Progress
from glasshound.core.i18n import Lang, translate
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Choice
from glasshound.ui.web.sidebar import SidebarOverrides
from glasshound.ui.web.templating import macros


class Reply(Struct, omit_defaults=True):
    session: str | None = None  # the one to show now; empty for a new one
    started: bool = False  # a turn
    forked: bool = False  # that turn goes on in a fork, and `chosen` is for its page
    steered: bool = False
    said: str = ""  # HTML
    dialog: str = ""  # HTML, whose answer the command waits for
    chosen: SidebarOverrides | None = None
    copy: str = ""


BeginFork = Callable[[SessionOptions, Lang], Awaitable[Reply]]


class WebFrontend:
    def __init__(self, session: Session, lang: Lang, begin_fork: BeginFork, id: str = "") -> None:
        self.session, self.lang, self._begin_fork = session, lang, begin_fork
        self.id = id or secrets.token_hex(8)
        self.how_far = ""  # HTML
        self.reply = Reply()  # the next one
        self.flushed = asyncio.Future[Reply]()  # a page that was reloaded waits for it too
        self.prompt: tuple[str, bool] | None = None
        self.plays = False  # whether its work has become a turn
        self.answer: asyncio.Future[list[str]] | None = None  # while a dialog is open
        self._macros = macros(lang, "commands.html")

    def flush(self) -> None:
        self.flushed.set_result(self.reply)
        self.reply, self.flushed = Reply(), asyncio.Future()

    def translate(self, code: str, /, **data: Any) -> str:
        return translate("page.keys" if code == "commands.keys" else code, self.lang, **data)

    def show_message(self, code: str, /, **data: Any) -> None:
        self.table([(self.translate(code, **data),)])

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self._show(self._macros.grid([[self.session.secrets.mask(cell) for cell in row] for row in rows]))

    def diff(self, text: str) -> None:
        self._show(self._macros.changes(self.session.secrets.mask(text)))

    def progress(self, event: Progress) -> None:
        self.how_far = str(self._macros.how_far(event))

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str:
        while not (chosen := await self._pick(title, choices, "radio", current)):
            pass
        return chosen[0]

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]:
        return await self._pick(title, choices, "checkbox", None)

    async def ask(self, question: str, secret: bool = False) -> str:
        return "".join(await self._open(question, self._macros.line(question, secret)))

    async def edit(self, text: str) -> str:
        title = self.translate("page.edit")
        return "".join(await self._open(title, self._macros.editor(title, text))).replace("\r\n", "\n")

    async def copy(self, text: str) -> None:
        self.reply.copy = text
        self.show_message("terminal.copied")

    async def paste(self) -> None:
        self.show_message("page.paste")

    def send(self, prompt: str, plan: bool = False) -> None:
        self.prompt, self.plays = (prompt, plan), True

    async def switch(self, options: SessionOptions) -> None:
        self.reply.session = options.resume or ""
        if not options.resume:  # without these, the new session would be of the server's folder, model and agent
            self.reply.chosen = SidebarOverrides.of(self.session)

    async def fork(self, options: SessionOptions) -> None:
        self.reply = await self._begin_fork(options, self.lang)

    def leave(self) -> None:
        self.show_message("page.leave")

    def _show(self, html: Markup) -> None:
        self.reply.said += str(html)

    async def _pick(self, title: str, choices: Sequence[Choice], kind: str, current: str | None) -> list[str]:
        """The page answers with places in the list, so it can give nothing that was not offered."""
        places = await self._open(title, self._macros.options(title, choices, kind, current))
        return [choice.value for place, choice in enumerate(choices) if str(place) in places]

    async def _open(self, title: str, fields: Markup) -> list[str]:
        """A page that has gone must not keep the session for ever."""
        self.reply.dialog = str(self._macros.dialog(self.id, title, Markup(self.reply.said), fields))
        self.reply.said = self.how_far = ""
        self.answer = asyncio.get_running_loop().create_future()
        self.flush()
        deadline = self.answer.get_loop().call_later(self.session.settings.approval_timeout, self.answer.cancel)
        try:
            return await self.answer
        finally:
            deadline.cancel()
            self.answer = None
