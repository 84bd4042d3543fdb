"""Stopping a headless turn or a download with a signal."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Coroutine

INSISTING_SECONDS = 1  # sooner than this, a second signal is only the first one passed on by a parent


def stop_on_signals(stop: Callable[[], object]) -> None:
    """A plugin's code may never return, so a user who insists ends the process. The journal survives that."""
    loop, first = asyncio.get_running_loop(), list[float]()

    def handle(number: int, frame: object) -> None:
        first.append(time.monotonic())
        if first[-1] - first[0] > INSISTING_SECONDS:
            os._exit(130)
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            # asyncio's own handler is replaced at once, but it makes the signal wake the loop from any thread.
            loop.add_signal_handler(number, lambda: None)
            signal.signal(number, handle)


def run_cancellable(work: Coroutine[object, object, object]) -> None:
    """As `asyncio.run`, but a signal cancels the work, which raises `CancelledError`."""

    async def run() -> None:
        task = asyncio.create_task(work)
        stop_on_signals(task.cancel)
        await task

    asyncio.run(run())
