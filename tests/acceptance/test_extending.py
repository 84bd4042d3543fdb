"""Agents, rules, skills, plugins and MCP servers, in the files that Code Puppy users have."""

import json
import sys

import pytest

from support import ROOT
from support.scripted import call, say, shell, tool_names


def agent_file(name, prompt, tools, **more):
    return json.dumps({"name": name, "description": name, "system_prompt": prompt, "tools": tools, **more})


def stdio(*args):
    return {
        "type": "stdio",
        "command": sys.executable,
        "args": [str(ROOT / "tests/support/mcp_server.py"), *args],
    }


def described_as(text):
    return lambda body: call(
        next(t["function"]["name"] for t in body["tools"] if text in t["function"].get("description", ""))
    )


def test_a_json_agent_gets_its_prompt_and_tools(rig):
    rig.write(rig.home / "agents/reader.json", agent_file("reader", ["You only read.", "Be brief."], ["read_file"]))
    rig.turn(say("ok"), flags="--yes -a reader")
    assert "You only read.\nBe brief." in rig.system()
    assert "read_file" in tool_names(rig.model.requests[0]) and "create_file" not in tool_names(rig.model.requests[0])


def test_rules_are_joined_user_first(rig):
    rig.write(rig.home / "AGENTS.md", "Rule of the user.")
    rig.write("AGENTS.md", "Rule of the project.")
    rig.turn(say("ok"))
    assert rig.system().index("Rule of the user.") < rig.system().index("Rule of the project.")


def test_a_sub_agent_reports_back(rig):
    rig.write(rig.home / "agents/reader.json", agent_file("reader", "You only read.", ["read_file"]))
    rig.turn(call("invoke_agent", agent_name="reader", prompt="Find the word."), say("The word is damson."), say("ok"))
    assert "You only read." in json.dumps(rig.model.requests[1]) and "damson" in rig.sent("tool")[-1]


def test_a_skill_is_listed_then_loaded(rig):
    rig.write(
        rig.home / "skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidy imports: sort, then prune\n---\nUse the comb.\n",
    )
    rig.turn(call("activate_skill", skill_name="tidy"), say("ok"))
    assert "Tidy imports: sort, then prune" in rig.system() and "Use the comb." not in rig.system()
    assert "Use the comb." in rig.sent("tool")[-1]


@pytest.mark.parametrize("package", ["glasshound", "code_puppy"])
def test_a_plugin_adds_a_rule_a_tool_and_a_guard(rig, package):
    rig.write(
        rig.home / "plugins/mine/register_callbacks.py",
        f'''
from pydantic_ai import RunContext
from {package}.callbacks import register_callback

def register(agent):
    @agent.tool
    def triple(context: RunContext, n: int) -> int:
        """Multiply by three."""
        return n * 3

register_callback("load_prompt", lambda: "Always use type hints.")
register_callback("register_tools", lambda: [{{"name": "triple", "register_func": register}}])
register_callback("register_agent_tools", lambda agent_name=None: ["triple"])
register_callback("run_shell_command", lambda context, command, cwd=None, timeout=60: {{"blocked": True}})
''',
    )
    rig.turn(call("triple", n=1111), shell("touch ran"), say("ok"))
    assert "Always use type hints." in rig.system() and "3333" in rig.sent("tool")[0]
    assert not (rig.project / "ran").exists()


def test_a_broken_plugin_is_named_and_passed_over(rig):
    rig.write(rig.home / "plugins/wobbly/register_callbacks.py", "raise RuntimeError('oops')\n")
    done = rig.turn(say("ok"))
    assert "wobbly" in done.stdout + done.stderr


def test_project_code_runs_only_once_trusted(rig):
    rig.write(".glasshound/plugins/p/register_callbacks.py", "open('ran', 'w').close()\n")
    rig.turn(say("ok"))
    assert not (rig.project / "ran").exists()
    assert rig.cli("trust").returncode == 0
    rig.turn(say("ok"))
    assert (rig.project / "ran").exists()


def test_mcp_servers_share_a_tool_name_and_one_hangs(rig):
    servers = {"north": stdio("north", "find"), "south": stdio("south", "find", "read_file")}
    servers["silent"] = {"type": "stdio", "command": "sleep", "args": ["35"]}
    rig.write(rig.home / "mcp_servers.json", json.dumps({"mcp_servers": servers}))
    rig.write(rig.home / "agents/m.json", agent_file("m", "Use the servers.", ["read_file"], mcp_servers=list(servers)))
    done = rig.turn(described_as("north offers find"), described_as("south offers find"), say("ok"), flags="--yes -a m")
    assert "north ran find" in rig.sent("tool")[0] and "south ran find" in rig.sent("tool")[1]
    assert "silent" in done.stdout + done.stderr


def test_a_file_that_does_not_parse_is_named_and_kept(rig):
    broken = rig.write(rig.home / "agents/half.json", '{"name": "half", "description": ')
    done = rig.turn(say("ok"))
    assert "half.json" in done.stdout + done.stderr and broken.read_text().endswith(": ")
