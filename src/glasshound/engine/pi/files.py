"""pi's file tools follow the rules of ours: pi works out the new text, and Glasshound checks and writes it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from glasshound.core import read_ranges
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import digest
from glasshound.tools.files.edit_plan import FileEdit, Replacement, plan_edit, plan_replace, plan_write, read_editable
from glasshound.tools.files.text import TextFile

_MISSES = ("tools.miss", "tools.near_miss", "tools.ambiguous")


def preview(ctx: ToolContext, /, file_path: str, content: str = "", replacements: Sequence[Json] = (), **_: Any) -> str:
    """Return the diff, or nothing if it is unclear what pi will do, since pi also accepts text that nearly matches."""
    if not replacements:
        return plan_write(ctx, file_path, content, overwrite=True).diff
    try:
        return plan_replace(ctx, file_path, _as_replacements(replacements)).diff
    except GlasshoundError as error:
        if error.code in _MISSES:
            return ""
        raise


def text_file(ctx: ToolContext, name: str, arguments: Json) -> TextFile | None:
    """Return the file that a call of `read` or `edit` starts from."""
    if name == "edit":
        return read_editable(ctx.resolve(arguments["file_path"]), arguments["file_path"])
    if name == "read":
        with suppress(GlasshoundError):  # pi reads images and larger files itself, and reports a missing one
            return read_editable(ctx.resolve(arguments["file_path"]), arguments["file_path"])
    return None


def plan_written(ctx: ToolContext, arguments: Json, file: TextFile | None, written: str) -> FileEdit:
    """`written` is what pi would have put in the file."""
    if file is None:
        return plan_write(ctx, arguments["file_path"], written, overwrite=True)
    replacements = _as_replacements(arguments["replacements"])
    if file.utf8.decode(errors="replace").encode() != file.utf8:  # pi's text has lost the bytes that are not UTF-8
        return plan_replace(ctx, arguments["file_path"], replacements)
    return plan_edit(ctx, arguments["file_path"], file, well_formed(written).encode(), replacements)


def lines_seen(ctx: ToolContext, arguments: Json, file: TextFile, result: str) -> dict[str, str]:
    """Return the record of the lines that the result of `read` really contains."""
    first = max(int(arguments.get("offset") or 1), 1)
    pairs = zip(_lines(result), _lines(file.utf8.decode(errors="replace"))[first - 1 :], strict=False)
    count = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return read_ranges.read_lines(ctx.resolve(arguments["file_path"]), digest(file.content), first, first + count - 1)


def _lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")


def _as_replacements(replacements: Sequence[Json]) -> list[Replacement]:
    return [Replacement(one["old_str"], one["new_str"]) for one in replacements]
