"""/diff: what has changed in the folder."""

import asyncio
import os
import re
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import suppress

from glasshound.core.encoding import decode
from glasshound.core.events import Rewind, Snapshot, SubAgentStart, ToolResult
from glasshound.core.git import Git
from glasshound.engine.session import Session
from glasshound.insight.changed_files import edited_files, edits_in
from glasshound.insight.rewind.restore import named
from glasshound.journal.queries import events_of
from glasshound.ui.commands.frontend import Frontend

MAX_DIFF = 300_000  # characters
_HUNKS = re.compile(r"^@@ .*(?:\n(?!diff --git ).*)*", re.MULTILINE)


async def diff(frontend: Frontend, _: str) -> None:
    session, text = frontend.session, ""
    git = Git(session.folder)
    in_git = await asyncio.to_thread(git.ask, "rev-parse", "--is-inside-work-tree") == "true"
    async for part in _uncommitted(git) if in_git else _edits(session):
        if len(text := text + part) > MAX_DIFF:
            break
    if text:
        frontend.diff(session.secrets.mask(text)[:MAX_DIFF])
    if len(text) > MAX_DIFF:
        frontend.show_message("commands.diff_cut", limit=MAX_DIFF)
    if not in_git and (paths := _by_commands(session)):
        frontend.show_message("rewind.by_commands", paths=named(paths))
    elif not text:
        frontend.show_message("commands.no_changes")


def _by_commands(session: Session) -> list[str]:
    return [*edited_files(session.journal, list(events_of(session.journal, session.id, Snapshot, Rewind)))]


async def _uncommitted(git: Git) -> AsyncIterator[str]:
    head = await _output(git, "rev-parse", "--verify", "--quiet", "HEAD")
    base = head or await _output(git, "hash-object", "-t", "tree", os.devnull)
    # Not `git diff`, which rewrites the index.
    yield _readable(await _output(git, "diff-index", "--patch", "-M", "--no-color", base.strip(), "--"))
    for name in (await _output(git, "ls-files", "--others", "--exclude-standard", "-z", ":/")).split("\0")[:-1]:
        yield _readable(await _output(git, "diff", "--no-index", "--no-color", "--", os.devnull, name))


def _readable(patch: str) -> str:
    """Git passes each file's bytes through, so each file's hunks are in that file's own encoding."""
    return _HUNKS.sub(lambda hunks: decode(os.fsencode(hunks[0])) or hunks[0], patch)


async def _edits(session: Session) -> AsyncIterator[str]:
    stored = list(events_of(session.journal, session.id, ToolResult, SubAgentStart, Rewind))
    for diff in edits_in(session.journal, stored):
        yield diff.rstrip("\n") + "\n"


async def _output(git: Git, *arguments: str) -> str:
    """Its output, or enough of it to pass the limit."""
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
