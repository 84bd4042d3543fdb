"""`glasshound diff` and /diff: compare two sessions, or show what has changed in the folder."""

import os
import re
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from glasshound.core.encoding import decode
from glasshound.core.events import Rewind, Snapshot, SubAgentStart, ToolResult
from glasshound.core.git import Git
from glasshound.insight.changed_files import edit_diffs, edited_files
from glasshound.insight.diff import compare
from glasshound.insight.rewind.restore import list_paths
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import print_json
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import MAX_TABLE_ROWS, Frontend, show_tables
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.render.tables import format_tables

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
    import asyncio  # imported here, since it would slow the subcommand's start

    session, text = frontend.session, ""
    git = Git(session.folder)
    in_git = await asyncio.to_thread(git.try_run, "rev-parse", "--is-inside-work-tree") == "true"
    async for part in _uncommitted(git) if in_git else _tool_edits(session.journal, session.id):
        if len(text := text + part) > MAX_DIFF:
            break
    if text:
        frontend.diff(session.secrets.mask(text)[:MAX_DIFF])
    if len(text) > MAX_DIFF:
        frontend.show_message("commands.diff_cut", limit=MAX_DIFF)
    snapshots = [] if in_git else list(events_of(session.journal, session.id, Snapshot, Rewind))
    if snapshots and (paths := [*edited_files(session.journal, snapshots)]):
        frontend.show_message("rewind.by_commands", paths=list_paths(paths))
    elif not text:
        frontend.show_message("commands.no_changes")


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


async def _tool_edits(journal: Journal, session: str) -> AsyncIterator[str]:
    for diff in edit_diffs(journal, list(events_of(journal, session, ToolResult, SubAgentStart, Rewind))):
        yield diff.rstrip("\n") + "\n"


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
