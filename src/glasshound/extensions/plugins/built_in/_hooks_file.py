"""Read shell hooks from `hooks.json` or from Claude Code's settings."""

import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json
from glasshound.core.trust import CLAUDE_SETTINGS

PROJECT_FILES = (".glasshound/hooks.json", *CLAUDE_SETTINGS)
EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "SessionStart", "SessionEnd", "PreCompact"),
    *("UserPromptSubmit", "Notification", "Stop", "SubagentStop"),
)
# Claude Code has more kinds of these events. These are the ones that occur here.
_EVENT_KINDS = {"SessionStart": ("startup", "resume"), "SessionEnd": ("other",), "Notification": ("permission_prompt",)}
_RULE_AS_MATCHER = re.compile(r"[A-Z]\w+\([^|]*[ :/*][^|]*\)$")  # such as `Bash(git push:*)`, which belongs in `if`


class _Entry(msgspec.Struct):
    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    shell: str = "bash"
    timeout: float | None = None
    enabled: bool = True
    condition: str = msgspec.field(default="", name="if")
    in_background: bool = msgspec.field(default=False, name="async")


class _Group(msgspec.Struct):
    hooks: list[_Entry]
    matcher: str | None = None


@dataclass(frozen=True)
class Hook:
    """The two formats differ in the hook's input, the unit of `timeout`, and the exit status that blocks."""

    for_claude: bool
    matcher: str
    command: str
    seconds: float
    condition: str  # a rule in Claude Code's syntax that a call must match
    in_background: bool
    folder: Path | None = None  # where it runs

    def matches(self, names: Collection[str], path: str = "") -> bool:
        if self.for_claude and _matches_in_claude_code(self.matcher, names):
            return True
        choices = self.matcher.split("||")
        return any(all(_matches(part.strip(), names, path) for part in choice.split("&&")) for choice in choices)


def read_hooks(file: Path, warn: Callable[[GlasshoundError], None]) -> dict[str, list[Hook]]:
    """A bad entry is skipped with a warning, so that one mistake does not disable the other guards."""
    for_claude, raw = file.name != "hooks.json", read_config_json(file)
    without_comments = {name: value for name, value in raw.items() if not name.startswith(("_", "$"))}
    listed = raw.get("hooks") or ({} if for_claude or "hooks" in raw else without_comments)
    if for_claude and raw.get("disableAllHooks") is True:
        return {}
    spellings, hooks, unsupported = {event.lower(): event for event in EVENTS}, dict[str, list[Hook]](), list[str]()
    for name, groups in listed.items() if isinstance(listed, dict) else [("hooks", None)]:
        if event := spellings.get(name.strip().lower()):
            for group in groups if isinstance(groups, list) else [groups]:
                try:
                    hooks.setdefault(event, []).extend(_hooks_of(event, group, for_claude, unsupported))
                except msgspec.ValidationError as error:
                    warn(GlasshoundError("built_in.bad_hook", where=file, event=event, cause=error))
        elif not for_claude:
            warn(GlasshoundError("built_in.no_such_event", where=file, name=name, known=", ".join(EVENTS)))
        elif groups != []:
            unsupported.append(name)
    if unsupported:
        warn(GlasshoundError("built_in.hooks_not_run", where=file, hooks=", ".join(dict.fromkeys(unsupported))))
    return hooks


def _hooks_of(event: str, raw: object, for_claude: bool, unsupported: list[str]) -> list[Hook]:
    group, hooks = msgspec.convert(raw, _Group, strict=False), []
    for entry in filter(lambda entry: entry.enabled, group.hooks):
        matcher, seconds = (group.matcher or "").strip() or "*", _seconds(entry.timeout, for_claude)
        hook = Hook(for_claude, matcher, _command_line(entry), seconds, entry.condition.strip(), entry.in_background)
        if entry.type.strip().lower() != "command":
            unsupported.append(f"{event} (type {entry.type})")
        elif entry.shell.strip().lower() != "bash":
            unsupported.append(f"{event} (shell {entry.shell})")
        elif not entry.command.strip():
            raise msgspec.ValidationError("Object missing required field `command`")
        elif _RULE_AS_MATCHER.match(matcher) or (
            for_claude and event in _EVENT_KINDS and not hook.matches(_EVENT_KINDS[event])
        ):
            unsupported.append(f"{event} (matcher {matcher})")
        else:
            hooks.append(hook)
    return hooks


def _command_line(entry: _Entry) -> str:
    """With `args`, each word is quoted, and only the project placeholder is expanded."""
    if entry.args is None:
        return entry.command
    words = (shlex.quote(word) for word in (entry.command, *entry.args))
    return " ".join(words).replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")


def _seconds(timeout: float | None, for_claude: bool) -> float:
    if for_claude:
        return timeout or 600
    return 60 if not timeout else timeout if timeout < 100 else timeout / 1000


def _matches_in_claude_code(matcher: str, names: Collection[str]) -> bool:
    """A Claude Code matcher is a list of exact names, or else a regex that may match anywhere."""
    if re.fullmatch(r"[\w\s,|-]+", matcher):
        return any(name.strip() in names for name in re.split("[,|]", matcher))
    try:
        return "&&" not in matcher and "||" not in matcher and any(re.search(matcher, name) for name in names)
    except re.error:
        return False


def _matches(pattern: str, names: Collection[str], path: str) -> bool:
    if re.fullmatch(r"\.\w+", pattern):
        return path.endswith(pattern)
    if any(fnmatchcase(name.lower(), pattern.lower()) for name in names):
        return True
    try:
        return any(re.fullmatch(pattern, name, re.IGNORECASE) for name in names)
    except re.error:
        return False
