import json
import re
import sys

import pytest

from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.agents.loader import from_json
from support import ROOT
from support.extending import add_model, agent, of_type, plugin
from support.scripted import call, say, shell, tool_names


@pytest.mark.slow
@pytest.mark.parametrize("page", ["agents.md", "agents.zh-TW.md"])
def test_the_examples_in_the_docs_work(rig, page):
    text = (ROOT / "docs" / page).read_text()
    for kind, suffix in (("json", "json"), ("python", "py")):
        rig.write(rig.home / f"agents/example.{suffix}", re.search(rf"```{kind}\n(.*?)```", text, re.DOTALL)[1])
    assert rig.turn(flags="-a tester").stderr == "" and rig.system().startswith("You write tests.\n")
    assert rig.model.requests[-1]["temperature"] == 0.2 and "replace_in_file" in tool_names(rig.model.requests[-1])
    assert rig.turn(flags="-a guide").stderr == "" and tool_names(rig.model.requests[-1]) == [
        "list_files",
        "read_file",
        "grep",
    ]


def test_precedence_is_plugin_built_in_project_user_and_shadowing_is_reported(rig):
    own = rig.project / ".glasshound"
    agent(rig, "planner", "Of the user.")
    agent(rig, "reviewer", "Of the project.", root=own)
    file = agent(rig, "reviewer", "Of the plugin.", root=rig.home / "elsewhere")
    plugin(rig, f'register_callback("register_agents", lambda: [{{"name": "reviewer", "json_path": "{file}"}}])')
    rig.cli("trust")
    warnings = rig.turn(flags="-a reviewer").stderr
    assert rig.system().startswith("Of the plugin.") and warnings.count("is not used") == 3
    rig.turn(flags="-a planner")
    assert rig.system().startswith("You plan")


def test_a_file_as_people_save_it_works(rig):
    text = '\ufeff{\r\n // mine\r\n "Name": " Poet ", "description": "", "system_prompt": "Rhyme.",\r\n'
    text += '"tools": [" shell", "fly",],}'
    rig.write(rig.home / "agents/poet.JSON", text)
    assert "the tool fly" in rig.turn(flags="-a POET").stderr
    assert tool_names(rig.model.requests[0]) == ["agent_run_shell_command", "shell_job"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad.json", '{"name": "bad", "description": "", "tools": []}', "system_prompt"),
        ("bad.json", '{"name": "../bad", "description": "", "system_prompt": "", "tools": []}', "$.name"),
        (
            "bad.json",
            '{"name": "bad", "description": "", "system_prompt": "", "tools": [], "read_onyl": true}',
            "read_only",
        ),
        ("bad.json", "[]", "one JSON object"),
        ("bad.py", "from glasshound.plugins import BaseAgent\nclass Bad(BaseAgent): name = 'bad'", "get_system_prompt"),
        ("bad.py", "import nothing_here", "nothing_here"),
    ],
)
def test_a_broken_agent_is_named_with_its_cause_and_the_rest_work(rig, name, content, cause):
    rig.write(rig.home / "agents" / name, content)
    agent(rig, "good")
    for done in (rig.turn(flags="-a good"), rig.cli("-p", "Hi", "-m", "scripted", "-a", "bad")):
        assert done.stderr.count(f"agents/{name}") == 1 and cause in done.stderr


@pytest.mark.slow
def test_the_pin_outranks_the_agents_model_and_switching_keeps_the_history(rig):
    for name in ("own", "pinned"):
        add_model(rig, name)
    agent(rig, "my-poet", model="own")
    rig.turn(prompt="First.")
    rig.cli("-p", "Second.", "-c", "-a", "my-poet")
    assert rig.sent("user") == ["First.", "Second."]
    rig.write(rig.home / "glasshound.cfg", "agent_model_my-poet = pinned")
    rig.cli("-p", "Hi", "-a", "my-poet")
    assert [body["model"] for body in rig.model.requests] == ["scripted", "own", "pinned"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["explorer", "planner", "reviewer"])
def test_a_read_only_agent_stays_so_whatever_a_plugin_gives_it(rig, name):
    plugin(rig, 'register_callback("register_agent_tools", lambda: ["shell"])')
    assert of_type(rig.events(shell("touch a"), flags=f"--yes -a {name}"), "tool_result")[0]["outcome"] == "refused"


@pytest.mark.slow
def test_model_settings_are_the_agents_own_and_give_way_to_flags(rig):
    agent(
        rig,
        "boss",
        tools=["invoke_agent"],
        model_settings={"temperature": 0.1, "top_p": 0.2, "reasoning_effort": "xhigh"},
    )
    rig.turn(call("invoke_agent", agent_name="code-puppy", prompt="Help."), flags="-a boss --top-p 0.9")
    boss, helper = (
        [body.get(key) for key in ("temperature", "top_p", "reasoning_effort")] for body in rig.model.requests[:2]
    )
    assert (boss, helper) == ([0.1, 0.9, "high"], [None, 0.9, None])


@pytest.mark.slow
def test_the_agent_creator_makes_an_agent_that_loads(rig):
    fields = {"name": "poet", "description": "Rhymes", "system_prompt": ["Rhyme."], "tools": ["read_file"]}
    create = call("create_file", file_path=str(rig.home / "agents/poet.json"), content=json.dumps(fields))
    rig.turn(call("list_tools"), create, call("list_agents"), say("ok"), flags="--yes -a agent-creator")
    tools, _, agents = rig.sent("tool")
    assert "grep:" in tools and str(rig.home / "agents") in tools and "poet: Rhymes" in agents


@pytest.mark.slow
@pytest.mark.parametrize("servers", [["db"], {"db": {"auto_start": True}}])
@pytest.mark.parametrize("fault", ["broken", "untrusted"])
def test_an_agent_that_is_not_in_use_still_keeps_its_server_from_the_others(rig, servers, fault):
    server = str(ROOT / "tests/support/mcp_server.py")
    entries = {name: {"command": sys.executable, "args": [server, name, "go"]} for name in ("db", "docs")}
    rig.write(rig.home / "mcp_servers.json", json.dumps({"mcp_servers": entries}))
    root = rig.project / ".glasshound" if fault == "untrusted" else None
    file = agent(rig, "dba", root=root, mcp_servers=servers, user_prompt="See the docs.")
    file.write_text(file.read_text()[: -1 if fault == "broken" else None])
    rig.turn()
    assert {"db_go", "docs_go"} & set(tool_names(rig.model.requests[0])) == {"docs_go"}


def test_built_in_agents_are_described_in_both_languages():
    for one in AGENTS:
        assert one.localized_description("en") == one.description and re.search(
            "[一-鿿]", one.localized_description("zh-TW")
        )


def test_keys_in_another_style_and_quoted_booleans_are_read_as_meant(rig):
    typed = {"Name": "a", "description": "", "systemPrompt": "p", "tools": [], "readOnly": "true"}
    typed |= {"Model-Settings": {"maxTokens": 9}, "mcpServers": {"x": {"autoStart": "false"}, "y": {}}}
    read = from_json(rig.write("a.json", json.dumps(typed)))
    assert (read.prompt, read.read_only, read.model_settings) == ("p", True, {"max_new_tokens": 9})
    assert read.mcp_servers == {"x": False, "y": True}


def test_a_json_agent_gets_its_prompt_and_tools(rig):
    agent(rig, "reader", ["You only read.", "Be brief."])
    rig.turn(say("ok"), flags="--yes -a reader")
    assert "You only read.\nBe brief." in rig.system()
    assert "read_file" in tool_names(rig.model.requests[0]) and "create_file" not in tool_names(rig.model.requests[0])


def test_a_file_that_does_not_parse_is_named_and_kept(rig):
    broken = rig.write(rig.home / "agents/half.json", '{"name": "half", "description": ')
    done = rig.turn(say("ok"))
    assert "half.json" in done.stdout + done.stderr and broken.read_text().endswith(": ")
