"""The pictures that a tool made for the user."""

from contextlib import suppress
from pathlib import Path

from glasshound.core.events import ToolResult
from glasshound.engine.attachments import media_kind
from glasshound.journal.store import Journal


def picture(journal: Journal, result: ToolResult, path: str) -> bytes | None:
    """Only of a kind that cannot hold a script. An imported path is never opened: its picture came with it, or not."""
    if media_kind(Path(path)) != "image":
        return None
    if journal.is_imported(result):
        return journal.imported_picture(result.session, path)
    with suppress(OSError):
        return Path(path).read_bytes() if Path(path).is_file() else None
    return None


def picture_type(path: str) -> str:
    kind = Path(path).suffix[1:].lower()
    return f"image/{ {'jpg': 'jpeg', 'tif': 'tiff'}.get(kind, kind) }"
