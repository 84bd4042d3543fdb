import pytest

from support.scripted import call, say


@pytest.mark.slow
def test_a_translated_call_is_drawn_as_ours_with_the_name_that_the_model_wrote(rig, launch):
    rig.write("a.txt", "one\n")
    terminal = launch(
        call("Read", file_path="a.txt"),
        call("TodoWrite", todos=[{"content": "Plant quince", "status": "in_progress"}]),
        call("shell", command=["touch", "b c"]),
        say("Finished."),
    )
    terminal.enter("Go")
    terminal.see("read_file a.txt · one ← Read", "$ touch 'b c'", "Run this command?")
    terminal.enter("y")
    terminal.see("← shell", "Finished.", "Plant quince")
