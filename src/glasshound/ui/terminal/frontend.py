"""The terminal UI's `Frontend`. It runs what the user enters as a prompt, a command or steering."""

import asyncio
import base64
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.console import Group, RenderableType

from glasshound.core import events
from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import translate, well_formed
from glasshound.core.key_commands import around_key_command
from glasshound.core.turn_commands import Steer, Stop
from glasshound.engine.attachments import mentioned_files
from glasshound.engine.options import Handover, SessionOptions, typed_part
from glasshound.engine.session import MAX_PROMPT, Session
from glasshound.ui.commands import basic, model_setup, setup, slash, trust, user_shell
from glasshound.ui.commands.frontend import Choice
from glasshound.ui.commands.registry import is_reserved
from glasshound.ui.terminal import blocks
from glasshound.ui.terminal.approvals import Approvals
from glasshound.ui.terminal.blocks import Prefixed, indented, line, plain
from glasshound.ui.terminal.completion import PromptCompleter
from glasshound.ui.terminal.dialogs import Dialog, Picker
from glasshound.ui.terminal.input import InputBox, PromptHistory, copy_text, paste_image
from glasshound.ui.terminal.last_agent import remember_agent
from glasshound.ui.terminal.plugins import follow_up
from glasshound.ui.terminal.screen import Screen
from glasshound.ui.terminal.shell import ShellCommand
from glasshound.ui.terminal.status import status_rows
from glasshound.ui.terminal.transcript import Transcript

LONG_TURN_SECONDS = 10  # after a turn this long, the user may be looking elsewhere
SECOND_PRESS_SECONDS = 2
_UNTRUSTED = ("plugins.untrusted", "plugins.untrusted_agents")
PRELOAD_SECONDS = 0.1  # after the start, so that the prompt is drawn first
_TURN_END_HOOKS = ("interactive_turn_end", "interactive_turn_cancel")


class TerminalFrontend:
    def __init__(self, session: Session, attach: list[Path], plan: bool) -> None:
        self.session = session
        self.screen = Screen()
        history = PromptHistory(lambda text: self.session.secrets.mask(text))
        self.box = InputBox(self.screen, history, PromptCompleter(lambda: self.session))
        self._pasted = TemporaryDirectory(prefix="glasshound-")
        self.box.attached += [expand_user(path).absolute() for path in attach]
        self._plan_next = plan
        self._entered: list[str] = []  # waiting for the command before them
        self._steering: list[str] = []  # sent to the turn, and not yet read
        self._next_turn: list[str] = []  # these have attachments, which steering cannot carry
        self._turn: asyncio.Task[None] | None = None
        self._command: asyncio.Task[None] | None = None  # one runs at a time
        self._shell: ShellCommand | None = None
        self._window: int | None = None
        self._window_is_assumed = False
        self._asked_model: str | None = None  # the latest whose server has been asked for its window
        self._notes: list[str] = []  # from plugins, for the status line
        self._agent = session.agent.name
        self._will_ask_for_trust = False  # if so, no warning sends the user to another command for it
        self._started = self._leave_pressed = float("-inf")
        self.box.build_layout(self._above, self._below, lambda: self.translate("terminal.search"))

    async def run(self, first_prompt: str | None = None, login_only: bool = False) -> int:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, info: self._show_stray(info.get("exception") or OSError(info["message"])))
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self.leave, 128 + number)
        around_key_command.set(self._lend_terminal)
        try:
            self._will_ask_for_trust = not login_only
            await self._attach_session()
            self._will_ask_for_trust = False
            if login_only:
                self.run_command(self._log_in())
            elif trust.has_pending(self.session) or setup.is_new(self.session) or not self.session.model_name:
                self.run_command(self._first_run())

            def begin() -> None:
                self._start_clock()
                loop.call_later(PRELOAD_SECONDS, lambda: self.session.preload_model())
                if first_prompt:
                    self.box.draft.history.append_string(first_prompt)
                    self.enter(first_prompt)

            return await self.screen.app.run_async(begin, set_exception_handler=False)
        except (EOFError, OSError):  # the terminal has gone
            return 128 + signal.SIGHUP
        finally:
            await self._close()

    @property
    def busy(self) -> bool:
        return bool(self._turn or self._command)

    # Actions for key bindings and commands

    def enter(self, text: str) -> None:
        self._entered.append(text)
        self._advance()

    def run_command(self, work: Coroutine[Any, Any, None]) -> None:
        if self._command:
            work.close()
            return
        self._started = self._started if self._turn else time.monotonic()
        self._command = asyncio.create_task(work)
        self._command.add_done_callback(self._command_done)

    def send(self, prompt: str, plan: bool = False, handover: Handover | None = None) -> None:
        self._started = time.monotonic()
        self._turn = asyncio.create_task(self._run_prompt(prompt, plan, handover))

    def stop(self) -> bool:
        """Stop the command or the turn. Return whether there was one."""
        if self._command and not self._command.cancelling():
            self._command.cancel()
        elif self._turn:
            self.session.send(Stop())
        return self.busy

    async def switch(self, options: SessionOptions) -> None:
        if not await basic.may_leave_session(self):
            raise asyncio.CancelledError  # as when the user backs out of any question
        old, self.session = self.session, Session(options)
        self._show_resume_hint(old)
        await asyncio.shield(old.close())
        await self._attach_session()

    async def fork(self, options: SessionOptions) -> None:
        await self.switch(options)
        self._started = time.monotonic()
        self._turn = asyncio.create_task(self._run_fork())

    def progress(self, event: events.Progress) -> None:
        self._transcript.show(event)

    def confirm_leave(self) -> None:
        if time.monotonic() - self._leave_pressed < SECOND_PRESS_SECONDS:
            self.run_command(basic.exit_(self, ""))
        self._leave_pressed = time.monotonic()
        asyncio.get_running_loop().call_later(SECOND_PRESS_SECONDS, self.screen.changed)

    def leave(self, status: int = 0) -> None:
        self._entered.clear()
        self._next_turn.clear()
        if self.screen.app.is_running and not self.screen.app.is_done:
            self.screen.app.exit(result=status)

    # Showing and asking

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.session.settings.lang, **data)

    def show_message(self, code: str, /, **data: Any) -> None:
        self.screen.print(indented(plain(self.translate(code, **data))))

    def show_error(self, error: BaseException) -> None:
        error = report_crash(error, "terminal.fault")
        text = self.session.secrets.mask(error.worded(self.session.settings.lang))
        self.screen.paragraph(blocks.warning(text, "red"))

    def _show_stray(self, error: BaseException) -> None:
        if not self.session.extensions.hooks.report_stray(error):
            self.show_error(error)

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self.screen.print(indented(blocks.Grid(rows)))
            self.screen.gap()

    def diff(self, text: str) -> None:
        self.screen.print(blocks.Diff(text.rstrip("\n").split("\n")))

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str:
        return (await self.box.ask(Picker(title, self.translate("terminal.picker"), choices, current, many=False)))[0]

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]:
        return await self.box.ask(Picker(title, self.translate("terminal.ticker"), choices, None, many=True))

    async def ask(self, question: str, secret: bool = False) -> str:
        hint = plain(self.translate("terminal.hidden" if secret else "terminal.cancel"), "dim")
        return (await self.box.ask(Dialog(question, hint, secret=secret)))[0]

    async def edit(self, text: str) -> str:
        buffer = Buffer(document=Document(text))
        await buffer.open_in_editor()
        return buffer.text

    async def copy(self, text: str) -> None:
        if await asyncio.to_thread(copy_text, text):
            self.show_message("terminal.copied")
        else:
            self.screen.output.write_raw(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a")
            self.show_message("terminal.copied_by_terminal")

    async def paste(self) -> None:
        self.box.attached.append(await asyncio.to_thread(paste_image, Path(self._pasted.name)))

    @asynccontextmanager
    async def _lend_terminal(self, name: str) -> AsyncIterator[None]:
        """Leave the keyboard to a key's command. Ctrl-C still arrives, as a signal."""
        async with in_terminal():
            self.screen.output.write(self.translate("terminal.key_command", name=name))
            self.screen.output.write_raw("\r\n")
            self.screen.output.flush()
            yield

    # Running prompts and commands

    async def _log_in(self) -> None:
        """Leave afterwards, with a status that tells an editor whether it worked."""
        status = 1
        try:
            await (slash.run(self, "login", "") if self.session.model_name else model_setup.set_up_model(self))
            status = 0
        finally:
            asyncio.get_running_loop().call_later(0.1, self.leave, status)  # once an error has been shown

    async def _first_run(self) -> None:
        setup.show_if_new(self, is_reserved)
        await trust.ask_about_files(self)
        if not self.session.model_name:
            await model_setup.set_up_model(self)

    def _advance(self) -> None:
        while self._entered and not self._command and not (self._turn and not self.session.turn):
            text = self._entered.pop(0)
            bare = text.strip()
            if command := slash.parse(text, self.session):
                if command[0] != "plan":  # which shows as its turn's prompt
                    self.screen.paragraph(blocks.user_prompt(self.session.secrets.mask(slash.without_secrets(bare))))
                self.run_command(slash.run(self, *command))
            elif shell_line := user_shell.parse(text):
                self.screen.paragraph(blocks.user_prompt(self.session.secrets.mask(bare)))
                self._shell = ShellCommand(self.screen, self.session, shell_line)
                self.run_command(self._shell.run())
            else:
                self._submit_prompt(text)

    def _submit_prompt(self, text: str) -> None:
        if not self.session.model_name:
            self.box.restore_draft(text)
            self.run_command(model_setup.set_up_model(self))
        elif not self._turn:
            self.send(text)
        elif self.box.attached or len(text) > MAX_PROMPT or mentioned_files(text, self.session.tool_context):
            self._next_turn.append(text)
        else:
            self._steering.append(text)
            self.session.send(Steer(text))

    async def _run_prompt(self, prompt: str, plan: bool, handover: Handover | None) -> None:
        session, turns = self.session, self.session.recorder.conversation.turn
        attached, planned = self.box.attached, self._plan_next
        self.box.attached, self._plan_next = [], False

        async def run() -> events.RunEnd:
            files = [*dict.fromkeys([*attached, *mentioned_files(typed_part(prompt, handover), session.tool_context)])]
            return await session.run(prompt, files, plan or planned, handover)

        end = await self._run_turn(run())
        if not end and session.recorder.conversation.turn == turns:
            if not handover:  # as a draft, it would go to the session's own agent
                self.box.restore_draft(f"/plan {prompt}" if plan else prompt)
            self.box.attached[:0], self._plan_next = attached, planned
        self._turn_done(end)
        if end and not self.busy and any(map(session.extensions.hooks.has, _TURN_END_HOOKS)):
            self.run_command(follow_up(self, prompt, end))

    async def _run_fork(self) -> None:
        self._turn_done(await self._run_turn(self.session.run_fork()))

    async def _run_turn(self, turn: Awaitable[events.RunEnd]) -> events.RunEnd | None:
        asyncio.get_running_loop().call_soon(self._advance)  # by then there is a turn to steer
        try:
            return await turn
        except Exception as error:  # noqa: BLE001 (no error may close the terminal UI)
            self._transcript.finish_turn()
            self.show_error(error)
            return None

    def _turn_done(self, end: events.RunEnd | None) -> None:
        reason = end.stop_reason if end else "error"
        self._turn = None
        self._approvals.close()
        if reason == "no_tool_call":
            self._entered[:0], self._next_turn = self._next_turn, []
        self.box.restore_draft("\n".join([*self._steering, *self._next_turn]))
        self._steering, self._next_turn = [], []
        long = reason != "user_stopped" and time.monotonic() - self._started > LONG_TURN_SECONDS
        if long and self.session.settings.bell:
            self.screen.bell()
        self._refresh()

    def _command_done(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            if not self._shell:
                self.show_message("terminal.cancelled")
            self.box.restore_draft("\n".join(self._entered))
            self._entered.clear()
        elif error := task.exception():
            self.show_error(error)
        self._command = self._shell = self._transcript.progress = None
        self._refresh()

    def _refresh(self) -> None:
        self._window = None
        with suppress(GlasshoundError):  # the next prompt reports the error
            self._window, self._window_is_assumed = self.session.window, self.session.window_is_assumed
        self.session.preload_model()
        self._notes = [reply.value for reply in self.session.extensions.hooks.collect("usage_status")]
        if self._agent != (chosen := self.session.agent.name):
            self._agent = chosen
            remember_agent(chosen)
        self.screen.changed()
        self._advance()

    async def _attach_session(self) -> None:
        session = self.session
        self._transcript = Transcript(self.screen, session)
        self._approvals = Approvals(self.screen, self.box, session)
        session.recorder.listeners.append(self._on_event)
        self.screen.paragraph(Prefixed("Glasshound  ", plain(str(session.folder), "dim"), "bold"))
        if turns := session.recorder.conversation.turn:
            if not session.config.options.fork:
                self.screen.print(plain(self.translate("terminal.resumed", session=session.id, turns=turns), "dim"))
            self._transcript.replay()
        else:
            self.screen.print(plain(self.translate("terminal.welcome"), "dim"))
        try:
            self._window = None
            if session.model_name:
                self._window, self._window_is_assumed = session.window, session.window_is_assumed
        except GlasshoundError as error:
            self.show_error(error)
            if error.code in ("models.unknown", "models.misspelt"):  # such as a saved default that has since gone
                self.show_message("commands.choose_another_model")
        await session.open()
        session.warn_of_other_mode()
        session.flush_notices()

    def _on_event(self, event: events.AnyEvent) -> None:
        try:
            if self._will_ask_for_trust and isinstance(event, events.Notice) and event.code in _UNTRUSTED:
                return
            if isinstance(event, events.Steering):
                masked = [well_formed(self.session.secrets.mask(text)) for text in self._steering]
                if event.text in masked:
                    del self._steering[masked.index(event.text)]
            if (
                isinstance(event, events.Job)
                and event.state == "ended"
                and not self.busy
                and self.session.settings.bell
            ):
                self.screen.bell()
            if isinstance(event, events.StepStart):
                self._asked_model = self.session.in_force[0]
            self._approvals.on_event(event)
            self._transcript.show(event)
        except Exception as error:  # noqa: BLE001 (an error in drawing must not reach the turn)
            self.show_error(error)

    async def _close(self) -> None:
        self.leave()
        self.session.send(Stop())
        if self._command:
            self._command.cancel()
        await asyncio.gather(*filter(None, [self._turn, self._command]), return_exceptions=True)
        await self.session.close()
        self._pasted.cleanup()
        self._show_resume_hint(self.session)
        self.screen.flush()

    def _show_resume_hint(self, session: Session) -> None:
        if session.recorder.conversation.turn:
            self.screen.paragraph(plain(self.translate("terminal.resume_with", session=session.id), "dim"))

    # The lines above and below the prompt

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
        lower = dialog.view(screen.width, screen.rows) if dialog else self._activity()
        rows = [*screen.lines(Group(*open_blocks)), "", *screen.lines(Group(*lower))]
        typed = 1 if dialog else min(self.box.draft.document.line_count, screen.rows // 2)
        return rows[-max(screen.rows - typed - 3, 1) :]

    def _activity(self) -> Iterator[RenderableType]:
        yield from self._transcript.open_todos()
        if self._approvals.waiting:
            yield plain(self.translate("terminal.after_typing"), "yellow")
        elif self.busy:
            seconds = time.monotonic() - self._started
            doing = self._transcript.progress or self.translate("terminal.working", seconds=seconds)
            yield plain(f"{doing} · {self.translate('terminal.esc_stops')}", "dim")
        for text in [*self._steering, *self._entered]:
            yield line((self.translate("terminal.queued"), "cyan"), (slash.without_secrets(text), "dim"))
        for text in self._next_turn:
            yield line((self.translate("terminal.next_turn"), "cyan"), (text, "dim"))
        for path in self.box.attached:
            yield Prefixed("+ ", line((path.name, "dim")))
        if self._plan_next:
            yield plain(self.translate("terminal.plan_next"), "dim")

    def _below(self) -> list[str]:
        if time.monotonic() - self._leave_pressed < SECOND_PRESS_SECONDS:
            return self.screen.lines(indented(plain(self.translate("terminal.again_to_leave"), "yellow")))
        turn = self.session.turn
        window, assumed = (turn.window, turn.window_is_assumed) if turn else (self._window, self._window_is_assumed)
        if assumed and self._asked_model != self.session.in_force[0]:  # its first turn may learn the real one
            window = None
        rows = status_rows(self.session, window, assumed, self._notes, self.screen.width - 2)
        return self.screen.lines(indented(Group(*rows)))
