"""Turns run in the test's own process, against the rig's scripted model."""

import asyncio

from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session


def open_session(
    rig, *, resume=None, interactive=False, use_approval_timeout=False, add_dirs=(), harness=None, **settings
):
    options = SessionOptions(
        rig.project,
        resume,
        model="scripted",
        harness=harness,
        settings=settings,
        add_dirs=add_dirs,
        interactive=interactive,
        use_approval_timeout=use_approval_timeout,
    )
    return Session(options)


async def play(rig, session, *script, prompt="Do the task.", react=None, **how):
    """The turn's events. `react` sees each one, and may return a command to send."""
    rig.model.script[:] = script
    events = []

    def listen(event):
        events.append(event)
        if react and (command := react(event)):
            session.send(command)

    session.recorder.listeners.append(listen)
    await asyncio.wait_for(session.run(prompt, **how), 60)
    session.recorder.listeners.remove(listen)
    assert not rig.model.rejected, rig.model.rejected
    return events


def drive(rig, *script, prompt="Do the task.", react=None, plan=False, attach=(), **options):
    """One turn in a session of its own. Someone attends if there is a `react`."""

    async def turn():
        async with open_session(rig, interactive=react is not None, **options) as session:
            return await play(rig, session, *script, prompt=prompt, react=react, plan=plan, attach=attach)

    return asyncio.run(turn())


def of(events, kind):
    return [event for event in events if event.type == kind]


def outcomes(events):
    return [result.outcome for result in of(events, "tool_result")]
