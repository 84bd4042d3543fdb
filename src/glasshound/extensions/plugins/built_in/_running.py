"""A user's own shell line, run with input and with its two outputs kept apart."""

import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.plugins import project_folder
from glasshound.tools.shell.process import Process

MAX_OUTPUT_BYTES = 20_000


class Ran(NamedTuple):
    status: int
    stdout: str
    stderr: str


async def run_line(
    line: str,
    seconds: float,
    given: bytes = b"",
    variables: dict[str, str] | None = None,
    limit: int = MAX_OUTPUT_BYTES,
) -> Ran:
    """`limit` is the most that is kept of its standard output."""
    with tempfile.TemporaryDirectory(prefix="glasshound-") as scratch:
        files = stdin, stdout, stderr = [Path(scratch, name) for name in ("stdin", "stdout", "stderr")]
        for file in files:
            file.write_bytes(given if file is stdin else b"")
        redirect = "exec <{} >{} 2>{}".format(*(shlex.quote(str(file)) for file in files))
        environment = Secrets().safe_environment() | (variables or {})
        process = Process(f"{redirect}\n{line}", project_folder(), environment, lambda chunk: None)
        status = None
        try:
            status = await process.wait(seconds)
        finally:
            if status is None:
                await process.stop()
        if status is None:
            raise GlasshoundError("built_in.timed_out", command=line, seconds=seconds)
        return Ran(status, _start_of(stdout, limit), _start_of(stderr, MAX_OUTPUT_BYTES))


def _start_of(file: Path, limit: int) -> str:
    with file.open("rb") as opened:
        return opened.read(limit).decode(errors="replace")
