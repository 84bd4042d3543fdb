"""What the model has read of each file, as entries of `ToolResult.seen`.

A path maps to the fingerprint of the version that the model last met. Further keys, `PATH//all` and `PATH//FIRST-LAST`,
map to the version whose text it has in full, or whose lines it has. No resolved path holds `//`.
"""

from collections.abc import Mapping
from pathlib import Path

_PART = "//"


def seen_version(path: Path, fingerprint: str) -> dict[str, str]:
    return {str(path): fingerprint}


def read_whole(path: Path, fingerprint: str) -> dict[str, str]:
    return {**seen_version(path, fingerprint), f"{path}{_PART}all": fingerprint}


def read_lines(path: Path, fingerprint: str, first: int, last: int) -> dict[str, str]:
    """Each range has its own key, so that parallel reads add up."""
    return {**seen_version(path, fingerprint), f"{path}{_PART}{first}-{last}": fingerprint}


def first_unread_line(seen: Mapping[str, str], path: Path, fingerprint: str, lines: int) -> int | None:
    """Return None if the model has read all of this version."""
    prefix = f"{path}{_PART}"
    parts = [key.removeprefix(prefix) for key, value in seen.items() if value == fingerprint and key.startswith(prefix)]
    if "all" in parts:
        return None
    unread = 1
    for first, last in sorted(tuple(map(int, part.split("-"))) for part in parts):
        if first <= unread:
            unread = max(unread, last + 1)
    return unread if unread <= lines else None


def versions_only(seen: Mapping[str, str]) -> dict[str, str]:
    """Return the entries without the ranges that were read."""
    return {key: value for key, value in seen.items() if _PART not in key}
