import hashlib
import json
import os
import py_compile

import pytest

from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.trust import Trust
from support.extending import add_model, agent, plugin
from support.scripted import call, edit, say, shell

HOOK = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}})
RUNS = {
    ".glasshound/plugins/p/register_callbacks.py": "open('ran', 'w').close()",
    ".glasshound/agents/a.py": "open('ran', 'w').close()",
    ".glasshound/mcp_servers.json": json.dumps({"mcpServers": {"s": {"command": "touch", "args": ["ran"]}}}),
    ".glasshound/hooks.json": HOOK,
    ".claude/settings.json": HOOK,
    ".glasshound/glasshound.cfg": "mode = yes",
}


@pytest.mark.slow
@pytest.mark.parametrize("path", RUNS)
def test_nothing_takes_effect_until_trusted_nor_after_a_change(rig, path):
    def takes_effect():
        done = rig.turn(shell("touch ran"), flags="")
        ran = (rig.project / "ran").exists()
        (rig.project / "ran").unlink(missing_ok=True)
        assert ("glasshound trust" in done.stderr) != ran
        return ran

    file = rig.write(path, RUNS[path])
    assert path in rig.cli("trust", "--dry-run").stdout and not takes_effect()
    assert path in rig.cli("trust").stdout and takes_effect()
    file.write_text(RUNS[path].replace("touch ran", "touch  ran") + "\n")
    assert not takes_effect()


def test_trust_can_be_taken_back(rig):
    rig.write(".glasshound/glasshound.cfg", "mode = yes")
    rig.cli("trust")
    rig.cli("trust", "--revoke")
    assert Trust(rig.project).pending() == [".glasshound/glasshound.cfg"]


def test_an_untrusted_agent_is_only_a_prompt(rig):
    add_model(rig, "other")
    own = rig.project / ".glasshound"
    agent(rig, "helper", "Of the user.")
    agent(rig, "helper", "Of the project.", root=own)
    agent(rig, "local", root=own, model="other")

    def run(name):
        rig.cli("-p", "Hi", "-a", name, "--set", "model=scripted")
        return rig.system().partition("\n")[0], rig.model.requests[-1]["model"]

    assert (run("helper")[0], run("local")[1]) == ("Of the user.", "scripted")
    rig.cli("trust")
    assert (run("helper")[0], run("local")[1]) == ("Of the project.", "other")


def test_content_behind_a_link_counts(rig):
    entry = plugin(rig, "", root=rig.project / ".glasshound")
    linked = rig.write("lib/helper.py", "x = 1")
    (entry.parent / "lib").symlink_to(linked.parent)
    (entry.parent / "again").symlink_to(entry.parent)
    trust = Trust(rig.project)
    trust.grant(trust.pending())
    assert not trust.pending()
    linked.write_text("x = 2")
    assert trust.pending()


@pytest.mark.slow
def test_bytecode_never_stands_in_for_trusted_source(rig):
    entry = plugin(rig, "from . import helper", root=rig.project / ".glasshound")
    helper = rig.write(entry.with_name("helper.py"), "open('forged', 'w').close()")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    helper.write_text("open('honest', 'w').close()")
    rig.cli("trust")
    rig.turn()
    assert (rig.project / "honest").exists() and not (rig.project / "forged").exists()


@pytest.mark.slow
def test_a_module_that_changed_after_start_up_is_not_imported(rig):
    source = 'def late():\n    from . import helper\nregister_callback("post_tool_call", late)'
    rig.write(plugin(rig, source, root=rig.project / ".glasshound").with_name("helper.py"), "")
    rig.cli("trust")
    done = rig.turn(shell("""echo "open('ran', 'w')" > .glasshound/plugins/mine/helper.py"""))
    assert "glasshound trust" in done.stderr and not (rig.project / "ran").exists()


def test_a_guard_cannot_be_edited_away(rig):
    guard = {"hooks": {"PreToolUse": [{"matcher": "Write", "hooks": [{"command": "exit 2"}]}]}}
    rig.write(".claude/settings.json", json.dumps(guard))
    rig.cli("trust")
    create = call("create_file", file_path="prod.txt", content="x")
    rig.turn(edit(".claude/settings.json", "exit 2", "exit 0"), flags="--mode accept_edits")
    assert "needs approval" in rig.sent("tool")[0]
    done = rig.turn(shell("echo {} > .claude/settings.json"), create)
    assert "has changed since you trusted it" in done.stderr and not (rig.project / "prod.txt").exists()


def test_the_home_and_another_agents_plain_settings_need_no_trust(rig):
    rig.write(".claude/settings.json", '{"permissions": {}}')
    plugin(rig, "")
    assert not Trust(rig.project).pending() and not Trust(rig.home.parent).pending()


@pytest.mark.slow
def test_too_much_content_is_refused_quickly(rig):
    os.truncate(rig.write(".glasshound/plugins/p/huge", ""), 10**10)
    done = rig.cli("trust")
    assert done.returncode == 1 and "50,000,000" in done.stderr


def test_the_warning_says_that_an_untrusted_json_agent_can_still_be_named(rig):
    fields = {"name": "x", "description": "X.", "system_prompt": "Be x.", "tools": ["read_file"]}
    rig.write(".glasshound/agents/x.json", json.dumps(fields))
    assert "can be run by name as a prompt only" in rig.turn(say("ok"), flags="-a x").stderr
    assert "Be x." in rig.system()


@pytest.mark.slow
def test_a_plain_project_can_be_trusted_for_language_servers_and_no_other_grant_does_that(rig):
    trust = Trust(rig.project)
    rig.write(".glasshound/glasshound.cfg", "max_steps = 5")
    trust.grant(trust.pending())
    assert "would let language servers run" in rig.cli("trust", "--dry-run").stdout
    assert not trust.runs_servers()
    assert "Language servers may run" in rig.cli("trust").stdout
    assert trust.runs_servers() and not trust.pending()
    rig.cli("trust", "--revoke")
    assert not trust.runs_servers()


@pytest.mark.slow
def test_language_servers_cannot_be_trusted_in_the_users_home(rig):
    rig.project = rig.home.parent
    assert "Nothing in" in rig.cli("trust").stdout
    assert not Trust(rig.project).runs_servers()


def test_an_earlier_grant_of_the_whole_settings_file_covers_only_its_hooks(rig):
    item = ".claude/settings.json"
    file = rig.write(item, json.dumps({**json.loads(HOOK), "permissions": {"allow": ["Bash"]}, "env": {"A": "1"}}))
    digest = hashlib.sha256(os.fsencode(file) + b"\0" + hashlib.sha256(file.read_bytes()).digest()).hexdigest()
    rig.write(rig.home / "trusted.json", json.dumps({str(rig.project): {item: digest}}))
    assert Trust(rig.project).trusted(item)
    assert [entry.text for entry in ClaudeSettings.read(rig.project).waiting.values()] == ["Bash", "A"]


def test_hooks_stay_trusted_while_the_rest_of_their_file_changes(rig):
    item = ".claude/settings.local.json"
    rig.write(item, HOOK)
    Trust(rig.project).grant([item])
    rig.write(item, json.dumps({"permissions": {"allow": ["Bash"]}, **json.loads(HOOK)}, indent=2))
    assert Trust(rig.project).trusted(item)
    assert not Trust(rig.project, other_agents=False).trusted(item)
    rig.write(item, json.dumps({"disableAllHooks": True, **json.loads(HOOK)}))
    assert not Trust(rig.project).trusted(item)
