"""Convert tool calls to and from Claude Code's names and arguments, which its rules and hooks expect."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import expand_user, real_path
from glasshound.core.messages import Json


class ForeignTool(NamedTuple):
    name: str
    arguments: dict[str, str]  # their names to ours
    defaults: Json = {}  # noqa: RUF012 (never changed) for what theirs requires and ours lacks


class ForeignCall(NamedTuple):
    name: str
    input: Json


_FILE = {"file_path": "file_path"}
_BASH = ForeignTool("Bash", {"command": "command", "timeout": "timeout", "run_in_background": "background"})
_WRITE = ForeignTool("Write", {**_FILE, "content": "content"})
_EDIT = ForeignTool("Edit", {**_FILE, "old_string": "old_str", "new_string": "new_str"}, {"replace_all": False})
_FETCH = ForeignTool("WebFetch", {"url": "url"}, {"prompt": ""})
_SEARCH = ForeignTool("WebSearch", {"query": "query"})
_AGENT = {"prompt": "prompt", "subagent_type": "agent_name", "model": "model_name", "run_in_background": "background"}

CLAUDE_CODE: dict[str, ForeignTool] = {
    **dict.fromkeys(("agent_run_shell_command", "run_shell_command", "shell"), _BASH),
    "read_file": ForeignTool("Read", {**_FILE, "offset": "start_line", "limit": "num_lines"}),
    "load_image_for_analysis": ForeignTool("Read", {"file_path": "image_path"}),
    "grep": ForeignTool("Grep", {"pattern": "search_string", "path": "directory", "glob": "glob"}),
    "list_files": ForeignTool("Glob", {"pattern": "glob", "path": "directory"}, {"pattern": "**/*"}),
    "create_file": _WRITE,
    "replace_in_file": _EDIT,
    "delete_snippet": ForeignTool("Edit", {**_FILE, "old_string": "snippet"}, {"new_string": "", **_EDIT.defaults}),
    "fetch_url": _FETCH,
    "browser_navigate": _FETCH,
    "browser_new_page": _FETCH,
    "search_wikipedia": _SEARCH,
    **dict.fromkeys(("invoke_agent", "invoke_agent_with_model"), ForeignTool("Agent", _AGENT, {"description": ""})),
    "ask_user_question": ForeignTool("AskUserQuestion", {"questions": "questions"}),
    "update_todos": ForeignTool("TodoWrite", {"todos": "todos"}),
    "activate_skill": ForeignTool("Skill", {"skill": "skill_name"}),
    **dict.fromkeys(("find_tools", "list_or_search_skills"), ForeignTool("ToolSearch", {"query": "query"})),
}
FORMER_NAMES = {"Task": "Agent", "MultiEdit": "Edit", "LS": "Glob"}
PATH_ARGUMENTS = ("file_path", "path")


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
        write = _convert(_WRITE, {**arguments, "content": ""}, folder)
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
    inserts_text = canonical == "delete_snippet" and inputs[0].get("new_string")
    if inserts_text or any(given.get("replace_all") for given in inputs):
        return None
    parts = [{ours: given.get(theirs) for theirs, ours in tool.arguments.items()} for given in inputs]
    changed = {key: value for key, value in arguments.items() if key not in parts[0]}
    if tool is _EDIT:
        if any(part["file_path"] != parts[0]["file_path"] for part in parts):
            return None
        changed["replacements"] = [{side: part.pop(side) for side in ("old_str", "new_str")} for part in parts]
    if isinstance(milliseconds := parts[0].get("timeout"), int | float):
        parts[0]["timeout"] = max(1, round(milliseconds / 1000))
    if name == "edit_file" and "snippet" in parts[0]:
        parts[0]["delete_snippet"] = parts[0].pop("snippet")
    return changed | {key: value for key, value in parts[0].items() if value is not None}


def _convert(tool: ForeignTool, arguments: Json, folder: Path) -> ForeignCall:
    given = {theirs: arguments[ours] for theirs, ours in tool.arguments.items() if arguments.get(ours) is not None}
    for key in given.keys() & PATH_ARGUMENTS:
        path = folder / expand_user(str(given[key]).replace("\0", ""))
        given[key] = str(real_path(path) if ".." in path.parts else path)  # `..` may follow a link
    if str(given.get("timeout")).isdecimal():
        given["timeout"] = 1000 * int(given["timeout"])
    return ForeignCall(tool.name, {**tool.defaults, **given})
