"""A first prompt, /retry, and the key that expands a call."""

import subprocess

import pytest

from support.scripted import Reply, call, say, shell
from support.terminal import Terminal, ctrl

pytestmark = pytest.mark.slow
MADE = call("create_file", file_path="a.txt", content="a")


def test_a_first_prompt_starts_a_turn_and_the_terminal_stays(rig):
    rig.model.script[:] = [say("Fixed it."), say("You are welcome.")]
    terminal = Terminal(rig, "fix the bug", "-m", "scripted")
    terminal.see("› fix the bug", "Fixed it.")
    terminal.do("Thanks.", "You are welcome.")


def test_a_failed_turn_is_retried_once_with_its_attachments(rig, launch):
    note = rig.write("note.txt", "quince")
    terminal = launch(
        Reply(status=401, error={"message": "Broken."}), say("Better."), flags="-m scripted --attach note.txt"
    )
    terminal.do("Read it.", "Broken.")
    note.unlink()
    terminal.do("/retry", "Better.")
    assert rig.sent("user") == ['Read it.\n\n<file path="note.txt">\nquince\n</file>']


def test_a_plan_that_is_continued_still_needs_approval(rig, launch):
    terminal = launch(call("list_files"), Reply(status=401, error={"message": "Broken."}), MADE, say("The plan."))
    terminal.do("/plan Make it.", "Broken.")
    terminal.do("/retry continue", "Carry out this plan?")
    assert len(rig.sent("tool")) == 2
    assert not (rig.project / "a.txt").exists()


def test_a_mentioned_file_is_read_again_and_the_unwanted_answer_is_gone(rig, launch):
    rig.write("note.txt", "old")
    terminal = launch(say("Unwanted."), say("Better."))
    terminal.do("/retry", "no prompt to run again")
    terminal.do("Read @note.txt please", "Unwanted.")
    rig.write("note.txt", "new")
    terminal.do("/retry", "Better.")
    [prompt] = rig.sent("user", "assistant")
    assert prompt.count("<file") == 1
    assert "\nnew\n" in prompt


@pytest.mark.parametrize("answer", ["Undo", "Keep"])
def test_the_user_decides_what_becomes_of_changed_files(rig, launch, answer):
    terminal = launch(MADE, say("Made."), say("Better."), flags="-m scripted --yes")
    terminal.do("Make it.", "Made.")
    terminal.do("/retry", "What should become of them?")
    terminal.do(answer, "Better.")
    assert (rig.project / "a.txt").exists() == (answer == "Keep")
    assert ("still there: a.txt" in " ".join(rig.sent("user"))) == (answer == "Keep")


def test_some_changes_can_be_kept_and_the_rest_undone(rig, launch):
    terminal = launch(shell("touch a.txt b.txt"), say("Made."), say("Better."), flags="-m scripted --yes")
    terminal.do("Make them.", "Made.")
    terminal.do("/retry", "What should become of them?")
    terminal.do("Choose", "Which paths stay")
    terminal.type(" ")
    terminal.do("", "Better.")
    assert [path.name for path in rig.project.iterdir()] == ["a.txt"]
    assert "still there: a.txt" in " ".join(rig.sent("user"))


def test_a_prompt_that_never_started_is_retried_and_the_turn_before_it_stays(rig, launch):
    terminal = launch(say("First."), say("Second."))
    terminal.do("One.", "First.")
    rig.write("a.txt", b"\0\1\2")
    terminal.enter("Two @a.txt now")
    terminal.see("cannot be attached")
    terminal.see_draft("Two @a.txt now")
    rig.write("a.txt", "text")
    terminal.type(ctrl("u"))
    terminal.do("/retry", "Second.")
    assert rig.sent("assistant") == ["First."]


def test_ctrl_o_expands_each_call_in_turn_even_while_one_waits(rig, launch):
    rig.write("a.txt", "first\n\x1b[2Jquince\nlast\n")
    terminal = launch(call("read_file", file_path="a.txt"), shell("touch b"), say("Done."))
    terminal.type(ctrl("o"))
    terminal.see("no call yet")
    terminal.do("Look.", "(Ctrl-O)", "$ touch b")
    terminal.type(ctrl("o"))
    terminal.see("call 2 of 2", "command: touch b", "no result yet")
    terminal.type(ctrl("o"))
    terminal.see("call 1 of 2", "file_path: a.txt", r"\x1b[2Jquince")
    terminal.do("y", "Done.")
    terminal.do("/expand 2", "call 2 of 2 command: touch b What the model got:")


def test_a_review_is_retried_by_the_reviewer_with_its_diff(rig, launch):
    subprocess.run(["git", "init", "-q"], cwd=rig.project, check=True)
    rig.write("a.txt", "quince\n")
    terminal = launch(say("Unwanted."), say("Better."))
    terminal.do("/review", "Unwanted.")
    first = rig.system(), rig.sent("user")
    terminal.do("/retry", "Better.")
    assert (rig.system(), rig.sent("user")) == first
