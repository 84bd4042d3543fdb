"""The media files and pictures of events."""

from contextlib import suppress
from pathlib import Path

from glasshound.core.events import Event, Fork, RunStart, ToolResult
from glasshound.core.messages import Media, media_kind
from glasshound.journal.store import Journal


def media_of(event: Event) -> tuple[Media, ...]:
    if isinstance(event, RunStart | Fork):
        return event.media or ()
    return event.shown if isinstance(event, ToolResult) else ()


def picture(journal: Journal, result: ToolResult, path: str) -> bytes | None:
    """Formats that can hold a script are refused. An imported path is never opened."""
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
