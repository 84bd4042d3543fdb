"""A call in another agent's form becomes ours before anything else sees it."""

import json

import pytest

from support.scripted import call, say, together

EDITS = {
    "claude-code": call("Edit", file_path="a.py", old_string="x = 1", new_string="x = 2"),
    "pi": call("edit", path="a.py", edits=[{"oldText": "x = 1", "newText": "x = 2"}]),
    "json-string": call(
        "replace_in_file", file_path="a.py", replacements=json.dumps([{"old_str": "x = 1", "new_str": "x = 2"}])
    ),
}


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def outcomes(events):
    return [event["outcome"] for event in of_type(events, "tool_result")]


@pytest.mark.parametrize("step", EDITS.values(), ids=EDITS)
def test_an_edit_lands_behind_the_same_gate(rig, step):
    file = rig.write("a.py", b"x = 1\r\ny = 1\r\n")
    assert outcomes(rig.events(step, say("ok"), flags="")) == ["refused"]
    assert file.read_bytes() == b"x = 1\r\ny = 1\r\n"
    rig.turn(step, say("ok"))
    assert file.read_bytes() == b"x = 2\r\ny = 1\r\n"


def test_events_have_our_call_and_the_history_has_the_models(rig):
    rig.write("a.txt", "quince\n")
    events = rig.events(together(call("Read", file_path="a.txt"), call("read_file", file_path="a.txt")), say("ok"))
    translated, plain = of_type(events, "tool_call")
    assert (translated["name"], translated["called"]) == ("read_file", "Read")
    assert "called" not in plain
    assert [result["name"] for result in of_type(events, "tool_result")] == ["read_file"] * 2
    (step,) = (message for message in rig.model.requests[-1]["messages"] if message["role"] == "assistant")
    assert [one["function"]["name"] for one in step["tool_calls"]] == ["Read", "read_file"]


def test_write_replaces_only_a_file_that_was_read(rig):
    file, write = rig.write("a.txt", "mine\n"), call("Write", file_path="a.txt", content="new\n")
    events = rig.events(write, call("read", path="a.txt"), write, say("ok"))
    assert outcomes(events) == ["failed", "ok", "ok"]
    assert file.read_text() == "new\n"
