"""Load agents from JSON, Markdown, Python classes and plugins. Precedence: plugin, built-in, project, user."""

import inspect
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import (
    home,
    normalize_keys,
    read_config_json,
    read_config_text,
    read_project_text,
    read_prose,
    update_config_text,
)
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.other_agents import SetupItem, claude_home
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Notify, Plugin
from glasshound.core.settings import Scope, Settings, settings_in
from glasshound.core.trust import Trust, project_files
from glasshound.extensions.agents.agent import Agent, BaseAgent, normalize_agent_name
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.rule_files import markdown_files
from glasshound.extensions.user_modules import allow_imports_from, import_file, version_of

# The keys that `model_settings` accepts, with their usual aliases. None of them widens a permission.
_MODEL_SETTINGS = {
    **{key: key for key in settings_in(Scope.AGENT)},
    "max_tokens": "max_new_tokens",
    "reasoning_effort": "thinking",
}
_EFFORTS = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}


class _AgentFile(Struct, omit_defaults=True):
    name: Annotated[str, Meta(pattern=r"^\s*\w[\w .-]{0,63}\s*$")]
    description: str
    system_prompt: str | list[str]
    tools: list[str]
    on_demand_tools: list[str] = []
    display_name: str | None = None
    user_prompt: str | None = None
    model: str | None = None
    model_settings: dict[str, Any] | None = None
    mcp_servers: list[str] | dict[str, dict[str, Any]] | None = None
    mcp_tools: list[str] | None = None
    disallowed_tools: list[str] = []
    skills: list[str] = []
    max_steps: Annotated[int, Meta(ge=1)] = 1000
    read_only: bool = False


class _Folder(NamedTuple):
    path: Path
    is_claudes: bool = False
    untrusted_in: Path | None = None  # the repository, if the folder waits for trust


def find_agents(hooks: Hooks, trust: Trust, warn: Notify, claudes: bool = True) -> dict[str, Agent]:
    """Claude Code's agents can be hundreds. None binds a server or has a built-in name, so some callers skip them."""
    folders = _folders(trust, claudes)
    allow_imports_from(home() / "agents")
    for folder in folders:
        if not (folder.is_claudes or folder.untrusted_in or folder.path == home() / "agents"):
            allow_imports_from(folder.path, partial(trust.require, ".glasshound/agents"))
    ranked = [(agent, False) for agent in (*_from_plugins(hooks), *AGENTS)]
    ranked += [(agent, folder.is_claudes) for folder in folders for agent in _in_folder(folder, hooks, warn)]
    found: dict[str, Agent] = {}
    for agent, is_claudes in ranked:
        # In Claude Code's folders, to override a personal agent is usual.
        if (winner := found.setdefault(agent.name, agent)) is not agent and not is_claudes:
            warn(Notice("agents.shadowed", _shadowing(agent, winner)))
    return found


def setup_items(trust: Trust, agents: Mapping[str, Agent]) -> Iterator[SetupItem]:
    """List the Markdown agents, given the agents that were found. One with several notes has an item for each."""
    for folder in _folders(trust):
        for file in markdown_files(folder.path):
            try:
                agent = _read_markdown(file, folder)
            except GlasshoundError as error:
                yield SetupItem("agent", file.stem, file, "unused", LocalizedMessage(error.code, error.data))
                continue
            if not agent:
                yield SetupItem("agent", file.stem, file, "unused", LocalizedMessage("agents.no_front_matter"))
            elif folder.untrusted_in:
                reason = LocalizedMessage("agents.prompt_only")
                yield SetupItem("agent", agent.name, file, "untrusted", reason)
            elif (winner := agents.get(agent.name, agent)).source != agent.source:
                reason = LocalizedMessage("agents.shadowed", _shadowing(agent, winner))
                yield SetupItem("agent", agent.name, file, "unused", reason)
            else:
                yield from (SetupItem("agent", agent.name, file, "used", note) for note in agent.notes or [None])


def _folders(trust: Trust, claudes: bool = True) -> list[_Folder]:
    """Return the folders of agents, by precedence. Claude Code's are looked for up to the top of the repository."""
    items = [(trust, ".glasshound/agents")] if project_files(trust.folder) else []
    users = [_Folder(home() / "agents")]
    if claudes and trust.other_agents:
        users.append(_Folder(claude_home() / "agents", is_claudes=True))
        items += map(trust.holder, trust.with_those_above([".claude/agents"]))
    trusted, untrusted = [], []
    for holder, item in items:
        is_claudes = item == ".claude/agents"
        if path := holder.trusted(item):
            trusted.append(_Folder(path, is_claudes))
        elif os.path.lexists(path := holder.folder / item) and path != users[-1].path:
            untrusted.append(_Folder(path, is_claudes, trust.top))
    return [*trusted, *users, *untrusted]


def _shadowing(loser: Agent, winner: Agent) -> dict[str, str]:
    return {"name": loser.name, "loser": loser.source, "winner": winner.source}


def from_json(file: Path) -> Agent:
    return _build_agent(normalize_keys(read_config_json(file), _AgentFile.__struct_fields__, str(file)), str(file))


def _from_class(cls: type[BaseAgent], source: str) -> Agent:
    agent = cls()
    fields = {
        "name": agent.name,
        "description": agent.description,
        "system_prompt": agent.get_system_prompt(),
        "tools": agent.get_available_tools(),
        "display_name": agent.display_name,
        "user_prompt": agent.get_user_prompt(),
        "model": agent.get_model_name(),
        "model_settings": agent.get_model_settings(),
        "mcp_servers": agent.get_mcp_servers(),
    }
    return _build_agent(fields, source)


def _agent_classes(file: Path) -> list[type[BaseAgent]]:
    module = _import_once(file, version_of(file))
    own = [cls for cls in vars(module).values() if inspect.isclass(cls) and cls.__module__ == module.__name__]
    classes = [cls for cls in own if issubclass(cls, BaseAgent)]
    # An abstract class is a shared base. If there is no other, instantiating it names the missing method.
    return [cls for cls in classes if not inspect.isabstract(cls)] or classes


@cache
def _import_once(file: Path, version: str) -> ModuleType:
    return import_file(file)


def _build_agent(fields: dict[str, Any], source: str) -> Agent:
    try:
        given = msgspec.convert(fields, _AgentFile, strict=False)
        servers = given.mcp_servers if isinstance(given.mcp_servers, dict) else {n: {} for n in given.mcp_servers or ()}
        starts = {name.strip(): auto_starts(binding, source) for name, binding in servers.items()}
    except msgspec.ValidationError as error:
        raise GlasshoundError("agents.bad_definition", where=source, cause=error) from error
    prompt = given.system_prompt
    return Agent(
        normalize_agent_name(given.name),
        given.description,
        prompt if isinstance(prompt, str) else "\n".join(prompt),
        tuple(name.strip() for name in given.tools),
        on_demand_tools=tuple(name.strip() for name in given.on_demand_tools),
        display_name=given.display_name or "",
        greeting=given.user_prompt or "",
        model=(given.model or "").strip() or None,
        model_settings=_model_settings(given.model_settings or {}, source),
        mcp_servers=starts,
        only_mcp_tools=None if given.mcp_tools is None else tuple(given.mcp_tools),
        denied_tools=_denied_tools(given.disallowed_tools),
        skills=tuple(given.skills),
        max_steps=given.max_steps,
        read_only=given.read_only,
        source=source,
    )


def _denied_tools(names: list[str]) -> tuple[str, ...]:
    if not names:
        return ()
    from glasshound.extensions.agents.markdown import denied_tools

    return tuple(denied_tools(names, []))


def auto_starts(binding: dict[str, Any], where: str) -> bool:
    """A bad value raises ValidationError."""
    raw = normalize_keys(binding, ("auto_start",), where).get("auto_start")
    return raw is None or msgspec.convert(raw, bool, strict=False)


def _model_settings(raw: dict[str, Any], source: str) -> dict[str, object]:
    given = normalize_keys(raw, _MODEL_SETTINGS, source)
    known = {ours: given[key] for key in given if (ours := _MODEL_SETTINGS.get(key)) and given[key] is not None}
    if isinstance(effort := known.get("thinking"), str):
        known["thinking"] = _EFFORTS.get(effort.lower(), effort)
    try:
        for key, value in known.items():
            Settings().changed(key, value)
    except GlasshoundError as error:
        raise GlasshoundError(error.code, where=source, **error.data) from error
    return known


def save_clone(agent: Agent, name: str) -> Path:
    """The copy holds the agent's own prompt, without the sections that each turn adds."""
    definition = _AgentFile(
        name,
        agent.description,
        agent.prompt.split("\n"),
        list(agent.tools),
        list(agent.on_demand_tools),
        display_name=agent.display_name or None,
        user_prompt=agent.greeting or None,
        model=agent.model,
        model_settings=dict(agent.model_settings) or None,
        mcp_servers={server: {"auto_start": starts} for server, starts in agent.mcp_servers.items()} or None,
        mcp_tools=None if agent.only_mcp_tools is None else list(agent.only_mcp_tools),
        disallowed_tools=list(agent.denied_tools),
        skills=list(agent.skills),
        max_steps=agent.max_steps,
        read_only=agent.read_only,
    )
    fields = msgspec.to_builtins(definition)
    file = home() / "agents" / f"{_build_agent(fields, name).name}.json"
    if file.exists():
        raise GlasshoundError("agents.exists", name=name, source=file)
    update_config_text(file, lambda _: json.dumps(fields, indent=2, ensure_ascii=False) + "\n")
    return file


def inactive_agent_text(folder: Path, agents: Iterable[Agent]) -> str:
    """Return the text of the agent files that are broken, shadowed, or not trusted to bind an MCP server."""
    used, texts = {agent.source for agent in agents if agent.mcp_servers}, []
    for place in (home() / "agents", folder / ".glasshound" / "agents"):
        for file in (*_files(place, ".json"), *_files(place, ".py")):
            with suppress(GlasshoundError):  # already reported
                texts += [] if str(file) in used else [read_config_text(file)]
    return "\n".join(texts)


def _from_plugins(hooks: Hooks) -> list[Agent]:
    agents = []
    for plugin, entries, _ in reversed(hooks.collect("register_agents")):
        for entry in entries:
            with hooks.plugin_boundary(plugin, "register_agents"):
                source = f"plugin:{plugin.name}"
                agent = _from_class(entry["class"], source) if "class" in entry else from_json(Path(entry["json_path"]))
                agents.append(replace(agent, source=source))
    return agents


def _in_folder(folder: _Folder, hooks: Hooks, warn: Notify) -> list[Agent]:
    agents: list[Agent] = []
    for file in (*(() if folder.is_claudes else _files(folder.path, ".json")), *markdown_files(folder.path)):
        try:
            agent = from_json(file) if file.suffix.lower() == ".json" else _read_markdown(file, folder)
            agents += [agent] if agent else []
        except GlasshoundError as error:
            warn(Notice(error.code, error.data))
    if folder.untrusted_in:  # these are only prompts: they replace no other agent, and choose no model or server
        return [replace(agent, model=None, model_size=None, mcp_servers={}) for agent in agents]
    for file in () if folder.is_claudes else _files(folder.path, ".py"):
        author = Plugin(str(file), "user")
        with hooks.plugin_boundary(author, "import"):
            for cls in _agent_classes(file):
                with hooks.plugin_boundary(author, cls.__name__):
                    agents.append(_from_class(cls, str(file)))
    return agents


def _read_markdown(file: Path, folder: _Folder) -> Agent | None:
    text = read_project_text(file, folder.untrusted_in) if folder.untrusted_in else read_prose(file)
    return _parse_markdown(text, file, folder.is_claudes)


@lru_cache(maxsize=1024)
def _parse_markdown(text: str, file: Path, is_claudes: bool) -> Agent | None:
    """Cached, because a turn looks its agents up several times."""
    from glasshound.extensions.agents.markdown import from_markdown

    agent = from_markdown(text, file, is_claudes)
    if not (agent and is_claudes and any(agent.name == built_in.name for built_in in AGENTS)):
        return agent
    # Its author knew nothing of our agents, and names such as `planner` are common.
    note = LocalizedMessage("agents.renamed", {"name": agent.name, "new": f"claude-{agent.name}"})
    return replace(agent, name=note.data["new"], notes=(*agent.notes, note))


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(file for file in folder.glob("[!._]*") if file.suffix.lower() == suffix and file.is_file())
