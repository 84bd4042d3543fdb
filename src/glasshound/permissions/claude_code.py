"""Parse Claude Code's rule syntax, as in `Bash(git push:*)`."""

import re
from collections.abc import Iterator
from pathlib import Path

from glasshound.permissions.inner_commands import expand_braces
from glasshound.permissions.restrictions import (
    AnyOf,
    CommandPattern,
    HostPattern,
    PathPattern,
    Pattern,
    Restriction,
    RestrictionKind,
    ToolPattern,
)
from glasshound.tools.dialects.claude_code import CLAUDE_CODE, told_arguments
from glasshound.tools.dialects.table import AGENT_TYPES, FORMER_NAMES

_RULE = re.compile(r"([\w*-]+)\s*(?:\((.*)\))?", re.DOTALL)
_SECOND_RULE = re.compile(r"\)[\s,|]+[A-Z]\w+\(")
READERS, EDITORS = ("Read", "Grep", "Glob"), ("Edit", "Write", "NotebookEdit")
_EQUIVALENT_TOOLS = {"Read": ("Read", "Grep"), "Edit": ("Edit", "Write")}
_NAME_ARGUMENT = {"Agent": "subagent_type", "Skill": "skill"}
_TOOLS = {tool.name: told_arguments(tool) for tool in CLAUDE_CODE.values()}
SPELLINGS = {name.lower(): name for name in _TOOLS} | {old.lower(): new for old, new in FORMER_NAMES.items()}


def split_rule(rule: str) -> tuple[str, str] | None:
    """Return the tool, by its present name, and what is in brackets."""
    parts = _RULE.fullmatch(rule.strip())
    return (SPELLINGS.get(parts[1].lower(), parts[1]), (parts[2] or "").strip()) if parts else None


def parse_restriction(kind: RestrictionKind, rule: object, file: Path, project: Path, source: Path) -> Restriction:
    if not isinstance(rule, str):
        raise ValueError(rule)
    return Restriction(kind, rule.strip(), file, parse_pattern(rule, project, source))


def fallback_restrictions(rule: object, file: Path) -> list[Restriction]:
    """An unreadable rule may have meant any call of its tool, so every such call asks."""
    named = re.match(r"\s*([\w-]+)\s*\((?!!)", str(rule))  # an exception such as `Read(!x)` forbids nothing
    return [Restriction("ask", str(rule), file, parse_pattern(named[1], file, file))] if named else []


def parse_pattern(rule: str, project: Path, source: Path, at_any_depth: bool = True) -> Pattern:
    """A path that begins with one slash is relative to `source`. Raises ValueError for a rule that cannot be read."""
    if not (parts := split_rule(rule)) or _SECOND_RULE.search(rule):
        raise ValueError(rule)
    name, specifier = parts
    if name.startswith("mcp__") and name.count("__") == 1 and not name.endswith("*"):
        name += "__*"
    if specifier in ("", "*"):
        return _whole_tool(name)
    argument, colon, value = (part.strip() for part in specifier.partition(":"))
    if colon and value != "*" and (argument in _TOOLS[name] if name in _TOOLS else name.startswith("mcp__")):
        return _with_argument(name, argument, value)
    if name == "Bash":
        return _command(specifier)
    if name in (*READERS, *EDITORS):
        places = (place for one in expand_braces(specifier) for place in anchored(one, project, source, at_any_depth))
        return AnyOf([PathPattern("read" if name in READERS else "edit", *place) for place in places])
    if name == "WebFetch":
        return HostPattern(value if argument.lower() == "domain" else specifier)
    if name in _NAME_ARGUMENT:
        return _with_argument(name, _NAME_ARGUMENT[name], re.sub(r"[ :]\*$", "", specifier))
    if name in _TOOLS or name.startswith("mcp__"):
        raise ValueError(rule)
    return ToolPattern((name,))  # a tool that Glasshound lacks, such as PowerShell


def _with_argument(name: str, argument: str, value: str) -> Pattern:
    """A rule about one of Claude Code's own sub-agents also covers the agent of ours that runs in its place."""
    if name == "Agent" and argument == "subagent_type" and (ours := AGENT_TYPES.get(value.lower())):
        return AnyOf([ToolPattern((name,), argument, agent) for agent in (value, ours)])
    return ToolPattern((name,), argument, value)


def _whole_tool(name: str) -> Pattern:
    """WebFetch, Read and Edit each stand for every tool that could do the same."""
    return HostPattern("*") if name == "WebFetch" else ToolPattern(_EQUIVALENT_TOOLS.get(name, (name,)))


def _command(specifier: str) -> CommandPattern:
    """`:*` is the older spelling of a space and a star."""
    if (prefix := specifier.removesuffix(":*")) == specifier:
        return CommandPattern(specifier, specifier.replace(":*", " *"))
    return CommandPattern(f"{prefix} *", specifier if prefix[-1:].isalnum() else f"{prefix}*")


def anchored(path: str, project: Path, source: Path, at_any_depth: bool) -> Iterator[tuple[Path, str]]:
    """Yield the folder that a path is relative to, and the gitignore pattern below it."""
    if path.startswith("!"):
        raise ValueError(path)
    if path.startswith((f"{Path.home()}/", f"{project}/")):  # a common mistake for `//`, with a clear meaning
        yield Path("/"), path
    for start, base in (("//", Path("/")), ("~/", Path.home()), ("$HOME/", Path.home()), ("/", source)):
        if path.startswith(start):
            yield base, f"/{path.removeprefix(start)}"
            return
    is_one_folder = re.fullmatch(r"(?!\.\.?/)[^/]+/\*\*", path)
    yield project, f"**/{path}" if is_one_folder and at_any_depth else path.removeprefix("./")
