"""Where a request goes and how it carries its key, for entries as Code Puppy has them too."""

import re

import pytest

from glasshound.models.config import ModelConfig
from glasshound.models.hosted.endpoint import endpoint_of
from support.asking import Talk
from support.providers import KEY, Anthropic, Chat, Gemini, Responses


def at(mock, path, **fields):
    return mock.entry(custom_endpoint={"url": f"{mock.url}{path}", "api_key": KEY}, **fields)


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
@pytest.mark.parametrize("header", [("x-api-key", KEY), ("authorization", f"Bearer {KEY}")])
def test_an_anthropic_key_suits_both_kinds_of_server(mock, talk, header):
    mock.key_header = header
    assert talk.step().reply == "All done."


def test_anthropic_itself_would_get_only_what_its_sdk_sends():
    assert endpoint_of(ModelConfig("anthropic", "x", api_key=KEY), "here").credentials == {
        "Authorization": f"Bearer {KEY}"
    }


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
@pytest.mark.parametrize("path", ["/gate", "/gate/", "/gate/v1", "/gate/v1/messages"])
def test_anthropic_urls(mock, hold, path):
    mock.path = "/gate/v1/messages"
    assert hold(Talk(m=at(mock, path))).step().reply == "All done."


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
@pytest.mark.parametrize(("thinking", "sent"), [(None, 0.3), ("off", 0.3), ("high", None)])
def test_an_anthropic_server_gets_the_temperature_unless_it_thinks(mock, hold, thinking, sent):
    hold(Talk(m=mock.entry(name="claude-haiku-4-5"))).step(temperature=0.3, top_k=5, thinking=thinking)
    assert mock.last.get("temperature") == sent


@pytest.mark.parametrize("mock", [Gemini], indirect=True)
@pytest.mark.parametrize(
    ("kind", "typed", "base"),
    [
        ("custom_gemini", "", "/v1beta"),
        ("custom_gemini", "/v1", "/v1"),
        ("custom_gemini", "/gate/v1alpha/models/", "/gate/v1alpha"),
        ("custom_gemini", "/v1/publishers/google", "/v1/publishers/google"),
        ("custom_gemini", "/gate", "/gate"),
        ("gemini", "/gate", "/gate/v1beta"),
        ("gemini", "/gate/v1", "/gate/v1"),
    ],
)
def test_gemini_urls(mock, hold, kind, typed, base):
    mock.path = re.escape(f"{base}/models/{mock.name}:streamGenerateContent?alt=sse")
    assert hold(Talk(m=at(mock, typed, type=kind))).step().reply == "All done."


@pytest.mark.parametrize(
    ("mock", "kind", "name"),
    [
        (Responses, "openai", "gpt-6-luna"),
        (Responses, "openai", "gpt-5.6-terra"),
        (Responses, "openai", "gpt-5.1-codex"),
        (Chat, "openai", "gpt-5.5"),
        (Chat, "openai", "gpt-4o"),
        (Chat, "custom_openai", "gpt-6-luna"),
    ],
    indirect=["mock"],
)
def test_recent_openai_models_are_asked_through_responses(mock, hold, kind, name):
    assert hold(Talk(m=mock.entry(type=kind, name=name))).step().reply == "All done."
