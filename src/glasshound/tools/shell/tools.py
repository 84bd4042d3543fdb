"""The tools that run shell commands, in the foreground and as background jobs."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext
from glasshound.tools.output import BoundedOutput, OutputCleaner, Throttle
from glasshound.tools.sandbox.policy import SandboxEngine, command_policy, secrets_to_hide
from glasshound.tools.sandbox.run import SandboxedProcess, ready_engine
from glasshound.tools.shell.process import Process

MAX_COMMAND_BYTES = 100_000
_STARTUP_SECONDS = 0.2  # long enough for a job that cannot start to fail
_ANY_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" -c -- "$0"')


class BackgroundJob:
    """A command and its unread output. Whatever it leaves running is ended when the session closes."""

    def __init__(
        self,
        ctx: ToolContext,
        command: str,
        cwd: str | None,
        show: Callable[[str], None] | None,
        engine: SandboxEngine | None = None,
        hidden: Collection[Path] = (),
    ):
        self._ctx, self._show = ctx, show
        self._cleaner, self._unread = OutputCleaner(ctx.secrets), BoundedOutput(ctx)
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise GlasshoundError("tools.long_command", limit=MAX_COMMAND_BYTES)
        try:
            folder = ctx.resolve(cwd or ".")
            if not folder.is_dir():
                raise GlasshoundError("tools.no_folder", path=cwd or ctx.folder)
            if engine:
                self.process: Process = self._start_sandboxed(engine, command, folder, hidden)
            else:
                self.process = Process(command, folder, ctx.secrets.safe_environment(), self._receive)
        except (OSError, ValueError) as error:
            raise GlasshoundError("tools.cannot_start", cause=error) from error
        ctx.state.closing.push_async_callback(self.process.stop)

    @classmethod
    async def start(
        cls, ctx: ToolContext, command: str, cwd: str | None, show: Callable[[str], None] | None
    ) -> "BackgroundJob":
        if not ctx.settings.sandbox:
            return cls(ctx, command, cwd, show)
        engine = await ready_engine(ctx)
        return cls(ctx, command, cwd, show, engine, await asyncio.to_thread(secrets_to_hide, ctx))

    def observation(self, ending: str, ok: bool = True) -> Observation:
        """Mention the sandbox only when it may be why the command failed."""
        notes = [self.read()]
        if isinstance(self.process, SandboxedProcess) and not ok:
            hints = ["sandbox.confined", *([] if self._ctx.settings.sandbox_network else ["sandbox.offline"])]
            notes += [failure] if (failure := self.process.failure()) else map(self._ctx.translate, hints)
        return Observation("\n".join(filter(None, [*notes, ending])), ok)

    def read(self) -> str:
        """Return the output since the last read."""
        if self.process.status is not None:
            self._receive(b"", final=True)
        unread, self._unread = self._unread, BoundedOutput(self._ctx)
        return str(unread).rstrip("\n")

    def _start_sandboxed(
        self, engine: SandboxEngine, command: str, folder: Path, hidden: Collection[Path]
    ) -> SandboxedProcess:
        with ExitStack() as cleanup:
            policy = command_policy(self._ctx, folder, cleanup, engine.uses_host_system, hidden)
            return SandboxedProcess(self._ctx, engine, policy, [*_ANY_SHELL, command], self._receive, cleanup.pop_all())

    def _receive(self, chunk: bytes, final: bool = False) -> None:
        text = self._cleaner.feed(chunk, final)
        self._unread.add(text)
        if self._show and text:
            self._show(text)


class BackgroundJobs(dict[int, BackgroundJob]):
    """A session's background jobs, by number."""


async def run_command(
    ctx: ToolContext,
    command: str,
    cwd: str | None = None,
    timeout: float | None = None,
    show: Callable[[str], None] | None = None,
) -> Observation:
    """Run a command to its end. `show` gets all of its output as it comes, cleaned and masked but not throttled."""
    job, status = await BackgroundJob.start(ctx, command, cwd, show), None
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
        job = await BackgroundJob.start(ctx, command, cwd, None)
        jobs = ctx.state.get(BackgroundJobs)
        jobs[number := max(jobs, default=0) + 1] = job
        return await _job_status(ctx, number, _STARTUP_SECONDS)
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
        return await _job_status(ctx, job, 0)
    await jobs[job].process.stop()
    return jobs[job].observation(ctx.translate("tools.job_stopped", job=job))


async def _job_status(ctx: ToolContext, number: int, seconds: float) -> Observation:
    job = ctx.state.get(BackgroundJobs)[number]
    status = await job.process.wait(seconds)
    ending = ctx.translate("tools.job_running" if status is None else "tools.job_ended", job=number, status=status)
    return job.observation(ending, ok=not status)
