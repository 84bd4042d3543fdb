"""`glasshound fork` and /fork: branch a new session from a step of an earlier one."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.worktrees import name_or_path
from glasshound.insight.fork import LATEST, ForkRequest, fork
from glasshound.ui.commands.flags import CliHandler, Flags, parse_step_flags
from glasshound.ui.commands.frontend import Frontend, split_words
from glasshound.ui.commands.headless import run_headless
from glasshound.ui.commands.options import inherited_options, options_from


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    _add_fork_flags(flags)
    flags.add("--folder", type=Path, metavar="DIR")
    flags.shared("--yes", "--json", "--mode", "--lang", "--sandbox", "--tools", "--allow", "--deny")
    return _run_cli


def _add_fork_flags(flags: Flags) -> None:
    flags.add("--step", type=int, required=True, metavar="N")
    flags.add("--token", type=int, metavar="K")
    flags.add("--text", metavar="T")
    flags.shared("--model", "--agent")
    flags.add("-p", "--prompt", dest="new_prompt", metavar="TEXT")
    flags.add("--result", metavar="TEXT")
    flags.add("--call", metavar="ID")
    flags.add("--reload", action="store_true")
    flags.add("--worktree", type=Path, metavar="NAME")
    flags.shared("--set", "--thinking", "--temperature", "--seed", "--max-steps")


def _run_cli(args: Namespace) -> int:
    options = replace(options_from(args), folder=args.folder and expand_user(args.folder).absolute())
    return run_headless(args, fork(options, args.session, _request_from(args)))


async def run_slash(frontend: Frontend, line: str) -> None:
    session = frontend.session
    words = split_words(line, "fork.open_quote")
    args = parse_step_flags(
        words, _add_fork_flags, session.recorder.conversation.step, "fork.bad_flags", session.settings.lang
    )
    args.worktree = args.worktree and name_or_path(args.worktree, session.folder)
    settings = {**session.config.overrides, **dict(args.set_later or ())}
    options = replace(inherited_options(session), model=args.model, agent=args.agent, settings=settings)
    request = replace(_request_from(args), moved_to=None if session.config.lost_folder else session.folder)
    await frontend.fork(fork(options, session.id, request))


def _request_from(args: Namespace) -> ForkRequest:
    if args.call is not None and args.result is None:
        raise GlasshoundError("fork.call_without_result")
    return ForkRequest(
        step=args.step,
        prompt=args.new_prompt,
        results={} if args.result is None else {args.call or LATEST: args.result},
        token=args.token,
        text=args.text,
        reload=args.reload,
        worktree=args.worktree,
    )
