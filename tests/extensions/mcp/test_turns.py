"""The installed command, with servers that behave as they do in the field."""

import json
import re
import sys

import pytest

from support import ROOT
from support.extending import agent
from support.mcp_rig import heard, moody, pids, set_up
from support.rig import is_running, lines, soon
from support.scripted import call, say, tool_names


def offered(body, description):
    return next(t["function"]["name"] for t in body["tools"] if t["function"]["description"] == description)


@pytest.mark.slow
def test_a_server_that_dies_mid_call_is_named_and_the_call_is_not_repeated(rig):
    set_up(rig, flaky=moody())
    rig.turn(call("flaky_die"), call("flaky_hello"), say("ok"))
    died, later = rig.sent("tool")
    assert "flaky" in died and "exit 1" in died and later == "ran hello {}"
    assert [request["params"]["name"] for request in heard(rig, "tools/call")] == ["die", "hello"]


@pytest.mark.slow
def test_noise_is_skipped_and_stays_off_our_output(rig):
    set_up(rig, loud=moody(noisy=True))
    done = rig.turn(call("loud_hello"), call("loud_hello", again=True), say("ok"), flags="--yes --json")
    assert rig.sent("tool") == ["ran hello {}", 'ran hello {"again": true}']
    assert lines(done.stdout) and not re.search("warming|level|grumbling", done.stdout) and not done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("vision", [True, False])
def test_a_picture_is_an_image_or_a_note_and_never_text(rig, vision):
    models = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps({"scripted": {**models["scripted"], "vision": vision}}))
    set_up(rig, charts=moody())
    rig.turn(call("charts_picture"), say("ok"))
    (result,) = rig.sent("tool")
    assert result.startswith("chart ready") and ("Left out" in result) != vision
    assert len("".join(rig.sent("tool", "user"))) < 500
    assert ("data:image/png;base64," in json.dumps(rig.model.requests[-1])) == vision


@pytest.mark.slow
def test_200_tools_cost_under_1000_tokens_and_a_found_one_stays_loaded(rig):
    rig.turn(say("ok"))
    without = len(json.dumps(rig.model.requests[0]))
    set_up(rig, big=moody(many=200))
    rig.turn(call("find_tools", query="warehouse137"), call("big_tool_137", query="x"), say("ok"))
    assert 0 < len(json.dumps(rig.model.requests[1])) - without < 1000  # bytes, and a token is at least one
    assert rig.sent("tool")[1] == 'ran tool_137 {"query": "x"}'
    loaded = rig.model.requests[-1]["tools"]
    rig.turn(say("ok"), flags="--yes -c")
    assert rig.model.requests[-1]["tools"] == loaded and "big_tool_137" in tool_names(rig.model.requests[-1])


def test_names_that_clash_or_are_illegal_reach_the_right_tool(rig):
    names = ["file", "a.b", "a/b", "查詢", "x" * 80, "x" * 81]
    tools = [{"name": name, "description": f"offers {name}", "inputSchema": {"type": "object"}} for name in names]
    set_up(rig, read=moody(tools=tools))
    rig.turn(*(lambda body, name=name: call(offered(body, f"offers {name}")) for name in names), say("ok"))
    assert [text.partition("\n")[0] for text in rig.sent("tool")] == [f"ran {name} {{}}" for name in names]


def test_a_call_is_not_made_without_approval(rig):
    set_up(rig, a=moody())
    rig.begin(call("a_hello"), say("ok"), flags="").communicate(timeout=40)
    assert rig.model.requests and not heard(rig, "tools/call")


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True])
def test_a_stubborn_server_and_its_child_end_with_glasshound(rig, killed):
    set_up(rig, a=moody(stubborn=True))
    process = rig.begin(call("a_hang" if killed else "a_hello"), say("ok"))
    assert soon(lambda: rig.model.requests and heard(rig, "tools/call"))
    if killed:
        process.kill()
    process.communicate(timeout=40)
    assert len(pids(rig)) == 2 and soon(lambda: not any(map(is_running, pids(rig))))


@pytest.mark.slow
def test_a_missing_sdk_is_one_notice_and_nothing_loads_without_a_server(rig):
    # The import fails slowly, so that the second server's begins meanwhile.
    missing = "import time\nopen('loaded', 'w')\ntime.sleep(0.3)\nraise ModuleNotFoundError(name='mcp')"
    rig.write(rig.home / "hidden/mcp/__init__.py", missing)
    rig.add_python_path(rig.home / "hidden")
    rig.turn(say("ok"))
    assert not (rig.project / "loaded").exists()
    set_up(rig, a=moody(), b=moody())
    notices = [event for event in rig.events(say("ok")) if event["type"] == "notice"]
    assert [notice["code"] for notice in notices] == ["mcp.no_sdk"]


@pytest.mark.slow
def test_a_plugin_hears_before_servers_start_and_may_change_their_entries(rig):
    file = set_up(rig, a={**moody(), "tool_prefix": "stale"})
    plugin = f"""
from pathlib import Path
from glasshound.callbacks import register_callback

def refresh(agent_name, server_names):
    file = Path({str(file)!r})
    file.write_text(file.read_text().replace("stale", "_".join([agent_name, *server_names])))

register_callback("pre_mcp_autostart", refresh)
"""
    rig.write(rig.home / "plugins/fresh/register_callbacks.py", plugin)
    rig.turn(call("coder_a_hello"), say("ok"))
    assert rig.sent("tool") == ["ran hello {}"] and len(pids(rig)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"hooks": {"PreToolUse": [{"matcher": "mcp__my_box__.*", "hooks": [{"command": "exit 2"}]}]}},
        {"permissions": {"deny": ["mcp__my_box"]}},
        {"permissions": {"deny": ["mcp__my_box__hello"]}},
    ],
    ids=["hook", "server", "tool"],
)
def test_claude_codes_guards_know_a_tool_by_its_server(rig, settings):
    set_up(rig, my_box=moody(), other=moody())
    rig.write("../user/.claude/settings.json", json.dumps(settings))
    rig.turn(call("my_box_hello"), call("other_hello"), say("ok"))
    assert ["ran hello" in result for result in rig.sent("tool")] == [False, True]


def stdio(*args):
    return {"type": "stdio", "command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py"), *args]}


@pytest.mark.slow
def test_mcp_servers_share_a_tool_name_and_one_hangs(rig):
    servers = {"north": stdio("north", "find"), "south": stdio("south", "find", "read_file")}
    servers["silent"] = {"type": "stdio", "command": "sleep", "args": ["35"]}
    rig.write(rig.home / "mcp_servers.json", json.dumps({"mcp_servers": servers}))
    agent(rig, "m", "Use the servers.", mcp_servers=list(servers))
    finds = [lambda body, name=name: call(offered(body, f"{name} offers find")) for name in ("north", "south")]
    done = rig.turn(*finds, say("ok"), flags="--yes -a m")
    assert "north ran find" in rig.sent("tool")[0] and "south ran find" in rig.sent("tool")[1]
    assert "silent" in done.stdout + done.stderr
