"""Agents, as Code Puppy's classes and under its names."""

from dataclasses import dataclass
from typing import Any

from glasshound import plugins
from glasshound.core.i18n import translate
from glasshound.extensions.code_puppy.names import our_agent, their_agent


class BaseAgent(plugins.BaseAgent):
    def get_tools_config(self) -> dict[str, Any] | None:
        return None

    def get_model_settings_overrides(self) -> dict[str, Any]:
        return {}

    def get_model_settings(self) -> dict[str, Any]:
        return self.get_model_settings_overrides()

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):  # a property of the subclass failed, and its own error says why
            return object.__getattribute__(self, name)
        raise AttributeError(translate("code_puppy.not_here", name=f"BaseAgent.{name}"))


@dataclass
class _Known(BaseAgent):
    info: plugins.AgentInfo

    @property
    def name(self) -> str:
        return their_agent(self.info.name)

    @property
    def display_name(self) -> str:
        return self.info.display_name

    @property
    def description(self) -> str:
        return self.info.description

    def get_system_prompt(self) -> str:
        return self.info.system_prompt

    def get_available_tools(self) -> list[str]:
        return list(self.info.tools)

    def get_model_name(self) -> str | None:
        return self.info.model or plugins.get_setting("model") or None


def get_current_agent() -> BaseAgent:
    return _Known(plugins.current_agent())


def get_current_agent_name() -> str:
    return get_current_agent().name


def set_current_agent(agent_name: str) -> bool:
    plugins.switch_agent(our_agent(agent_name))
    return True


def load_agent(agent_name: str) -> BaseAgent:
    if info := plugins.get_agent(our_agent(agent_name)):
        return _Known(info)
    raise ValueError(translate("turn.no_agent", name=agent_name, known=", ".join(get_available_agents())))


def get_available_agents() -> dict[str, str]:
    return {their_agent(info.name): info.display_name for info in plugins.list_agents()}


def get_agent_descriptions() -> dict[str, str]:
    return {their_agent(info.name): info.description for info in plugins.list_agents()}
