"""The `list_files` and `grep` tools."""

import asyncio
import heapq
import os
import re
import tempfile
from collections import Counter
from collections.abc import Collection
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from glasshound.core.encoding import as_utf8
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, may_be_within
from glasshound.core.i18n import well_formed
from glasshound.core.secrets import is_secret_file
from glasshound.tools.base import tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files import pdf
from glasshound.tools.files.access import MAX_EDIT_BYTES, MAX_KEY_LENGTH, clip_line, display_path, open_file
from glasshound.tools.files.notebook import is_notebook, notebook_view
from glasshound.tools.files.ripgrep import count_matches, file_options, ignored_entries, listed_files, run_ripgrep

MAX_FILES = 300
MAX_FOLDERS = 100
MAX_MATCHES = 100
MATCH_CHARACTERS = 300
MAX_COUNTED_FILES = 2000  # then a search stops, so that a common word is quick in a large project
MAX_DECODED_FILES = 2000
MAX_CONTEXT = 50
MAX_CHARACTERS = 30_000
_NOT_UTF8 = ("--invert-match", "--regexp=^.*$")  # a dot matches only a valid character
_DIFFERS_IN_JSON = re.compile(r'["^$\t]|\\[\\tsAz]|[^\0-\x7f]')  # such a pattern may match a cell but not its JSON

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
        return ctx.translate("tools.no_files_by_glob") if glob else ctx.translate("tools.no_files", path=directory)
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
        counts = await search.count(search_string, enough=0 if output == "count" else MAX_COUNTED_FILES)
        found = await search.show_lines(counts) if output == "lines" else search.show_files(counts, output == "count")
    return found or ctx.translate("tools.no_matches", path=directory)


async def matching_files(ctx: ToolContext, directory: str, *pattern: str) -> list[str]:
    """Return the files of a folder that grep would show for these options of ripgrep's, in the order of the paths."""
    search = _Search(ctx, directory, None, ("--max-count=1", *pattern), 0)
    with search.copies:
        return list(await search.count("".join(pattern)))


class _Search:
    """One call of grep. It counts the matches in each file, and then fetches the lines of only the first files.

    Where read_file does not show a file's own bytes, a copy of what it shows is searched instead: for a notebook,
    a PDF that is named, and an encoding other than UTF-8, in which ripgrep would garble lines and miss words.
    """

    def __init__(
        self, ctx: ToolContext, directory: str, glob: str | None, pattern: tuple[str, ...], context: int
    ) -> None:
        self._ctx, self._glob, self._context = ctx, glob, context
        # Patterns and lines are UTF-8 to ripgrep, whatever the locale.
        self._pattern = tuple(os.fsdecode(well_formed(part).encode()) for part in pattern)
        self._folder, self._file = ctx.resolve(directory), None
        if os.path.isdir(self._folder):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            _require_folder(self._folder, directory)
        else:
            with open_file(self._folder, directory):
                self._folder, self._file = self._folder.parent, self._folder.name
        self.copies, self._copied = tempfile.TemporaryDirectory(), set[str]()
        self._stopped_early = False

    async def count(self, sought: str, enough: int = 0) -> dict[str, int]:
        """Return the number of matching lines in each file that has any, in the order of the paths."""
        every_notebook = ["--include-zero"] if _DIFFERS_IN_JSON.search(sought) else []
        counts = await self._count_in_project((*self._pattern, *every_notebook), enough)
        wanted = {self._file} if self._file else set(filter(is_notebook, counts))
        counts = {name: count for name, count in counts.items() if count}
        self._stopped_early = 0 < enough == len(counts)
        if not (self._file or sought.isascii() or self._stopped_early):
            wanted.update(await self._count_in_project(("--max-count=1", *_NOT_UTF8)))
        await self._copy(heapq.nsmallest(MAX_DECODED_FILES, wanted))
        if found := await self._with_copies(counts):
            return found
        self._copied.clear()  # what no cell has may be in a notebook's metadata
        return await self._with_copies({name: count for name, count in counts.items() if is_notebook(name)})

    async def _with_copies(self, counts: dict[str, int]) -> dict[str, int]:
        if self._copied:
            counts = {name: count for name, count in counts.items() if name not in self._copied}
            in_copies = await count_matches(Path(self.copies.name), *self._pattern, "--hidden", "--no-ignore")
            counts |= {name: count for name, count in in_copies.items() if name in self._copied}
        return dict(sorted(counts.items(), key=lambda item: item[0].split("/")))

    def _total(self, code: str, shown: int, counts: dict[str, int]) -> str:
        code = "tools.stopped_counting" if self._stopped_early else code
        return self._ctx.translate(code, shown=shown, matches=sum(counts.values()), files=len(counts))

    def show_files(self, counts: dict[str, int], with_counts: bool) -> str:
        ctx, prefix = self._ctx, _prefix(self._ctx, self._folder)
        names = sorted(counts, key=lambda name: -counts[name]) if with_counts else counts
        lines = [
            f"{prefix}{name}:{counts[name]}" if with_counts else prefix + name for name in islice(names, MAX_FILES)
        ]
        lines = _fitting(lines, ctx.room(MAX_CHARACTERS))
        if (with_counts and counts) or len(lines) < len(counts) or self._stopped_early:
            code = "tools.match_total" if len(lines) == len(counts) else "tools.more_matching_files"
            lines.append(self._total(code, len(lines), counts))
        return "\n".join(lines)

    async def show_lines(self, counts: dict[str, int]) -> str:
        found = await self._lines(counts)
        if await self._copy({line.file for line in found if line.text != well_formed(line.text)} - self._copied):
            found = await self._lines(counts := await self._with_copies(counts))
        if self._file and counts and not found:
            raise GlasshoundError("tools.binary", path=self._file, size=(self._folder / self._file).stat().st_size)
        rows: list[str] = []
        shown, room = 0, self._ctx.room(MAX_CHARACTERS)
        for last, line in pairwise([_Line("", 0, "", ""), *found]):
            follows = (last.file, last.number + 1) == (line.file, line.number)
            if room < 0 or (shown == MAX_MATCHES and (line.mark == ":" or not follows)):
                break
            path = _prefix(self._ctx, self._folder) + line.file
            if not self._context:
                start = f"{path}:"
            else:  # the path on every line would be a quarter of the result
                start = "" if follows else "--\n" if last.file == line.file else f"{path}:\n"
            rows.append(f"{start}{line.number}{line.mark}{clip_line(self._ctx, line.text, MATCH_CHARACTERS)}")
            shown, room = shown + (line.mark == ":"), room - len(rows[-1]) - 1
        if found and shown < sum(counts.values()):
            rows.append(self._total("tools.matches_left_out", shown, counts))
        return "\n".join(rows)

    async def _count_in_project(self, pattern: tuple[str, ...], enough: int = 0) -> dict[str, int]:
        """A search of a folder leaves out secrets files, denied files and Glasshound's home."""
        folder, own = self._folder, home().resolve()
        if self._file:
            return await count_matches(folder, *pattern, f"./{self._file}")
        listed = await listed_files(folder) if self._glob else None  # to ripgrep a glob outranks the ignore rules
        holds_home = may_be_within(own.parent, folder)

        def keep(name: str, count: int) -> bool:
            if (
                not (count or is_notebook(name))
                or (holds_home and may_be_within(f"{folder}/{name}", own))
                or (listed is not None and name not in listed)
            ):
                return False
            return not is_secret_file(f"{folder}/{name}", folder) and not self._ctx.is_denied(f"{folder}/{name}")

        return await count_matches(folder, *pattern, *file_options(folder, self._glob), keep=keep, enough=enough)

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
                output += await run_ripgrep(folder, *options, *paths)
        rows = re.findall(r"^\./([^\0\n]+)\0(\d+)([:-])(.*?)\r?$", output, re.MULTILINE)
        found = [
            _Line(name, int(number), mark, os.fsencode(text).decode(errors="surrogateescape"))
            for name, number, mark, text in rows
        ]
        return sorted(found, key=lambda line: line.file.split("/"))

    async def _copy(self, names: Collection[str]) -> bool:
        """Return whether any of these files needed a copy."""
        copied = await asyncio.to_thread(lambda: set(filter(self._copy_one, names))) if names else set()
        self._copied |= copied
        return bool(copied)

    def _copy_one(self, name: str) -> bool:
        if (text := self._shown_text(name)) is not None:
            (copy := Path(self.copies.name, name)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(text)
        return text is not None

    def _shown_text(self, name: str) -> bytes | None:
        """Return None if the file can be searched as it is, or not at all."""
        try:
            with open_file(path := self._folder / name, name) as file:
                if self._file and pdf.is_pdf(file.peek(1)):
                    return pdf.pdf_text(self._ctx, file.read(pdf.MAX_BYTES + 1), name).encode()
                if cells := notebook_view(path, file):
                    return cells
                file.seek(0)
                content = file.read(MAX_EDIT_BYTES + 1)
        except GlasshoundError:
            if self._file:
                raise
            return None
        text = as_utf8(content) if len(content) <= MAX_EDIT_BYTES else None
        return None if text == content else text


def _fitting(lines: list[str], characters: int) -> list[str]:
    return [line for line in lines if (characters := characters - len(line) - 1) >= 0] or lines[:1]


async def _folders_and_links(folder: Path, listed: set[str]) -> set[str]:
    """Return a folder's links, and its subfolders that hold no listed file."""
    known = listed | await ignored_entries(folder)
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
