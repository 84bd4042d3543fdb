"""A call in another agent's form becomes ours before anything else sees it."""

import json

import pytest

from glasshound.core.turn_commands import Stop
from glasshound.journal.conversation import Conversation
from support.driving import drive, of
from support.extending import agent, of_type, plugin
from support.mcp_rig import heard, moody, set_up
from support.scripted import call, say, together
from support.skills import skill_text

EDITS = {
    "claude-code": call("Edit", file_path="a.py", old_string="x = 1", new_string="x = 2"),
    "pi": call("edit", path="a.py", edits=[{"oldText": "x = 1", "newText": "x = 2"}]),
    "codex": call(
        "exec_command",
        cmd="apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: a.py\n@@\n-x = 1\n+x = 2\n*** End Patch\nEOF",
    ),
    "json-string": call(
        "replace_in_file", file_path="a.py", replacements=json.dumps([{"old_str": "x = 1", "new_str": "x = 2"}])
    ),
}


def outcomes(events):
    return [event["outcome"] for event in of_type(events, "tool_result")]


@pytest.mark.parametrize("step", EDITS.values(), ids=EDITS)
def test_an_edit_lands_behind_the_same_gate(rig, step):
    file = rig.write("a.py", b"x = 1\r\ny = 1\r\n")
    assert outcomes(rig.events(step, say("ok"), flags="")) == ["refused"]
    assert file.read_bytes() == b"x = 1\r\ny = 1\r\n"
    rig.turn(step, say("ok"))
    assert file.read_bytes() == b"x = 2\r\ny = 1\r\n"


def test_events_have_our_call_and_the_history_has_the_models(rig):
    rig.write("a.txt", "quince\n")
    events = rig.events(together(call("Read", file_path="a.txt"), call("read_file", file_path="a.txt")), say("ok"))
    translated, plain = of_type(events, "tool_call")
    assert (translated["name"], translated["called"]) == ("read_file", "Read")
    assert "called" not in plain
    assert [result["name"] for result in of_type(events, "tool_result")] == ["read_file"] * 2
    (step,) = (message for message in rig.model.requests[-1]["messages"] if message["role"] == "assistant")
    assert [one["function"]["name"] for one in step["tool_calls"]] == ["Read", "read_file"]


def test_write_replaces_only_a_file_that_was_read(rig):
    file, write = rig.write("a.txt", "mine\n"), call("Write", file_path="a.txt", content="new\n")
    events = rig.events(write, call("read", path="a.txt"), write, say("ok"))
    assert outcomes(events) == ["failed", "ok", "ok"]
    assert file.read_text() == "new\n"


def test_a_result_reaches_the_model_under_the_name_that_it_called(rig):
    conversation = Conversation()
    for event in drive(rig, call("ls"), say("ok")):
        conversation.apply(event)
    assert conversation.messages[-2].name == "ls"


def test_the_user_sees_the_translation_and_the_model_what_was_not_applied(rig):
    rig.write("a.txt", "quince\n")
    done = rig.turn(call("Grep", pattern="quince", head_limit=1), say("ok"))
    assert "grep quince ← Grep" in done.stderr
    assert "a.txt:1:quince" in rig.sent("tool")[0]
    assert "not applied: head_limit" in rig.sent("tool")[0]


def test_deny_rules_hold_for_every_form(rig):
    rig.write(rig.home / "allow_rules.txt", "deny run touch *\ndeny read private/**\n")
    rig.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Agent(Explore)"]}}))
    rig.write("private/a.txt", "quince\n")
    step = together(
        call("shell", command=["bash", "-lc", "touch a"]),
        call("exec_command", cmd="touch a"),
        call("exec_command", cmd="cat a.txt", workdir="private"),
        call("read", filePath="private/a.txt"),
        call("Glob", pattern=f"{rig.project}/private/*"),
        call("Task", subagent_type="Explore", prompt="Look"),
    )
    assert outcomes(rig.events(step, say("ok"))) == ["refused"] * 6


def test_plugins_see_our_call(rig):
    plugin(
        rig, 'register_callback("pre_tool_call", lambda name, given: {"blocked": True, "reason": f"{name} {given}"})'
    )
    rig.turn(call("exec_command", cmd="true", workdir="."), say("ok"))
    assert "agent_run_shell_command {'command': 'true', 'cwd': '.'}" in rig.sent("tool")[0]


def test_a_plugins_tool_wins_over_a_dialect_and_has_its_lists_decoded(rig):
    plugin(rig, "@tool\ndef find(path: str, words: list[str]) -> str:\n    return f'{path} has {len(words)}'")
    rig.turn(call("find", path="[1]", words='["a", "b"]'), say("ok"))
    assert rig.sent("tool") == ["[1] has 2"]


def test_a_skill_a_sub_agent_and_a_job_in_claude_codes_form(rig):
    rig.write(rig.home / "skills/ship/SKILL.md", skill_text("ship", body="Sign with quince."))
    rig.turn(
        call("Skill", skill="ship"),
        call("Task", description="Look", prompt="Look around", subagent_type="Explore"),
        say("Found plums."),
        call("Bash", command="sleep 0.3; echo $((6 * 7))", run_in_background=True),
        call("TaskOutput", task_id="1"),
        say("ok"),
    )
    skill, report, _, output = rig.sent("tool")
    assert "quince" in skill
    assert "plums" in report
    assert "42" in output


def test_a_call_that_a_stop_kept_from_running_is_translated_too(rig):
    step = together(call("bash", command="touch a"), call("Read", file_path="a"))
    events = drive(rig, step, react=lambda event: Stop() if event.type == "approval_request" else None)
    assert [(result.name, result.outcome) for result in of(events, "tool_result")][1] == ("read_file", "stopped")


def test_an_agent_gains_no_tool(rig):
    agent(rig, "reader")
    events = rig.events(together(call("Bash", command="touch a"), call("Read", file_path="b")), flags="--yes -a reader")
    assert outcomes(events) == ["invalid", "failed"]


def test_the_same_call_in_two_forms_is_a_repeat(rig):
    rig.write("a.txt", "quince\n")
    events = drive(rig, call("Read", file_path="a.txt"), call("read", path="a.txt"), say("ok"))
    assert [result.repeated for result in of(events, "tool_result")] == [False, True]


def test_an_edit_of_nothing_cannot_replace_a_file_made_in_the_same_step(rig):
    made = call("Write", file_path="a.txt", content="first\n")
    drive(rig, together(made, call("Edit", file_path="a.txt", old_string="", new_string="x")), say("ok"), mode="yes")
    assert (rig.project / "a.txt").read_text() == "first\n"


def test_a_foreign_call_written_as_text_is_noticed(rig):
    events = drive(rig, say('{"name": "Bash", "arguments": {"command": "ls"}}'), say("ok"))
    assert "turn.call_as_text" in [reminder.cause for reminder in of(events, "reminder")]


@pytest.mark.slow
def test_a_translated_turn_can_be_explained_exported_replayed_and_rewound(rig):
    file = rig.write("a.py", "x = 1\n")
    session = rig.events(EDITS["claude-code"], say("ok"))[0]["session"]
    (made,) = json.loads(rig.cli("explain", session, "--json").stdout)["steps"][0]["calls"]
    assert (made["name"], made["called"]) == ("replace_in_file", "Edit")
    assert "replacements" in made["arguments"]
    assert "← Edit" in rig.cli("export", session, "--format", "html").stdout
    assert rig.cli("replay", session).returncode == 0
    assert rig.cli("rewind", session, "--turn", "1").returncode == 0
    assert file.read_text() == "x = 1\n"


@pytest.mark.slow
def test_a_fork_goes_on_from_a_translated_call(rig):
    rig.write("a.txt", "quince\n")
    session = rig.events(call("Read", file_path="a.txt"), say("ok"))[0]["session"]
    before = rig.model.requests[-1]["messages"]
    rig.model.script[:] = [say("again")]
    assert rig.cli("fork", session, "--step", "2").returncode == 0
    assert rig.model.requests[-1]["messages"][: len(before)] == before


@pytest.mark.slow
def test_a_servers_list_is_decoded_unless_an_alternative_takes_the_string(rig):
    rows = {"properties": {"rows": {"type": "array"}}}
    either = {"anyOf": [{"properties": {"rows": {"type": "string"}}}, rows]}
    set_up(rig, moods=moody(tools=[{"name": "a", "inputSchema": rows}, {"name": "b", "inputSchema": either}]))
    rig.turn(call("moods_a", rows="[1]"), call("moods_b", rows="[1]"), say("ok"))
    assert [one["params"]["arguments"]["rows"] for one in heard(rig, "tools/call")] == [[1], "[1]"]


@pytest.mark.slow
def test_a_servers_tool_answers_to_claude_codes_name_for_it(rig):
    set_up(rig, moods=moody())
    rig.turn(call("mcp__moods__hello"), call("mcp__moods_hello"), say("ok"))
    ran, unknown = rig.sent("tool")
    assert ran.startswith("ran hello {}")
    assert "no tool called" in unknown
