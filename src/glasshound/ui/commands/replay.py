"""`glasshound replay` and /replay: check that the current set-up would send the same requests as a session did."""

import asyncio
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

from glasshound.core.events import RunStart
from glasshound.core.files import expand_user
from glasshound.insight.replay import replay
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import print_json, print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import Frontend
from glasshound.ui.render.events import printable


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    flags.add("--folder", type=Path, metavar="DIR")
    flags.shared("--json")
    return _run_cli


def _run_cli(args: Namespace) -> int:
    with Journal() as journal, redirect_stdout(sys.stderr):  # keeps what plugins print out of the result
        folder = args.folder and expand_user(args.folder).absolute()
        result = asyncio.run(replay(journal, journal.find(args.session).session, folder))
    for note in result.notes:
        print_stderr(note.worded(args.lang))
    if args.json:
        print_json({"steps": result.steps, "difference": result.difference})
    else:
        print(printable(result.headline(args.lang)))
        if result.difference:
            print(printable(result.difference.diff))
    return 1 if result.difference else 0


async def run_slash(frontend: Frontend, _: str) -> None:
    session = frontend.session
    has_moved = not all(Path(start.folder).is_dir() for start in events_of(session.journal, session.id, RunStart))
    folder = session.folder if has_moved and not session.config.lost_folder else None
    result = await replay(session.journal, session.id, folder)
    for note in result.notes:
        frontend.show_message(note.code, **note.data)
    frontend.table([(result.headline(session.settings.lang),)])
    if result.difference:
        frontend.diff(result.difference.diff)
