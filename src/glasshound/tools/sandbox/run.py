"""Run a program in a sandbox. Without an engine the call is refused, never run outside."""

import asyncio
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext
from glasshound.tools.output import Throttle
from glasshound.tools.sandbox.bubblewrap import Bubblewrap
from glasshound.tools.sandbox.docker import Docker
from glasshound.tools.sandbox.policy import SandboxEngine, SandboxPolicy
from glasshound.tools.shell.process import Process

ENGINES: tuple[SandboxEngine, ...] = (Bubblewrap(), Docker())  # the first has the user's own toolchain
# Failures are not cached, so an engine can be installed mid-session.
_chosen: dict[tuple[SandboxEngine, ...], SandboxEngine] = {}


class SupervisorReport(msgspec.Struct):
    violation: str | None = None  # "memory", "processes" or "forbidden"
    path: str = ""  # the forbidden file
    charts: list[tuple[str, bytes]] = []
    left_out: int = 0


def find_engine(settings: Settings) -> SandboxEngine:
    in_order = reversed(ENGINES) if settings.sandbox_image else ENGINES  # only Docker can use an image
    engines = tuple(engine for engine in in_order if settings.sandbox_engine in ("auto", engine.name))
    if engines in _chosen:
        return _chosen[engines]
    causes = []
    for engine in engines:
        if (problem := engine.problem()) is None:
            return _chosen.setdefault(engines, engine)
        causes.append(f"{engine.name}: {' '.join(problem.split())[:300]}")
    raise GlasshoundError("sandbox.no_engine", causes="; ".join(causes))


async def ready_engine(ctx: ToolContext) -> SandboxEngine:
    engine, live = await asyncio.to_thread(find_engine, ctx.settings), Throttle(ctx.show_output)
    try:
        await engine.prepare(ctx.settings, live.add)
    finally:
        live.flush()
    return engine


@cache
def source_of(program: str) -> str:
    return (Path(__file__).with_name("inside") / f"{program}.py").read_text("utf-8")


class SandboxedProcess(Process):
    """Talks to inside/supervisor.py: the policy goes to its stdin, closing that stops it, and it reports on stderr.

    `cleanup` is closed once the sandbox is gone.
    """

    def __init__(
        self,
        ctx: ToolContext,
        engine: SandboxEngine,
        policy: SandboxPolicy,
        program: Sequence[str],
        receive: Callable[[bytes], None],
        cleanup: ExitStack | None = None,
    ) -> None:
        policy = replace(policy, private=(Path.home(), home(), ctx.folder, *ctx.added))
        self._ctx, self._policy, self.report = ctx, policy, SupervisorReport()
        self._engine_error: str | None = None
        with ExitStack() as opened:
            if cleanup:
                opened.push(cleanup)
            self._stderr = opened.enter_context(tempfile.TemporaryFile())
            command = [*engine.command(policy, ctx.settings), "-I", "-S", "-c", source_of("supervisor"), *program]
            super().__init__(command, Path("/"), ctx.secrets.safe_environment(), receive, reports=self._stderr)
            self._cleanup = opened.pop_all()
        assert self._shell.stdin
        self._stdin = self._shell.stdin
        with suppress(BrokenPipeError):  # an engine that fails says why on stderr
            self._stdin.write(msgspec.json.encode(policy, enc_hook=str) + b"\n")

    def failure(self) -> str | None:
        """Return why the sandbox ended the program, if it did."""
        if self._engine_error is not None:
            cause = self._ctx.secrets.mask(self._engine_error)
            return self._ctx.translate("sandbox.failed", status=self.status, cause=cause)
        match self.report.violation:
            case "memory":
                return self._ctx.translate("sandbox.memory", limit=self._policy.megabytes)
            case "processes":
                return self._ctx.translate("sandbox.processes", limit=self._policy.processes)
            case "forbidden":
                return self._ctx.translate("sandbox.forbidden", path=self.report.path)
        return None

    async def wait(self, seconds: float | None) -> int | None:
        if (status := await super().wait(seconds)) is not None and not self._stderr.closed:
            self._stderr.seek(0)
            stderr = self._stderr.read()
            self._release()
            self._watchdog.kill()  # nothing outlives process 1, so the watchdog has nothing left to kill
            try:
                self.report = msgspec.json.decode(stderr.rstrip().rpartition(b"\n")[2], type=SupervisorReport)
            except msgspec.DecodeError:
                self._engine_error = stderr.decode(errors="replace").strip()[-1000:]
        return status

    async def stop(self) -> None:
        self._stdin.close()
        try:
            await self.wait(2)
        finally:
            await super().stop()
            self._release()

    def _release(self) -> None:
        self._stdin.close()
        self._cleanup.close()
