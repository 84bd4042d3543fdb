"""Runs the web UI's prompts and commands. Each is a task of its own, which outlives the request and the page."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import Struct, field

from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Fork, RunStart
from glasshound.core.i18n import Lang
from glasshound.core.key_commands import around_key_command
from glasshound.core.turn_commands import Stop
from glasshound.engine.attachments import mentioned_files
from glasshound.engine.options import Handover, SessionOptions, typed_part
from glasshound.engine.session import Session
from glasshound.ui.commands import model_setup, setup, slash, user_shell
from glasshound.ui.commands.registry import is_reserved
from glasshound.ui.render.events import describe_event, printable
from glasshound.ui.web.frontend import WebFrontend, WebReply
from glasshound.ui.web.prompt_box import WebCommand
from glasshound.ui.web.sidebar import SidebarOverrides, on_backend, options_for
from glasshound.ui.web.uploads import UploadStore

MAX_IDLE_SESSIONS = 8  # these keep their jobs, servers and browsers for their next turn


class Submission(Struct):
    text: str
    session: str | None = None  # the one to continue
    chosen: SidebarOverrides = field(default_factory=SidebarOverrides)
    uploads: list[str] = []
    steers: bool = False  # a turn is running, and text that is not a command steers it
    task: str = ""  # the browser's id for this work, to poll or stop it
    typed: bool = False  # else a button sent it, and it is left out of the history


class TurnRunner:
    def __init__(self, options: SessionOptions) -> None:
        self.options = replace(options, interactive=True, use_approval_timeout=True)
        self.uploads = UploadStore()
        self._tasks: dict[WebFrontend, asyncio.Task[None]] = {}
        self._idle: dict[str | None, Session] = {}  # oldest first; the key is None before the first turn

    async def submit(self, prompt: Submission, lang: Lang) -> WebReply:
        """Return once a turn has started, or a command has ended or asks something. An earlier failure is raised."""
        holders = [frontend for frontend in self._tasks if frontend.session.id == prompt.session]
        for frontend in holders:
            if frontend.answer:  # the user has left that dialog
                frontend.answer.cancel()
        running = next((frontend.session for frontend in holders if frontend.session.turn), None)
        if holders and not running:  # the browser sees a turn end just before its session is free
            await asyncio.wait([self._tasks[frontend] for frontend in holders])
        options = options_for(self.options, prompt.session, prompt.chosen)
        options = replace(options, settings={**options.settings, "language": lang})
        idle = None if running else self._idle.pop(prompt.session, None)
        frontend = WebFrontend(running or idle or Session(options), lang, self.fork, prompt.task)
        handle = partial(self._handle, frontend, prompt)
        work = handle() if running else self._with_session(frontend, handle, prompt, options if idle else None)
        return await self._start_task(frontend, work)

    async def fork(self, options: SessionOptions, lang: Lang) -> WebReply:
        """Return once the fork's turn has started."""
        session = Session(replace(options, settings={**options.settings, "language": lang}))
        frontend, overrides = WebFrontend(session, lang, self.fork), SidebarOverrides.of(session)
        chosen = SidebarOverrides(added=overrides.added, settings=overrides.settings)
        frontend.reply = WebReply(forked=True, chosen=chosen)
        frontend.runs_turn = True
        return await self._start_task(frontend, self._with_session(frontend, session.run_fork, Submission(""), None))

    async def answer(self, dialog: str, answer: list[str] | None) -> WebReply:
        """An `answer` of None cancels the command."""
        frontend = self.frontend_of(dialog)
        if not frontend or not frontend.answer or frontend.answer.done():
            raise GlasshoundError("page.no_dialog")
        frontend.answer.cancel() if answer is None else frontend.answer.set_result(answer)
        return await self._next_reply(frontend)

    def frontend_of(self, task: str) -> WebFrontend | None:
        return next((frontend for frontend in self._tasks if frontend.id == task), None)

    async def rejoin(self, task: str) -> WebReply:
        """Wait again for a command's reply, after the page was reloaded."""
        frontend = self.frontend_of(task)
        return await self._next_reply(frontend) if frontend and not frontend.runs_turn else WebReply()

    def stop(self, task: str) -> None:
        """Cancel a command, or a prompt's wait for its key. A turn that has started is stopped by `Stop` instead."""
        if not (frontend := self.frontend_of(task)):
            return
        if frontend.runs_turn:
            frontend.session.models.stop_fetching()
        elif not self._tasks[frontend].cancelling():
            frontend.show_message("travel.stopped")
            self._tasks[frontend].cancel()

    async def close_idle(self, session: str) -> None:
        """End the jobs, servers and browser of a session that was deleted."""
        if idle := self._idle.pop(session, None):
            await idle.close()

    async def close(self) -> None:
        while self._tasks:
            for frontend, task in self._tasks.items():
                frontend.session.send(Stop())
                if not (frontend.runs_turn or task.cancelling()):
                    task.cancel()
            await asyncio.wait(self._tasks.values(), timeout=0.1)
        await asyncio.gather(*(session.close() for session in self._idle.values()))
        self.uploads.close()

    async def _start_task(self, frontend: WebFrontend, work: Coroutine[Any, Any, None]) -> WebReply:
        self._tasks[frontend] = asyncio.create_task(work)
        self._tasks[frontend].add_done_callback(lambda _: self._tasks.pop(frontend))
        return await self._next_reply(frontend)

    async def _next_reply(self, frontend: WebFrontend) -> WebReply:
        task, reply = self._tasks[frontend], frontend.flushed
        either: list[asyncio.Future[Any]] = [reply, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if reply.done():
            return reply.result()
        if not task.cancelled() and (error := task.exception()):
            if not (frontend.reply.said and isinstance(error, Exception)) or frontend.runs_turn:
                raise error
            frontend.show_failure(
                report_crash(error)
            )  # what the command showed before it failed may have been paid for
        return frontend.reply

    async def _with_session(
        self,
        frontend: WebFrontend,
        work: Callable[[], Awaitable[object]],
        prompt: Submission,
        resuming: SessionOptions | None,
    ) -> None:
        """Open or resume the session, do the work, and leave the session idle. Reply as soon as a turn starts."""
        session, started = frontend.session, False
        around_key_command.set(frontend.show_key_command)

        def listen(event: Event) -> None:
            nonlocal started
            if isinstance(event, RunStart | Fork):
                started = frontend.reply.started = True
                frontend.reply.session = session.id
                self.uploads.forget(prompt.uploads)
                frontend.flush()
            elif not session.recorder.conversation.turn and (text := describe_event(event, frontend.lang)):
                frontend.table([(text,)])  # a session with no turn is not stored, so the stream would miss this

        if not resuming:
            await session.open()
        session.recorder.listeners.append(listen)
        try:
            if resuming:
                await session.resume(resuming)
            await work()
        except GlasshoundError as error:
            if not started:
                raise
            # Only a failing journal gets here, and so the browser cannot be told.
            print(printable(error.worded(session.settings.lang)), file=sys.stderr)
        finally:
            session.recorder.listeners.remove(listen)
            await self._make_idle(session)

    async def _make_idle(self, session: Session) -> None:
        key = session.id if session.recorder.conversation.turn else None
        try:
            await session.release_lock()
        finally:
            evicted = [self._idle.pop(key)] if key in self._idle else []
            self._idle[key] = session
            evicted += [self._idle.pop(oldest) for oldest in list(self._idle)[:-MAX_IDLE_SESSIONS]]
            await asyncio.gather(*(one.close() for one in evicted))

    async def _handle(self, frontend: WebFrontend, prompt: Submission) -> None:
        if command := slash.parse(prompt.text, frontend.session):
            await _run_command(frontend, prompt.chosen, *command)
        elif line := user_shell.parse(prompt.text):
            frontend.session.config.require_folder()
            await WebCommand(frontend, line, self.uploads).run()
        else:
            frontend.send(prompt.text)
        try:
            if frontend.prompt:
                await self._run_prompt(frontend, prompt, *frontend.prompt)
        except GlasshoundError as error:
            if error.code != "turn.no_model":
                raise
            frontend.runs_turn, frontend.reply.unsent = False, True
            await _run_command(frontend, prompt.chosen, "model", model_setup.ADD)
            frontend.show_message("recovery.send_now")

    async def _run_prompt(
        self, frontend: WebFrontend, prompt: Submission, text: str, plan: bool, handover: Handover | None
    ) -> None:
        session = frontend.session
        if (name := session.model_name) and not session.turn:
            renamed = on_backend(name, prompt.chosen.backend, session.models.catalog, session.settings)
            if renamed != name:
                session.config.use_model(renamed)
        frontend.reply.first_run = setup.show_if_new(frontend, is_reserved)
        uploaded = self.uploads.files(prompt.uploads, session.journal.spill(session.id))
        mentioned = mentioned_files(typed_part(text, handover), session.tool_context)
        handover = handover or Handover()
        handover = replace(handover, attached=(*self.uploads.sections(prompt.uploads), *handover.attached))
        await session.run(text, [*uploaded, *mentioned], plan, handover)


async def _run_command(frontend: WebFrontend, chosen: SidebarOverrides, name: str, argument: str) -> None:
    """Run a slash command, and tell the sidebar what it changed."""
    session = frontend.session
    before, model = SidebarOverrides.of(session), session.model_name
    await slash.run(frontend, name, argument)
    if frontend.reply.forked:
        return
    if overrides := frontend.reply.chosen:  # for a new session
        overrides.backend = chosen.backend
        return
    frontend.reply.chosen = chosen.with_changes(before, SidebarOverrides.of(session))
    if session.model_name != model and session.recorder.conversation.turn:  # or it would keep the old one
        frontend.reply.chosen.model = session.model_name or ""
