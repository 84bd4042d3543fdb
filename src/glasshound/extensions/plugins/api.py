"""The functions of `glasshound.plugins`: what a plugin may ask of the session that it runs in."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.i18n import Lang
from glasshound.core.plugins.registry import PluginHost, PluginListener, acting_host
from glasshound.core.settings import (
    PLUGIN_PREFIX,
    SETTING_TYPES,
    Settings,
    load_settings,
    normalize_key,
    save_setting,
    to_config_text,
)
from glasshound.core.trust import Trust
from glasshound.core.turn_commands import Stop, TurnCommand
from glasshound.extensions.agents.agent import Agent, normalize_agent_name
from glasshound.journal.recorder import Recorder
from glasshound.tools.context import ToolContext

# While a sub-agent runs: its session's id, and the agent.
sub_agent: ContextVar[tuple[str, Agent] | None] = ContextVar("sub_agent", default=None)


class PluginSession(PluginHost, Protocol):
    id: str
    agent: Agent
    recorder: Recorder

    @property
    def settings(self) -> Settings: ...
    @property
    def model_name(self) -> str | None: ...
    @property
    def folder(self) -> Path: ...
    @property
    def tool_context(self) -> ToolContext: ...
    def agents(self) -> dict[str, Agent]: ...
    def denied_paths(self) -> Callable[[str], bool]: ...
    def clone_agent(self, original: str, name: str) -> Path: ...
    def use_agent(self, name: str) -> None: ...
    def set(self, key: str, value: object) -> None: ...
    def send(self, command: TurnCommand) -> None: ...


@dataclass(frozen=True)
class AgentInfo:
    name: str
    display_name: str
    description: str
    system_prompt: str
    tools: tuple[str, ...]
    model: str | None


def _open_session() -> PluginSession | None:
    """Return None while plugins are being imported, because the session is built from what they register."""
    host = acting_host.get()
    return None if isinstance(host, PluginListener) else cast(PluginSession | None, host)


def current_session() -> PluginSession:
    if session := _open_session():
        return session
    raise GlasshoundError("plugins.no_session")


def _settings() -> Settings:
    session = _open_session()
    return session.settings if session else load_settings()[0]


def _agent_info(agent: Agent) -> AgentInfo:
    model = agent.own_model(current_session().settings)
    return AgentInfo(
        agent.name, agent.display_name or agent.name, agent.description, agent.prompt, agent.all_tools, model
    )


def list_agents() -> list[AgentInfo]:
    return [_agent_info(agent) for agent in current_session().agents().values()]


def get_agent(name: str) -> AgentInfo | None:
    agent = current_session().agents().get(normalize_agent_name(name))
    return _agent_info(agent) if agent else None


def current_agent() -> AgentInfo:
    running = sub_agent.get()
    return _agent_info(running[1] if running else current_session().agent)


def switch_agent(name: str) -> None:
    """Switch from the next turn on, keeping the history."""
    current_session().use_agent(name)


def session_id() -> str:
    running = sub_agent.get()
    return running[0] if running else current_session().id


def has_history() -> bool:
    return current_session().recorder.conversation.turn > 0


def is_in_turn() -> bool:
    return current_session().recorder.conversation.running is not None


def stop_turn() -> None:
    current_session().send(Stop())


def project_folder() -> Path:
    session = _open_session()
    return session.folder if session else Path.cwd()


def home_folder() -> Path:
    return home()


def language() -> Lang:
    """`en` or `zh-TW`."""
    return _settings().lang


def is_trusted(item: str) -> bool:
    """Whether the user has trusted the current content of a project file such as `.glasshound/hooks.json`."""
    return Trust(project_folder()).trusted(item) is not None


def get_setting(key: str, default: Any = None) -> Any:
    """Return one of Glasshound's settings with its type, or a plugin's own as text."""
    settings, key = _settings(), normalize_key(key)
    value = getattr(settings, key) if key in SETTING_TYPES else settings.plugin_settings.get(key)
    return default if value is None else value


def set_setting(key: str, value: object, *, save: bool = True) -> None:
    """None restores the default. A key that is not Glasshound's is saved as `plugin_KEY`."""
    key, text = key if normalize_key(key) in SETTING_TYPES else PLUGIN_PREFIX + key, to_config_text(value)
    if session := _open_session():
        session.set(key, text)
    if save:
        save_setting(key, text)
