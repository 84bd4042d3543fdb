"""Diffs of a secrets file. They are journalled, so they hold only what the model wrote and the names of settings."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from glasshound.tools.files.diff import hunk, lines_of, same_lines

_HIDDEN = "[…]".encode()
# A value must follow, or the last line of a base64 block would pass for a name.
_NAME = rb"""[ \t]*(?:export +)?["']?[A-Za-z_][\w.-]{0,63}["']?[ \t]*(?:=|(?<=["']):|:(?= ))[ \t]*(?=[^=\s])"""


def replacement_hunks(content: bytes, replacements: Sequence[tuple[bytes, bytes, bool]]) -> Iterator[bytes]:
    """Show the text that the model quoted and its replacement, and hide the rest of their lines.

    Each replacement has the old text, the new, and whether it replaces every match.
    """
    for old, new, every in replacements:
        pieces = content.split(old, -1 if every else 1) if old else [content]
        row = 0
        for before, after in list(pairwise(pieces)) or [(b"", b"")]:  # text that nearly matches is not found here
            row, start = row + before.count(b"\n"), before.rpartition(b"\n")[2]
            end = b"" if old.endswith(b"\n") else after.partition(b"\n")[0]
            is_line_start = before is pieces[0] or b"\n" in before  # only there does a setting's name stand
            head = _hidden(start, line=start + old + end if is_line_start else b"")
            tail = _HIDDEN if end.strip() else b""
            yield hunk(row, _whole_lines(head + old + tail), row, _whole_lines(head + new + tail))
            row += old.count(b"\n")
        content = new.join(pieces)


def overwrite_hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    """Show the added lines, and only the setting names on the removed ones."""
    old, new = lines_of(before), lines_of(after)
    old_row = new_row = 0
    for same in same_lines(old, new):
        removed = b"".join(_hidden(line.rstrip(), line) + b"\n" for line in old[old_row : same.a])
        added = b"".join(new[new_row : same.b])
        if removed or added:
            yield hunk(old_row, lines_of(removed), new_row, _whole_lines(added))
        old_row, new_row = same.a + same.size, same.b + same.size


def _hidden(start: bytes, line: bytes) -> bytes:
    """Hide all but the setting's name."""
    name = start[: found.end()] if (found := re.match(_NAME, line)) else b""
    return name + (_HIDDEN if start[len(name) :].strip() else b"")


def _whole_lines(text: bytes) -> list[bytes]:
    return [line.removesuffix(b"\n") + b"\n" for line in lines_of(text)]
