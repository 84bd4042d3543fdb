"""Work out what a patch would do to each file, without touching any."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import display_path, open_file
from glasshound.tools.files.edit_plan import (
    FileEdit,
    Replacement,
    is_secret,
    link_at,
    plan_changes,
    plan_delete,
    plan_write,
)
from glasshound.tools.files.matching import Quotation
from glasshound.tools.files.patch_format import Section, parse_patch
from glasshound.tools.files.patch_hunks import hunk_spans
from glasshound.tools.files.text import Draft


def plan_patch(ctx: ToolContext, text: str) -> list[FileEdit]:
    by_file: dict[Path, list[Section]] = defaultdict(list)
    for section in parse_patch(text):
        link = link_at(ctx, section.path) if section.action == "delete" else None
        by_file[link or ctx.resolve(section.path)].append(section)
    edits = [_plan_file(ctx, sections) for sections in by_file.values()]
    named: set[object] = set()
    for edit in edits:
        for path in filter(None, (edit.path, edit.moved_to)):
            if (identity := _identity(path)) in named:
                raise GlasshoundError("patching.twice", path=display_path(ctx, path))
            named.add(identity)
    return edits


def _identity(path: Path) -> object:
    """Hard links are one file, and so are two spellings where the file system ignores case."""
    try:
        status = path.lstat()
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _plan_file(ctx: ToolContext, sections: Sequence[Section]) -> FileEdit:
    name = sections[0].path
    match [section.action for section in sections], [section.move_to for section in sections if section.move_to]:
        case ["delete"], _:
            return plan_delete(ctx, name)
        case ["add", *later], [] if {*later} <= {"update"}:
            return plan_write(ctx, name, _added_text(ctx, sections))
        case ["delete", "add", *later], [] if {*later} <= {"update"} and not link_at(ctx, name):
            return plan_write(ctx, name, _added_text(ctx, sections[1:]), even_unread=True)
        case actions, [] if {*actions} == {"update"}:
            return _plan_update(ctx, sections)
        case actions, [target] if {*actions} == {"update"}:
            return _plan_move(ctx, sections, target)
    raise GlasshoundError("patching.twice", path=name)


def _added_text(ctx: ToolContext, sections: Sequence[Section]) -> str:
    _apply(ctx, sections[1:], draft := Draft(sections[0].side("+").encode()))
    return draft.utf8.decode()


def _plan_update(ctx: ToolContext, sections: Sequence[Section]) -> FileEdit:
    quoted = [Replacement(hunk.side("-"), hunk.side("+")) for section in sections for hunk in section.hunks]
    return plan_changes(ctx, sections[0].path, lambda draft: _apply(ctx, sections, draft), quoted)


def _apply(ctx: ToolContext, sections: Sequence[Section], draft: Draft) -> list[LocalizedMessage]:
    notes = []
    with draft.final_newline():
        for section in sections:
            spans, more = hunk_spans(Quotation(ctx, draft, section.path, is_secret(ctx, section.path)), section.hunks)
            draft.change(spans)
            notes += more
    return notes


def _plan_move(ctx: ToolContext, sections: Sequence[Section], target: str) -> FileEdit:
    name = sections[0].path
    path, new_path = ctx.resolve(name), ctx.resolve(target)
    if new_path == path and any(section.hunks for section in sections):
        return _plan_update(ctx, sections)
    if link_at(ctx, name):
        raise GlasshoundError("patching.move_link", path=name)
    if target.endswith("/") or os.path.lexists(new_path) or link_at(ctx, target):
        raise GlasshoundError("patching.target_exists", path=target)
    if is_secret(ctx, name) and not is_secret(ctx, target):  # it could then be read unasked
        raise GlasshoundError("patching.move_secret", path=name, target=target)
    if any(section.hunks for section in sections):
        edit = _plan_update(ctx, sections)
    else:
        with open_file(path, name):  # any regular file can be moved, whatever its size or content
            edit = FileEdit(path, display_path(ctx, path), None, None, "", secret=is_secret(ctx, name))
    old_name, new_name = (display_path(ctx, one).lstrip("/") for one in (path, new_path))
    hunks = edit.diff[edit.diff.index("\n@@ ") + 1 :] if "\n@@ " in edit.diff else ""
    return replace(edit, moved_to=new_path, diff=f"--- a/{old_name}\n+++ b/{new_name}\n{hunks}")
