import json
import subprocess

import pytest

from support.rig import lines
from support.scripted import Reply, call, say, shell


@pytest.mark.slow
def test_the_wait_for_a_slow_producer_is_explained_and_its_input_is_kept(rig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [rig.command, "-p", "Explain.", "-m", "scripted"]
    process = subprocess.Popen(command, cwd=rig.project, env=rig.env, text=True, start_new_session=True, **pipes)
    rig.started.append(process)
    assert "< /dev/null" in process.stderr.readline()
    process.communicate("The build failed.", timeout=40)
    assert rig.sent("user") == ["Explain.\n\nThe build failed."]


def test_the_model_comes_from_the_flag_then_the_pin_then_the_setting(rig):
    entry = json.loads((rig.home / "extra_models.json").read_text())["scripted"]
    catalog = {name: {**entry, "name": name} for name in ("flag", "pin", "setting")}
    rig.write(rig.home / "extra_models.json", json.dumps(catalog))
    rig.write(rig.home / "glasshound.cfg", "[glasshound]\nmodel = setting\nagent_model_mini = pin\n")
    for flags in ("", "-a mini", "-a mini -m flag", "-c"):
        rig.cli("-p", "Hi", *flags.split())
    assert [body["model"] for body in rig.model.requests] == ["setting", "pin", "flag", "flag"]


@pytest.mark.slow
def test_a_reader_that_goes_away_stops_the_turn_quietly(rig):
    process = rig.begin(*[Reply(call("list_files").deltas, wait=0.2) for _ in range(100)], flags="--json")
    session = json.loads(process.stdout.readline())["session"]
    process.stdout.close()
    assert process.wait(30) == 1 and process.stderr.read() == ""
    assert lines(rig.cli("events", session).stdout)[-1]["stop_reason"] == "user_stopped"


@pytest.mark.slow
def test_a_reply_that_the_terminal_cannot_encode_is_still_printed(rig):
    rig.env["PYTHONIOENCODING"] = "ascii"
    assert rig.turn(say("森 ok")).stdout == "? ok\n"


@pytest.mark.slow
def test_an_attachment_is_found_from_the_shells_folder_and_not_the_sessions(rig):
    rig.write("n.txt", "of the session")
    session = rig.events()[0]["session"]
    rig.project = rig.write("../elsewhere/n.txt", "of the shell").parent
    rig.turn(flags=f"-r {session} --attach n.txt")
    assert "of the shell" in rig.sent("user")[-1]


@pytest.mark.slow
def test_a_refusal_shows_in_the_progress_lines(rig):
    assert " a\n  refused\n" in rig.turn(shell("touch a"), flags="--mode read_only").stderr


def test_a_models_escape_codes_do_not_reach_the_terminal(rig):
    assert "\x1b" not in rig.turn(shell("echo '\x1b[2J'"), call("\x1b[2J"), flags="").stderr
