"""Every agent that can be named. Of two with one name the first wins: plugin, built-in, project, user."""

import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import home, normalize_keys, read_config_json, read_config_text, update_config_text
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Plugin
from glasshound.core.settings import Scope, Settings, settings_in
from glasshound.core.trust import Trust, project_files
from glasshound.extensions.agents.agent import Agent, BaseAgent, normalize_agent_name
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.user_modules import allow_imports_from, import_file, version_of

# MERGED: An agent as people write it: a JSON file, or a Python class.


# What `model_settings` may set, by the names that people use. Nothing here widens a permission.
_MODEL_SETTINGS = {
    **{key: key for key in settings_in(Scope.AGENT)},
    "max_tokens": "max_new_tokens",
    "reasoning_effort": "thinking",
}
_EFFORTS = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}


class _Definition(Struct, omit_defaults=True):
    name: Annotated[str, Meta(pattern=r"^\s*\w[\w .-]{0,63}\s*$")]
    description: str
    system_prompt: str | list[str]
    tools: list[str]
    display_name: str | None = None
    user_prompt: str | None = None
    model: str | None = None
    model_settings: dict[str, Any] | None = None
    mcp_servers: list[str] | dict[str, dict[str, Any]] | None = None
    max_steps: Annotated[int, Meta(ge=1)] = 1000
    read_only: bool = False


def from_json(file: Path) -> Agent:
    return _agent(normalize_keys(read_config_json(file), _Definition.__struct_fields__, str(file)), str(file))


def from_class(kind: type[BaseAgent], source: str) -> Agent:
    made = kind()
    fields = {
        "name": made.name,
        "description": made.description,
        "system_prompt": made.get_system_prompt(),
        "tools": made.get_available_tools(),
        "display_name": made.display_name,
        "user_prompt": made.get_user_prompt(),
        "model": made.get_model_name(),
        "model_settings": made.get_model_settings(),
        "mcp_servers": made.get_mcp_servers(),
    }
    return _agent(fields, source)


def classes_in(file: Path) -> list[type[BaseAgent]]:
    module = _module(file, version_of(file))
    own = [kind for kind in vars(module).values() if inspect.isclass(kind) and kind.__module__ == module.__name__]
    kinds = [kind for kind in own if issubclass(kind, BaseAgent)]
    # An abstract class is a shared base, unless there is no other: then it lacks a method, and making it says which.
    return [kind for kind in kinds if not inspect.isabstract(kind)] or kinds


@cache
def _module(file: Path, version: str) -> ModuleType:
    return import_file(file)


def _agent(fields: dict[str, Any], source: str) -> Agent:
    try:
        given = msgspec.convert(fields, _Definition, strict=False)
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
        display_name=given.display_name or "",
        greeting=given.user_prompt or "",
        model=(given.model or "").strip() or None,
        model_settings=_model_settings(given.model_settings or {}, source),
        mcp_servers=starts,
        max_steps=given.max_steps,
        read_only=given.read_only,
        source=source,
    )


def auto_starts(binding: dict[str, Any], where: str) -> bool:
    """Whether an MCP server that is bound so starts by itself. A bad value raises ValidationError."""
    typed = normalize_keys(binding, ("auto_start",), where).get("auto_start")
    return typed is None or msgspec.convert(typed, bool, strict=False)


def _model_settings(typed: dict[str, Any], source: str) -> dict[str, object]:
    given = normalize_keys(typed, _MODEL_SETTINGS, source)
    known = {
        _MODEL_SETTINGS[key]: value for key, value in given.items() if key in _MODEL_SETTINGS and value is not None
    }
    if isinstance(effort := known.get("thinking"), str):
        known["thinking"] = _EFFORTS.get(effort.lower(), effort)
    try:
        for key, value in known.items():
            Settings().changed(key, value)
    except GlasshoundError as error:
        raise GlasshoundError(error.code, where=source, **error.data) from error
    return known


def save_clone(agent: Agent, name: str) -> Path:
    """Only the authored prompt is copied. Rules, fragments and the rest are added afresh at each turn."""
    definition = _Definition(
        name,
        agent.description,
        agent.prompt.split("\n"),
        list(agent.tools),
        user_prompt=agent.greeting or None,
        model=agent.model,
        model_settings=dict(agent.model_settings) or None,
        mcp_servers={server: {"auto_start": starts} for server, starts in agent.mcp_servers.items()} or None,
        max_steps=agent.max_steps,
        read_only=agent.read_only,
    )
    fields = msgspec.to_builtins(definition)
    file = home() / "agents" / f"{_agent(fields, name).name}.json"
    if file.exists():
        raise GlasshoundError("agents.exists", name=name, source=file)
    update_config_text(file, lambda _: json.dumps(fields, indent=2, ensure_ascii=False) + "\n")
    return file


Warn = Callable[[Notice], None]


def find_agents(hooks: Hooks, trust: Trust, warn: Warn) -> dict[str, Agent]:
    own, trusted = project_files(trust.folder), trust.trusted(".glasshound/agents")
    allow_imports_from(home() / "agents")
    if trusted:
        allow_imports_from(trusted, partial(trust.require, ".glasshound/agents"))
    ranked = [
        *_from_plugins(hooks),
        *AGENTS,
        *(_in_folder(trusted, hooks, warn) if trusted else ()),
        *_in_folder(home() / "agents", hooks, warn),
        *(_harmless(own / "agents", warn) if own and not trusted else ()),
    ]
    found: dict[str, Agent] = {}
    for agent in ranked:
        if (winner := found.setdefault(agent.name, agent)) is not agent:
            warn(Notice("agents.shadowed", {"name": agent.name, "loser": agent.source, "winner": winner.source}))
    return found


def unused_text(folder: Path, agents: Iterable[Agent]) -> str:
    """What stands in agents' files that are broken, shadowed, or not trusted to name a server."""
    used, texts = {agent.source for agent in agents if agent.mcp_servers}, []
    for place in (home() / "agents", folder / ".glasshound" / "agents"):
        for file in (*_files(place, ".json"), *_files(place, ".py")):
            with suppress(GlasshoundError):  # it has been named already
                texts += [] if str(file) in used else [read_config_text(file)]
    return "\n".join(texts)


def _from_plugins(hooks: Hooks) -> list[Agent]:
    agents = []
    for plugin, entries, _ in reversed(hooks.collect("register_agents")):
        for entry in entries:
            with hooks.plugin_boundary(plugin, "register_agents"):
                source = f"plugin:{plugin.name}"
                agent = from_class(entry["class"], source) if "class" in entry else from_json(Path(entry["json_path"]))
                agents.append(replace(agent, source=source))
    return agents


def _in_folder(folder: Path, hooks: Hooks, warn: Warn) -> list[Agent]:
    agents = list(_json_agents(folder, warn))
    for file in _files(folder, ".py"):
        author = Plugin(str(file), "user")
        with hooks.plugin_boundary(author, "import"):
            for kind in classes_in(file):
                with hooks.plugin_boundary(author, kind.__name__):
                    agents.append(from_class(kind, str(file)))
    return agents


def _harmless(folder: Path, warn: Warn) -> Iterator[Agent]:
    """Until a project is trusted, its agents are only prompts: they replace none, and pick no model or server."""
    return (replace(agent, model=None, mcp_servers={}) for agent in _json_agents(folder, warn))


def _json_agents(folder: Path, warn: Warn) -> Iterator[Agent]:
    for file in _files(folder, ".json"):
        try:
            yield from_json(file)
        except GlasshoundError as error:
            warn(Notice(error.code, error.data))


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(file for file in folder.glob("[!._]*") if file.suffix.lower() == suffix and file.is_file())
