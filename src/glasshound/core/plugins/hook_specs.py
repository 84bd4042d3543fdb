"""Every hook that a plugin can register for. Tests check that each is documented and that each fires."""

from typing import NamedTuple


class HookSpec(NamedTuple):
    arguments: str  # positional, and by keyword after `*`
    returns: type | tuple[type, ...] | None = None  # None for an observer, whose return value is ignored


_MANY = (list, tuple)

HOOK_SPECS: dict[str, HookSpec] = {
    # Start-up and shutdown
    "register_cli_args": HookSpec("parser"),
    "handle_cli_args": HookSpec("args", dict),
    "version_check": HookSpec("version"),
    "startup": HookSpec(""),
    "session_end": HookSpec(""),
    "shutdown": HookSpec(""),
    # Agents, tools and skills
    "register_agents": HookSpec("", _MANY),
    "agent_reload": HookSpec("agent_id, agent_name"),
    "invoke_agent": HookSpec("agent_name, prompt, session_id"),
    "register_tools": HookSpec("", _MANY),
    "register_agent_tools": HookSpec("agent_name", _MANY),
    "register_skills": HookSpec("", _MANY),
    # Models
    "load_model_config": HookSpec("", dict),
    "load_models_config": HookSpec("", dict),
    "load_model_descriptions": HookSpec("", dict),
    "register_model_type": HookSpec("", _MANY),
    "register_model_providers": HookSpec("", dict),
    "model_select": HookSpec("*, agent_name, current_model, prompt, messages, session_id", str),
    # Prompts
    "user_prompt_submit": HookSpec("prompt, session_id", (str, dict)),
    "load_prompt": HookSpec("", str),
    "prepare_model_prompt": HookSpec("model_name, system_prompt, user_prompt, prepend_system_to_user", dict),
    "get_model_system_prompt": HookSpec("model_name, system_prompt, user_prompt", dict),
    # Runs
    "agent_run_start": HookSpec("agent_name, model_name, session_id"),
    "agent_run_result": HookSpec("result, agent_name, model_name", dict),
    "agent_exception": HookSpec("exc, *, agent, agent_name, model_name", dict),
    "agent_run_cancel": HookSpec("group_id"),
    "agent_run_end": HookSpec("agent_name, model_name, session_id, success, error, response_text, metadata"),
    "interactive_turn_end": HookSpec("agent, prompt, result, *, success, error", dict),
    "interactive_turn_cancel": HookSpec("prompt, *, reason"),
    # Steps, streaming and compaction
    "message_history_processor_start": HookSpec("agent_name, session_id, history, incoming"),
    "pre_compact": HookSpec("agent_name, strategy, message_count, token_count"),
    "message_history_processor_end": HookSpec("agent_name, session_id, history, added, filtered"),
    "transform_model_messages": HookSpec("agent_name, messages"),
    "stream_event": HookSpec("event_type, event_data, session_id"),
    "thinking_display_filter": HookSpec("text, *, stream_id, part_index, final", str),
    # Calls
    "pre_tool_call": HookSpec("tool_name, tool_args, context", dict),
    "run_shell_command": HookSpec("context, command, cwd, timeout", dict),
    "file_permission": HookSpec("context, file_path, operation, preview, message_group, operation_data", bool),
    "create_file": HookSpec("context, result, payload", (dict, str)),
    "replace_in_file": HookSpec("context, result, payload", (dict, str)),
    "delete_snippet": HookSpec("context, result, payload", (dict, str)),
    "edit_file": HookSpec("context, result, payload", (dict, str)),
    "delete_file": HookSpec("context, result, file_path", (dict, str)),
    "run_shell_command_output": HookSpec("result"),
    "post_tool_call": HookSpec("tool_name, tool_args, result, duration_ms, context", dict),
    "files_edited": HookSpec("before, context", dict),
    # Commands and the terminal
    "custom_command": HookSpec("command, name", object),
    "custom_command_help": HookSpec("", _MANY),
    "session_browser_open": HookSpec("base_dir, entries"),
    "usage_status": HookSpec("", str),
    # MCP
    "pre_mcp_autostart": HookSpec("agent_name, server_names"),
    "register_mcp_catalog_servers": HookSpec("", _MANY),
    # The journal
    "on_message": HookSpec("message_id, message"),
    "notification": HookSpec("message, level, context"),
    "awaiting_user_input": HookSpec("waiting"),
    "error_logged": HookSpec("error, *, context, include_traceback"),
    "post_autosave": HookSpec("metadata"),
}

# Code Puppy has these too. They belong to parts that Glasshound does not have, so registering one only warns.
UNSUPPORTED_HOOKS = (
    *("wrap_pydantic_agent", "agent_run_context", "should_skip_fallback_render", "feature_capability"),
    *("termflow_style", "termflow_highlighter", "prompt_toolkit_style", "prompt_text_color", "git_branch_provider"),
    *("register_settings", "register_kennel_memory", "register_completion_provider", "register_browser_types"),
    *("provider_credential_flow", "check_claude_oauth_token_expiry", "refresh_claude_oauth_token"),
    *("load_claude_oauth_models", "claude_oauth_authenticate"),
)
