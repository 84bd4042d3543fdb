"""File and shell tools in whole turns, on the files and commands that people really have."""

import signal

import pytest

from support.rig import is_running, soon
from support.scripted import call, edit, shell


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a=1\r\nb=2\r\n", "a=1\nb=2", "a=1\nc=3\nb=2", b"a=1\r\nc=3\r\nb=2\r\n"),
        (b"\xef\xbb\xbfsize=1\n", "size=1", "size=2", b"\xef\xbb\xbfsize=2\n"),
        (b"n = 1\n# caf\xe9\n", "n = 1", "n = 2", b"n = 2\n# caf\xe9\n"),
        (b"last=1", "last=1", "last=2", b"last=2"),
    ],
    ids=["crlf", "bom", "latin-1", "no-final-newline"],
)
def test_an_edit_changes_only_what_was_asked(rig, before, old, new, after):
    file = rig.write("f.txt", before)
    rig.turn(call("read_file", file_path="f.txt"), edit("f.txt", old, new))
    assert file.read_bytes() == after


def test_an_ambiguous_edit_is_refused(rig):
    file = rig.write("f.txt", "x = 1\nx = 1\n")
    rig.turn(call("read_file", file_path="f.txt"), edit("f.txt", "x = 1", "x = 2"))
    assert file.read_text() == "x = 1\nx = 1\n"


def test_links_and_modes_survive(rig):
    target = rig.write("bin/go.sh", "echo old\n")
    target.chmod(0o750)
    (rig.project / "go").symlink_to("bin/go.sh")
    rig.turn(call("read_file", file_path="go"), edit("go", "old", "new"))
    assert (rig.project / "go").is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("echo new\n", 0o750)


def test_a_change_made_by_hand_is_not_overwritten(rig):
    file = rig.write("f.txt", "x=1\n")

    def overwrite_late(body):
        file.write_text("x=1\ny=2\n")
        return call("create_file", file_path="f.txt", content="x=5\n", overwrite=True)

    rig.turn(call("read_file", file_path="f.txt"), overwrite_late)
    assert "y=2" in file.read_text()


@pytest.mark.slow
def test_a_background_child_does_not_hold_the_call(rig):
    rig.turn(shell("sleep 12 & echo $((6 * 707))"))
    assert "4242" in rig.sent("tool")[-1]
    assert rig.model.times[1] - rig.model.times[0] < 6


@pytest.mark.slow
def test_huge_output_keeps_its_head_and_tail(rig):
    rig.turn(shell("echo $((11 * 101))-first; seq 1 3000000; echo $((22 * 101))-last"))
    seen = rig.sent("tool")[-1]
    assert len(seen) < 60_000 and "1111-first" in seen and "2222-last" in seen


def test_an_interrupt_ends_the_children(rig):
    pid = rig.project / "child.pid"
    process = rig.begin(shell("sh -c 'sleep 25 & echo $! > child.pid; wait'"))
    assert soon(lambda: pid.exists() and pid.read_text().strip())
    process.send_signal(signal.SIGINT)
    assert soon(lambda: not is_running(int(pid.read_text())), 5)
    assert process.wait(10) == 130
