"""Code Puppy's plugin API on top of ours: callbacks, agents, settings and catalogs. `shim.MODULES` exposes it."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from glasshound import callbacks, plugins
from glasshound.callbacks import CustomCommandResult as CustomCommandResult
from glasshound.core.api_keys import find_key, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json
from glasshound.core.i18n import translate
from glasshound.core.plugins.hook_specs import HOOK_SPECS
from glasshound.core.plugins.registry import acting_host, acting_plugin, emit_warning
from glasshound.core.settings import load_settings, normalize_key, to_config_text
from glasshound.extensions.agents.agent import normalize_agent_name
from glasshound.extensions.code_puppy import names
from glasshound.extensions.code_puppy.catalogs import collect, model_entries, not_here
from glasshound.extensions.code_puppy.names import our_agent, their_agent
from glasshound.extensions.plugins.api import current_session


@dataclass(frozen=True)
class _AgentRenamer:
    """Passes Code Puppy's agent names to a callback. It compares by that callback, so unregistering works."""

    __wrapped__: Callable[..., Any]
    parameters: tuple[str, ...]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def renamed(parameter: str, value: Any) -> Any:
            return their_agent(value) if parameter == "agent_name" else value

        named = {name: renamed(name, value) for name, value in kwargs.items()}
        return self.__wrapped__(*map(renamed, self.parameters, args), **named)


def _adapted(phase: str, func: Callable[..., Any]) -> Callable[..., Any]:
    parameters = tuple(HOOK_SPECS[phase].arguments.split(", ")) if phase in HOOK_SPECS else ()
    return _AgentRenamer(func, parameters) if "agent_name" in parameters and callable(func) else func


def register_callback(phase: str, func: Callable[..., Any], fail_closed: bool | None = None) -> None:
    callbacks.register_callback(phase, _adapted(phase, func), fail_closed)


def unregister_callback(phase: str, func: Callable[..., Any]) -> bool:
    return callbacks.unregister_callback(phase, _adapted(phase, func))


def get_callbacks(phase: str, include_disabled: bool = False) -> list[Callable[..., Any]]:
    """A disabled plugin is never imported here, so it has no callbacks to include."""
    return [function for _, hook, function in _registered() if hook == phase]


def get_callback_owner(func: Callable[..., Any]) -> str | None:
    return next((plugin for plugin, _, function in _registered() if function == func), None)


def _registered() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Yield each callback's plugin, hook and function, as the plugin passed it."""
    extensions = getattr(acting_host.get(), "extensions", None)
    for plugin in extensions.hooks.plugins if extensions else [acting_plugin.get()]:
        for hook, registered in plugin.callbacks.items():
            for function in (callback.function for callback in registered):
                yield plugin.name, hook, function.__wrapped__ if isinstance(function, _AgentRenamer) else function


def set_awaiting_user_input(awaiting: bool = True, **_: object) -> None:
    """Notify the plugins that listen. This does not hand over the terminal."""
    if extensions := getattr(acting_host.get(), "extensions", None):
        extensions.hooks.collect("awaiting_user_input", awaiting)


class BaseAgent(plugins.BaseAgent):
    def get_tools_config(self) -> dict[str, Any] | None:
        return None

    def get_model_settings_overrides(self) -> dict[str, Any]:
        return {}

    def get_model_settings(self) -> dict[str, Any]:
        return self.get_model_settings_overrides()

    def get_full_system_prompt(self) -> str:
        """The agent's prompt, the plugins' fragments and its name. A turn adds the rules and the skills to these."""
        parts = [self.get_system_prompt(), *collect("load_prompt"), f"Your agent name is {our_agent(self.name)}."]
        return "\n\n".join(part.strip() for part in parts if part.strip())

    def get_message_history(self) -> list[Any]:
        """Only the agent that is running has one."""
        from glasshound.extensions.code_puppy.history import message_history  # it imports pydantic-ai

        is_running = normalize_agent_name(our_agent(self.name)) == plugins.current_agent().name
        return message_history(current_session().recorder, plugins.session_id()) if is_running else []

    def estimate_tokens_for_message(self, message: Any) -> int:
        from glasshound.extensions.code_puppy.history import estimate_message_tokens

        return estimate_message_tokens(message)

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):  # a property of the subclass failed, and its own error says why
            return object.__getattribute__(self, name)
        raise AttributeError(translate("code_puppy.not_here", name=f"BaseAgent.{name}"))


@dataclass
class _LoadedAgent(BaseAgent):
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
        session = current_session()
        if self.info.name == session.agent.name:  # `-m` or `/model` may outrank its own
            return session.model_name
        return self.info.model or plugins.get_setting("model") or None


def get_current_agent() -> BaseAgent:
    return _LoadedAgent(plugins.current_agent())


def get_current_agent_name() -> str:
    return get_current_agent().name


def set_current_agent(agent_name: str) -> bool:
    plugins.switch_agent(our_agent(agent_name))
    return True


def load_agent(agent_name: str) -> BaseAgent:
    if info := plugins.get_agent(our_agent(agent_name)):
        return _LoadedAgent(info)
    raise ValueError(translate("turn.no_agent", name=agent_name, known=", ".join(get_available_agents())))


def clone_agent(agent_name: str) -> str | None:
    """Save a copy as the JSON agent NAME-clone-N and return that name, or warn and return None."""
    session = current_session()
    agents = session.agents()
    base = re.sub(r"-clone-\d+$", "", normalize_agent_name(agent_name))
    folder = plugins.home_folder() / "agents"
    candidates = (f"{base}-clone-{number}" for number in count(1))
    name = next(one for one in candidates if one not in agents and not (folder / f"{one}.json").exists())
    try:
        session.clone_agent(agent_name, name)
    except GlasshoundError as error:
        emit_warning(translate(error.code, plugins.language(), **error.data))
        return None
    return name


def get_available_agents() -> dict[str, str]:
    return {their_agent(info.name): info.display_name for info in plugins.list_agents()}


def get_agent_descriptions() -> dict[str, str]:
    return {their_agent(info.name): info.description for info in plugins.list_agents()}


class ModelFactory:
    load_config = staticmethod(model_entries)

    @staticmethod
    def get_model(*_: object, **__: object) -> NoReturn:
        """A request that a plugin sent through such a model would be missing from the journal."""
        not_here("ModelFactory.get_model")


CONFIG_DIR = DATA_DIR = CACHE_DIR = STATE_DIR = str(plugins.home_folder())
AGENTS_DIR, SKILLS_DIR = f"{CONFIG_DIR}/agents", f"{CONFIG_DIR}/skills"
EXTRA_MODELS_FILE, MCP_SERVERS_FILE = f"{CONFIG_DIR}/extra_models.json", f"{CONFIG_DIR}/mcp_servers.json"

get_current_session_name = plugins.session_id


def get_value(key: str) -> str | None:
    if names.is_credential(key):
        return get_api_key(key) or None
    if agent := names.pinned_agent(key):
        return get_agent_pinned_model(agent)
    value = get_yolo_mode() if normalize_key(key) == "yolo_mode" else plugins.get_setting(names.our_setting(key))
    return their_agent(str(value)) if normalize_key(key) == "default_agent" else _text(value) or None


def set_value(key: str, value: object) -> None:
    text = _text(value)
    if names.is_credential(key):
        set_api_key(key, text)
    elif normalize_key(key) == "yolo_mode":
        if names.is_true(text) != get_yolo_mode():
            raise GlasshoundError("code_puppy.yolo")
    elif names.pinned_agent(key):
        raise GlasshoundError("code_puppy.no_pinning")
    else:
        plugins.set_setting(names.our_setting(key), our_agent(text) if normalize_key(key) == "default_agent" else text)


set_config_value = set_value


def reset_value(key: str) -> None:
    set_value(key, None)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else to_config_text(value)


def get_truthy_bool_value(key: str, default_val: bool) -> bool:
    text = get_value(key)
    return default_val if text is None else names.is_true(text)


def get_api_key(key_name: str) -> str:
    return find_key(normalize_key(key_name).upper()) or ""


def set_api_key(key_name: str, value: str) -> None:
    save_key(normalize_key(key_name).upper(), value)


def get_yolo_mode() -> bool:
    return bool(plugins.get_setting("mode") == "yes")


def get_puppy_name() -> str:
    return get_value("puppy_name") or "Glasshound"


def get_owner_name() -> str:
    return get_value("owner_name") or "User"


def get_global_model_name() -> str | None:
    return get_value("model")


def get_agent_pinned_model(agent_name: str) -> str | None:
    agents = {normalize_key(agent.name): agent.model for agent in plugins.list_agents()}
    return agents.get(normalize_key(our_agent(agent_name)))


def get_disable_dangerous_command_guard() -> bool:
    return get_truthy_bool_value("disable_dangerous_command_guard", False)


def is_dangerous_command_allowlisted(pattern_name: str) -> bool:
    allowed = {normalize_key(name) for name in (get_value("dangerous_command_guard_allow") or "").split(",")}
    return normalize_key(pattern_name) in allowed - {""}


# Process-wide, like the modules that add to it.
_messages: dict[str, str] = {}


def add_catalog_dir(path: str | os.PathLike[str]) -> None:
    for locale in ("en", "en-US", load_settings()[0].lang):
        _messages.update(_flattened(read_config_json(Path(path, f"{locale}.json"))))


def register_plugin_catalog(resource: str | os.PathLike[str]) -> bool:
    add_catalog_dir(resource)
    return True


def t(key: str, /, **params: Any) -> str:
    """A key of Code Puppy's own catalog, which we lack, is shown as it is with its values."""
    if key not in _messages:
        return " ".join([key, *(f"{name}={value}" for name, value in params.items())])
    return re.sub(r"\{(\w+)\}", lambda field: str(params.get(field[1], field[0])), _messages[key])


def _flattened(catalog: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in catalog.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, str(value))]


class Setting(NamedTuple):
    """A plugin's description of a setting. Registering one warns, since `/set` has no menu for it."""

    key: str
    display_name: str
    description: str
    type_hint: str
    valid_values: tuple[str, ...] = ()
    effective_getter: Callable[[], object] | None = None
    sensitive: bool = False
    requires_restart: bool = False


class SettingsCategory(NamedTuple):
    name: str
    settings: tuple[Setting, ...] = ()
