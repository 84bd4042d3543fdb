"""`glasshound` and `glasshound -p`: a session in the terminal, or one turn with nobody watching."""

import asyncio
import os
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

from glasshound.core import events
from glasshound.core.commands import Stop
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import LocalizedMessage, translate
from glasshound.core.lazy import load
from glasshound.core.plugins.registry import PluginListener
from glasshound.core.settings import Settings, load_settings
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import MAX_PROMPT, Session
from glasshound.extensions.extensions import Extensions
from glasshound.ui.cli.report import Report
from glasshound.ui.commands import custom
from glasshound.ui.render.events import describe_event, printable
from glasshound.ui.signals import stop_on_signals

QUIET_SECONDS = 2  # of waiting for piped input, before the user is told
Play = Callable[[Session, TextIO], Awaitable[events.RunEnd | int]]  # runs a turn, or gives the exit status itself
EXIT_STATUS: dict[events.StopReason, int] = {
    "no_tool_call": 0,
    "error": 1,
    "format_errors": 1,
    "max_steps": 3,
    "max_new_tokens": 3,
    "budget": 3,
    "stuck": 3,
    "approval_timeout": 3,
    "user_stopped": 130,
}


def options_from(args: Namespace) -> SessionOptions:
    return SessionOptions(
        resume=args.resume,
        latest=args.latest,
        model=args.model,
        agent=args.agent,
        harness=args.harness,
        settings={**({"mode": "yes"} if args.yes else {}), **dict(args.set)},
        add_dirs=[expand_user(path).absolute() for path in args.add_dir],
    )


def _settings_and_warnings(args: Namespace) -> tuple[Settings, list[LocalizedMessage]]:
    settings, warnings = load_settings(Path.cwd())
    for key, value in args.set:
        settings = settings.changed(key, value)
    return settings, warnings


def settings_from(args: Namespace) -> Settings:
    settings, warnings = _settings_and_warnings(args)
    for warning in warnings:
        print(printable(warning.worded(settings.lang)), file=sys.stderr)
    return settings


def add_plugin_flags(parser: ArgumentParser) -> None:
    # The session meets any fault again, and reports it.
    with suppress(GlasshoundError, OSError), redirect_stdout(sys.stderr):
        hooks = Extensions.without_session(Path.cwd()).hooks
        hooks.host = PluginListener(_to_stderr)
        hooks.collect("register_cli_args", parser)
        parser.set_defaults(hooks=hooks)


def _to_stderr(event: events.Event) -> None:
    print(printable(describe_event(event, "en") or ""), file=sys.stderr)


def talk(args: Namespace) -> int:
    for _, verdict, _ in args.hooks.collect("handle_cli_args", args) if "hooks" in args else ():
        if verdict.get("handled"):
            return status if isinstance(status := verdict.get("exit_code"), int) else 0
    piped = sys.stdin is not None and not sys.stdin.isatty()
    if args.prompt is None and not (piped or args.json):
        return int(load("glasshound.ui.terminal.app:start")(options_from(args), args.attach, args.plan))
    text = _read_piped(args) if piped else ""
    prompt = "\n\n".join(part for part in (args.prompt, text) if part)

    async def play(session: Session, out: TextIO) -> events.RunEnd | int:
        done = await custom.run_if_named(session, prompt)
        if done and not done.prompt:
            print(printable(done.text), end="\n" if done.text else "", file=out)
            return int(done.failed)
        stop_on_signals(lambda: session.send(Stop()))
        attach = [expand_user(path).absolute() for path in args.attach]
        return await session.run(done.prompt if done and done.prompt else prompt, attach, args.plan)

    return headless(args, options_from(args), play)


def _read_piped(args: Namespace) -> str:
    """A slow producer looks like a pipe that nobody will write to. Going on could lose its input, so this waits."""

    def explain_wait() -> None:
        lang = Settings().lang
        with suppress(GlasshoundError):  # the session meets the fault again, and reports it
            lang = _settings_and_warnings(args)[0].lang
        print(translate("turn.waiting_for_input", lang), file=sys.stderr, flush=True)

    timer = threading.Timer(QUIET_SECONDS, explain_wait)
    timer.start()
    try:
        # Four bytes hold any character, so this reads just enough to know that the limit is passed.
        return sys.stdin.buffer.read(4 * MAX_PROMPT + 4).decode("utf-8-sig", "replace")
    finally:
        timer.cancel()


def headless(args: Namespace, options: SessionOptions, play: Play) -> int:
    with private_stdout() as out:
        return asyncio.run(_headless(args, options, play, out))


@contextmanager
def private_stdout() -> Iterator[TextIO]:
    """What a plugin or its child prints is no part of the reply, and goes to standard error."""
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as out:
        os.dup2(2, 1)
        yield out


async def _headless(args: Namespace, options: SessionOptions, play: Play, out: TextIO) -> int:
    async with Session(options) as session:
        report = Report(session, out if args.json else None)
        session.recorder.listeners.append(report)
        end = await play(session, out)
    if isinstance(end, int):
        return end
    if report.broken:
        raise report.broken
    if end.reply and not args.json:
        print(printable(end.reply) if out.isatty() else end.reply, file=out)
    return EXIT_STATUS[end.stop_reason]
