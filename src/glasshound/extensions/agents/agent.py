"""An agent is a system prompt and a set of tools."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.core.messages import ToolSpec
from glasshound.core.settings import Settings
from glasshound.models.profile import Profile

EDIT_TOOLS = "edit_tools"  # in a list of tools, it stands for the ones that suit the model
_CLAUDE_SIZES = {
    "haiku": "claude-haiku-5-5",
    "sonnet": "claude-sonnet-5-5",
    "opus": "claude-opus-5-5",
    "fable": "claude-fable-5-2",
}


@dataclass(frozen=True)
class LeanForm:
    """What an agent offers in place of its own prompt and tools when the model's window is small."""

    prompt: str
    tools: tuple[str, ...]
    short_forms: Mapping[str, ToolSpec]  # by tool; tools/dialects turns their calls back into the tool's


@dataclass(frozen=True)
class Agent:
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...]
    on_demand_tools: tuple[str, ...] = ()  # offered only once the model has loaded them with find_tools
    unlisted_tools: tuple[str, ...] = ()  # not shown to the model, but a call to one runs
    short_forms: Mapping[str, ToolSpec] = field(default_factory=dict)
    lean: LeanForm | None = None
    is_lean: bool = False  # whether this is the lean form
    display_name: str = ""
    greeting: str = ""  # shown when the user switches to it
    model: str | None = None
    model_size: str | None = None  # see `sized_model`
    model_settings: Mapping[str, object] = field(default_factory=dict)
    mcp_servers: Mapping[str, bool] = field(default_factory=dict)  # whether each starts automatically
    only_mcp_tools: tuple[str, ...] | None = None  # if set, servers add only these tools, and plugins add none
    denied_tools: tuple[str, ...] = ()  # names or globs of tools that never run, whoever adds them
    skills: tuple[str, ...] = ()  # whose instructions are in its system prompt
    max_steps: int = 1000
    read_only: bool = False  # enforced by the approval check, whatever its tools
    bare: bool = False  # for small models: nothing is added from AGENTS.md, skills or plugins
    source: str = "built-in"
    notes: tuple[LocalizedMessage, ...] = ()  # how it differs from what its file says

    @property
    def label(self) -> str:
        """The name to type, and the display name if that says more."""
        shown = " ".join(self.display_name.split())
        return self.name if shown.lower() in ("", self.name) else f"{shown} ({self.name})"

    @property
    def all_tools(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.tools, *self.on_demand_tools, *self.unlisted_tools)))

    def fitted_to(self, profile: Profile) -> "Agent":
        """Return the agent as this model should get it. It can still run all of the same tools."""
        agent = self
        if profile.lean and (lean := self.lean):
            agent = replace(self, prompt=lean.prompt, tools=lean.tools, short_forms=lean.short_forms)
            agent = replace(agent, on_demand_tools=(), unlisted_tools=self.all_tools, is_lean=True)
        if profile.patches:
            agent = replace(agent, tools=tuple("apply_patch" if name == EDIT_TOOLS else name for name in agent.tools))
        return agent

    def limited_to(self, tools: Iterable[str], mcp_tools: Iterable[str]) -> "Agent":
        """Return the agent with exactly these tools."""
        bare = replace(self, on_demand_tools=(), unlisted_tools=(), short_forms={}, lean=None)
        return replace(bare, tools=tuple(dict.fromkeys(tools)), only_mcp_tools=tuple(mcp_tools))

    def localized_description(self, lang: Lang) -> str:
        return translate(f"agents.about_{self.name}", lang) if self.source == "built-in" else self.description

    def own_model(self, settings: Settings) -> str | None:
        return settings.pinned_model(self.name) or self.model

    def effective_model(self, settings: Settings) -> str | None:
        return self.own_model(settings) or (settings.model and sized_model(self.model_size, settings.model))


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


def size_named(model: str) -> str | None:
    """Return the size in one of Claude Code's names for a model, such as `opus[1m]` or `claude-sonnet-4-5`."""
    words = re.findall(r"[a-z]+", model.lower().removeprefix("claude"))
    return words[0] if words and words[0] in _CLAUDE_SIZES else None


def sized_model(size: str | None, current: str) -> str:
    """Return Anthropic's model of this size if the current one is Anthropic's too. Any other provider's model stays."""
    provider, colon, name = current.rpartition(":")
    if not size or provider not in ("", "anthropic") or not re.match(r"claude-[\w-]+-\d", name) or size in name:
        return current
    return provider + colon + (os.environ.get(f"ANTHROPIC_DEFAULT_{size.upper()}_MODEL") or _CLAUDE_SIZES[size])
