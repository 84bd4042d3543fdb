"""Asking for log-probabilities, which must never cost a request."""

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Notice
from glasshound.models.base import RetryableError
from support.asking import Talk
from support.driving import drive
from support.providers import Chat, Responses, Said, failure, stream
from support.rig import lines
from support.scripted import Reply, call, logprob, say, scored

TEXT = {"choices": [{"index": 0, "delta": {"content": "Half"}}]}


def asked(mock):
    return [next((name for name in ("logprobs", "n_probs") if name in one.body), None) for one in mock.received]


def step_with_retries(talk, **options):
    while True:
        try:
            return talk.step(logprobs="auto", **options)
        except RetryableError:
            pass


@pytest.mark.parametrize(
    ("setting", "local", "asks"),
    [("auto", True, True), ("auto", False, False), ("on", False, True), ("off", True, False)],
)
def test_only_a_local_server_is_asked_by_default(mock, hold, setting, local, asks):
    hold(Talk(m=mock.entry(local=local))).step(logprobs=setting)
    assert (mock.last.get("logprobs"), mock.last.get("top_logprobs")) == ((True, 5) if asks else (None, None))


REFUSALS = {
    **{f"named, {status}": failure(status, "No logprobs here.") for status in (400, 401, 403, 429, 500, 503)},
    **{f"unexplained, {status}": failure(status, "No.") for status in (400, 403, 404, 405, 422)},
    "named in a field": failure(500, "Unsupported parameter.", param="top_logprobs"),
    "in the stream": stream({"error": {"message": "logprobs are not supported"}}),
}


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_needs_no_retry_and_is_remembered(mock, talk, refusal):
    mock.script = [refusal, Said("Fine.")]
    assert talk.step(logprobs="auto").reply == "Fine."
    assert not [event for event in talk.events if isinstance(event, Notice)]
    talk.step(logprobs="auto")
    assert asked(mock) == ["logprobs", None, None]


FAULTS = {
    "unexplained": failure(500, "Internal error"),
    "after some text": stream(TEXT, {"error": {"message": "logprobs are not supported"}}),
    "unexplained, after some text": stream(TEXT, {"error": {"message": "json: unsupported value: -Inf"}}),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_the_retry_after_a_fault_does_not_ask(mock, talk, fault):
    mock.script = [fault, Said("Fine.")]
    step_with_retries(talk)
    assert talk.streamed("reply") == "Fine."
    step_with_retries(talk)
    assert asked(mock) == ["logprobs", None, None]


@pytest.mark.parametrize("chance", [failure(503, "Loading model"), failure(429, "Busy"), stream(TEXT, then="drop")])
def test_a_failure_that_may_be_chance_must_happen_twice(mock, talk, chance):
    mock.script = [chance, Said("1"), Said("2"), chance, Said("3"), chance, Said("4"), Said("5")]
    for _ in range(5):
        step_with_retries(talk)
    assert asked(mock) == ["logprobs", None, "logprobs", "logprobs", None, "logprobs", None, None]


def test_an_error_that_has_another_cause_is_reported_and_asking_goes_on(mock, talk):
    mock.script = [failure(400, "Bad image.")] * 2
    with pytest.raises(GlasshoundError, match="Bad image"):
        talk.step(logprobs="auto")
    talk.step(logprobs="auto")
    assert asked(mock) == ["logprobs", None, "logprobs"]


@pytest.mark.parametrize("error", [failure(401, "Bad key."), failure(400, "The maximum context length is 900 tokens")])
def test_a_request_that_cannot_work_is_sent_once(mock, talk, error):
    mock.script = [error]
    with pytest.raises(GlasshoundError):
        talk.step(logprobs="auto")
    assert asked(mock) == ["logprobs"]


def test_llama_server_is_asked_in_its_own_way_beside_tools(mock, talk):
    mock.script = [failure(400, "logprobs is not supported with tools + stream")]
    for options in ({}, {}, {"tools": ()}):
        talk.step(logprobs="auto", **options)
    assert asked(mock) == ["logprobs", "n_probs", "n_probs", "logprobs"]


def test_an_entry_of_llama_servers_type_needs_no_refusal_first(mock, hold):
    hold(Talk(m=mock.entry() | {"type": "llama_server"})).step(logprobs="auto")
    assert asked(mock) == ["n_probs"]


def test_a_server_that_refuses_both_ways_is_asked_in_neither(mock, talk):
    mock.script = [failure(400, "logprobs is not supported with tools + stream")] * 2
    talk.step(logprobs="auto")
    assert asked(mock) == ["logprobs", "n_probs", None]


@pytest.mark.parametrize("mock", [Chat, Responses], indirect=True)
def test_a_refusal_does_not_cost_the_setting_that_it_names(mock, talk):
    mock.script = [failure(400, "logprobs are not supported when reasoning_effort is set")]
    talk.step(logprobs="on", thinking="high")
    assert ["top_logprobs" in one.body for one in mock.received] == [True, False]
    assert (mock.last.get("reasoning_effort") or mock.last["reasoning"]["effort"]) == "high"


@pytest.mark.parametrize("mock", [Responses], indirect=True)
def test_responses_keeps_its_encrypted_reasoning_whether_or_not_it_may_ask(mock, talk):
    mock.script = [failure(400, "Invalid value for 'include[1]'.")]
    for _ in range(2):
        talk.step(logprobs="on")
    reasoning, logprobs = "reasoning.encrypted_content", "message.output_text.logprobs"
    assert [one.body["include"] for one in mock.received] == [[reasoning, logprobs], [reasoning], [reasoning]]


@pytest.mark.parametrize("mock", [Responses], indirect=True)
def test_tokens_come_on_responses_too_and_are_not_echoed(mock, talk):
    entries = [logprob("Hi", 0.5, "Yo"), logprob("!", 0.25)]
    deltas = [{"type": "response.output_text.delta", "delta": one["token"], "logprobs": [one]} for one in entries]
    item = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi!", "logprobs": entries}]}
    mock.script = [stream(*deltas, {"type": "response.completed", "response": {"output": [item]}})]
    assert "Yo" not in str(talk.step(logprobs="on").echo)
    tokens = [token for event in talk.events if isinstance(event, Delta) for token in event.tokens]
    assert [(one.text, one.probability, len(one.top)) for one in tokens] == [("Hi", 0.5, 2), ("!", 0.25, 1)]


def test_tokens_ride_on_deltas_and_are_stored(rig):
    events = rig.events(scored(logprob("Hi", 0.5, "Yo")))
    top = [{"text": "Hi", "probability": 0.5}, {"text": "Yo", "probability": 0.25}]
    (delta,) = [event for event in events if event["type"] == "delta"]
    assert delta["tokens"] == [{"text": "Hi", "probability": 0.5, "top": top}]
    assert delta in lines(rig.cli("export", delta["session"], "--format", "jsonl").stdout)
    assert rig.cli("replay", delta["session"]).returncode == 0


def test_a_user_who_turned_them_on_is_told_of_a_refusal_once(rig):
    refusal = Reply(status=403, error={"message": "You are not allowed to request logprobs from this model"})
    flags = "--yes --set logprobs=on --set max_retries=0"
    events = rig.events(refusal, call("list_files"), say("Fine."), flags=flags)
    assert [event["code"] for event in events if event["type"] == "notice"] == ["models.no_logprobs"]
    assert not [event for event in events if "tokens" in event and event["type"] == "delta"]
    assert rig.cli("replay", events[0]["session"]).returncode == 0


CRASH = Reply(status=500, error={"message": "Internal error"}, headers={"Retry-After": "0"})
REFUSED_MIDWAY = Reply([{"content": "Half"}], error={"message": "No.", "code": 400})


@pytest.mark.parametrize("fault", [CRASH, REFUSED_MIDWAY, Reply([{"content": "Half"}], finish=None)])
def test_asking_fails_no_turn_even_without_retries(rig, fault):
    assert drive(rig, fault, say("Fine."), max_retries=0)[-1].reply == "Fine."
    assert ["logprobs" in body for body in rig.model.requests] == [True, False]


@pytest.mark.parametrize(("fault", "requests"), [(CRASH, 2), (Reply(status=429, error={"message": "Busy"}), 1)])
def test_a_failure_that_asking_did_not_cause_gets_no_further_retry(rig, fault, requests):
    assert drive(rig, fault, fault, max_retries=0)[-1].stop_reason == "error"
    assert len(rig.model.requests) == requests
