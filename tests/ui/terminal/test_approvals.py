import json

import pytest

from glasshound.core.turn_commands import Decide
from glasshound.journal.store import Journal
from support.rig import soon
from support.scripted import call, edit, patch, say, shell
from support.terminal import BACKSPACE, ENTER, ESC


def held_until(rig, name, reply):
    """The model answers once this file exists."""
    return lambda _: soon((rig.project / name).exists) and reply


def test_an_edit_shows_its_whole_diff_and_waits(rig, launch):
    file = rig.write("a.txt", "old\n")
    terminal = launch(edit("a.txt", "old", "\n".join(f"new {n}" for n in range(200))))
    terminal.enter("go")
    terminal.see("Make this change?", "-old", "+new 0", "+new 120", "+new 199", "always: edit *")
    assert (terminal.look_of("-old").fg, terminal.look_of("+new 199").fg) == ("red", "green")
    terminal.type(ENTER + ENTER + "y")
    terminal.see_draft("y")
    assert file.read_text() == "old\n" and terminal.raw.count(b"\a") == 1
    terminal.do("", "Edited a.txt:1-200.", "All done.")
    assert file.read_text().endswith("new 199\n") and terminal.text.count("+new 5\n") == 1


@pytest.mark.slow
def test_a_patch_names_each_file_in_one_approval(rig, launch):
    rig.write("a.txt", "old\n")
    terminal = launch(patch("*** Update File: a.txt\n*** Move to: b.txt\n-old\n+new", "*** Add File: c.txt\n+more"))
    terminal.enter("go")
    terminal.see(
        "apply_patch a.txt, b.txt, c.txt", "--- a/a.txt", "+++ b/b.txt", "+new", "+++ b/c.txt", "always: edit *"
    )
    terminal.do("y", "Moved a.txt to b.txt.", "Created c.txt.", "All done.")


def test_always_saves_the_rule_that_it_named(rig, launch):
    rig.write(rig.home / "glasshound.cfg", "bell = no\n")
    terminal = launch(shell("touch one"), shell("touch two"))
    terminal.enter("go")
    terminal.see("Run this command?", "$ touch one", "always: run touch *")
    assert b"\a" not in terminal.raw
    terminal.do("A", "All done.")
    assert (rig.project / "two").exists() and "run touch *" in (rig.home / "allow_rules.txt").read_text()


@pytest.mark.slow
def test_always_is_absent_and_does_nothing_where_there_is_no_rule(rig, launch):
    terminal = launch(shell("touch one\necho \x1b[2K\rhidden", cwd="."))
    terminal.enter("go")
    terminal.see("Run this command?", "touch one", r"echo \x1b[2K\rhidden", 'cwd = "."')
    assert not terminal.shows("always:")
    terminal.type("a")
    terminal.see_draft("a")
    terminal.type(ENTER)
    terminal.see_draft("")
    terminal.do("n", "refused", "All done.")
    assert not (rig.project / "one").exists()


def test_any_other_text_is_a_refusal_with_that_reason(rig, launch):
    terminal = launch(shell("touch one"), shell("touch two"))
    terminal.enter("go")
    terminal.see("$ touch one", "Run this command?")
    terminal.enter("yes but in another folder")
    terminal.see("$ touch two", "Run this command?")
    terminal.do("n not now", "All done.")
    first, second = rig.sent("tool")
    assert "yes but in another folder" in first and "not now" in second and "n not now" not in second
    assert not list(rig.project.iterdir())


@pytest.mark.slow
def test_a_command_typed_at_an_approval_runs_and_is_no_answer(rig, launch):
    terminal = launch(shell("touch ran"))
    terminal.enter("go")
    terminal.see("Run this command?")
    terminal.enter("/diff")
    terminal.see("Nothing has changed.", "Run this command?")
    terminal.enter("/exit")
    assert terminal.exit_status() == 0
    assert len(rig.model.requests) == 1 and not (rig.project / "ran").exists()


@pytest.mark.slow
def test_typing_on_as_the_dialog_comes_answers_nothing(rig, launch):
    terminal = launch(held_until(rig, "gate", shell("touch ran")))
    terminal.enter("go")
    terminal.type("and the")
    terminal.see_draft("and the")
    rig.write("gate", "")
    terminal.until(lambda: terminal.type("e" + BACKSPACE) or terminal.shows("A question waits"))
    terminal.enter("y")
    terminal.see("Run this command?")
    assert not (rig.project / "ran").exists()
    terminal.do("n", "All done.")
    assert rig.sent("user") == ["go", "and they"]


@pytest.mark.slow
def test_the_draft_survives_the_dialog_and_a_paste_does_not_answer_it(rig, launch):
    terminal = launch(held_until(rig, "gate", shell("touch ran")))
    terminal.enter("go")
    terminal.type("half a thought")
    terminal.see_draft("half a thought")
    rig.write("gate", "")
    terminal.see("Run this command?")
    terminal.paste("y\r\r")
    terminal.see("› y")
    assert not (rig.project / "ran").exists()
    terminal.type(ENTER)
    terminal.see("All done.")
    terminal.see_draft("half a thought")
    assert (rig.project / "ran").exists()


@pytest.mark.slow
def test_an_answer_from_another_process_closes_the_dialog(rig, launch):
    step = shell("touch ran")
    terminal = launch(step)
    terminal.enter("go")
    terminal.see("Run this command?")
    terminal.type("I was saying")
    terminal.see_draft("I was saying")
    with Journal() as journal:
        journal.send_command(journal.sessions()[0].session, Decide(step.deltas[0]["tool_calls"][0]["id"], True))
    terminal.see("All done.")
    terminal.see_gone("Run this command?")
    terminal.see_draft("I was saying")
    assert (rig.project / "ran").exists()


@pytest.mark.slow
def test_a_stop_closes_the_dialog(rig, launch):
    terminal = launch(shell("touch ran"))
    terminal.enter("go")
    terminal.see("Run this command?")
    terminal.type(ESC)
    terminal.see("Stopped.")
    terminal.see_gone("Run this command?")
    terminal.do("y", "All done.")
    assert not (rig.project / "ran").exists() and rig.sent("user") == ["go", "y"]


@pytest.mark.slow
def test_a_plan_is_revised_approved_and_carried_out(rig, launch):
    create = call("create_file", file_path="made.txt", content="x")
    terminal = launch(say("1. First plan"), say("1. Second plan"), create, flags="-m scripted --mode accept_edits")
    terminal.enter("/plan make a file")
    terminal.see("First plan", "Carry out this plan?")
    terminal.enter("shorter please")
    terminal.see("Second plan", "Carry out this plan?")
    assert "shorter please" in rig.sent("user")[-1] and not (rig.project / "made.txt").exists()
    terminal.do("y", "All done.")
    assert (rig.project / "made.txt").exists()


@pytest.mark.slow
def test_the_plan_flag_holds_for_the_first_prompt_only(rig, launch):
    terminal = launch(say("1. A plan"), flags="-m scripted --plan")
    terminal.enter("first")
    terminal.see("Carry out this plan?")
    terminal.enter("n")
    terminal.see_gone("Carry out this plan?")
    terminal.see_gone("Esc stops")
    terminal.do("second", "All done.")
    assert rig.sent("user")[-1] == "second"


@pytest.mark.slow
def test_questions_take_one_number_several_or_free_text(rig, launch):
    options = [{"label": "Red", "description": "warm"}, {"label": "Green"}, {"label": "Blue"}]
    questions = [
        {"question": f"Question {name}?", "header": f"Head {name}", "options": options, "multi_select": name == "B"}
        for name in "ABC"
    ]
    terminal = launch(call("ask_user_question", questions=questions))
    terminal.enter("go")
    terminal.see("Question A?", "1 Red warm", "Head A")
    terminal.type("1,2")
    terminal.see_draft("1,2")
    terminal.type(ENTER)
    terminal.see_draft("")
    terminal.enter("2")
    terminal.see("Head B")
    terminal.enter("３，1")
    terminal.see("Head C")
    terminal.do("8080", "All done.")
    answers = json.loads(rig.sent("tool")[0])["answers"]
    assert [(a["selected_options"], a["other_text"]) for a in answers] == [
        (["Green"], None),
        (["Blue", "Red"], None),
        ([], "8080"),
    ]
