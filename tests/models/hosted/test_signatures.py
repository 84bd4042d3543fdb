"""Signed thinking goes back to its author, unchanged and in place."""

import pytest

from support.providers import Anthropic, Gemini, Responses, Said

SIGNED = Said("Looking.", [("look", {"path": "a"}), ("look", {"path": "b"})], "Hm.", "sig", "hidden")


@pytest.fixture(autouse=True)
def two_steps(mock, talk):
    mock.script = [SIGNED]
    talk.step(), talk.step()


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
def test_anthropic(mock):
    thinking, redacted, *rest = mock.last["messages"][1]["content"]
    assert thinking == {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    assert redacted == {"type": "redacted_thinking", "data": "hidden"}
    assert [block["type"] for block in rest] == ["text", "tool_use", "tool_use"]
    for blocks in (mock.last["tools"], mock.last["system"], mock.last["messages"][-1]["content"]):
        assert blocks[-1]["cache_control"]["type"] == "ephemeral"


@pytest.mark.parametrize("mock", [Gemini], indirect=True)
def test_gemini(mock):
    calls = [part for part in mock.last["contents"][1]["parts"] if "functionCall" in part]
    assert [call.get("thoughtSignature") for call in calls] == ["c2ln", None]


@pytest.mark.parametrize("mock", [Responses], indirect=True)
def test_responses(mock):
    items = [item for item in mock.last["input"] if "type" in item and item.get("role") in (None, "assistant")]
    assert [item["type"] for item in items[:4]] == ["reasoning", "message", "function_call", "function_call"]
    assert items[0]["encrypted_content"] == "sig" and mock.last["store"] is False
