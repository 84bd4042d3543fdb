"""The rules for a folder, or for some files, reach the model when it first works there, after that step's results."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from glasshound.core.events import FolderRules, Notice
from glasshound.core.files import real_path
from glasshound.core.messages import Json, ToolMessage
from glasshound.engine.listings import quoted
from glasshound.engine.turn import Turn
from glasshound.extensions.agents_md import RuleFile, is_ignored
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext

WINDOW_SHARE = 1 / 8  # the most that one file may take
MAX_COMMAND = 2000  # characters that are searched for paths
_END = "\n</folder_rules>"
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
    if turn.agent.bare or not places:
        return
    rules, warnings = turn.rules.for_places(places)
    for folder, found in warnings.items():
        for warning in found if found and not await _is_ignored(turn, folder) else ():
            turn.extensions.warn(Notice(warning.code, warning.data))
    if not rules:
        return
    messages = turn.recorder.conversation.messages
    given = {rules.source: rules.text for one in messages if isinstance(one, ToolMessage) for rules in one.rules}
    is_denied = turn.services.policy.denied_paths()
    for rule in rules:
        if rule.file in places or is_denied(str(rule.file)) or is_denied(str(real_path(rule.file))):
            continue
        if (event := _as_event(turn, rule, given)) and not await _is_ignored(turn, rule.folder):
            turn.recorder.publish(event)
            given[event.path] = event.observation


async def _is_ignored(turn: Turn, folder: Path) -> bool:
    return turn.folder in folder.parents and await asyncio.to_thread(is_ignored, folder, turn.folder)


def _as_event(turn: Turn, rule: RuleFile, given: Mapping[str, str]) -> FolderRules | None:
    """Return None if the model has this rule. If it has the text from another file, it is only referred to that."""
    name = _name_of(turn, rule.file)
    text, limit = turn.recorder.secrets.mask(rule.text), int(4 * WINDOW_SHARE * turn.window)  # in bytes
    if len(text.encode()) > limit:
        text = f"{text.encode()[:limit].decode(errors='ignore')}\n{turn.translate('context.rules_cut')}"
    holders = [path for path, observation in given.items() if observation.split("\n", 4)[-1] == text + _END]
    if name in holders:
        return None
    if holders:
        text = turn.translate("rules.as_above", path=quoted(holders[0]))
    if rule.globs:
        heading = turn.translate("rules.for_files", path=quoted(name), globs=", ".join(map(quoted, rule.globs)))
    else:
        heading = turn.translate("context.rules", path=quoted(name), folder=quoted(f"{_name_of(turn, rule.folder)}/"))
    event = turn.recorder.masked(FolderRules(name, f"\n\n<folder_rules>\n{heading}\n{text}{_END}"))
    return None if event.observation == given.get(event.path) else event


def _name_of(turn: Turn, path: Path) -> str:
    return str(path.relative_to(turn.folder) if path.is_relative_to(turn.folder) else path)
