"""A program in a sandbox. With no engine there is a refusal, and never a run outside."""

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

ENGINES: tuple[SandboxEngine, ...] = (Docker(), Bubblewrap())
_chosen: dict[str, SandboxEngine] = {}  # a failure is not kept, so that an engine can be installed during a session


class SupervisorReport(msgspec.Struct):
    """The warden's last word."""

    broke: str | None = None  # "memory", "processes" or "forbidden"
    path: str = ""  # the forbidden one
    charts: list[tuple[str, bytes]] = []
    left_out: int = 0


def find_engine(settings: Settings) -> SandboxEngine:
    wish = settings.sandbox_engine
    if wish in _chosen:
        return _chosen[wish]
    causes = []
    for engine in (engine for engine in ENGINES if wish in ("auto", engine.name)):
        if (problem := engine.problem()) is None:
            return _chosen.setdefault(wish, engine)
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
    """The warden takes its orders on stdin, ends everything when that closes, and reports on stderr.

    `held` is released once the sandbox is gone.
    """

    def __init__(
        self,
        ctx: ToolContext,
        engine: SandboxEngine,
        plan: SandboxPolicy,
        program: Sequence[str],
        receive: Callable[[bytes], None],
        held: ExitStack | None = None,
    ) -> None:
        plan = replace(plan, private=(Path.home(), home(), ctx.folder, *ctx.added))
        self._ctx, self._plan, self.report = ctx, plan, SupervisorReport()
        self._failure: str | None = None
        with ExitStack() as opened:
            if held:
                opened.push(held)
            self._said = opened.enter_context(tempfile.TemporaryFile())
            command = [*engine.command(plan, ctx.settings), "-I", "-S", "-c", source_of("supervisor"), *program]
            super().__init__(command, Path("/"), ctx.secrets.safe_environment(), receive, reports=self._said)
            self._held = opened.pop_all()
        assert self._shell.stdin
        self._orders = self._shell.stdin
        with suppress(BrokenPipeError):  # an engine that fails says why on stderr
            self._orders.write(msgspec.json.encode(plan, enc_hook=str) + b"\n")

    def complaint(self) -> str | None:
        """What ended it, if that was the sandbox and not the program."""
        if self._failure is not None:
            return self._ctx.translate(
                "sandbox.failed", status=self.status, cause=self._ctx.secrets.mask(self._failure)
            )
        match self.report.broke:
            case "memory":
                return self._ctx.translate("sandbox.memory", limit=self._plan.megabytes)
            case "processes":
                return self._ctx.translate("sandbox.processes", limit=self._plan.processes)
            case "forbidden":
                return self._ctx.translate("sandbox.forbidden", path=self.report.path)
        return None

    async def wait(self, seconds: float | None) -> int | None:
        if (status := await super().wait(seconds)) is not None and not self._said.closed:
            self._said.seek(0)
            said = self._said.read()
            self._release()
            self._watcher.kill()  # nothing outlives process 1, so its search would find nothing
            try:
                self.report = msgspec.json.decode(said.rstrip().rpartition(b"\n")[2], type=SupervisorReport)
            except msgspec.DecodeError:
                self._failure = said.decode(errors="replace").strip()[-1000:]
        return status

    async def stop(self) -> None:
        self._orders.close()
        try:
            await self.wait(2)
        finally:
            await super().stop()
            self._release()

    def _release(self) -> None:
        self._orders.close()
        self._held.close()
