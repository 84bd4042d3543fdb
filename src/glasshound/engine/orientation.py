"""Tells the model where it is: the date, the state of git, the sandbox and the project's files.

These change, so they are not in the system prompt. They go at the head of the turn's prompt, which keeps the earlier
messages cached, keeps the roles alternating, and leaves the user's words as the last thing that the model reads.
"""

import asyncio
import math
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Orientation
from glasshound.core.files import has_git
from glasshound.core.git import Git
from glasshound.core.read_ranges import versions_only
from glasshound.engine.listings import listed, quoted
from glasshound.engine.project_map import MAX_FILES, project_map
from glasshound.engine.turn import Turn
from glasshound.journal.conversation import estimate_tokens
from glasshound.tools.files.access import fingerprint, open_file

MIN_TOKENS, MAX_TOKENS = 150, 600
WAIT_SECONDS = 0.3  # for what takes longer in a larger project; it is then left out
HEAD_SECONDS = 1.0  # for the branch, which is slow only on a busy machine
_DELETED = "deleted"  # the version that `delete_file` records
_SANDBOX = {"off": "context.sandbox_off", "offline": "context.sandbox_offline", "online": "context.sandbox_online"}
_STATED = ("date", "git", "sandbox")


async def orient(turn: Turn) -> None:
    """Tell the model all of it, or only what has changed if it still has an earlier orientation."""
    if turn.agent.bare:
        return
    conversation, folder, lang = turn.recorder.conversation, turn.folder, turn.settings.lang
    known = conversation.orientation_before_turn()
    whole = known.get("folder") != str(folder)
    room = 4 * min(max(turn.window // 54, MIN_TOKENS), MAX_TOKENS)  # in bytes
    is_denied = turn.services.policy.denied_paths()
    (head, status), stale, draw_map = await asyncio.gather(
        _read_git(folder, is_denied, with_status=whole),
        asyncio.to_thread(_stale_files, turn, known),
        project_map(turn.tool_context, is_denied, WAIT_SECONDS) if whole else asyncio.sleep(0),
    )
    sandbox = "off" if not turn.settings.sandbox else "online" if turn.settings.sandbox_network else "offline"
    now = {"folder": str(folder), "date": date.today().isoformat(), "git": head, "sandbox": sandbox}
    facts = {name: value for name, value in now.items() if value and (whole or value != known.get(name))}
    unsaid = {"sandbox"} if sandbox == known.get("sandbox", "off") == "off" else set()
    lines = [_statement(turn, name, facts[name]) for name in _STATED if name in facts and name not in unsaid]
    if whole and known:
        lines.insert(0, turn.translate("context.moved", folder=quoted(str(folder))))
    if status is not None:
        lines += listed("context.status", status, room // 4, lang) or [turn.translate("context.clean")]
    lines += listed("context.stale", [quoted(name) for name in stale], room // 4, lang)
    if draw_map:
        lines += draw_map(room - len(_block(lines).encode()))
    if lines and conversation.tokens + conversation.scale * estimate_tokens(text := _block(lines)) < turn.window:
        facts |= {f"file:{name}": version for name, version in stale.items()}
        with turn.recorder.between_steps():
            turn.recorder.publish(Orientation(text, facts, whole))


async def reorient(turn: Turn) -> None:
    """Orient the model again if a compaction has removed the whole orientation."""
    if not any(one.orientation and one.orientation.whole for one in turn.recorder.conversation.exchanges):
        await orient(turn)


def _block(lines: list[str]) -> str:
    return "\n".join(["<environment>", *lines, "</environment>"])


def _statement(turn: Turn, name: str, value: str) -> str:
    if name == "git":
        branch, _, commit = value.partition(" ")
        code = "context.unborn" if not commit else "context.detached" if branch == "HEAD" else "context.branch"
        return turn.translate(code, branch=quoted(branch[:100]), commit=commit)
    return turn.translate("context.date", date=value) if name == "date" else turn.translate(_SANDBOX[value])


async def _read_git(folder: Path, is_denied: Callable[[str], bool], with_status: bool) -> tuple[str, list[str] | None]:
    """Return `BRANCH COMMIT`, and the lines of a short status. What git does not tell in time is empty, or None."""
    if not (root := next(filter(has_git, (folder, *folder.parents)), None)):
        return "", None
    git = Git(folder)
    try:
        await asyncio.to_thread(git.read_settings, HEAD_SECONDS)
    except GlasshoundError:
        return "", None
    head, status = await asyncio.gather(
        asyncio.to_thread(_head, git),
        asyncio.to_thread(_status, git, root, is_denied) if with_status else asyncio.sleep(0),
    )
    return head, status if " " in head else None  # before the first commit, it would only repeat the map


def _head(git: Git) -> str:
    if not (found := git.try_run("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", timeout=HEAD_SECONDS)):
        return git.try_run("branch", "--show-current", timeout=WAIT_SECONDS)  # there is no commit yet
    commit, _, branch = found.partition("\n")
    return f"{branch.removeprefix('refs/heads/')} {commit[:7]}"


def _status(git: Git, root: Path, is_denied: Callable[[str], bool]) -> list[str] | None:
    try:
        output = git.run("status", "--porcelain", "-z", "--no-renames", "-unormal", "--", ".", timeout=WAIT_SECONDS)
    except GlasshoundError:
        return None
    entries, lines = os.fsdecode(output).split("\0")[:-1], []
    if len(entries) > MAX_FILES:
        return None
    prefix = "" if root == git.folder else f"{git.folder.relative_to(root)}/"
    for entry in entries:
        state, path = entry[:2], entry[3:]
        # An untracked folder is one entry, which a rule on the files inside it would not match.
        if not is_denied(f"{root}/{path}{'_' if path.endswith('/') else ''}"):
            lines.append(f"{state} {quoted(path.removeprefix(prefix) or './')}")
    return lines if lines or not entries else None


def _stale_files(turn: Turn, known: dict[str, str]) -> dict[str, str]:
    """Return the version of each file that somebody else has changed since the model met it, unless it was told."""
    conversation, stale, prefix = turn.recorder.conversation, {}, f"{turn.folder}/"
    for path, version in versions_only(conversation.seen).items():
        if path.startswith(prefix):
            name, (now, when) = path.removeprefix(prefix), _version(Path(path))
            own = name in conversation.changed_at and when <= conversation.changed_at[name]
            if not own and now not in (version, known.get(f"file:{name}")):
                stale[name] = now
    return stale


def _version(path: Path) -> tuple[str, float]:
    """Return a file's fingerprint and when it last changed. For a file that is gone, its folder's time stands in."""
    try:
        with open_file(path, path.name) as file:
            return fingerprint(file), os.fstat(file.fileno()).st_ctime
    except GlasshoundError:
        with suppress(OSError):
            return _DELETED, path.parent.stat().st_ctime
    return _DELETED, math.inf
