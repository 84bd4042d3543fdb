"""`glasshound sessions`, `events` and `stop`."""

import sys
import time
from argparse import Namespace
from pathlib import Path

import msgspec

from glasshound.core.commands import Stop
from glasshound.core.i18n import Lang, translate
from glasshound.journal.store import Journal, SessionInfo
from glasshound.ui.render.events import format_time, printable


def show(args: Namespace) -> int:
    with Journal() as journal:
        found = journal.sessions(Path.cwd() if args.here else None, args.search)
    if not found and not args.json:
        print(translate("cli.no_sessions", args.lang), file=sys.stderr)
    if args.json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(found))
    else:
        sys.stdout.write(_lines(found, args.lang))
    return 0


def _lines(found: list[SessionInfo], lang: Lang) -> str:
    turns = {count: translate("cli.turns", lang, count=count) for count in {info.turns for info in found}}
    return printable("".join(_line(info, turns[info.turns]) for info in found))


def _line(info: SessionInfo, turns: str) -> str:
    name = f"[{info.name}] " if info.name else ""
    return f"{info.session}  {format_time(info.updated)}  {turns}  {info.folder}  {name}{info.title or ''}\n"


def rename(args: Namespace) -> int:
    with Journal() as journal:
        journal.rename(journal.find(args.session).session, args.name)
    return 0


def delete(args: Namespace) -> int:
    with Journal() as journal:
        sessions = dict.fromkeys(journal.find(key).session for key in args.session)
        journal.delete(*sessions)
    for session in sessions:
        print(translate("cli.deleted", args.lang, session=session))
    return 0


def prune(args: Namespace) -> int:
    """Sessions that have a name or are in use stay."""
    with Journal() as journal:
        old = [
            info
            for info in journal.sessions(Path.cwd() if args.here else None, args.search)
            if (time.time() - info.updated) / 86400 > args.older_than
            and not (info.name or journal.is_owned(info.session))
        ]
        sys.stdout.write(_lines(old, args.lang))
        if not args.dry_run:
            journal.delete(*(info.session for info in old))
    print(translate("cli.would_prune" if args.dry_run else "cli.pruned", args.lang, count=len(old)))
    return 0


def events(args: Namespace) -> int:
    with Journal() as journal:
        for event in journal.events(journal.find(args.session).session):
            sys.stdout.buffer.write(msgspec.json.encode(event) + b"\n")
    return 0


def stop(args: Namespace) -> int:
    with Journal() as journal:
        journal.send_command(journal.find(args.session).session, Stop())
    return 0
