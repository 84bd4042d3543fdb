"""The list of what became of a set-up made for other agents."""

import json
import sys
from pathlib import Path

import pytest

import support
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.other_agents import SetupItem
from glasshound.core.trust import Trust
from glasshound.journal.store import Journal
from glasshound.ui.commands.setup import summary_rows
from support.rig import soon
from support.scripted import call, say, shell, tool_names
from support.terminal import DOWN, ENTER, Terminal

SETTINGS = {
    "permissions": {"allow": ["Bash(make:*)", "Write(src/**)"], "defaultMode": "bypassPermissions"},
    "hooks": {"Stop": [{"hooks": [{"command": "true"}, {"type": "prompt", "prompt": "Done?"}]}]},
    "statusLine": {"type": "command", "command": "date"},
}


@pytest.fixture(autouse=True)
def project(rig):
    rig.write("CLAUDE.md", "Be brief.")
    rig.write(".claude/settings.json", json.dumps(SETTINGS))
    rig.write(".code_puppy/plugins/mine/register_callbacks.py", "")
    rig.write(".cursorignore", "private")


def test_doctor_says_what_is_used_what_waits_and_what_is_not_used(rig):
    before = rig.cli("doctor").stdout
    assert "Used · rules: CLAUDE.md" in before
    assert "Needs trust · permissions: Bash(make:*)" in before
    assert "Needs trust · hooks: Stop\n" in before
    assert before.endswith("`glasshound trust` turns on what needs trust.\n")
    for name in ("statusLine", "defaultMode bypassPermissions", "Stop (type prompt)", ".code_puppy", ".cursorignore"):
        assert any(line.startswith("  Not used") and f"{name} — " in line for line in before.splitlines()), name
    assert "hooks: Stop: true" in rig.cli("trust").stdout
    after = rig.cli("doctor", "--all").stdout
    assert "Used · permissions: Bash(make:*) (.claude/settings.json)" in after
    assert "Not used · permissions: Write(src/**)" in after
    assert "Needs trust" not in after


def test_the_summary_stays_short(rig):
    items = [SetupItem("skill", f"s{number}", rig.project) for number in range(256)]
    reasons = (LocalizedMessage("switching.unread", {"where": str(number)}) for number in range(256))
    items += [SetupItem("skill", "bad", rig.project, "unused", reason) for reason in reasons]
    texts = [text for _, _, text in summary_rows(items, "en")]
    assert texts[0] == "s0, s1, s2, s3 … +252"
    assert texts[5:] == ["… and 252 more, for other reasons"]


@pytest.mark.slow
def test_a_first_run_tells_of_it_once(rig):
    assert "glasshound doctor" not in rig.turn(say("ok"), flags="--set other_agents=false").stderr
    assert "glasshound doctor" in rig.turn(say("ok")).stderr
    assert "glasshound doctor" not in rig.turn(say("ok")).stderr
    first = Terminal(rig, "-m", "scripted")
    first.see("statusLine", "Bash(make:*)", "Trust these files?")
    assert not first.shows("Read it, then run")
    first.type(DOWN + ENTER)
    first.see("Trusted in")
    second = Terminal(rig, "-m", "scripted")
    rig.model.script[:] = [say("A reply.")]
    second.do("Hi", "A reply.")
    assert not second.shows("statusLine")
    second.do("/doctor", "statusLine")


def test_the_question_of_trust_shows_what_a_server_runs_without_its_secrets(rig):
    server = {"command": "npx", "args": ["box", "--token", "hunter2hunter2"], "env": {"AREA": "quince"}}
    rig.write(".mcp.json", json.dumps({"mcpServers": {"box": server}}))
    assert "box — `AREA=… npx box --token [masked key]`" in rig.cli("trust", "--dry-run").stdout


def test_the_question_of_trust_keeps_a_hooks_code_out_of_its_comment(rig):
    hooks = {"Stop": [{"hooks": [{"command": "# Tidy up\nmake clean"}]}]}
    rig.write(".claude/settings.json", json.dumps({"hooks": hooks}))
    assert "Stop: # Tidy up\n      │ make clean\n" in rig.cli("trust", "--dry-run").stdout


def test_servers_that_lack_variables_share_a_row(rig):
    reasons = {name: LocalizedMessage("mcp.unset", {"name": name, "variable": name.upper()}) for name in "ab"}
    items = [SetupItem("server", name, rig.project, "unused", reason) for name, reason in reasons.items()]
    [(_, _, text)] = summary_rows(items, "en")
    assert text.startswith("a (A), b (B) — Set the variables")


@pytest.mark.parametrize(("count", "told"), [(2, "- checker1: Checks spelling."), (100, "There are 100.")])
def test_the_model_is_told_of_markdown_agents_and_can_ask_for_a_size(rig, count, told):
    for number in range(count):
        text = f"---\nname: checker{number}\ndescription: Checks spelling.\n---\nYou check."
        rig.write(f".claude/agents/{number}.md", text)
    rig.turn(call("Task", subagent_type="checker1", prompt="Look.", model="haiku"), say("No typos."), say("ok"))
    assert told in rig.system()
    assert "invoke_agent" in tool_names(rig.model.requests[0])
    assert rig.sent("tool")[0].startswith("No typos.")
    assert "not applied" not in rig.sent("tool")[0]


@pytest.mark.slow
def test_a_command_shows_as_typed_and_loading_its_checkpoint_again_adds_no_session(rig):
    rig.write(".claude/settings.json", "{}")
    rig.write(".claude/commands/go.md", "A long procedure for $ARGUMENTS.")
    terminal = Terminal(rig, "-m", "scripted")
    terminal.see("/doctor all")
    rig.model.script[:] = [say("A reply.")]
    terminal.do("/go north", "A reply.")
    terminal.do("/save a", "/load a")
    terminal.do("/load a", "goes on from the checkpoint")
    assert not terminal.shows("A long procedure")
    terminal.do("/load a", "That is this session")
    terminal.do("/clear", "To resume")
    with Journal(rig.home) as journal:
        checkpoint = journal.find("a")
        assert soon(lambda: not any(map(journal.is_owned, journal.unused_loads(checkpoint))))
        journal.session_to_resume(checkpoint)
        assert [info.title for info in journal.sessions()] == ["/go north"] * 2


PLUGIN = """
import asyncio
from code_puppy.callbacks import register_callback

def tidy():
    from code_puppy.config import get_terminal_tty

async def start():
    asyncio.create_task(asyncio.to_thread(tidy))

register_callback("startup", start)
register_callback("custom_command_help", lambda: [("fetch-ball", "Fetch")])
"""


@pytest.mark.slow
def test_a_plugins_faults_are_reported_as_its_own(rig):
    rig.write(".claude/settings.json", "{}")
    rig.write(rig.home / "plugins/stray/register_callbacks.py", PLUGIN)
    terminal = Terminal(rig, "-m", "scripted")
    terminal.see("stray", "code_puppy.config.get_terminal_tty")
    assert not terminal.shows("fault of its own")
    terminal.do("/fetch-ball", "did not answer it")


def in_subfolder(rig):
    """Give the repository one of each thing that needs trust, and return its top and a folder inside."""
    guard = 'cat >/dev/null; echo "Guarded from $PWD for $CLAUDE_PROJECT_DIR" >&2; exit 2'
    hooks = {"PreToolUse": [{"matcher": "Write", "hooks": [{"command": guard}]}]}
    rig.write(".git/HEAD", "")
    rig.write(".claude/settings.json", json.dumps({"permissions": {"allow": ["Bash(touch:*)"]}, "hooks": hooks}))
    rig.write(".claude/agents/checker.md", "---\nname: checker\ndescription: Checks\n---\nCheck.")
    rig.write(".claude/commands/go.md", "---\nallowed-tools: Bash(make:*)\n---\nGo.")
    rig.write("server.py", (Path(support.__file__).parent / "mcp_server.py").read_text())
    server = {"command": sys.executable, "args": ["./server.py", "root", "ping"]}
    rig.write(".mcp.json", json.dumps({"mcpServers": {"local": server}}))
    return rig.project, rig.write("api/v1/a.txt", "").parent


@pytest.mark.slow
def test_the_set_up_at_the_top_of_a_repository_works_in_a_subfolder_once_trusted_there(rig):
    top, rig.project = in_subfolder(rig)
    assert "../../.mcp.json" in rig.turn(say("ok")).stderr
    assert "local_ping" not in tool_names(rig.model.requests[-1])
    assert "../../.claude/agents/checker.md" in rig.cli("trust").stdout
    rig.turn(shell("touch allowed"), call("create_file", file_path="b.txt", content=""), say("ok"), flags="")
    assert "local_ping" in tool_names(rig.model.requests[-1])
    assert (rig.project / "allowed").exists()
    assert f"Guarded from {top} for {top}" in rig.sent("tool")[-1]
    rig.project = top
    assert "Needs trust" not in rig.cli("doctor").stdout


@pytest.mark.slow
def test_trust_at_the_top_holds_in_a_subfolder_and_can_be_revoked_there(rig):
    _, inside = in_subfolder(rig)
    rig.cli("trust")
    rig.project = inside
    assert "Needs trust" not in rig.cli("doctor").stdout
    rig.cli("trust", "--revoke")
    listed = rig.cli("doctor").stdout
    assert "Used · rules: ../../CLAUDE.md" in listed
    for kind in ("commands", "agents", "MCP servers", "permissions", "hooks"):
        assert f"Needs trust · {kind}" in listed


def test_a_repository_of_dotfiles_lends_nothing_to_the_folders_in_it(rig, monkeypatch):
    top, inside = in_subfolder(rig)
    monkeypatch.setenv("HOME", str(top))
    assert Trust(inside).present() == []
