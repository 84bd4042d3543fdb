"""Holds the hand-written codecs and their mocks to the providers' own SDKs."""

import asyncio
import base64
import json
from collections.abc import Iterable

import anthropic
import httpx2
import openai
import pytest
from pydantic import TypeAdapter

from glasshound.core.messages import Media, ModelMessage, ToolCallRequest, ToolMessage, UserMessage
from glasshound.models.base import ModelRequest
from glasshound.models.config import ModelConfig
from glasshound.models.hosted.anthropic_messages.client import MessagesClient
from glasshound.models.hosted.endpoint import endpoint_of
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.limits import Watchdog
from glasshound.models.hosted.openai_responses.client import ResponsesClient
from support.asking import PNG, TOOLS
from support.providers import KEY, Anthropic, Received, Responses, Said

SIGNED = Said("Looking.", [("look", {"path": "a"}), ("look", {"path": "森"})], "Hm.", "sig", "hidden")
IMAGE, DATA = Media("shot.png", "image/png", "digest"), base64.b64encode(PNG).decode()
[TOOL] = TOOLS


def our_second_request(mock, talk):
    """A prompt with a picture, and then two calls: one gives a picture, and one fails."""
    mock.script = [SIGNED]
    talk.messages = [UserMessage("Begin.", (IMAGE,))]
    first, second = talk.step(thinking="high").calls
    talk.messages[2:] = [
        ToolMessage(first.id, "look", "Seen.", media=(IMAGE,)),
        ToolMessage(second.id, "look", "No.", False),
    ]
    talk.step(thinking="high")
    ours = mock.last
    mock.received.clear()  # so that the same ids are given again
    mock.script = [SIGNED]
    return ours


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
def test_messages_sends_what_the_sdk_sends(mock, talk, hold):
    ours = our_second_request(mock, talk)
    headers = {"anthropic-version": "2023-06-01", "x-api-key": KEY}
    sdk = hold(anthropic.Anthropic(base_url=mock.url, api_key=KEY, default_headers=headers))
    mark = {"cache_control": {"type": "ephemeral", "ttl": "5m"}}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}

    def ask(*messages):
        with sdk.messages.stream(
            model=mock.name,
            max_tokens=128_000,
            system=[{"type": "text", "text": "Be brief.", **mark}],
            tools=[{"name": TOOL.name, "description": TOOL.description, "input_schema": TOOL.parameters, **mark}],
            tool_choice={"type": "auto"},
            thinking={"type": "adaptive", "display": "summarized"},
            output_config={"effort": "high"},
            messages=messages,
        ) as stream:
            return stream.get_final_message().content

    def result(call, text, *more, is_error):
        content = [{"type": "text", "text": text}, *more]
        return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": is_error}

    prompt = {"role": "user", "content": [{"type": "text", "text": "Begin."}, image]}
    *_, first, second = answer = ask(prompt)
    results = [result(first, "Seen.", image, is_error=False), result(second, "No.", is_error=True) | mark]
    ask(prompt, {"role": "assistant", "content": answer}, {"role": "user", "content": results})
    assert ours == mock.last


@pytest.mark.parametrize("mock", [Responses], indirect=True)
def test_responses_sends_what_the_sdk_sends(mock, talk, hold):
    ours = our_second_request(mock, talk)
    sdk = hold(openai.OpenAI(base_url=mock.url, api_key=KEY))
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}", "detail": "auto"}

    def ask(*items):
        *_, completed = sdk.responses.create(
            model=mock.name,
            instructions="Be brief.",
            tools=[{"type": "function", **TOOL.function, "strict": False}],
            tool_choice="auto",
            reasoning={"effort": "high", "summary": "auto", "context": "all_turns"},
            include=["reasoning.encrypted_content"],
            store=False,
            stream=True,
            input=list(items),
        )
        return completed.response.output

    def result(call, output):
        return {"type": "function_call_output", "call_id": call.call_id, "output": output}

    prompt = {"role": "user", "content": [{"type": "input_text", "text": "Begin."}, image]}
    *_, first, second = answer = ask(prompt)
    seen = [{"type": "input_text", "text": "Seen."}, image]
    ask(prompt, *answer, result(first, seen), result(second, '{"error":"No."}'))
    for item in (*ours["input"], *mock.last["input"]):
        if "arguments" in item:  # the journal keeps their values, not their spacing
            item["arguments"] = json.loads(item["arguments"])
    assert ours == mock.last


class Caught(BaseException):
    """Carries a request out of a transport, past any retries."""


def catch(request):
    raise Caught(request)


def request_sent_by(send):
    with pytest.raises(Caught) as caught:
        send()
    [request] = caught.value.args
    names = ("authorization", "x-api-key", "anthropic-version", "anthropic-beta", "content-type")
    return request.method, request.url, {name: request.headers.get(name) for name in names}


@pytest.mark.parametrize(("kind", "codec"), [("anthropic", MessagesClient), ("openai_responses", ResponsesClient)])
def test_the_provider_itself_gets_the_sdks_address_and_headers(kind, codec):
    transport = httpx2.MockTransport(catch)

    async def ours():
        endpoint = endpoint_of(ModelConfig(kind, "m", api_key=KEY), "here")
        client = codec(endpoint, httpx2.AsyncClient(transport=transport), ModelFacts)
        return [part async for part in client.exchange(ModelRequest((), [UserMessage("Hi.")]), Watchdog("", 9, 9))]

    def theirs():
        options = {"api_key": KEY, "http_client": httpx2.Client(transport=transport)}
        if kind == "anthropic":
            anthropic.Anthropic(**options).messages.create(model="m", max_tokens=9, messages=[])
        openai.OpenAI(**options).responses.create(model="m", input=[])

    assert request_sent_by(lambda: asyncio.run(ours())) == request_sent_by(theirs)


def exhausted(value):
    """Pydantic validates an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: exhausted(item) for name, item in value.items()}
    return list(map(exhausted, value)) if isinstance(value, Iterable) and not isinstance(value, str) else value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mock", "params"),
    [
        (Anthropic, anthropic.types.message_create_params.MessageCreateParamsStreaming),
        (Responses, openai.types.responses.response_create_params.ResponseCreateParamsStreaming),
    ],
    indirect=["mock"],
)
def test_our_requests_fit_the_sdks_types(mock, talk, params):
    bodies = [our_second_request(mock, talk)]
    talk.messages += [
        ModelMessage("Another model.", calls=(ToolCallRequest("x", "look", {}),)),
        ToolMessage("x", "", ""),
    ]
    talk.step(thinking="off")
    adapter = TypeAdapter(params)
    for body in [*bodies, mock.last]:
        assert exhausted(adapter.validate_python(body)) == body  # it drops the fields that it does not know


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mock", "events"),
    [(Anthropic, anthropic.types.RawMessageStreamEvent), (Responses, openai.types.responses.ResponseStreamEvent)],
    indirect=["mock"],
)
def test_the_mocks_events_fit_the_sdks_types(mock, events):
    adapter = TypeAdapter(events)
    mock.received.append(Received("", {}, {"include": ["reasoning.encrypted_content"]}))
    for said in [SIGNED, *(Said("Half", finish=finish) for finish in ("length", "filtered", "overloaded"))]:
        for event in mock.events(said, 1):
            if event["type"] == "error":
                anthropic.types.ErrorResponse.model_validate(event)
            elif event["type"] != "ping":  # which the SDK drops unread
                assert adapter.validate_python(event).to_dict() == event
