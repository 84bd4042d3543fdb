"""Forks run in the test's own process."""

import asyncio

from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.insight.fork import ForkRequest, fork


def forked(session, step, *, model=None, agent=None, settings=None, **change):
    """The fork's own events."""

    async def play():
        options = SessionOptions(model=model, agent=agent, settings=settings or {})
        async with Session(fork(options, session, ForkRequest(step, **change))) as opened:
            events = []
            opened.recorder.listeners.append(events.append)
            await opened.run_fork()
        return events

    return asyncio.run(play())
