"""The tools that run shell commands and follow background jobs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from msgspec import Meta

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.tools.base import Observation, Tool, tool
from glasshound.tools.context import ToolContext
from glasshound.tools.output import CommandOutput, Throttle
from glasshound.tools.shell.command import StartedCommand
from glasshound.tools.shell.jobs import BackgroundJob, BackgroundJobs

MAX_WAIT_SECONDS = 600  # so that a hung command always comes back to the model
QUIET_SECONDS = 30  # a job that has written nothing for this long may be hung
_STARTUP_SECONDS = 0.2  # long enough for a job that cannot start to fail
_STEERING_SECONDS = 0.1


@tool("command", subject="command", aliases=("shell", "run_shell_command"))
async def agent_run_shell_command(
    ctx: ToolContext,
    command: str,
    cwd: Annotated[str | None, "The folder to run in; by default the project's"] = None,
    timeout: Annotated[int, Meta(ge=1), "Seconds to wait, at most 600, before it moves to the background"] = 60,
    background: Annotated[bool, "Return at once, as for a server or a watcher"] = False,
) -> Observation:
    """Run a bash command, such as tests, a build, git or rg, and get its output, exit status and changed files.
    Each call is a new shell with no input or terminal: cd and export do not last, and nothing can answer a prompt.
    A slow command is not killed: it goes on as a background job, and you are told when it ends.
    """
    running = await StartedCommand.start(ctx, command, cwd, None)
    if ctx.only_reads:  # it was checked against the files as they are, so the model may not edit one meanwhile
        with _shown_live(ctx, running.output):
            return await running.finish_within(MAX_WAIT_SECONDS)
    if background:
        job = ctx.state.get(BackgroundJobs).add(running, moved=False)
        await running.process.wait(_STARTUP_SECONDS)
        return await _report(ctx, job)
    with _shown_live(ctx, running.output):
        if (status := await running.wait_or_stop(seconds := min(timeout, MAX_WAIT_SECONDS))) is not None:
            return running.finish(status)
        job = ctx.state.get(BackgroundJobs).add(running, moved=True)
        return running.observation(ctx.translate("jobs.moved", job=job.number, seconds=seconds))


@tool("none")
async def shell_job(
    ctx: ToolContext,
    job: Annotated[int, "Its number"],
    action: Literal["read", "wait", "stop"] = "read",
    timeout: Annotated[int, Meta(ge=1), "Seconds that wait may take, at most 600"] = 120,
) -> Observation:
    """Read, wait for or stop a background job, and get its new output. read returns at once, and wait when it ends.
    Use wait in place of sleep or repeated reads, but not on a server, which never ends.
    """
    jobs = ctx.state.get(BackgroundJobs)
    if (found := jobs.get(job)) is None:
        raise GlasshoundError("tools.no_job", job=job, jobs=list(jobs))
    if action == "stop":
        await found.stop("stopped")
    elif action == "wait":
        await _wait(ctx, found, min(timeout, MAX_WAIT_SECONDS))
    return await _report(ctx, found)


def awaited_job(ctx: ToolContext, called: Tool, arguments: Json) -> BackgroundJob | None:
    """Return the running job that a call waits for, if it does."""
    is_wait = called is shell_job and arguments["action"] == "wait"
    job = ctx.state.get(BackgroundJobs).get(arguments["job"]) if is_wait else None
    return job if job and job.is_running else None


async def _wait(ctx: ToolContext, job: BackgroundJob, seconds: float) -> None:
    """Return early when the user types, so that the model reads it. Cancelling this leaves the job running."""
    deadline = time.monotonic() + seconds
    with _shown_live(ctx, job.command.output):
        while job.is_running and time.monotonic() < deadline and not (ctx.host and ctx.host.has_steering()):
            await job.command.process.wait(_STEERING_SECONDS)
            await job.refresh()


async def _report(ctx: ToolContext, job: BackgroundJob) -> Observation:
    await job.refresh()
    command, status = job.command, job.event.status
    if job.is_running:
        quiet = round(time.monotonic() - command.output.last_written)
        code = "jobs.quiet" if quiet >= QUIET_SECONDS else "tools.job_running"
        return command.observation(ctx.translate(code, job=job.number, seconds=quiet))
    job.end_seen |= ctx.caller.startswith(job.reader)
    code = {"ended": "tools.job_ended", "user_stopped": "jobs.stopped_by_user"}.get(job.state, "tools.job_stopped")
    return command.observation(ctx.translate(code, job=job.number, status=status), not status, status)


@contextmanager
def _shown_live(ctx: ToolContext, output: CommandOutput) -> Iterator[None]:
    live = Throttle(ctx.show_output)
    output.show = live.add
    try:
        yield
    finally:
        output.show = None
        live.flush()
