"""`/export [FORMAT] [FILE]`."""

import asyncio
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import Lang, translate
from glasshound.journal.store import Journal
from glasshound.ui.commands.export_formats import FORMATS, Format, format_named
from glasshound.ui.commands.frontend import Frontend


async def run(frontend: Frontend, line: str) -> None:
    session = frontend.session
    if not session.recorder.conversation.turn:
        raise GlasshoundError("export.nothing_yet")
    chosen, typed = _asked_for(line.strip())
    path = session.folder / expand_user(typed)
    try:
        path = path / chosen.file_name(session.id) if path.is_dir() else path
        path = path if typed else _unused(path)
        _write_new(path, await asyncio.to_thread(_exported, chosen, session.id, session.settings.lang))
    except FileExistsError as error:
        raise GlasshoundError("export.exists", path=path) from error
    except (OSError, ValueError) as error:
        raise GlasshoundError("export.unwritable", path=path, cause=getattr(error, "strerror", error)) from error
    frontend.show_message("export.written", path=path, masked=translate("export.masked", session.settings.lang))


def _asked_for(line: str) -> tuple[Format, str]:
    """A file's name may stand for its format."""
    first, _, rest = line.partition(" ")
    if not line or first.lower() in FORMATS:
        return format_named(first or "html"), rest.strip().strip("\"'")
    file = line.strip("\"'")
    named = [one for one in FORMATS.values() if file.lower().endswith(one.suffix)]
    return named[0] if named else format_named(first), file


def _unused(path: Path) -> Path:
    stem, _, suffix = path.name.partition(".")
    number = 1
    while path.exists():
        number += 1
        path = path.with_name(f"{stem}-{number}.{suffix}")
    return path


def _exported(chosen: Format, session: str, lang: Lang) -> bytes:
    with Journal() as journal:  # a connection belongs to one thread
        return b"".join(chosen.write(journal, session, lang))


def _write_new(path: Path, data: bytes) -> None:
    file = path.open("xb")
    try:
        with file:
            file.write(data)
    except OSError:
        path.unlink()
        raise
