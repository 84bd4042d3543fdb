"""The single thread that fetches, loads and runs local weights, one job at a time."""

import asyncio
import atexit
import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import TypeVar

from glasshound.core.events import Event, Progress, Stage

PROGRESS_SECONDS = 0.3
EXIT_SECONDS = 2.0
T = TypeVar("T")


class Stopped(BaseException):
    """Unwinds a cancelled job. It is not an Exception, so that libraries do not catch it."""


class InferenceJob:
    """Carries events from the worker to the caller. Slow work must call `check` or `progress` often."""

    def __init__(self, work: Callable[["InferenceJob"], Iterable[Event]]) -> None:
        self.stopped = threading.Event()
        self.outbox: asyncio.Queue[Event | BaseException | None] = asyncio.Queue()
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._reported = ("", 0.0)

    def check(self) -> None:
        if self.stopped.is_set():
            raise Stopped

    def progress(self, stage: Stage, done: int, total: int | None = None) -> None:
        self.check()
        last_stage, last_time = self._reported
        if stage != last_stage or done == total or time.monotonic() - last_time >= PROGRESS_SECONDS:
            self._reported = (stage, time.monotonic())
            self._send(Progress(stage=stage, done=done, total=total))

    def run(self) -> None:
        try:
            self.check()
            for event in self._work(self):
                self._send(event)
                self.check()
        except Stopped:
            return
        except BaseException as error:  # noqa: BLE001 - raised again where the job was asked for
            self._send(error)
        else:
            self._send(None)

    def _send(self, item: Event | BaseException | None) -> None:
        try:
            self._loop.call_soon_threadsafe(self.outbox.put_nowait, item)
        except RuntimeError:  # the loop has closed
            self.stopped.set()


class InlineJob(InferenceJob):
    """A job for brief work on the caller's own thread. It reports nothing."""

    def __init__(self) -> None:
        self.stopped = threading.Event()

    def progress(self, stage: Stage, done: int, total: int | None = None) -> None:
        pass


class Worker:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[InferenceJob | None] = queue.SimpleQueue()
        self._active: set[InferenceJob] = set()
        # A daemon, so that a stalled download cannot keep the process alive.
        self._thread = threading.Thread(target=self._serve, name="glasshound-local", daemon=True)
        self._thread.start()
        atexit.register(self._shut_down)

    async def stream(self, work: Callable[[InferenceJob], Iterable[Event]]) -> AsyncGenerator[Event]:
        job = InferenceJob(work)
        self._active.add(job)
        self._jobs.put(job)
        try:
            while (item := await job.outbox.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            job.stopped.set()
            self._active.discard(job)

    async def result(self, work: Callable[[InferenceJob], T], on_event: Callable[[Event], object]) -> T:
        """Run `work` and return its result. `on_event` gets its progress."""
        results: list[T] = []

        def keep(job: InferenceJob) -> tuple[()]:
            results.append(work(job))
            return ()

        async for event in self.stream(keep):
            on_event(event)
        return results[0]

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.run()

    def _shut_down(self) -> None:
        # Python aborts if it exits while a thread is inside torch, so give the thread a moment to leave.
        for job in list(self._active):
            job.stopped.set()
        self._jobs.put(None)
        self._thread.join(EXIT_SECONDS)
