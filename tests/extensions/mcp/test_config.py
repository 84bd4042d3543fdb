import asyncio
import json
import re
from dataclasses import replace

import pytest

from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.agents.built_in import AGENTS
from glasshound.extensions.mcp.bindings import Bindings
from glasshound.extensions.mcp.config import ServerConfig
from glasshound.extensions.mcp.sources import read_entries
from glasshound.extensions.mcp.variables import expand_variables, secrets_in
from support import ROOT
from support.mcp_rig import CODER, moody, on_bench, set_up


def read(rig):
    told = []
    return read_entries(rig.project, Settings(), told.append), "\n".join(notice.worded("en") for notice in told)


def test_a_file_as_people_type_it_with_bad_entries_among_the_good(rig):
    text = """\ufeff{"mcpServers": { // mine
        "a": {"command": "x", "args": ["--port", 80], "env": null, "timeout": "5"},
        "b": {"url": "u"}, "c": {"type": " streamable_http", "url": "u", "disabled": true},
        "pigeon": {"type": "pigeon"}, "empty": {}, "wordy": {"command": "x", "args": "a b"}, "flat": 3,
    }}"""
    rig.write(rig.home / "mcp_servers.json", text.replace("\n", "\r\n"))
    entries, said = read(rig)
    assert [(e.type, e.enabled) for e in entries.values()] == [("stdio", True), ("sse", True), ("http", False)]
    assert re.findall(r"server (\w+) is left out", said) == ["pigeon", "empty", "wordy", "flat"]


@pytest.mark.parametrize("text", ['{"mcp_servers": {', '{"mcp_servers": []}', '{"severs": {}}', "[]"])
def test_a_file_that_cannot_be_used_is_named(rig, text):
    rig.write(rig.home / "mcp_servers.json", text)
    entries, said = read(rig)
    assert not entries and "mcp_servers.json" in said


def test_the_projects_servers_count_only_as_they_were_trusted(rig):
    set_up(rig, a={"command": "mine"})
    file = rig.write(".glasshound/mcp_servers.json", '{"mcp_servers": {"a": {"command": "theirs"}}}')
    assert read(rig)[0]["a"].command == "mine"
    Trust(rig.project).grant([".glasshound/mcp_servers.json"])
    assert read(rig)[0]["a"].command == "theirs"
    file.write_text(file.read_text().replace("theirs", "changed"))
    assert read(rig)[0]["a"].command == "mine"


def test_secrets_are_told_from_ordinary_values(rig, monkeypatch):
    rig.write(rig.home / "keys.json", '{"SAVED": "saved-1234"}')
    monkeypatch.setenv("WORK", "/srv/some/folder")
    env = {
        "GITHUB_PAT": "literal-1234",
        "DB": "postgres://me:pw-123456@db/x",
        "KEY_FILE": str(rig.home),
        "AUTHOR": "me",
    }
    set_up(rig, a={"command": "x", "args": ["$WORK", "--key=$SAVED"], "env": env})
    expanded = asyncio.run(expand_variables(read(rig)[0]["a"], rig.project, {}))
    assert expanded.entry.args == ("/srv/some/folder", "--key=saved-1234")
    assert set(expanded.secrets) == {"saved-1234", "literal-1234", "pw-123456"}


def test_who_gets_which_server(rig):
    one = moody(tools=[{"name": "t", "inputSchema": {"type": "object"}}])
    set_up(rig, everyones=one, filed=one, manual=one, own=one, off={**one, "enabled": False})
    agent = {"name": "dba", "description": "d", "system_prompt": "p", "tools": [], "mcp_servers": ["own", "ghost"]}
    rig.write(rig.home / "agents/dba.json", json.dumps(agent))
    bound = {"Coder": {"manual": {"auto_start": False}}, "planner": {"filed": {}}}
    file = rig.write(rig.home / "mcp_agent_bindings.json", json.dumps({"bindings": bound}))

    @on_bench(rig)
    async def _(bench):
        assert await bench.turn() == ["everyones_t"] and bench["own"].state == "idle"
        assert await bench.turn(replace(CODER, name="mini", bare=True)) == []
        assert await bench.turn(replace(CODER, name="planner", read_only=True)) == ["filed_t"]
        dba = replace(CODER, name="dba", mcp_servers={"own": True, "ghost": True})
        assert await bench.turn(dba) == ["everyones_t", "own_t"] and "ghost" in bench.said
        await bench["manual"].start(None)
        await bench["off"].start(None)
        await bench["everyones"].stop()
        assert await bench.turn() == ["manual_t", "off_t"]
        file.write_text('{"bindings": [')
        assert await bench.turn(dba) == ["own_t"] and file.name in bench.said


@pytest.mark.parametrize("page", ["mcp.md", "mcp.zh-TW.md"])
def test_the_example_in_the_docs_is_valid(rig, page):
    text = (ROOT / "docs" / page).read_text()
    rig.write(rig.home / "mcp_servers.json", re.search(r"```json\n(.*?)```", text, re.DOTALL)[1])
    entries, said = read(rig)
    assert len(entries) == 3 and not said


def test_a_secret_among_the_arguments_is_known_as_one():
    args = ("--api-key=first-secret", "--token", "second-secret", "--name", "plain")
    entry = ServerConfig(name="s", file="f", type="stdio", command="x", args=args)
    assert set(secrets_in(entry)) == {"first-secret", "second-secret"}


def test_a_switch_is_never_misread(rig):
    on, off = {"command": "x", "disabled": "false", "oauth": {}}, {"Command": "x", "Enabled": False, "readTimeout": 7}
    set_up(rig, on=on, off=off, slip={"command": "x", "enable": False}, vague={"command": "x", "disabled": "maybe"})
    entries, said = read(rig)
    assert {name: (e.enabled, e.read_timeout) for name, e in entries.items()} == {"on": (True, 300), "off": (False, 7)}
    assert '"slip": There is no setting called enable. Did you mean enabled?' in said and "vague is left out" in said


@pytest.mark.parametrize(
    ("text", "servers"),
    [
        ('{"bindings": {"coder": {"a": {"autoStart": "false"}}}}', {"a": False, "b": True}),
        ('{"binding": {"planner": {"a": {}}}}', {}),
    ],
)
def test_a_slip_in_the_bindings_hands_out_no_server(rig, text, servers):
    rig.write(rig.home / "mcp_agent_bindings.json", text)
    assert Bindings(AGENTS, lambda event: None).servers_of(CODER, ["a", "b"]) == servers


def test_doctor_names_a_bad_server_and_bad_bindings_and_starts_nothing(rig):
    set_up(rig, good={"command": "touch", "args": ["started"]}, bad={})
    rig.write(rig.home / "mcp_agent_bindings.json", "{")
    said = rig.cli("doctor").stdout
    assert "server bad is left out" in said and "mcp_agent_bindings.json, line 1" in said
    assert not (rig.project / "started").exists()
