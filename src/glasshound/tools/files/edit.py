"""The tools that change files. Each plans a FileEdit, which its preview shows and its run applies."""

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
from glasshound.tools.files.access import MAX_EDIT_BYTES, digest, display_path, open_file
from glasshound.tools.files.edit_plan import FileEdit, Replacement, Replacements, plan_delete, plan_replace, plan_write
from glasshound.tools.files.syntax import syntax_error
from glasshound.tools.shell.command import run_command

CHECK_SECONDS = 60


def _edit_tool(plan: Callable[..., FileEdit]) -> Tool:
    @wraps(plan)
    async def run(ctx: ToolContext, /, *values: Any, **arguments: Any) -> Observation:
        edit = await asyncio.to_thread(plan, ctx, *values, **arguments)
        # On the event loop, so that neither a stop nor another edit can interrupt it.
        apply_edit(edit)
        return await _report(ctx, edit)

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


def apply_edit(edit: FileEdit) -> None:
    if edit.before is not None:
        with open_file(edit.path, edit.name) as file:
            if file.read(MAX_EDIT_BYTES + 1) != edit.before:
                raise GlasshoundError("tools.changed", path=edit.name)
    if edit.before is None and edit.after is not None and os.path.lexists(edit.path):
        raise GlasshoundError("tools.exists", path=edit.name)
    new_folders = list(takewhile(lambda folder: not os.path.lexists(folder), edit.path.parents))
    try:
        refuse_links(edit.path.parent)
        if edit.after is None:
            edit.path.unlink()
        elif edit.after != edit.before:
            edit.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(edit.path, edit.after)
    except OSError as error:
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        raise GlasshoundError("core.unwritable", path=edit.name, cause=error.strerror) from error


def seen_after(edit: FileEdit) -> dict[str, str]:
    """Return what the model knows of the file after the edit."""
    if edit.stale:
        return {}
    if edit.after is None:
        return read_ranges.seen_version(edit.path, "deleted")
    return (read_ranges.read_whole if edit.known else read_ranges.seen_version)(edit.path, digest(edit.after))


async def _report(ctx: ToolContext, edit: FileEdit) -> Observation:
    if edit.after == edit.before and edit.after is not None:
        return Observation(ctx.translate("tools.unchanged", path=edit.name))
    code = "tools.deleted" if edit.after is None else "tools.created" if edit.before is None else "tools.edited"
    notes = [ctx.translate(code, path=edit.name)]
    if edit.stale:
        notes.append(ctx.translate("tools.had_changed"))
    if edit.after and (problem := syntax_error(edit.path, edit.after)):
        # A parser's message may quote the file.
        notes.append(ctx.translate("tools.secret_syntax_error") if edit.secret else problem.worded(ctx.settings.lang))
    if command := ctx.settings.check_command:
        try:
            result = (await run_command(ctx, command, timeout=CHECK_SECONDS)).text
        except GlasshoundError as error:  # the edit has happened, so the call must not fail
            result = error.worded(ctx.settings.lang)
        notes.append(ctx.translate("tools.check", command=command, result=result))
    changed, before = (display_path(ctx, edit.path),), {edit.path: edit.before}
    return Observation("\n".join(notes), diff=edit.diff, changed=changed, before=before, seen=seen_after(edit))
