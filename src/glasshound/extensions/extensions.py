"""Everything that extends one session: its plugins, agents, tools, skills and MCP servers."""

import difflib
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.hook_specs import UNSUPPORTED_HOOKS
from glasshound.core.plugins.registry import PROGRAM_CALLBACKS, Notify, PluginHost, PluginListener
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings, load_settings
from glasshound.core.trust import Trust
from glasshound.extensions.agents.agent import Agent, normalize_agent_name
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.agents.loader import find_agents
from glasshound.extensions.code_puppy.names import our_agent
from glasshound.extensions.mcp.manager import McpManager
from glasshound.extensions.plugins.loader import PluginSource, find_plugins, load_plugin
from glasshound.extensions.plugins.tools import decorated_tools, registered_tools
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.toolbox import Toolbox
from glasshound.tools.base import Tool
from glasshound.tools.constructor import tools as constructor
from glasshound.tools.dialects.table import DIALECTS, SHELL
from glasshound.tools.registry import BUILT_IN_TOOLS, TOOL_GROUPS, browser_tools, other_edit_forms

_SKILL_TOOLS = ("activate_skill", "list_or_search_skills")


class Extensions:
    def __init__(self, host: PluginHost, secrets: Secrets) -> None:
        self.hooks = Hooks(host)
        self.warn = host.notify
        self.servers = McpManager(self.hooks, secrets, host.notify)

    @classmethod
    def without_session(cls, folder: Path, warn: Notify = lambda event: None) -> "Extensions":
        extensions = cls(PluginListener(warn), Secrets())
        extensions.load(folder, load_settings(folder)[0])
        return extensions

    def load(self, folder: Path, settings: Settings) -> None:
        """Call this first, and again when the folder, its trust or the enabled plugins change."""
        self.trust = Trust(folder, settings.other_agents)
        self.warn_of_untrusted()
        self.plugin_sources: dict[str, PluginSource] = {}
        for source in find_plugins(self.trust):
            if shadowed := self.plugin_sources.pop(source.name, None):
                details = {"name": source.name, "loser": shadowed.origin, "winner": source.origin}
                self.warn(Notice("plugins.shadowed", details))
            self.plugin_sources[source.name] = source
        enabled = [source for source in self.plugin_sources.values() if source.name not in settings.disabled_plugins]
        before, self.hooks.plugins = self.hooks.plugins, [*map(load_plugin, enabled), PROGRAM_CALLBACKS]
        for plugin in self.hooks.plugins:
            for event in plugin.on_import if plugin not in before else ():
                self.warn(copy(event))
            for hook in filter(plugin.callbacks.get, UNSUPPORTED_HOOKS):
                self.warn(Notice("plugins.idle_phase", {"plugin": plugin.name, "phase": hook}))

    def warn_of_untrusted(self) -> None:
        """The digests make a later change count as a new warning, not a repeat."""
        if pending := self.trust.pending():
            digests = [self.trust.digest(item) for item in pending]
            code = (
                "plugins.untrusted_agents" if any(item.endswith("/agents") for item in pending) else "plugins.untrusted"
            )
            self.warn(Notice(code, {"items": ", ".join(pending), "digests": digests}))

    def agents(self) -> dict[str, Agent]:
        return find_agents(self.hooks, self.trust, self.warn)

    def agent(self, name: str) -> Agent:
        is_built_in = any(agent.name == normalize_agent_name(name) for agent in AGENTS)
        agents = find_agents(self.hooks, self.trust, self.warn, claudes=not is_built_in)
        if agent := agents.get(normalize_agent_name(name)) or agents.get(our_agent(name)):
            return agent
        nearest_first = difflib.get_close_matches(normalize_agent_name(name)[:100], agents, len(agents), cutoff=0)
        raise GlasshoundError("turn.no_agent", name=name[:100], known=", ".join(nearest_first))

    def delegates_of(self, agent: Agent) -> list[Agent]:
        """Return the Markdown agents, if this one can delegate. Their authors expect a model to pick them unasked."""
        if agent.bare or "invoke_agent" not in (*agent.tools, *agent.on_demand_tools):
            return []
        if any(fnmatchcase("invoke_agent", name) for name in agent.denied_tools):
            return []
        found = find_agents(self.hooks, self.trust, lambda event: None).values()
        return [one for one in found if one.source.lower().endswith(".md") and one.name != agent.name]

    def skills(self, settings: Settings) -> Skills:
        return Skills(self.trust.folder, settings, self.hooks, self.warn)

    def toolbox(self, agent: Agent, skills: Skills, settings: Settings) -> Toolbox:
        """`Toolbox.complete` adds the MCP tools later, once their servers have started."""
        listed = list(agent.tools)
        if not agent.bare and agent.only_mcp_tools is None:
            listed += [name for name in skills.tools_for_prompt(agent) if name in agent.all_tools]
            listed += ["invoke_agent"] if self.delegates_of(agent) else []
            for reply in self.hooks.collect("register_agent_tools", agent.name):
                listed += map(str, reply.value)
        pick = _ToolPicker(self, agent, skills, settings).pick
        offered, on_demand, unlisted = pick(listed), pick(agent.on_demand_tools), pick(agent.unlisted_tools)
        return Toolbox(
            offered,
            on_demand,
            [*unlisted, *other_edit_forms([*offered, *on_demand, *unlisted])],
            agent.short_forms,
            agent.only_mcp_tools,
            agent.denied_tools,
        )

    def limited(
        self, agent: Agent, names: Iterable[str], skills: Skills, settings: Settings, within_own: bool = False
    ) -> Agent:
        """Return the agent with just the tools of `--tools`, or `within_own` those of them that it has anyway.

        A name that is not known here is left for the MCP servers.
        """
        picker = _ToolPicker(self, agent, skills, settings, warn=False)
        own = self.toolbox(agent, skills, settings) if within_own else None
        tools, rest = list[str](), list[str]()
        for name in names:
            if (members := picker.members_of(name)) is None:
                rest.append(name)
            else:
                tools += [one for one in members if own is None or any(own.get(t.name) for t in picker.named(one))]
        if within_own and (served := agent.only_mcp_tools) is not None:
            rest = [*_served_within(rest, served), *_served_within(served, rest)]
        limited = agent.limited_to(tools, rest)
        # A slow command becomes a job, which the model must then be able to reach.
        return replace(limited, unlisted_tools=("shell_job",)) if "shell_only" in tools else limited

    def tool_listing(self) -> list[str]:
        tools = [*BUILT_IN_TOOLS.values(), *browser_tools().values(), *decorated_tools(self.hooks)]
        described = [f"{tool.name}: {tool.spec.description}" for tool in tools]
        return [*described, *_SKILL_TOOLS, *registered_tools(self.hooks)]


def _served_within(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the names of MCP tools or servers that the others cover."""
    covering = tuple(f"{other.removesuffix('__*')}__" for other in others)
    return [name for name in names if f"{name}__".startswith(covering)]


class _ToolPicker:
    """Turns the names in an agent's lists into tools. Each tool is picked once, by the first list that names it."""

    def __init__(
        self, extensions: Extensions, agent: Agent, skills: Skills, settings: Settings, warn: bool = True
    ) -> None:
        self._warn: Notify = extensions.warn if warn else lambda event: None
        self._agent, self._skills = agent, skills
        self._allow_custom = settings.enable_universal_constructor
        self._decorated = {tool.name: tool for tool in decorated_tools(extensions.hooks)}
        self._factories = registered_tools(extensions.hooks)
        self._built_in = {f"plugin:{one.name}" for one in extensions.hooks.plugins if one.tier == "built-in"}
        self._picked: set[tuple[str, str]] = set()

    def pick(self, names: Iterable[str]) -> list[Tool]:
        members = dict.fromkeys(member for name in names for member in TOOL_GROUPS.get(name, (name,)))
        named = {(tool.source, tool.name): tool for member in members for tool in self._named(member)}
        new = [tool for key, tool in named.items() if key not in self._picked]
        self._picked.update(named)
        return new

    def members_of(self, name: str) -> list[str] | None:
        """Return the entries of an agent's list that a name of `--tools` stands for. Ours win over other agents'."""
        if name in ("plugin_tools", "user_plugin_tools", "browser_tools"):
            return [tool.name for tool in self.named(name)]
        if name in _SKILL_TOOLS:
            return [name]
        if name == "find_tools":  # all the tools are offered, so it has nothing to find
            return []
        if name != SHELL and name in TOOL_GROUPS:
            return ["shell_only" if member == SHELL else member for member in TOOL_GROUPS[name]]
        if self.named(name):
            return ["shell_only" if name == SHELL else name]
        foreign = (tool for tools in DIALECTS.values() for tool in tools if tool.name == name and tool.is_equal)
        return next((self.members_of(tool.ours) for tool in foreign if tool.ours != name), None)

    def named(self, entry: str) -> list[Tool]:
        return [tool for member in TOOL_GROUPS.get(entry, (entry,)) for tool in self._named(member)]

    def _named(self, name: str) -> list[Tool]:
        match name:
            case "plugin_tools":
                return list(self._decorated.values())
            case "user_plugin_tools":
                return [tool for tool in self._decorated.values() if tool.source not in self._built_in]
            case "browser_tools":
                return list(browser_tools().values())
            case constructor.universal_constructor.name if not self._allow_custom:
                return []
        browser = browser_tools() if name.startswith("browser_") else {}
        # A plugin's tool never replaces a built-in one. The toolbox gives it another name.
        tables = (BUILT_IN_TOOLS, browser, self._skills.tools, self._decorated)
        if (matches := [table[name] for table in tables if name in table]) or name in _SKILL_TOOLS:
            return matches
        if name in self._factories:
            return self._factories[name]()
        if self._allow_custom and (custom := constructor.custom_tool_named(name)):
            return list(custom)
        self._warn(Notice("agents.unknown_tool", {"agent": self._agent.name, "name": name}))
        return []
