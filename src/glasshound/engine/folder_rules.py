"""A folder's own AGENTS.md reaches the model when it first works there, at the end of that step's last result."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import FolderRules, Notice
from glasshound.core.files import read_project_text, real_path
from glasshound.core.messages import Json, ToolMessage
from glasshound.engine.listings import quoted
from glasshound.engine.turn import Turn
from glasshound.extensions.agents_md import is_ignored, nested_agents_md
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext

WINDOW_SHARE = 1 / 8  # the most that one file may take
MAX_COMMAND = 2000  # characters that are searched for paths
_WORD = re.compile(r"[\w./@+~-]+")
_LEADING_CD = re.compile(r"""[\s(]*cd\s+(?:"([^"]+)"|'([^']+)'|([^\s;&|]+))\s*(?:&&|;|\n)""")


def places_of(ctx: ToolContext, tool: Tool, arguments: Json) -> Iterable[Path]:
    """Return the files and folders in which a call works."""
    if tool.effect != "command":
        return ctx.checked_paths.values()
    command = str(arguments.get("command") or "")
    cd = _LEADING_CD.match(command)
    folder = ctx.folder.joinpath(str(arguments.get("cwd") or ""), *filter(None, cd.groups() if cd else ()))
    words = [word for word in _WORD.findall(command[:MAX_COMMAND]) if "/" in word]  # as in `cat src/app.py`
    return [real_path(place) for place in (folder, *map(folder.joinpath, words)) if os.path.lexists(place)]


async def give_folder_rules(turn: Turn, places: Collection[Path]) -> None:
    """Give the model the rules for these places, outermost first, unless it still has them as they are now."""
    if turn.agent.bare or not (files := nested_agents_md(turn.folder, places)):
        return
    messages = turn.recorder.conversation.messages
    given = {rules.source: rules.text for one in messages if isinstance(one, ToolMessage) for rules in one.rules}
    is_denied = turn.services.policy.denied_paths()
    for file in files:
        if file in places or is_denied(str(file)) or is_denied(str(real_path(file))):
            continue
        name = str(file.relative_to(turn.folder))
        try:
            rules = turn.recorder.masked(FolderRules(name, _worded(turn, file, name)))
        except GlasshoundError as error:
            if not await asyncio.to_thread(is_ignored, file.parent, turn.folder):
                turn.extensions.warn(Notice(error.code, error.data))
            continue
        is_new = rules.observation and rules.observation != given.get(rules.path)
        if is_new and not await asyncio.to_thread(is_ignored, file.parent, turn.folder):
            turn.recorder.publish(rules)


def _worded(turn: Turn, file: Path, name: str) -> str:
    if not (text := read_project_text(file, turn.folder).strip()):
        return ""
    text, limit = turn.recorder.secrets.mask(text), int(4 * WINDOW_SHARE * turn.window)  # in bytes
    if len(text.encode()) > limit:
        text = f"{text.encode()[:limit].decode(errors='ignore')}\n{turn.translate('context.rules_cut')}"
    folder = name.rpartition("/")[0].removesuffix("/.glasshound")
    heading = turn.translate("context.rules", path=quoted(name), folder=quoted(f"{folder}/"))
    return f"\n\n<folder_rules>\n{heading}\n{text}\n</folder_rules>"
