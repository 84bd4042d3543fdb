"""Lets a plugin or an agent that imports `code_puppy` run unchanged."""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from glasshound.core.i18n import translate

_ROOT = "code_puppy"
_EMITTERS = "emit_info emit_success emit_warning emit_error emit_system_message"
_AGENTS = """get_current_agent get_current_agent_name set_current_agent load_agent get_available_agents
    get_agent_descriptions clone_agent"""
_CONFIG = """CONFIG_DIR DATA_DIR CACHE_DIR STATE_DIR AGENTS_DIR SKILLS_DIR EXTRA_MODELS_FILE MCP_SERVERS_FILE
    get_value set_value set_config_value reset_value get_truthy_bool_value get_api_key set_api_key get_yolo_mode
    get_puppy_name get_owner_name get_global_model_name get_agent_pinned_model get_current_session_name
    get_disable_dangerous_command_guard is_dangerous_command_allowlisted"""
# The names in each `code_puppy` module.
MODULES = {
    ".callbacks": "register_callback unregister_callback get_callbacks get_callback_owner CustomCommandResult",
    ".messaging": _EMITTERS,
    ".messaging.message_queue": _EMITTERS,
    ".messaging.bus": "emit_info emit_success emit_warning emit_error emit_debug",
    ".config": _CONFIG,
    ".agents": _AGENTS,
    ".agents.agent_manager": _AGENTS,
    ".agents.base_agent": "BaseAgent",
    ".i18n": "t add_catalog_dir register_plugin_catalog",
    ".tools": "TOOL_REGISTRY get_available_tool_names",
    ".model_factory": "ModelFactory",
    ".tools.command_runner": "set_awaiting_user_input",
    ".command_line.set_menu_schema": "Setting SettingsCategory",
}


def install() -> None:
    """Put our finder first, so that a plugin's import never starts an installed Code Puppy."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        for name in [name for name in sys.modules if name.partition(".")[0] == _ROOT]:
            del sys.modules[name]
        sys.meta_path.insert(0, _Finder())


def provides(name: str) -> bool:
    module, _, last = name.removeprefix(_ROOT).rpartition(".")
    return _is_module(name) or last in MODULES.get(module, "").split()


def members_of(module: str) -> dict[str, object]:
    if module.startswith(".messaging"):  # separate, because it imports Rich
        from glasshound.extensions.code_puppy import messaging

        return {name: getattr(messaging, name) for name in MODULES[module].split()}
    from glasshound.extensions.code_puppy import api, catalogs

    source = catalogs if module == ".tools" else api
    return {name: getattr(source, name) for name in MODULES.get(module, "").split()}


def _is_module(name: str) -> bool:
    return any(f"{_ROOT}{known}.".startswith(f"{name}.") for known in MODULES)


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _ROOT:
            return None
        if not _is_module(name):
            raise ImportError(translate("code_puppy.not_here", name=name), name=name)
        # Each is a package, so that importing an unknown name from it comes here too.
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> object:
            raise AttributeError(translate("code_puppy.not_here", name=f"{module.__name__}.{name}"))

        vars(module).update(members_of(module.__name__.removeprefix(_ROOT)), __getattr__=missing)
