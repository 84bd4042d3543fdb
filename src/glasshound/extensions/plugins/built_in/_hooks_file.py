"""Shell hooks as people write them, in `hooks.json` or `.claude/settings.json`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from glasshound.core.files import read_typed_json
from glasshound.core.messages import Json
from glasshound.core.words import GlasshoundError

PROJECT_FILES = (".glasshound/hooks.json", ".claude/settings.json")
EVENTS = (
    *("PreToolUse", "PostToolUse", "SessionStart", "SessionEnd", "PreCompact"),
    *("UserPromptSubmit", "Notification", "Stop", "SubagentStop"),
)
# What other agents call each tool, so that a matcher written for them still matches.
_OTHER_NAMES = {
    "agent_run_shell_command": ("Bash", "shell", "run_shell_command"),
    "list_files": ("Glob",),
    "read_file": ("Read",),
    "create_file": ("Write", "edit_file"),
    "replace_in_file": ("Edit", "MultiEdit", "edit_file"),
    "delete_snippet": ("Edit", "edit_file"),
    "edit_file": ("Edit", "Write", "create_file", "replace_in_file", "delete_snippet"),
    "delete_file": ("Delete",),
    "ask_user_question": ("AskUserQuestion",),
    "invoke_agent": ("Task",),
    "invoke_agent_with_model": ("Task", "invoke_agent"),
    "list_or_search_skills": ("ToolSearch",),
    "activate_skill": ("Skill",),
}


class _Step(msgspec.Struct):
    type: str = "command"
    command: str = ""
    timeout: float | None = None
    enabled: bool = True


class _Group(msgspec.Struct):
    hooks: list[_Step]
    matcher: str = "*"


@dataclass(frozen=True)
class Hook:
    matcher: str
    command: str
    seconds: float
    blocking: tuple[int, ...]  # exit statuses

    def matches(self, tool: str, arguments: Json) -> bool:
        tool = "agent_run_shell_command" if tool in _OTHER_NAMES["agent_run_shell_command"] else tool
        names, path = (tool, *_OTHER_NAMES.get(tool, ())), str(arguments.get("file_path", ""))
        return any(
            all(_matches(part.strip(), names, path) for part in choice.split("&&"))
            for choice in self.matcher.split("||")
        )


def read_hooks(file: Path, warn: Callable[[GlasshoundError], None]) -> dict[str, list[Hook]]:
    """A bad entry is passed over, so that a slip in one hook does not take the other guards away."""
    for_claude = file.name == "settings.json"
    typed = read_typed_json(file)
    listed = typed.get("hooks", {} if for_claude else _without_notes(typed))
    spellings, hooks = {event.lower(): event for event in EVENTS}, dict[str, list[Hook]]()
    for name, groups in listed.items() if isinstance(listed, dict) else [("hooks", None)]:
        if event := spellings.get(name.strip().lower()):
            for group in groups if isinstance(groups, list) else [groups]:
                try:
                    hooks.setdefault(event, []).extend(_hooks_of(group, for_claude))
                except msgspec.ValidationError as error:
                    warn(GlasshoundError("built_in.bad_hook", where=file, event=event, cause=error))
        elif not for_claude:
            warn(GlasshoundError("built_in.no_such_event", where=file, name=name, known=", ".join(EVENTS)))
    return hooks


def _hooks_of(typed: object, for_claude: bool) -> list[Hook]:
    """The two formats differ: Claude Code counts seconds and blocks on status 2, and Code Puppy milliseconds and 1."""
    group = msgspec.convert(typed, _Group, strict=False)
    steps = [step for step in group.hooks if step.enabled and step.type.strip().lower() == "command"]
    if not all(step.command.strip() for step in steps):
        raise msgspec.ValidationError("Object missing required field `command`")
    blocking = (1, 2) if for_claude else (1,)
    return [Hook(group.matcher or "*", step.command, _seconds(step.timeout, for_claude), blocking) for step in steps]


def _without_notes(typed: Json) -> Json:
    return {name: value for name, value in typed.items() if not name.startswith(("_", "$"))}


def _seconds(timeout: float | None, for_claude: bool) -> float:
    if not timeout:
        return 60
    return timeout if timeout < (1000 if for_claude else 100) else timeout / 1000


def _matches(pattern: str, names: tuple[str, ...], path: str) -> bool:
    if re.fullmatch(r"\.\w+", pattern):
        return path.endswith(pattern)
    if any(fnmatchcase(name.lower(), pattern.lower()) for name in names):
        return True
    try:
        return any(re.fullmatch(pattern, name, re.IGNORECASE) for name in names)
    except re.error:
        return False
