"""Tells the model where it is: the date, the state of git, the sandbox and the project's files.

These change, so they are not in the system prompt. They go at the head of the turn's prompt, which keeps the earlier
messages cached, keeps the roles alternating, and leaves the user's words as the last thing that the model reads.
"""

import asyncio
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Orientation
from glasshound.core.read_ranges import versions_only
from glasshound.engine.git_state import GitState, git_state
from glasshound.engine.listings import listed, quoted
from glasshound.engine.project_map import installed_packages, project_map
from glasshound.engine.turn import Turn
from glasshound.journal.conversation import estimate_tokens
from glasshound.tools.files.access import fingerprint, open_file

MIN_TOKENS, MAX_TOKENS = 150, 600
WAIT_SECONDS = 0.3  # for what takes longer in a larger project; it is then left out
_DELETED = "deleted"  # the version that `delete_file` records
_SANDBOX = {"off": "context.sandbox_off", "offline": "context.sandbox_offline", "online": "context.sandbox_online"}


async def orient(turn: Turn) -> None:
    """Tell the model all of it, or only what has changed if it still has an earlier orientation."""
    if turn.agent.bare:
        return
    conversation, lang, ctx = turn.recorder.conversation, turn.settings.lang, turn.tool_context
    known = conversation.orientation_before_turn()
    whole = known.get("folder") != str(turn.folder)
    is_denied = turn.services.policy.denied_paths()
    git, stale, draw_map = await asyncio.gather(
        git_state(turn.folder, is_denied, WAIT_SECONDS if whole else None),
        asyncio.to_thread(_stale_files, turn, known),
        project_map(ctx, is_denied, WAIT_SECONDS) if whole else asyncio.sleep(0),
    )
    facts = {name: value for name, value in _facts(turn, git).items() if whole or value != known.get(name, "")}
    room = 4 * min(max(turn.window // 54, MIN_TOKENS), MAX_TOKENS)  # in bytes
    lines = list(_statements(turn, facts, known))
    if git.status is not None:
        lines += listed("context.status", git.status, room // 4, lang) or [turn.translate("context.clean")]
    lines += listed("context.stale", [quoted(name) for name in stale], room // 4, lang)
    if draw_map:
        lines += installed_packages(ctx)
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


def _facts(turn: Turn, git: GitState) -> dict[str, str]:
    sandbox = "off" if not turn.settings.sandbox else "online" if turn.settings.sandbox_network else "offline"
    facts = {"folder": str(turn.folder), "date": date.today().isoformat(), "sandbox": sandbox}
    return facts | {"git": git.head, "operation": git.operation} if git.head else facts


def _statements(turn: Turn, facts: dict[str, str], known: dict[str, str]) -> Iterator[str]:
    """What is usual, such as having no sandbox, is stated only if the model has heard otherwise."""
    if "folder" in facts and known:
        yield turn.translate("context.moved", folder=quoted(facts["folder"]))
    if "date" in facts:
        yield turn.translate("context.date", date=facts["date"])
    if "git" in facts:
        branch, _, commit = facts["git"].partition(" ")
        code = "context.unborn" if not commit else "context.detached" if branch == "HEAD" else "context.branch"
        yield turn.translate(code, branch=quoted(branch[:100]), commit=commit)
    if facts.get("operation"):
        yield turn.translate("context.under_way", operation=facts["operation"])
    elif "operation" in facts and known.get("operation"):
        yield turn.translate("context.finished", operation=known["operation"])
    if "sandbox" in facts and not facts["sandbox"] == known.get("sandbox", "off") == "off":
        yield turn.translate(_SANDBOX[facts["sandbox"]])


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
