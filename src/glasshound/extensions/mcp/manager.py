"""The MCP servers of one session."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.events import Event, Notice
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Notify
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.agents.loader import find_agents, inactive_agent_text
from glasshound.extensions.mcp.bindings import Bindings
from glasshound.extensions.mcp.config import ServerConfig
from glasshound.extensions.mcp.sources import read_entries
from glasshound.tools.base import Tool

if TYPE_CHECKING:
    from glasshound.extensions.mcp.server import McpServer


class McpManager:
    def __init__(self, hooks: Hooks, secrets: Secrets, warn: Notify) -> None:
        self._hooks, self._secrets, self._warn = hooks, secrets, warn
        self.from_editor: dict[str, ServerConfig] = {}  # these override the files' entries
        self._known: dict[str, McpServer] = {}
        self._retired: list[McpServer] = []
        self._starting = asyncio.Lock()
        self._waiting = 0  # the turns that wait for servers to start
        self._unset: list[Notice] = []  # held back meanwhile, as a shared file may have many servers that lack a key

    async def tools_for(self, agent: Agent, folder: Path, settings: Settings) -> list[Tool]:
        if settings.disable_mcp:
            self._replace_all({})
            return []
        async with self._starting:
            servers = self._servers_to_run(agent, folder, settings)
            if names := [server.entry.name for server in servers if server.can_launch]:
                await self._hooks.fire("pre_mcp_autostart", agent.name, names)
                servers = self._servers_to_run(agent, folder, settings)  # a plugin may have refreshed a token
            for server in servers:
                if server.can_launch:
                    server.launch()
        self._waiting += 1
        try:
            await asyncio.gather(*(server.wait(settings.mcp_start_timeout) for server in servers))
        finally:
            self._waiting -= 1
            self._warn_of_unset()
        running = [server for server in servers if server.state == "running"]
        return await asyncio.to_thread(_tools_of, running) if running else []

    def _from_server(self, event: Event) -> None:
        if self._waiting and isinstance(event, Notice) and event.code == "mcp.unset":
            self._unset.append(event)
        else:
            self._warn(event)

    def _warn_of_unset(self) -> None:
        notices, self._unset = self._unset, []
        if len(notices) > 1:
            servers = sorted(f"{notice.data['name']} ({notice.data['variable']})" for notice in notices)
            self._warn(Notice("mcp.several_unset", {"servers": ", ".join(servers)}))
        elif notices:
            self._warn(notices[0])

    def known(self, folder: Path, settings: Settings) -> dict[str, "McpServer"]:
        """Rereads the files. A server whose entry has changed or gone is stopped."""
        servers = {}
        for name, entry in (read_entries(folder, settings, self._warn) | self.from_editor).items():
            old, place = self._known.get(name), Path(entry.project or folder)
            if old and old.entry == entry and (old.folder == place or entry.type != "stdio"):
                servers[name] = old
            else:
                from glasshound.extensions.mcp.server import McpServer

                servers[name] = McpServer(entry, place, self._secrets, self._from_server)
                servers[name].wanted = old.wanted if old and old.entry.enabled == entry.enabled else None
        self._replace_all(servers)
        return servers

    def bindings(self, folder: Path, *also: Agent) -> Bindings:
        agents = [*find_agents(self._hooks, Trust(folder), self._warn, claudes=False).values(), *also]
        return Bindings(agents, self._warn, inactive_agent_text(folder, agents))

    async def close(self) -> None:
        self._replace_all({})
        retired, self._retired = self._retired, []
        await asyncio.gather(*(server.stop() for server in retired))

    def _servers_to_run(self, agent: Agent, folder: Path, settings: Settings) -> list["McpServer"]:
        known = self.known(folder, settings)
        bound = self.bindings(folder, agent).servers_of(agent, known) if known else agent.mcp_servers
        for name in sorted(bound.keys() - known.keys()):
            self._warn(Notice("mcp.bound_to_nothing", {"agent": agent.name, "name": name}))
        return [
            server
            for name, server in known.items()
            if name in bound and (bound[name] and server.entry.enabled if server.wanted is None else server.wanted)
        ]

    def _replace_all(self, servers: dict[str, "McpServer"]) -> None:
        for name, server in self._known.items():
            if servers.get(name) is not server:
                server.request_stop()
                self._retired.append(server)
        self._known = servers


def _tools_of(servers: list["McpServer"]) -> list[Tool]:
    from glasshound.extensions.mcp.tools import tools_of  # slow, so the caller uses a thread

    return [tool for server in servers for tool in tools_of(server)]
