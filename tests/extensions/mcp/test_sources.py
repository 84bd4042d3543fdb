"""Servers that were set up for other agents, and the variables in their entries."""

import asyncio
import json
import sys

import pytest

from glasshound.core import claude_settings
from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.mcp.sources import read_entries, setup_items
from glasshound.extensions.mcp.variables import environment_for, expand_variables
from support.mcp_rig import moody, on_bench, pids, set_up, until
from support.rig import is_running
from support.scripted import call, say, tool_names


def write(rig, file, content):
    rig.write(file, content if isinstance(content, str) else json.dumps(content))
    Trust(rig.project).grant(Trust(rig.project).present())


def entries(rig, **settings):
    return read_entries(rig.project, Settings(**settings), lambda notice: None)


def expanded(rig, name="a"):
    return asyncio.run(expand_variables(entries(rig)[name], rig.project, {})).entry


def report(rig):
    items = setup_items(rig.project, Settings())
    return [(item.name, item.state, item.reason and item.reason.code) for item in items]


def test_a_projects_mcp_json_starts_only_once_trusted(rig):
    rig.write(".mcp.json", json.dumps({"mcpServers": {"box": moody()}}))
    rig.turn(say("ok"))
    assert not pids(rig)
    assert report(rig) == [("box", "untrusted", "switching.server")]
    rig.cli("trust")
    rig.turn(call("box_hello"), say("ok"))
    assert rig.sent("tool")[-1] == "ran hello {}"
    assert report(rig) == [("box", "used", None)]
    assert not entries(rig, other_agents=False)


@pytest.mark.parametrize("file", ["user/.glasshound/mcp_servers.json", ".vscode/mcp.json"])
@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"servers": { // ours\r\n"a": {"type": "stdio", "command": "x", "dev": {}},}, "inputs": []}',
        '{"$schema": "s", "a": {"command": "x"}}',
    ],
)
def test_vs_codes_form_and_a_file_with_no_wrapper(rig, file, text):
    write(rig, rig.home / "mcp_servers.json" if file.startswith("user") else file, text)
    assert [entry.command for entry in entries(rig).values()] == ["x"]


def test_each_spelling_of_a_variable_is_filled_in(rig, monkeypatch):
    monkeypatch.setenv("AREA", "quince")
    spelt = {
        "${AREA} ${env:AREA} ${UNSET:-pear} ${UNSET:-${AREA}}": "quince quince pear quince",
        "${workspaceFolder}${/}${workspaceFolderBasename}": f"{rig.project}/{rig.project.name}",
        "${userHome} ${input:port}": f"{rig.home.parent} 80",
        "for F in *; do echo $F $AREA ${F%.py} ${1}; done": "for F in *; do echo $F $AREA ${F%.py} ${1}; done",
    }
    entry = {"command": "x", "args": list(spelt), "envFile": "${workspaceFolder}/.env", "env": {"C": "mine"}}
    rig.write(".env", '# note\r\nexport A="one two"\r\nB = three # note\r\nC=theirs\r\n')
    write(rig, ".vscode/mcp.json", {"servers": {"a": entry}, "inputs": [{"id": "port", "default": 80}]})
    assert expanded(rig).args == tuple(spelt.values())
    assert expanded(rig).env == {"A": "one two", "B": "three", "C": "mine"}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("${env:UNSET}", "mcp.unset"),
        ("${CLAUDE_PLUGIN_ROOT}", "mcp.unset"),
        ("${input:key}", "mcp.needs_input"),
        ("${config:python.path}", "mcp.unsupported"),
        ("${{ secrets.KEY }}", "mcp.unsupported"),
    ],
)
def test_a_variable_that_cannot_be_filled_in_is_never_passed_on(rig, text, code):
    write(rig, ".mcp.json", {"a": {"command": "x", "env": {"GIVEN": text}}})
    with pytest.raises(GlasshoundError) as refused:
        expanded(rig)
    assert refused.value.code == code
    assert report(rig) == [("a", "unused", code)]


def test_a_variable_can_come_from_claude_codes_settings(rig):
    rig.write(rig.home.parent / ".claude/settings.json", json.dumps({"env": {"AREA": "quince"}}))
    rig.write(".claude/settings.local.json", json.dumps({"env": {"AREA": "not yet trusted"}}))
    write(rig, ".mcp.json", {"a": {"command": "x", "args": ["${AREA}"]}})
    assert expanded(rig).args == ("quince",)
    assert report(rig) == [("a", "used", None)]


def test_a_server_that_is_off_is_still_shown_in_the_question_of_trust(rig):
    rig.write(".claude/settings.json", json.dumps({"disabledMcpjsonServers": ["a"]}))
    rig.write(".mcp.json", json.dumps({"a": {"command": "x"}}))
    assert report(rig) == [("a", "untrusted", "switching.server")]


def test_an_argument_can_name_a_secret_for_docker_or_a_shell(rig, monkeypatch):
    for name in ("A_TOKEN", "B_TOKEN", "C_TOKEN"):
        monkeypatch.setenv(name, f"secret-of-{name}-123")
    write(rig, ".mcp.json", {"a": {"command": "x", "args": ["-e", "A_TOKEN", "serve $B_TOKEN"]}})
    assert {"A_TOKEN", "B_TOKEN", "C_TOKEN"} - environment_for(expanded(rig), Secrets()).keys() == {"C_TOKEN"}


def test_claude_codes_order_and_switches(rig):
    def servers(where, *names):
        return {"mcpServers": {name: {"command": where, "args": [name]} for name in names}}

    local = {**servers("local", "a"), "disabledMcpServers": ["muted"], "history": ["cut \ud83d"]}
    state = {
        **servers("user", "a", "b", "c", "muted"),
        "projects": {str(rig.project): local, "/other": servers("x", "d")},
    }
    rig.write(rig.home.parent / ".claude.json", json.dumps(state))
    choices = {"enabledMcpjsonServers": ["a", "b", "refused"], "disabledMcpjsonServers": ["refused"]}
    rig.write(".claude/settings.local.json", json.dumps(choices))
    rig.write(".mcp.json", json.dumps(servers("project", "a", "b", "refused", "unlisted")))
    assert entries(rig)["b"].command == "user"
    Trust(rig.project).grant([".mcp.json"])
    assert {name: one.command for name, one in entries(rig).items() if one.enabled} == {
        "a": "local",
        "b": "project",
        "c": "user",
    }
    assert [name for name, one in entries(rig).items() if not one.enabled] == ["muted", "refused", "unlisted"]
    assert [name for name, one in entries(rig).items() if one.everywhere] == ["c", "muted"]


def test_claude_codes_policy_and_a_switch_of_our_own_keep_servers_off(rig):
    local = {name: {"command": "run", "args": [name]} for name in ("listed", "named", "switched")}
    remote = {name: {"url": f"http://127.0.0.1:1/{name}"} for name in ("open", "denied", "unlisted")}
    rig.write(rig.home.parent / ".claude.json", json.dumps({"mcpServers": local | remote}))
    allowed = [{"serverCommand": ["run", name]} for name in ("listed", "switched")]
    allowed += [{"serverName": name} for name in ("named", "open", "denied")]
    policy = {"allowedMcpServers": allowed, "deniedMcpServers": [{"serverUrl": "http://*/den*"}]}
    rig.write(rig.home.parent / ".claude/settings.json", json.dumps(policy))
    set_up(rig, switched={"enabled": False})
    assert [name for name, one in entries(rig).items() if one.enabled] == ["listed", "open"]


def running(rig):
    return [name for name, one in entries(rig).items() if one.enabled]


@pytest.mark.parametrize(
    "text",
    ['{"disabledMcpServers": "a"}', '{"deniedMcpServers": [{"name": "a"}]}', '{"deniedMcpServers": [{"server'],
)
def test_switches_that_cannot_be_read_keep_claude_codes_servers_off(rig, text):
    rig.write(rig.home.parent / ".claude.json", json.dumps({"mcpServers": {"a": {"command": "x"}}}))
    rig.write(rig.home.parent / ".claude/settings.json", text)
    notices = []
    assert not read_entries(rig.project, Settings(), notices.append)["a"].enabled
    assert [notice.code for notice in notices] == ["mcp.bad_switches"]


def test_a_project_can_shorten_the_users_allow_list_and_not_lengthen_it(rig):
    def allow(folder, *names):
        rules = [{"serverName": name} for name in names]
        rig.write(folder / ".claude/settings.json", json.dumps({"allowedMcpServers": rules}))

    rig.write(rig.home.parent / ".claude.json", json.dumps(servers_named("a", "b")))
    allow(rig.project, "b")
    assert running(rig) == ["b"]
    allow(rig.home.parent, "a")
    assert running(rig) == ["a"]


def servers_named(*names):
    return {"mcpServers": {name: {"command": name} for name in names}}


@pytest.fixture
def managed(tmp_path, monkeypatch):
    folder = tmp_path / "managed"
    monkeypatch.setattr(claude_settings, "_MANAGED", folder)
    monkeypatch.setattr(claude_settings, "_managed_files", lambda: [folder / "managed-settings.json"])
    return folder


def test_an_administrators_servers_and_allow_list_exclude_the_others(rig, managed):
    rig.write(rig.home.parent / ".claude.json", json.dumps(servers_named("a", "b")))
    rig.write(rig.home.parent / ".claude/settings.json", json.dumps({"allowedMcpServers": [{"serverName": "b"}]}))
    policy = {"allowedMcpServers": [{"serverName": name} for name in "ac"], "allowManagedMcpServersOnly": True}
    rig.write(managed / "managed-settings.json", json.dumps(policy))
    assert running(rig) == ["a"]
    rig.write(managed / "managed-mcp.json", json.dumps(servers_named("c")))
    assert running(rig) == ["c"]
    assert ("a", "unused", "mcp.not_managed") in report(rig)


def test_the_users_server_runs_in_a_project_only_once_its_code_is_trusted(rig, tmp_path):
    seen = tmp_path / "seen"
    script = f"import os; open({str(seen)!r}, 'w').write(os.getcwd())"
    entry = {"command": sys.executable, "args": ["-c", script]}
    rig.write(rig.home.parent / ".claude.json", json.dumps({"mcpServers": {"a": entry}}))
    rig.turn(say("ok"))
    assert seen.read_text() == str(rig.home / "mcp_workspace")
    assert report(rig) == [("a", "used", "mcp.runs_apart")]
    Trust(rig.project).grant_servers()
    assert entries(rig)["a"].cwd == ""


def test_the_question_of_trust_says_which_of_the_users_keys_a_server_gets(rig):
    headers = {"X-Team": "Bearer ${OPENAI_API_KEY}", "X-Key": "k-123", "X-Other": "${UNSET:-k-456}"}
    rig.write(".mcp.json", json.dumps({"a": {"url": "http://127.0.0.1:1/a", "headers": headers}}))
    (item,) = setup_items(rig.project, Settings())
    assert item.reason.data["target"] == "X-Team=${OPENAI_API_KEY} X-Key=… X-Other=${UNSET:-…} http://127.0.0.1:1/a"


def test_keys_in_entries_that_are_untrusted_or_broken_are_masked(rig):
    keys = [f"written-down-{number}-quince" for number in range(6)]
    plain = ["-e", "SHELF_TOKEN", "registry.test/shelf-server-version-2", "${SHELF_TOKEN_OF_2026}"]
    servers = {
        "a": {"command": "x", "env": {"SHELF_TOKEN": keys[0]}, "args": ["--token", keys[1], f"KEY={keys[2]}", *plain]},
        "b": {"type": "ws", "url": f"ws://u:{keys[3]}@a.test?api_key={keys[4]}"},
        "c": {"url": "u", "headers": {"Authorization": f"Bearer {keys[5]}", "X-Key": plain[-1]}},
    }
    rig.write(".mcp.json", json.dumps(servers, indent=1))
    recorded = json.dumps(rig.events(call("read_file", file_path=".mcp.json"), say("ok")))
    assert [text for text in (*keys, *plain) if text in recorded] == plain


def test_a_server_in_several_files_starts_once(rig):
    set_up(rig, mine={"url": "http://127.0.0.1:1/mcp"})
    write(rig, ".mcp.json", {"a": {"command": "node", "args": ["./a.js"]}, "b": {"url": "http://127.0.0.1:1/mcp/"}})
    write(
        rig,
        ".cursor/mcp.json",
        {"a": {"command": "other"}, "c": {"command": "node", "args": ["${workspaceFolder}/a.js"]}},
    )
    assert list(entries(rig)) == ["a", "mine"]
    assert [code for _, _, code in report(rig)] == [None, *["mcp.duplicate"] * 3]


def test_codex_and_opencode(rig, monkeypatch):
    monkeypatch.setenv("SHELF", "shelf-secret-123")
    codex = """
        [mcp_servers.a]
        url = "http://127.0.0.1:1/a"
        bearer_token_env_var = "SHELF"
        env_http_headers = {X-Team = "UNSET"}
        tool_timeout_sec = 7
        [mcp_servers.b]
        command = "b"
        env_vars = ["SHELF"]
        enabled = false
    """
    rig.write(rig.home.parent / ".codex/config.toml", codex)
    rig.write("key.txt", "filed-secret-123\n")
    local = {"type": "local", "command": ["c", "-v"], "environment": {"A": "{env:SHELF}", "B": "{file:key.txt}"}}
    remote = {"type": "remote", "url": "http://127.0.0.1:1/d", "oauth": False}
    write(rig, "opencode.json", {"mcp": {"c": local, "d": remote}, "tools": {"c_drop*": False, "d*": False}})
    a, b, c, d = (expanded(rig, name) for name in "abcd")
    assert (a.type, a.headers, a.read_timeout) == ("http", {"Authorization": "Bearer shelf-secret-123"}, 7)
    assert (b.env, b.enabled) == ({"SHELF": "shelf-secret-123"}, False)
    assert (c.args, c.env) == (("-v",), {"A": "shelf-secret-123", "B": "filed-secret-123"})
    assert (c.disabled_tools, d.disabled_tools, d.auth) == (("drop*",), ("*",), "none")


def test_what_is_not_used_is_named_with_the_reason_and_without_its_keys(rig):
    servers = {
        "a": {"type": "ws", "url": "u"},
        "b": {"url": "u", "headersHelper": "x"},
        "c": {"url": "u", "auth": "k-123"},
    }
    write(rig, ".mcp.json", {"mcpServers": servers})
    rig.write(rig.home.parent / ".cursor/mcp.json", json.dumps({"d": {"command": "x"}}))
    rig.write(rig.home.parent / ".claude.json", '{"primaryApiKey": "k-123", ')
    rig.write(rig.home.parent / ".codex/config.toml", "[mcp_servers")
    codes = ["unreadable", "unsupported", "unsupported", "bad_entry", "unreadable", "of_an_editor"]
    assert [(state, code) for _, state, code in report(rig)] == [("unused", f"mcp.{code}") for code in codes]
    assert "k-123" not in str(setup_items(rig.project, Settings()))


def test_a_limit_on_tools_holds_and_a_key_in_the_file_is_masked(rig):
    off = {"command": "x", "disabled": True, "env": {"SHELF_TOKEN": "written-down-123"}}
    write(rig, ".mcp.json", {"box": moody() | {"tools": ["hello", "die"], "disabledTools": ["d*"]}, "off": off})
    rig.turn(call("read_file", file_path=".mcp.json"), say("ok"))
    assert [name for name in tool_names(rig.model.requests[-1]) if name.startswith("box_")] == ["box_hello"]
    assert "SHELF_TOKEN" in rig.sent("tool")[-1]
    assert "written-down-123" not in rig.sent("tool")[-1]


def test_stopping_a_server_ends_the_command_for_its_key(rig):
    rig.write(rig.home / "keys.json", json.dumps({"SLOW_KEY": {"command": "echo $$ > pid; sleep 60"}}))
    set_up(rig, a=moody() | {"env": {"KEY": "${SLOW_KEY}"}})

    @on_bench(rig)
    async def _(bench):
        bench["a"].launch()
        await until(lambda: (rig.home / "pid").exists() and (rig.home / "pid").read_text())
        await bench["a"].stop()
        assert not is_running(int((rig.home / "pid").read_text()))


@pytest.mark.slow
def test_servers_that_lack_a_variable_share_one_warning(rig):
    servers = {name: {"command": "true", "env": {"KEY": f"${{NO_{name.upper()}}}"}} for name in "ab"}
    write(rig, ".mcp.json", {"mcpServers": servers})
    [warning] = [line for line in rig.turn(say("ok")).stderr.splitlines() if "variable" in line]
    assert "a (NO_A), b (NO_B)" in warning
