"""What only the Responses codec does. test_protocols.py has what all protocols do alike."""

import json

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ModelMessage, ToolCallRequest, ToolMessage
from glasshound.models.base import Adapted, BadRequestError, RetryableError
from support.asking import Talk
from support.providers import Raw, Responses, Said, failure, stream

SIGNED = Said("Looking.", [("look", {"path": "a"})], "Hm.", "sig")
ALL_TURNS = {"context": "all_turns"}
MESSAGE = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi."}]}


@pytest.fixture
def mock(hold):
    return hold(Responses())


def completed(*output):
    return {"type": "response.completed", "response": {"status": "completed", "output": list(output)}}


def done(item):
    return {"type": "response.output_item.done", "item": item}


def step_again(talk, **options):
    with pytest.raises(Adapted):
        talk.step(**options)
    return talk.step(**options)


@pytest.mark.parametrize(
    ("model", "thinking", "reasoning", "temperature"),
    [
        ("gpt-6-luna", None, ALL_TURNS, None),
        ("gpt-6-luna", "off", {"effort": "none", **ALL_TURNS}, 0.3),
        ("openai/gpt-6-luna", "high", {"effort": "high", "summary": "auto", **ALL_TURNS}, None),
        ("gpt-6.2-sol", "off", {"effort": "low", **ALL_TURNS}, None),
        ("gpt-10", "off", {"effort": "low", **ALL_TURNS}, None),
        ("gpt-5.2", None, None, 0.3),
        ("gpt-5-mini", "off", {"effort": "minimal"}, None),
        ("o3", "off", {"effort": "low"}, None),
        ("gpt-4.1", "high", None, 0.3),
        ("my-deployment", "low", {"effort": "low", "summary": "auto"}, 0.3),
    ],
)
def test_each_model_is_asked_to_reason_in_its_own_way(mock, hold, model, thinking, reasoning, temperature):
    hold(Talk(m=mock.entry(name=model))).step(thinking=thinking, temperature=0.3)
    assert (mock.last.get("reasoning"), mock.last.get("temperature")) == (reasoning, temperature)
    assert ("include" in mock.last) == (model != "gpt-4.1")


def test_a_model_that_would_not_cache_the_instructions_gets_them_as_input(mock, hold):
    hold(Talk(m=mock.entry(name="gpt-6.2-sol"))).step()
    assert mock.last["input"][0] == {"role": "system", "content": "Be brief."}
    assert "instructions" not in mock.last


def test_a_session_that_pydantic_ai_stored_goes_on(mock, talk):
    mock.signed["sig"] = "One."
    parts = [
        {"kind": "thinking", "text": "One.", "signature": "sig", "id": "rs_1"},
        {"kind": "thinking", "text": "Two.", "id": "rs_1"},
        {"kind": "reply", "text": "Looking.", "id": "msg_1", "details": {"phase": "commentary"}},
        {"kind": "call", "id": "fc_1"},
    ]
    author = f"responses:{mock.name}@127.0.0.1:{mock.server_port}"
    talk.messages += [ModelMessage("Looking.", "", (ToolCallRequest("a", "look", {}),), author, {"parts": parts})]
    talk.messages += [ToolMessage("a", "look", "Seen.")]
    talk.step()
    reasoning, message, call = mock.last["input"][1:4]
    summary = [{"type": "summary_text", "text": text} for text in ("One.", "Two.")]
    assert reasoning == {"type": "reasoning", "id": "rs_1", "encrypted_content": "sig", "summary": summary}
    assert (message["id"], message["phase"], call["id"]) == ("msg_1", "commentary", "fc_1")


def test_an_open_models_own_reasoning_is_shown_and_goes_back(mock, talk):
    reasoning = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hm."}],
    }
    mock.faults, mock.script = lambda body: iter(()), [stream(completed(reasoning, MESSAGE | {"phase": "commentary"}))]
    assert talk.step().thinking == "Hm."
    talk.step()
    assert mock.last["input"][1] == reasoning
    assert mock.last["input"][2]["phase"] == "commentary"


def test_reasoning_that_is_only_a_summary_stays_behind_with_the_ids_that_depend_on_it(mock, talk):
    mock.script = [stream(completed({"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}]}, MESSAGE))]
    talk.step(), talk.step()
    assert mock.last["input"][1] == {"type": "message", "role": "assistant", "content": "Hi."}


def test_reasoning_of_another_account_is_left_out_and_later_reasoning_goes_back(mock, talk):
    refusal = failure(400, "The encrypted content for item rs_1 could not be verified.")
    mock.script = [SIGNED, refusal, Said("More.", thinking="Ah.", signature="later")]
    talk.step(), step_again(talk), talk.step()
    assert [item["id"] for item in mock.last["input"] if "id" in item] == ["rs_3", "msg_3"]
    assert "Looking." in json.dumps(mock.last)


@pytest.mark.parametrize(
    ("thinking", "error", "reasoning"),
    [
        ("off", "Unsupported value: 'none' is not supported. Supported values are: 'low', 'high'.", {"effort": "low"}),
        ("off", "Reasoning is mandatory for this endpoint and cannot be disabled.", None),
        ("low", "Your organization must be verified to generate reasoning summaries.", {"effort": "low"}),
        ("low", "Unsupported parameter: 'reasoning.effort' is not supported with this model.", {"summary": "auto"}),
        ("low", "Unknown parameter: 'reasoning'.", None),
    ],
)
def test_reasoning_is_changed_to_what_the_model_takes(mock, hold, thinking, error, reasoning):
    mock.script = [failure(400, error)]
    step_again(hold(Talk(m=mock.entry(name="my-deployment"))), thinking=thinking)
    assert mock.last.get("reasoning") == reasoning


@pytest.mark.parametrize(
    ("error", "field"),
    [
        ("Encrypted content is not supported with this model.", "include"),
        ("Unsupported parameter: 'temperature' is not supported with this model.", "temperature"),
    ],
)
def test_a_field_that_the_server_objects_to_is_dropped_once(mock, hold, error, field):
    talk = hold(Talk(m=mock.entry(name="my-deployment")))
    mock.script = [failure(400, error), Said("Fine."), failure(400, error)]
    step_again(talk, temperature=0.3)
    assert field not in mock.last
    with pytest.raises(BadRequestError):
        talk.step(temperature=0.3)


def test_a_refusal_is_shown_but_is_no_answer(mock, talk):
    refusal = MESSAGE | {"content": [{"type": "refusal", "refusal": "I cannot."}]}
    mock.script = [stream({"type": "response.refusal.delta", "delta": "I cannot."}, completed(refusal))]
    with pytest.raises(GlasshoundError, match="withheld"):
        talk.step()
    assert talk.streamed("reply") == "I cannot."


@pytest.mark.parametrize(
    "answer",
    [
        Raw(json.dumps({"status": "completed", "output": [MESSAGE]})),
        stream(done(MESSAGE), completed()),
        stream({"type": "response.output_text.delta", "delta": "Hi."}, completed()),
        stream(
            {"type": "response.shell_call_output_content.done", "output_index": 0, "output": []}, completed(MESSAGE)
        ),
    ],
    ids=["not streamed", "not repeated at the end", "only deltas", "after a hosted shell's output"],
)
def test_a_reply_that_comes_only_once_is_shown_and_kept(mock, talk, answer):
    mock.script = [answer]
    assert talk.step().reply == talk.streamed("reply") == "Hi."


def test_encrypted_reasoning_that_the_last_event_lacks_is_kept(mock, talk):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": None}
    mock.script = [stream(done(reasoning | {"encrypted_content": "sig"}), done(MESSAGE), completed(reasoning, MESSAGE))]
    assert talk.step().echo["parts"][0]["signature"] == "sig"


def test_a_call_that_began_and_went_missing_is_not_taken_for_an_end(mock, talk):
    call = {"type": "function_call", "call_id": "a", "name": "look"}
    mock.script = [stream({"type": "response.output_item.added", "item": call}, completed(MESSAGE))]
    with pytest.raises(RetryableError, match="cut off"):
        talk.step()


@pytest.mark.parametrize(
    ("code", "meaning"),
    [
        ("server_error", "models.server_fault"),
        ("bio_policy", "models.filtered"),
        ("misalignment_policy_violation", "models.filtered"),
        ("data_residency_mismatch", "models.rejected"),
        ("image_content_policy_violation", "models.rejected"),
        ("image_too_large", "models.rejected"),
        ("invalid_base64_image", "models.rejected"),
        ("empty_image_file", "models.rejected"),
    ],
)
def test_a_failed_response_is_retried_only_if_the_server_is_at_fault(mock, talk, code, meaning):
    mock.script = [stream({"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}})]
    with pytest.raises(GlasshoundError) as raised:
        talk.step()
    assert raised.value.code == meaning


def test_an_error_event_in_mid_stream_is_classified(mock, talk):
    mock.script = [stream({"type": "error", "code": "rate_limit_exceeded", "message": "Please try again in 2s."})]
    with pytest.raises(RetryableError) as raised:
        talk.step()
    assert (raised.value.code, raised.value.after) == ("models.rate_limited", 2)
