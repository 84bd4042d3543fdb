"""Under either harness, a turn that gets nowhere ends, and never as a success."""

import json

import pytest

from support.driving import drive, of
from support.endless import Endless
from support.pi import HARNESSES
from support.scripted import Reply, call, say

pytestmark = pytest.mark.parametrize("harness", HARNESSES)
AS_TEXT = '<tool_call>\n{"name": "read", "arguments": {"path": "a.txt"}}\n</tool_call>'


def read(harness, path):
    return call("read", path=path) if harness == "pi" else call("read_file", file_path=path)


def test_the_same_call_over_and_over_is_warned_of_and_then_stuck(rig, harness):
    rig.write("a.txt", "x")
    events = drive(rig, *[read(harness, "a.txt")] * 20, harness=harness)
    assert events[-1].stop_reason == "stuck"
    assert len(rig.model.requests) == 10
    assert "keep repeating" in rig.sent("user")[-1]


def test_unknown_tools_over_and_over_are_stuck(rig, harness):
    assert drive(rig, *(call(f"tool_{n}") for n in range(20)), harness=harness)[-1].stop_reason == "stuck"


def test_a_call_written_as_text_is_sent_back_to_the_model(rig, harness):
    events = drive(rig, say(AS_TEXT), say("Done."), harness=harness)
    assert events[-1].reply == "Done."
    assert "as text" in rig.sent("user")[-1]
    assert not of(events, "tool_call")


def test_three_calls_written_as_text_end_the_turn_with_the_likely_cause(rig, harness):
    events = drive(rig, *[say(AS_TEXT)] * 4, harness=harness)
    assert events[-1].stop_reason == "format_errors"
    assert [notice.code for notice in of(events, "notice")] == ["turn.stray_call"]


@pytest.mark.parametrize(
    ("delta", "timeout", "code"), [({"content": "again " * 200}, 600, "models.endless"), ({}, 1, "models.timeout")]
)
def test_an_answer_that_never_ends_is_an_error(rig, harness, delta, timeout, code):
    piece = f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n"
    with Endless(lambda _: piece, pause=0.002) as server:
        entry = server.entry(timeout=timeout, context_length=20_000)
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": entry}))
        events = drive(rig, harness=harness, max_retries=0)
    assert [error.code for error in of(events, "error")] == [code]


def test_an_empty_summary_leaves_the_history_whole(rig, monkeypatch, harness):
    rig.set_window(60_000)
    for n in range(8):
        rig.write(f"{n}.txt", f"file {n}")
    remark = {"content": "A long remark, which no clearing removes.\n" * 900}
    answer, empty = rig.model.answer, Reply([{"reasoning_content": "Let me think."}])
    monkeypatch.setattr(rig.model, "answer", lambda body, size: answer(body, size) if body.get("tools") else empty)
    events = drive(
        rig, *(Reply([remark, *read(harness, f"{n}.txt").deltas], "tool_calls") for n in range(8)), harness=harness
    )
    assert [error.code for error in of(events, "error")] == ["turn.no_summary"]
    assert not of(events, "compaction")
