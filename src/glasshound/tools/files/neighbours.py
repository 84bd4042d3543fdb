"""Find what a model probably meant by a path that does not exist."""

import asyncio
import heapq
import json
import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import display_path
from glasshound.tools.files.ripgrep import listed_files
from glasshound.tools.files.text import plain_form, shared_start

MAX_NAMED = 5
LISTING_SECONDS = 2
SAME_NAME, SAME_STEM, TYPO = range(3)


async def with_neighbours(ctx: ToolContext, error: GlasshoundError, folders: bool) -> GlasshoundError:
    """Add to the error about a missing path the nearest ones that exist. `folders` means that a folder would do."""
    given = error.data["path"]
    wanted = ctx.resolve(given)
    listed = await _project_paths(ctx)
    names = await asyncio.to_thread(lambda: _nearest(ctx, wanted, {*listed, *_beside(ctx, wanted)}, folders, TYPO))
    if not names:
        return error
    return GlasshoundError("tools.did_you_mean", path=given, names=_spelt(ctx, names))


async def namesakes(ctx: ToolContext, path: Path) -> str:
    """For a path outside the project, list the project's files of that name. This reveals nothing about the path."""
    if _in_project(ctx, path):
        return ""
    listed = await _project_paths(ctx)
    return _spelt(ctx, await asyncio.to_thread(_nearest, ctx, path, listed, False, SAME_NAME))


async def _project_paths(ctx: ToolContext) -> list[str]:
    paths: list[str] = []
    with suppress(TimeoutError, GlasshoundError, OSError):  # the plain error is still true
        async with asyncio.timeout(LISTING_SECONDS):
            for root in (ctx.folder, *ctx.added):
                paths += [f"{root}/{name}" for name in await listed_files(root)]
    return paths


def _in_project(ctx: ToolContext, path: Path) -> bool:
    return any(map(path.is_relative_to, (ctx.folder, *ctx.added)))


def _beside(ctx: ToolContext, wanted: Path) -> Iterator[str]:
    """Yield the folder's other files, ignored ones too. Outside the project, only other spellings of the name."""
    inside = _in_project(ctx, wanted)
    with suppress(OSError), os.scandir(wanted.parent) as entries:
        for entry in entries:
            if entry.is_file() and (inside or _key(entry.name) == _key(wanted.name)):
                yield entry.path


def _nearest(ctx: ToolContext, wanted: Path, paths: Iterable[str], folders: bool, loosest: int) -> list[str]:
    if folders:
        parents = {Path(parent) for parent in {path.rpartition("/")[0] for path in paths}}
        above = {folder for parent in parents for folder in (parent, *parent.parents)}
        paths = {*paths, *(str(folder) for folder in above if ctx.folder in folder.parents)}
    parts = _key(str(wanted)).replace("\\", "/").split("/")  # a model may write Windows' separator
    ranked = []
    for path in paths:
        likeness = _likeness(parts[-1], _key(path.rpartition("/")[2]))
        if likeness is not None and likeness <= loosest:
            theirs = _key(path).split("/")
            shared_tail = shared_start(parts[-2::-1], theirs[-2::-1])
            ranked.append((theirs != parts, likeness, -shared_tail, len({*parts} ^ {*theirs}), path))
    heapq.heapify(ranked)
    names: list[str] = []
    while ranked and len(names) < MAX_NAMED:
        differs, likeness, *_, path = heapq.heappop(ranked)
        if likeness > loosest:
            break
        if not ctx.is_denied(path) and not ctx.is_denied(os.path.realpath(path)):
            names.append(display_path(ctx, Path(path)))
            loosest = likeness  # once a name fits well, those that fit worse are noise
            if not differs:
                break
    return names


def _key(name: str) -> str:
    return plain_form(name).casefold().strip()


def _likeness(wanted: str, name: str) -> int | None:
    if name == wanted:
        return SAME_NAME
    if name[:1] == wanted[:1] and _stem(name) == _stem(wanted):
        return SAME_STEM
    # A typo is one slip of a letter or two, so it leaves one end of the name whole.
    half = len(wanted) // 2 - 1
    if (
        half < 2
        or abs(len(name) - len(wanted)) > 2
        or not (name[:half] == wanted[:half] or name[-half:] == wanted[-half:])
    ):
        return None
    head = shared_start(name, wanted)
    tail = shared_start(name[head:][::-1], wanted[head:][::-1])
    slip = max(len(name), len(wanted)) - head - tail
    return TYPO if slip <= min(2, len(_stem(wanted)) // 2) else None


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _spelt(ctx: ToolContext, names: list[str]) -> str:
    """List the names, with an escape for each character that a model could not tell from another."""
    odd = {
        character: json.dumps(character)[1:-1]
        for name in names
        for character in name
        if not character.isprintable() or (not unicodedata.is_normalized("NFC", name) and not character.isascii())
    }
    lines = [name.translate(str.maketrans(odd)) for name in names]
    if odd:
        legend = ", ".join(f"{escape} {unicodedata.name(one, '')}".strip() for one, escape in odd.items())
        lines.append(ctx.translate("tools.escapes", legend=legend))
    return "\n".join(lines)
