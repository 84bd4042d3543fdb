"""Start a shell command, in the sandbox if that is on, and word its result."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import Observation
from glasshound.tools.context import ToolContext
from glasshound.tools.output import CommandOutput
from glasshound.tools.sandbox.policy import command_policy, secrets_to_hide
from glasshound.tools.sandbox.run import SandboxedProcess, ready_engine
from glasshound.tools.shell.environment import command_environment, withheld_note
from glasshound.tools.shell.process import Process

MAX_COMMAND_BYTES = 100_000
_ANY_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" -c -- "$0"')


@dataclass
class StartedCommand:
    ctx: ToolContext  # of the call that started it
    line: str
    process: Process
    output: CommandOutput
    variables: frozenset[str]  # the names in its environment
    started: float = field(default_factory=time.monotonic)

    @classmethod
    async def start(cls, ctx: ToolContext, line: str, cwd: str | None, show: Callable[[str], None] | None) -> Self:
        """Whatever the command leaves running is stopped when the session closes."""
        engine = await ready_engine(ctx) if ctx.settings.sandbox else None
        hidden = await asyncio.to_thread(secrets_to_hide, ctx) if engine else ()
        if len(line.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise GlasshoundError("tools.long_command", limit=MAX_COMMAND_BYTES)
        output, to_run = CommandOutput(ctx, show), ctx.run_as or line
        process: Process
        try:
            if not (folder := ctx.resolve(cwd or ".")).is_dir():
                raise GlasshoundError("tools.no_folder", path=cwd or ctx.folder)
            if engine:
                with ExitStack() as cleanup:
                    policy = command_policy(ctx, folder, cleanup, engine.uses_host_system, hidden)
                    program, variables = [*_ANY_SHELL, to_run], frozenset(policy.environment)
                    process = SandboxedProcess(ctx, engine, policy, program, output.receive, cleanup.pop_all())
            else:
                environment = command_environment(ctx)
                process, variables = Process(to_run, folder, environment, output.receive), frozenset(environment)
        except (OSError, ValueError) as error:
            raise GlasshoundError("tools.cannot_start", cause=error) from error
        ctx.state.closing.push_async_callback(process.stop)
        return cls(ctx, line, process, output, variables)

    async def wait_or_stop(self, seconds: float | None) -> int | None:
        """Return the exit status, or None if it is still running. If the wait is cancelled, stop the command."""
        try:
            return await self.process.wait(seconds)
        except BaseException:
            await self.process.stop()
            raise

    async def finish_within(self, seconds: float | None) -> Observation:
        """Wait for the command's end, or stop it when the time is up."""
        if (status := await self.wait_or_stop(seconds)) is not None:
            return self.finish(status)
        await self.process.stop()
        return self.observation(self.ctx.translate("tools.timed_out", seconds=seconds), ok=False)

    def finish(self, status: int) -> Observation:
        self.process.receive = lambda chunk: None  # what it left running may go on writing
        return self.observation(self.ctx.translate("tools.exited", status=status), status == 0, status)

    def observation(self, ending: str, ok: bool = True, status: int | None = None) -> Observation:
        """Return the unread output. Mention the sandbox only when it may be why the command failed."""
        text = self.output.read(final=self.process.status is not None)
        notes = [text, withheld_note(self.ctx, self.variables, self.line, "" if ok else text)]
        if isinstance(self.process, SandboxedProcess) and not ok:
            hints = ["sandbox.confined", *([] if self.ctx.settings.sandbox_network else ["sandbox.offline"])]
            notes += [failure] if (failure := self.process.failure()) else map(self.ctx.translate, hints)
        return Observation("\n".join(filter(None, [*notes, ending])), ok, status=status)


async def run_command(
    ctx: ToolContext,
    line: str,
    cwd: str | None = None,
    timeout: float | None = None,
    show: Callable[[str], None] | None = None,
) -> Observation:
    """Run a command to its end, or stop it at the timeout. `show` gets its output as it comes, cleaned and masked."""
    command = await StartedCommand.start(ctx, line, cwd, show)
    return await command.finish_within(timeout)
