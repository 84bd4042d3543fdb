"""The interactive terminal: it takes what the user enters, and runs it as a prompt, a command or steering."""

import asyncio
import signal
import time
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from glasshound.core import events
from glasshound.core.commands import Steer, Stop
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import well_formed
from glasshound.engine.mentions import mentioned_files
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import MAX_PROMPT, Session
from glasshound.ui.commands import login, slash, trust
from glasshound.ui.terminal import blocks
from glasshound.ui.terminal.approvals import Approvals
from glasshound.ui.terminal.blocks import Marked, indented, line, plain
from glasshound.ui.terminal.frontend import TerminalFrontend
from glasshound.ui.terminal.key_bindings import bindings
from glasshound.ui.terminal.plugins import follow_up, kept_from_plugins
from glasshound.ui.terminal.remembered import remember_agent, remembered_agent
from glasshound.ui.terminal.shell import UserCommand
from glasshound.ui.terminal.status import status_rows
from glasshound.ui.terminal.transcript import Transcript

LONG_TURN_SECONDS = 10  # after one this long, the user may be looking elsewhere
SECOND_PRESS_SECONDS = 2
_AFTER_A_TURN = ("interactive_turn_end", "interactive_turn_cancel")


def start(options: SessionOptions, attach: list[Path], plan: bool) -> int:
    async def run() -> int:
        session = Session(replace(options, interactive=True, preferred_agent=remembered_agent()))
        terminal = Terminal(session, attach, plan)
        with kept_from_plugins():
            return await terminal.run()

    return asyncio.run(run())


class Terminal(TerminalFrontend):
    def __init__(self, session: Session, attach: list[Path], plan: bool) -> None:
        super().__init__(session)
        self.box.attached += [expand_user(path).absolute() for path in attach]
        self._plan_next = plan
        self._entered: list[str] = []  # waiting for the command before them
        self._steering: list[str] = []  # sent to the turn, and not yet read
        self._next_turn: list[str] = []  # these have attachments, which steering cannot carry
        self._turn: asyncio.Task[None] | None = None
        self._job: asyncio.Task[None] | None = None  # a command; there is one at a time
        self._shell: UserCommand | None = None
        self._window: int | None = None
        self._notes: list[str] = []  # from plugins, for the status line
        self._agent = session.agent.name
        self._began = self._leave_offered = float("-inf")
        self.box.lay_out(self._above, self._below, lambda: self.translate("terminal.search"))
        self.screen.app.key_bindings = bindings(self)

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, fault: self.complain(fault.get("exception") or OSError(fault["message"])))
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self.leave, 128 + number)
        try:
            await self._follow_session()
            if self.session.extensions.trust.pending() or not self.session.model_name:
                self.begin(self._first_use())
            return await self.screen.app.run_async(self._start_clock, set_exception_handler=False)
        except (EOFError, OSError):  # the terminal has gone
            return 128 + signal.SIGHUP
        finally:
            await self._close()

    @property
    def busy(self) -> bool:
        return bool(self._turn or self._job)

    # What keys and commands ask for

    def enter(self, text: str) -> None:
        self._entered.append(text)
        self._advance()

    def begin(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a command's work, unless another's is under way."""
        if self._job:
            work.close()
            return
        self._began = self._began if self._turn else time.monotonic()
        self._job = asyncio.create_task(work)
        self._job.add_done_callback(self._job_done)

    def send(self, prompt: str, plan: bool = False) -> None:
        self._began = time.monotonic()
        self._turn = asyncio.create_task(self._play(prompt, plan))

    def stop(self) -> bool:
        """Whether there was anything to stop."""
        if self._job and not self._job.cancelling():
            self._job.cancel()
        elif self._turn:
            self.session.send(Stop())
        return self.busy

    async def switch(self, options: SessionOptions) -> None:
        old, self.session = self.session, Session(options)
        self._say_how_to_resume(old)
        await asyncio.shield(old.close())
        await self._follow_session()

    async def fork(self, options: SessionOptions) -> None:
        await self.switch(options)
        self._began = time.monotonic()
        self._turn = asyncio.create_task(self._play_fork())

    def progress(self, event: events.Progress) -> None:
        self._transcript.show(event)

    def offer_to_leave(self) -> None:
        if time.monotonic() - self._leave_offered < SECOND_PRESS_SECONDS:
            self.leave()
        self._leave_offered = time.monotonic()
        asyncio.get_running_loop().call_later(SECOND_PRESS_SECONDS, self.screen.changed)

    def leave(self, status: int = 0) -> None:
        self._entered.clear()
        self._next_turn.clear()
        if self.screen.app.is_running and not self.screen.app.is_done:
            self.screen.app.exit(result=status)

    # Running it

    async def _first_use(self) -> None:
        if self.session.extensions.trust.pending():
            await trust.run_slash(self, "")
        if not self.session.model_name:
            await login.set_up_model(self)

    def _advance(self) -> None:
        while self._entered and not self._job and not (self._turn and not self.session.turn):
            text = self._entered.pop(0)
            bare = text.strip()
            if command := slash.parse(text, self.session):
                if command[0] != "plan":  # its turn shows it
                    self.screen.paragraph(blocks.said(self.session.secrets.mask(slash.without_secrets(bare))))
                self.begin(slash.run(self, *command))
            elif bare.startswith("!") and bare != "!" and "\n" not in bare:
                self.screen.paragraph(blocks.said(self.session.secrets.mask(bare)))
                self._shell = UserCommand(self.screen, self.session, bare[1:].strip())
                self.begin(self._shell.run())
            else:
                self._prompt(text)

    def _prompt(self, text: str) -> None:
        if not self.session.model_name:
            self.box.give_back(text)
            self.begin(login.set_up_model(self))
        elif not self._turn:
            self.send(text)
        elif self.box.attached or len(text) > MAX_PROMPT or mentioned_files(text, self.session.tool_context):
            self._next_turn.append(text)
        else:
            self._steering.append(text)
            self.session.send(Steer(text))

    async def _play(self, prompt: str, plan: bool) -> None:
        session, turns = self.session, self.session.recorder.conversation.turn
        attached, planned = self.box.attached, self._plan_next
        self.box.attached, self._plan_next = [], False
        asyncio.get_running_loop().call_soon(self._advance)  # by then there is a turn to steer
        end = None
        try:
            files = [*dict.fromkeys([*attached, *mentioned_files(prompt, session.tool_context)])]
            end = await session.run(prompt, files, plan or planned)
        except Exception as error:  # noqa: BLE001 (nothing ends the terminal)
            self._transcript.finish_turn()
            self.complain(error)
            if session.recorder.conversation.turn == turns:
                self.box.give_back(f"/plan {prompt}" if plan else prompt)
                self.box.attached[:0], self._plan_next = attached, planned
        self._turn_done(end.stop_reason if end else "error")
        if end and not self.busy and any(map(session.extensions.hooks.has, _AFTER_A_TURN)):
            self.begin(follow_up(self, prompt, end))

    async def _play_fork(self) -> None:
        asyncio.get_running_loop().call_soon(self._advance)
        reason: events.StopReason = "error"
        try:
            reason = (await self.session.run_fork()).stop_reason
        except Exception as error:  # noqa: BLE001 (nothing ends the terminal)
            self._transcript.finish_turn()
            self.complain(error)
        self._turn_done(reason)

    def _turn_done(self, reason: events.StopReason) -> None:
        self._turn = None
        self._approvals.close()
        if reason == "no_tool_call":
            self._entered[:0], self._next_turn = self._next_turn, []
        self.box.give_back("\n".join([*self._steering, *self._next_turn]))
        self._steering, self._next_turn = [], []
        long = reason != "user_stopped" and time.monotonic() - self._began > LONG_TURN_SECONDS
        if long and self.session.settings.bell:
            self.screen.bell()
        self._go_on()

    def _job_done(self, job: asyncio.Task[None]) -> None:
        if job.cancelled():
            if not self._shell:
                self.show_message("terminal.cancelled")
            self.box.give_back("\n".join(self._entered))
            self._entered.clear()
        elif error := job.exception():
            self.complain(error)
        self._job = self._shell = self._transcript.progress = None
        self._go_on()

    def _go_on(self) -> None:
        self._window = None
        with suppress(GlasshoundError):  # the next prompt will name the fault
            self._window = self.session.window
        self._notes = [reply.value for reply in self.session.extensions.hooks.collect("usage_status")]
        if self._agent != (chosen := self.session.agent.name):
            self._agent = chosen
            remember_agent(chosen)
        self.screen.changed()
        self._advance()

    async def _follow_session(self) -> None:
        session = self.session
        self._transcript = Transcript(self.screen, session)
        self._approvals = Approvals(self.screen, self.box, session)
        session.recorder.listeners.append(self._on_event)
        self.screen.paragraph(Marked("Glasshound  ", plain(str(session.folder), "dim"), "bold"))
        if turns := session.recorder.conversation.turn:
            if not session.config.options.fork:
                self.screen.print(plain(self.translate("terminal.resumed", session=session.id, turns=turns), "dim"))
            self._transcript.replay()
        else:
            self.screen.print(plain(self.translate("terminal.welcome"), "dim"))
        try:
            self._window = session.window if session.model_name else None
        except GlasshoundError as error:
            self.complain(error)
        await session.open()
        session.flush_notices()

    def _on_event(self, event: events.Event) -> None:
        try:
            if isinstance(event, events.Steering):
                masked = [well_formed(self.session.secrets.mask(text)) for text in self._steering]
                if event.text in masked:
                    del self._steering[masked.index(event.text)]
            self._approvals.follow(event)
            self._transcript.show(event)
        except Exception as error:  # noqa: BLE001 (a fault in drawing must not reach the turn)
            self.complain(error)

    async def _close(self) -> None:
        self.leave()
        self.session.send(Stop())
        if self._job:
            self._job.cancel()
        await asyncio.gather(*filter(None, [self._turn, self._job]), return_exceptions=True)
        await self.session.close()
        self._pasted.cleanup()
        self._say_how_to_resume(self.session)
        self.screen.flush()

    def _say_how_to_resume(self, session: Session) -> None:
        if session.recorder.conversation.turn:
            self.screen.paragraph(plain(self.translate("terminal.resume_with", session=session.id), "dim"))

    # Drawing the bottom

    def _start_clock(self) -> None:
        async def tick() -> None:
            while True:
                await asyncio.sleep(1)
                if self.busy and not self.box.dialog:
                    self.screen.changed()

        self.screen.app.create_background_task(tick())

    def _above(self) -> list[str]:
        screen, dialog = self.screen, self.box.dialog
        open_blocks = [*self._transcript.open_blocks(with_calls=not self._approvals.waiting)]
        open_blocks += self._shell.open_block() if self._shell else ()
        near = dialog.view(screen.width, screen.rows) if dialog else self._activity()
        rows = [*screen.lines(Group(*open_blocks)), "", *screen.lines(Group(*near))]
        typed = 1 if dialog else min(self.box.draft.document.line_count, screen.rows // 2)
        return rows[-max(screen.rows - typed - 3, 1) :]

    def _activity(self) -> Iterator[RenderableType]:
        yield from self._transcript.open_todos()
        if self._approvals.waiting:
            yield plain(self.translate("terminal.after_typing"), "yellow")
        elif self.busy:
            doing = self._transcript.progress or self.translate(
                "terminal.working", seconds=time.monotonic() - self._began
            )
            yield plain(f"{doing} · {self.translate('terminal.esc_stops')}", "dim")
        for text in [*self._steering, *self._entered]:
            yield line((self.translate("terminal.queued"), "cyan"), (slash.without_secrets(text), "dim"))
        for text in self._next_turn:
            yield line((self.translate("terminal.next_turn"), "cyan"), (text, "dim"))
        for path in self.box.attached:
            yield Marked("+ ", line((path.name, "dim")))
        if self._plan_next:
            yield plain(self.translate("terminal.plan_next"), "dim")

    def _below(self) -> list[str]:
        if time.monotonic() - self._leave_offered < SECOND_PRESS_SECONDS:
            return self.screen.lines(indented(plain(self.translate("terminal.again_to_leave"), "yellow")))
        window = self.session.turn.window if self.session.turn else self._window
        return self.screen.lines(
            indented(Group(*status_rows(self.session, window, self._notes, self.screen.width - 2)))
        )
