"""The OpenAI-compatible protocol, and the liberties that servers take with it."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Usage
from glasshound.core.messages import ModelMessage, ToolCallRequest, ToolMessage
from glasshound.models.base import BadRequestError, RateLimited, RetryableError
from glasshound.models.hosted.openai_chat.response import ChatAssembler
from support.asking import Talk, catalog_of
from support.dripping import DrippingModel
from support.providers import Azure, Raw, Said, failure, stream
from support.rig import lines


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def part(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def answer(*chunks):
    return stream(*chunks, chunk("stop"), "data: [DONE]")


A, B = ("look", {"path": "a"}), ("look", {"path": "b"})
JSON_A, JSON_B = json.dumps(A[1]), json.dumps(B[1])
LOOSE = {
    "no ids": ([part("look", JSON_A, index=0), part("look", JSON_B, index=1)], [A, B]),
    "index always 0": ([part("look", JSON_A, index=0, id="1"), part("look", JSON_B, index=0, id="2")], [A, B]),
    "no index or id": ([part("look", JSON_A), part("look", JSON_B[:4]), part(None, JSON_B[4:])], [A, B]),
    "one id for all": ([part("look", JSON_A, index=0, id="1"), part("look", JSON_B, index=1, id="1")], [A, B]),
    "bare names": ([part("look", ""), part(None, JSON_A), part("look", ""), part(None, JSON_B)], [A, B]),
    "name repeated": (
        [part("look", JSON_A[:4], id="1"), part("look", JSON_A[4:], id="1"), part("look", "", id="1")],
        [A],
    ),
    "name repeated, no id": ([part("look", JSON_A[:4]), part("look", JSON_A[4:]), part("look", "")], [A]),
    "name repeated, nested": ([part("look", '{"a": '), part("look", "{}}")], [("look", {"a": {}})]),
    "said again": ([part("look", JSON_A[:4], id="1"), part(None, JSON_A[4:]), part("look", JSON_A, id="1")], [A]),
    "name in pieces": ([part("lo", index=0), part("ok", index=0), part(None, JSON_A, index=0)], [A]),
    "new id each time": ([part("look", JSON_A[:4], index=0, id="1"), part("", JSON_A[4:], index=0, id="2")], [A]),
    "index only at first": ([part("look", JSON_A[:4], index=3), part(None, JSON_A[4:])], [A]),
    "interleaved": (
        [part("look", index=0), part("look", index=1), part(None, JSON_B, index=1), part(None, JSON_A, index=0)],
        [A, B],
    ),
    "an object": ([part("look", A[1])], [A]),
    "an empty object first": ([part("look", {}, id="1"), part(None, JSON_A, id="1")], [A]),
    "encoded twice": ([part("look", json.dumps(JSON_A))], [A]),
    "none": ([part("look", text, index=n) for n, text in enumerate(["", None, "null", " "])], [("look", {})] * 4),
    "a raw line break": ([part("look", '{"path": "a\nb"}')], [("look", {"path": "a\nb"})]),
    "surrogates": ([part("look", '{"path": "\ud83d'), part(None, '\ude00\\udc00"}')], [("look", {"path": "😀\ufffd"})]),
}


@pytest.mark.parametrize(("chunks", "calls"), LOOSE.values(), ids=LOOSE)
def test_loosely_streamed_calls(mock, talk, chunks, calls):
    mock.script = [answer(*chunks)]
    parsed = talk.step()
    assert [(call.name, call.arguments) for call in parsed.calls] == calls
    assert all(call.id and call.unreadable is None for call in parsed.calls)


@pytest.mark.parametrize("written", ['{"path": ', "[1]", "words", '{"n": NaN}', "[" * 5000], ids=range(5))
def test_arguments_that_are_no_object_are_kept_and_go_back_as_json(mock, talk, written):
    mock.script = [answer(part("look", written))]
    assert talk.step().calls[0].unreadable == written
    assert talk.step().reply == "All done."


def test_nulls_comments_and_split_characters(mock, talk):
    nulls = {"choices": [{"delta": None}], "usage": None, "error": None}
    pieces = [chunk(content=text, tool_calls=None, reasoning=None) for text in ("a\ud83d", "\ude00", None, "\udc00b")]
    mock.script = [answer(": keep-alive", nulls, {"choices": None}, "data:", "event: ping\ndata: alive", *pieces)]
    assert talk.step().reply == talk.streamed("reply") == "a😀\ufffdb"
    assert talk.end.usage is None


def test_a_whole_answer_in_place_of_a_stream(mock, talk):
    calls = [{"function": {"name": "look", "arguments": ""}}] * 2
    whole = {"choices": [{"message": {"content": "Hi.", "tool_calls": calls}}]}
    mock.script = [Raw(json.dumps({**whole, "usage": {"prompt_tokens": 5, "completion_tokens": 2}}))]
    parsed = talk.step()
    assert (parsed.reply, len(parsed.calls), talk.end.usage) == ("Hi.", 2, Usage(5, 2))


@pytest.mark.parametrize(
    "raw",
    [
        Raw(answer(chunk(content="Hi.")).text, headers={"Content-Type": "text/plain"}),
        stream(chunk(content="Hi."), "data: [DONE]"),
        stream(chunk("stop", content="Hi."), then="drop"),
        stream(chunk("stop", content="Hi."), "data: [DONE]", then="hang"),
        answer(chunk(content=[{"type": "text", "text": "Hi."}])),
    ],
    ids=["mislabelled", "no reason", "no end mark", "left open", "parts"],
)
def test_odd_but_whole_streams(mock, talk, raw):
    mock.script = [raw]
    assert talk.step().reply == "Hi."


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"error": {"code": 429, "message": "Busy"}}, RateLimited),
        ({"error": "Busy"}, RetryableError),
        ({"object": "error", "message": "Bad", "code": 400}, BadRequestError),
        ("event: error\ndata: Busy", RetryableError),
        (chunk("error"), RetryableError),
    ],
)
def test_an_error_inside_the_stream(mock, talk, event, kind):
    mock.script = [answer(chunk(content="Half"), event)]
    with pytest.raises(kind):
        talk.step()


def test_stream_options_are_dropped_once_refused(mock, talk):
    mock.script = [Raw('{"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs"}]}', 422)]
    with pytest.raises(RetryableError) as raised:
        talk.step()
    talk.step()
    assert raised.value.after == 0
    assert ["stream_options" in request.body for request in mock.received] == [True, False]


@pytest.mark.parametrize(
    ("said", "gone", "come"),
    [
        ("Unsupported value: 'temperature' does not support 0.5 with this model.", "temperature", None),
        ("property 'top_k' is unsupported", "top_k", None),
        ("Unrecognized request argument supplied: reasoning_effort", "reasoning_effort", None),
        ('"llama3" does not support thinking', "reasoning_effort", None),
        ("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", "max_tokens", "max_completion_tokens"),
    ],
)
def test_a_refused_setting_is_conceded_once(mock, talk, said, gone, come):
    sampling = {"temperature": 0.5, "top_k": 9, "thinking": "off", "max_new_tokens": 50}
    mock.script = [failure(400, said)] * 2
    with pytest.raises(RetryableError, match=gone):
        talk.step(**sampling)
    with pytest.raises(BadRequestError):
        talk.step(**sampling)
    before, after = (request.body for request in mock.received)
    assert before.keys() ^ after.keys() == {gone, come} - {None}


def test_another_value_of_a_refused_setting_is_still_sent(mock, talk):
    mock.script = [failure(400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model.")]
    with pytest.raises(RetryableError):
        talk.step(thinking="off")
    talk.step(thinking="low")
    assert mock.last["reasoning_effort"] == "low"


@pytest.mark.parametrize(
    ("kind", "field", "value"), [("openrouter", "reasoning", {"effort": "low"}), ("groq", "reasoning_effort", "low")]
)
def test_a_model_that_must_think_is_asked_to_think_little(mock, hold, kind, field, value):
    talk = hold(Talk(m=mock.entry(type=kind)))
    mock.script = [failure(400, "Reasoning is mandatory for this endpoint and cannot be disabled.")]
    with pytest.raises(RetryableError):
        talk.step(thinking="off")
    talk.step(thinking="off")
    assert mock.last[field] == value


def test_a_server_that_wants_thinking_on_every_step_takes_over(mock, talk):
    talk.messages += [
        ModelMessage(calls=(ToolCallRequest("a", "look", {}),), thinking="private"),
        ToolMessage("a", "look", "x"),
    ]
    said = "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2"
    mock.script = [failure(400, said), Said("Hi.", thinking="Hm.")]
    with pytest.raises(RetryableError):
        talk.step()
    talk.step(), talk.step()
    assert [m["reasoning_content"] for m in mock.last["messages"] if m["role"] == "assistant"] == [" ", "Hm."]


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "Function tools with reasoning_effort are not supported for x. To use them, use /v1/responses."),
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
    ],
)
def test_a_model_that_needs_the_responses_api_says_so(mock, talk, status, said):
    mock.script = [failure(status, said)]
    with pytest.raises(GlasshoundError, match="custom_openai_responses, with the same URL") as raised:
        talk.step(thinking="high")
    assert type(raised.value) is GlasshoundError


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "thinking", "reply"),
    [
        ("<think>a < b</thin</think>Use <think>.", "a < b</thin", "Use <think>."),
        ("<think>Cut </th", "Cut </th", ""),
        (" <b>Hi</b> <think>", "", " <b>Hi</b> <think>"),
        ("<thi", "", "<thi"),
    ],
)
def test_thinking_between_tags_is_set_apart_and_goes_back(mock, talk, size, content, thinking, reply):
    mock.script = [answer(*(chunk(content=content[at : at + size]) for at in range(0, len(content), size)))]
    parsed = talk.step()
    assert (parsed.thinking, parsed.reply) == (talk.streamed("thinking"), talk.streamed("reply")) == (thinking, reply)
    talk.step()
    assert mock.last["messages"][2]["content"] == (f"<think>{thinking}</think>{reply}" if thinking else reply)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_goes_back_in_its_own_field(mock, talk, field):
    mock.script = [answer(chunk(**{field: "Hm."}), chunk(content="Hi."))]
    talk.step(), talk.step()
    assert mock.last["messages"][2] == {"role": "assistant", "content": "Hi.", field: "Hm."}


def test_reasoning_details_go_back_whole(mock, talk):
    text, hidden = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "xyz", "index": 0}
    details = [{**text, "text": "H", "signature": ""}, {**text, "text": "m."}, {**text, "signature": "sig"}, hidden]
    mock.script = [answer(*(chunk(reasoning=d.get("text"), reasoning_details=[d]) for d in details), part(*A))]
    assert talk.step().thinking == "Hm."
    talk.step()
    assert mock.last["messages"][2]["reasoning_details"] == [{**text, "text": "Hm.", "signature": "sig"}, hidden]


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"type": "openai"}, {"max_completion_tokens": 50, "reasoning_effort": "high", "temperature": 0, "seed": 1}),
        ({"type": "ollama"}, {"max_tokens": 50, "reasoning_effort": "high", "temperature": 0, "seed": 1, "top_k": 9}),
        (
            {"type": "openrouter", "supported_settings": ["seed"], "max_output_tokens": 20},
            {"max_tokens": 20, "reasoning": {"effort": "high"}, "seed": 1},
        ),
    ],
)
def test_sampling_is_worded_for_each_type(mock, hold, fields, sent):
    hold(Talk(m=mock.entry(**fields))).step(temperature=0, top_k=9, seed=1, max_new_tokens=50, thinking="high")
    usual = ("model", "messages", "tools", "stream", "stream_options")
    assert {name: value for name, value in mock.last.items() if name not in usual} == sent


def test_openrouter_reports_its_cost_and_caches_for_anthropic(mock, hold):
    talk = hold(Talk(m=mock.entry(type="openrouter", name="anthropic/claude-sonnet-4.6")))
    mock.script = [answer(chunk(content="Hi."), {"usage": {"prompt_tokens": 5, "completion_tokens": 2, "cost": 0.25}})]
    talk.step()
    assert talk.end.cost == 0.25
    assert (
        mock.last["cache_control"] == mock.last["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}
    )


@pytest.mark.parametrize("mock", [Azure], indirect=True)
@pytest.mark.parametrize(("version", "place"), [("$VERSION", "/openai/deployments/"), (None, "/openai/v1/")])
def test_azure_has_its_own_url_and_header(mock, hold, monkeypatch, version, place):
    monkeypatch.setenv("VERSION", "2024-10-21")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{mock.url}/")
    assert hold(Talk(m=mock.entry(api_version=version, azure_endpoint=None))).step().reply == "All done."
    assert mock.received[0].path.startswith(place) and "authorization" not in mock.received[0].headers


def test_a_redirect_is_reported_and_not_followed(mock, talk):
    mock.script = [failure(307, "Moved", {"Location": f"{mock.url}/chat/completions"})]
    with pytest.raises(GlasshoundError, match="307"):
        talk.step()


def test_a_direct_request_imports_nothing_heavy(mock):
    catalog_of(m=mock.entry())
    script = """
import asyncio, sys
from glasshound.core.secrets import Secrets
from glasshound.core.messages import UserMessage
from glasshound.models.base import ModelRequest
from glasshound.core.settings import Settings
from glasshound.models.catalog import Catalog

async def ask():
    Catalog().listing()
    model = Catalog().open("m", Settings(), Secrets())
    return [event async for event in model.stream(ModelRequest([], [UserMessage("Hi.")]))]

print(asyncio.run(ask())[-1].reply, {"pydantic", "keyring", "genai_prices", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "All done. set()\n"


FIELDS = (
    "choices delta message content tool_calls function name arguments index id finish_reason usage prompt_tokens "
    "completion_tokens cost reasoning reasoning_details type text extra_content"
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, float("inf"), "", "{}", "a", "reasoning.text"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=4),
    max_leaves=8,
)
CHUNKS = st.one_of(
    VALUES,
    st.builds(chunk, content=VALUES, tool_calls=VALUES, reasoning_details=VALUES),
    st.builds(part, VALUES, VALUES, index=VALUES, id=VALUES),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(CHUNKS, max_size=4))
def test_no_shape_of_chunk_breaks_the_reader(chunks):
    gathered = ChatAssembler()
    deltas = [delta for chunk in chunks for delta in gathered.take(chunk)]
    assert gathered.whole().reply == "".join(delta.text for delta in deltas if delta.channel == "reply")


@pytest.mark.slow
def test_a_flood_of_chunks_keeps_each_as_its_own_delta(rig):
    words = [f"{number} " for number in range(600)]
    with DrippingModel(rig) as model:
        process = rig.start("-p", "Count.", "-m", "dripping", "--json")
        for number, text in enumerate(words):
            model.drip(text)
            while number in (0, 200, 400) and json.loads(process.stdout.readline()).get("text") != text:
                pass  # so that the next has to be waited for
        model.finish()
        assert lines(process.stdout.read())[-1]["reply"] == "".join(words)
    stored = lines(rig.cli("events", lines(rig.cli("sessions", "--json").stdout)[0]["session"]).stdout)
    assert [event["text"] for event in stored if event["type"] == "delta"] == words
