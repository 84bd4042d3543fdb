"""The points at which a plugin can step in. This table drives the docs, and a test that each phase fires."""

from typing import NamedTuple


class Phase(NamedTuple):
    arguments: str  # positional, and by keyword after `*`
    returns: type | tuple[type, ...] | None = None  # None for an observer, whose return value is ignored


_MANY = (list, tuple)

PHASES: dict[str, Phase] = {
    # Start-up and shutdown
    "register_cli_args": Phase("parser"),
    "handle_cli_args": Phase("args", dict),
    "version_check": Phase("version"),
    "startup": Phase(""),
    "session_end": Phase(""),
    "shutdown": Phase(""),
    # Agents, tools and skills
    "register_agents": Phase("", _MANY),
    "agent_reload": Phase("agent_id, agent_name"),
    "invoke_agent": Phase("agent_name, prompt, session_id"),
    "register_tools": Phase("", _MANY),
    "register_agent_tools": Phase("agent_name", _MANY),
    "register_skills": Phase("", _MANY),
    # Models
    "load_model_config": Phase("", dict),
    "load_models_config": Phase("", dict),
    "load_model_descriptions": Phase("", dict),
    "register_model_type": Phase("", _MANY),
    "register_model_providers": Phase("", dict),
    "model_select": Phase("*, agent_name, current_model, prompt, messages, session_id", str),
    # Prompts
    "user_prompt_submit": Phase("prompt, session_id", (str, dict)),
    "load_prompt": Phase("", str),
    "prepare_model_prompt": Phase("model_name, system_prompt, user_prompt, prepend_system_to_user", dict),
    "get_model_system_prompt": Phase("model_name, system_prompt, user_prompt", dict),
    # Runs
    "agent_run_start": Phase("agent_name, model_name, session_id"),
    "agent_run_result": Phase("result, agent_name, model_name", dict),
    "agent_exception": Phase("exc, *, agent, agent_name, model_name", dict),
    "agent_run_cancel": Phase("group_id"),
    "agent_run_end": Phase("agent_name, model_name, session_id, success, error, response_text, metadata"),
    "interactive_turn_end": Phase("agent, prompt, result, *, success, error", dict),
    "interactive_turn_cancel": Phase("prompt, *, reason"),
    # Steps, streaming and compaction
    "message_history_processor_start": Phase("agent_name, session_id, history, incoming"),
    "pre_compact": Phase("agent_name, strategy, message_count, token_count"),
    "message_history_processor_end": Phase("agent_name, session_id, history, added, filtered"),
    "transform_model_messages": Phase("agent_name, messages"),
    "stream_event": Phase("event_type, event_data, session_id"),
    "thinking_display_filter": Phase("text, *, stream_id, part_index, final", str),
    # Calls
    "pre_tool_call": Phase("tool_name, tool_args, context", dict),
    "run_shell_command": Phase("context, command, cwd, timeout", dict),
    "file_permission": Phase("context, file_path, operation, preview, message_group, operation_data", bool),
    "create_file": Phase("context, result, payload", (dict, str)),
    "replace_in_file": Phase("context, result, payload", (dict, str)),
    "delete_snippet": Phase("context, result, payload", (dict, str)),
    "edit_file": Phase("context, result, payload", (dict, str)),
    "delete_file": Phase("context, result, file_path", (dict, str)),
    "run_shell_command_output": Phase("result"),
    "post_tool_call": Phase("tool_name, tool_args, result, duration_ms, context", dict),
    # Commands and the terminal
    "custom_command": Phase("command, name", object),
    "custom_command_help": Phase("", _MANY),
    "session_browser_open": Phase("base_dir, entries"),
    "usage_status": Phase("", str),
    # MCP
    "pre_mcp_autostart": Phase("agent_name, server_names"),
    "register_mcp_catalog_servers": Phase("", _MANY),
    # The journal
    "on_message": Phase("message_id, message"),
    "notification": Phase("message, level, context"),
    "awaiting_user_input": Phase("waiting"),
    "error_logged": Phase("error, *, context, include_traceback"),
    "post_autosave": Phase("metadata"),
}

# Code Puppy has these too. They belong to parts that Glasshound does not have, so registering one only warns.
IDLE_PHASES = (
    *("wrap_pydantic_agent", "agent_run_context", "should_skip_fallback_render", "feature_capability"),
    *("termflow_style", "termflow_highlighter", "prompt_toolkit_style", "prompt_text_color", "git_branch_provider"),
    *("register_settings", "register_kennel_memory", "register_completion_provider", "register_browser_types"),
    *("provider_credential_flow", "check_claude_oauth_token_expiry", "refresh_claude_oauth_token"),
    *("load_claude_oauth_models", "claude_oauth_authenticate"),
)
