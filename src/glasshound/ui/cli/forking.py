"""`glasshound fork`."""

from argparse import Namespace
from dataclasses import replace
from typing import TextIO

from glasshound.core.commands import Stop
from glasshound.core.events import RunEnd
from glasshound.core.files import expand_user
from glasshound.engine.session import Session
from glasshound.insight.fork import fork
from glasshound.ui.cli.turn import headless, options_from
from glasshound.ui.commands.forking import change_from
from glasshound.ui.signals import stop_on_signals


def run(args: Namespace) -> int:
    options = replace(options_from(args), folder=args.folder and expand_user(args.folder).absolute())
    return headless(args, fork(options, args.session, change_from(args)), _play)


async def _play(session: Session, _: TextIO) -> RunEnd:
    stop_on_signals(lambda: session.send(Stop()))
    return await session.run_fork()
