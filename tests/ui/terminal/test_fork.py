import pytest

from support.scripted import call, say, shell


@pytest.mark.slow
def test_replay_names_a_change_and_a_fork_moves_the_terminal_to_it(rig, launch):
    rules = rig.write("AGENTS.md", "Use tabs.")
    terminal = launch(call("list_files"), say("First way."), say("Second way."), say("And on."))
    terminal.do("go", "First way.")
    terminal.do("/replay", "Steps replayed: 2")
    rules.write_text("Use spaces.")
    terminal.do("/replay", "rules:AGENTS.md", "Use spaces.")
    terminal.do("/fork 9", "There is no step 9")
    terminal.do("/fork --nonsense", "Unknown flag --nonsense")
    terminal.do('/fork --reload --result "no files"', "at step 2", "Second way.")
    terminal.do("more", "And on.")
    assert rig.sent("tool") == ["no files"] and "Use spaces." in rig.system()
    assert "First way." not in rig.sent("assistant")


def test_undo_previews_and_asks_and_redo_takes_it_back(rig, launch):
    made = rig.project / "made.txt"
    terminal = launch(shell("echo pear > made.txt"), say("Made."), flags="-m scripted --yes")
    terminal.do("/undo", "There is no turn to rewind")
    terminal.do("go", "Made.")
    terminal.do("/undo", "remove", "-pear", "Go ahead?")
    terminal.do("", "Rewound the conversation and the files to before turn 1")
    assert not made.exists()
    terminal.do("/redo", "bring back")
    terminal.do("", "Took back the rewind")
    assert made.read_text() == "pear\n"
    terminal.do("/rewind one", "[TURN] [files|conversation]")
    terminal.do("/export", "Exported to")
    assert "pear" in next(rig.project.glob("glasshound-*.html")).read_text()


@pytest.mark.slow
def test_a_rewind_keeps_the_paths_that_are_named(rig, launch):
    terminal = launch(shell("echo pear > made.txt; echo fig > 'My notes'"), say("Made."), flags="-m scripted --yes")
    terminal.do("go", "Made.")
    terminal.do("/rewind 1 files keep 'My notes'", "possibly yours", "Kept as you asked: My notes", "Go ahead?")
    terminal.do("", "Rewound the files")
    assert [path.name for path in rig.project.iterdir()] == ["My notes"]
