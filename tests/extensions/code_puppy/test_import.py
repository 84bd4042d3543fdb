"""`glasshound import code-puppy`, on a made-up home."""

import json
import pickle
import re
import sys
from pathlib import Path

import pytest
from pydantic_ai import messages as ai

from glasshound.core.api_keys import find_key
from glasshound.core.files import read_config_json
from glasshound.core.settings import Settings, load_settings
from glasshound.core.trust import Trust
from glasshound.extensions.code_puppy.folders import find_unimported
from support import ROOT
from support.page import Served, chromium
from support.rig import lines
from support.scripted import say, tool_names

KEYS = ("sk-from-the-cfg-123", "sk-from-secrets-456", "gate-pass-789-xyz")
CONFIG = f"""\ufeff[puppy]\r
model = acme\r
yolo_mode = true\r
message_limit = 40\r
temperature = hot\r
default_agent = planning-agent\r
agent_model_code-puppy = acme\r
agent_model_reader = claude-code-opus\r
openai_api_key = {KEYS[0]}\r
gate = {KEYS[2]}\r
banner_color_shell = red\r
greeting = Good day\r
disabled_plugins = ["asleep"]\r
"""
PLUGIN = """from code_puppy.callbacks import register_callback
from code_puppy.config import get_value
register_callback("load_prompt", lambda: get_value("greeting"))
"""
MCP_SERVER = ROOT / "tests/support/mcp_server.py"


def history():
    picture = ai.BinaryContent(b"x" * 3000, media_type="image/png")
    calls = [ai.ToolCallPart("read_file", '{"file_path": "a.txt"}', "c1"), ai.ToolCallPart("grep", {"x": 1}, "c2")]
    return [
        ai.ModelRequest([ai.SystemPromptPart("You are a puppy."), ai.UserPromptPart([f"Read it. {KEYS[0]}", picture])]),
        ai.ModelResponse([ai.ThinkingPart("Hm.", signature="sig-A"), *calls], model_name="big"),
        ai.ModelRequest(
            [
                ai.ToolReturnPart("grep", "Bad arguments.", "c2", outcome="retried"),
                ai.ToolReturnPart("read_file", {"content": "damson"}, "c1"),
                ai.ToolReturnPart("grep", "answers nothing", "c9"),
            ]
        ),
        ai.ModelResponse([ai.TextPart("It says damson.")]),
        ai.ModelRequest([ai.UserPromptPart("Delete it.")]),
        ai.ModelResponse([ai.ToolCallPart("delete_file", '{"file_path": ', "c1")]),
    ]


def session_file(messages):
    dumped = ai.ModelMessagesTypeAdapter.dump_python(messages, mode="json")
    text = json.dumps({"format": 2, "encoding": "pydantic-ai-messages", "messages": dumped})
    return re.sub(r'"timestamp": "[^"]+"', '"timestamp": "2025-03-01T12:00:00Z"', text)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.fixture
def theirs(rig):
    root = rig.home.parent / ".code_puppy"
    endpoint = {"url": rig.model.url, "api_key": "$GATE"}
    reader = {"name": "reader", "description": "Reads", "system_prompt": "You only read.", "tools": ["read_file"]}
    servers = {name: {"command": sys.executable, "args": [str(MCP_SERVER), name, f"{name}_find"]} for name in "abc"}
    files = {
        "puppy.cfg": CONFIG,
        "secrets.json": {"code-puppy": {"provider_ACME_API_KEY": KEYS[1], "oauth_tokens": "{}"}},
        "extra_models.json": {
            "both": {"type": "round_robin", "models": ["acme", "glm"]},
            "acme": {"type": "custom_openai", "name": "scripted", "custom_endpoint": endpoint},
            "glm": {"type": "zai_coding", "name": "glm-5"},
            "claude-code-opus": {"type": "claude_code", "name": "opus"},
            "nameless": {"type": "openai"},
        },
        "agents/reader.json": {**reader, "mcp_servers": ["b"]},
        "agents/reviewer.json": {**reader, "name": "reviewer"},
        "agents/half.json": '{"name": ',
        "skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Combs imports\n---\nUse the comb.\n",
        "commands/git/ship.md": "Ship it.",
        "agent.md": "Rule from before.",
        "hooks.json": {"hooks": {}},
        "mcp_servers.json": {"mcpServers": {**servers, "bad": {"type": "stdio"}}},
        "mcp_agent_bindings.json": {"bindings": {"code-puppy": {"a": {"auto_start": True}}}},
        "plugins/greeter/register_callbacks.py": PLUGIN,
        "plugins/asleep/register_callbacks.py": "from code_puppy.keymap import x\nopen('woke', 'w')\n",
        "autosaves/monday.json": session_file(history()),
        "autosaves/monday_meta.json": {"scope_key": str(rig.project)},
        "autosaves/cut.json": '{"messages": [',
        "autosaves/old.pkl": pickle.dumps(Trap()),
        "claude_models.json": {},
    }
    for name, content in files.items():
        rig.write(root / name, json.dumps(content) if isinstance(content, dict) else content)
    return root


def imported(rig, *flags):
    done = rig.cli("import", "code-puppy", *flags)
    assert done.returncode == 0 and not [key for key in KEYS if key in done.stdout + done.stderr], done.stderr
    return done.stdout


def section(report, heading):
    return next(part for part in report.split("\n\n") if part.startswith(heading))


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("journal.")]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def sessions(rig):
    return lines(rig.cli("sessions", "--json").stdout)


@pytest.mark.slow
def test_what_comes_over_works(rig, theirs):
    before = contents(theirs)
    imported(rig)
    now = load_settings()[0]
    assert (now.model, now.max_steps, now.default_agent, now.mode) == ("acme", 40, "planner", "ask")
    assert (
        now.agent_models == {"coder": "acme"}
        and tuple(map(find_key, ("OPENAI_API_KEY", "ACME_API_KEY", "GATE"))) == KEYS
    )
    assert list(read_config_json(rig.home / "extra_models.json")) == ["scripted", "acme", "glm", "both"]
    assert (rig.home / "commands/git/ship.md").exists() and (rig.home / "hooks.json").exists()
    for agent, server in [("reader", "b"), ("coder", "a")]:
        rig.turn(say("ok"), flags=f"-m acme -a {agent}")
        offered = " ".join(tool_names(rig.model.requests[-1]))
        assert [name for name in "abc" if f"{name}_find" in offered] == [server]
    assert all(text in rig.system() for text in ("Good day", "Rule from before.", "Combs imports"))
    assert contents(theirs) == before and not [*rig.project.iterdir()]


def test_the_report_names_what_stayed_behind_and_why(rig, theirs):
    rig.write(".code_puppy/notes.txt", "")
    report = imported(rig)
    for name in (
        "yolo_mode",
        "banner_color_shell",
        "agent_model_reader",
        "claude-code-opus",
        "reviewer.json",
        "old.pkl",
    ):
        assert re.search(f'{name}"?: \\w', section(report, "Left out")), name
    for name in ("claude_models.json", "oauth_tokens", ".code_puppy/notes.txt"):
        assert name in section(report, "Left out")
    for name in ("temperature", "nameless", "half.json", '"bad"', "cut.json"):
        assert name in section(report, "Could not")
    assert "code_puppy.keymap.x" in section(report, "To look at")
    assert "已略過" in rig.cli("--lang", "zh-TW", "import", "code-puppy").stdout


@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_a_second_run_adds_nothing(rig, theirs):
    before = sorted(rig.home.rglob("*")), contents(rig.home)
    promised = imported(rig, "--dry-run")
    assert (sorted(rig.home.rglob("*")), contents(rig.home)) == before
    assert imported(rig) == promised.replace("Would be copied", "Copied")
    rig.cli("sessions", "rename", "monday", "renamed")
    once, again = contents(rig.home), imported(rig)
    assert contents(rig.home) == once and len(sessions(rig)) == 1
    assert "Copied" not in again and "different one" not in again


def test_what_is_here_already_is_kept(rig, theirs):
    mine = {
        "glasshound.cfg": "# mine\nmax_steps = 5\ndisabled_plugins = memory\n",
        "extra_models.json": '{\n  // mine {\n  acme: {type: "ollama", name: "}"} // last\n}\n',
        "mcp_servers.json": '{"mcpServers": {/* mine */ "a": {"command": "true"},}}',
        "keys.json": '{"OPENAI_API_KEY": "sk-mine-000111"}',
        **dict.fromkeys(("AGENT.md", "skills/tidy/SKILL.md", "commands/git/ship.md"), "mine"),
        "hooks.json": "{} // mine",
    }
    for name, text in mine.items():
        rig.write(rig.home / name, text)
    imported(rig)
    assert all("mine" in (rig.home / name).read_text() for name in mine) and load_settings()[0].max_steps == 5
    assert "// last" in (rig.home / "extra_models.json").read_text()
    models, servers = (read_config_json(rig.home / name) for name in ("extra_models.json", "mcp_servers.json"))
    assert models["acme"] == {"type": "ollama", "name": "}"} and "glm" in models
    assert servers["mcpServers"]["a"] == {"command": "true"} and servers["mcpServers"]["c"]["enabled"] is False
    assert read_config_json(rig.home / "mcp_agent_bindings.json") == {
        "bindings": {"reader": {"b": {"auto_start": True}}}
    }
    assert not (rig.home / "AGENTS.md").exists() and not (rig.home / "plugins/asleep").exists()


@pytest.mark.slow
def test_their_rules_do_not_hide_those_here_under_another_spelling(rig, theirs):
    mine = rig.write(rig.home / "Agents.md", "mine")
    imported(rig)
    assert list(rig.home.glob("*.md")) == [mine] and mine.read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("side", [".code_puppy", ".glasshound"])
@pytest.mark.parametrize("name", ["settings", "extra_models.json", "mcp_servers.json", "mcp_agent_bindings.json"])
def test_a_broken_file_on_either_side_is_named_and_kept(rig, theirs, side, name):
    name = {".code_puppy": "puppy.cfg", ".glasshound": "glasshound.cfg"}[side] if name == "settings" else name
    broken = rig.write(rig.home.parent / side / name, f"{{ {KEYS[0]}")
    assert str(broken) in section(imported(rig), "Could not") and broken.read_text() == f"{{ {KEYS[0]}"
    assert (rig.home / "skills/tidy/SKILL.md").exists()
    assert not name.startswith("mcp") or "_find" not in str(contents(rig.home))


@pytest.mark.slow
def test_xdg_folders_are_found(rig, tmp_path):
    assert "No Code Puppy files" in rig.cli("import", "code-puppy").stderr
    files = {
        "CONFIG": ("puppy.cfg", "[puppy]\nmessage_limit = 9"),
        "DATA": ("agents/mine.py", "class = "),
        "CACHE": ("autosaves/s.json", session_file(history()[3:])),
    }
    for root, (name, text) in files.items():
        rig.env[f"XDG_{root}_HOME"] = str(tmp_path / root)
        rig.write(tmp_path / root / "code_puppy" / name, text)
    assert "not valid Python" in imported(rig) and load_settings()[0].max_steps == 9
    assert [(info["name"], info["turns"]) for info in sessions(rig)] == [("s", 2)]


@pytest.mark.slow
def test_reading_their_code_prints_no_warning_of_pythons(rig):
    rig.env["PYTHONWARNINGS"] = "default:invalid escape"  # as Python has it from 3.12
    rig.write(rig.home.parent / ".code_puppy/agents/mine.py", r'DIGIT = "\d"')
    done = rig.cli("import", "code-puppy")
    assert (rig.home / "agents/mine.py").exists() and "escape" not in done.stderr


@pytest.mark.slow
def test_their_default_message_limit_leaves_each_agents_own_limit_alone(rig):
    rig.write(rig.home.parent / ".code_puppy/puppy.cfg", "[puppy]\nmessage_limit = 1000\ntemperature = 0.5")
    imported(rig)
    assert (load_settings()[0].max_steps, load_settings()[0].temperature) == (None, 0.5)


@pytest.mark.chromium
def test_a_session_lists_opens_and_resumes(rig, theirs):
    imported(rig)
    (info,) = sessions(rig)
    assert (info["name"], info["turns"], info["folder"], info["updated"]) == ("monday", 2, str(rig.project), 1740830400)
    stored = rig.cli("events", "monday").stdout
    assert [event["outcome"] for event in lines(stored) if "outcome" in event] == ["ok", "failed", "interrupted"]
    assert not [text for text in (KEYS[0], "sig-A", "eHh4", "You are a puppy", "answers nothing") if text in stored]
    served = Served(rig)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(served.url)
        page.goto(f"{served.origin}/s/{info['session']}")
        shown = page.text_content("body")
    assert "It says damson." in shown and "Imported from" in shown and not re.search(r"\w\.\w* \{\}", shown)
    rig.model.script[:] = [say("Back again.")]
    done = rig.cli("-p", "Go on.", "-r", "monday")
    assert done.stdout == "Back again.\n" and not rig.model.rejected, done.stderr
    assert rig.sent("tool")[:2] == ['{"content": "damson"}', "Bad arguments."] and len(rig.sent("tool")) == 3
    rig.write(theirs / "autosaves/monday.json", session_file(history()[:4]))
    assert f"became the session {info['session']}" in imported(rig)


@pytest.mark.slow
def test_older_retries_are_kept_and_their_system_prompt_is_not(rig):
    def part(kind, content, **more):
        return {"part_kind": kind, "content": content, **more}

    said = [
        ("request", [part("system-prompt", "Summary writer, that is you."), part("user-prompt", "Look \ud800.")]),
        ("response", [part("tool-call", "", tool_name="grep", tool_call_id="c")]),
        ("request", [part("retry-prompt", [{"msg": "Missing"}], tool_name="grep", tool_call_id="c")]),
        ("request", [part("retry-prompt", "Say something.")]),
    ]
    saved = {"messages": [{"kind": kind, "parts": parts} for kind, parts in said]}
    rig.write(rig.home.parent / ".code_puppy/contexts/old.json", json.dumps(saved))
    imported(rig)
    rig.turn(say("ok"), flags="-r old")
    assert rig.sent("tool") == ['[{"msg": "Missing"}]']
    assert all(text in " ".join(rig.sent("user")) for text in ("Look \ufffd.", "Say something."))
    assert "Summary writer" not in json.dumps(rig.model.requests)


@pytest.mark.slow
def test_a_session_that_code_puppy_compacted_and_saved(rig):
    """The file is from `save_session` of Code Puppy 0.0.946."""
    saved = Path(__file__).with_name("compacted_session.json").read_text()
    rig.write(rig.home.parent / ".code_puppy/autosaves/real.json", saved)
    imported(rig)
    told = lines(rig.cli("events", "real").stdout)
    assert [event["prompt"] for event in told if "prompt" in event] == ["Read it.", "Once more.\n\ntagged"]
    times = [event["time"] for event in told]
    assert times == sorted(times) and times[0] == 1798232685.742369
    rig.turn(say("ok"), flags="-r real")
    assert "The file held a plum." in " ".join(rig.sent("user")) and rig.sent("tool") == ['{"content": "damson"}']


@pytest.mark.slow
@pytest.mark.parametrize("named", [["b", "c"], {"b": {}, "c": {}}])
def test_an_imported_agent_takes_no_global_server_from_the_others(rig, theirs, named):
    reader = read_config_json(theirs / "agents/reader.json") | {"mcp_servers": named}
    rig.write(theirs / "agents/reader.json", json.dumps(reader))
    mine = {"command": sys.executable, "args": [str(MCP_SERVER), "b", "b_find"]}
    rig.write(rig.home / "mcp_servers.json", json.dumps({"mcp_servers": {"b": mine}}))
    assert "reader.json: without b in" in imported(rig) and "reader.json" not in imported(rig)
    for agent, servers in [("reader", ["b", "c"]), ("coder", ["a", "b"])]:
        rig.turn(say("ok"), flags=f"-a {agent}")
        offered = " ".join(tool_names(rig.model.requests[-1]))
        assert [name for name in "abc" if f"{name}_find" in offered] == servers


@pytest.mark.slow
def test_models_come_over_as_they_are_with_a_word_on_verification(rig):
    endpoint = {"url": rig.model.url, "ca_certs_path": False}
    models = {"scripted-too": {"type": "ollama", "custom_endpoint": endpoint}, "glm": {"type": "zai_api", "name": "g"}}
    rig.write(rig.home.parent / ".code_puppy/extra_models.json", json.dumps(models))
    assert '"scripted-too": Glasshound always verifies' in section(imported(rig), "To look at")
    assert models.items() <= read_config_json(rig.home / "extra_models.json").items()


@pytest.mark.slow
def test_a_session_never_goes_on_in_the_home_folder_for_want_of_its_own(rig):
    saved = rig.home.parent / ".code_puppy/autosaves"
    for name in ("moved", "unplaced"):
        rig.write(saved / f"{name}.json", session_file(history()))
    rig.write(saved / "moved_meta.json", json.dumps({"scope_key": str(rig.project / "old")}))
    imported(rig)
    assert "old, is gone" in rig.cli("-p", "Go on.", "-r", "moved", "-m", "scripted").stderr
    assert f"This turn works in {rig.project}." in rig.turn(say("ok"), flags="-r unplaced").stderr


def test_a_projects_folder_is_imported_without_a_home_and_waits_for_trust(rig):
    agent = {"name": "reader", "description": "Reads.", "system_prompt": "Read.", "tools": [], "mcp_servers": ["a"]}
    server = {"type": "stdio", "command": sys.executable, "args": [str(MCP_SERVER)]}
    rig.write(".code_puppy/agents/reader.json", json.dumps(agent))
    rig.write(".code_puppy/mcp_servers.json", json.dumps({"mcp_servers": {"a": server, "b": server}}))
    rig.write(".code_puppy/plugins/mine/register_callbacks.py", PLUGIN.replace('get_value("greeting")', '"Woof."'))
    rig.write(".code_puppy/skills/comb/SKILL.md", "---\nname: comb\ndescription: Combs imports\n---\nComb.")
    rig.write(".code_puppy/AGENT.md", "Rule of the project.")
    assert rig.cli("import", "code-puppy", "--dry-run").returncode == 0
    assert not (rig.project / ".glasshound").exists()

    assert "glasshound trust" in section(imported(rig), "To look at")
    servers = read_config_json(rig.project / ".glasshound/mcp_servers.json")["mcp_servers"]
    assert servers == {"a": server, "b": server | {"enabled": False}}
    assert not (rig.home / "mcp_agent_bindings.json").exists()
    rig.turn(say("ok"))
    assert "Rule of the project." in rig.system()
    assert "Combs imports" in rig.system()
    assert "Woof." not in rig.system()

    trust = Trust(rig.project)
    trust.grant(trust.pending())
    rig.turn(say("ok"))
    assert "Woof." in rig.system()
    assert "Copied" not in imported(rig)


def test_a_projects_links_bring_nothing_in_and_put_nothing_out(rig):
    private = rig.write(rig.home.parent / "private.txt", "private")
    skill = rig.write(".code_puppy/skills/comb/SKILL.md", "---\nname: comb\ndescription: Combs\n---\n")
    skill.with_name("notes.txt").symlink_to(private)
    rig.write(".code_puppy/plugins/mine/register_callbacks.py", PLUGIN)
    (rig.home / "plugins").mkdir()
    (rig.project / ".glasshound").mkdir()
    (rig.project / ".glasshound/plugins").symlink_to(rig.home / "plugins")
    assert section(imported(rig), "Could not").count("leads out of the project") == 2
    assert not (rig.project / ".glasshound/skills").exists()
    assert not [*(rig.home / "plugins").iterdir()]


def test_each_folder_is_offered_until_it_is_imported(rig, monkeypatch):
    for kind in ("DATA", "CACHE", "STATE"):
        monkeypatch.delenv(f"XDG_{kind}_HOME", raising=False)

    def offered(project=rig.project, **settings):
        return [item.file for item in find_unimported(project, Settings(**settings))]

    assert offered() == []
    folders = [rig.home.parent / ".code_puppy", rig.project / ".code_puppy"]
    for folder in folders:
        folder.mkdir()
    assert offered() == folders
    assert offered(rig.home.parent) == folders[:1]
    assert offered(other_agents=False) == []
    rig.cli("import", "code-puppy", "--dry-run")
    assert offered() == folders
    imported(rig)
    assert offered() == []
    other = rig.write("other/.code_puppy/AGENTS.md", "").parent
    assert offered(other.parent) == [other]
