"""`glasshound diff` and /diff: compare two sessions, or show what has changed in the folder."""

import os
import re
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import TYPE_CHECKING

from glasshound.core.encoding import decode
from glasshound.core.git import Git
from glasshound.insight.diff import compare
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import print_json
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import MAX_TABLE_ROWS, Frontend, show_tables
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.render.tables import format_tables

if TYPE_CHECKING:
    from glasshound.engine.session import Session

MAX_DIFF = 300_000  # characters
_HUNKS = re.compile(r"^@@ .*(?:\n(?!diff --git ).*)*", re.MULTILINE)


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="A")
    flags.add("other_session", metavar="B")
    flags.shared("--json", "--lang")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    with Journal() as journal:
        comparison = compare(journal, journal.find(args.session).session, journal.find(args.other_session).session)
    if args.json:
        print_json(comparison)
    else:
        report = ComparisonReport(comparison, args.lang)
        print(report.verdict, format_tables(report.tables()), sep="\n\n")


async def run_slash(frontend: Frontend, key: str) -> None:
    """With no session named, show the folder's changes, and then compare a fork with its ancestor."""
    session, journal = frontend.session, frontend.session.journal
    if not key:
        await _show_changes(frontend)
    if other := journal.find(key).session if key else journal.find(session.id).ancestor:
        report = ComparisonReport(compare(journal, other, session.id), session.settings.lang, MAX_TABLE_ROWS)
        frontend.show_message("compare.with_this", other=other, verdict=report.verdict)
        show_tables(frontend, report.tables())


async def _show_changes(frontend: Frontend) -> None:
    """Show what is uncommitted, and then the session's changes to other files, such as those that it has committed."""
    import asyncio  # imported here, since it would slow the subcommand's start

    session, uncommitted = frontend.session, ""
    git = Git(session.folder)
    in_git = await asyncio.to_thread(git.try_run, "rev-parse", "--is-inside-work-tree") == "true"
    if in_git:
        async for part in _uncommitted(git):
            if len(uncommitted := uncommitted + part) > MAX_DIFF:
                break
    prefix = (await _git_output(git, "rev-parse", "--show-prefix")).removesuffix("\n") if in_git else ""
    room, headers = MAX_DIFF - len(uncommitted), re.findall(r"(?m)^diff --git .*", uncommitted)
    shown = {header.rpartition(" b/")[2].removeprefix(prefix) for header in headers}
    own = await asyncio.to_thread(_session_diff, session, shown, room) if session.recorder.conversation.turn else ""
    if uncommitted:
        frontend.diff(session.secrets.mask(uncommitted)[:MAX_DIFF])
    if own and in_git:
        frontend.show_message("changes.committed")
    if own:
        frontend.diff(session.secrets.mask(own)[:room])
    if len(own) > room:
        frontend.show_message("commands.diff_cut", limit=MAX_DIFF)
    if not (uncommitted or own):
        frontend.show_message("commands.no_changes")


def _session_diff(session: "Session", shown: set[str], room: int) -> str:
    from glasshound.insight.changes import open_changes

    text = ""
    with Journal() as journal, open_changes(journal, session.id) as changes:  # a connection of this thread's own
        for file in changes.files:
            if file.name not in shown and len(text) <= room:
                text += file.as_text(session.settings.lang)
    return text


async def _uncommitted(git: Git) -> AsyncIterator[str]:
    head = await _git_output(git, "rev-parse", "--verify", "--quiet", "HEAD")
    base = head or await _git_output(git, "hash-object", "-t", "tree", os.devnull)
    # Not `git diff`, which rewrites the index.
    yield _decode_hunks(await _git_output(git, "diff-index", "--patch", "-M", "--no-color", base.strip(), "--"))
    for name in (await _git_output(git, "ls-files", "--others", "--exclude-standard", "-z", ":/")).split("\0")[:-1]:
        yield _decode_hunks(await _git_output(git, "diff", "--no-index", "--no-color", "--", os.devnull, name))


def _decode_hunks(patch: str) -> str:
    """Git passes each file's bytes through, so each file's hunks are in that file's own encoding."""
    return _HUNKS.sub(lambda hunks: decode(os.fsencode(hunks[0])) or hunks[0], patch)


async def _git_output(git: Git, *arguments: str) -> str:
    """Return git's output, or enough of it to pass the limit."""
    import asyncio

    (program, *words), environment = git.command(*arguments)
    process = await asyncio.create_subprocess_exec(
        *(program, "-c", "core.quotePath=false", *words),
        cwd=git.folder,
        env=environment,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=DEVNULL,
    )
    assert process.stdout
    try:
        return os.fsdecode(await process.stdout.readexactly(4 * MAX_DIFF + 4))
    except asyncio.IncompleteReadError as ended:
        return os.fsdecode(ended.partial)
    finally:
        if not process.stdout.at_eof():
            with suppress(ProcessLookupError):
                process.kill()
        await process.communicate()
