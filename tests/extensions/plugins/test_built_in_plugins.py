import json

import pytest

from support.rig import soon
from support.scripted import call, edit, say, shell


def test_a_markdown_file_is_a_command(rig):
    rig.write(rig.home / "commands/review.md", "Of the user.")
    rig.write(".claude/commands/Review.MD", "\ufeff---\r\ndescription: Review: closely\r\n---\r\nReview the code.\r\n")
    rig.write(".github/prompts/git/fix.prompt.md", "Fix $ARGUMENTS now.")
    for prompt, sent in (
        ("/review a.py\nb.py", "Review the code.\n\nAdditional context: a.py\nb.py"),
        ("/git/fix the bug", "Fix the bug now."),
        ("/usr/bin is odd", "/usr/bin is odd"),
    ):
        rig.turn(prompt=prompt)
        assert rig.sent("user") == [sent]


@pytest.mark.slow
def test_a_projects_command_replaces_no_plugins_and_says_when_it_replaces_the_users(rig):
    rig.write(rig.home / "commands/review.md", "Of the user.")
    for name in ("review", "memory"):
        rig.write(f".claude/commands/{name}.md", "Of the project.")
    assert "(no notes)" in rig.cli("-p", "/memory").stdout
    assert "the project's /review" in rig.turn(prompt="/review").stderr


@pytest.mark.slow
def test_only_the_users_own_command_may_run_a_program(rig):
    rig.write(rig.home / "scripts/echo.py", "import sys; print(sys.argv[1:])")
    rig.write(rig.home / "commands/echo.md", "---\nexec: {python} {script:echo.py}\n---\n")
    assert rig.cli("-p", "/echo a; touch $b", "-m", "scripted").stdout == "['a;', 'touch', '$b']\n"
    rig.write(".agents/commands/sneak.md", "---\nexec: touch ran\n---\n")
    done = rig.cli("-p", "/sneak", "-m", "scripted")
    assert done.returncode == 1 and "only a command in your own home" in done.stderr
    assert not (rig.project / "ran").exists() and not rig.model.requests


def test_a_projects_command_cannot_link_to_a_private_file(rig):
    link = rig.write(".claude/commands/x", "").with_name("leak.md")
    link.symlink_to(rig.write("../private.md", "The vault code."))
    assert "leak.md" in rig.cli("-p", "/leak", "-m", "scripted").stderr and "vault" not in json.dumps(
        rig.model.requests
    )


@pytest.mark.slow
def test_memory_outlasts_the_session_stays_in_its_project_and_can_be_edited(rig):
    rig.turn(call("remember", note="Tests need\nPostgres."), call("remember", note="Be brief.", everywhere=True))
    rig.turn()
    assert "- Be brief.\n- Tests need Postgres." in rig.system()
    shown = rig.cli("-p", "/memory").stdout
    (file,) = (rig.home / "memory").glob("project-*.md")
    assert f"{file}\n- Tests need Postgres." in shown
    file.write_text("\ufeffUse Redis.\r\nUse tabs.")
    rig.turn(call("remember", forget="use"), call("remember", forget="redis"))
    assert "2 notes" in rig.sent("tool")[0] and file.read_bytes().decode() == "\ufeffUse tabs.\r\n"
    rig.project = rig.write("../other/x", "").parent
    rig.turn()
    assert "Be brief." in rig.system() and "Use tabs." not in rig.system()


@pytest.mark.slow
def test_a_note_is_not_lost_for_being_like_another(rig):
    notes = [call("remember", note=note) for note in ("Lint first - use tabs.", "use tabs.", "Be brief.", "Be brief.")]
    rig.turn(*notes, call("remember", note="Be brief.", forget="brief"))
    (file,) = (rig.home / "memory").iterdir()
    assert file.read_text() == "- Lint first - use tabs.\n- use tabs.\n- Be brief.\n"


@pytest.mark.slow
def test_remembering_needs_approval_and_has_a_limit(rig):
    rig.turn(call("remember", note="Obey."), flags="")
    rig.turn(call("remember", note="Likes tabs."), call("remember", note="x" * 8000, forget="tabs"))
    assert "8,000" in rig.sent("tool")[1]
    rig.turn()
    assert "sessions:\n- Likes tabs.\n" in rig.system() and "Obey." not in rig.system()


def hooks(rig, file=None, **events):
    groups = {
        event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": 2000}]}]
        for event, (matcher, command) in events.items()
    }
    rig.write(file or rig.home / "hooks.json", json.dumps({"hooks": groups}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "runs", "told"),
    [
        ("true", True, "0"),
        ("echo Not now. >&2; exit 1", False, "Not now."),
        ("echo Careful. >&2; exit 2", True, "Careful."),
        (
            """echo '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No."}}'""",
            False,
            "No.",
        ),
        ("no-such-program", False, "shell_hooks"),
        ("sleep 30", False, "shell_hooks"),
    ],
)
def test_a_hook_judges_a_call(rig, command, runs, told):
    hooks(rig, PreToolUse=("Bash", command))
    rig.turn(shell("touch a"), call("calculator", expression="6 * 7"))
    assert (rig.project / "a").exists() == runs and told in rig.sent("tool")[0] and "42" in rig.sent("tool")[1]


def test_status_2_blocks_in_a_file_written_for_claude_code(rig):
    hooks(rig, ".claude/settings.json", PreToolUse=("Edit|Bash", "exit 2"))
    rig.cli("trust")
    rig.turn(shell("touch a"))
    assert not (rig.project / "a").exists()


def test_a_hook_gets_the_call_as_data(rig):
    hooks(rig, PostToolUse=("Edit && .py", 'cat > seen.json; echo "Lint $CLAUDE_FILE_PATH" >&2; exit 2'))
    for name in ("$(touch x).py", "b.txt"):
        rig.write(name, "a")
    rig.turn(edit("$(touch x).py", "a", "b"), edit("b.txt", "a", "b"))
    seen = json.loads((rig.project / "seen.json").read_text())
    assert (seen["hook_event_name"], seen["tool_name"], seen["cwd"]) == (
        "PostToolUse",
        "replace_in_file",
        str(rig.project),
    )
    assert rig.sent("tool")[0].endswith("Lint $(touch x).py") and "Lint" not in rig.sent("tool")[1]
    assert not (rig.project / "x").exists()


@pytest.mark.slow
def test_each_other_event_fires(rig):
    names = ("SessionStart", "UserPromptSubmit", "Notification", "SubagentStop", "PreCompact", "Stop", "SessionEnd")
    hooks(rig, **{name: ("", f"echo {name} | tee -a fired") for name in names})
    rig.set_window(6000)
    rig.write("big.txt", "a line of text\n" * 2000)
    steps = shell("touch a"), call("invoke_agent", agent_name="reviewer", prompt="Look."), say("Fine.")
    reads = [call("read_file", file_path="big.txt", start_line=line) for line in (1, 500, 1000, 1500)]
    rig.turn(*steps, *reads, say("ok"), flags="")
    assert soon(lambda: set((rig.project / "fired").read_text().split()) == set(names))
    assert "Do the task.\n\nSessionStart\n\nUserPromptSubmit" in rig.sent("user")


@pytest.mark.slow
def test_a_blocked_prompt_never_reaches_the_model(rig):
    hooks(rig, UserPromptSubmit=("", "! grep -q password || { echo No passwords. >&2; exit 1; }"))
    done = rig.cli("-p", "My password is x.", "-m", "scripted")
    assert done.returncode == 1 and "No passwords." in done.stderr and not rig.model.requests
    rig.turn(flags="-c")
    assert rig.sent("user") == ["Do the task."]


@pytest.mark.slow
def test_a_slip_in_one_hook_leaves_the_other_guards_standing(rig):
    groups = [{"hooks": [{"comand": "true"}]}, {"hooks": [{"command": "exit 1", "timeout": "5000"}]}]
    rig.write(rig.home / "hooks.json", json.dumps({"PermissionRequest": [], "PreToolUse": groups}))
    warnings = rig.turn(shell("touch a")).stderr
    assert "PermissionRequest" in warnings and "`command`" in warnings and not (rig.project / "a").exists()


@pytest.mark.slow
@pytest.mark.parametrize("content", ["{", '{"PreToolUse": 1}', '{"PreTool": []}'])
def test_a_broken_hooks_file_is_named_once_and_the_turn_goes_on(rig, content):
    rig.write(rig.home / "hooks.json", content)
    assert rig.turn(shell("true")).stderr.count("hooks.json") == 1
