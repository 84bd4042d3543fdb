"""Bedrock and Vertex, with made-up credentials and mocks on loopback."""

import json
import os
import re
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Request
from glasshound.models.base import ContextOverflowError, RateLimited
from glasshound.models.config import ModelConfig
from glasshound.models.hosted.endpoint import endpoint_of
from glasshound.models.hosted.facts import known_facts
from glasshound.models.hosted.prices import Prices
from support.asking import Talk
from support.providers import KEY, Anthropic, Gemini, Mock, Raw, Said

CLAUDE = "us.anthropic.claude-sonnet-5-5"
PROJECT = "/v1/projects/mine/locations/global/publishers"


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch, tmp_path):
    """The SDKs find no file of the developer's, and never look for a cloud machine's credentials."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")


def frame(kind, payload):
    """One message of AWS's binary event stream."""
    fields = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


class Bedrock(Mock):
    """botocore checks each request against the API's own description before it is sent."""

    type, name = "bedrock", CLAUDE

    def answer(self, request):
        self.received.append(request)
        said = self.script.pop(0) if self.script else Said("All done.")
        if isinstance(said, Raw):
            return said
        deltas = [{"reasoningContent": {"text": said.thinking}}, {"reasoningContent": {"signature": said.signature}}]
        events = [("messageStart", {"role": "assistant"})]
        events += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": one}) for one in deltas if said.thinking]
        events.append(("contentBlockDelta", {"contentBlockIndex": 1, "delta": {"text": said.reply}}))
        for index, (name, arguments) in enumerate(said.calls, 2):
            start, delta = {"toolUseId": f"use_{index}", "name": name}, {"input": json.dumps(arguments)}
            events.append(("contentBlockStart", {"contentBlockIndex": index, "start": {"toolUse": start}}))
            events.append(("contentBlockDelta", {"contentBlockIndex": index, "delta": {"toolUse": delta}}))
        events.append(("messageStop", {"stopReason": "tool_use" if said.calls else "end_turn"}))
        events.append(("metadata", {"usage": {"inputTokens": 100, "outputTokens": 30, "totalTokens": 130}}))
        return Raw(b"".join(frame(*event) for event in events))


@pytest.fixture
def bedrock(hold, monkeypatch):
    mock = hold(Bedrock())
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", mock.url)
    return mock


def test_bedrock_gets_signed_requests_that_are_recorded(bedrock, hold, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-too")
    bedrock.script = [Said("Looking.", [("look", {"path": "a"})], thinking="Hm.", signature="sig")]
    talk = hold(Talk(f"bedrock:{CLAUDE}"))
    assert not talk.prepare().window_is_assumed
    assert talk.step(thinking="high").calls[0].arguments == {"path": "a"}
    assert talk.step(thinking="high").reply == "All done."
    assert [event.body for event in talk.events if isinstance(event, Request)] == [bedrock.last]
    assert talk.end.usage.input_tokens == 100
    assert bedrock.last["messages"][1]["content"][0]["reasoningContent"]["reasoningText"]["signature"] == "sig"
    assert "cachePoint" in bedrock.last["system"][-1]
    assert bedrock.last["inferenceConfig"]["maxTokens"] > 10_000
    assert bedrock.received[0].path == f"/model/{CLAUDE}/converse-stream"
    assert re.search(r"Credential=made-up/\d+/eu-west-1/bedrock/", bedrock.received[0].headers["authorization"])


@pytest.mark.parametrize(
    ("status", "kind", "message", "raised"),
    [
        (429, "ThrottlingException", "Too many requests.", RateLimited),
        (400, "ValidationException", "Input is too long for requested model.", ContextOverflowError),
        (403, "AccessDeniedException", "Not for you.", GlasshoundError),
    ],
)
def test_bedrock_takes_a_key_and_its_errors_are_classified(bedrock, hold, monkeypatch, status, kind, message, raised):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    bedrock.script = [Raw(json.dumps({"message": message}), status, {"x-amzn-ErrorType": kind})]
    with pytest.raises(raised, match=message):
        hold(Talk(f"bedrock:{CLAUDE}")).step()
    assert [request.headers["authorization"] for request in bedrock.received] == [f"Bearer {KEY}"]


@pytest.mark.parametrize("variables", [{}, {"AWS_PROFILE": "none-such"}])
def test_bedrock_without_credentials_says_how_to_sign_in(bedrock, hold, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(GlasshoundError, match="aws sso login"):
        hold(Talk(f"bedrock:{CLAUDE}")).step()


class ClaudeOnVertex(Anthropic):
    path, key_header = f"{PROJECT}/anthropic/models/{Anthropic.name}:streamRawPredict", Mock.key_header

    def answer(self, request):
        body = dict(request.body)
        assert body.pop("anthropic_version") == "vertex-2023-10-16"
        assert "model" not in body
        return super().answer(replace(request, body=body | {"model": self.name}))


class GeminiOnVertex(Gemini):
    path, key_header = f"{PROJECT}/google/models/{Gemini.name}:streamGenerateContent.alt=sse", Mock.key_header


@pytest.mark.parametrize("mock", [GeminiOnVertex, ClaudeOnVertex], indirect=True)
def test_vertex_signs_in_with_default_credentials(mock, hold, monkeypatch):
    # The token is still valid, so no other server is asked for one.
    saved = {"type": "authorized_user", "token": KEY, "expiry": "2999-01-01T00:00:00Z", "quota_project_id": "payer"}
    saved |= dict.fromkeys(("client_id", "client_secret", "refresh_token"), "unused")
    Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).write_text(json.dumps(saved))
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", mock.url)
    mock.script = [Said(calls=[("look", {"path": "a"})], thinking="Hm.", signature="c2ln")]
    talk = hold(Talk(f"vertex:{mock.name}"))
    assert not talk.prepare().window_is_assumed
    assert talk.step(thinking="high").calls[0].arguments == {"path": "a"}
    assert talk.step(thinking="high").reply == "All done."
    assert mock.received[0].headers["x-goog-user-project"] == "payer"
    assert "x-goog-api-key" not in mock.received[0].headers
    assert KEY in talk.secrets.values


@pytest.mark.parametrize("mock", [GeminiOnVertex, ClaudeOnVertex], indirect=True)
def test_vertex_without_credentials_says_how_to_sign_in(mock, hold, monkeypatch):
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", mock.url)
    with pytest.raises(GlasshoundError, match="application-default login"):
        hold(Talk(f"vertex:{mock.name}")).step()


@pytest.mark.parametrize(
    ("kind", "name", "location", "host"),
    [
        ("bedrock", CLAUDE, "", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex", "gemini-3.8-flash", "", "aiplatform.googleapis.com"),
        ("vertex", "gemini-3.8-flash", "eu", "aiplatform.eu.rep.googleapis.com"),
        ("vertex", "claude-haiku-4-5@20251001", " US-East5", "us-east5-aiplatform.googleapis.com"),
    ],
)
def test_a_region_gives_the_host_and_the_host_gives_prices(monkeypatch, kind, name, location, host):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    endpoint = endpoint_of(ModelConfig(kind, name), "here")  # nothing is sent
    assert endpoint.host == host
    assert known_facts(endpoint).window >= 200_000
    assert Prices(endpoint).are_known


@pytest.mark.parametrize("region", ["", "eu west", "example.com/"])
def test_a_missing_or_bad_region_is_named(monkeypatch, region):
    monkeypatch.setenv("AWS_REGION", region)
    with pytest.raises(GlasshoundError, match="Set AWS_REGION"):
        endpoint_of(ModelConfig("bedrock", CLAUDE), "here")
