"""The `list_files` and `grep` tools. Both run ripgrep, which alone decides what the ignore rules hide."""

import asyncio
import heapq
import os
import re
import shutil
import sysconfig
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from signal import SIGKILL
from typing import Annotated

from glasshound.core.encoding import as_utf8
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import has_git, home
from glasshound.core.i18n import well_formed
from glasshound.core.secrets import is_secret_file
from glasshound.tools.base import tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import MAX_EDIT_BYTES, MAX_KEY_LENGTH, clip_line, display_path, open_file

MAX_SECONDS = 30
MAX_FILES = 300
MAX_FOLDERS = 100
MAX_MATCHES = 100
MATCH_CHARACTERS = 300
MAX_DECODED_FILES = 2000
_MANY_NAMES = 1000
_NOT_UTF8 = ("--invert-match", "--regexp=^.*$")  # a dot matches only a valid character

Glob = Annotated[str | None, "Such as *.py"]
_Match = tuple[str, str, str]  # file, line number, text


@tool("read", subject="directory")
async def list_files(ctx: ToolContext, directory: str = ".", recursive: bool = True, glob: Glob = None) -> str:
    """List the files in a folder."""
    folder = ctx.resolve(directory)
    _require_folder(folder, directory)
    names = await listed_files(folder, glob, *([] if recursive else ["--max-depth=1"]))
    if not glob:
        names |= await _folders_and_links(folder, {name.partition("/")[0] for name in names})
    names = {name for name in names if not ctx.is_denied(f"{folder}/{name}")}
    if not names:
        return ctx.translate("tools.no_files", path=directory)
    kept = set(heapq.nsmallest(MAX_FILES, names, key=lambda name: (name.count("/", 0, -1), name[-1] != "/", name)))
    rest = Counter(name.partition("/")[0] for name in names - kept if "/" in name[:-1])
    summaries = [ctx.translate("tools.more_in", folder=top, count=rest[top]) for top in sorted(rest)[:MAX_FOLDERS]]
    lines = [_prefix(ctx, folder) + line for line in sorted([*kept, *summaries])]
    if len(names) > len(kept):
        lines.append(ctx.translate("tools.more_files", shown=len(kept), count=len(names)))
    return "\n".join(lines)


@tool("read", subject="directory")
async def grep(
    ctx: ToolContext, search_string: Annotated[str, "A regex"], directory: str = ".", glob: Glob = None
) -> str:
    """Find matching lines in a folder or a file."""
    path, pattern = ctx.resolve(directory), ("--crlf", f"--regexp={search_string}")
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        _require_folder(path, directory)
        folder, names = path, await _matching_files(path, glob, pattern, MAX_MATCHES + 1, ctx.is_denied)
    else:
        with open_file(path, directory):
            folder, names = path.parent, [path.name]
    matches = await _matches(folder, names, pattern)
    # ripgrep takes every file for UTF-8. In another encoding it garbles a line, and misses any word that is not ASCII.
    undecoded = {name for name, _, text in matches if text != well_formed(text)}
    if path != folder:
        undecoded = set(names) if undecoded or not search_string.isascii() else set()
    elif not search_string.isascii():
        undecoded.update(await _matching_files(folder, glob, _NOT_UTF8, MAX_DECODED_FILES, ctx.is_denied))
    if undecoded:
        matches = await _with_decoded(matches, folder, undecoded, pattern)
    lines = [
        f"{_prefix(ctx, folder)}{name}:{number}:{clip_line(ctx, text, MATCH_CHARACTERS)}"
        for name, number, text in matches[:MAX_MATCHES]
    ]
    if len(matches) > MAX_MATCHES:
        lines.append(ctx.translate("tools.more_matches", shown=MAX_MATCHES))
    return "\n".join(lines) or ctx.translate("tools.no_matches", path=directory)


async def _matches(folder: Path, names: list[str], pattern: tuple[str, ...]) -> list[_Match]:
    if not names:
        return []
    output = await _ripgrep(
        folder,
        *("--threads=1", "--with-filename", "--line-number", f"--max-count={MAX_MATCHES + 1}"),
        *(f"--max-columns={MATCH_CHARACTERS + MAX_KEY_LENGTH}", "--max-columns-preview", *pattern),
        *(f"./{name}" for name in names),
    )
    return re.findall(r"^\./([^\0\n]+)\0(\d+):(.*?)\r?$", output, re.MULTILINE)


async def _with_decoded(matches: list[_Match], folder: Path, names: set[str], pattern: tuple[str, ...]) -> list[_Match]:
    """Search UTF-8 copies of the named files, and replace their matches."""
    with tempfile.TemporaryDirectory() as copies:
        copied = await asyncio.to_thread(_copy_as_utf8, folder, names, Path(copies))
        found = await _matches(Path(copies), sorted(copied), pattern)
    return sorted([*(match for match in matches if match[0] not in copied), *found], key=lambda m: m[0].split("/"))


def _copy_as_utf8(folder: Path, names: set[str], copies: Path) -> set[str]:
    copied = set()
    for name in names:
        with suppress(GlasshoundError), open_file(folder / name, name) as file:
            content = file.read(MAX_EDIT_BYTES + 1)
            if len(content) <= MAX_EDIT_BYTES and (text := as_utf8(content)) not in (None, content):
                (copies / name).parent.mkdir(parents=True, exist_ok=True)
                (copies / name).write_bytes(text or b"")
                copied.add(name)
    return copied


async def _folders_and_links(folder: Path, listed: set[str]) -> set[str]:
    """Return a folder's links, and its subfolders that hold no listed file."""
    # ripgrep lists no folders or links, but its debug log names each one that it ignores.
    async with _start_ripgrep(folder, "--debug", "--files", "--max-depth=1", *_file_options(folder, None)) as process:
        _, log = await process.communicate()
    known = listed | set(re.findall(r": ignoring \./(.*?): Ignore\(", os.fsdecode(log)))
    with os.scandir(folder) as entries:
        return {
            entry.name if entry.is_symlink() else f"{entry.name}/"
            for entry in entries
            if entry.name not in known and (entry.is_symlink() or entry.is_dir())
        }


def _require_folder(folder: Path, name: str) -> None:
    try:
        os.scandir(folder).close()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise GlasshoundError("tools.no_folder", path=name) from error
    except OSError as error:
        raise GlasshoundError("core.unreadable", path=name, cause=error.strerror) from error


def _prefix(ctx: ToolContext, folder: Path) -> str:
    return "" if folder == ctx.folder else display_path(ctx, folder).rstrip("/") + "/"


async def _ripgrep(folder: Path, *arguments: str) -> str:
    """Return ripgrep's output. Unreadable files are skipped."""
    async with _start_ripgrep(folder, *arguments) as process:
        return await _finish(process)


async def listed_files(folder: Path, glob: str | None = None, *options: str) -> set[str]:
    """Return names relative to the folder."""
    names = set((await _ripgrep(folder, "--files", *options, *_file_options(folder, glob))).split("\0")[:-1])
    # To ripgrep a glob outranks the ignore rules, so its choice is checked against a plain listing.
    return names & await listed_files(folder, None, *options) if glob and names else names


async def _matching_files(
    folder: Path, glob: str | None, pattern: tuple[str, ...], count: int, is_denied: Callable[[str], bool]
) -> list[str]:
    """Return the first `count` by path, leaving out secrets files, denied files and Glasshound's home."""
    listed = await listed_files(folder) if glob else None
    own = home().resolve()
    private = f"{own.relative_to(folder)}/" if folder in own.parents else "\0"

    def allowed(name: str) -> bool:
        secret = is_secret_file(f"{folder}/{name}", folder) or name.startswith(private)
        return (listed is None or name in listed) and not secret and not is_denied(f"{folder}/{name}")

    query = ("--files-with-matches", *pattern, *_file_options(folder, glob))
    names = await _first_names(folder, query, allowed, _MANY_NAMES)
    if len(names) >= _MANY_NAMES:  # a sorted search has one thread, but with this many matches it ends soon
        names = await _first_names(folder, ("--sort=path", *query), allowed, count)
    return sorted(names, key=lambda name: name.split("/"))[:count]


async def _first_names(folder: Path, query: tuple[str, ...], allowed: Callable[[str], bool], enough: int) -> list[str]:
    names: list[str] = []
    async with _start_ripgrep(folder, *query) as process:
        assert process.stdout
        try:
            while len(names) < enough:
                if allowed(name := os.fsdecode((await process.stdout.readuntil(b"\0"))[:-1])):
                    names.append(name)
        except asyncio.IncompleteReadError:
            await _finish(process)
    return names


@asynccontextmanager
async def _start_ripgrep(folder: Path, *arguments: str) -> AsyncIterator[Process]:
    command = (ripgrep_path(), "--no-config", "--no-messages", "--no-ignore-messages", "--null", *arguments)
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    try:
        async with asyncio.timeout(MAX_SECONDS):
            yield process
    except TimeoutError as error:
        raise GlasshoundError("tools.slow_search", seconds=MAX_SECONDS) from error
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(process.pid, SIGKILL)  # process.kill() may reap it first, which makes asyncio log a warning
            await process.communicate()


async def _finish(process: Process) -> str:
    output, log = map(os.fsdecode, await process.communicate())
    if process.returncode == 2 and log:
        code = "tools.bad_glob" if log.startswith("rg: error parsing glob") else "tools.bad_regex"
        raise GlasshoundError(code, cause=log.removeprefix("rg: ").split("\n\n")[0].strip()[:1000])
    return output


def _file_options(folder: Path, glob: str | None) -> list[str]:
    # In a repository the rules end at its root. --no-require-git would bring in a .gitignore from above it.
    in_repository = any(map(has_git, (folder, *folder.parents)))
    chosen = [f"--glob={glob.strip().removeprefix('./')}"] if glob else []
    return ["--hidden", *chosen, "--glob=!.git", "--require-git" if in_repository else "--no-require-git"]


def ripgrep_path() -> str:
    beside = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    if program := shutil.which("rg", path=os.pathsep.join([*beside, *os.get_exec_path()])):
        return program
    raise GlasshoundError("tools.no_ripgrep")
