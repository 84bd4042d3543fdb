"""What only the Messages codec does. test_protocols.py has what all protocols do alike."""

import json

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Usage
from glasshound.core.messages import ModelMessage, Sampling, ToolCallRequest, ToolMessage, UserMessage
from glasshound.models.base import Adapted, BadRequestError
from glasshound.models.hosted.anthropic_messages.options import options_for
from glasshound.models.hosted.facts import ModelFacts
from support.asking import Talk
from support.providers import KEY, Anthropic, Raw, Said, failure, stream

SIGNED = Said("Looking.", [("look", {"path": "a"})], "Hm.", "sig", "hidden")
STALE = failure(400, "Invalid `signature`. The block is bound to a different conversation.")
ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}
DROP = {"prefix_mismatch_behavior": "drop_block"}


@pytest.fixture
def mock(hold):
    return hold(Anthropic())


def effort(level):
    return {"output_config": {"effort": level}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens, "display": "summarized"}}


def kinds(message):
    return [block["type"] for block in message["content"]]


def step_again(talk, **options):
    with pytest.raises(Adapted):
        talk.step(**options)
    return talk.step(**options)


@pytest.mark.parametrize(
    ("model", "thinking", "limit", "fields"),
    [
        ("claude-sonnet-5-5", None, 128_000, ADAPTIVE),
        ("claude-sonnet-5-5", "high", 128_000, ADAPTIVE | effort("high")),
        ("claude-sonnet-5-5", "off", 128_000, {"thinking": {"type": "between_tools"}}),
        ("claude-haiku-5-5", "off", 128_000, {"thinking": {"type": "disabled"}}),
        ("claude-opus-5-20260701", "off", 128_000, {"thinking": {"type": "disabled"}}),
        ("claude-opus-5-5", "off", 128_000, ADAPTIVE | effort("low")),
        ("claude-mythos-preview", "off", 128_000, ADAPTIVE | effort("low")),
        ("claude-sonnet-12", None, 128_000, ADAPTIVE),
        ("claude-opus-4-7", "off", 128_000, {}),
        ("anthropic/claude-sonnet-4.6", "low", 128_000, ADAPTIVE | effort("low")),
        ("claude-opus-4-5", "high", 64_000, budget(16_384) | effort("high")),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "medium", 64_000, budget(10_000)),
        ("claude-sonnet-4-20250514", None, 4096, {}),
        ("claude-3-7-sonnet-latest", "high", 20_480, budget(16_384)),
        ("MiniMax-M2", None, 16_384, {}),
        ("MiniMax-M2", "high", 20_480, budget(16_384)),
    ],
)
def test_each_generation_is_asked_to_think_in_its_own_way(model, thinking, limit, fields):
    assert options_for(model, Sampling(thinking=thinking), ModelFacts(), True) == {"max_tokens": limit, **fields}


@pytest.mark.parametrize(
    ("window", "most", "limit"), [(1_000_000, 524_288, 125_000), (1_000_000, 32_000, 32_000), (1_000_000, None, 16_384)]
)
def test_another_makers_model_may_write_as_much_as_it_is_known_to(window, most, limit):
    assert options_for("MiniMax-M3", Sampling(), ModelFacts(window, most), True) == {"max_tokens": limit}


@pytest.mark.parametrize(("limit", "fields"), [(3000, budget(1500)), (900, {})])
def test_thinking_fits_within_a_small_limit(limit, fields):
    sampling = Sampling(thinking="high", max_new_tokens=limit)
    assert options_for("claude-haiku-4-5", sampling, ModelFacts(), True) == {"max_tokens": limit, **fields}


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "other"])
@pytest.mark.parametrize("asked", [None, 500_000])
def test_the_limit_is_at_most_the_models_own(model, asked):
    assert options_for(model, Sampling(max_new_tokens=asked), ModelFacts(max_output=8000), True)["max_tokens"] == 8000


@pytest.mark.parametrize(
    ("model", "takes_sampling", "sent"),
    [
        ("other", True, {"temperature", "top_p", "top_k"}),
        ("claude-haiku-4-5", True, {"temperature", "top_k"}),
        ("claude-haiku-4-5", False, set()),
        ("claude-opus-4-7", True, set()),
    ],
)
def test_only_the_sampling_that_a_model_takes_is_sent(model, takes_sampling, sent):
    options = options_for(model, Sampling(0.3, 0.5, 4), ModelFacts(), takes_sampling)
    assert options.keys() == {"max_tokens", *sent}


def test_a_session_that_pydantic_ai_stored_goes_on(mock, talk):
    mock.signed |= {"sig": "Hm.", "hidden": ""}
    parts = [
        {"kind": "thinking", "text": "Hm.", "signature": "sig"},
        {"kind": "thinking", "text": "", "signature": "hidden", "id": "redacted_thinking"},
        {"kind": "reply", "text": "Looking."},
        {"kind": "call"},
    ]
    dropped = [{"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "messages.1.content.0"}]
    echo = {"parts": parts, "details": {"input_transformations": dropped}}
    author = f"anthropic:{mock.name}@127.0.0.1:{mock.server_port}"
    talk.messages += [ModelMessage("Looking.", "Hm.", (ToolCallRequest("a", "look", {}),), author, echo)]
    talk.messages += [ToolMessage("a", "look", "Seen.")]
    talk.step()
    assert kinds(mock.last["messages"][1]) == ["thinking", "redacted_thinking", "text", "tool_use"]
    assert mock.last["thinking"]["block_binding"] == DROP


def test_the_server_may_drop_thinking_that_no_longer_fits_the_history(mock, hold):
    endpoint = {"url": mock.url, "api_key": KEY, "headers": {"anthropic-beta": "the-users-own"}}
    talk = hold(Talk(m=mock.entry(custom_endpoint=endpoint)))
    mock.script = [SIGNED, STALE]
    talk.step()
    assert step_again(talk).reply == "All done."
    assert mock.last["thinking"]["block_binding"] == DROP
    assert mock.received[-1].headers["anthropic-beta"] == "the-users-own,thinking-binding-controls-2026-08-01"


def test_what_the_server_dropped_is_remembered_for_a_resume(mock, talk):
    events = list(mock.events(Said("Done."), 1))
    dropped = [{"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}]
    events[0]["message"]["input_transformations"] = dropped
    mock.script = [stream(*events)]
    assert talk.step().echo["details"] == {"input_transformations": dropped}


def test_with_thinking_off_stale_thinking_is_left_out(mock, talk):
    mock.script = [SIGNED, STALE]
    talk.step()
    step_again(talk, thinking="off")
    assert kinds(mock.last["messages"][1]) == ["text", "tool_use"]


def test_thinking_that_was_masked_is_left_out_and_later_thinking_goes_back(mock, talk):
    mock.script = [SIGNED, Said("More.", thinking="Ah.", signature="later")]
    talk.step().echo["parts"][0]["text"] = "[masked key]"
    step_again(talk)
    talk.step()
    assert [kinds(message) for message in mock.last["messages"][1::2]] == [["text", "tool_use"], ["thinking", "text"]]


@pytest.mark.parametrize(
    ("error", "field", "value"),
    [
        ("max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens", "max_tokens", 64_000),
        ("output_config: Extra inputs are not permitted", "output_config", None),
        ("adaptive thinking is not supported on this model", "thinking", None),
    ],
)
def test_a_field_that_the_server_objects_to_is_changed_once(mock, talk, error, field, value):
    mock.script = [failure(400, error), Said("Fine."), failure(400, error)]
    step_again(talk, thinking="high")
    assert mock.last.get(field) == value
    with pytest.raises(BadRequestError):
        talk.step(thinking="high")


def test_a_refusal_gives_its_explanation(mock, talk):
    details = {"type": "refusal", "category": "cyber", "explanation": "It breaks a policy."}
    mock.script = [stream({"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}})]
    with pytest.raises(GlasshoundError, match=r"withheld.*It breaks a policy"):
        talk.step()


def test_an_answer_that_is_not_streamed_is_shown(mock, talk):
    content = [{"type": "text", "text": "Hi."}, {"type": "tool_use", "id": "a", "name": "look", "input": {"path": "a"}}]
    mock.script = [Raw(json.dumps({"type": "message", "content": content, "stop_reason": "tool_use"}))]
    assert talk.step().calls == (ToolCallRequest("a", "look", {"path": "a"}),)
    assert (talk.streamed("reply"), talk.streamed("tool_call")) == ("Hi.", 'look {"path": "a"}')


def test_cached_tokens_count_as_input_and_zeros_at_the_end_replace_nothing(mock, talk):
    first = {"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 35, "output_tokens": 1}
    last = {"input_tokens": 0, "cache_read_input_tokens": None, "output_tokens": 7}
    mock.script = [
        stream(
            {"type": "message_start", "message": {"content": [], "usage": first}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        )
    ]
    talk.step()
    assert talk.end.usage == Usage(100, 7, cache_read_tokens=60, cache_write_tokens=35)


def test_a_steps_results_and_the_steering_after_them_are_one_message(mock, talk):
    mock.script = [Said(calls=[("look", {}), ("look", {})])]
    talk.step()
    talk.messages.append(UserMessage("Hurry."))
    talk.step()
    assert [kinds(one) for one in mock.last["messages"][1:]] == [
        ["tool_use"] * 2,
        ["tool_result", "tool_result", "text"],
    ]


def test_thinking_that_the_server_takes_for_modified_is_left_out(mock, talk):
    error = "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."
    mock.script = [SIGNED]
    talk.step()
    mock.script = [failure(400, error), Said("Fine.")]
    assert step_again(talk).reply == "Fine."
    assert kinds(mock.last["messages"][1]) == ["text", "tool_use"]
