"""`glasshound replay`."""

import asyncio
import sys
from argparse import Namespace
from contextlib import redirect_stdout

import msgspec

from glasshound.core.files import expand_user
from glasshound.insight.replay import replay
from glasshound.journal.store import Journal
from glasshound.ui.render.events import printable


def run(args: Namespace) -> int:
    with Journal() as journal, redirect_stdout(sys.stderr):  # what a plugin prints is no part of the answer
        folder = args.folder and expand_user(args.folder).absolute()
        result = asyncio.run(replay(journal, journal.find(args.session).session, folder))
    for note in result.notes:
        print(printable(note.worded(args.lang)), file=sys.stderr)
    if args.json:
        print(msgspec.json.encode({"steps": result.steps, "difference": result.difference}).decode())
    else:
        print(printable(result.headline(args.lang)))
        if result.difference:
            print(printable(result.difference.diff))
    return 1 if result.difference else 0
