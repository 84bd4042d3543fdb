"""The web UI as a `Frontend` for slash commands. Their output travels in the replies to the browser's requests."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from markupsafe import Markup, escape
from msgspec import Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Progress
from glasshound.core.i18n import Lang, translate
from glasshound.engine.options import Handover, SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Choice
from glasshound.ui.web.diffs import diff_rows
from glasshound.ui.web.sidebar import SidebarOverrides
from glasshound.ui.web.templating import macros

SET_UP_SECONDS = 3600


class WebReply(Struct, omit_defaults=True):
    session: str | None = None  # the session to show; empty for a new one
    started: bool = False  # whether a turn started
    forked: bool = False  # whether that turn is a fork's; `chosen` is then for the fork's page
    steered: bool = False
    unsent: bool = False  # the prompt stays in the box, since a model must be set up first
    attached: tuple[str, str] | None = None  # the id and the name of an attachment for the next prompt
    first_run: bool = False  # whether `said` lists the project's set-up
    said: str = ""  # HTML
    dialog: str = ""  # HTML; the command waits for its answer
    chosen: SidebarOverrides | None = None
    copy: str = ""


StartFork = Callable[[SessionOptions, Lang], Awaitable[WebReply]]


class WebFrontend:
    def __init__(self, session: Session, lang: Lang, start_fork: StartFork, id: str = "") -> None:
        self.session, self.lang, self._start_fork = session, lang, start_fork
        self.id = id or secrets.token_hex(8)
        self.progress_html = ""  # HTML
        self.reply = WebReply()  # filled until the next `flush`
        self.flushed = asyncio.Future[WebReply]()  # a reloaded page waits for it too
        self.prompt: tuple[str, bool, Handover | None] | None = None
        self.runs_turn = False  # whether the command has started a turn
        self.answer: asyncio.Future[list[str]] | None = None  # while a dialog is open
        self._macros = macros(lang, "commands.html")

    def flush(self) -> None:
        self.flushed.set_result(self.reply)
        self.reply, self.flushed = WebReply(), asyncio.Future()

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.lang, **data)

    def show_message(self, code: str, /, **data: Any) -> None:
        """Backticks in the data stay as they are: in a command that the user is to trust, they run something."""
        text = self.session.secrets.mask(self.translate(code, **data))
        self._show(self._macros.message(text, has_spans="`" not in str(data)))

    def show_failure(self, error: GlasshoundError) -> None:
        """Put the error above what the command had shown."""
        self.reply.said = (
            str(self._macros.failure(self.session.secrets.mask(error.worded(self.lang)))) + self.reply.said
        )

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self._show(self._macros.grid([[self.session.secrets.mask(cell) for cell in row] for row in rows]))

    def diff(self, text: str) -> None:
        self._show(macros(self.lang, "changes.html").numbered(diff_rows(self.session.secrets.mask(text))))

    def progress(self, event: Progress) -> None:
        self.progress_html = str(self._macros.progress_bar(event))

    @asynccontextmanager
    async def show_key_command(self, name: str) -> AsyncIterator[None]:
        self.progress_html = str(escape(self.translate("page.key_command", name=name)))
        try:
            yield
        finally:
            self.progress_html = ""

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str:
        while not (chosen := await self._pick(title, choices, "radio", current)):
            pass
        return chosen[0]

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]:
        return await self._pick(title, choices, "checkbox", None)

    async def ask(self, question: str, secret: bool = False) -> str:
        return "".join(await self._dialog(question, self._macros.line(question, secret)))

    async def edit(self, text: str) -> str:
        title = self.translate("page.edit")
        return "".join(await self._dialog(title, self._macros.editor(title, text))).replace("\r\n", "\n")

    async def copy(self, text: str) -> None:
        self.reply.copy = text
        self.show_message("terminal.copied")

    async def paste(self) -> None:
        self.show_message("page.paste")

    def send(self, prompt: str, plan: bool = False, handover: Handover | None = None) -> None:
        self.prompt, self.runs_turn = (prompt, plan, handover), True

    async def switch(self, options: SessionOptions) -> None:
        journal = self.session.journal
        if options.resume:
            self.reply.session = journal.session_to_resume(journal.find(options.resume)).session
        else:  # without these, the new session would get the server's folder, model and agent
            self.reply.session, self.reply.chosen = "", SidebarOverrides.of(self.session)

    async def fork(self, options: SessionOptions) -> None:
        self.reply = await self._start_fork(options, self.lang)

    def leave(self) -> None:
        self.show_message("page.leave")

    def _show(self, html: Markup) -> None:
        self.reply.said += str(html)

    async def _pick(self, title: str, choices: Sequence[Choice], kind: str, current: str | None) -> list[str]:
        """The browser answers with indexes, so it cannot return a value that was not offered."""
        indexes = await self._dialog(title, self._macros.options(title, choices, kind, current))
        return [choice.value for index, choice in enumerate(choices) if str(index) in indexes]

    async def _dialog(self, title: str, fields: Markup) -> list[str]:
        """Show a dialog and wait. It times out, so that a closed tab cannot hold a stored session for ever."""
        self.reply.dialog = str(self._macros.dialog(self.id, title, Markup(self.reply.said), fields))
        self.reply.said = self.progress_html = ""
        self.answer = asyncio.get_running_loop().create_future()
        self.flush()
        # On a first run, the user may be away for long to fetch a key.
        seconds = self.session.settings.approval_timeout if self.session.recorder.conversation.turn else SET_UP_SECONDS
        deadline = self.answer.get_loop().call_later(seconds, self.answer.cancel)
        try:
            return await self.answer
        finally:
            deadline.cancel()
            self.answer = None
