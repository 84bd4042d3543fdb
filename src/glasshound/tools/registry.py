"""The built-in tools. To add one, write it with `@tool` (see base.py) and list it in `BUILT_IN_TOOLS`.

A model is offered the tools that its agent names, in the agent's order: see extensions/agents/built_in.py.
Skills, plugins and MCP servers add tools of their own, in extensions/.
"""

from collections.abc import Iterable

from glasshound.tools import calculator, clock, run_python, session_tools
from glasshound.tools.base import Tool
from glasshound.tools.constructor import tools as constructor
from glasshound.tools.files import edit, read, search
from glasshound.tools.shell import tools as shell
from glasshound.tools.web import tools as web

BUILT_IN_TOOLS: dict[str, Tool] = {
    tool.name: tool
    for tool in (
        search.list_files,
        read.read_file,
        search.grep,
        edit.create_file,
        edit.replace_in_file,
        edit.apply_patch,
        edit.edit_notebook,
        edit.delete_snippet,
        edit.delete_file,
        shell.agent_run_shell_command,
        shell.shell_job,
        run_python.run_python,
        clock.get_current_time,
        calculator.calculator,
        edit.edit_file,
        session_tools.ask_user_question,
        session_tools.update_todos,
        session_tools.agent_share_your_reasoning,
        session_tools.load_image_for_analysis,
        session_tools.list_available_models,
        session_tools.list_agents,
        session_tools.list_tools,
        session_tools.invoke_agent,
        session_tools.invoke_agent_with_model,
        web.fetch_url,
        web.search_wikipedia,
        web.read_wikipedia,
        constructor.universal_constructor,
    )
}

_EDITS = ("create_file", "replace_in_file", "delete_snippet")
_SHELL = ("agent_run_shell_command", "shell_job")
# In an agent's list of tools, each of these names stands for a group.
TOOL_GROUPS = {
    "edit_file": _EDITS,
    "edit_tools": ("replace_in_file", "create_file"),  # unless the model's profile asks for apply_patch
    "edit": ("replace_in_file",),
    "shell_only": ("agent_run_shell_command",),  # shell_job is then loaded when a job starts
    **dict.fromkeys(("agent_run_shell_command", "shell", "run_shell_command"), _SHELL),
}


def other_edit_forms(tools: Iterable[Tool]) -> list[Tool]:
    """Return the edit tools that can do nothing more than these can, so that a call in either form may run."""
    names = {tool.name for tool in tools if tool.source == "built-in"}
    forms: set[str] = set()
    if "apply_patch" in names or names >= {"create_file", "replace_in_file", "delete_file"}:
        forms = {"apply_patch", "delete_file", "edit_file", "edit_notebook", *_EDITS}
    elif names >= {"create_file", "replace_in_file"}:
        forms = {"edit_file", "edit_notebook", *_EDITS}
    return [tool for name, tool in BUILT_IN_TOOLS.items() if name in forms - names]


def browser_tools() -> dict[str, Tool]:
    """Import the `browser_*` tools, which most sessions never need."""
    from glasshound.tools.browser.tools import TOOLS

    return TOOLS
