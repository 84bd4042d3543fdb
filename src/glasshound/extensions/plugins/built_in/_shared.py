"""Helpers for the built-in plugins."""

import shlex
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.secrets import Secrets
from glasshound.plugins import language, project_folder
from glasshound.tools.shell.process import Process

MAX_OUTPUT_BYTES = 20_000


def t(code: str, /, **data: Any) -> str:
    return translate(code, language(), **data)


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


async def run_command(
    command: str,
    seconds: float,
    data: bytes = b"",
    env: dict[str, str] | None = None,
    limit: int = MAX_OUTPUT_BYTES,
    folder: Path | None = None,
) -> CommandResult:
    """`data` is the command's stdin, and `limit` caps its stdout."""
    with tempfile.TemporaryDirectory(prefix="glasshound-") as scratch:
        files = stdin, stdout, stderr = [Path(scratch, name) for name in ("stdin", "stdout", "stderr")]
        for file in files:
            file.write_bytes(data if file is stdin else b"")
        redirect = "exec <{} >{} 2>{}".format(*(shlex.quote(str(file)) for file in files))
        environment = Secrets().safe_environment() | (env or {})
        process = Process(f"{redirect}\n{command}", folder or project_folder(), environment, lambda chunk: None)
        status = None
        try:
            status = await process.wait(seconds)
        finally:
            if status is None:
                await process.stop()
        if status is None:
            raise GlasshoundError("built_in.timed_out", command=command, seconds=seconds)
        return CommandResult(status, _read_start(stdout, limit), _read_start(stderr, MAX_OUTPUT_BYTES))


def _read_start(file: Path, limit: int) -> str:
    with file.open("rb") as opened:
        return opened.read(limit).decode(errors="replace")
