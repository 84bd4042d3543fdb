"""Answers that never end, on each protocol."""

import json

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.models.base import Stalled
from glasshound.models.hosted import limits, model
from glasshound.models.local.backends.vllm import backend, client
from glasshound.models.local.backends.vllm.client import COMPLETIONS, body_for
from glasshound.models.local.worker import InlineJob
from support.asking import Talk
from support.endless import Endless
from support.providers import Anthropic, Chat, Gemini, Received, Responses, Said, stream

every_protocol = pytest.mark.parametrize("mock", [Chat, Anthropic, Gemini, Responses], indirect=True)
WORDS = "again and " * 100


def chunk(**delta):
    return stream({"choices": [{"index": 0, "delta": delta}]}).text


def split_at_words(mock, said):
    """The mock's stream before its first event that holds WORDS, and that event."""
    mock.received.append(Received("", {}, {}))
    events = list(mock.events(said, 1))
    place = next(place for place, event in enumerate(events) if WORDS[:100] in json.dumps(event))
    return stream(*events[:place]).text, stream(events[place]).text


def failure_of(hold, server, type="custom_openai", **fields):
    talk = hold(Talk(m=hold(server).entry(type, **fields)))
    with pytest.raises(GlasshoundError) as caught:
        talk.step()
    return caught.value.code


@every_protocol
@pytest.mark.parametrize(
    "said",
    [Said(WORDS), Said(thinking=WORDS, signature="c2ln"), Said(calls=[("look", {"path": WORDS})])],
    ids=["reply", "thinking", "arguments"],
)
def test_an_answer_far_past_the_window_is_ended(mock, hold, said):
    head, piece = split_at_words(mock, said)
    if isinstance(mock, Chat) and said.calls:  # the mock sends a call whole
        piece = chunk(tool_calls=[{"index": 0, "function": {"arguments": WORDS}}])
    assert failure_of(hold, Endless(lambda _: piece, head), mock.type) == "models.endless"


def test_a_stream_under_another_content_type_is_ended_too(hold):
    assert failure_of(hold, Endless(lambda _: chunk(content=WORDS), kind="text/plain")) == "models.endless"


def test_asking_for_a_longer_answer_allows_it(mock, hold):
    mock.script = [Said(WORDS * 10)]
    assert hold(Talk(m=mock.entry(context_length=1000))).step(max_new_tokens=5000).reply == WORDS * 10


@every_protocol
def test_ever_more_calls_are_ended(mock, hold, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS", 20)
    mock.script = [Said(calls=[("look", {"path": str(number)}) for number in range(21)])]
    with pytest.raises(GlasshoundError, match="more than 20 calls"):
        hold(Talk(m=mock.entry())).step()


@pytest.mark.slow
@every_protocol
@pytest.mark.parametrize(("head", "kind"), [("data: ", None), (": ", None), ('{"choices": "', "application/json")])
def test_one_endless_line_is_ended(mock, hold, head, kind):
    server = Endless(lambda _: "x" * 50_000, head, pause=0.005, kind=kind)
    assert failure_of(hold, server, mock.type) == "models.no_text"


@every_protocol
@pytest.mark.parametrize("piece", [" ", "x" * 50_000], ids=["slow", "fast"])
def test_an_endless_error_is_reported_by_its_status(mock, hold, monkeypatch, piece):
    monkeypatch.setattr(limits, "ERROR_SECONDS", 0.3)
    assert failure_of(hold, Endless(lambda _: piece, pause=0.001, status=401), mock.type) == "models.denied"


@pytest.mark.parametrize("mock", [Chat, Anthropic, Responses], indirect=True)  # Gemini's stream has no comments
def test_comments_put_off_the_time_out_only_for_a_while(mock, hold):
    head, piece = split_at_words(mock, Said(WORDS))
    server = Endless(lambda _: ": keep-alive\n\n", head + piece, pause=0.02)
    assert failure_of(hold, server, mock.type, timeout=0.2) == "models.timeout"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type", "piece"),
    [
        ("custom_openai", chunk()),
        ("custom_openai", chunk(role="assistant", content="")),
        ("custom_openai", chunk(content=" ")),
        ("custom_anthropic", stream({"type": "ping"}).text),
    ],
)
def test_pings_and_empty_chunks_put_off_the_time_out_only_for_a_while(hold, type, piece):
    assert failure_of(hold, Endless(lambda _: piece, pause=0.02), type, timeout=0.4) == "models.timeout"


FINISH = stream({"choices": [{"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}]}).text


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        lambda number: chunk(reasoning_content="Hm. "),
        lambda number: chunk(reasoning_details=[{"type": "reasoning.encrypted", "data": "AAAA"}]),
        lambda number: stream({"choices": [], "usage": {"completion_tokens": number}}).text,
        lambda number: ": keep-alive\n\n",
    ],
    ids=["shown", "encrypted", "counted", "hidden"],
)
def test_thinking_may_outlast_the_time_out(hold, work):
    server = hold(Endless(lambda number: work(number) if number < 30 else FINISH + "data: [DONE]\n\n", pause=0.05))
    assert hold(Talk(m=server.entry(timeout=1))).step().reply == "Done."


def test_a_remote_answer_that_falls_silent_is_given_up_early_and_then_gets_longer(hold, monkeypatch):
    limits_given = []
    monkeypatch.setattr(model, "silence_limit", lambda *given: limits_given.append(limits.silence_limit(*given)) or 0.1)
    server = hold(Endless(lambda _: "", chunk(content="Half"), pause=0.05))
    talk = hold(Talk(m=server.entry(local=False)))
    for _ in range(2):
        with pytest.raises(Stalled):
            talk.step()
    assert limits_given == [300, 600]


def test_a_provider_that_is_known_to_stream_calls_is_given_up_sooner_than_a_gateway():
    assert limits.silence_limit(600, has_stalled=False, is_gateway=False) == 120


def responses_event(kind, **fields):
    return stream({"type": f"response.{kind}", **fields}).text


def gemini_text(text, **fields):
    return stream({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **fields}]}).text


WRITING = responses_event("output_text.delta", delta="Half")
COMPLETED = responses_event("completed", response={"status": "completed", "output": []})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type", "head", "tail"),
    [
        ("custom_openai_responses", responses_event("reasoning_summary_text.delta", delta="Hm."), COMPLETED),
        ("custom_openai_responses", WRITING + responses_event("output_item.done", item={}), COMPLETED),
        ("custom_gemini", gemini_text("Half"), gemini_text(".", finishReason="STOP")),
    ],
    ids=["after a summary", "after a message", "before a whole call"],
)
def test_silence_is_no_stall_where_the_model_works_out_of_sight(hold, monkeypatch, type, head, tail):
    def piece(number):
        if number > 12:
            raise ConnectionAbortedError
        return tail if number == 12 else ""

    monkeypatch.setattr(model, "silence_limit", lambda *given: 0.1)
    talk = hold(Talk(m=hold(Endless(piece, head, pause=0.05)).entry(type, local=False)))
    talk.step()
    assert talk.end.finish == "stop"


def test_silence_within_a_message_is_a_stall_on_responses_too(hold, monkeypatch):
    monkeypatch.setattr(model, "silence_limit", lambda *given: 0.1)
    server = Endless(lambda _: "", responses_event("output_item.done", item={}) + WRITING, pause=0.05)
    assert failure_of(hold, server, "custom_openai_responses", local=False) == "models.timeout"


def test_a_finished_answer_is_kept_though_the_server_goes_on_pinging(hold, monkeypatch):
    monkeypatch.setattr(limits, "FINISHED_SECONDS", 0.2)
    server = hold(Endless(lambda _: ": keep-alive\n\n", FINISH, pause=0.02))
    assert hold(Talk(m=server.entry())).step().reply == "Done."


TOKEN = stream({"choices": [{"token_ids": [7]}]}).text


def read_vllm(server):
    body = body_for(COMPLETIONS, "served", [0], {"max_tokens": 5}, ())
    return list(backend._chunks(client.Server(server.url, ""), COMPLETIONS, body, InlineJob()))


@pytest.mark.slow
def test_vllm_is_not_read_past_the_tokens_asked_for(hold):
    assert len(read_vllm(hold(Endless(lambda _: TOKEN, pause=0.001)))) == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "code"),
    [
        (lambda: Endless(lambda _: ": keep-alive\n\n", TOKEN, pause=0.02), "vllm.stalled"),
        (lambda: Endless(lambda _: "x" * 500_000, "data: ", pause=0.001), "models.connection_lost"),
        (lambda: Endless(lambda _: "x" * 50_000, status=401), "vllm.key_needed"),
    ],
    ids=["comments", "line", "error"],
)
def test_vllm_is_left_when_no_tokens_come(hold, monkeypatch, server, code):
    monkeypatch.setattr(client, "TOKEN_SECONDS", 0.3)
    with pytest.raises(GlasshoundError) as caught:
        read_vllm(hold(server()))
    assert caught.value.code == code
