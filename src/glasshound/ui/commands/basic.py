"""/plan, /init, /copy, /paste and /exit, which each ask one thing of the front end."""

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ModelMessage
from glasshound.ui.commands.frontend import Frontend, confirm

_INIT_PROMPT = """\
Look through this project, then write an AGENTS.md at its root for coding agents who are new to it. \
If there is one, improve it and keep what is still true. Cover what the project is, the commands to build, test and \
lint it, how it is laid out, and the conventions that the code does not make obvious. \
State only what you have checked, and keep it under 100 lines."""


async def plan(frontend: Frontend, text: str) -> None:
    frontend.send(text, plan=True)


async def init(frontend: Frontend, _: str) -> None:
    frontend.send(_INIT_PROMPT)


async def copy(frontend: Frontend, _: str) -> None:
    messages = reversed(frontend.session.recorder.conversation.messages)
    if not (reply := next((m.reply for m in messages if isinstance(m, ModelMessage) and m.reply.strip()), None)):
        raise GlasshoundError("commands.nothing_to_copy")
    await frontend.copy(reply)


async def paste(frontend: Frontend, _: str) -> None:
    await frontend.paste()


async def exit_(frontend: Frontend, _: str) -> None:
    if await may_leave_session(frontend):
        frontend.leave()


async def may_leave_session(frontend: Frontend) -> bool:
    """Closing a session stops its jobs, so ask first if any is running."""
    if running := frontend.session.jobs.running:
        commands = "; ".join(job.event.command for job in running)
        if not await confirm(frontend, "jobs.leave", no="jobs.stay", yes="jobs.stop_and_leave", commands=commands):
            return False
        for job in running:
            await job.stop("user_stopped")
    return True
