"""The list of what became of a set-up made for other agents."""

import json
import sys
from pathlib import Path

import pytest

import support
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.other_agents import SetupItem
from glasshound.core.trust import Trust
from glasshound.ui.commands.setup import summary_rows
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
    assert "Needs trust · hooks: Stop: true" in before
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
    for kind in ("commands", "agents", "MCP servers", "permissions", "hooks"):
        assert f"Needs trust · {kind}" in listed


def test_a_repository_of_dotfiles_lends_nothing_to_the_folders_in_it(rig, monkeypatch):
    top, inside = in_subfolder(rig)
    monkeypatch.setenv("HOME", str(top))
    assert Trust(inside).present() == []
