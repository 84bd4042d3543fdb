"""Keys as a script sends them, or someone who does not wait for the screen."""

import pytest

from support.scripted import shell
from support.terminal import ENTER, Terminal, ctrl

KEY = "sk-typed-before-it-was-asked-for"


@pytest.mark.slow
@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
def test_a_line_and_its_end_in_one_write_is_sent(rig, launch, end):
    terminal = launch(shell("touch ran"))
    terminal.type(f"go{end}")
    terminal.see("Run this command?")
    terminal.type(f"y{end}")
    terminal.see("All done.")
    terminal.type(f"again{end}")
    terminal.until(lambda: rig.sent("user") == ["go", "again"])
    assert (rig.project / "ran").exists()


@pytest.mark.slow
def test_ctrl_j_alone_starts_a_line_in_a_draft_and_answers_a_dialog(rig, launch):
    terminal = launch(shell("touch ran"))
    terminal.type("one")
    terminal.see_draft("one")
    terminal.type(ctrl("j"))
    terminal.until(lambda: terminal.cursor == (2, ""))
    terminal.enter("two")
    terminal.see("Run this command?")
    terminal.type("y")
    terminal.see_draft("y")
    terminal.type(ctrl("j"))
    terminal.see("All done.")
    assert rig.sent("user") == ["one\ntwo"] and (rig.project / "ran").exists()


def test_a_line_typed_during_the_start_is_sent(rig):
    terminal = Terminal(rig, "-m", "scripted")
    terminal.enter("early")
    terminal.see("All done.")
    assert rig.sent("user") == ["early"]


@pytest.mark.slow
def test_a_key_typed_ahead_of_its_dialog_goes_nowhere_else(rig, launch):
    terminal = launch()
    terminal.type(ENTER.join(["/login", "cerebras", KEY, "go", ""]))
    terminal.see("CEREBRAS_API_KEY", "All done.")
    assert rig.sent("user") == ["go"] and KEY.encode() not in terminal.raw
    assert KEY not in (rig.home / "prompt_history").read_text()


@pytest.mark.slow
def test_lines_typed_ahead_of_an_approval_do_not_answer_it(rig, launch):
    terminal = launch(shell("touch one"), shell("touch two"))
    terminal.enter("go")
    terminal.see("Run this command?")
    terminal.type(f"y{ENTER}" * 150)
    terminal.see("always: run touch *", "$ touch two", "Run this command?")
    terminal.enter("n")
    terminal.see("All done.")
    assert [path.name for path in rig.project.iterdir()] == ["one"]
    assert rig.sent("user") == ["go", *["y"] * 149]
