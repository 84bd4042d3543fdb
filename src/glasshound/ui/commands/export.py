"""`glasshound export` and /export: write a session as HTML, JSONL, ATIF or OpenTelemetry spans."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import Lang, translate
from glasshound.journal.store import Journal
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import Frontend


class Format(NamedTuple):
    name: str
    suffix: str
    media_type: str

    def file_name(self, session: str) -> str:
        return f"glasshound-{session}{self.suffix}"

    def write(self, journal: Journal, session: str, lang: Lang) -> Iterator[bytes]:
        if self.name == "html":
            from glasshound.ui.web.export_html import session_html

            yield session_html(journal, session, lang).encode()
        else:
            from glasshound.insight.export import atif, jsonl, otel

            yield from {"jsonl": jsonl.lines, "atif": atif.lines, "otel": otel.lines}[self.name](journal, session)


FORMATS = {
    "html": Format("html", ".html", "text/html"),
    "jsonl": Format("jsonl", ".jsonl", "application/jsonl"),
    "atif": Format("atif", ".atif.json", "application/json"),
    "otel": Format("otel", ".otel.json", "application/json"),
}


def format_names(_: object) -> list[str]:
    return list(FORMATS)


def format_named(name: str) -> Format:
    if not (found := FORMATS.get(name.strip().lower())):
        raise GlasshoundError("export.no_format", name=name[:50], known=", ".join(FORMATS))
    return found


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    flags.add("--format", type=str.lower, choices=list(FORMATS), default="html")
    flags.shared("--lang")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    with Journal() as journal:
        sys.stdout.buffer.writelines(FORMATS[args.format].write(journal, journal.find(args.session).session, args.lang))


async def run_slash(frontend: Frontend, line: str) -> None:
    import asyncio  # imported here, since it would slow the subcommand's start

    session = frontend.session
    if not session.recorder.conversation.turn:
        raise GlasshoundError("export.nothing_yet")
    chosen, typed = _format_and_file(line.strip())
    path = session.folder / expand_user(typed)
    try:
        path = path / chosen.file_name(session.id) if path.is_dir() else path
        path = path if typed else _unused_path(path)
        _write_new(path, await asyncio.to_thread(_export, chosen, session.id, session.settings.lang))
    except FileExistsError as error:
        raise GlasshoundError("export.exists", path=path) from error
    except (OSError, ValueError) as error:
        raise GlasshoundError("export.unwritable", path=path, cause=getattr(error, "strerror", error)) from error
    frontend.show_message("export.written", path=path, masked=translate("export.masked", session.settings.lang))


def _format_and_file(line: str) -> tuple[Format, str]:
    """Parse `[FORMAT] [FILE]`. With no format given, the file's suffix decides."""
    first, _, rest = line.partition(" ")
    if not line or first.lower() in FORMATS:
        return format_named(first or "html"), rest.strip().strip("\"'")
    file = line.strip("\"'")
    named = [one for one in FORMATS.values() if file.lower().endswith(one.suffix)]
    return named[0] if named else format_named(first), file


def _unused_path(path: Path) -> Path:
    stem, _, suffix = path.name.partition(".")
    numbered = (path.with_name(f"{stem}-{number}.{suffix}") for number in count(2))
    return next(name for name in chain([path], numbered) if not name.exists())


def _export(chosen: Format, session: str, lang: Lang) -> bytes:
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
