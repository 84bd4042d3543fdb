"""A brief map of the project: its files if they are few, and otherwise its main folders with counts."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, real_path
from glasshound.engine.listings import quoted, size_of, within
from glasshound.extensions.agents_md import VENDORED
from glasshound.tools.context import ToolContext
from glasshound.tools.files.search import listed_files

MAX_FILES = 30_000  # counting more would itself be a wait
MAX_DEPTH = 3  # of the folders in a large project's map


async def project_map(
    ctx: ToolContext, is_denied: Callable[[str], bool], seconds: float
) -> Callable[[int], list[str]] | None:
    """Return what draws the map in a given number of bytes, or None if the files cannot be listed in time."""
    folder, own = ctx.folder, real_path(home())
    if real_path(Path.home()).is_relative_to(folder):  # all of a user's files are not a project
        return None
    names = await _files(folder, seconds)
    if not (complete := names is not None):
        names = await _files(folder, seconds, "--max-depth=2")
    if names is None:
        return None
    private = f"{own.relative_to(folder)}/" if folder in own.parents else "\0"
    allowed = [name for name in names if not name.startswith(private) and not is_denied(f"{folder}/{name}")]
    return partial(_draw, ctx, allowed, complete) if allowed or not names else None


async def _files(folder: Path, seconds: float, *options: str) -> set[str] | None:
    try:
        async with asyncio.timeout(seconds):
            names = await listed_files(folder, None, *options, *(f"--glob=!{name}/" for name in VENDORED))
    except (TimeoutError, GlasshoundError, OSError):
        return None
    return names if len(names) <= MAX_FILES else None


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
    """Choose the top level first, then the largest folders below it, then the files of folders that fit whole."""
    files: dict[str, list[str]] = defaultdict(list)
    for name in names:
        files[name.rpartition("/")[0]].append(name)
    sizes = Counter[str]()
    for folder, held in files.items():
        sizes.update(dict.fromkeys(accumulate(folder.split("/")[:MAX_DEPTH], "{}/{}".format), len(held)))
    del sizes[""]

    def folder_line(folder: str) -> str:
        name = quoted(f"{folder}/")
        return ctx.translate("context.folder", name=name, count=sizes[folder]) if counted else name

    folders = sorted(sizes, key=lambda folder: (folder[0] == ".", "/" in folder, -sizes[folder], folder))[: room // 4]
    top = sorted(
        files.pop("", ()), key=lambda name: (name[0] == ".", name.endswith(".md") and name != "README.md", name)
    )
    lines = within([quoted(name) for name in top], room // 3 if folders else room)
    lines += within([folder_line(folder) for folder in folders], room - size_of(lines))
    for folder in folders if counted else ():
        if len(held := files.get(folder, [])) < room and size_of(lines) + size_of(map(quoted, held)) <= room:
            lines += map(quoted, held)
    return lines
