"""Agents written in Markdown, as Claude Code's are: front matter, and then the prompt.

A field that narrows what an agent may do is never dropped. If it has no equal here, the agent gets less, and a note.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import normalize_keys
from glasshound.core.frontmatter import items_of, split_frontmatter
from glasshound.core.i18n import LocalizedMessage
from glasshound.extensions.agents.agent import EDIT_TOOLS, Agent, normalize_agent_name, size_named
from glasshound.extensions.agents.coder import CODER
from glasshound.tools.dialects.table import DIALECTS, SHELL
from glasshound.tools.registry import BUILT_IN_TOOLS, TOOL_GROUPS

_FIELDS = (
    *("name", "display_name", "description", "model", "effort", "skills", "mcp_servers", "max_turns", "max_steps"),
    *("tools", "allowed_tools", "disallowed_tools", "permission_mode", "permission", "read_only", "hooks", "isolation"),
    *("memory", "background", "initial_prompt"),
)
_UNSUPPORTED = {"memory": "memory", "background": "background", "initial_prompt": "initialPrompt"}
_EVERY_TOOL = ("*", "all", "all tools", "inherit")
_EDITS = ("replace_in_file", "delete_snippet", "apply_patch", "edit_file", "edit_notebook", "delete_file")
# Whoever forbids the tool on the left means these too.
_SAME_POWER = {
    "replace_in_file": _EDITS,
    "create_file": ("apply_patch", "edit_file", "delete_file"),
    SHELL: ("shell_job", "run_python", "universal_constructor"),
    "read_file": ("load_image_for_analysis",),
    "fetch_url": ("search_wikipedia", "read_wikipedia"),
}
_DELEGATION = ("invoke_agent", "invoke_agent_with_model")
_THINKING = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_CHAT = re.compile(r"(?:Examples?:(?:\\n|\s)*)?<example>")  # examples fill a page, and a list shows a line


def from_markdown(text: str, file: Path, is_claudes: bool) -> Agent | None:
    """Return None for a file with no front matter, such as a README."""
    raw, body = split_frontmatter(text, file)
    if not raw:
        return None
    fields = {key: value for key, value in normalize_keys(raw, _FIELDS, str(file)).items() if value != ""}
    title = str(fields.get("name", file.stem)).strip()
    if not (name := re.sub(r"[^\w.-]+", "-", normalize_agent_name(title)).strip(".-")[:64]):
        raise GlasshoundError("agents.bad_field", where=str(file), key="name", value=title)
    description = " ".join(_CHAT.split(str(fields.get("description", ""))[:4000], 1)[0].replace("\\n", " ").split())
    notes: list[LocalizedMessage] = []
    thinking = _THINKING.get(str(fields.get("effort")).lower())
    agent = Agent(
        name,
        description,
        body.strip() or description,
        tools=(),
        display_name=str(fields.get("display_name", title if title != name else "")),
        model_settings={"thinking": thinking} if thinking else {},
        skills=tuple(items_of(fields.get("skills"))),
        max_steps=_steps(fields, file),
        read_only=_is_read_only(fields, notes),
        source=str(file),
    )
    agent = _with_model(_with_tools(agent, fields, notes), str(fields.get("model", "inherit")).strip(), is_claudes)
    if unsupported := [theirs for key, theirs in _UNSUPPORTED.items() if _is_on(fields.get(key))]:
        notes.append(LocalizedMessage("agents.ignored_fields", {"fields": ", ".join(unsupported)}))
    return replace(agent, notes=tuple(notes))


def _is_on(value: object) -> bool:
    return bool(value) and str(value).lower() not in ("false", "no", "off", "0", "null", "none")


def _steps(fields: dict[str, Any], file: Path) -> int:
    value = str(fields.get("max_turns", fields.get("max_steps", Agent.max_steps)))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", value):
        raise GlasshoundError("agents.bad_field", where=str(file), key="maxTurns", value=value)
    return int(value)


def _is_read_only(fields: dict[str, Any], notes: list[LocalizedMessage]) -> bool:
    mode, hooks = str(fields.get("permission_mode", "default")), fields.get("hooks")
    guards = [key for key in ("isolation", "permission") if _is_on(fields.get(key))]
    if "pretooluse" in str(hooks).lower():
        guards.append("hooks.PreToolUse")
    elif hooks:
        notes.append(LocalizedMessage("agents.ignored_fields", {"fields": "hooks"}))
    if mode.lower() in ("acceptedits", "bypasspermissions", "auto", "dontask"):
        notes.append(LocalizedMessage("agents.own_mode", {"mode": mode}))
    elif mode.lower() not in ("default", "manual", "plan"):
        guards.append(f"permissionMode: {mode}")
    if guards:
        notes.append(LocalizedMessage("agents.made_read_only", {"fields": ", ".join(guards)}))
    return bool(guards) or mode.lower() == "plan" or _is_on(fields.get("read_only"))


def _with_model(agent: Agent, model: str, is_claudes: bool) -> Agent:
    """In Claude Code's folders even a full name is only a wish, as the file's reader may have another provider."""
    if model.lower() in ("inherit", "default"):
        return agent
    if (size := size_named(model)) and (is_claudes or model.lower() == size):
        return replace(agent, model_size=size)
    return replace(agent, model=model)


def _with_tools(agent: Agent, fields: dict[str, Any], notes: list[LocalizedMessage]) -> Agent:
    listed, forbidden = fields.get("tools", fields.get("allowed_tools")), _entries(fields.get("disallowed_tools"))
    if isinstance(listed, dict):  # opencode's form, which switches tools off
        forbidden += [name for name, value in listed.items() if not _is_on(value)]
        listed = None
    servers = _servers(fields.get("mcp_servers"), notes)
    denied = denied_tools(forbidden, notes)
    if listed is None or any(entry.lower() in _EVERY_TOOL for entry in items_of(listed)):
        assert CODER.lean
        lean = replace(CODER.lean, prompt=agent.prompt)
        agent = replace(agent, on_demand_tools=CODER.on_demand_tools, unlisted_tools=CODER.unlisted_tools, lean=lean)
        denied += _DELEGATION if denied else ()  # a sub-agent would have what this one may not
        return replace(agent, tools=CODER.tools, denied_tools=tuple(denied))
    entries = _entries(listed)
    served = [entry for entry in entries if entry.startswith("mcp__")]
    tools = _allowed([entry for entry in entries if entry not in served], notes)
    if {"replace_in_file", "create_file"} <= set(tools) and not denied:  # then it gets the form that suits the model
        tools = [EDIT_TOOLS if name in TOOL_GROUPS[EDIT_TOOLS] else name for name in tools]
    return replace(agent.limited_to(tools, [*served, *servers]), denied_tools=tuple(denied))


def _entries(value: object) -> list[str]:
    return [entry for item in items_of(value) for entry in items_of(item, spaces=True)]


def _ours(name: str) -> list[str]:
    """Return our tools for a name of ours or of Claude Code's, in any case."""
    theirs = [tool.ours for tool in DIALECTS["claude-code"] if tool.name.lower() == name.lower() and tool.is_equal]
    return theirs or ([name] if name in BUILT_IN_TOOLS or name in TOOL_GROUPS else [])


def _allowed(entries: list[str], notes: list[LocalizedMessage]) -> list[str]:
    tools: list[str] = []
    narrowed, missing = [], []
    for entry in entries:
        name, _, limit = entry.partition("(")
        if limit.rstrip(")").strip() not in ("", "*"):
            narrowed.append(entry)
        elif ours := _ours(name):
            tools += [one for one in ours if one != "find_tools"]  # all of its tools are offered
        elif name.islower():
            tools.append(name)  # a plugin may have it
        else:
            missing.append(name)
    for code, names in (("agents.narrowed_tools", narrowed), ("agents.missing_tools", missing)):
        notes += [LocalizedMessage(code, {"tools": ", ".join(names)})] if names else []
    return tools


def denied_tools(entries: list[str], notes: list[LocalizedMessage]) -> list[str]:
    """Return every tool that these names are meant to forbid, and add to `notes`."""
    if partly := [entry for entry in entries if re.search(r"\((?!\*?\))", entry)]:
        notes.append(LocalizedMessage("agents.denied_whole", {"tools": ", ".join(partly)}))
    denied: list[str] = []
    unknown = []
    for name in (entry.partition("(")[0] for entry in entries):
        ours = [member for one in _ours(name) for member in TOOL_GROUPS.get(one, (one,))]
        denied += [same for one in ours for same in (one, *_SAME_POWER.get(one, ()))] or [name]
        denied += _DELEGATION if "invoke_agent" in ours else ()
        unknown += [] if ours or name.startswith("mcp__") else [name]
    if unknown:
        notes.append(LocalizedMessage("agents.denied_unknown", {"tools": ", ".join(unknown)}))
    return list(dict.fromkeys(denied))


def _servers(value: object, notes: list[LocalizedMessage]) -> list[str]:
    """Return the named servers as entries of a tool list. A binding would take each from all the other agents."""
    entries = value if isinstance(value, list) else [value] if isinstance(value, dict) else items_of(value)
    if inline := [str(name) for entry in entries if isinstance(entry, dict) for name in entry]:
        notes.append(LocalizedMessage("agents.inline_servers", {"names": ", ".join(inline)}))
    return [f"mcp__{name}" for name in (*(entry for entry in entries if isinstance(entry, str)), *inline)]
