"""Convert tool calls to and from Claude Code's names and arguments, which its rules and hooks expect."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import expand_user, real_path
from glasshound.core.messages import Json
from glasshound.tools.dialects.table import DIALECTS, ForeignTool
from glasshound.tools.dialects.values import Converted


class ForeignCall(NamedTuple):
    name: str
    input: Json


def _by_our_name() -> dict[str, ForeignTool]:
    """Where Claude Code has several tools for one of ours, the first in the table stands for it.

    shell_job keeps its own name, because no one of their tools both reads and stops a job.
    """
    tools = reversed(DIALECTS["claude-code"])
    return {ours: tool for tool in tools for ours in (tool.ours, *tool.also) if ours != "shell_job"}


CLAUDE_CODE = _by_our_name()
PATH_ARGUMENTS = ("file_path", "path", "notebook_path")


def mcp_name(server: str, tool: str) -> str:
    return re.sub(r"[^\w-]", "_", f"mcp__{server}__{tool}", flags=re.ASCII)


def canonical_call(name: str, arguments: Json) -> tuple[str, Json]:
    """Turn an `edit_file` call into a call of one of the three tools that it combines."""
    if name != "edit_file":
        return name, arguments
    if (snippet := arguments.get("delete_snippet")) is not None:
        return "delete_snippet", {**arguments, "snippet": snippet}
    return "create_file" if arguments.get("replacements") is None else "replace_in_file", arguments


def as_claude_code(name: str, arguments: Json, folder: Path) -> list[ForeignCall]:
    """Return Claude Code's equivalent calls. A tool that it lacks keeps its name and arguments."""
    name, arguments = canonical_call(name, arguments)
    if name == "delete_file":  # Claude Code has no such tool, so both file rules and `rm` rules apply
        write = _convert(CLAUDE_CODE["create_file"], {**arguments, "content": ""}, folder)
        return [write, ForeignCall("Bash", {"command": shlex.join(["rm", str(arguments.get("file_path"))])})]
    if name not in CLAUDE_CODE:
        return [ForeignCall(name, arguments)]
    listed = arguments.get("replacements")  # Claude Code makes one call for each
    parts = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    return [_convert(CLAUDE_CODE[name], {**arguments, **part}, folder) for part in parts or [{}]]


def from_claude_code(name: str, arguments: Json, inputs: list[Json]) -> Json | None:
    """Apply edited inputs of `as_claude_code`'s calls to our arguments. None if our tool cannot express them."""
    canonical, _ = canonical_call(name, arguments)
    if canonical not in CLAUDE_CODE:
        return None if canonical == "delete_file" else inputs[0]
    tool = CLAUDE_CODE[canonical]
    if canonical == "delete_snippet" and (inputs[0].get("new_string") or inputs[0].get("replace_all")):
        return None
    try:
        parts = [_read_back(tool, given) for given in inputs]
    except ValueError:
        return None
    changed = {key: value for key, value in arguments.items() if key not in parts[0]}
    if canonical == "replace_in_file":
        if any(part["file_path"] != parts[0]["file_path"] for part in parts):
            return None
        changed["replacements"] = [
            {side: part.pop(side) for side in ("old_str", "new_str")}
            | ({"replace_all": True} if part.pop("replace_all") else {})
            for part in parts
        ]
    if name == "edit_file" and "snippet" in parts[0]:
        parts[0]["delete_snippet"] = parts[0].pop("snippet")
    return changed | {key: value for key, value in parts[0].items() if value is not None}


def told_arguments(tool: ForeignTool) -> dict[str, Converted]:
    """Return the arguments that Claude Code's hooks and rules are told of."""
    rules = {
        name: Converted(rule, write=lambda value: value) if isinstance(rule, str) else rule
        for name, rule in tool.arguments.items()
    }
    return {name: rule for name, rule in rules.items() if isinstance(rule, Converted) and rule.write}


def _read_back(tool: ForeignTool, given: Json) -> Json:
    rules = told_arguments(tool).items()
    return {rule.ours: None if given.get(name) is None else rule.read(given[name]) for name, rule in rules}


def _convert(tool: ForeignTool, arguments: Json, folder: Path) -> ForeignCall:
    given = {
        name: rule.write(arguments[rule.ours])
        for name, rule in told_arguments(tool).items()
        if rule.write and arguments.get(rule.ours) is not None
    }
    for key in given.keys() & PATH_ARGUMENTS:
        path = folder / expand_user(str(given[key]).replace("\0", ""))
        given[key] = str(real_path(path) if ".." in path.parts else path)  # `..` may follow a link
    return ForeignCall(tool.name, {**tool.required, **given})
