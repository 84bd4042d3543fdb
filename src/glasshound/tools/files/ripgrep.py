"""Run the bundled ripgrep, which alone decides what the ignore rules hide."""

import asyncio
import os
import re
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import TypeVar

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import has_git

MAX_SECONDS = 30
_BLOCK_BYTES = 1 << 16
_COUNT = re.compile(rb"(?:\./)?([^\0]+)\0(\d+)\r?\n")
T = TypeVar("T")


def ripgrep_path() -> str:
    beside = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    if program := shutil.which("rg", path=os.pathsep.join([*beside, *os.get_exec_path()])):
        return program
    raise GlasshoundError("tools.no_ripgrep")


def file_options(folder: Path, glob: str | None) -> list[str]:
    # In a repository the rules end at its root. --no-require-git would bring in a .gitignore from above it.
    in_repository = any(map(has_git, (folder, *folder.parents)))
    chosen = [f"--glob={glob.strip().removeprefix('./')}"] if glob else []
    return ["--hidden", *chosen, "--glob=!.git", "--require-git" if in_repository else "--no-require-git"]


async def run_ripgrep(folder: Path, *arguments: str) -> str:
    """Return ripgrep's output. Unreadable files are skipped."""
    return await _run(folder, arguments, _output)


async def listed_files(folder: Path, glob: str | None = None, *options: str) -> set[str]:
    """Return names relative to the folder."""
    names = set((await run_ripgrep(folder, "--files", *options, *file_options(folder, glob))).split("\0")[:-1])
    # To ripgrep a glob outranks the ignore rules, so its choice is checked against a plain listing.
    return names & await listed_files(folder, None, *options) if glob and names else names


async def ignored_entries(folder: Path) -> set[str]:
    """Return the names in a folder that the ignore rules hide. Only ripgrep's debug log has them."""
    arguments = ("--debug", "--files", "--max-depth=1", *file_options(folder, None))
    log = await _run(folder, arguments, lambda process: process.communicate()[1])
    return set(re.findall(r": ignoring \./(.*?): Ignore\(", os.fsdecode(log)))


async def count_matches(
    folder: Path, *arguments: str, keep: Callable[[str, int], bool] = lambda name, count: True, enough: int = 0
) -> dict[str, int]:
    """Return the number of matching lines in each file that `keep` accepts. Stop at `enough` files with a match."""

    def read(process: Popen[bytes]) -> dict[str, int]:
        assert process.stdout
        counts, matching, rest = dict[str, int](), 0, b""
        while block := os.read(process.stdout.fileno(), _BLOCK_BYTES):
            rest, used = rest + block, 0
            while row := _COUNT.match(rest, used):
                name, count, used = os.fsdecode(row[1]), int(row[2]), row.end()
                if keep(name, count):
                    counts[name], matching = count, matching + bool(count)
                    if enough and matching == enough:
                        process.kill()
                        return counts
            rest = rest[used:]
        _output(process)
        return counts

    return await _run(folder, ("--count", "--with-filename", *arguments), read)


async def _run(folder: Path, arguments: Sequence[str], read: Callable[[Popen[bytes]], T]) -> T:
    """A thread reads and reaps the process. asyncio's own subprocess logs a warning if it is cancelled as it starts."""
    command = (ripgrep_path(), "--no-config", "--no-messages", "--no-ignore-messages", "--null", *arguments)
    process = Popen(command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)

    def read_and_reap() -> T:
        with process:
            return read(process)

    try:
        async with asyncio.timeout(MAX_SECONDS):
            return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, read_and_reap))
    except TimeoutError as error:
        raise GlasshoundError("tools.slow_search", seconds=MAX_SECONDS) from error
    finally:
        process.kill()


def _output(process: Popen[bytes]) -> str:
    output, log = map(os.fsdecode, process.communicate())
    if process.returncode == 2 and log:
        code = "tools.bad_glob" if log.startswith("rg: error parsing glob") else "tools.bad_regex"
        raise GlasshoundError(code, cause=log.removeprefix("rg: ").split("\n\n")[0].strip()[:1000])
    return output
