"""How calls, their results and their approvals are drawn."""

import pytest
from rich.console import Console, Group

from glasshound.core.events import ApprovalRequest, ToolCall, ToolResult
from glasshound.tools.files.diff import unified_diff
from glasshound.ui.terminal.blocks import note
from glasshound.ui.terminal.calls import CallView
from support.scripted import SHELL, call, patch, say, shell

EDIT = unified_diff(b"old\n", b"new\n", "a/a.py", "b/a.py")


def drawn(*blocks, width=100):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(Group(*blocks))
    return [row.rstrip() for row in captured.get().splitlines()]


def ended(name, arguments, observation, outcome="ok", **fields):
    result = ToolResult("c", name, outcome, observation, **fields)
    return drawn(*CallView(ToolCall("c", name, arguments)).ended(result, "en", heading_shown=False))


def proposed(diff):
    request = ApprovalRequest("c", "apply_patch", "edit", "a.py", diff)
    return drawn(*CallView(ToolCall("c", "apply_patch", {})).proposed(request, "en"))


def test_an_edits_notes_follow_it_in_order_and_keep_both_ends():
    errors = [f"a.py:{number}: undefined" for number in range(1, 31)]
    rows = ended("replace_in_file", {}, "\n".join(["Edited a.py.", "New errors:", *errors]), diff=EDIT)
    assert rows[4:7] == ["  └ Edited a.py.", "    New errors:", "    a.py:1: undefined"]
    assert "    … more lines: 19 (Ctrl-O shows all)" in rows
    assert rows[-1] == "    a.py:30: undefined"


def test_a_commands_changes_are_named_and_follow_its_output():
    observation = "1 file formatted\n[Exit status 0]\n[Changed files: a.py]"
    rows = ended(SHELL, {"command": "fmt", "timeout": 5}, observation, diff=EDIT, from_snapshots=True)
    assert rows[:3] == ["● $ fmt (timeout=5)", "  1 file formatted", "  └ Exit status 0"]
    assert rows[3:5] == ["  Changed files: a.py", "  --- a/a.py"]


def test_a_deleted_file_does_not_bury_the_other_changes():
    deletion = unified_diff(b"line\n" * 500, b"", "a/big.txt", "/dev/null")
    moved = unified_diff(b"old\n", b"new\n", "a/b.py", "b/c.py")
    rows = proposed(deletion + moved + unified_diff(b"", b"x\n", "/dev/null", "b/d.py") + EDIT)
    assert rows.count("  -line") == 10
    assert "  … and the rest of the file, 490 lines" in rows
    assert rows[-4:] == ["  • big.txt (removed)", "  • b.py → c.py", "  • d.py (new)", "  • a.py"]


def test_text_that_looks_like_a_deletion_is_shown_whole():
    added = b"++ /dev/null\n" + b"".join(b"line %d\n" % number for number in range(50))
    assert "  +line 49" in proposed(unified_diff(b"-- a/x\n", added, "a/a.py", "b/a.py"))


def test_chinese_fills_each_row_and_no_row_starts_with_a_stop():
    rows = drawn(note("請在 /tmp 中執行這個指令，然後再試一次。"), width=24)
    assert rows == ["  請在 /tmp 中執行這個指", "  令，然後再試一次。"]


@pytest.mark.slow
def test_what_is_worded_for_the_model_is_put_in_the_users_terms(rig, launch):
    rig.write("utils.py", "")
    steps = call("read_file", file_path="util.py"), call("grep", bogus=1), shell("sleep 60", background=True)
    terminal = launch(*steps, say("Done."), flags="-m scripted --yes")
    terminal.do("go", "utils.py", "grep did not run", "Running in the background as job 1 (/jobs)", "Done.")
    assert not terminal.shows('"properties"')
    assert not terminal.shows("shell_job")


@pytest.mark.slow
def test_a_deletion_is_asked_about_as_one(rig, launch):
    rig.write("a.txt", "a\n")
    terminal = launch(patch("*** Delete File: a.txt"))
    terminal.enter("go")
    terminal.see("Delete this file?")


@pytest.mark.slow
def test_a_stray_key_leaves_an_approval_open(rig, launch):
    terminal = launch(patch("*** Add File: a.txt\n+a", "*** Add File: b.txt\n+b"))
    terminal.enter("go")
    terminal.see("Change these 2 files?", "then Enter")
    for slip in ("1", "yy"):
        terminal.type(slip)
        terminal.see_draft(slip)
        terminal.enter("")
        terminal.see_draft("")
    terminal.do("y", "All done.")
    assert (rig.project / "b.txt").exists()


@pytest.mark.slow
def test_a_resumed_session_shows_the_command_that_was_always_allowed(launch):
    terminal = launch(shell("touch one"))
    terminal.enter("go")
    terminal.see("Run this command?")
    terminal.do("a", "All done.")
    terminal.enter("/exit")
    assert terminal.exit_status() == 0
    launch(flags="-c").see("● $ touch one", "All done.")


@pytest.mark.slow
def test_a_pickers_long_question_is_shown_whole(launch):
    command = "sleep 60 # " + "word " * 6 + "last"
    terminal = launch(shell(command, background=True), say("Started."), flags="-m scripted --yes", columns=40)
    terminal.do("go", "Started.")
    terminal.enter("/exit")
    terminal.see(f"Leaving stops the jobs that are running: {command}")
