"""What every hosted protocol does alike, each against its strict mock."""

import asyncio
import base64
import json
import socket
import threading
from itertools import pairwise

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Request, Usage
from glasshound.core.messages import Media, ModelMessage, ToolCallRequest, ToolMessage, UserMessage
from glasshound.models.base import BadRequestError, ContextOverflowError, Overloaded, RateLimited, RetryableError
from support.asking import PNG, Talk
from support.providers import KEY, Anthropic, Chat, Gemini, Raw, Responses, Said, failure, stream

PROTOCOLS = [Chat, Anthropic, Gemini, Responses]
pytestmark = pytest.mark.parametrize("mock", PROTOCOLS, indirect=True)
CALLS = [("look", {"path": "a"}), ("look", {"path": "森"})]


def history(body):
    """Without Anthropic's cache mark, which moves to the last block."""
    sent = json.dumps(body.get("messages") or body.get("contents") or body["input"])
    return json.loads(sent, object_hook=lambda block: {k: v for k, v in block.items() if k != "cache_control"})


def unfinished(mock, then):
    return stream(*mock.events(Said("The answer is", finish="cut"), 1), then=then)


def test_an_answer_is_streamed_and_taken_apart(mock, talk):
    mock.script = [Said("I will look.", CALLS, "Where is it?", "sig")]
    parsed = talk.step()
    assert (parsed.thinking, parsed.reply) == ("Where is it?", "I will look.")
    assert (talk.streamed("thinking"), talk.streamed("reply")) == (parsed.thinking, parsed.reply)
    assert [(call.name, call.arguments) for call in parsed.calls] == CALLS
    assert talk.streamed("tool_call").startswith('look {"path"')
    assert (talk.end.finish, talk.end.cost) == ("stop", None)
    written = 0 if isinstance(mock, Responses) else None  # only what is reported
    assert talk.end.usage == Usage(100, 30, cache_read_tokens=60, cache_write_tokens=written, thinking_tokens=10)
    assert 0 < talk.end.first_output_seconds <= talk.end.seconds


def test_the_request_is_on_record_before_it_leaves(mock, talk):
    async def listen():
        events = talk.model.stream(talk.request())
        first = await anext(events)
        await asyncio.sleep(0.1)
        assert not mock.received
        return first, [event async for event in events]

    first, rest = talk.runner.run(listen())
    assert first == Request(mock.last) and "Be brief." in json.dumps(first.body)
    assert KEY not in repr([first, rest])


def test_each_request_extends_the_last(mock, talk):
    mock.script = [Said("One.", CALLS, "Hm.", "sig-1"), Said("Two.", thinking="Ah.", signature="sig-2"), Said("Three.")]
    for _ in range(4):
        talk.step()
    bodies = [request.body for request in mock.received]
    for before, after in pairwise(bodies):
        assert history(after)[: len(history(before))] == history(before)
        assert [name for name in after if after[name] != before[name]] in (["messages"], ["contents"], ["input"])


@pytest.mark.parametrize("other", PROTOCOLS)
def test_another_model_takes_over_without_the_thinking(mock, talk, hold, other):
    mock.script = [Said("Looking.", CALLS, "private thought", "private-signature", "private-redacted")]
    talk.step()
    server = hold(other())
    successor = hold(Talk(m=server.entry()))
    successor.messages = talk.messages
    assert successor.step().reply == "All done."
    sent = json.dumps(server.last)
    assert "Looking." in sent and "private" not in sent and base64.b64encode(b"private-s").decode() not in sent


def test_untidy_history_is_accepted(mock, talk):
    calls = (
        ToolCallRequest("functions.a b:0", "no such/tool", {}, unreadable="{oops"),
        ToolCallRequest("x" * 90, "", {"a": "\ud83d"}),
    )
    talk.messages += [UserMessage("More \udcff."), ModelMessage("\n", "thought", calls, "someone else")]
    talk.messages += [ToolMessage(calls[0].id, calls[0].name, "", ok=False), ToolMessage(calls[1].id, "", "Seen.")]
    talk.messages += [UserMessage("Steering."), UserMessage("A reminder.", source="harness")]
    assert talk.step().reply == talk.step(tools=()).reply == "All done."
    assert not mock.last.get("tools")


def test_a_reply_whose_calls_were_discarded_goes_back(mock, talk):
    mock.script = [Said("Looking.", CALLS, "Hm.", "sig", finish="length")]
    parsed = talk.step()
    assert talk.end.finish == "length"
    talk.messages[1:] = [
        ModelMessage(parsed.reply, parsed.thinking, (), parsed.author, parsed.echo),
        UserMessage("Go."),
    ]
    assert talk.step().reply == "All done."


def test_steps_whose_prompt_was_pruned_follow_each_other(mock, talk):
    mock.script = [Said("One.", thinking="Hm.", signature="sig-1"), Said("Two.", CALLS, "Ah.", "sig-2")]
    talk.step(), talk.step()
    del talk.messages[2]
    assert talk.step().reply == "All done."
    assert "One." in json.dumps(mock.last) and "Two." in json.dumps(mock.last)


def test_thinking_that_led_to_nothing_stays_behind(mock, talk):
    mock.script = [Said("Looking.", thinking="Hm.", signature="sig")]
    parsed = talk.step()
    echo = parsed.echo | {"parts": parsed.echo.get("parts", [])[::-1]}  # as when the limit falls in later thinking
    talk.messages[1] = ModelMessage(parsed.reply, parsed.thinking, (), parsed.author, echo)
    assert talk.step().reply == "All done."


def test_calls_whose_ids_the_engine_replaced_go_back(mock, talk):
    mock.script = [Said("Looking.", CALLS, "Hm.", "sig")]
    parsed = talk.step()
    calls = tuple(ToolCallRequest(f"new_{n}", call.name, call.arguments) for n, call in enumerate(parsed.calls))
    talk.messages[1:] = [ModelMessage(parsed.reply, parsed.thinking, calls, parsed.author, parsed.echo)]
    talk.messages += [ToolMessage(call.id, call.name, "Seen.") for call in calls]
    talk.step()
    sent = json.dumps(mock.last)
    assert sent.count('"new_0"') == sent.count('"new_1"') == 2 and parsed.calls[0].id not in sent


@pytest.mark.parametrize("ok", [True, False])
def test_images_travel_as_images(mock, talk, ok):
    image = Media("shot.png", "image/png", "digest")
    calls = (ToolCallRequest("a", "look", {}), ToolCallRequest("b", "look", {}))
    talk.messages = [UserMessage("What is this?", (image,)), ModelMessage(calls=calls)]
    talk.messages += [ToolMessage("a", "look", "Here.", ok, (image,)), ToolMessage("b", "look", "Nothing.")]
    talk.step()
    sent = json.dumps(mock.last)
    assert sent.count(base64.b64encode(PNG).decode()) == sent.count("image/png") == 2


def test_effort_and_the_output_limit_are_sent(mock, talk):
    talk.step(thinking="low", max_new_tokens=4321)
    assert '"low"' in json.dumps(mock.last).lower() and ": 4321" in json.dumps(mock.last)


def test_a_setting_that_a_model_lacks_prints_no_warning(mock, talk, recwarn):
    talk.step(temperature=0.3, top_k=5, thinking="high")
    assert not [warning for warning in recwarn if warning.category is UserWarning]


@pytest.mark.parametrize("then", ["end", "drop"])
def test_a_cut_stream_is_never_a_reply(mock, talk, then):
    mock.script = [unfinished(mock, then)]
    with pytest.raises(RetryableError):
        talk.step()
    assert len(mock.received) == 1 and talk.step().reply == "All done."


def test_a_silent_server_times_out(mock, hold):
    mock.script = [unfinished(mock, "hang")]
    with pytest.raises(RetryableError, match="timeout"):
        hold(Talk(m=mock.entry(timeout=0.3))).step()


def test_cancelling_ends_the_request(mock, talk):
    async def interrupt():
        streaming = asyncio.Event()

        async def listen():
            async for event in talk.model.stream(talk.request()):
                if isinstance(event, Delta):
                    streaming.set()

        task = asyncio.create_task(listen())
        await asyncio.wait_for(streaming.wait(), 20)
        task.cancel()
        await asyncio.wait([task], timeout=20)
        return task.cancelled()

    mock.script = [unfinished(mock, "hang")]
    assert talk.runner.run(interrupt()) and talk.step().reply == "All done."


def test_closing_leaves_no_thread(mock):
    with Talk(m=mock.entry()) as talk:
        talk.step()
    assert "sdk" not in [thread.name for thread in threading.enumerate()]


def test_requests_side_by_side_keep_apart(mock, talk):
    async def ask(text):
        talk.messages = [UserMessage(text)]
        return [event async for event in talk.model.stream(talk.request())]

    async def both():
        return await asyncio.gather(ask("first-prompt"), ask("second-prompt"))

    first, second = talk.runner.run(both())
    assert "first-prompt" in repr(first) and "second-prompt" not in repr(first) and "second-prompt" in repr(second)


@pytest.mark.parametrize(
    ("answer", "kind", "said"),
    [
        (failure(401, f"Wrong key {KEY}"), GlasshoundError, r"/login.*Wrong key \[masked key\]"),
        (failure(404, "No such model"), GlasshoundError, "No such model"),
        (failure(429, "Slow down", {"Retry-After": "7"}), RateLimited, "Slow down"),
        (failure(429, "Pay up", code="insufficient_quota"), GlasshoundError, "no credit"),
        (failure(529, "Overloaded"), Overloaded, "Overloaded"),
        (Raw("<html><title>502 Bad Gateway</title><body>nginx</body></html>", 502), RetryableError, "502 Bad Gateway$"),
        (Raw("<html>Welcome</html>", headers={"Content-Type": "text/html"}), GlasshoundError, "web page"),
        (stream("data: {broken"), RetryableError, "could not be read|cut off"),
        (failure(400, "prompt is too long: 9 tokens > 8000 maximum"), ContextOverflowError, "too long"),
        (failure(400, "Image too large"), BadRequestError, "Image too large"),
        (Said("Half", finish="overloaded"), Overloaded, "Overloaded"),
        (Said("Half", finish="filtered"), GlasshoundError, "withheld"),
    ],
)
def test_failures_are_told_apart_and_not_retried(mock, talk, answer, kind, said):
    mock.script = [answer]
    with pytest.raises(GlasshoundError, match=said) as raised:
        talk.step()
    assert type(raised.value) is kind and len(mock.received) == 1
    assert kind is not RateLimited or raised.value.after == 7


def test_a_dead_endpoint_is_named_without_its_credentials(mock, hold):
    closed = hold(socket.socket())
    closed.bind(("127.0.0.1", 0))
    host = f"127.0.0.1:{closed.getsockname()[1]}"
    endpoint = {"url": f"http://me:hunter2-password@{host}/api?key=query-secret"}
    with pytest.raises(GlasshoundError, match=f"Cannot connect to http://{host}/api:") as raised:
        hold(Talk(m=mock.entry(custom_endpoint=endpoint))).step()
    assert not isinstance(raised.value, RetryableError)


def test_an_endpoint_that_has_answered_may_come_back(mock, talk):
    mock.script = [unfinished(mock, "drop")]
    with pytest.raises(RetryableError):
        talk.step()
    mock.shutdown()
    mock.server_close()
    with pytest.raises(RetryableError):
        talk.step()


def test_a_custom_endpoint_gets_its_own_headers_and_no_other_key(mock, hold, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "meant-for-another")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Key: meant-for-another")
    monkeypatch.setenv("OPENAI_ORG_ID", "meant-for-another")
    endpoint = {"url": f"{mock.url}/?team=a", "headers": {"X-Team": "a"}}
    with pytest.raises(GlasshoundError, match="401"):
        hold(Talk(m=mock.entry(custom_endpoint=endpoint))).step()
    request = mock.received[0]
    assert request.headers["x-team"] == "a" and "team=a" in request.path
    assert not request.headers.keys() & {"authorization", "x-api-key", "x-goog-api-key"}
    assert "meant-for-another" not in request.headers.values()


def test_a_password_in_the_url_signs_in(mock, hold):
    mock.key_header = ("authorization", f"Basic {base64.b64encode(b'me:secret').decode()}")
    endpoint = {"url": mock.url.replace("//", "//me:secret@")}
    assert hold(Talk(m=mock.entry(custom_endpoint=endpoint))).step().reply == "All done."
