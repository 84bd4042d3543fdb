"""The tools that run shell commands, in the foreground and as background jobs."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from msgspec import Meta

from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext
from glasshound.tools.output import CommandOutput, Throttle
from glasshound.tools.sandbox.policy import command_policy, secrets_to_hide
from glasshound.tools.sandbox.run import SandboxedProcess, ready_engine
from glasshound.tools.shell.process import Process

MAX_COMMAND_BYTES = 100_000
_STARTUP_SECONDS = 0.2  # long enough for a job that cannot start to fail
_ANY_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" -c -- "$0"')


@dataclass
class ShellJob:
    ctx: ToolContext  # of the call that started it
    process: Process
    output: CommandOutput

    @classmethod
    async def start(cls, ctx: ToolContext, command: str, cwd: str | None, show: Callable[[str], None] | None) -> Self:
        """Whatever the command leaves running is stopped when the session closes."""
        engine = await ready_engine(ctx) if ctx.settings.sandbox else None
        hidden = await asyncio.to_thread(secrets_to_hide, ctx) if engine else ()
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise GlasshoundError("tools.long_command", limit=MAX_COMMAND_BYTES)
        output = CommandOutput(ctx, show)
        process: Process
        try:
            if not (folder := ctx.resolve(cwd or ".")).is_dir():
                raise GlasshoundError("tools.no_folder", path=cwd or ctx.folder)
            if engine:
                with ExitStack() as cleanup:
                    policy = command_policy(ctx, folder, cleanup, engine.uses_host_system, hidden)
                    program = [*_ANY_SHELL, command]
                    process = SandboxedProcess(ctx, engine, policy, program, output.receive, cleanup.pop_all())
            else:
                process = Process(command, folder, ctx.secrets.safe_environment(), output.receive)
        except (OSError, ValueError) as error:
            raise GlasshoundError("tools.cannot_start", cause=error) from error
        ctx.state.closing.push_async_callback(process.stop)
        return cls(ctx, process, output)

    def observation(self, ending: str, ok: bool = True) -> Observation:
        """Mention the sandbox only when it may be why the command failed."""
        notes = [self.output.read(final=self.process.status is not None)]
        if isinstance(self.process, SandboxedProcess) and not ok:
            hints = ["sandbox.confined", *([] if self.ctx.settings.sandbox_network else ["sandbox.offline"])]
            notes += [failure] if (failure := self.process.failure()) else map(self.ctx.translate, hints)
        return Observation("\n".join(filter(None, [*notes, ending])), ok)

    async def report(self, number: int, wait_seconds: float) -> Observation:
        status = await self.process.wait(wait_seconds)
        code = "tools.job_running" if status is None else "tools.job_ended"
        return self.observation(self.ctx.translate(code, job=number, status=status), ok=not status)


class BackgroundJobs(dict[int, ShellJob]):
    """A session's jobs, by number."""


async def run_command(
    ctx: ToolContext,
    command: str,
    cwd: str | None = None,
    timeout: float | None = None,
    show: Callable[[str], None] | None = None,
) -> Observation:
    """Run a command to its end. `show` gets all of its output as it comes, cleaned and masked but not throttled."""
    job, status = await ShellJob.start(ctx, command, cwd, show), None
    try:
        status = await job.process.wait(timeout)
    finally:
        if status is None:
            await job.process.stop()
        job.process.receive = lambda chunk: None  # what it left running may go on writing
    ending = ctx.translate("tools.timed_out" if status is None else "tools.exited", seconds=timeout, status=status)
    return replace(job.observation(ending, ok=status == 0), status=status)


@tool("command", subject="command", aliases=("shell", "run_shell_command"))
async def agent_run_shell_command(
    ctx: ToolContext,
    command: str,
    cwd: str | None = None,
    timeout: Annotated[int, Meta(ge=1), "Seconds"] = 60,
    background: Annotated[bool, "Start a job with no timeout"] = False,
) -> Observation:
    """Run a shell command. It gets no input."""
    if background:
        job = await ShellJob.start(ctx, command, cwd, None)
        jobs = ctx.state.get(BackgroundJobs)
        jobs[number := max(jobs, default=0) + 1] = job
        return await job.report(number, _STARTUP_SECONDS)
    live = Throttle(ctx.show_output)
    try:
        return await run_command(ctx, command, cwd, timeout, live.add)
    finally:
        live.flush()


@tool("none")
async def shell_job(ctx: ToolContext, job: int, action: Literal["read", "stop"] = "read") -> Observation:
    """Read or stop a background job."""
    jobs = ctx.state.get(BackgroundJobs)
    if job not in jobs:
        raise GlasshoundError("tools.no_job", job=job, jobs=list(jobs))
    if action == "read":
        return await jobs[job].report(job, 0)
    await jobs[job].process.stop()
    return jobs[job].observation(ctx.translate("tools.job_stopped", job=job))
