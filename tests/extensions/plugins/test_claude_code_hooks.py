"""Hooks written for Claude Code, held to its protocol."""

import json
import shlex

import pytest

from support.rig import lines
from support.scripted import call, edit, say, shell

RECORD = "cat >> ../seen.jsonl; echo >> ../seen.jsonl"


def hook(rig, matcher, command, event="PreToolUse", file=".claude/settings.json", **more):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}
    rig.write(file, json.dumps({"hooks": {event: [group]}}))
    assert rig.cli("trust").returncode == 0


def printing(top=None, **specific):
    return shlex.join(["echo", json.dumps({**(top or {}), "hookSpecificOutput": specific})])


def seen(rig):
    return lines((rig.project.parent / "seen.jsonl").read_text())


def test_each_call_arrives_under_claude_codes_name_and_arguments(rig):
    hook(rig, "", RECORD)
    path = str(rig.write("a.txt", "one two\n"))
    both = [{"old_str": "one", "new_str": "1"}, {"old_str": "two", "new_str": "2"}]
    rig.turn(
        call("read_file", file_path="a.txt", start_line=1),
        call("replace_in_file", file_path="a.txt", replacements=both),
        call("edit_file", file_path="a.txt", content="x", overwrite=True),
        call("grep", search_string="x", directory="a.txt"),
        shell("true", timeout=5),
        call("delete_file", file_path="a.txt"),
    )
    assert [(one["tool_name"], one["tool_input"]) for one in seen(rig)] == [
        ("Read", {"file_path": path, "offset": 1}),
        ("Edit", {"file_path": path, "old_string": "one", "new_string": "1", "replace_all": False}),
        ("Edit", {"file_path": path, "old_string": "two", "new_string": "2", "replace_all": False}),
        ("Write", {"file_path": path, "content": "x"}),
        ("Grep", {"pattern": "x", "path": path}),
        ("Bash", {"command": "true", "timeout": 5000}),
        ("Write", {"file_path": path, "content": ""}),
        ("Bash", {"command": "rm a.txt"}),
    ]
    assert seen(rig)[0]["permission_mode"] == "bypassPermissions"
    assert {"session_id", "transcript_path", "cwd", "tool_use_id"} <= seen(rig)[0].keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("matcher", "step"),
    [
        ("Edit, Bash", shell("true")),
        ("^Ba", shell("true")),
        ("agent_run_shell_command", shell("true")),
        ("WebFetch", call("fetch_url", url="http://127.0.0.1:1/")),
        ("Task", call("invoke_agent", agent_name="coder", prompt="Go.")),
        ("MultiEdit", edit("a.txt", "a", "b")),
    ],
)
def test_a_matcher_meets_its_tool_and_no_other(rig, matcher, step):
    hook(rig, matcher, "echo Not now. >&2; exit 2")
    rig.turn(step, call("calculator", expression="6 * 7"))
    assert "Not now." in rig.sent("tool")[0]
    assert "42" in rig.sent("tool")[1]


@pytest.mark.slow
@pytest.mark.parametrize("file", [".claude/settings.local.json", "../user/.claude/settings.json"])
def test_the_local_file_and_the_users_own_guard_too(rig, file):
    hook(rig, "Bash", "exit 2", file=file)
    rig.turn(shell("touch a"))
    assert not (rig.project / "a").exists()


def test_a_hook_that_says_ask_holds_a_call_in_any_mode(rig):
    hook(rig, "Write", printing(permissionDecision="ask", permissionDecisionReason="Check first."))
    events = rig.events(call("create_file", file_path="a.sql", content="x"))
    (request,) = (event for event in events if event["type"] == "approval_request")
    assert (request["why"], request["reason"]) == ("plugin_asks", "Check first.")
    assert not (rig.project / "a.sql").exists()


@pytest.mark.slow
def test_a_hook_that_says_allow_skips_no_approval_and_is_named(rig):
    hook(rig, "Bash", printing(permissionDecision="allow"))
    assert "skips no approval" in rig.turn(shell("touch a"), flags="").stderr
    assert not (rig.project / "a").exists()


@pytest.mark.slow
def test_a_condition_picks_the_calls(rig):
    hook(rig, "Bash", "echo No pushing. >&2; exit 2", **{"if": "Bash(git push:*)"})
    rig.turn(shell("echo $((6 * 7))"), shell("true && git push"))
    assert "42" in rig.sent("tool")[0]
    assert "No pushing." in rig.sent("tool")[1]


@pytest.mark.slow
def test_changed_input_is_what_runs_and_what_the_rules_judge(rig):
    hook(rig, "Bash", printing(updatedInput={"command": "touch b", "timeout": 9000}))
    rig.turn(shell("touch a"))
    assert [path.name for path in rig.project.glob("?")] == ["b"]
    rig.write(rig.home / "allow_rules.txt", "deny run touch b\n")
    rig.turn(shell("touch a"))
    assert "forbids" in rig.sent("tool")[0]


@pytest.mark.slow
def test_an_edit_can_be_changed_and_a_change_that_cannot_be_made_blocks(rig):
    file = rig.write("a.txt", "old\n")
    changed = {"file_path": str(file), "old_string": "old", "new_string": "theirs"}
    hook(rig, "Edit", printing(updatedInput=changed))
    rig.turn(call("delete_snippet", file_path="a.txt", snippet="old"))
    assert file.read_text() == "old\n"
    rig.turn(edit("a.txt", "old", "new"))
    assert file.read_text() == "theirs\n"
    file.write_text("old old\n")
    hook(rig, "Edit", printing(updatedInput={**changed, "replace_all": True}))
    rig.turn(edit("a.txt", "old", "new"))
    assert file.read_text() == "theirs theirs\n"


@pytest.mark.slow
@pytest.mark.parametrize(("command", "told"), [("exit 1", "status 1"), ("sleep 30", "within 1 s")])
def test_a_hook_that_fails_is_reported_and_blocks_nothing(rig, command, told):
    hook(rig, "Bash", command, timeout=1)
    assert told in rig.turn(shell("touch a")).stderr
    assert (rig.project / "a").exists()


@pytest.mark.slow
def test_a_long_answer_counts_and_one_that_cannot_be_read_asks(rig):
    hook(rig, "Bash", printing(permissionDecisionReason="x" * 30_000, permissionDecision="deny"))
    rig.turn(shell("touch a"))
    hook(rig, "Bash", """echo '{"decision": "block",}'""")
    rig.turn(shell("touch b"))
    assert not list(rig.project.glob("?"))


@pytest.mark.slow
def test_our_own_hooks_above_a_sub_folder_are_named(rig):
    rig.write(".glasshound/hooks.json", "{}")
    rig.write(".git/HEAD", "")
    rig.project = rig.write("api/a.txt", "").parent
    assert "do not run in a sub-folder" in rig.turn().stderr


@pytest.mark.slow
def test_a_hook_can_end_the_turn(rig):
    hook(rig, "Bash", printing({"continue": False, "stopReason": "Enough."}))
    process = rig.begin(shell("touch a"), shell("touch b"))
    assert "Enough." in process.communicate(timeout=30)[1]
    assert process.returncode
    assert not list(rig.project.glob("?"))


@pytest.mark.slow
def test_after_a_call_a_hook_can_replace_its_output_and_a_failure_has_its_own_event(rig):
    hook(rig, "Bash", printing(updatedToolOutput="Redacted."), "PostToolUse")
    hook(rig, "Bash", RECORD, "PostToolUseFailure", ".claude/settings.local.json")
    rig.turn(shell("echo quince"), shell("echo medlar; false"))
    assert rig.sent("tool")[0] == "Redacted."
    assert "medlar" in rig.sent("tool")[1]
    assert ["medlar" in one["error"] for one in seen(rig)] == [True]


@pytest.mark.slow
def test_a_session_start_hook_runs_for_its_source_alone(rig):
    hook(rig, "resume", "echo Welcome back.", "SessionStart")
    rig.turn()
    rig.turn(flags="-c")
    assert rig.sent("user") == ["Do the task.", "Do the task.\n\nWelcome back."]


@pytest.mark.slow
def test_what_does_not_run_here_is_named(rig):
    asking = {"hooks": [{"type": "prompt", "prompt": "Is this safe?"}, {"command": "exit 2"}]}
    later = {"matcher": "compact", "hooks": [{"command": "true"}]}
    listed = {
        "PreToolUse": [asking, {**later, "matcher": "Bash(rm *)"}],
        "PermissionRequest": [later],
        "SessionStart": [later],
    }
    rig.write("../user/.claude/settings.json", json.dumps({"hooks": listed}))
    warnings = rig.turn(shell("touch a")).stderr
    assert (
        "PreToolUse (type prompt), PreToolUse (matcher Bash(rm *)), PermissionRequest, SessionStart (matcher compact)"
        in warnings
    )
    assert not (rig.project / "a").exists()


@pytest.mark.slow
def test_a_hook_with_arguments_needs_no_quoting(rig):
    hook(rig, "Bash", "touch", args=["${CLAUDE_PROJECT_DIR}/two words; $x"])
    rig.turn(shell("true"))
    assert (rig.project / "two words; $x").exists()


def test_a_stop_hook_keeps_the_turn_going_until_it_is_content(rig):
    hook(rig, "", f"{RECORD}; test -e done || {{ echo Run the tests. >&2; exit 2; }}", "Stop")
    done = rig.turn(say("Early."), shell("touch done"), say("Finished."))
    assert "Run the tests." in rig.sent("user")[-1]
    assert [(one["stop_hook_active"], one["last_assistant_message"]) for one in seen(rig)] == [
        (False, "Early."),
        (True, "Finished."),
    ]
    assert done.stdout == "Finished.\n"


@pytest.mark.slow
def test_a_stop_hook_that_is_never_content_is_overruled(rig):
    hook(rig, "", printing({"decision": "block", "reason": "More."}), "Stop")
    done = rig.turn(*(say(f"Reply {number}.") for number in range(9)))
    assert len(rig.model.requests) == 9
    assert "8 times" in done.stderr
    rig.turn(say("Once."), flags="--set other_agents=false")
    assert len(rig.model.requests) == 10


@pytest.mark.slow
def test_a_subagent_stop_hook_continues_only_the_sub_agent(rig):
    hook(rig, "explorer", """grep -q '"stop_hook_active":true' || exit 2""", "SubagentStop")
    rig.turn(call("invoke_agent", agent_name="explorer", prompt="Look."), say("Early."), say("Thorough."), say("ok"))
    assert "Thorough." in rig.sent("tool")[-1]


@pytest.mark.slow
def test_a_failing_check_in_hooks_json_does_not_continue_the_turn(rig):
    hook(rig, "", "echo Untidy. >&2; exit 1", "Stop", file=".glasshound/hooks.json")
    assert "Untidy." in rig.turn(say("ok")).stderr
    assert len(rig.model.requests) == 1
