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

OLDEST = (1, 10)
START_SECONDS = 60
OURS = "glasshound"  # the title of our extension's dialogs, and the name of the provider that it registers
EXTENSION = Path(__file__).with_name("extension.ts")
_QUIET = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
# Another extension could change a call after its approval, and the project's own are not for pi to trust.
_FLAGS = ("--mode", "rpc", "--no-extensions", "--no-approve", "--extension", str(EXTENSION))
_DIALOGS = ("select", "confirm", "input", "editor")


class Pi(Process):
    """A record of our extension has `asked` where pi waits for its `answer`."""

    def __init__(self, command: Sequence[str], folder: Path, environment: dict[str, str], errors: IO[bytes]) -> None:
        super().__init__(command, folder, environment, self._take, errors)
        self._errors, self._partial = errors, bytearray()
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._ending = asyncio.create_task(self.wait(None))
        self._ending.add_done_callback(lambda _: self._lines.put_nowait(None))

    async def next(self) -> Json:
        while (line := await self._lines.get()) is not None:
            match record := _decoded(line):
                case {"type": "extension_ui_request", "method": "input", "title": title} if title == OURS:
                    return {**json.loads(record["placeholder"]), "asked": record["id"]}
                case {"type": "extension_ui_request", "statusKey": key} if key == OURS:
                    return {**json.loads(record["statusText"])}
                case {"type": "extension_ui_request", "method": method} if method in _DIALOGS:
                    await self.send({"type": "extension_ui_response", "id": record["id"], "cancelled": True})
                case {"type": "extension_error"} | {"type": "response", "success": False}:
                    raise GlasshoundError("pi.failed", cause=str(record.get("error"))[:2000])
                case {"type": str()}:
                    return record
        self._lines.put_nowait(None)
        self._errors.seek(0)
        raise GlasshoundError("pi.died", status=self.status, cause=_last_words(self._errors.read()))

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

    def _take(self, chunk: bytes) -> None:
        *whole, rest = chunk.split(b"\n")
        for end in whole:
            self._lines.put_nowait(bytes(self._partial + end))
            self._partial.clear()
        self._partial += rest


@asynccontextmanager
async def started(
    ctx: ToolContext, flags: Sequence[str], provider: Json | None, history: str
) -> AsyncIterator[tuple[Pi, Json]]:
    """With the model that pi has chosen. No prompt may be sent before this, since only now is the gate in place."""
    command = await asyncio.to_thread(_program, os.environ.get("PI_COMMAND", "").strip() or "pi")
    safe = ctx.secrets.safe_environment()
    with TemporaryDirectory(prefix="glasshound-pi-") as scratch, Path(scratch, "errors").open("a+b") as errors:
        setup, session = Path(scratch, "setup.json"), Path(scratch, "session.jsonl")
        setup.write_text(json.dumps({"provider": provider, "hidden": [*(os.environ.keys() - safe.keys())]}))
        session.write_text(history)
        # For a model of its own, pi finds the key in the environment.
        environment = {**_QUIET, **(safe if provider else os.environ), "GLASSHOUND_PI_SETUP": str(setup)}
        pi = Pi([*command, *_FLAGS, "--session", str(session), *flags], ctx.folder, environment, errors)
        try:
            yield pi, await _model_of(pi)
        finally:
            await pi.stop()


async def _model_of(pi: Pi) -> Json:
    try:
        async with asyncio.timeout(START_SECONDS):
            while (record := await pi.next())["type"] != "ready":
                pass
    except TimeoutError:
        raise GlasshoundError("pi.silent", seconds=START_SECONDS) from None
    return record.get("model") or {}


@cache
def _program(typed: str) -> list[str]:
    """The command, once it is known to be a pi that is new enough."""
    try:
        name, *arguments = [typed] if shutil.which(typed) else shlex.split(typed)
        if not (found := shutil.which(expand_user(name))):
            raise GlasshoundError("pi.missing", command=typed)
        command = [str(Path(found).absolute()), *arguments]
        asked = subprocess.run(
            [*command, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS, cwd="/"
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise GlasshoundError("pi.broken", command=typed, cause=error) from error
    version = re.search(rb"(\d+)\.(\d+)\.\d+", asked.stdout + asked.stderr)
    if asked.returncode or not version:
        raise GlasshoundError("pi.broken", command=typed, cause=_last_words(asked.stderr or asked.stdout))
    if (int(version[1]), int(version[2])) < OLDEST:
        raise GlasshoundError("pi.too_old", version=version[0].decode(), oldest=".".join(map(str, OLDEST)))
    return command


def _decoded(line: bytes) -> Json:
    """A wrapper script may print lines of its own."""
    with suppress(ValueError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def _last_words(output: bytes) -> str:
    return " ".join(output[-600:].decode(errors="replace").split()) or "-"
