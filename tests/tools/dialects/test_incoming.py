"""What each agent's calls become."""

from dataclasses import replace

import pytest

from glasshound.core.messages import ToolCallRequest
from glasshound.extensions.agents.coder import CODER
from glasshound.tools.dialects import table
from glasshound.tools.dialects.incoming import CallResolver
from glasshound.tools.registry import BUILT_IN_TOOLS

SHELL = "agent_run_shell_command"
PAIR = {"old_str": "x", "new_str": "y"}
EDIT = {"file_path": "a", "replacements": [PAIR]}
EDIT_ALL = {"file_path": "a", "replacements": [{**PAIR, "replace_all": True}]}
WRITE = {"file_path": "a", "content": "x", "overwrite": True}
PAGE = {"file_path": "a", "start_line": 3, "num_lines": 2}


@pytest.fixture
def resolve(tmp_path):
    def resolve(name, arguments, tools=BUILT_IN_TOOLS, agents=(), offered=()):
        by_name = {one: tool for name, tool in tools.items() for one in (name, *tool.aliases)}
        resolver = CallResolver(by_name.get, offered, tmp_path, agents.__contains__)
        return resolver.resolve(ToolCallRequest("1", name, arguments))

    return resolve


SHAPES = [
    ("Read", {"file_path": "a", "offset": 3, "limit": 2}, "read_file", PAGE),
    ("read", {"filePath": "a", "offset": 3, "limit": 2}, "read_file", PAGE),
    ("read", {"limit": 2, "offset": 3, "path": "a"}, "read_file", PAGE),
    ("read_file", {"file_path": "a", "offset": 2, "limit": 2}, "read_file", PAGE),
    ("read_file", {"file_path": "a", "start_line": 3, "end_line": 4}, "read_file", PAGE),
    ("read_file", {"path": "a", "offset": None}, "read_file", {"file_path": "a"}),
    ("READ_FILE", {"file_path": "a"}, "read_file", {"file_path": "a"}),
    ("functions.ReadFile", {"file_path": "a"}, "read_file", {"file_path": "a"}),
    ("Read", {"file_path": "a.PNG"}, "read_file", {"file_path": "a.PNG"}),
    ("view_image", {"path": "a.png"}, "read_file", {"file_path": "a.png"}),
    ("Write", {"file_path": "a", "content": "x"}, "create_file", WRITE),
    ("write", {"filePath": "a", "content": "x"}, "create_file", WRITE),
    ("write_file", {"path": "a", "content": "x"}, "create_file", WRITE),
    ("create_file", {"path": "a", "content": "[1]"}, "create_file", {"file_path": "a", "content": "[1]"}),
    ("delete_file", {"path": "a"}, "delete_file", {"file_path": "a"}),
    (
        "Edit",
        {"file_path": "a", "old_string": "x", "new_string": "y", "replace_all": True},
        "replace_in_file",
        EDIT_ALL,
    ),
    ("edit", {"filePath": "a", "oldString": "x", "newString": "y", "replaceAll": True}, "replace_in_file", EDIT_ALL),
    ("edit", {"path": "a", "old_string": "x", "new_string": "y"}, "replace_in_file", EDIT),
    ("edit", {"path": "a", "edits": '[{"oldText": "x", "newText": "y"}]'}, "replace_in_file", EDIT),
    ("MultiEdit", {"file_path": "a", "edits": [{"old_string": "x", "new_string": "y"}]}, "replace_in_file", EDIT),
    (
        "replace",
        {"file_path": "a", "instruction": "Rename", "old_string": "x", "new_string": "y", "allow_multiple": True},
        "replace_in_file",
        EDIT_ALL,
    ),
    ("replace_in_file", {"file_path": "a", **PAIR}, "replace_in_file", EDIT),
    ("replace_in_file", {"file_path": "a", "replacements": PAIR}, "replace_in_file", EDIT),
    ("replace_in_file", {**EDIT, "replace_all": True}, "replace_in_file", EDIT_ALL),
    ("edit_file", {"path": "a", "old_string": "x", "new_string": "y"}, "edit_file", EDIT),
    (
        "Edit",
        {"file_path": "a", "old_string": "", "new_string": "y"},
        "create_file",
        {"file_path": "a", "content": "y"},
    ),
    ("Bash", {"command": "ls", "description": "List", "timeout": 1500}, SHELL, {"command": "ls", "timeout": 2}),
    ("Bash", {"command": "ls", "run_in_background": True}, SHELL, {"command": "ls", "background": True}),
    ("bash", {"command": "ls", "timeout": 1800}, SHELL, {"command": "ls", "timeout": 1800}),
    ("bash", {"command": "ls", "timeout": 5000, "workdir": "w"}, SHELL, {"command": "ls", "cwd": "w", "timeout": 5}),
    (SHELL, {"command": "ls", "timeout": 5000}, SHELL, {"command": "ls", "timeout": 5000}),
    ("run_shell_command", {"command": "ls", "dir_path": "w"}, SHELL, {"command": "ls", "cwd": "w"}),
    ("shell", {"command": ["bash", "-lc", "ls | wc"], "timeout_ms": 9000}, SHELL, {"command": "ls | wc", "timeout": 9}),
    ("shell", {"command": ["echo", "a b", "$(x);"]}, SHELL, {"command": "echo 'a b' '$(x);'"}),
    ("shell_command", {"command": "ls", "workdir": "w", "login": False}, SHELL, {"command": "ls", "cwd": "w"}),
    ("exec_command", {"cmd": "ls", "tty": False, "max_output_tokens": 9}, SHELL, {"command": "ls"}),
    (
        "grep",
        {"pattern": "x", "path": "w", "include": "*.py"},
        "grep",
        {"search_string": "x", "directory": "w", "glob": "*.py"},
    ),
    ("Grep", {"pattern": "x", "type": "py", "-n": True}, "grep", {"search_string": "x", "glob": "*.{py,pyi}"}),
    ("Glob", {"pattern": "**/*.py", "path": "w"}, "list_files", {"directory": "w", "glob": "**/*.py"}),
    ("glob", {"pattern": "/w/src/*/a.py"}, "list_files", {"directory": "/w/src", "glob": "/*/a.py"}),
    ("list_files", {"glob": "/src/*.py"}, "list_files", {"glob": "/src/*.py"}),
    ("Grep", {"pattern": "x", "glob": "*.c, *.h"}, "grep", {"search_string": "x", "glob": "{*.c,*.h}"}),
    (
        "Grep",
        {"pattern": "x", "-B": 1, "-A": "3", "output_mode": "files_with_matches", "-i": True, "multiline": False},
        "grep",
        {"search_string": "x", "context": 3, "output": "files", "ignore_case": True},
    ),
    ("grep_search", {"pattern": "x"}, "grep", {"search_string": "x", "ignore_case": True}),
    (
        "grep_search",
        {"pattern": "x", "names_only": True, "case_sensitive": True, "fixed_strings": True},
        "grep",
        {"search_string": "x", "output": "files", "ignore_case": False, "literal": True},
    ),
    (
        "NotebookEdit",
        {"notebook_path": "a", "cell_id": "cell-0", "new_source": "x", "edit_mode": "insert"},
        "edit_notebook",
        {"file_path": "a", "action": "insert", "cell": "cell-0", "source": "x"},
    ),
    ("apply_patch", {"patchText": "x"}, "apply_patch", {"input": "x"}),
    ("find", {"pattern": "*.py"}, "list_files", {"glob": "*.py"}),
    ("ls", {}, "list_files", {"recursive": False}),
    ("list_directory", {"dir_path": "w"}, "list_files", {"directory": "w", "recursive": False}),
    ("WebFetch", {"url": "http://a.test", "prompt": "Sum up"}, "fetch_url", {"url": "http://a.test"}),
    ("web_fetch", {"url": "http://a.test", "prompt": "Sum up"}, "fetch_url", {"url": "http://a.test"}),
    ("web_fetch", {"prompt": "Sum up (http://a.test/b)."}, "fetch_url", {"url": "http://a.test/b"}),
    ("KillShell", {"shell_id": "1"}, "shell_job", {"job": 1, "action": "stop"}),
    ("BashOutput", {"bash_id": "1"}, "shell_job", {"job": 1}),
    ("write_stdin", {"session_id": 1, "chars": "\x03"}, "shell_job", {"job": 1, "action": "stop", "timeout": 5}),
    ("write_stdin", {"session_id": 1, "yield_time_ms": 9000}, "shell_job", {"job": 1, "action": "wait", "timeout": 9}),
    ("TaskOutput", {"task_id": "1", "timeout": 9000}, "shell_job", {"job": 1, "action": "wait", "timeout": 9}),
    (
        "TodoWrite",
        {
            "todos": [
                {"content": "a", "status": "in_progress", "activeForm": "b"},
                {"content": "c", "status": "cancelled"},
            ]
        },
        "update_todos",
        {"todos": [{"text": "a", "status": "doing"}]},
    ),
    (
        "update_plan",
        {"explanation": "Why", "plan": [{"step": "a", "status": "completed"}]},
        "update_todos",
        {"todos": [{"text": "a", "status": "done"}]},
    ),
    ("write_todos", {"todos": [{"description": "a"}]}, "update_todos", {"todos": [{"text": "a"}]}),
    ("run_shell_command", {"command": "ls", "timeout": 5000}, SHELL, {"command": "ls", "timeout": 5}),
    ("Task", {"prompt": "p", "subagent_type": "Explore"}, "invoke_agent", {"agent_name": "explorer", "prompt": "p"}),
    ("Task", {"description": "d", "prompt": "p"}, "invoke_agent", {"agent_name": "coder", "prompt": "p"}),
    ("Agent", {"prompt": "p", "subagent_type": "Plan"}, "invoke_agent", {"agent_name": "planner", "prompt": "p"}),
    (
        "Agent",
        {"prompt": "p", "subagent_type": "reviewer", "model": "m", "run_in_background": False},
        "invoke_agent_with_model",
        {"agent_name": "reviewer", "prompt": "p", "model_name": "m"},
    ),
]


@pytest.mark.parametrize(("name", "given", "ours", "arguments"), SHAPES)
def test_a_call_becomes_ours(resolve, name, given, ours, arguments):
    resolved = resolve(name, given)
    assert resolved.error is None
    assert resolved.call.name == ours
    assert resolved.call.arguments == arguments
    assert list(resolved.call.arguments) == list(arguments)


def test_a_call_in_our_form_is_left_as_it_is(resolve):
    resolved = resolve("read_file", {"num_lines": None, "file_path": "a"})
    assert list(resolved.call.arguments) == ["num_lines", "file_path"]
    assert resolved.called is None


def test_questions_keep_their_choice_of_several(resolve):
    question = {"question": "Which?", "options": [{"label": "a"}, {"label": "b"}]}
    resolved = resolve("AskUserQuestion", {"questions": [{**question, "multiSelect": True}]})
    assert resolved.call.arguments == {"questions": [{**question, "multi_select": True}]}


@pytest.mark.parametrize(
    ("name", "given", "said"),
    [
        ("Grep", {"pattern": "x", "multiline": True}, "Grep did not run: multiline=true is not supported"),
        ("Grep", {"pattern": "x", "type": "cobol"}, 'type="cobol" is not supported'),
        ("Grep", {"pattern": "x", "type": "py", "glob": "src/**"}, "type and glob set the same thing"),
        ("read", {"path": "a", "filePath": "b"}, "path and filePath set the same thing"),
        ("read_file", {"file_path": "a", "start_line": 5, "end_line": 2}, "end_line=2"),
        ("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}, "dangerouslyDisableSandbox=true"),
        ("Bash", {"command": "ls", "env": {"A": "1"}}, "unknown field `env`"),
        ("write_stdin", {"session_id": 1, "chars": "y\n"}, 'chars="y\\n"'),
        ("web_fetch", {"prompt": "http://a.test and http://b.test"}, "prompt="),
        ("Task", {"prompt": "p", "isolation": "worktree"}, 'isolation="worktree"'),
        ("replace", {"file_path": "a", **PAIR, "expected_replacements": 2}, "expected_replacements=2"),
        ("Edit", {"file_path": "a", "old_string": "x"}, "field `new_string`. Call it again"),
        ("Edit", {"file_path": "a"}, "It takes: file_path, old_string, new_string, replace_all."),
        ("edit", {"path": "a", "edits": [{"oldText": "x"}]}, "field `newText` - at `$.edits[0]`"),
        ("write", {"filePath": "a", "content": 1}, "It takes: filePath, content."),
    ],
)
def test_what_cannot_run_is_explained_in_the_models_own_words(resolve, name, given, said):
    assert said in resolve(name, given).error.worded("en")


def test_an_error_names_the_arguments_of_the_short_form_on_offer(resolve):
    error = resolve("edit", {"path": "a"}, offered=CODER.lean.short_forms.values()).error.worded("en")
    assert "field `old_string`" in error
    assert "It takes: path, old_string, new_string." in error


def test_what_only_narrows_a_result_is_reported_as_not_applied(resolve):
    assert resolve("Grep", {"pattern": "x", "head_limit": 5}).not_applied == ("head_limit",)
    assert resolve("Task", {"prompt": "p", "model": "haiku", "run_in_background": True}).not_applied == ("model",)


def test_an_edit_of_nothing_never_replaces_a_file(resolve, tmp_path):
    (tmp_path / "a").write_text("mine")
    assert resolve("Edit", {"file_path": "a", "old_string": "", "new_string": "y"}).call.name == "replace_in_file"


def test_a_dialect_gives_no_tool_that_the_agent_lacks(resolve):
    few = {name: BUILT_IN_TOOLS[name] for name in ("replace_in_file", "invoke_agent")}
    assert resolve("Bash", {"command": "ls"}, few).tool is None
    assert resolve("Edit", {"file_path": "a", "old_string": "", "new_string": "y"}, few).call.name == "replace_in_file"
    assert 'model="m" is not supported' in resolve("Task", {"prompt": "p", "model": "m"}, few).error.worded("en")
    assert resolve("WebSearch", {"query": "x"}).tool is None


def test_another_tool_under_our_name_gets_no_dialect(resolve):
    others = {"grep": replace(BUILT_IN_TOOLS["grep"], validator=dict)}
    assert resolve("grep", {"pattern": "x"}, others).call.arguments == {"pattern": "x"}
    assert resolve("grep_search", {"pattern": "x"}, others).tool is None


def test_an_agent_with_the_name_of_one_of_theirs_wins(resolve):
    resolved = resolve("Task", {"prompt": "p", "subagent_type": "Explore"}, agents=["explore"])
    assert resolved.call.arguments["agent_name"] == "Explore"


PATCH = "*** Begin Patch\n*** Update File: {0}a\n*** Move to: {0}b\n@@\n *** Add File: it's\n+$x\n*** End Patch\n"
HEREDOC = f"apply_patch <<'EOF'\n{PATCH.format('')}EOF"


@pytest.mark.parametrize(
    ("given", "folder"),
    [
        ({"command": ["apply_patch", PATCH.format("")]}, ""),
        ({"command": ["bash", "-lc", HEREDOC + "\n"], "workdir": "."}, ""),
        ({"command": HEREDOC.replace("'EOF'", "EOF"), "workdir": "/w"}, "/w/"),
        ({"command": f"cd 'a b' && {HEREDOC}", "workdir": "w"}, "w/a b/"),
    ],
)
def test_a_patch_sent_through_the_shell_is_a_patch(resolve, given, folder):
    call = resolve("shell", given).call
    assert (call.name, call.arguments) == ("apply_patch", {"input": PATCH.format(folder)})


@pytest.mark.parametrize(
    "command",
    [
        f"{HEREDOC}\ntouch c",
        f"{HEREDOC}\ntouch c\nEOF",
        f"touch c; {HEREDOC}",
        f"cd $HOME && {HEREDOC}",
        f"cd - && {HEREDOC}",
    ],
)
def test_a_patch_with_anything_else_stays_a_command(resolve, command):
    assert resolve("shell", {"command": command}).call == ToolCallRequest("1", SHELL, {"command": command})


def test_the_table_names_only_our_tools_and_their_arguments():
    folded = {"old_str", "new_str", "replace_all", "end_line", "model_name"}
    for foreign in table.FOREIGN_TOOLS:
        if foreign.ours not in ("activate_skill", "find_tools"):  # these are made for each turn
            known = {*BUILT_IN_TOOLS[foreign.ours].argument_names, *folded}
            assert {*foreign.spellings.values(), *foreign.implied} <= known, foreign.name


def test_no_value_of_any_argument_crashes(resolve):
    odd = [None, True, -1, 1e308, 10**400, "", "\0", "nan", "[", [], [[]], [{}], {"status": []}, ["a", 1], "../*"]
    for foreign in table.FOREIGN_TOOLS:
        for value in odd:
            for given in [dict.fromkeys(foreign.arguments, value), *({name: value} for name in foreign.arguments)]:
                assert resolve(foreign.name, given).call.id == "1"
