"""The tools that change files. Each plans a FileEdit, which its preview shows and its run applies."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from glasshound.core import read_ranges
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import change_together
from glasshound.core.undo_log import refuse_links
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import MAX_EDIT_BYTES, digest, display_path, open_file
from glasshound.tools.files.edit_plan import FileEdit, Replacement, Replacements, plan_delete, plan_replace, plan_write
from glasshound.tools.files.patch_format import patch_paths
from glasshound.tools.files.syntax import syntax_error
from glasshound.tools.shell.command import run_command

CHECK_SECONDS = 60
_PATCH_FORMAT = """\
*** Begin Patch
*** Update File: src/app.py
*** Move to: src/main.py
@@ def greet():
     name = ask()
-    print("Hi")
+    print("Hello", name)
*** Add File: notes.txt
+first line
*** Delete File: old.py
*** End Patch
Move to is optional. Each hunk starts with @@, and may name a line above it. Its lines start with a space, - or +."""

# Other agents' calls give it. A file that the model has not read is protected whatever it says.
Overwrite = Annotated[bool, Meta(extra_json_schema={"deprecated": True})]


def _edit_tool(plan: Callable[..., FileEdit | list[FileEdit]]) -> Tool:
    def planned(ctx: ToolContext, /, *values: Any, **arguments: Any) -> list[FileEdit]:
        edits = plan(ctx, *values, **arguments)
        return edits if isinstance(edits, list) else [edits]

    @wraps(plan)
    async def run(ctx: ToolContext, /, *values: Any, **arguments: Any) -> Observation:
        edits = await asyncio.to_thread(planned, ctx, *values, **arguments)
        # On the event loop, so that neither a stop nor another edit can interrupt it.
        apply_edits(edits)
        return await _report(ctx, edits)

    return Tool(run, "write", "file_path", lambda ctx, **arguments: _diff(planned(ctx, **arguments)))


def _patch_tool(plan: Callable[..., list[FileEdit]]) -> Tool:
    return replace(_edit_tool(plan), subject=None, find_paths=lambda arguments: patch_paths(arguments["input"]))


@_edit_tool
def create_file(ctx: ToolContext, file_path: str, content: str, overwrite: Overwrite = True) -> FileEdit:
    """Write a whole file, creating its folders. An existing file is replaced only if you have read all of it.
    To change part of a file, edit it instead."""
    return plan_write(ctx, file_path, content, overwrite)


@_edit_tool
def replace_in_file(ctx: ToolContext, file_path: str, replacements: Replacements) -> FileEdit:
    """Edit a file by replacing text. Copy old_str exactly from read_file or grep, without the line numbers.
    Each old_str must occur once, so quote enough around it, or set replace_all. The replacements are applied
    in order, and if one fails, none is."""
    return plan_replace(ctx, file_path, replacements)


@_patch_tool
def apply_patch(ctx: ToolContext, input: Annotated[str, _PATCH_FORMAT]) -> list[FileEdit]:
    """Add, edit, move and delete files with one patch. If any part fails, no file changes. Read a file before you
    edit it, and give about three unchanged lines around each change, without line numbers."""
    from glasshound.tools.files.patch_plan import plan_patch

    return plan_patch(ctx, input)


@_edit_tool
def edit_notebook(
    ctx: ToolContext,
    file_path: str,
    action: Literal["replace", "insert", "delete"] = "replace",
    cell: Annotated[str | int | None, "The id that read_file shows"] = None,
    source: str | None = None,
    cell_type: Literal["code", "markdown", "raw"] | None = None,
) -> FileEdit:
    """Replace, insert or delete a whole cell of a Jupyter notebook. A new cell goes after `cell`, or at the top if
    none is given, which also creates a missing notebook. Cells are not run, and their outputs are kept."""
    from glasshound.tools.files.notebook_plan import plan_cell

    return plan_cell(ctx, file_path, action, None if cell in (None, "") else str(cell), source, cell_type)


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
    overwrite: Overwrite = True,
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


def apply_edits(edits: Sequence[FileEdit]) -> None:
    """Change every file, or none."""
    for edit in edits:
        _require_as_planned(edit)
    writes = {edit.path: edit.after for edit in edits if edit.after is not None and edit.after != edit.before}
    moves = {edit.path: edit.moved_to for edit in edits if edit.deletes or edit.moved_to}
    made: list[Path] = []
    try:
        for path in (*writes, *moves, *filter(None, moves.values())):
            refuse_links(path.parent)
            for folder in reversed(list(takewhile(lambda folder: not os.path.lexists(folder), path.parents))):
                folder.mkdir()
                made.append(folder)
        if len(edits) == 1 and edits[0].deletes:  # one step needs no record, so this works on a full disk
            edits[0].path.unlink()
        elif writes or moves:
            change_together(writes, moves)
    except OSError as error:
        for folder in reversed(made):
            with suppress(OSError):
                folder.rmdir()
        failed = [edit for edit in edits if str(error.filename) == str(edit.path)] or edits
        names = ", ".join(edit.name for edit in failed)
        if len(edits) > 1:
            raise GlasshoundError("patching.unwritable", path=names, cause=error.strerror) from error
        raise GlasshoundError("core.unwritable", path=names, cause=error.strerror) from error


def _require_as_planned(edit: FileEdit) -> None:
    if edit.before is not None:
        with open_file(edit.path, edit.name) as file:
            if file.read(MAX_EDIT_BYTES + 1) != edit.before:
                raise GlasshoundError("tools.changed", path=edit.name)
    elif edit.after is not None and os.path.lexists(edit.path):
        raise GlasshoundError("tools.changed", path=edit.name)


def seen_after(edit: FileEdit) -> dict[str, str]:
    """Return what the model knows of the file after the edit."""
    if edit.stale:
        return {}
    if edit.renumbers:
        return read_ranges.seen_version(edit.path, "renumbered")
    gone = read_ranges.seen_version(edit.path, "deleted") if edit.after is None or edit.moved_to else {}
    if edit.after is None:
        return gone
    record = read_ranges.read_whole if edit.known else read_ranges.seen_version
    return gone | record(edit.moved_to or edit.path, digest(edit.after))


def _diff(edits: Sequence[FileEdit]) -> str:
    return "".join(edit.diff for edit in edits)


async def _report(ctx: ToolContext, edits: Sequence[FileEdit]) -> Observation:
    notes = [note for edit in edits for note in _notes(ctx, edit)]
    if not (edits := [edit for edit in edits if edit.after is None or edit.after != edit.before or edit.moved_to]):
        return Observation("\n".join(notes))
    if command := ctx.settings.check_command:
        try:
            result = (await run_command(ctx, command, timeout=CHECK_SECONDS)).text
        except GlasshoundError as error:  # the edit has happened, so the call must not fail
            result = error.worded(ctx.settings.lang)
        notes.append(ctx.translate("tools.check", command=command, result=result))
    paths = [path for edit in edits for path in (edit.path, edit.moved_to) if path]
    return Observation(
        "\n".join(notes),
        diff=_diff(edits),
        changed=tuple(display_path(ctx, path) for path in paths),
        before={edit.moved_to or edit.path: edit.before for edit in edits if edit.after is not None or edit.deletes},
        seen={key: version for edit in edits for key, version in seen_after(edit).items()},
    )


def _notes(ctx: ToolContext, edit: FileEdit) -> Iterator[str]:
    unchanged = edit.after == edit.before and not edit.deletes
    if edit.moved_to:
        yield ctx.translate("patching.moved", path=edit.name, target=display_path(ctx, edit.moved_to))
    elif unchanged:
        yield ctx.translate("tools.unchanged", path=edit.name)
    elif edit.changed_lines:
        yield ctx.translate("tools.edited_lines", path=edit.name, lines=edit.changed_lines)
    else:
        code = "tools.deleted" if edit.deletes else "tools.created" if edit.before is None else "tools.edited"
        yield ctx.translate(code, path=edit.name)
    yield from (note.worded(ctx.settings.lang) for note in edit.notes)
    if edit.stale and not unchanged:
        yield ctx.translate("tools.had_changed", path=edit.name)
    if edit.after and not unchanged and (problem := syntax_error(edit.moved_to or edit.path, edit.after)):
        # A parser's message may quote the file.
        yield ctx.translate("tools.secret_syntax_error") if edit.secret else problem.worded(ctx.settings.lang)
