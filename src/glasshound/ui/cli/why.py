"""`glasshound why`."""

import asyncio
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.insight.why.ablation import Inquiry, Question
from glasshound.insight.why.results import Why
from glasshound.journal.store import Journal
from glasshound.ui.cli.progress import ProgressLine
from glasshound.ui.commands.why import offer, report
from glasshound.ui.render.events import printable
from glasshound.ui.render.tables import format_rows
from glasshound.ui.signals import stop_on_signals


def run(args: Namespace) -> int:
    def say(code: str, /, **data: Any) -> str:
        return translate(code, args.lang, **data)

    progress = ProgressLine(args.lang)

    async def agree(why: Why) -> bool:
        progress.replace(printable("\n".join(offer(why, say))) + "\n")
        attended = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        return args.pay or args.yes or (attended and await _yes_to(say("why.go_on")))

    async def inquire() -> None:
        task = asyncio.create_task(inquiry.run(agree, progress.show))
        stop_on_signals(task.cancel)
        await task

    question = Question(args.session, args.step, args.sources, args.samples, dict(args.set))
    with Journal() as journal:
        with redirect_stdout(sys.stderr):  # what a plugin prints is no part of the answer
            inquiry = Inquiry(journal, question)
        try:
            with redirect_stdout(sys.stderr):
                asyncio.run(inquire())
        except asyncio.CancelledError:
            return 130
        finally:
            progress.replace()
            if args.json:
                print(msgspec.json.encode(inquiry.why).decode())
            elif tables := list(report(inquiry.why, say)):
                print(printable("\n\n".join(map(format_rows, tables))))
    if not inquiry.why.findings:
        raise GlasshoundError("why.needs_yes")
    return 0


async def _yes_to(question: str) -> bool:
    """Waits on the loop, where a signal can stop it."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip().lower() in ("y", "yes", "是", "好")
