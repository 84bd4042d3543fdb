"""Whole turns against providers that misbehave."""

import pytest

from support.scripted import Reply, call, call_delta, say


def create(path, **fields):
    return call_delta("create_file", {"file_path": path, "content": "x"}, **fields)


@pytest.mark.parametrize(
    "deltas",
    [
        [create("m", index=0), create("n", index=1)],
        [create("m", index=0, id="k1"), create("n", index=0, id="k2")],
    ],
    ids=["no-ids", "index-always-zero"],
)
def test_loosely_streamed_calls_both_run(rig, deltas):
    rig.turn(Reply(deltas, "stop"), say("ok"))
    assert (rig.project / "m").exists() and (rig.project / "n").exists()


@pytest.mark.slow
def test_empty_arguments_mean_none(rig):
    rig.write("landmark.txt", "")
    rig.turn(Reply([call_delta("list_files", "", index=0, id="k")], "tool_calls"), say("ok"))
    assert "landmark.txt" in rig.sent("tool")[-1]


def test_a_cut_call_never_runs(rig):
    half = call_delta("create_file", '{"file_path": "t.txt", "content": "hal', index=0, id="k")
    rig.turn(Reply([half], finish=None), say("ok"))
    assert not (rig.project / "t.txt").exists()


def test_a_cut_reply_is_asked_for_again(rig):
    done = rig.turn(Reply([{"content": "The answer is"}], finish=None), say("The answer is 42."))
    assert "The answer is 42." in done.stdout


@pytest.mark.slow
def test_retry_after_is_obeyed(rig):
    rig.turn(Reply(status=429, headers={"Retry-After": "2"}), say("ok"))
    assert 1.9 < rig.model.times[1] - rig.model.times[0] < 6
    assert rig.model.requests[0]["messages"] == rig.model.requests[1]["messages"]


def test_reasoning_is_sent_back(rig):
    step = call("list_files")
    step.deltas.insert(0, {"reasoning_content": "look first"})
    rig.turn(step, say("ok"))
    assert any(m.get("reasoning_content") == "look first" for m in rig.model.requests[-1]["messages"])
