"""`/fork`, which takes the flags of `glasshound fork`."""

import shlex
from argparse import Namespace
from dataclasses import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.worktrees import name_or_path
from glasshound.insight.fork import LATEST, ForkRequest, fork
from glasshound.ui.cli.arguments import parse_fork
from glasshound.ui.commands.frontend import Frontend
from glasshound.ui.commands.history import carried


def change_from(args: Namespace) -> ForkRequest:
    if args.call is not None and args.result is None:
        raise GlasshoundError("fork.call_without_result")
    results = {} if args.result is None else {args.call or LATEST: args.result}
    return ForkRequest(args.step, args.new_prompt, results, args.token, args.text, None, args.reload, args.worktree)


async def run(frontend: Frontend, line: str) -> None:
    session = frontend.session
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise GlasshoundError("fork.open_quote") from error
    if words and not words[0].startswith("-"):
        words.insert(0, "--step")
    args = parse_fork(["--step", str(session.recorder.conversation.step), *words], session.settings.lang)
    args.worktree = args.worktree and name_or_path(args.worktree, session.folder)
    settings = {**session.overrides, **dict(args.set_later or ())}
    options = replace(carried(session), model=args.model, agent=args.agent, settings=settings)
    await frontend.fork(fork(options, session.id, change_from(args)))
