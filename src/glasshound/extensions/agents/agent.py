"""An agent is a system prompt and a set of tools."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from glasshound.core.i18n import Lang, translate
from glasshound.core.settings import Settings


@dataclass(frozen=True)
class Agent:
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...]
    display_name: str = ""
    greeting: str = ""  # shown when the user switches to it
    model: str | None = None
    model_settings: Mapping[str, object] = field(default_factory=dict)
    mcp_servers: Mapping[str, bool] = field(default_factory=dict)  # whether each starts automatically
    max_steps: int = 1000
    read_only: bool = False  # enforced by the approval check, whatever its tools
    bare: bool = False  # for small models: nothing is added from AGENTS.md, skills or plugins
    source: str = "built-in"

    def localized_description(self, lang: Lang) -> str:
        return translate(f"agents.about_{self.name}", lang) if self.source == "built-in" else self.description

    def own_model(self, settings: Settings) -> str | None:
        return settings.pinned_model(self.name) or self.model

    def effective_model(self, settings: Settings) -> str | None:
        return self.own_model(settings) or settings.model


class BaseAgent(ABC):
    """Subclass this in a file of an `agents` folder. It is instantiated again for each turn."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def get_system_prompt(self) -> str: ...

    @abstractmethod
    def get_available_tools(self) -> list[str]: ...

    @property
    def display_name(self) -> str:
        return self.name

    def get_user_prompt(self) -> str | None:
        """A greeting, shown when the user switches to this agent."""
        return None

    def get_model_name(self) -> str | None:
        return None

    def get_model_settings(self) -> dict[str, Any]:
        return {}

    def get_mcp_servers(self) -> list[str]:
        return []


def normalize_agent_name(name: str) -> str:
    return name.strip().lower()
