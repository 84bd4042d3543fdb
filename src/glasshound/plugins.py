"""What a plugin can add, ask and change. `docs/plugins.md` describes each."""

from glasshound.extensions.agents.agent import BaseAgent
from glasshound.extensions.plugins.api import (
    AgentInfo,
    current_agent,
    get_agent,
    get_setting,
    home_folder,
    is_trusted,
    language,
    list_agents,
    project_folder,
    session_id,
    set_setting,
    switch_agent,
)
from glasshound.extensions.plugins.tools import tool

__all__ = [
    "AgentInfo",
    "BaseAgent",
    "current_agent",
    "get_agent",
    "get_setting",
    "home_folder",
    "is_trusted",
    "language",
    "list_agents",
    "project_folder",
    "session_id",
    "set_setting",
    "switch_agent",
    "tool",
]
