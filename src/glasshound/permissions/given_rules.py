"""The rules of `--allow` and `--deny`, which last for one run. Each is in our form or in Claude Code's."""

import re
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.permissions import claude_code
from glasshound.permissions.allow_rules import RESTRICTION_KINDS, normalize_rule
from glasshound.permissions.inner_commands import expand_braces
from glasshound.permissions.restrictions import Restriction, parse_own_restriction
from glasshound.tools.dialects.table import DIALECTS
from glasshound.tools.registry import BUILT_IN_TOOLS

_SOURCE = Path("--deny")  # shown where a saved rule's file would be
_PATH_VERBS = {**dict.fromkeys(claude_code.READERS, "read"), **dict.fromkeys(claude_code.EDITORS, "edit")}


def as_restriction(rule: str, folder: Path) -> Restriction:
    rule = re.sub(r"(?i)^deny\s+", "", rule.strip())
    with suppress(ValueError, GlasshoundError):
        if _foreign(rule):
            return claude_code.parse_restriction("deny", rule, _SOURCE, folder, folder)
        return parse_own_restriction("deny", normalize_rule(f"deny {rule}").removeprefix("deny "), _SOURCE, folder)
    raise GlasshoundError("cli.bad_rule", flag="--deny", rule=rule)


def as_allow_rules(rule: str) -> list[str]:
    """Return the rules of ours that allow what this one does."""
    with suppress(ValueError, GlasshoundError):
        if foreign := _foreign(rule):
            claude_code.parse_pattern(rule, Path("/"), Path("/"))
            return _translated(*foreign)
        if (own := normalize_rule(rule)).split()[0] not in RESTRICTION_KINDS:
            return [own]
    raise GlasshoundError("cli.bad_rule", flag="--allow", rule=rule)


def _foreign(rule: str) -> tuple[str, str] | None:
    """Return the tool and what is in brackets. An unknown name is no rule, or a misspelt one would forbid nothing."""
    if not (parts := claude_code.split_rule(rule)):
        return None
    name, specifier = parts
    is_theirs = name.lower() in claude_code.SPELLINGS or name in _PATH_VERBS or name.startswith("mcp__")
    return parts if is_theirs or (name in BUILT_IN_TOOLS and not specifier) else None


def _translated(name: str, specifier: str) -> list[str]:
    is_whole = specifier in ("", "*")
    if verb := _PATH_VERBS.get(name):  # one slash starts at the project, and two at the root
        paths = ["**"] if is_whole else expand_braces(specifier)
        return [f"{verb} {path.removeprefix('./').removeprefix('/')}" for path in paths]
    if is_whole:
        whole_server = name.startswith("mcp__") and name.count("__") == 1
        ours = [one for tool in DIALECTS["claude-code"] if tool.name == name for one in (tool.ours, *tool.also)]
        return [f"tool {one}" for one in ours or [f"{name}__*" if whole_server else name]]
    if name == "Bash":
        return ["run " + re.sub(r"(?<=\S):\*$", " *", specifier)]
    if name == "WebFetch":
        return [f"visit {specifier.removeprefix('domain:').strip()}"]
    raise ValueError(name)
