"""Where a request goes and how it carries its key, for entries as Code Puppy has them too."""

import json
import re

import pytest

from glasshound.core.api_keys import keys_file
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.models.base import RetryableError
from glasshound.models.config import ModelConfig
from glasshound.models.hosted.endpoint import endpoint_of
from support.asking import Talk, catalog_of
from support.providers import KEY, Anthropic, Chat, Gemini, Responses, failure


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


@pytest.mark.parametrize("mock", [Responses], indirect=True)
@pytest.mark.parametrize("pasted", ["", "/openai/v1/", "/openai/deployments/x/chat/completions?api-version=2024-10-21"])
@pytest.mark.parametrize(("kind", "name"), [("azure_openai", "gpt-5.6-terra"), ("azure_openai_responses", "prod")])
def test_azures_recent_models_are_asked_through_responses_on_the_users_host(mock, hold, pasted, kind, name):
    mock.path, mock.key_header = "/openai/v1/responses", ("api-key", KEY)
    entry = {"type": kind, "name": name, "api_key": KEY, "azure_endpoint": mock.url.removesuffix("/v1") + pasted}
    assert hold(Talk(m=entry | {"api_version": "2024-10-21"})).step().reply == "All done."


@pytest.mark.parametrize("mock", [Responses], indirect=True)
def test_a_deployment_that_turns_out_to_need_responses_is_asked_there(mock, hold):
    mock.path, mock.key_header, usual = "/openai/v1/responses", ("api-key", KEY), mock.answer
    refusal = failure(400, "Function tools with reasoning_effort are not supported. To use them, use /v1/responses.")
    mock.answer = lambda request: refusal if request.path.endswith("/chat/completions") else usual(request)
    entry = {"type": "azure_openai", "name": "prod", "api_key": KEY, "azure_endpoint": mock.url.removesuffix("/v1")}
    talk = hold(Talk(m=entry))
    with pytest.raises(RetryableError, match="azure_openai_responses"):
        talk.step()
    assert talk.step().reply == "All done."


def keyed_by(command, mock):
    """Return an entry whose key this command prints."""
    home().mkdir(parents=True, exist_ok=True)
    keys_file().write_text(json.dumps({"WORK_KEY": {"command": command}}))
    return mock.entry(custom_endpoint={"url": mock.url, "api_key": "$WORK_KEY"})


def test_a_key_from_a_command_is_fetched_once_when_needed_and_masked(mock, hold):
    entry = keyed_by(f"echo run >> runs; printf ' {KEY}\\r\\nuser: me\\n'", mock)
    assert catalog_of(m=entry).listing()[0].ready
    assert not (home() / "runs").exists()
    for talk in (hold(Talk(m=entry)), hold(Talk(m=entry))):
        assert talk.step().reply == "All done."
        assert talk.secrets.values == [KEY]
    assert (home() / "runs").read_text() == "run\n"


@pytest.mark.parametrize("command", [f"echo {KEY}; echo {KEY} >&2; exit 3", "true", "no-such-program"])
def test_a_command_that_gives_no_key_is_named_without_its_output(mock, hold, command):
    with pytest.raises(GlasshoundError, match="The command for WORK_KEY gave no key: exit") as raised:
        hold(Talk(m=keyed_by(command, mock))).step()
    assert KEY not in str(raised.value)


def test_an_expired_key_is_fetched_again(mock, hold):
    entry = keyed_by("cat token", mock)
    (home() / "token").write_text("sk-expired-0123456789")
    talk = hold(Talk(m=entry))
    talk.prepare()
    (home() / "token").write_text(KEY)
    with pytest.raises(RetryableError, match="run again"):
        talk.step()
    assert talk.step().reply == "All done."
    assert KEY in talk.secrets.values


def test_a_fresh_key_that_is_refused_too_ends_the_turn(mock, hold):
    talk = hold(Talk(m=keyed_by("echo sk-wrong-$$", mock)))
    with pytest.raises(RetryableError):
        talk.step()
    with pytest.raises(GlasshoundError, match="refused access"):
        talk.step()
