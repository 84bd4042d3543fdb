"""A brief map of the project: its files if they are few, and otherwise its main folders with counts."""

import asyncio
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate, chain, groupby, islice
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, may_be_within, real_path
from glasshound.engine.listings import quoted, size_of, within
from glasshound.extensions.agents_md import VENDORED, is_ignored
from glasshound.tools.context import ToolContext
from glasshound.tools.files.ripgrep import listed_files

MAX_FILES = 30_000  # counting more would itself be a wait
MAX_FOLDERS = 100  # at each level of a project that has more files than that
_SOURCE, _TESTS, _OTHER = range(3)
_TEST_FOLDER = re.compile(r"(^|/)(tests?|__tests__|specs?|e2e)(/|$)", re.IGNORECASE)
_OTHER_FOLDER = re.compile(
    r"^(examples?|samples?|benchmarks?)(/|$)"  # deeper down, these name packages, as in com/example
    r"|(^|/)(\.[^/]*|docs?|documentation|assets|static|images|img|fonts|locales?"
    r"|fixtures|testdata|vendor|third_party)(/|$)",
    re.IGNORECASE,
)


async def project_map(
    ctx: ToolContext, is_denied: Callable[[str], bool], seconds: float
) -> Callable[[int], list[str]] | None:
    """Return what draws the map in a given number of bytes, or None if the files cannot be listed in time."""
    folder, own = ctx.folder, real_path(home())
    if may_be_within(real_path(Path.home()), folder):  # all of a user's files are not a project
        return None
    names = await _files(folder, seconds)
    if not (complete := names is not None):
        if (names := await _files(folder, seconds, "--max-depth=1")) is None:
            return None
        # A stand-in for each folder's files, which the outline does not show, but which a rule can match.
        names |= {f"{name}/_" for name in await asyncio.to_thread(_upper_folders, folder)}
    if may_be_within(own.parent, folder):
        names = {name for name in names if not may_be_within(f"{folder}/{name}", own)}
    allowed = [name for name in names if not is_denied(f"{folder}/{name}")]
    return partial(_draw, ctx, allowed, complete) if allowed or not names else None


async def _files(folder: Path, seconds: float, *options: str) -> set[str] | None:
    try:
        async with asyncio.timeout(seconds):
            names = await listed_files(folder, None, *options, *(f"--glob=!{name}/" for name in VENDORED))
    except (TimeoutError, GlasshoundError, OSError):
        return None
    return names if len(names) <= MAX_FILES else None


def _upper_folders(project: Path) -> list[str]:
    """Return the folders of the top two levels, for a project that is too large to list."""

    def inside(folder: Path) -> list[Path]:
        _, names, _ = next(os.walk(folder), ("", [], []))
        own = (folder / name for name in sorted(names) if name not in (".git", *VENDORED))
        return [one for one in islice(own, MAX_FOLDERS) if not one.is_symlink() and not is_ignored(one, project)]

    top = inside(project)
    source = (folder for folder in top if _rank(folder.name) == _SOURCE)
    below = islice(chain.from_iterable(map(inside, source)), MAX_FOLDERS)
    return [str(folder.relative_to(project)) for folder in (*top, *below)]


def _draw(ctx: ToolContext, names: list[str], complete: bool, room: int) -> list[str]:
    if complete and not names:
        return [ctx.translate("context.no_files")]
    if complete and len(names) < room // 2:
        lines = [ctx.translate("context.files"), *map(quoted, sorted(names))]
        if within(lines, room) == lines:
            return lines
    heading = ctx.translate("context.some_files")
    lines = _outline(ctx, names, complete, room - len(heading.encode()) - 1)
    return [heading, *sorted(lines)] if lines else []


def _outline(ctx: ToolContext, names: list[str], counted: bool, room: int) -> list[str]:
    """Choose the top level, then the folders and files of the source, then those of the tests."""
    files: dict[str, list[str]] = defaultdict(list)
    for name in names:
        files[name.rpartition("/")[0]].append(name)
    top = sorted(
        files.pop("", ()), key=lambda name: (name[0] == ".", name.endswith(".md") and name != "README.md", name)
    )
    sizes = Counter[str]()
    for folder, held in files.items():
        sizes.update(dict.fromkeys(accumulate(folder.split("/"), "{}/{}".format), len(held)))
    levels = _levels(sizes)
    folders = sorted(levels, key=lambda folder: (_rank(folder), levels[folder], -sizes[folder], folder))

    def folder_lines(chosen: list[str]) -> list[str]:
        shown = ((quoted(f"{folder}/"), sizes[folder]) for folder in chosen[: room // 4])
        return [ctx.translate("context.folder", name=name, count=count) if counted else name for name, count in shown]

    lines = within([quoted(name) for name in top[:room]], room // 3 if folders else room)
    lines += within(folder_lines([folder for folder in folders if "/" not in folder]), room - size_of(lines))
    for rank, group in groupby(folders, _rank):
        if rank == _OTHER and _rank(folders[0]) != _OTHER:
            break
        alike = list(group)
        inner = folder_lines([folder for folder in alike if "/" in folder])
        left = room - size_of(lines)
        lines += within(inner, left)
        if (left := left - size_of(inner)) < 0:
            break
        for held in (files.get(folder, []) for folder in alike[: room // 4] if counted):
            if len(held) < left and (size := size_of(map(quoted, held))) <= left:
                lines, left = [*lines, *map(quoted, held)], left - size
    return lines


def _levels(sizes: Counter[str]) -> dict[str, int]:
    """Return the depth of each folder. One that holds only another, as in `src/main/java/com`, is passed over."""
    passed = {parent for folder, size in sizes.items() if sizes[parent := folder.rpartition("/")[0]] == size}
    depths = {"": 0}
    for folder in sizes:  # a folder comes after its parent
        depths[folder] = depths[folder.rpartition("/")[0]] + (folder not in passed)
    return {folder: depths[folder] for folder in sizes if folder not in passed or "/" not in folder}


def _rank(folder: str) -> int:
    return _OTHER if _OTHER_FOLDER.search(folder) else _TESTS if _TEST_FOLDER.search(folder) else _SOURCE


def installed_packages(ctx: ToolContext) -> list[str]:
    """Name the project's environments, which the map leaves out, and which the model needs to run its tests."""
    lines = []
    for name in (".venv", "venv"):
        # In the sandbox, its interpreter is a link to one that is not there.
        if not ctx.settings.sandbox and os.access(ctx.folder / name / "bin/python", os.X_OK):
            lines.append(ctx.translate("context.venv", name=name))
    if os.access(ctx.folder / "node_modules", os.X_OK):
        lines.append(ctx.translate("context.node_modules"))
    return lines
