"""`glasshound sessions`, `events` and `stop`. They must start quickly, so they import nothing of the engine."""

import sys
import time
from argparse import Namespace
from pathlib import Path

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.turn_commands import Stop
from glasshound.journal.store import Journal, SessionInfo
from glasshound.ui.commands.console import print_json, print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.render.events import format_time, printable


def define_cli(flags: Flags) -> CliHandler:
    flags.shared("--json")
    flags.add("--search", default="", metavar="TEXT")
    flags.add("--here", action="store_true")
    rename = flags.subcommand("rename", _rename)
    rename.add("session", metavar="SESSION")
    rename.add("name", metavar="NAME")
    flags.subcommand("delete", _delete).add("session", nargs="+", metavar="SESSION")
    prune = flags.subcommand("prune", _prune)
    prune.add("--older-than", type=_days, required=True, metavar="DAYS")
    prune.add("--dry-run", action="store_true")
    return _list


def define_events(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    return _print_events


def define_stop(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    return _stop


def _days(text: str) -> int:
    if not text.isdecimal():
        raise GlasshoundError("help.bad_days", value=text)
    return int(text)


def _list(args: Namespace) -> None:
    with Journal() as journal:
        found = journal.sessions(Path.cwd() if args.here else None, phrase=args.search, checkpoints=True)
    if args.json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(found))
    elif found:
        sys.stdout.write(_lines(found, args.lang))
    else:
        print_stderr(translate("cli.no_sessions", args.lang))


def _lines(found: list[SessionInfo], lang: Lang) -> str:
    turns = {count: translate("cli.turns", lang, count=count) for count in {info.turns for info in found}}
    return printable("".join(_line(info, turns[info.turns], lang) for info in found))


def _line(info: SessionInfo, turns: str, lang: Lang) -> str:
    return f"{info.session}  {format_time(info.updated)}  {turns}  {info.folder}  {session_label(info, lang)}\n"


def session_label(info: SessionInfo, lang: Lang) -> str:
    kind = translate("cli.checkpoint", lang) if info.kind == "checkpoint" else None
    return " ".join(filter(None, [info.name and f"[{info.name}]", kind, info.title]))


def _rename(args: Namespace) -> None:
    with Journal() as journal:
        journal.rename(journal.find(args.session).session, args.name)


def _delete(args: Namespace) -> None:
    with Journal() as journal:
        sessions = dict.fromkeys(journal.find(key).session for key in args.session)
        journal.delete(*sessions)
        checkpoints = [info for info in journal.sessions(checkpoints=True) if info.kind == "checkpoint"]
    for session in sessions:
        print(translate("cli.deleted", args.lang, session=session))
        if names := [info.name or info.session for info in checkpoints if info.ancestor == session]:
            print(printable(translate("cli.checkpoints_stay", args.lang, names=", ".join(names))))


def _prune(args: Namespace) -> None:
    """Sessions that have a name or are in use are never pruned."""
    with Journal() as journal:
        found = journal.sessions(Path.cwd() if args.here else None, phrase=args.search, checkpoints=True)
        aged = [info for info in found if (time.time() - info.updated) / 86400 > args.older_than]
        old = [info for info in aged if not (info.name or journal.is_owned(info.session))]
        sys.stdout.write(_lines(old, args.lang))
        if not args.dry_run:
            journal.delete(*(info.session for info in old))
    print(translate("cli.would_prune" if args.dry_run else "cli.pruned", args.lang, count=len(old)))


def _print_events(args: Namespace) -> None:
    with Journal() as journal:
        for event in journal.events(journal.find(args.session).session):
            print_json(event)


def _stop(args: Namespace) -> None:
    with Journal() as journal:
        journal.send_command(journal.find(args.session).session, Stop())
