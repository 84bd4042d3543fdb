"""Whole turns with the sandbox: attachments, approvals, the choice of an engine, and Docker's stand-in."""

import json
import os
import re
import shlex
import sys
import uuid
from pathlib import Path

import pytest

from support import ROOT
from support.rig import soon
from support.sandbox import TABLE, running, workbook
from support.scripted import call, say, shell
from support.shell import sh
from support.terminal import Terminal

pytestmark = pytest.mark.bubblewrap
ON_DOCKER = "--set sandbox_engine=docker"
PICTURE = "from PIL import Image; Image.new('L', (9, 9)).save('dot.png')"


def python(code):
    return call("run_python", code=code)


def of(events, kind, field):
    return [event.get(field) for event in events if event["type"] == kind]


def test_attachments_are_in_data_in_later_turns_and_go_with_the_session(rig):
    rig.write("銷售 1.CSV", TABLE)
    rig.write("book.xlsx", workbook())
    rig.model.script[:] = [say("Noted.")]
    rig.cli("-p", "Keep.", "-m", "scripted", "-a", "coder", "--attach", "銷售 1.CSV", "--attach", "book.xlsx")
    assert all(part in rig.sent("user")[0] for part in ("三月,47", "/data/銷售 1.CSV", "/data/book.xlsx"))
    rig.write("book.xlsx", b"\0another")
    reading = "pd.read_csv('/data/銷售 1.CSV').kites.sum(), pd.read_excel('/data/book.xlsx').to_markdown().count('月')"
    code = f"import pandas as pd; print({reading})\n{PICTURE}"
    events = rig.events(python(code), say("Done."), flags="-c --attach book.xlsx")
    assert rig.sent("tool") == ["77 3\n[Charts shown to the user: 1]"] and "/data/book-2.xlsx" in rig.sent("user")[1]
    [[chart]] = of(events, "tool_result", "images")
    assert Path(chart).is_file() and "dot.png" not in rig.sent("tool")[0]
    rig.cli("sessions", "delete", events[0]["session"])
    assert not list((rig.home / "spill").iterdir())


def test_text_in_another_encoding_is_decoded_and_stays_whole_in_data(rig):
    rig.write("big5.txt", "月份,銷售數量,這是備註\r\n".encode("big5"))
    rig.write("wide.csv", "月\t量".encode("utf-16"))
    rig.write("cut.csv", "月" * 200_000)  # the part that the model could read ends inside a character
    reading, files = python("open('/data/big5.txt', encoding='cp950').read()"), ("big5.txt", "wide.csv", "cut.csv")
    rig.turn(reading, say("Done."), flags=" ".join(f"--attach {name}" for name in files))
    _, big5, wide, cut = rig.sent("user")[0].split("<file ")
    assert "月份,銷售數量,這是備註\n\n[The file's encoding is cp950.]" in big5
    assert "/data/big5.txt" in big5
    assert "月\t量\n[The file's encoding is utf-16-le.]" in wide
    assert "encoding" not in cut
    assert rig.sent("tool") == [repr("月份,銷售數量,這是備註\n")]


def test_a_key_is_masked_in_the_copy_of_a_utf_16_file(rig):
    rig.write("wide.csv", "key\tsk-scripted-secret".encode("utf-16"))
    rig.turn(python("open('/data/wide.csv', encoding='utf-16').read().upper()"), flags="--attach wide.csv")
    assert rig.sent("tool") == [repr("KEY\t[MASKED KEY]")]


def test_a_guessed_encoding_is_pointed_out(rig):
    rig.write("short.txt", "測試".encode("big5"))
    assert "無法確定" in rig.turn(say("Done."), flags="-a mini --lang zh-TW --attach short.txt").stderr
    assert "只是推測" in rig.sent("user")[0]


@pytest.mark.parametrize("name", [os.fsdecode("報表.csv".encode("big5")), " spaced.csv "], ids=["big5", "spaces"])
def test_the_path_that_the_model_is_told_opens_whatever_the_name(rig, name):
    def read_it(body):
        return python(f"open({re.search(r'/data/.*csv', rig.sent('user')[0])[0]!r}).read()")

    rig.write(name, "7")
    rig.model.script[:] = [read_it, say("Done.")]
    rig.cli("-p", "Read.", "-m", "scripted", "--attach", name)
    assert rig.sent("tool") == ["'7'"]


def test_the_model_reads_only_the_head_of_a_long_table(rig):
    rig.write("long.csv", "n\n" + "".join(f"{n}\n" for n in range(200_000)))
    rig.turn(python("len(open('/data/long.csv').readlines())"), say("Done."), flags="--attach long.csv")
    assert "n\n0\n1\n" in rig.sent("user")[0] and len(rig.sent("user")[0]) < 200 and rig.sent("tool") == ["200001"]


def test_a_key_in_an_attachment_is_not_kept(rig):
    rig.write("notes.txt", "sk-scripted-secret")
    rig.turn(say("Done."), flags="--attach notes.txt")
    assert [file.read_text() for file in rig.home.glob("spill/*/data/*")] == ["[masked key]"]


@pytest.mark.parametrize(
    ("name", "size", "flags", "cause"),
    [
        ("a.xlsx", 9, "-a mini", "only run_python"),
        ("a.csv", 500_001, "--set use_tools=false", "only run_python"),
        ("a.txt", 500_001, "-a mini", "500,000"),
        ("a.csv", 100_000_001, "", "100,000,000"),
    ],
)
def test_a_file_that_nothing_could_read_is_refused(rig, name, size, flags, cause):
    with rig.write(name, "").open("w") as file:
        file.truncate(size)
    done = rig.cli("-p", "Look.", "-m", "scripted", "--attach", name, *flags.split())
    assert done.returncode == 1 and cause in done.stderr and not rig.model.requests


def test_nothing_confined_needs_approval_in_a_sub_agent_either(rig):
    delegate = call("invoke_agent", agent_name="coder", prompt="Go.")
    inner = shell("touch inner; touch /usr/new 2> said")
    events = rig.events(
        python("1"), shell("touch outer"), delegate, inner, say("Did."), say("Done."), flags="--sandbox"
    )
    assert of(events, "tool_result", "outcome") == ["ok"] * 3 and of(events, "tool_start", "waived_by")[1] == "sandbox"
    assert {path.name for path in rig.project.iterdir()} == {"outer", "inner", "said"}
    assert "Read-only" in (rig.project / "said").read_text()


@pytest.mark.parametrize(
    ("flags", "outcomes"),
    [("", "ok refused"), ("--sandbox --mode read_only", "ok refused"), ("--sandbox --mode ask_all", "refused refused")],
)
def test_the_modes_still_hold(rig, flags, outcomes):
    events = rig.events(python("1"), shell("touch ran"), say("Done."), flags=flags)
    assert of(events, "tool_result", "outcome") == outcomes.split() and not (rig.project / "ran").exists()


def test_a_picture_is_named_in_both_terminals_and_the_users_own_command_is_free(rig):
    assert "charts/dot.png" in rig.turn(python(PICTURE), say("Done.")).stderr
    rig.model.script[:] = [python(PICTURE), say("Drawn.")]
    terminal = Terminal(rig, "-m", "scripted", "--sandbox", columns=250)
    terminal.see("›")
    terminal.enter("!touch ../mine")
    terminal.see("Exit status 0")
    terminal.enter("Draw.")
    terminal.see("charts/dot.png", "Drawn.")
    assert (rig.project.parent / "mine").exists()


def test_with_no_engine_nothing_runs(rig):
    assert "Sandbox: bubblewrap" in rig.cli("doctor").stdout
    rig.env["PATH"] = str(rig.project)
    rig.turn(python(f"open('{rig.project}/ran', 'w')"), shell("> ran"), say("Done."), flags="--yes --sandbox")
    assert ["apt install bubblewrap" in text and "Docker" in text for text in rig.sent("tool")] == [True, True]
    assert not list(rig.project.iterdir()) and "--sandbox cannot work" in rig.cli("doctor").stdout


@pytest.fixture
def docker(rig, tmp_path):
    """The stand-in's folder."""
    stand_in = ROOT / "tests/support" / "docker_stand_in.py"
    command = rig.write(tmp_path / "docker" / "docker", f'#!/bin/sh\nexec {sys.executable} -P {stand_in} "$@"\n')
    command.chmod(0o755)
    rig.env |= {"PATH": f"{command.parent}:{rig.env['PATH']}", "DOCKER_STAND_IN": str(command.parent)}
    return command.parent


def calls_to(docker):
    return [json.loads(line) for line in (docker / "log").read_text().splitlines()]


def test_bubblewrap_is_preferred(rig, docker):
    rig.turn(python("1"), say("Done."))
    assert rig.sent("tool") == ["1"]
    assert not (docker / "log").exists()


def test_dockers_image_is_built_once(rig, docker):
    rig.project = rig.write('a,"b"/a.csv', "1").parent
    rig.write(".env", "hunter2")
    rig.write("deploy/.ssh/work", "hunter2")
    script = (
        python(f"print(open('/data/a.csv').read()); {PICTURE}"),
        shell("cat .env deploy/.ssh/work; touch made .glasshound/x"),
    )
    events = rig.events(*script, say("Done."), flags=f"--sandbox --attach a.csv {ON_DOCKER}")
    assert rig.sent("tool")[0] == "1\n[Charts shown to the user: 1]" and of(events, "tool_result", "images")[0]
    assert "Read-only" in rig.sent("tool")[1] and "hunter2" not in rig.sent("tool")[1]
    assert (rig.project / "made").exists()
    assert [words[0] for words in calls_to(docker)] == ["info", "image", "build", "run", "run"]
    wanted = "--network=none --cap-drop=ALL --security-opt=no-new-privileges --user=65534:65534 --pids-limit=128"
    assert set(shlex.split(wanted)) < set(calls_to(docker)[3])
    rig.turn(python("1"), say("Done."), flags=ON_DOCKER)
    assert [words[0] for words in calls_to(docker)[5:]] == ["info", "image", "run"]


@pytest.mark.parametrize(("fault", "said"), [("offline", "failed to resolve"), ("broken", "no space left")])
def test_a_fault_of_dockers_is_named(rig, docker, fault, said):
    (docker / fault).touch()
    events = rig.events(python("1"), say("Done."), flags="--set sandbox_image=mine:1")
    assert of(events, "tool_result", "outcome") == ["failed"] and said in rig.sent("tool")[0]
    assert ["pull", "mine:1"] in calls_to(docker)


def test_the_proxies_in_dockers_own_settings_stay_outside(rig, docker):
    (docker / "proxies").write_text("http://me:hunter2@proxy.test")
    rig.turn(python("import os; dict(os.environ)"), shell("env"), say("Done."), flags=f"--sandbox {ON_DOCKER}")
    assert ["HOME" in text and "hunter2" not in text for text in rig.sent("tool")] == [True, True]


@pytest.mark.parametrize(("state", "said"), [("stopped", "Cannot connect"), ("rootless", "name=rootless")])
def test_bubblewrap_serves_where_docker_cannot_unless_docker_is_asked_for(rig, docker, state, said):
    (docker / state).touch()
    rig.turn(python("1"), say("Done."), flags="--set sandbox_image=mine:1")
    assert rig.sent("tool") == ["1"]
    rig.turn(python("1"), say("Done."), flags=ON_DOCKER)
    assert said in rig.sent("tool")[0]


def test_nothing_outlives_a_kill(rig):
    mark = uuid.uuid4().hex
    process = rig.begin(shell(f"setsid sh -c 'touch began; sleep 60; : {mark}' & wait"), flags="--sandbox")
    assert soon((rig.project / "began").exists) and running(mark)
    process.kill()
    assert soon(lambda: not running(mark))
    rig.turn(shell("true"), say("Done."), flags="--sandbox")
    assert [path.name for path in rig.project.iterdir()] == ["began"]


def test_in_read_only_a_command_that_only_reads_runs_in_the_sandbox(rig):
    sh(rig.project, "git init -q; echo one > a.txt; git add .; git commit -qm a; echo quince > a.txt")
    rig.turn(shell("git diff | grep quince"), shell("touch b"), say("Done."), flags="--sandbox --mode read_only")
    assert "+quince" in rig.sent("tool")[0]
    assert not (rig.project / "b").exists()
