"""Which agents get which MCP servers. A server that is bound to no agent is global."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import home, read_config_json
from glasshound.core.jsonc import edit_json
from glasshound.core.messages import Json
from glasshound.core.plugins.registry import Notify
from glasshound.extensions.agents.agent import Agent, normalize_agent_name
from glasshound.extensions.agents.loader import auto_starts

# The `mcp_servers` list or object in an agent's source, which may not parse.
_SERVERS_BLOCK = re.compile(r"(?i)mcp.servers[^\[{]{0,80}(\[[^\]]{0,2000}|\{(?:[^{}]|\{[^{}]{0,200}\}){0,2000})")


def bindings_file() -> Path:
    return home() / "mcp_agent_bindings.json"


class Bindings:
    def __init__(self, agents: Iterable[Agent], warn: Notify, inactive_text: str = "") -> None:
        """`inactive_text` is from agent files that did not load. The servers that it names stay reserved."""
        self._reserved = set(re.findall(r"[\w.-]+", " ".join(_SERVERS_BLOCK.findall(inactive_text))))
        self._by_agent = {agent.name: dict(agent.mcp_servers) for agent in agents}
        self._complete = True
        try:
            for agent, servers in _auto_start_table(read_config_json(bindings_file())).items():
                bound = self._by_agent.setdefault(normalize_agent_name(agent), {})
                bound |= {name.strip(): starts for name, starts in servers.items()}
        except GlasshoundError as error:
            warn(Notice(error.code, error.data))
            self._complete = False  # a typo must not make one agent's server global

    def agents_of(self, server: str) -> list[str]:
        return sorted(agent for agent, servers in self._by_agent.items() if server in servers)

    def servers_of(self, agent: Agent, known: Iterable[str]) -> dict[str, bool]:
        """Map each server that the agent may use to whether it starts automatically."""
        gets_global = self._complete and not (agent.bare or agent.read_only)
        unbound = {name: True for name in known if gets_global and not (self.agents_of(name) or name in self._reserved)}
        return unbound | self._by_agent.get(agent.name, {})


def bind(server: str, agent: str, auto_start: bool) -> None:
    def add(config: Json) -> None:
        _auto_start_table(config)
        agents = config.setdefault("bindings", {})
        key = next((known for known in agents if normalize_agent_name(known) == agent), agent)
        agents.setdefault(key, {})[server] = {"auto_start": auto_start}

    edit_json(bindings_file(), add)


def unbind(server: str, agent: str) -> None:
    def remove(config: Json) -> None:
        parsed = _auto_start_table(config)
        holders = [key for key in parsed if normalize_agent_name(key) == agent and server in parsed[key]]
        if not holders:
            raise GlasshoundError("mcp.not_bound", name=server, agent=agent, path=bindings_file())
        for key in holders:
            del config["bindings"][key][server]

    edit_json(bindings_file(), remove)


def _auto_start_table(config: Json) -> dict[str, dict[str, bool]]:
    try:
        if config and "bindings" not in config:  # read as empty, it would make every server global
            raise msgspec.ValidationError("Object missing required field `bindings`")
        agents = msgspec.convert(config.get("bindings", {}), dict[str, dict[str, Json]])
        return {
            agent: {name: auto_starts(binding, str(bindings_file())) for name, binding in servers.items()}
            for agent, servers in agents.items()
        }
    except msgspec.ValidationError as error:
        raise GlasshoundError("mcp.bad_bindings", path=bindings_file(), cause=error) from error
