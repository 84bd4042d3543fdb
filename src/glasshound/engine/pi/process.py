"""The pi process, and the records that pass to and from it."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.messages import Json
from glasshound.tools.context import ToolContext
from glasshound.tools.shell.process import Process

MIN_VERSION = (1, 10)
START_SECONDS = 60
EXTENSION_NAME = "glasshound"  # the title of our extension's dialogs, and the provider that it registers
EXTENSION = Path(__file__).with_name("extension.ts")
_NO_NETWORK = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
# Another extension could change a call after its approval, and pi must not trust a project's own extensions.
_FLAGS = ("--mode", "rpc", "--no-extensions", "--no-approve", "--extension", str(EXTENSION))
_DIALOGS = ("select", "confirm", "input", "editor")


class PiProcess(Process):
    """Speaks pi's RPC mode. A record from our extension has the key `asked` if pi is waiting for `answer`."""

    def __init__(self, command: Sequence[str], folder: Path, environment: dict[str, str], errors: IO[bytes]) -> None:
        super().__init__(command, folder, environment, self._receive, errors)
        self._errors, self._partial = errors, bytearray()
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._ending = asyncio.create_task(self.wait(None))
        self._ending.add_done_callback(lambda _: self._lines.put_nowait(None))

    async def next(self) -> Json:
        while (line := await self._lines.get()) is not None:
            match record := _decoded(line):
                case {"type": "extension_ui_request", "method": "input", "title": title} if title == EXTENSION_NAME:
                    return {**json.loads(record["placeholder"]), "asked": record["id"]}
                case {"type": "extension_ui_request", "statusKey": key} if key == EXTENSION_NAME:
                    return {**json.loads(record["statusText"])}
                case {"type": "extension_ui_request", "method": method} if method in _DIALOGS:
                    await self.send({"type": "extension_ui_response", "id": record["id"], "cancelled": True})
                case {"type": "extension_error"} | {"type": "response", "success": False}:
                    raise GlasshoundError("pi.failed", cause=str(record.get("error"))[:2000])
                case {"type": str()}:
                    return record
        self._lines.put_nowait(None)
        self._errors.seek(0)
        raise GlasshoundError("pi.died", status=self.status, cause=_tail(self._errors.read()))

    async def answer(self, record: Json, value: Json) -> None:
        await self.send({"type": "extension_ui_response", "id": record["asked"], "value": json.dumps(value)})

    async def send(self, command: Json) -> None:
        await asyncio.to_thread(self._write, json.dumps(command).encode() + b"\n")

    async def stop(self) -> None:
        await super().stop()
        self._ending.cancel()
        assert self._shell.stdin
        self._shell.stdin.close()

    def _write(self, line: bytes) -> None:
        assert self._shell.stdin
        with suppress(BrokenPipeError):  # it has died, which the next read reports
            while line:
                line = line[self._shell.stdin.write(line) :]

    def _receive(self, chunk: bytes) -> None:
        *whole, rest = chunk.split(b"\n")
        for end in whole:
            self._lines.put_nowait(bytes(self._partial + end))
            self._partial.clear()
        self._partial += rest


@asynccontextmanager
async def start_pi(
    ctx: ToolContext, flags: Sequence[str], provider: Json | None, history: str
) -> AsyncIterator[tuple[PiProcess, Json]]:
    """Yield pi and the model that it chose, once the approval check is in place. No prompt may be sent earlier."""
    command = await asyncio.to_thread(_checked_command, os.environ.get("PI_COMMAND", "").strip() or "pi")
    safe = ctx.secrets.safe_environment()
    # These are for pi's commands only. In pi itself, one could redirect the model or load code.
    given = ctx.claude_settings.variables
    variables = {name: value for name, value in ctx.secrets.safe_environment(given).items() if name in given}
    with TemporaryDirectory(prefix="glasshound-pi-") as scratch, Path(scratch, "errors").open("a+b") as errors:
        setup, session = Path(scratch, "setup.json"), Path(scratch, "session.jsonl")
        hidden = [*(os.environ.keys() - safe.keys())]
        setup.write_text(json.dumps({"provider": provider, "hidden": hidden, "variables": variables}))
        session.write_text(history)
        # For a model of its own, pi finds the key in the environment.
        environment = {**_NO_NETWORK, **(safe if provider else os.environ), "GLASSHOUND_PI_SETUP": str(setup)}
        pi = PiProcess([*command, *_FLAGS, "--session", str(session), *flags], ctx.folder, environment, errors)
        try:
            yield pi, await _wait_until_ready(pi)
        finally:
            await pi.stop()


async def _wait_until_ready(pi: PiProcess) -> Json:
    try:
        async with asyncio.timeout(START_SECONDS):
            while (record := await pi.next())["type"] != "ready":
                pass
    except TimeoutError:
        raise GlasshoundError("pi.silent", seconds=START_SECONDS) from None
    return record.get("model") or {}


@cache
def _checked_command(given: str) -> list[str]:
    """Return the command, after checking that it runs a recent enough pi."""
    try:
        name, *arguments = [given] if shutil.which(given) else shlex.split(given)
        if not (found := shutil.which(expand_user(name))):
            raise GlasshoundError("pi.missing", command=given)
        command = [str(Path(found).absolute()), *arguments]
        result = subprocess.run(
            [*command, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS, cwd="/"
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise GlasshoundError("pi.broken", command=given, cause=error) from error
    version = re.search(rb"(\d+)\.(\d+)\.\d+", result.stdout + result.stderr)
    if result.returncode or not version:
        raise GlasshoundError("pi.broken", command=given, cause=_tail(result.stderr or result.stdout))
    if (int(version[1]), int(version[2])) < MIN_VERSION:
        raise GlasshoundError("pi.too_old", version=version[0].decode(), oldest=".".join(map(str, MIN_VERSION)))
    return command


def _decoded(line: bytes) -> Json:
    """A wrapper script may print lines of its own."""
    with suppress(ValueError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def _tail(output: bytes) -> str:
    return " ".join(output[-600:].decode(errors="replace").split()) or "-"
