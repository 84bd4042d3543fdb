"""The tools that change files. Each plans a Change; its preview shows that plan, and its run carries it out."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from itertools import takewhile
from typing import Any

from glasshound.core import read_ranges
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import write_whole
from glasshound.core.undo_log import refuse_links
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import MAX_EDIT_BYTES, digest, open_regular_file
from glasshound.tools.files.edit_plan import (
    FileEdit,
    Replacement,
    Replacements,
    plan_delete,
    plan_replace,
    plan_write,
    syntax_error,
)
from glasshound.tools.shell.tools import run_command

CHECK_SECONDS = 60


def _edit_tool(plan: Callable[..., FileEdit]) -> Tool:
    @wraps(plan)
    async def run(ctx: ToolContext, /, *values: Any, **arguments: Any) -> Observation:
        change = await asyncio.to_thread(plan, ctx, *values, **arguments)
        # On the event loop, so that neither a stop nor another edit can come in the middle.
        apply_edit(change)
        return await _report(ctx, change)

    return Tool(run, "write", "file_path", lambda ctx, **arguments: plan(ctx, **arguments).diff)


@_edit_tool
def create_file(ctx: ToolContext, file_path: str, content: str, overwrite: bool = False) -> FileEdit:
    """Write a whole file."""
    return plan_write(ctx, file_path, content, overwrite)


@_edit_tool
def replace_in_file(ctx: ToolContext, file_path: str, replacements: Replacements) -> FileEdit:
    """Edit a file. Each old_str must match exactly once. All are applied in order, or none."""
    return plan_replace(ctx, file_path, replacements)


@_edit_tool
def delete_snippet(ctx: ToolContext, file_path: str, snippet: str) -> FileEdit:
    """Remove text that occurs exactly once in a file."""
    return plan_replace(ctx, file_path, [Replacement(snippet, "")])


@_edit_tool
def delete_file(ctx: ToolContext, file_path: str) -> FileEdit:
    """Delete a file."""
    return plan_delete(ctx, file_path)


@_edit_tool
def edit_file(
    ctx: ToolContext,
    file_path: str,
    content: str | None = None,
    overwrite: bool = False,
    replacements: Replacements | None = None,
    delete_snippet: str | None = None,
) -> FileEdit:
    """Write or edit a file. Give exactly one of content, replacements and delete_snippet."""
    match content, replacements, delete_snippet:
        case str(whole), None, None:
            return plan_write(ctx, file_path, whole, overwrite)
        case None, list(pairs), None:
            return plan_replace(ctx, file_path, pairs)
        case None, None, str(snippet):
            return plan_replace(ctx, file_path, [Replacement(snippet, "")])
    raise GlasshoundError("tools.one_edit")


def apply_edit(change: FileEdit) -> None:
    if change.before is not None and _content(change) != change.before:
        raise GlasshoundError("tools.changed", path=change.name)
    if change.before is None and change.after is not None and os.path.lexists(change.path):
        raise GlasshoundError("tools.exists", path=change.name)
    new_folders = list(takewhile(lambda folder: not os.path.lexists(folder), change.path.parents))
    try:
        refuse_links(change.path.parent)
        if change.after is None:
            change.path.unlink()
        elif change.after != change.before:
            change.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(change.path, change.after)
    except OSError as error:
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        raise GlasshoundError("core.unwritable", path=change.name, cause=error.strerror) from error


def seen_after(change: FileEdit) -> dict[str, str]:
    """What the model knows of the file once the change is made."""
    if change.stale:
        return {}
    if change.after is None:
        return read_ranges.seen_version(change.path, "deleted")
    return (read_ranges.read_whole if change.known else read_ranges.seen_version)(change.path, digest(change.after))


def _content(change: FileEdit) -> bytes:
    with open_regular_file(change.path, change.name) as file:
        return file.read(MAX_EDIT_BYTES + 1)


async def _report(ctx: ToolContext, change: FileEdit) -> Observation:
    if change.after == change.before and change.after is not None:
        return Observation(ctx.translate("tools.unchanged", path=change.name))
    code = "tools.deleted" if change.after is None else "tools.created" if change.before is None else "tools.edited"
    notes = [ctx.translate(code, path=change.name)]
    if change.stale:
        notes.append(ctx.translate("tools.had_changed"))
    if problem := syntax_error(change):
        notes.append(problem.worded(ctx.settings.lang))
    if command := ctx.settings.check_command:
        notes.append(ctx.translate("tools.check", command=command, result=await _check(ctx, command)))
    return Observation("\n".join(notes), diff=change.diff, seen=seen_after(change))


async def _check(ctx: ToolContext, command: str) -> str:
    try:
        return (await run_command(ctx, command, timeout=CHECK_SECONDS)).text
    except GlasshoundError as error:  # the edit has happened, so the call must not fail
        return error.worded(ctx.settings.lang)
