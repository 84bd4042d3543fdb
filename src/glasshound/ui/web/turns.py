"""What is entered on the page. Each prompt or command is a task of its own, which outlives the request and the page."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import Struct, field

from glasshound.core.commands import Stop
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Fork, RunStart
from glasshound.core.i18n import Lang
from glasshound.engine.mentions import mentioned_files
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.commands import slash
from glasshound.ui.render.events import describe_event, printable
from glasshound.ui.web.frontend import Reply, WebFrontend
from glasshound.ui.web.sidebar import SidebarOverrides, on_backend, options_for
from glasshound.ui.web.uploads import Uploads

MOST_RESTING = 8  # sessions whose jobs, servers and browsers wait for their next turn


class Prompt(Struct):
    text: str
    session: str | None = None  # the one to continue
    chosen: SidebarOverrides = field(default_factory=SidebarOverrides)
    uploads: list[str] = []
    steers: bool = False  # a turn is running, so text that is no command is for that
    task: str = ""  # the page's name for this work, by which it asks how far that is, or stops it


class Turns:
    def __init__(self, options: SessionOptions) -> None:
        self.options = replace(options, interactive=True, use_approval_timeout=True)
        self.uploads = Uploads()
        self._tasks: dict[WebFrontend, asyncio.Task[None]] = {}
        self._resting: dict[str | None, Session] = {}  # oldest first; under None, one that has had no turn yet

    async def enter(self, prompt: Prompt, lang: Lang) -> Reply:
        """Returns once a turn has started, or a command has ended or asks something. A failure before is raised."""
        held = [frontend for frontend in self._tasks if frontend.session.id == prompt.session]
        for frontend in held:
            if frontend.answer:  # its page has moved on
                frontend.answer.cancel()
        running = next((frontend.session for frontend in held if frontend.session.turn), None)
        if held and not running:  # the page learns that a turn has ended a moment before its session is free
            await asyncio.wait([self._tasks[frontend] for frontend in held])
        options = options_for(self.options, prompt.session, prompt.chosen)
        options = replace(options, settings={**options.settings, "language": lang})
        rested = None if running else self._resting.pop(prompt.session, None)
        frontend = WebFrontend(running or rested or Session(options), lang, self.fork, prompt.task)
        obey = partial(self._obey, frontend, prompt)
        work = obey() if running else self._own(frontend, obey, prompt, options if rested else None)
        return await self._begin(frontend, work)

    async def fork(self, options: SessionOptions, lang: Lang) -> Reply:
        """Returns once the fork's turn goes on."""
        session = Session(replace(options, settings={**options.settings, "language": lang}))
        frontend, kept = WebFrontend(session, lang, self.fork), SidebarOverrides.of(session)
        frontend.reply = Reply(forked=True, chosen=SidebarOverrides(added=kept.added, settings=kept.settings))
        frontend.plays = True
        return await self._begin(frontend, self._own(frontend, session.run_fork, Prompt(""), None))

    async def answer(self, dialog: str, answer: list[str] | None) -> Reply:
        """No answer cancels the command."""
        frontend = self.face_of(dialog)
        if not frontend or not frontend.answer or frontend.answer.done():
            raise GlasshoundError("page.no_dialog")
        frontend.answer.cancel() if answer is None else frontend.answer.set_result(answer)
        return await self._next_reply(frontend)

    def face_of(self, task: str) -> WebFrontend | None:
        return next((frontend for frontend in self._tasks if frontend.id == task), None)

    async def rejoin(self, task: str) -> Reply:
        """For a page that was reloaded while its command was at work."""
        frontend = self.face_of(task)
        return await self._next_reply(frontend) if frontend and not frontend.plays else Reply()

    def stop(self, task: str) -> None:
        """A command that has begun a turn is left to that turn's own Stop."""
        if (frontend := self.face_of(task)) and not (frontend.plays or self._tasks[frontend].cancelling()):
            frontend.show_message("travel.stopped")
            self._tasks[frontend].cancel()

    async def close(self) -> None:
        while self._tasks:
            for frontend, task in self._tasks.items():
                frontend.session.send(Stop())
                if not (frontend.plays or task.cancelling()):
                    task.cancel()
            await asyncio.wait(self._tasks.values(), timeout=0.1)
        await asyncio.gather(*(session.close() for session in self._resting.values()))
        self.uploads.close()

    async def _begin(self, frontend: WebFrontend, work: Coroutine[Any, Any, None]) -> Reply:
        self._tasks[frontend] = asyncio.create_task(work)
        self._tasks[frontend].add_done_callback(lambda _: self._tasks.pop(frontend))
        return await self._next_reply(frontend)

    async def _next_reply(self, frontend: WebFrontend) -> Reply:
        task, reply = self._tasks[frontend], frontend.flushed
        either: list[asyncio.Future[Any]] = [reply, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if reply.done():
            return reply.result()
        if not task.cancelled():
            task.result()
        return frontend.reply

    async def _own(
        self,
        frontend: WebFrontend,
        work: Callable[[], Awaitable[object]],
        prompt: Prompt,
        resuming: SessionOptions | None,
    ) -> None:
        session, started = frontend.session, False

        def listen(event: Event) -> None:
            nonlocal started
            if isinstance(event, RunStart | Fork):
                started = frontend.reply.started = True
                frontend.reply.session = session.id
                self.uploads.forget(prompt.uploads)
                frontend.flush()
            elif not session.recorder.conversation.turn and (text := describe_event(event, frontend.lang)):
                frontend.table([(text,)])  # a session with no turn is not kept, so the page would never draw it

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
            # Only a failing journal gets here, and so the page cannot be told.
            print(printable(error.worded(session.settings.lang)), file=sys.stderr)
        finally:
            session.recorder.listeners.remove(listen)
            await self._put_down(session)

    async def _put_down(self, session: Session) -> None:
        key = session.id if session.recorder.conversation.turn else None
        try:
            await session.release_lock()
        finally:
            spare = [self._resting.pop(key)] if key in self._resting else []
            self._resting[key] = session
            spare += [self._resting.pop(oldest) for oldest in list(self._resting)[:-MOST_RESTING]]
            await asyncio.gather(*(one.close() for one in spare))

    async def _obey(self, frontend: WebFrontend, prompt: Prompt) -> None:
        session = frontend.session
        if command := slash.parse(prompt.text, session):
            before, model = SidebarOverrides.of(session), session.model_name
            await slash.run(frontend, *command)
            if frontend.reply.forked:
                return
            if kept := frontend.reply.chosen:  # for a new session
                kept.backend = prompt.chosen.backend
                return
            frontend.reply.chosen = prompt.chosen.following(before, SidebarOverrides.of(session))
            if session.model_name != model and session.recorder.conversation.turn:  # else it would keep its last
                frontend.reply.chosen.model = session.model_name or ""
        else:
            frontend.send(prompt.text)
        if not frontend.prompt:
            return
        text, plan = frontend.prompt
        if (name := session.model_name) and not session.turn:
            moved = on_backend(name, prompt.chosen.backend, session.models.catalog, session.settings)
            if moved != name:
                session.use_model(moved)
        uploaded = self.uploads.files(prompt.uploads, session.journal.spill(session.id))
        await session.run(text, [*uploaded, *mentioned_files(text, session.tool_context)], plan)
