"""Resuming a session: after a kill, and when its folder is not the working folder."""

import json
import os
import shutil
import signal

import pytest

import glasshound
from glasshound.core.errors import GlasshoundError
from support.rig import lines, soon
from support.scripted import call, say, shell
from support.terminal import Terminal


@pytest.fixture
def homeless(rig):
    own, rig.project = rig.project, rig.project.with_name("removed")
    rig.project.mkdir()
    session = rig.events()[0]["session"]
    shutil.rmtree(rig.project)
    rig.project = own
    return session


def refusal(rig, session):
    rig.model.script[:] = [shell("touch stray")]
    done = rig.cli("-r", session, "-p", "Go on.", "-m", "scripted", "--yes")
    assert done.returncode == 1
    assert not (rig.project / "stray").exists()
    return done.stderr


def test_a_folder_that_is_gone_is_named(rig, homeless):
    assert "removed, is gone" in refusal(rig, homeless)


@pytest.mark.slow
def test_a_batchs_session_does_not_go_on_in_the_working_folder(rig):
    rig.write("tasks.jsonl", json.dumps({"prompt": "Say hello."}))
    assert rig.cli("batch", "tasks.jsonl", "-m", "scripted", timeout=120).returncode == 0
    assert "temporary copy" in refusal(rig, lines(rig.cli("sessions", "--json").stdout)[0]["session"])


@pytest.mark.slow
def test_a_program_that_approves_calls_is_refused_too_until_it_names_a_folder(rig, homeless):
    with pytest.raises(GlasshoundError, match="is gone"):
        list(glasshound.run("Go on.", session=homeless, approve=lambda _: True))
    notices = [e for e in glasshound.run("Go on.", session=homeless, folder=rig.project) if e.type == "notice"]
    assert [notice.code for notice in notices] == ["resuming.other_folder"]


@pytest.mark.slow
def test_the_terminal_opens_it_and_goes_on_after_cd(rig, homeless):
    rig.model.script[:] = [say("Moved in.")]
    terminal = Terminal(rig, "-r", homeless)
    terminal.see("›")
    terminal.type("Go on.\r")
    terminal.see("/cd DIR")
    terminal.type("\x15/cd .\rGo on.\r")
    terminal.see("Moved in.")
    assert "This turn works in" in terminal.text


def test_a_kill_loses_nothing(rig):
    rig.write("a.txt", "needle-in-file\n")
    steps = call("read_file", file_path="a.txt"), shell("echo x >> ran; sleep 5")
    process = rig.begin(*steps, prompt="Remember the word quince.")
    assert soon((rig.project / "ran").exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    rig.turn(say("ok"), prompt="Go on.", flags="--yes -c")
    assert "quince" in "".join(rig.sent("user"))
    assert len(rig.sent("tool")) == 2 and "needle-in-file" in rig.sent("tool")[0]
    assert (rig.project / "ran").read_text() == "x\n"
