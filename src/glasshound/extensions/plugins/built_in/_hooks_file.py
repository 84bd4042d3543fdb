"""Shell hooks as people write them, in `hooks.json` or in Claude Code's settings."""

import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json
from glasshound.core.messages import Json
from glasshound.permissions import claude_settings

PROJECT_FILES = (".glasshound/hooks.json", *claude_settings.PROJECT_FILES)
EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "SessionStart", "SessionEnd", "PreCompact"),
    *("UserPromptSubmit", "Notification", "Stop", "SubagentStop"),
)
# What a matcher in Claude Code's settings can meet here, for the events that Claude Code has more kinds of.
_KINDS = {"SessionStart": ("startup", "resume"), "SessionEnd": ("other",), "Notification": ("permission_prompt",)}
_RULE_AS_MATCHER = re.compile(r"[A-Z]\w+\([^|]*[ :/*][^|]*\)$")  # such as `Bash(git push:*)`, which belongs in `if`


class _Step(msgspec.Struct):
    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    shell: str = "bash"
    timeout: float | None = None
    enabled: bool = True
    condition: str = msgspec.field(default="", name="if")
    in_background: bool = msgspec.field(default=False, name="async")


class _Group(msgspec.Struct):
    hooks: list[_Step]
    matcher: str | None = None


@dataclass(frozen=True)
class Hook:
    """The two formats differ in what a hook is given, in the unit of `timeout`, and in the exit status that blocks."""

    for_claude: bool
    matcher: str
    command: str
    seconds: float
    condition: str  # a rule in Claude Code's syntax that a call must match
    in_background: bool

    def matches(self, names: Collection[str], path: str = "") -> bool:
        if self.for_claude and _matches_in_claude_code(self.matcher, names):
            return True
        choices = self.matcher.split("||")
        return any(all(_matches(part.strip(), names, path) for part in choice.split("&&")) for choice in choices)


def read_hooks(file: Path, warn: Callable[[GlasshoundError], None]) -> dict[str, list[Hook]]:
    """A bad entry is passed over, so that a slip in one hook does not take the other guards away."""
    for_claude, typed = file.name != "hooks.json", read_config_json(file)
    listed = typed.get("hooks") or ({} if for_claude or "hooks" in typed else _without_notes(typed))
    if for_claude and typed.get("disableAllHooks") is True:
        return {}
    spellings, hooks, not_run = {event.lower(): event for event in EVENTS}, dict[str, list[Hook]](), list[str]()
    for name, groups in listed.items() if isinstance(listed, dict) else [("hooks", None)]:
        if event := spellings.get(name.strip().lower()):
            for group in groups if isinstance(groups, list) else [groups]:
                try:
                    hooks.setdefault(event, []).extend(_hooks_of(event, group, for_claude, not_run))
                except msgspec.ValidationError as error:
                    warn(GlasshoundError("built_in.bad_hook", where=file, event=event, cause=error))
        elif not for_claude:
            warn(GlasshoundError("built_in.no_such_event", where=file, name=name, known=", ".join(EVENTS)))
        elif groups != []:
            not_run.append(name)
    if not_run:
        warn(GlasshoundError("built_in.hooks_not_run", where=file, hooks=", ".join(dict.fromkeys(not_run))))
    return hooks


def _hooks_of(event: str, typed: object, for_claude: bool, not_run: list[str]) -> list[Hook]:
    """Those that cannot run here are added to `not_run`."""
    group, hooks = msgspec.convert(typed, _Group, strict=False), []
    for step in filter(lambda step: step.enabled, group.hooks):
        matcher, seconds = (group.matcher or "").strip() or "*", _seconds(step.timeout, for_claude)
        hook = Hook(for_claude, matcher, _line_of(step), seconds, step.condition.strip(), step.in_background)
        if step.type.strip().lower() != "command":
            not_run.append(f"{event} (type {step.type})")
        elif step.shell.strip().lower() != "bash":
            not_run.append(f"{event} (shell {step.shell})")
        elif not step.command.strip():
            raise msgspec.ValidationError("Object missing required field `command`")
        elif _RULE_AS_MATCHER.match(matcher) or (for_claude and event in _KINDS and not hook.matches(_KINDS[event])):
            not_run.append(f"{event} (matcher {matcher})")
        else:
            hooks.append(hook)
    return hooks


def _line_of(step: _Step) -> str:
    """With `args`, no shell reads the words, and only the placeholder for the project is filled in."""
    if step.args is None:
        return step.command
    words = (shlex.quote(word) for word in (step.command, *step.args))
    return " ".join(words).replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")


def _without_notes(typed: Json) -> Json:
    return {name: value for name, value in typed.items() if not name.startswith(("_", "$"))}


def _seconds(timeout: float | None, for_claude: bool) -> float:
    if for_claude:
        return timeout or 600
    return 60 if not timeout else timeout if timeout < 100 else timeout / 1000


def _matches_in_claude_code(matcher: str, names: Collection[str]) -> bool:
    """There a matcher is a list of exact names, or else a regular expression that may match anywhere."""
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
