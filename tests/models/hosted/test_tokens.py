"""Matching the tokens that a server reports to the text that it streams."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.events import Alternative, Delta, ReportedToken
from glasshound.models.hosted.openai_chat.response import ChatAssembler
from support.asking import Talk
from support.providers import stream
from support.scripted import call_delta, logprob


def chunk(delta, *tokens):
    entries = [logprob(token) if isinstance(token, str) else token for token in tokens]
    delta = {"content": delta} if isinstance(delta, str) else delta
    return {"choices": [{"index": 0, "delta": delta, "logprobs": {"content": entries} if entries else None}]}


def deltas_of(*chunks):
    assembler = ChatAssembler()
    deltas = [delta for one in chunks for delta in assembler.take(one)] + list(assembler.rest())
    assert all("".join(token.text for token in delta.tokens) == delta.text for delta in deltas if delta.tokens)
    return deltas


def drawn(*chunks):
    """By channel, the text with each token in brackets."""
    channels = {}
    for delta in deltas_of(*chunks):
        text = "".join(f"[{token.text}]" for token in delta.tokens) or delta.text
        channels[delta.channel] = channels.get(delta.channel, "") + text
    return channels


def echoed(*tokens):
    return [chunk(token, token) for token in tokens]


def piece(token, *numbers):
    return {"token": token, "logprob": -1, "bytes": list(numbers) or None, "top_logprobs": []}


RAW_CALL = ("<call>", '{"name": "', "look", '", "arguments": {"path": "', "a b", '"}}')
WHOLE_CALL = call_delta("look", '{"path":"a b"}', index=0)
CASES = {
    "several in a chunk": ([chunk("a b", "a", " b")], {"reply": "[a][ b]"}),
    "some without": ([chunk("a", "a"), chunk("b"), chunk("c", "c")], {"reply": "[a]b[c]"}),
    "another text's": ([chunk("a", "x"), chunk("b", "b")], {"reply": "a[b]"}),
    "the end of the text": ([chunk("a", "a"), chunk("", "<|end|>")], {"reply": "[a]"}),
    "text held back": ([chunk("a", "a"), chunk("", " {"), chunk(" {b", "b")], {"reply": "[a][ {][b]"}),
    "tokens lost while held": ([chunk("a", "a"), chunk(" {b", "b")], {"reply": "[a] {[b]"}),
    "a trimmed token": ([chunk("a", " a"), chunk(" b", " b")], {"reply": "a[ b]"}),
    "a blank start": (echoed("\n", "a"), {"reply": "[\n][a]"}),
    "only the start of a tag": (echoed("<", "th"), {"reply": "[<][th]"}),
    "tags": (echoed("<think>", "think", "</think>", "b"), {"thinking": "[think]", "reply": "[b]"}),
    "tags in pieces": (
        echoed("<", "think", ">", "a", "<", "b", "</", "think", ">", "c"),
        {"thinking": "[a][<][b]", "reply": "[c]"},
    ),
    "tags in one chunk": (
        [chunk("<think>a</think>a", "<think>", "a", "</think>", "a")],
        {"thinking": "[a]", "reply": "[a]"},
    ),
    "a thinking field": (
        [chunk("", "<think>"), chunk({"reasoning": "a"}, "a"), chunk("", "</think>"), chunk("b", "b")],
        {"thinking": "[a]", "reply": "[b]"},
    ),
    "bytes of a character": (
        [chunk("", piece("\\xe4\\xbd", 0xE4, 0xBD)), chunk("你", piece("\\xa0", 0xA0))],
        {"reply": "[][你]"},
    ),
    "bytes that were lost": (
        [chunk("a你!", "a", piece("\ufffd\ufffd"), piece("\ufffd"), "!")],
        {"reply": "[a][][你][!]"},
    ),
    "a streamed call": (
        [
            chunk(call_delta("look", "", index=0), "look"),
            chunk(call_delta("", '{"path":"', index=0), '":"'),
            chunk(call_delta("", 'a"}', index=0), "a", '"}'),
        ],
        {"tool_call": '[look] {"path[":"][a]["}]'},
    ),
    "a call that comes whole": (
        [*(chunk("", token) for token in RAW_CALL[:-1]), chunk(WHOLE_CALL, RAW_CALL[-1])],
        {"tool_call": "".join(f"[{token}]" for token in RAW_CALL)},
    ),
    "a whole call with a token missing": (
        [*(chunk("", token) for token in RAW_CALL[:-2]), chunk(WHOLE_CALL, RAW_CALL[-1])],
        {"tool_call": 'look {"path":"a b"}'},
    ),
    "a drafted token's filler": (
        [chunk("a", {"id": 3, "token": "a", "logprob": 0.0, "top_logprobs": []}), chunk("b", "b")],
        {"reply": "a[b]"},
    ),
}


@pytest.mark.parametrize(("chunks", "expected"), CASES.values(), ids=CASES)
def test_a_token_goes_only_where_its_text_is(chunks, expected):
    assert drawn(*chunks) == expected


def test_alternatives_are_sorted_and_a_token_knows_its_place():
    entry = logprob("a", 0.5, "b")
    entry["top_logprobs"].append({"token": "c", "logprob": math.log(0.6)})
    (delta,) = deltas_of(chunk("a", entry))
    top = (Alternative("c", 0.6), Alternative("a", 0.5), Alternative("b", 0.25))
    assert delta == Delta("a", "reply", (ReportedToken("a", 0.5, top),))
    assert delta.tokens[0].place == 1


@pytest.mark.parametrize("value", [None, "-1", True, 3, math.nan, math.inf, [], 10**400])
def test_what_is_no_log_probability_is_left_out(value):
    assert drawn(chunk("a", {"token": "a", "logprob": value})) == {"reply": "a"}


@pytest.mark.parametrize("value", [-9999.0, -math.inf, -(10**400)])
def test_an_impossible_token_has_probability_zero(value):
    assert deltas_of(chunk("a", {"token": "a", "logprob": value}))[0].tokens[0].probability == 0


TEXTS = st.lists(st.sampled_from(["<think>", "</think>", "<", "a", " ", "你", "\ufffd"]), max_size=3).map("".join)
ODD = st.fixed_dictionaries({name: st.sampled_from([None, -1, "a", [300], [{}]]) for name in logprob("a")})


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.tuples(TEXTS, st.lists(TEXTS | ODD, max_size=3)), max_size=6))
def test_tokens_never_change_the_text(chunks):
    def letters(chunks):
        return [(delta.channel, letter) for delta in deltas_of(*chunks) for letter in delta.text]

    assert letters([chunk(text, *tokens) for text, tokens in chunks]) == letters([chunk(text) for text, _ in chunks])


def test_the_tokens_of_a_long_call_count_as_progress(mock, hold, monkeypatch):
    """Their chunks are large, and have no text until the call is whole."""
    monkeypatch.setattr("glasshound.models.hosted.limits.CHECK_SECONDS", 0)
    held = [chunk("", logprob("x", 0.5, *"abcde")) for _ in range(3500)]
    assert len(json.dumps(held)) > 1_500_000
    mock.script = [stream(*held, chunk(WHOLE_CALL), "data: [DONE]")]
    assert hold(Talk(m=mock.entry(context_length=4096))).step(logprobs="on").calls[0].name == "look"
