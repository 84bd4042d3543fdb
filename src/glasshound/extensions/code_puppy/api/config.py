"""Settings under Code Puppy's names, where every value is text."""

from glasshound import plugins
from glasshound.core.api_keys import find_key, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import normalize_key, to_config_text
from glasshound.extensions.code_puppy.names import (
    is_credential,
    is_true,
    our_agent,
    our_setting,
    pinned_agent,
    their_agent,
)

CONFIG_DIR = DATA_DIR = CACHE_DIR = STATE_DIR = str(plugins.home_folder())
AGENTS_DIR, SKILLS_DIR = f"{CONFIG_DIR}/agents", f"{CONFIG_DIR}/skills"
EXTRA_MODELS_FILE, MCP_SERVERS_FILE = f"{CONFIG_DIR}/extra_models.json", f"{CONFIG_DIR}/mcp_servers.json"

get_current_session_name = plugins.session_id


def get_value(key: str) -> str | None:
    if is_credential(key):
        return get_api_key(key) or None
    if agent := pinned_agent(key):
        return get_agent_pinned_model(agent)
    value = get_yolo_mode() if normalize_key(key) == "yolo_mode" else plugins.get_setting(our_setting(key))
    return their_agent(str(value)) if normalize_key(key) == "default_agent" else _text(value) or None


def set_value(key: str, value: object) -> None:
    text = _text(value)
    if is_credential(key):
        set_api_key(key, text)
    elif normalize_key(key) == "yolo_mode":
        if is_true(text) != get_yolo_mode():
            raise GlasshoundError("code_puppy.yolo")
    elif pinned_agent(key):
        raise GlasshoundError("code_puppy.no_pinning")
    else:
        plugins.set_setting(our_setting(key), our_agent(text) if normalize_key(key) == "default_agent" else text)


set_config_value = set_value


def reset_value(key: str) -> None:
    set_value(key, None)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else to_config_text(value)


def get_truthy_bool_value(key: str, default_val: bool) -> bool:
    text = get_value(key)
    return default_val if text is None else is_true(text)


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
