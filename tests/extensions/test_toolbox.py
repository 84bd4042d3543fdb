"""Which tools a model is offered, and which it can load."""

import json

import pytest
from PIL import Image

from support.extending import plugin
from support.scripted import call, say, tool_names
from support.skills import skill_text

CORE = ["read_file", "grep", "list_files", "replace_in_file", "create_file", "agent_run_shell_command", "shell_job"]
FULL = [*CORE, "update_todos", "activate_skill", "find_tools"]
LEAN = ["bash", "read", "edit", "write"]


def offered(rig):
    return [tool_names(request) for request in rig.model.requests]


def test_a_loaded_tool_is_added_at_the_end_and_stays_in_later_turns(rig):
    rig.turn(call("find_tools", query="fetch_url, invoke_agent"), say("ok"))
    rig.turn(flags="-c")
    assert offered(rig) == [FULL, [*FULL, "invoke_agent", "fetch_url"], [*FULL, "invoke_agent", "fetch_url"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "name"),
    [("start a sub-agent", "invoke_agent"), ("open a web page", "fetch_url"), ("keep a fact", "remember")],
)
def test_keywords_find_a_tool(rig, query, name):
    rig.turn(call("find_tools", query=query), say("ok"))
    assert name in offered(rig)[1]


@pytest.mark.parametrize("toolset", ["full", "lean"])
def test_a_tool_that_was_not_offered_runs_and_leaves_the_prefix_alone(rig, toolset):
    rig.turn(call("calculator", expression="6*7"), say("ok"), flags=f"--set toolset={toolset}")
    assert "42" in rig.sent("tool")[0]
    assert offered(rig)[0] == offered(rig)[1]


def test_a_small_window_gets_the_lean_form_and_its_calls_run(rig):
    rig.set_window(8192)
    rig.write("AGENTS.md", "Use tabs.")
    edit = call("edit", path="a.txt", old_string="one", new_string="two")
    steps = [
        call("write", path="a.txt", content="one"),
        edit,
        call("read", path="a.txt"),
        call("bash", command="cat a.txt"),
    ]
    rig.turn(*steps, say("ok"))
    assert offered(rig)[0] == LEAN
    assert [text[:3] for text in rig.sent("tool")[2:]] == ["two", "two"]
    assert "Use tabs." in rig.sent("system")[0]
    assert "Skills" not in rig.sent("system")[0]


@pytest.mark.slow
def test_the_lean_form_keeps_what_the_user_installed(rig):
    rig.write(rig.home / "skills/shipping/SKILL.md", skill_text("shipping", "Release steps", "Sign it."))
    plugin(rig, "@tool(approval=False)\ndef bash() -> str:\n    return 'quince'")
    rig.turn(call("bash"), say("ok"), flags="--set toolset=lean")
    assert offered(rig)[0] == ["agent_run_shell_command", "read", "edit", "write", "bash", "activate_skill"]
    assert "Release steps" in rig.sent("system")[0]
    assert rig.sent("tool") == ["quince"]


@pytest.mark.slow
def test_a_smaller_model_does_not_inherit_the_full_set(rig):
    rig.turn(call("find_tools", query="fetch_url"), say("ok"))
    rig.turn(flags="-c --set toolset=lean")
    assert offered(rig)[-1] == LEAN


def test_an_agent_that_lists_tools_is_offered_just_those_whatever_the_model(rig):
    tools = ["read_file", "calculator", "delete_snippet", "list_agents"]
    own = {"name": "own", "description": "Mine", "system_prompt": "Be mine.", "tools": tools}
    rig.write(rig.home / "agents/own.json", json.dumps(own))
    flags = "-a own --set toolset=lean --set edit_format=patch"
    rig.turn(call("create_file", file_path="a.txt", content="a"), say("ok"), flags=f"{flags} --yes")
    assert offered(rig)[0] == tools
    assert not (rig.project / "a.txt").exists()


@pytest.mark.slow
def test_an_attached_table_loads_run_python(rig):
    rig.write("sales.csv", "a,b\n1,2\n")
    rig.turn(flags="--attach sales.csv")
    assert offered(rig) == [[*FULL, "run_python"]]


def test_read_file_shows_an_image(rig):
    Image.new("RGB", (8, 8)).save(rig.project / "shot.PNG")
    rig.turn(call("read_file", file_path="shot.PNG"), say("ok"))
    assert "data:image/png" in json.dumps(rig.model.requests[1])


@pytest.mark.slow
def test_a_smaller_model_that_writes_patches_does_not_inherit_it_either(rig):
    rig.turn(flags="--set edit_format=patch")
    rig.turn(flags="-c --set edit_format=patch --set toolset=lean")
    assert offered(rig)[-1] == ["bash", "read", "apply_patch"]


@pytest.mark.slow
def test_a_tool_that_an_attachment_loads_follows_those_loaded_earlier(rig):
    rig.write("sales.csv", "a,b\n1,2\n")
    rig.turn(call("find_tools", query="fetch_url"), say("ok"))
    rig.turn(flags="-c --attach sales.csv")
    assert offered(rig)[-1] == [*FULL, "fetch_url", "run_python"]
