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
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from itertools import accumulate, islice, pairwise
from pathlib import Path
from signal import SIGKILL
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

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
MAX_CONTEXT = 50
MAX_CHARACTERS = 30_000
_NOT_UTF8 = ("--invert-match", "--regexp=^.*$")  # a dot matches only a valid character

Glob = Annotated[str | None, "Such as *.py or src/**/*.{ts,tsx}"]


class _Line(NamedTuple):
    file: str
    number: int
    mark: str  # ":" for a match, and "-" for a line of its context
    text: str


@tool("read", subject="directory")
async def list_files(ctx: ToolContext, directory: str = ".", recursive: bool = True, glob: Glob = None) -> str:
    """List a folder's files, or find files by name with `glob`, at any depth. Files that git ignores are left out."""
    folder = ctx.resolve(directory)
    _require_folder(folder, directory)
    names = await listed_files(folder, glob, *([] if recursive else ["--max-depth=1"]))
    if not glob:
        names |= await _folders_and_links(folder, {name.partition("/")[0] for name in names})
    names = {name for name in names if not ctx.is_denied(f"{folder}/{name}")}
    if not names:
        return ctx.translate("tools.no_files", path=directory)
    kept = set(
        heapq.nsmallest(
            ctx.room(MAX_CHARACTERS) * MAX_FILES // MAX_CHARACTERS,
            names,
            key=lambda name: (name.count("/", 0, -1), name[-1] != "/", name),
        )
    )
    rest = Counter(name.partition("/")[0] for name in names - kept if "/" in name[:-1])
    summaries = [ctx.translate("tools.more_in", folder=top, count=rest[top]) for top in sorted(rest)[:MAX_FOLDERS]]
    lines = [_prefix(ctx, folder) + line for line in sorted([*kept, *summaries])]
    if len(names) > len(kept):
        lines.append(ctx.translate("tools.more_files", shown=len(kept), count=len(names)))
    return "\n".join(lines)


@tool("read", subject="directory")
async def grep(
    ctx: ToolContext,
    search_string: Annotated[str, "A ripgrep regex, matched within one line"],
    directory: Annotated[str, "A folder or a file"] = ".",
    glob: Glob = None,
    context: Annotated[int, Meta(ge=0), "Lines to show around each match"] = 0,
    output: Literal["lines", "files", "count"] = "lines",
    ignore_case: bool = False,
    literal: Annotated[bool, "Take search_string as plain text"] = False,
) -> str:
    """Search the text of files, skipping those that git ignores. Matches come as path:line:text.

    Give `context` to see the code around a match without another read, and output "files" or "count" to survey a
    common word.
    """
    flags = [*["--ignore-case"] * ignore_case, *["--fixed-strings"] * literal]
    search = _Search(ctx, directory, glob, ("--crlf", *flags, f"--regexp={search_string}"), min(context, MAX_CONTEXT))
    with search.copies:
        counts = await search.count(is_ascii=search_string.isascii())
        found = await search.show_lines(counts) if output == "lines" else search.show_files(counts, output == "count")
    return found or ctx.translate("tools.no_matches", path=directory)


async def matching_files(ctx: ToolContext, directory: str, *pattern: str) -> list[str]:
    """Return the files of a folder that grep would show for these options of ripgrep's, in the order of the paths."""
    search = _Search(ctx, directory, None, ("--max-count=1", *pattern), 0)
    with search.copies:
        return list(await search.count(is_ascii=all(map(str.isascii, pattern))))


class _Search:
    """One call of grep. It counts the matches in every file, and then fetches the lines of only the first files.

    ripgrep takes every file for UTF-8. In another encoding it garbles a line, and misses any word that is not ASCII,
    so such a file is searched again in a UTF-8 copy.
    """

    def __init__(
        self, ctx: ToolContext, directory: str, glob: str | None, pattern: tuple[str, ...], context: int
    ) -> None:
        self._ctx, self._glob, self._pattern, self._context = ctx, glob, pattern, context
        self._folder, self._file = ctx.resolve(directory), None
        if os.path.isdir(self._folder):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            _require_folder(self._folder, directory)
        else:
            with open_file(self._folder, directory):
                self._folder, self._file = self._folder.parent, self._folder.name
        self.copies, self._copied = tempfile.TemporaryDirectory(), set[str]()

    async def count(self, is_ascii: bool) -> dict[str, int]:
        """Return the number of matching lines in each file that has any, in the order of the paths."""
        counts = await self._count_in_project(self._pattern)
        if not is_ascii or (self._file and not counts):
            undecoded = [self._file] if self._file else await self._count_in_project(("--max-count=1", *_NOT_UTF8))
            await self._copy(heapq.nsmallest(MAX_DECODED_FILES, undecoded))
        return await self._with_copies(counts)

    async def _with_copies(self, counts: dict[str, int]) -> dict[str, int]:
        if self._copied:
            counts = {name: count for name, count in counts.items() if name not in self._copied}
            counts |= await _count(Path(self.copies.name), *self._pattern, "--hidden", "--no-ignore")
        return dict(sorted(counts.items(), key=lambda item: item[0].split("/")))

    def show_files(self, counts: dict[str, int], with_counts: bool) -> str:
        ctx, prefix = self._ctx, _prefix(self._ctx, self._folder)
        names = sorted(counts, key=lambda name: -counts[name]) if with_counts else counts
        lines = [
            f"{prefix}{name}:{counts[name]}" if with_counts else prefix + name for name in islice(names, MAX_FILES)
        ]
        lines = _fitting(lines, ctx.room(MAX_CHARACTERS))
        if (with_counts and counts) or len(lines) < len(counts):
            code = "tools.match_total" if len(lines) == len(counts) else "tools.more_matching_files"
            lines.append(ctx.translate(code, shown=len(lines), matches=sum(counts.values()), files=len(counts)))
        return "\n".join(lines)

    async def show_lines(self, counts: dict[str, int]) -> str:
        ctx, prefix, found = self._ctx, _prefix(self._ctx, self._folder), await self._lines(counts)
        if await self._copy({line.file for line in found if line.text != well_formed(line.text)} - self._copied):
            found = await self._lines(counts := await self._with_copies(counts))
        lines: list[str] = []
        shown, room = 0, ctx.room(MAX_CHARACTERS)
        for last, line in pairwise([*found[:1], *found]):
            is_apart = last is not line and (last.file, last.number + 1) != (line.file, line.number)
            if room < 0 or (shown == MAX_MATCHES and (is_apart or line.mark == ":")):
                break
            lines += ["--"] if self._context and is_apart else []
            lines.append(
                f"{prefix}{line.file}{line.mark}{line.number}{line.mark}{clip_line(ctx, line.text, MATCH_CHARACTERS)}"
            )
            shown, room = shown + (line.mark == ":"), room - len(lines[-1]) - 1
        if found and shown < (total := sum(counts.values())):
            lines.append(ctx.translate("tools.matches_left_out", shown=shown, matches=total, files=len(counts)))
        return "\n".join(lines)

    async def _count_in_project(self, pattern: tuple[str, ...]) -> dict[str, int]:
        """A search of a folder leaves out secrets files, denied files and Glasshound's home."""
        folder, own = self._folder, home().resolve()
        if self._file:
            return await _count(folder, *pattern, f"./{self._file}")
        counts = await _count(folder, *pattern, *_file_options(folder, self._glob))
        listed = await listed_files(folder) if self._glob and counts else counts
        private = f"{own.relative_to(folder)}/" if folder in own.parents else "\0"

        def is_allowed(name: str) -> bool:
            is_secret = is_secret_file(f"{folder}/{name}", folder) or name.startswith(private)
            return name in listed and not is_secret and not self._ctx.is_denied(f"{folder}/{name}")

        return await asyncio.to_thread(lambda: {name: count for name, count in counts.items() if is_allowed(name)})

    async def _lines(self, counts: dict[str, int]) -> list[_Line]:
        before = accumulate(counts.values(), initial=0)
        names = [name for name, earlier in zip(counts, before, strict=False) if earlier < MAX_MATCHES]
        options = (
            *("--threads=1", "--with-filename", "--line-number", f"--max-count={MAX_MATCHES}"),
            *(f"--max-columns={MATCH_CHARACTERS + MAX_KEY_LENGTH}", "--max-columns-preview"),
            *(f"--context={self._context}", "--no-context-separator", *self._pattern),
        )
        output = ""
        for folder, in_copies in ((self._folder, False), (Path(self.copies.name), True)):
            if paths := [f"./{name}" for name in names if (name in self._copied) == in_copies]:
                output += await _ripgrep(folder, *options, *paths)
        rows = re.findall(r"^\./([^\0\n]+)\0(\d+)([:-])(.*?)\r?$", output, re.MULTILINE)
        found = [_Line(name, int(number), mark, text) for name, number, mark, text in rows]
        return sorted(found, key=lambda line: line.file.split("/"))

    async def _copy(self, names: Collection[str]) -> bool:
        """Return whether any of these files needed a copy."""
        copied = await asyncio.to_thread(_copy_as_utf8, self._folder, names, Path(self.copies.name)) if names else set()
        self._copied |= copied
        return bool(copied)


async def _count(folder: Path, *arguments: str) -> dict[str, int]:
    output = await _ripgrep(folder, "--count", "--with-filename", *arguments)
    return {name.removeprefix("./"): int(count) for name, count in re.findall(r"([^\0]+)\0(\d+)\r?\n", output)}


def _fitting(lines: list[str], characters: int) -> list[str]:
    return [line for line in lines if (characters := characters - len(line) - 1) >= 0] or lines[:1]


def _copy_as_utf8(folder: Path, names: Collection[str], copies: Path) -> set[str]:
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
