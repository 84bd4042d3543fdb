"""/diff: what has changed in the folder."""

import asyncio
import os
import shutil
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from glasshound.core.events import Rewind, Snapshot, SubAgentStart, ToolResult
from glasshound.engine.session import Session
from glasshound.insight.edits import edited_files, edits_in
from glasshound.insight.restoring import named
from glasshound.insight.sifting import events_of
from glasshound.ui.commands.face import Face

MAX_DIFF = 300_000  # characters
_PLAIN = ("--no-color", "--no-ext-diff", "--no-textconv")


async def diff(face: Face, _: str) -> None:
    session, text = face.session, ""
    in_git = shutil.which("git") and await _git(session.folder, "rev-parse", "--is-inside-work-tree") == "true\n"
    async for part in _uncommitted(session.folder) if in_git else _edits(session):
        if len(text := text + part) > MAX_DIFF:
            break
    if text:
        face.diff(session.secrets.mask(text)[:MAX_DIFF])
    if len(text) > MAX_DIFF:
        face.say("commands.diff_cut", limit=MAX_DIFF)
    if not in_git and (paths := _by_commands(session)):
        face.say("rewind.by_commands", paths=named(paths))
    elif not text:
        face.say("commands.no_changes")


def _by_commands(session: Session) -> list[str]:
    return [*edited_files(session.journal, list(events_of(session.journal, session.id, Snapshot, Rewind)))]


async def _uncommitted(folder: Path) -> AsyncIterator[str]:
    head = await _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    base = head or await _git(folder, "hash-object", "-t", "tree", os.devnull)
    # Not `git diff`, which rewrites the index.
    yield await _git(folder, "diff-index", "--patch", "-M", *_PLAIN, base.strip(), "--")
    for name in (await _git(folder, "ls-files", "--others", "--exclude-standard", "-z", ":/")).split("\0")[:-1]:
        yield await _git(folder, "diff", "--no-index", *_PLAIN, "--", os.devnull, name)


async def _edits(session: Session) -> AsyncIterator[str]:
    stored = list(events_of(session.journal, session.id, ToolResult, SubAgentStart, Rewind))
    for diff in edits_in(session.journal, stored):
        yield diff.rstrip("\n") + "\n"


async def _git(folder: Path, *arguments: str) -> str:
    """Its output, or enough of it to pass the limit."""
    command = ("git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *arguments)
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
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
