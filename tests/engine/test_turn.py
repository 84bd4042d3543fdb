"""One turn from end to end, and the events it leaves."""

import json
from itertools import pairwise

from support.rig import lines
from support.scripted import Reply, call, edit, say, shell


def test_reads_edits_runs_and_answers(rig):
    source = rig.write("calc.py", "def add(a, b):\n    return a - b\n")
    done = rig.turn(
        call("read_file", file_path="calc.py"),
        edit("calc.py", "a - b", "a + b"),
        shell("python3 -c 'import calc; print(calc.add(4000, 217))'"),
        say("Fixed the sign."),
    )
    assert source.read_text() == "def add(a, b):\n    return a + b\n"
    assert "4217" in rig.sent("tool")[-1]
    assert "Fixed the sign." in done.stdout


def test_stdout_is_the_reply_alone(rig):
    rig.write("a.txt", "alpha\n")
    assert rig.turn(call("read_file", file_path="a.txt"), say("It says alpha.")).stdout == "It says alpha.\n"


def test_events_come_in_order(rig):
    rig.write("a.txt", "alpha\n")
    events = rig.events(call("read_file", file_path="a.txt"), say("It says alpha."))
    step = ["step_start", "request", "model_end", "parsed"]
    wanted = ["run_start", *step, "tool_call", "tool_start", "tool_result", *step, "run_end"]
    assert [e["type"] for e in events if e["type"] in wanted] == wanted
    assert [e["seq"] for e in events] == sorted({e["seq"] for e in events})
    assert (events[-1]["stop_reason"], events[-1]["reply"]) == ("no_tool_call", "It says alpha.")
    assert not any(e["type"] == "token" for e in events), "a chunk of text is no token"


def test_journal_holds_each_request_as_sent_and_no_key(rig):
    rig.write("a.txt", "alpha\n")
    session = rig.events(call("read_file", file_path="a.txt"), say("ok"))[0]["session"]
    stored = lines(rig.cli("events", session).stdout)
    assert [e["body"] for e in stored if e["type"] == "request"] == rig.model.requests
    assert "sk-scripted-secret" not in json.dumps(stored)


def test_nothing_changes_without_approval(rig):
    rig.turn(
        call("create_file", file_path="a", content="x"), shell("touch b"), shell("touch c", background=True), flags=""
    )
    assert not {"a", "b", "c"} & {p.name for p in rig.project.iterdir()}
    assert len(rig.sent("tool")) == 3


def test_step_limit(rig):
    process = rig.begin(*[call("list_files") for _ in range(5)], flags="--yes --json --max-steps 2")
    assert lines(process.communicate(timeout=40)[0])[-1]["stop_reason"] == "max_steps"
    assert (process.returncode, len(rig.model.requests)) == (3, 2)


def test_a_refused_key_is_one_clear_error(rig):
    process = rig.begin(*[Reply(status=401, error={"message": "That key is revoked."})] * 3)
    out, err = process.communicate(timeout=40)
    assert process.returncode == 1 and len(rig.model.requests) == 1
    assert "That key is revoked." in err and "Traceback" not in out + err


def test_each_request_extends_the_last(rig):
    rig.write("a.txt", "alpha\n")
    rig.turn(call("read_file", file_path="a.txt"), say("one"))
    rig.turn(call("list_files"), say("two"), flags="--yes -c")
    for earlier, later in pairwise(rig.model.requests):
        assert later["tools"] == earlier["tools"]
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
