"""Code Puppy's names for agents and settings that Glasshound also has."""

from glasshound.core.secrets import is_secret_name
from glasshound.core.settings import AGENT_MODEL_PREFIX, SETTING_TYPES, normalize_key

_AGENTS = {"code-puppy": "coder", "planning-agent": "planner", "web-retriever": "browser", "qa-kitten": "browser"}
_AGENTS |= {"helios": "toolsmith"}
_THEIR_AGENTS = {ours: theirs for theirs, ours in _AGENTS.items()}
SETTINGS = {
    "message_limit": "max_steps",
    **{key: key for key in ("model", "default_agent", "temperature", "subagent_recursion_limit", "disable_mcp")},
    **{key: key for key in ("compaction_strategy", "compaction_threshold", "protected_token_count")},
    **{key: key for key in ("summarization_model", "disabled_plugins", "frontmatter_in_system_prompt")},
    **{key: key for key in ("skills_enabled", "skill_directories", "disabled_skills", "enable_universal_constructor")},
}


def our_agent(name: str) -> str:
    return _AGENTS.get(name.strip().lower(), name)


def their_agent(name: str) -> str:
    return _THEIR_AGENTS.get(name, name)


def pinned_agent(key: str) -> str | None:
    key = normalize_key(key)
    agent = key.removeprefix(AGENT_MODEL_PREFIX)
    return None if agent == key else our_agent(agent.replace("_", "-"))


def our_setting(key: str) -> str:
    """A plugin's own `mode` or `device` is prefixed, to keep it apart from our setting of that name."""
    key = normalize_key(key)
    return SETTINGS.get(key) or (f"code_puppy_{key}" if key in SETTING_TYPES else key)


def is_credential(key: str) -> bool:
    """The last word must look secret too, since `show_token_usage` is a setting."""
    return is_secret_name(key) and is_secret_name(normalize_key(key).rpartition("_")[2])


def is_true(text: str) -> bool:
    return text.strip().lower() in ("1", "true", "yes", "on")
