"""Work out what adding, replacing or deleting a notebook's cell would do."""

import json
import os
from dataclasses import replace
from typing import Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage, well_formed
from glasshound.core.messages import Json
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import digest
from glasshound.tools.files.edit_plan import FileEdit, Replacement, plan_edit, read_editable
from glasshound.tools.files.matching import has_numbered_line, without_line_numbers
from glasshound.tools.files.notebook import Notebook, has_cell_ids, is_notebook, open_notebook, source_list

CellAction = Literal["replace", "insert", "delete"]
CellType = Literal["code", "markdown", "raw"]
_EMPTY = json.dumps({"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1).encode() + b"\n"


def plan_cell(
    ctx: ToolContext, file_path: str, action: CellAction, cell: str | None, source: str | None, kind: CellType | None
) -> FileEdit:
    path = ctx.resolve(file_path)
    is_new = action == "insert" and cell is None and is_notebook(path) and not os.path.lexists(path)
    file = None if is_new else read_editable(path, file_path)
    if not (notebook := open_notebook(path, file_path, file.utf8 if file and file.utf8.strip() else _EMPTY)):
        raise GlasshoundError("notebook.not_one", path=file_path)
    if source is None and action != "delete":
        raise GlasshoundError("notebook.no_source")
    source = well_formed(source or "")
    if source.count("\n") and has_numbered_line(source.encode()) and without_line_numbers(source.encode()):
        raise GlasshoundError("tools.would_save_numbers", path=file_path)
    index = -1 if cell is None and action == "insert" else _index(notebook, cell)
    # A whole cell is replaced or deleted without being quoted, and its number may have come to mean another.
    seen = ctx.seen.get(str(path))
    if file and cell is not None and seen != digest(file.content) and (seen or action != "insert"):
        raise GlasshoundError("tools.changed" if seen else "notebook.unread", path=file_path)
    notes = []
    if action == "insert":
        notebook.insert(index + 1, _new_cell(notebook, kind or "code", source))
        notes.append(LocalizedMessage("notebook.inserted", {"cell": notebook.label(index + 1)}))
    elif action == "delete":
        notebook.delete(index)
    elif kind in (None, notebook.cells[index]["cell_type"]):
        notebook.set_sources({index: source})
    else:
        shared = ("id", "metadata") if kind == "code" else ("id", "metadata", "attachments")
        kept = {key: value for key, value in notebook.cells[index].items() if key in shared}
        notebook.set_cell(index, _new_cell(notebook, kind or "code", source) | kept)
    later = {"insert": notebook.cells[index + 2 :], "delete": notebook.cells[index:], "replace": []}[action]
    if renumbers := any("id" not in one for one in later):
        notes.append(LocalizedMessage("notebook.renumbered"))
    edit = plan_edit(ctx, file_path, file, notebook.utf8, [Replacement("", source)], notebook.shown_change())
    return replace(edit, notes=notes, renumbers=renumbers)


def _index(notebook: Notebook, cell: str | None) -> int:
    labels = [notebook.label(index) for index in range(len(notebook.cells))]
    for names in (labels, *([f"{prefix}{index}" for index in range(len(labels))] for prefix in ("cell-", ""))):
        if cell in names:
            return names.index(cell)
    raise GlasshoundError("notebook.no_cell", path=notebook.name, cells=", ".join(labels[:100]) or "-")


def _new_cell(notebook: Notebook, kind: CellType, source: str) -> Json:
    cell: Json = {"cell_type": kind, "metadata": {}, "source": source_list(source)}
    if kind == "code":
        cell |= {"execution_count": None, "outputs": []}
    if has_cell_ids(notebook.parsed):
        cell["id"] = digest(notebook.utf8 + source.encode())[:8]  # not random, so the preview and the run agree
    return dict(sorted(cell.items()))
