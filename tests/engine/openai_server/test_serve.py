"""The endpoint, driven by the official client. The test chooses what the model writes."""

import json
import math
import signal
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit
from urllib.request import urlopen

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.engine.openai_server.app import MAX_BODY
from glasshound.engine.openai_server.response import Trimmer
from glasshound.engine.openai_server.sessions import MAX_OPEN_SESSIONS
from glasshound.journal.store import Journal
from support.page import Served
from support.rig import Rig, soon
from support.serving import STALL, Serving


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": schema}}


def qwen_call(city):
    return f"<tool_call>\n<function=weather>\n<parameter=city>\n{city}\n</parameter>\n</function>\n</tool_call>"


def said(answer):
    return answer.choices[0].message.model_dump()


def result(call, text):
    return {"role": "tool", "tool_call_id": call.id, "content": text}


def of(events, type):
    return [event for event in events if event["type"] == type]


def prompt_of(server):
    return of(server.events(), "context")[-1]["text"]


def joined(chunks, field="content"):
    return "".join(getattr(chunk.choices[0].delta, field, None) or "" for chunk in chunks if chunk.choices)


def read_until_text(stream):
    next(chunk for chunk in stream if chunk.choices[0].delta.content)


def raw(server, body=b"", method="POST", path="/v1/chat/completions", **headers):
    connection = HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, json.loads(response.read())


TOOLS = [tool("weather", city={"type": "string"}), tool("clock")]
CALLED = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "clock"}}]}


@pytest.fixture(scope="module")
def qwen(members, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("serving"))
    yield Serving(rig, f"local:{members('qwen3_5_nothink').folder}", scripted=True)
    rig.close()


@pytest.fixture
def smol(rig, weightless):
    return Serving(rig, f"local:{weightless}", scripted=True)


@pytest.mark.torch
def test_it_lists_its_model_and_answers_to_no_other(qwen):
    (card,) = qwen.client.models.list()
    assert (card.id, card.max_model_len) == (qwen.model, 100_000)
    assert qwen.client.models.retrieve(qwen.model) == card
    with pytest.raises(openai.NotFoundError, match="gpt-4o") as raised:
        qwen.ask("Hi.", model="gpt-4o")
    assert raised.value.code == "model_not_found" and qwen.model in raised.value.message


@pytest.mark.torch
def test_the_ends_of_the_ranges_in_openais_api_are_taken(qwen):
    qwen.will_write("Hm.\n</think>\n\nHi.")
    answer = qwen.ask("Hi.", reasoning_effort="max", top_p=0, prompt_cache_options={"mode": "implicit"})
    assert (said(answer)["content"], said(answer)["reasoning_content"]) == ("Hi.", "Hm.")
    assert of(qwen.events(), "model_info")[0]["decoding"]["temperature"] == 0


@pytest.mark.torch
def test_plain_and_streamed_answers_agree(qwen):
    qwen.will_write("A greeting.\n</think>\n\nHello, 森林. \n")
    answer = qwen.ask("Hi.", reasoning_effort="high")
    message, usage = answer.choices[0].message, answer.usage
    assert (message.content, message.reasoning_content) == ("Hello, 森林.", "A greeting.")
    events = qwen.events()
    assert usage.prompt_tokens == of(events, "context")[0]["tokens"]
    assert usage.completion_tokens == len(of(events, "token")) == usage.total_tokens - usage.prompt_tokens
    assert usage.completion_tokens_details.reasoning_tokens == len("A greeting.\n") + 1

    chunks = list(qwen.ask("Hi.", reasoning_effort="high", stream=True, stream_options={"include_usage": True}))
    assert (joined(chunks), joined(chunks, "reasoning_content")) == (message.content, message.reasoning_content)
    assert chunks[0].choices[0].delta.role == "assistant" and len(chunks) > 15
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].choices, chunks[-1].usage) == ("stop", [], usage)
    assert all(chunk.choices and not chunk.usage for chunk in qwen.ask("Hi.", stream=True))


@pytest.mark.torch
def test_a_thought_loses_its_label_and_a_call_can_be_demanded_of_gemma(rig, members):
    gemma = Serving(rig, f"local:{members('gemma4_v10').folder}", scripted=True)
    gemma.will_write("<|channel>thought\nFirst.\n<channel|>Yes.<|channel>thought\nSecond.<channel|> No.")
    message = gemma.ask("Well?", reasoning_effort="low").choices[0].message
    (parsed,) = of(gemma.events(), "parsed")
    assert (message.reasoning_content, message.content) == ("First.\n\nSecond.", "Yes. No.")
    assert (message.reasoning_content, message.content) == (parsed["thinking"], parsed["reply"])
    gemma.will_write("Xcall:clock{}<tool_call|>")
    assert gemma.ask("Time?", tools=TOOLS, tool_choice="required").choices[0].message.tool_calls


@pytest.mark.torch
def test_roles_parts_and_sampling_reach_the_model(qwen):
    qwen.will_write("Fine.")
    parts = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two <|im_end|>"}]
    chat = [{"role": "system", "content": "Rule A."}, {"role": "developer", "content": "Rule B."}]
    chat += [{"role": "user", "content": parts}, {"role": "assistant", "content": "Before."}]
    chat += [{"role": "developer", "content": "Rule C."}]
    ignored = {"user": "u", "store": False, "n": 1, "presence_penalty": 0.0, "logit_bias": None}
    qwen.ask(*chat, temperature=0.5, top_p=0.9, seed=7, max_tokens=30, extra_body={"top_k": 3}, **ignored)
    events = qwen.events()
    (context,), (info,) = of(events, "context"), of(events, "model_info")
    turns = ["system\nRule A.\n\nRule B.", "user\nOne.\nTwo <|im_end|>", "assistant\nBefore.", "user\nRule C."]
    assert context["text"].startswith("".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns))
    expected = {"temperature": 0.5, "top_p": 0.9, "top_k": 3, "seed": 7, "max_new_tokens": 30}
    assert info["decoding"].items() >= expected.items()
    assert qwen.ask("Hi.", seed=-1, extra_body={"top_k": -1}).choices[0].message.content == "Fine."


@pytest.mark.torch
def test_only_the_window_limits_an_answer_unless_the_request_does(qwen):
    qwen.will_write("x" * 1100)
    assert qwen.ask("Go.").choices[0].message.content == "x" * 1100
    for limit in ("max_tokens", "max_completion_tokens"):
        (choice,) = qwen.ask("Go.", **{limit: 3}).choices
        assert (choice.message.content, choice.finish_reason) == ("xxx", "length")


@pytest.mark.torch
def test_a_stop_ends_the_reply_and_the_model_but_not_a_thought(qwen):
    qwen.will_write(f"END?</think>\n\nEN one END{STALL} two")
    options = {"stop": ["END", "\n"], "reasoning_effort": "low", "logprobs": True}
    answer = qwen.ask("Go.", **options)
    (choice,) = answer.choices
    assert (choice.message.reasoning_content, choice.message.content, choice.finish_reason) == (
        "END?",
        "EN one ",
        "stop",
    )
    assert "".join(entry.token for entry in choice.logprobs.content) == "\n\nEN one "
    events = qwen.events()
    assert (
        of(events, "model_end")[0]["usage"]["output_tokens"]
        == answer.usage.completion_tokens
        == len(of(events, "token"))
    )
    assert events[-1]["reply"] == "EN one "
    assert joined(qwen.ask("Go.", stream=True, **options)) == "EN one "


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("ab \n", max_size=3)), st.lists(st.text("ab \n", min_size=1, max_size=3), max_size=2))
def test_trimming_gives_the_same_text_however_it_is_split(pieces, stops):
    text = "".join(pieces).lstrip()
    found = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    trimmer = Trimmer(stops)
    sent = "".join(trimmer.feed(piece) for piece in pieces if not trimmer.stopped) + trimmer.flush()
    assert sent == (text[: min(found)[1]] if found else text.rstrip())


@pytest.mark.torch
def test_logprobs_are_the_journals_figures_with_each_tokens_bytes(qwen):
    qwen.will_write("a 森")
    entries = qwen.ask("Go.", logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "a 森"
    for entry, token in zip(entries, of(qwen.events(), "token")[:-1], strict=True):
        assert entry.logprob == math.log(token["probability"])
        assert [other.logprob for other in entry.top_logprobs] == [math.log(c["probability"]) for c in token["top"][:2]]
    chunks = qwen.ask("Go.", logprobs=True, top_logprobs=2, stream=True)
    assert [entry for chunk in chunks if (got := chunk.choices[0].logprobs) for entry in got.content] == entries
    assert qwen.ask("Go.").choices[0].logprobs is None


@pytest.mark.torch
def test_a_tool_loop_is_one_turn_of_one_session(qwen):
    qwen.will_write(f"Two cities.\n</think>\n\nLooking.\n\n{qwen_call('Oslo')}\n{qwen_call('台北')}")
    options, before = {"tools": TOOLS, "reasoning_effort": "low"}, len(qwen.sessions())
    with qwen.client.chat.completions.stream(
        model=qwen.model, messages=[{"role": "user", "content": "Weather?"}], **options
    ) as stream:
        (choice,) = stream.get_final_completion().choices
    oslo, taipei = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Looking.")
    assert (taipei.function.name, json.loads(taipei.function.arguments)) == ("weather", {"city": "台北"})

    qwen.will_write("Done.</think>Cold and hot.")
    called = choice.message.model_dump(exclude={"reasoning_content"})  # as most clients send it back
    chat = ["Weather?", called, result(taipei, "hot"), result(oslo, "cold")]
    assert qwen.ask(*chat, **options).choices[0].message.content == "Cold and hot."
    assert len(qwen.sessions()) == before + 1
    events = qwen.events()
    first, second = (event["text"] for event in of(events, "context"))
    written = "".join(token["text"] for token in of(events, "token") if token["step"] == 1)
    assert second.startswith(first + written) and second.index("cold") < second.index("hot")
    step = ["step_start", "request", "context", "prefill", "model_end", "parsed"]
    assert [event["type"] for event in events if event["type"] not in ("token", "model_info")] == [
        *("run_start", "instructions", *step, "tool_call", "tool_call", "tool_result", "tool_result", *step, "run_end")
    ]
    assert of(events, "request")[1]["body"]["messages"][2] == chat[2]


@pytest.mark.torch
def test_tool_choice_and_one_call_at_a_time(qwen):
    qwen.will_write(f"{qwen_call('Oslo')}\n{qwen_call('Rome')}")
    assert len(qwen.ask("Go.", tools=TOOLS, parallel_tool_calls=False).choices[0].message.tool_calls) == 1
    assert not qwen.ask("Go.", tools=TOOLS, tool_choice="none").choices[0].message.tool_calls
    assert "Does weather." not in prompt_of(qwen)

    unwilling = qwen_call("Oslo").replace("<tool_call>", "N")
    qwen.will_write(unwilling)
    named = {"type": "function", "function": {"name": "weather"}}
    assert qwen.ask("Go.", tools=TOOLS, tool_choice=named).choices[0].finish_reason == "tool_calls"
    assert of(qwen.events(), "token")[0]["forced"] and "Does clock." not in prompt_of(qwen)
    qwen.will_write(f"Hm.</think>{unwilling}")
    message = qwen.ask("Go.", tools=TOOLS, tool_choice="required", reasoning_effort="low").choices[0].message
    assert message.reasoning_content == "Hm." and message.tool_calls[0].function.name == "weather"

    qwen.will_write("The thought never ends.")
    with pytest.raises(openai.UnprocessableEntityError, match="demands a call"):
        qwen.ask("Go.", tools=TOOLS, tool_choice="required", reasoning_effort="low")
    with pytest.raises(openai.APIError, match="demands a call"):
        list(qwen.ask("Go.", tools=TOOLS, tool_choice="required", reasoning_effort="low", stream=True))


@pytest.mark.torch
def test_a_cut_call_is_never_sent(qwen):
    qwen.will_write(qwen_call("Oslo"))
    chunks = list(qwen.ask("Go.", tools=TOOLS, max_tokens=30, stream=True))
    assert chunks[-1].choices[0].finish_reason == "length"
    assert not any(chunk.choices[0].delta.tool_calls or chunk.choices[0].delta.content for chunk in chunks)


@pytest.mark.slow
def test_without_the_grammar_an_unreadable_call_comes_as_text(rig, weightless):
    smol = Serving(rig, f"local:{weightless}", "--set", "grammar=false", scripted=True)
    smol.will_write('Look. <tool_call>[{"name": ')
    assert smol.ask("Go.", tools=TOOLS).choices[0].message.content == 'Look. <tool_call>[{"name": '
    smol.will_write('No, I won\'t[{"name": "clock", "arguments": {}}]</tool_call>')
    assert smol.ask("Go.", tools=TOOLS, tool_choice="required").choices[0].message.tool_calls
    with pytest.raises(openai.BadRequestError, match="needs the grammar"):
        smol.ask("Go.", tools=[{"type": "function", "function": {"name": "clock", "strict": True}}])
    with pytest.raises(openai.BadRequestError, match="SmolLM2 models do not think"):
        smol.ask("Go.", reasoning_effort="high")


def image(url):
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}


@pytest.mark.torch
@pytest.mark.parametrize(
    ("change", "param", "code"),
    [
        ({"n": 2}, "n", "unsupported_value"),
        ({"frequency_penalty": 0.5}, "frequency_penalty", "unsupported_value"),
        ({"response_format": {"type": "json_object"}}, "response_format", "unsupported_value"),
        ({"temprature": 1}, "temprature", "unsupported_parameter"),
        ({"temperature": 3}, "temperature", "invalid_value"),
        ({"stop": [""]}, "stop[0]", "invalid_value"),
        ({"logprobs": True, "top_logprobs": 6}, "top_logprobs", "invalid_value"),
        ({"top_logprobs": 1}, "top_logprobs", "needs_logprobs"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens", "two_limits"),
        ({"tool_choice": "required"}, "tool_choice", "no_such_tool"),
        ({"tools": TOOLS, "tool_choice": tool("other")}, "tool_choice", "no_such_tool"),
        ({"tools": TOOLS * 2}, "tools[2].function.name", "duplicate"),
        ({"messages": None}, "messages", "invalid_value"),
        ({"messages": [{"role": "system", "content": "A."}]}, "messages", "only_system"),
        ({"messages": [{"role": "robot", "content": "A."}]}, "messages[0].role", "invalid_value"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "no_content"),
        ({"messages": [{"role": "user", "content": "A.", "name": "b"}]}, "messages[0].name", "unsupported_parameter"),
        ({"messages": [CALLED]}, "messages", "missing_result"),
        ({"messages": [CALLED, {"role": "tool", "tool_call_id": "b"}]}, "messages[1].tool_call_id", "stray_result"),
        ({"messages": [image("file:picture.png")]}, "messages[0].content[0]", "not_data_url"),
        (
            {"messages": [image("data:video/mp4;base64,AAAA") | {"role": "system"}]},
            "messages[0].content[0]",
            "text_only",
        ),
        ({"messages": [image("data:audio/wav;base64,AAAA")]}, "messages[0].content[0]", "no_hearing"),
        ({"messages": [image("data:image/png;base64,A?")]}, "messages[0].content[0]", "not_base64"),
    ],
)
def test_a_request_that_cannot_be_honoured_is_refused_by_name(qwen, change, param, code):
    with pytest.raises(openai.BadRequestError) as raised:
        qwen.ask("Hi.", extra_body=change)
    assert (raised.value.param, raised.value.code, raised.value.type) == (param, code, "invalid_request_error")


@pytest.mark.torch
@pytest.mark.parametrize("stream", [False, True])
def test_a_full_window_is_an_http_error(qwen, stream):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 100000 tokens") as raised:
        qwen.ask("x" * 100_001, stream=stream)
    assert raised.value.code == "context_length_exceeded"
    assert [event.get("code") or event["stop_reason"] for event in qwen.events()[-2:]] == ["local.window_full", "error"]


@pytest.mark.torch
def test_bodies_paths_and_senders(qwen):
    def refusal(*args, **how):
        status, body = raw(qwen, *args, **how)
        return status, body["error"]["code"]

    qwen.will_write("Fine.")
    good, before = b'{"messages": [{"role": "user", "content": "half \\ud83d"}]}', qwen.sessions()
    for bad in (b"{", b"[]", b"\xff", b'{"temperature": NaN}', b"[" * 100_000):
        assert refusal(bad) == (400, "not_json")
    assert refusal(content_length=str(MAX_BODY + 1)) == (413, "too_large")
    assert refusal(good, path="/v1/responses") == (404, "unknown_url")
    assert refusal(method="GET") == (405, "unknown_url")
    assert refusal(good, host="other.test") == (403, "wrong_host")
    assert refusal(method="GET", path="/v1/models", host="localhost.other.test") == (403, "wrong_host")
    for origin in ("http://other.test", "http://127.0.0.1:1", "null"):
        assert refusal(good, origin=origin) == (403, "wrong_origin")
    assert qwen.sessions() == before
    status, answer = raw(qwen, iter([b"\xef\xbb\xbf", good]))  # in chunks, with a BOM
    assert (status, answer["choices"][0]["message"]["content"]) == (200, "Fine.")


def test_the_journal_grows_by_what_is_new_and_holds_no_key(smol):
    smol.will_write("Noted.")
    chat = []
    for number in range(12):
        chat.append(f"Fact {number}: " + "quillomar " * 50)
        chat.append(said(smol.ask(*chat)))
    (session,) = smol.sessions()
    with Journal() as journal:
        stored = repr(list(journal.stored_events(session)))
    assert stored.count("Fact 0") == stored.count("Fact 11") == 3  # the prompt, the request and the context
    assert "sk-only-for-the-header" not in stored
    assert len(of(smol.events(), "request")[-1]["body"]["messages"]) == 23

    chat[1] = {"role": "assistant", "content": "Changed."}
    smol.ask(*chat, "Again.")
    assert len(smol.sessions()) == 2 and "Changed." in prompt_of(smol)
    assert [event["reply"] for event in of(smol.events(), "run_end")] == ["Changed.", *["Noted."] * 12]


@pytest.mark.slow
def test_conversations_keep_apart_and_the_oldest_is_given_up(smol):
    smol.will_write('<tool_call>[{"name": "clock", "arguments": {}}]</tool_call>')
    answers = [smol.ask(f"Chat {number}.", tools=TOOLS) for number in range(MAX_OPEN_SESSIONS + 1)]
    sessions = smol.sessions()[::-1]
    assert [event.get("outcome") or event["stop_reason"] for event in smol.events(sessions[0])[-2:]] == [
        *("interrupted", "user_stopped")
    ]
    smol.will_write("Noon.")
    for number in (2, 1):
        (call,) = answers[number].choices[0].message.tool_calls
        smol.ask(f"Chat {number}.", said(answers[number]), result(call, "12:00"), tools=TOOLS)
        assert smol.events(sessions[number])[-1]["reply"] == "Noon."


@pytest.mark.slow
def test_hanging_up_or_glasshound_stop_ends_the_work(smol):
    smol.will_write(f"Slow{STALL} and never finished.")
    with smol.ask("Streamed.", stream=True) as stream:
        read_until_text(stream)
    assert soon(lambda: smol.events()[-1].get("stop_reason") == "user_stopped")

    connection = HTTPConnection(urlsplit(smol.url).netloc)
    connection.request("POST", "/v1/chat/completions", json.dumps({"messages": [{"role": "user", "content": "Hi."}]}))
    assert soon(lambda: len(smol.sessions()) == 2 and of(smol.events(), "token"))
    connection.close()
    assert soon(lambda: smol.events()[-1].get("stop_reason") == "user_stopped")

    stream = smol.ask("Stopped.", stream=True)
    read_until_text(stream)
    assert smol.rig.cli("stop", smol.sessions()[0]).returncode == 0
    with pytest.raises(openai.APIError, match="was stopped"):
        list(stream)
    smol.will_write("Free again.")
    assert smol.ask("Hi.").choices[0].message.content == "Free again."


@pytest.mark.slow
def test_requests_queue(smol):
    smol.will_write(f"One{STALL} by one.")
    first = smol.ask("First.", stream=True)
    read_until_text(first)
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(smol.ask, f"Other {number}.") for number in range(3)]
        assert list(smol.client.models.list()) and len(smol.sessions()) == 1
        smol.release()
        assert [other.result().choices[0].message.content for other in others] == ["One by one."] * 3
    assert joined(first) == "ne by one."
    times = [event["time"] for session in reversed(smol.sessions()) for event in smol.events(session)]
    assert times == sorted(times)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_every_turn_and_the_session_can_be_resumed(smol, number):
    smol.will_write('<tool_call>[{"name": "clock", "arguments": {}}]</tool_call>')
    smol.ask("Time?", tools=TOOLS)
    smol.will_write(f"Slow{STALL}.")
    stream = smol.ask("Go.", stream=True)
    read_until_text(stream)
    smol.process.send_signal(number)
    with pytest.raises(openai.APIError, match="was stopped"):
        list(stream)
    assert smol.process.communicate(timeout=30) == ("", "") and smol.process.returncode == 130
    assert [smol.events(session)[-1]["stop_reason"] for session in smol.sessions()] == ["user_stopped"] * 2
    called = next(session for session in smol.sessions() if of(smol.events(session), "tool_call"))
    smol.rig.turn("Resumed.", flags=f"-r {called}")
    assert smol.rig.sent("user") == ["Time?", "Do the task."]


@pytest.mark.torch
def test_what_cannot_be_served_is_named_at_the_start(rig, qwen):
    taken = str(urlsplit(qwen.url).port)
    for args, cause in [
        (["--port", "0"], "Name the model"),
        (["--port", "0", "-m", "scripted"], "scripted is not a local model"),
        (["--port", taken, "-m", qwen.model], f"Cannot listen on port {taken}"),
    ]:
        done = rig.cli("serve", *args)
        assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr


@pytest.mark.slow
def test_the_page_draws_a_served_session(smol):
    smol.will_write('<tool_call>[{"name": "clock", "arguments": {}}]</tool_call>')
    first = smol.ask("What time is it?", tools=TOOLS)
    smol.will_write("It is noon.")
    smol.ask(
        "What time is it?", said(first), result(first.choices[0].message.tool_calls[0], "12:00 sharp"), tools=TOOLS
    )
    page = Served(smol.rig)
    with urlopen(f"{page.origin}/s/{smol.sessions()[0]}?token={page.token}") as response:
        html = response.read().decode()
    assert all(text in html for text in ("What time is it?", "12:00 sharp", "It is noon."))
