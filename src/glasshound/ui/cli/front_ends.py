"""The commands that start a front end. Front ends import the registry, so these rows cannot be in it."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.i18n import translate
from glasshound.core.settings import choices_for
from glasshound.ui.commands.console import print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags, port_number
from glasshound.ui.commands.registry import Command

if TYPE_CHECKING:
    from glasshound.engine.options import SessionOptions


def start_session(args: Namespace) -> int:
    """With no subcommand: open the terminal UI, or run one headless turn if there is a prompt."""
    from glasshound.ui.commands.headless import run_headless
    from glasshound.ui.commands.options import options_from

    for _, result, _ in args.hooks.collect("handle_cli_args", args) if "hooks" in args else ():
        if result.get("handled"):
            return status if isinstance(status := result.get("exit_code"), int) else 0
    if args.login_only:
        return _log_in(args)
    piped = sys.stdin is not None and not sys.stdin.isatty()
    redirected = args.first_prompt is not None and not (sys.stdin and sys.stdout.isatty())
    options = options_from(args)
    with _in_worktree(args, options) if args.run_worktree is not None else nullcontext(options) as options:
        if args.prompt is not None or piped or redirected or args.json or args.run_schema:
            args.prompt = args.first_prompt or args.prompt
            return run_headless(args, options, piped)
        from glasshound.ui.terminal.app import start

        return start(options, args.attach, args.plan, args.first_prompt)


def _log_in(args: Namespace) -> int:
    """What an editor runs in its terminal to sign in. It may add `--login` to `acp`, or give it alone."""
    from glasshound.ui.commands.options import options_from
    from glasshound.ui.terminal.app import start

    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise GlasshoundError("acp.login_needs_terminal")
    return start(options_from(args), attach=[], plan=False, login_only=True)


@contextmanager
def _in_worktree(args: Namespace, options: "SessionOptions") -> Iterator["SessionOptions"]:
    from glasshound.core.worktrees import NamedWorktree

    options.check()
    worktree = NamedWorktree(Path.cwd(), args.run_worktree)
    code = "worktree.made" if worktree.open() else "worktree.reused"
    print_stderr(translate(code, args.lang, folder=worktree.folder, branch=worktree.branch))
    try:
        yield replace(options, folder=worktree.folder, origin=worktree.project)
    finally:
        print_stderr(translate("worktree.kept", args.lang, folder=worktree.root, **worktree.commands))


def _define_web(flags: Flags) -> CliHandler:
    from glasshound.ui.commands.options import options_from
    from glasshound.ui.web.server import serve

    flags.add("--port", type=port_number, metavar="N")
    flags.add("--no-open", action="store_true")
    flags.shared("--yes")
    flags.add("--mode", choices=choices_for("mode"))
    flags.shared("--set", "--sandbox", "--model", "--agent")
    return lambda args: serve(options_from(args), args.lang, port=args.port, browser=not args.no_open)


def _define_guide(flags: Flags) -> CliHandler:
    from glasshound.ui.guide.build import write_guide

    flags.add("guide_folder", metavar="DIR")
    return lambda args: write_guide(args.guide_folder, args.lang)


def _define_acp(flags: Flags) -> CliHandler:
    import asyncio

    from glasshound.ui.commands.options import options_from

    def run(args: Namespace) -> int:
        if args.login_only:
            return _log_in(args)
        with needs_extra("acp"):
            from glasshound.ui.acp.agent import serve
        asyncio.run(serve(options_from(args), args.lang))
        return 0

    flags.add("--login", dest="login_only", action="store_true")
    flags.shared("--model", "--agent")
    flags.add("--mode", choices=choices_for("mode"))
    flags.shared("--sandbox")
    return run


FRONT_END_COMMANDS = (
    Command("web", cli=_define_web),
    Command("guide", cli=_define_guide),
    Command("acp", cli=_define_acp),
)
