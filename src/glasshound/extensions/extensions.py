"""Everything that extends one session: its plugins, agents, tools, skills and MCP servers."""

import difflib
from copy import copy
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
from glasshound.extensions.agents.loader import find_agents
from glasshound.extensions.code_puppy.names import our_agent
from glasshound.extensions.mcp.manager import McpManager
from glasshound.extensions.plugins.loader import PluginSource, find_plugins, load_plugin
from glasshound.extensions.plugins.tools import decorated_tools, registered_tools
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.toolbox import Toolbox
from glasshound.tools.constructor import tools as constructor
from glasshound.tools.registry import BUILT_IN_TOOLS, TOOL_GROUPS, browser_tools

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
        self.trust = Trust(folder)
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
            code = "plugins.untrusted_agents" if ".glasshound/agents" in pending else "plugins.untrusted"
            self.warn(Notice(code, {"items": ", ".join(pending), "digests": digests}))

    def agents(self) -> dict[str, Agent]:
        return find_agents(self.hooks, self.trust, self.warn)

    def agent(self, name: str) -> Agent:
        agents = self.agents()
        if agent := agents.get(normalize_agent_name(name)) or agents.get(our_agent(name)):
            return agent
        nearest_first = difflib.get_close_matches(normalize_agent_name(name)[:100], agents, len(agents), cutoff=0)
        raise GlasshoundError("turn.no_agent", name=name[:100], known=", ".join(nearest_first))

    def skills(self, settings: Settings) -> Skills:
        return Skills(self.trust.folder, settings, self.hooks, self.warn)

    def toolbox(self, agent: Agent, skills: Skills, settings: Settings) -> Toolbox:
        """MCP tools are added later, once their servers have started."""
        decorated, factories = {tool.name: tool for tool in decorated_tools(self.hooks)}, registered_tools(self.hooks)
        listed = list(agent.tools)
        if not agent.bare:
            for reply in self.hooks.collect("register_agent_tools", agent.name):
                listed += map(str, reply.value)
        browser = browser_tools() if any(name.startswith("browser_") for name in listed) else {}
        groups = {**TOOL_GROUPS, "plugin_tools": tuple(decorated), "browser_tools": tuple(browser)}
        tools, allow_custom = [], settings.enable_universal_constructor
        for name in dict.fromkeys(member for entry in listed for member in groups.get(entry, (entry,))):
            if name == constructor.universal_constructor.name and not allow_custom:
                continue
            # A plugin's tool never replaces a built-in one. The toolbox gives it another name.
            matches = [known[name] for known in (BUILT_IN_TOOLS, browser, skills.tools, decorated) if name in known]
            if matches or name in factories or name in _SKILL_TOOLS:
                tools += matches or factories.get(name, list)()
            elif allow_custom and (custom := constructor.custom_tool_named(name)):
                tools += custom
            else:
                self.warn(Notice("agents.unknown_tool", {"agent": agent.name, "name": name}))
        edits = set(TOOL_GROUPS["edit_file"]) <= {tool.name for tool in tools}
        return Toolbox(tools, [BUILT_IN_TOOLS["edit_file"]] if edits else [])

    def tool_listing(self) -> list[str]:
        tools = [*BUILT_IN_TOOLS.values(), *browser_tools().values(), *decorated_tools(self.hooks)]
        described = [f"{tool.name}: {tool.spec.description}" for tool in tools]
        return [*described, *_SKILL_TOOLS, *registered_tools(self.hooks)]
