"""A session's background jobs: commands that go on after their call has returned."""

import asyncio
import time
from collections.abc import Callable

from glasshound.core.events import Job, JobState
from glasshound.tools.shell.command import StartedCommand

_LABEL_CHARACTERS = 80


class BackgroundJob:
    def __init__(self, number: int, command: StartedCommand, moved: bool, announce: Callable[[Job], None]) -> None:
        self.number, self.command, self._announce = number, command, announce
        self.moved = moved  # it was too slow for its call, so its result is still owed
        self.state: JobState = "running"
        self.reader = command.ctx.caller.partition(" ")[0]  # the session whose model hears of its end
        self.end_seen = False  # by that model
        self._on_end: list[Callable[[], None]] = []
        self._ended_at: float | None = None
        self._watching = asyncio.create_task(self._watch())
        announce(self.event)

    @property
    def is_running(self) -> bool:
        return self.state == "running"

    @property
    def seconds(self) -> int:
        return round((self._ended_at or time.monotonic()) - self.command.started)

    @property
    def event(self) -> Job:
        status = self.command.process.status if self.state == "ended" else None
        line = " ".join(self.command.ctx.secrets.mask(self.command.line).split())  # masked whole, before it is cut
        label = line if len(line) <= _LABEL_CHARACTERS else line[: _LABEL_CHARACTERS - 1] + "…"
        return Job(self.number, label, self.state, status)

    def when_ended(self, callback: Callable[[], None]) -> None:
        if self.is_running:
            self._on_end.append(callback)
        else:
            callback()

    async def refresh(self) -> None:
        """Notice an end that the watching task has not come to yet."""
        if await self.command.process.wait(0) is not None:
            self._end("ended")

    async def stop(self, state: JobState) -> None:
        """Stop what is left of it. A job that has already ended keeps its status."""
        await self.refresh()
        self._watching.cancel()
        try:
            await self.command.process.stop()
        finally:
            self._end(state)

    async def _watch(self) -> None:
        await self.command.process.wait(None)
        self._end("ended")

    def _end(self, state: JobState) -> None:
        if self.is_running:
            self.state, self._ended_at = state, time.monotonic()
            self._announce(self.event)
            while self._on_end:
                self._on_end.pop()()


class BackgroundJobs(dict[int, BackgroundJob]):
    """By number. `announce` gets an event when a job starts and when it ends."""

    def __init__(self, announce: Callable[[Job], None] = lambda event: None) -> None:
        self._announce = announce
        self.last_number = 0  # it goes on from a resumed session's, so that an old number never names a new job

    @property
    def running(self) -> list[BackgroundJob]:
        return [job for job in self.values() if job.is_running]

    def hand_over(self, session: str, parent: str) -> None:
        """When a sub-agent ends, its caller hears of the jobs that it leaves."""
        for job in self.values():
            if job.reader == session:
                job.reader = parent

    def add(self, command: StartedCommand, moved: bool) -> BackgroundJob:
        self.last_number += 1
        job = self[self.last_number] = BackgroundJob(self.last_number, command, moved, self._announce)
        command.ctx.state.closing.push_async_callback(job.stop, "closed")
        return job
