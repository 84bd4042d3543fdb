"""Whole turns against providers that misbehave."""

import json
import threading
from itertools import pairwise

import pytest

from glasshound.core.settings import Settings
from glasshound.engine import model_call, silence
from glasshound.models.base import RateLimited
from support.driving import drive, of
from support.endless import Endless
from support.media import picture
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


def refuse(rig, objection):
    """Make the server answer with `objection(body)` whenever that is a reply."""
    usual = rig.model.answer
    rig.model.answer = lambda body, tokens: objection(body) or usual(body, tokens)


def failure(status, message="", **fields):
    return Reply(status=status, error={"message": message, **fields})


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr(model_call, "FIRST_DELAY", 0)


@pytest.mark.parametrize(
    "refusal",
    [
        failure(404, "No endpoints found that support image input"),
        failure(404, "Not found"),
        failure(500, "image input is not supported"),
        failure(500, "Internal Server Error"),
        failure(413),
    ],
    ids=["404", "plain 404", "500", "plain 500", "413"],
)
def test_a_refused_picture_is_left_out_for_good(rig, no_waits, refusal):
    refuse(rig, lambda body: "image_url" in json.dumps(body) and refusal)
    events = drive(rig, say("fine"), attach=[rig.write("a.png", picture())])
    assert events[-1].reply == "fine"
    assert [event.media.name for event in of(events, "media_dropped")] == ["a.png"]
    assert not any("choose another" in notice.worded("en") for notice in of(events, "notice"))
    resumed = drive(rig, say("again"), resume=events[0].session)
    assert resumed[-1].reply == "again"
    assert not of(resumed, "retry")


def test_an_outage_costs_no_picture(rig, no_waits):
    refuse(rig, lambda body: failure(500, "Down"))
    events = drive(rig, attach=[rig.write("a.png", picture())])
    assert events[-1].stop_reason == "error"
    assert len(of(events, "request")) == 6  # the first, four retries, and one without the picture
    assert not of(events, "media_dropped")


@pytest.mark.parametrize("busy", [failure(503), failure(529), failure(500, "Overloaded")], ids=["503", "529", "text"])
def test_an_overload_that_ends_just_after_the_retries_costs_no_picture(rig, busy):
    events = drive(rig, busy, say("blind"), attach=[rig.write("a.png", picture())], max_retries=0)
    assert events[-1].stop_reason == "error"
    assert not of(events, "media_dropped")


def test_a_call_that_the_server_could_not_parse_is_asked_for_again(rig, no_waits):
    events = drive(rig, failure(400, "Try another prompt.", code="tool_use_failed"), say("fine"))
    assert [retry.code for retry in of(events, "retry")] == ["models.bad_generation"]
    assert events[-1].reply == "fine"


def test_the_default_retries_outlast_a_limit_per_minute():
    limit = RateLimited("models.rate_limited", url="", message="")
    waits = [model_call.retry_delay(limit, attempt) for attempt in range(1, Settings().max_retries + 1)]
    assert waits[0] < 2
    assert sum(waits) > 60


@pytest.mark.parametrize("refusal", [failure(413), failure(400, "Prompt exceeds max length")], ids=["413", "wording"])
def test_a_request_that_is_too_large_is_compacted(rig, refusal):
    first = drive(rig, say("word " * 8000))
    refuse(rig, lambda body: len(json.dumps(body)) > 40_000 and refusal)
    events = drive(rig, say("fine"), prompt="The second task.", resume=first[0].session)
    assert [start.cause for start in of(events, "compaction_start")] == ["window_full"]
    assert rig.sent("user")[-1] == "The second task."
    assert events[-1].reply == "fine"


def mistral_objection(body):
    messages = body["messages"]
    for before, message in pairwise(messages):
        if (before["role"], message["role"]) == ("tool", "user"):
            return failure(400, "Unexpected role 'user' after role 'tool'")
    for call_id in (message["tool_call_id"] for message in messages if message["role"] == "tool"):
        if not (len(call_id) == 9 and call_id.isalnum()):
            return failure(400, f"Tool call id was {call_id} but must be a-z, A-Z, 0-9, with a length of 9.")
    return None


def test_a_session_goes_on_under_mistrals_rules_and_spends_no_retries(rig):
    first = drive(rig, call("list_files"), max_steps=1)
    refuse(rig, mistral_objection)
    events = drive(rig, call("list_files"), say("fine"), resume=first[0].session, max_retries=0)
    assert [retry.data["name"] for retry in of(events, "retry")] == ["messages", "tool_call_id"]
    assert events[-1].reply == "fine"


def test_a_silent_server_is_reported_while_it_is_silent(rig, monkeypatch):
    monkeypatch.setattr(silence, "BEFORE_OUTPUT_SECONDS", 0.01)
    told = threading.Event()

    def once_told(body):
        told.wait(30)
        return say("fine")

    events = drive(rig, once_told, react=lambda event: told.set() if event.type == "progress" else None)
    assert of(events, "progress")[0].stage == "silence"
    assert events[-1].reply == "fine"


def test_long_stalls_use_up_the_retries_early(rig, no_waits, monkeypatch):
    monkeypatch.setattr(model_call, "MAX_STALLED_SECONDS", 0.1)
    with Endless(lambda _: "", pause=0.05) as server:
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": server.entry(timeout=0.2)}))
        events = drive(rig)
    assert [error.code for error in of(events, "error")] == ["models.timeout"]
    assert len(of(events, "request")) == 1
