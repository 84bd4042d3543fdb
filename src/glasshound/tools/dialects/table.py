"""The one table of other agents' tools: what each is called, which of ours it is, and what its arguments mean.

A few of "our" names below are not arguments of the tool: incoming.py folds `old_str`, `new_str` and `replace_all` into
`replacements`, and `end_line` into `num_lines`.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from glasshound.core.messages import Json
from glasshound.tools.dialects import values
from glasshound.tools.dialects.values import Converted, Only, Rule, Unused, words

DROPPED, NOTED = Unused.DROPPED, Unused.NOTED
SHELL = "agent_run_shell_command"


class ForeignTool(NamedTuple):
    name: str
    ours: str
    arguments: Mapping[str, Rule]
    implied: Json = {}  # noqa: RUF012 (never changed) our arguments that its name stands for
    required: Json = {}  # noqa: RUF012 (never changed) its arguments that ours lack, as hooks are told them
    also: tuple[str, ...] = ()  # more tools of ours that its hooks and rules cover
    is_equal: bool = True  # False if ours does less, so that its hooks and rules apply but its calls do not run

    @property
    def spellings(self) -> dict[str, str]:
        """Our name for each of its arguments that we have."""
        kept = {name: rule for name, rule in self.arguments.items() if isinstance(rule, str | Converted)}
        return {name: rule if isinstance(rule, str) else rule.ours for name, rule in kept.items()}


_FILE = {"file_path": "file_path"}
_PAGE = {"offset": "start_line", "limit": "num_lines"}
_PAIR = {"old_string": "old_str", "new_string": "new_str", "replace_all": "replace_all"}
_OVERWRITE = {"overwrite": True}  # create_file still refuses a file that is unread or has changed
_ONE_LEVEL = {"recursive": False}
_STOP = {"action": "stop"}
_OFF = Only((False,))
_AROUND = Converted("context", lambda lines: int(values.number(lines)))
_MILLISECONDS = Converted("timeout", values.from_milliseconds, values.to_milliseconds)
_BLOCK = Converted("action", lambda value: "wait" if values.flag(value) else "read")
_EITHER_UNIT = Converted("timeout", values.from_either_unit)

_CLAUDE_SEARCH: dict[str, Rule] = {
    "pattern": "search_string",
    "path": "directory",
    "glob": Converted("glob", values.one_glob, lambda glob: glob),
    "type": Converted("glob", values.glob_of_type),
    "output_mode": words("output", {"content": "lines", "files_with_matches": "files"}),
    "-i": "ignore_case",
    "-C": "context",
    "-A": _AROUND,
    "-B": _AROUND,
    "-n": DROPPED,
    "-o": NOTED,
    "head_limit": NOTED,
    "offset": Only((0,)),
    "multiline": _OFF,
}
_CLAUDE_SHELL: dict[str, Rule] = {
    "command": "command",
    "timeout": _MILLISECONDS,
    "run_in_background": "background",
    "dangerouslyDisableSandbox": _OFF,
}
_CLAUDE_AGENT: dict[str, Rule] = {
    "prompt": "prompt",
    "subagent_type": "agent_name",
    "model": "model_name",
    "run_in_background": "background",
    "resume": Converted("session_id"),
    "name": DROPPED,
    "max_turns": Only(),
    "isolation": Only(),
}
_CLAUDE_CELL = {"notebook_path": "file_path", "cell_id": "cell", "new_source": "source", "edit_mode": "action"}
_CODEX_SHELL: dict[str, Rule] = {
    "workdir": "cwd",
    "timeout_ms": _MILLISECONDS,
    "login": DROPPED,
    "prefix_rule": DROPPED,
    "sandbox_permissions": Only(("use_default",)),
    "with_escalated_permissions": _OFF,
}
_CODEX_SESSION: dict[str, Rule] = {"yield_time_ms": _MILLISECONDS, "max_output_tokens": DROPPED}
_GEMINI_IGNORES: dict[str, Rule] = {"respect_git_ignore": Only((True,)), "respect_gemini_ignore": DROPPED}
_GEMINI_SEARCH: dict[str, Rule] = {
    "pattern": "search_string",
    "dir_path": "directory",
    "include_pattern": "glob",
    "fixed_strings": "literal",
    "exclude_pattern": NOTED,
    "case_sensitive": Converted("ignore_case", lambda value: not values.flag(value)),
    "names_only": Converted("output", lambda value: "files" if values.flag(value) else "lines"),
    "before": _AROUND,
    "after": _AROUND,
    "total_max_matches": NOTED,
    "max_matches_per_file": NOTED,
    "no_ignore": _OFF,
}

# By agent. A call may mix the names and arguments of several, as models do.
DIALECTS: dict[str, tuple[ForeignTool, ...]] = {
    "claude-code": (
        ForeignTool("Read", "read_file", {**_FILE, **_PAGE, "pages": NOTED}),
        ForeignTool("Read", "load_image_for_analysis", {"file_path": "image_path"}, is_equal=False),
        ForeignTool("Write", "create_file", {**_FILE, "content": "content"}, _OVERWRITE),
        ForeignTool("Edit", "replace_in_file", {**_FILE, **_PAIR}, required={"replace_all": False}),
        ForeignTool(
            "Edit",
            "delete_snippet",
            {**_FILE, "old_string": "snippet"},
            required={"new_string": "", "replace_all": False},
            is_equal=False,
        ),
        ForeignTool("MultiEdit", "replace_in_file", {**_FILE, "edits": "replacements"}),
        ForeignTool("NotebookEdit", "edit_notebook", {**_CLAUDE_CELL, "cell_type": "cell_type"}),
        ForeignTool("NotebookRead", "read_file", {"notebook_path": "file_path", "cell_id": NOTED}),
        ForeignTool("Grep", "grep", _CLAUDE_SEARCH),
        ForeignTool("Glob", "list_files", {"pattern": "glob", "path": "directory"}, required={"pattern": "**/*"}),
        ForeignTool("LS", "list_files", {"path": "directory", "ignore": NOTED}, _ONE_LEVEL),
        ForeignTool("Bash", SHELL, _CLAUDE_SHELL, also=("run_shell_command", "shell")),
        ForeignTool("BashOutput", "shell_job", {"bash_id": "job", "filter": NOTED}),
        ForeignTool(
            "TaskOutput", "shell_job", {"task_id": "job", "block": _BLOCK, "timeout": _MILLISECONDS}, {"action": "wait"}
        ),
        ForeignTool("TaskStop", "shell_job", {"task_id": "job"}, _STOP),
        ForeignTool("KillShell", "shell_job", {"shell_id": "job"}, _STOP),
        ForeignTool("KillBash", "shell_job", {"shell_id": "job"}, _STOP),
        ForeignTool(
            "WebFetch",
            "fetch_url",
            {"url": "url", "prompt": DROPPED},
            required={"prompt": ""},
            also=("browser_navigate", "browser_new_page"),
        ),
        ForeignTool("WebSearch", "search_wikipedia", {"query": "query"}, is_equal=False),
        ForeignTool(
            "Agent",
            "invoke_agent",
            _CLAUDE_AGENT,
            {"agent_name": "general-purpose"},
            required={"description": ""},
            also=("invoke_agent_with_model",),
        ),
        ForeignTool("Task", "invoke_agent", _CLAUDE_AGENT, {"agent_name": "general-purpose"}),
        ForeignTool("AskUserQuestion", "ask_user_question", {"questions": "questions", "metadata": DROPPED}),
        ForeignTool("TodoWrite", "update_todos", {"todos": "todos"}),
        ForeignTool(
            "Skill", "activate_skill", {"skill": "skill_name", "command": Converted("skill_name"), "args": "arguments"}
        ),
        ForeignTool(
            "ToolSearch", "find_tools", {"query": "query", "max_results": DROPPED}, also=("list_or_search_skills",)
        ),
    ),
    "pi": (
        ForeignTool("read", "read_file", {"path": "file_path", **_PAGE}),
        ForeignTool("write", "create_file", {"path": "file_path", "content": "content"}, _OVERWRITE),
        ForeignTool(
            "edit",
            "replace_in_file",
            {"path": "file_path", "edits": "replacements", "oldText": "old_str", "newText": "new_str"},
        ),
        ForeignTool("bash", SHELL, {"command": "command", "timeout": _EITHER_UNIT}),
        ForeignTool(
            "grep",
            "grep",
            {"pattern": "search_string", "path": "directory", "ignoreCase": "ignore_case", "limit": NOTED},
        ),
        ForeignTool("find", "list_files", {"pattern": "glob", "path": "directory", "limit": NOTED}),
        ForeignTool("ls", "list_files", {"path": "directory", "limit": NOTED}, _ONE_LEVEL),
    ),
    "opencode": (
        ForeignTool("read", "read_file", {"filePath": "file_path", **_PAGE}),
        ForeignTool("write", "create_file", {"filePath": "file_path", "content": "content"}, _OVERWRITE),
        ForeignTool(
            "edit",
            "replace_in_file",
            {"filePath": "file_path", "oldString": "old_str", "newString": "new_str", "replaceAll": "replace_all"},
        ),
        ForeignTool("apply_patch", "apply_patch", {"patchText": "input"}),
        ForeignTool("patch", "apply_patch", {"patchText": "input"}),
        ForeignTool("bash", SHELL, {"command": "command", "timeout": _EITHER_UNIT, "workdir": "cwd"}),
        ForeignTool("grep", "grep", {"pattern": "search_string", "path": "directory", "include": "glob"}),
        ForeignTool("glob", "list_files", {"pattern": "glob", "path": "directory"}),
        ForeignTool("list", "list_files", {"path": "directory", "ignore": NOTED}),
        ForeignTool("webfetch", "fetch_url", {"url": "url", "format": Only(("markdown", "text")), "timeout": DROPPED}),
        ForeignTool(
            "task",
            "invoke_agent",
            {"prompt": "prompt", "subagent_type": "agent_name", "task_id": "session_id", "command": DROPPED},
        ),
        ForeignTool("question", "ask_user_question", {"questions": "questions"}),
        ForeignTool("todowrite", "update_todos", {"todos": "todos"}),
        ForeignTool("skill", "activate_skill", {"name": "skill_name"}),
    ),
    "codex": (
        ForeignTool("shell", SHELL, {"command": "command", **_CODEX_SHELL}),
        ForeignTool("shell_command", SHELL, {"command": "command", **_CODEX_SHELL}),
        ForeignTool(
            "exec_command",
            SHELL,
            {"cmd": "command", **_CODEX_SHELL, **_CODEX_SESSION, "tty": _OFF, "shell": Only(("bash", "/bin/bash"))},
        ),
        ForeignTool(
            "write_stdin",
            "shell_job",
            {"session_id": "job", "chars": Converted("action", values.job_action), **_CODEX_SESSION},
            {"action": "wait", "timeout": 5},
        ),
        ForeignTool("apply_patch", "apply_patch", {"input": "input", "patch": "input"}),
        ForeignTool("update_plan", "update_todos", {"plan": "todos"}),
        ForeignTool("view_image", "read_file", {"path": "file_path", "detail": DROPPED}),
        ForeignTool("request_user_input", "ask_user_question", {"questions": "questions"}),
    ),
    "gemini-cli": (
        ForeignTool("read_file", "read_file", {**_FILE, "end_line": "end_line", "absolute_path": "file_path"}),
        ForeignTool("write_file", "create_file", {**_FILE, "content": "content"}, _OVERWRITE),
        ForeignTool(
            "replace",
            "replace_in_file",
            {**_FILE, **_PAIR, "allow_multiple": "replace_all", "expected_replacements": Only((1,))},
        ),
        ForeignTool(
            "run_shell_command",
            SHELL,
            {"command": "command", "dir_path": "cwd", "directory": "cwd", "is_background": "background"},
        ),
        ForeignTool("grep_search", "grep", _GEMINI_SEARCH, {"ignore_case": True}),
        ForeignTool("search_file_content", "grep", _GEMINI_SEARCH, {"ignore_case": True}),
        ForeignTool(
            "glob",
            "list_files",
            {"pattern": "glob", "dir_path": "directory", "case_sensitive": NOTED, **_GEMINI_IGNORES},
        ),
        ForeignTool(
            "list_directory",
            "list_files",
            {"dir_path": "directory", "ignore": NOTED, "file_filtering_options": NOTED},
            _ONE_LEVEL,
        ),
        ForeignTool("web_fetch", "fetch_url", {"prompt": Converted("url", values.only_url)}),
        ForeignTool("write_todos", "update_todos", {"todos": "todos"}),
        ForeignTool("ask_user", "ask_user_question", {"questions": "questions"}),
        ForeignTool("activate_skill", "activate_skill", {"name": "skill_name"}),
    ),
    "qwen-code": (
        ForeignTool(
            "read_file",
            "read_file",
            {**_FILE, "offset": Converted("start_line", lambda row: int(values.number(row)) + 1), "limit": "num_lines"},
        ),
        ForeignTool("edit", "replace_in_file", {**_FILE, **_PAIR}),
        ForeignTool("run_shell_command", SHELL, {"command": "command", "timeout": _EITHER_UNIT}),
        ForeignTool("web_fetch", "fetch_url", {"url": "url", "prompt": DROPPED}),
        ForeignTool("todo_write", "update_todos", {"todos": "todos"}),
    ),
}
FOREIGN_TOOLS = [tool for tools in DIALECTS.values() for tool in tools]

# For any tool that has no argument of that name.
DESCRIPTIONS = ("description", "instruction", "explanation", "justification")
# A tool of ours on the left also takes the arguments of those on the right.
COMBINED = {"edit_file": ("replace_in_file", "create_file"), "invoke_agent_with_model": ("invoke_agent",)}

# The objects in a list, by our name for the list.
ITEMS: dict[str, Mapping[str, Rule]] = {
    "replacements": {
        **_PAIR,
        "oldText": "old_str",
        "newText": "new_str",
        "old_text": "old_str",
        "new_text": "new_str",
        "oldString": "old_str",
        "newString": "new_str",
        "replaceAll": "replace_all",
    },
    "todos": {
        **dict.fromkeys(("content", "step", "description"), "text"),
        **dict.fromkeys(("activeForm", "id", "priority"), DROPPED),
        "status": words("status", {"in_progress": "doing", "completed": "done", "blocked": "pending"}),
    },
    "questions": {"multiSelect": "multi_select", "multiple": "multi_select"},
}

# Their built-in sub-agents. An agent that really has one of these names wins.
AGENT_TYPES = {"general-purpose": "coder", "general": "coder", "explore": "explorer", "plan": "planner"}
MODEL_SIZES = ("inherit", "haiku", "sonnet", "opus", "fable")  # Claude Code's words for a sub-agent's model
FORMER_NAMES = {"Task": "Agent", "MultiEdit": "Edit", "LS": "Glob"}  # in Claude Code's hooks and rules


def foreign_names(ours: Collection[str]) -> set[str]:
    """Return other agents' names for these tools, without the plain words, which a reply may use for anything."""
    names = {foreign.name for foreign in FOREIGN_TOOLS if foreign.is_equal and foreign.ours in ours}
    return {name for name in names if not (name.isalpha() and name.islower())}
