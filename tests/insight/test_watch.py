"""`glasshound watch` around the official clients, against loopback mocks."""

import json
import signal
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from support import ROOT
from support.harbor import faults_in_atif
from support.page import lend_hub
from support.providers import KEY, Anthropic, Chat, Raw, Responses, Said, failure, stream
from support.rig import lines, soon
from support.scripted import call, say

CLIENTS = ROOT / "tests/support/clients.py"
POST = """
import httpx2, json
URL, OWN = os.environ["OPENAI_BASE_URL"], {"Authorization": "Bearer sk-the-clients-own-1"}
def post(path, **body):
    return httpx2.post(URL + path, json=body, headers=OWN)
def ask(*said, **more):
    messages = [{"role": "user", "content": one} if isinstance(one, str) else one for one in said]
    return post("/chat/completions", model=MODEL, messages=messages, **more)
"""


def watching(rig, program, *flags):
    source = "import os\nMODEL = os.environ.get('OPENAI_MODEL', 'any')\n" + dedent(program)
    return "watch", *flags, "--", sys.executable, str(rig.write("agent.py", source))


def watch(rig, program, mock=None):
    if mock:
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": mock.entry(price={"input": 1, "output": 2})}))
    done = rig.cli(*watching(rig, program, "-m", "scripted"), timeout=90)
    assert done.returncode == 0 and "not recorded" not in done.stderr, done.stderr
    return done.stdout


def sessions(rig):
    listed = sorted(lines(rig.cli("sessions", "--json").stdout), key=lambda info: info["created"])
    return [lines(rig.cli("events", info["session"]).stdout) for info in listed]


def of(events, kind, field):
    return [event.get(field) for event in events if event["type"] == kind]


@pytest.mark.harbor
@pytest.mark.parametrize("kind", [Chat, Responses, Anthropic])
def test_an_agent_on_an_official_client_becomes_a_session(rig, kind):
    program = f"import sys; sys.argv.append({kind.__name__.lower()!r})\n{CLIENTS.read_text()}"
    with kind() as mock:
        mock.script[:] = [Said(calls=[("weather", {"city": "台北"})]), Said("It rains."), Said("Yes.")]
        assert watch(rig, program, mock) == "It rains.\nYes.\n" and not mock.rejected
    (events,) = sessions(rig)
    assert of(events, "request", "body") == [request.body for request in mock.received]
    assert of(events, "run_start", "prompt") == ["Weather?", "Sure?"] and events[0]["harness"] == "watch"
    assert of(events, "instructions", "system") == [[{"source": "client:system", "text": "Be brief."}]]
    assert of(events, "tool_call", "arguments") == [{"city": "台北"}] and of(events, "tool_result", "observation") == [
        "Rain."
    ]
    assert of(events, "run_end", "reply") == ["It rains.", "Yes."] and "".join(of(events, "delta", "text")).endswith(
        "Yes."
    )
    assert {(usage["input_tokens"], usage["cache_read_tokens"]) for usage in of(events, "model_end", "usage")} == {
        (100, 60)
    }
    assert of(events, "model_end", "cost") == [pytest.approx(160e-6)] * 3
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)

    session = events[0]["session"]
    assert [step["cache_break"] for step in json.loads(rig.cli("explain", session, "--json").stdout)["steps"]] == [
        None
    ] * 3
    assert json.loads(rig.cli("diff", session, session, "--json").stdout)["parts_at"] is None
    trajectory = rig.cli("export", session, "--format", "atif").stdout
    assert not faults_in_atif(trajectory) and json.loads(trajectory)["agent"]["name"] == Path(sys.executable).name
    assert "It rains." in rig.cli("export", session).stdout
    assert KEY.encode() not in b"".join(file.read_bytes() for file in rig.home.glob("journal.db*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "path", "answer"),
    [
        (Chat, "/chat/completions", {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}),
        (
            Responses,
            "/responses",
            {"status": "completed", "output": [{"type": "message", "content": [{"text": "Hi."}]}]},
        ),
        (Anthropic, "/messages", {"type": "message", "content": [{"type": "text", "text": "Hi."}]}),
    ],
)
def test_an_answer_that_is_not_streamed(rig, kind, path, answer):
    with kind() as mock:
        mock.faults, mock.script[:] = lambda body: iter(()), [Raw(json.dumps(answer))]
        watch(rig, f"{POST}post({path!r}, input='Hello.', messages=[dict(role='user', content='Hello.')])", mock)
    (events,) = sessions(rig)
    assert (events[0]["prompt"], events[-1]["reply"]) == ("Hello.", "Hi.")


def test_bytes_pass_unchanged_even_where_they_cannot_be_read(rig):
    odd = stream(": a comment", 'data:{"choices" : [{"delta": {"content": "é"}}]}', "data: {broken")
    odd.headers["X-Request-Id"] = "r1"
    with Chat() as mock:
        mock.faults, mock.script[:] = lambda body: iter(()), [odd]
        out = watch(rig, f"{POST}r = ask('Hi.'); print(json.dumps([r.text, r.headers['x-request-id']]))", mock)
    assert json.loads(out) == [odd.text, "r1"] and of(sessions(rig)[0], "error", "code") == ["models.garbled"]


@pytest.mark.slow
def test_without_a_model_the_child_keeps_its_own_server_and_key_which_is_not_stored(rig):
    with Chat() as mock:
        mock.key_header, mock.faults = ("authorization", "Bearer sk-the-clients-own-1"), lambda body: iter(())
        rig.env |= {"OPENAI_BASE_URL": mock.url, "ANTHROPIC_BASE_URL": mock.url}
        done = rig.cli(*watching(rig, f"{POST}print(ask('My key is sk-the-clients-own-1').status_code); exit(5)"))
    assert (done.stdout, done.returncode) == ("200\n", 5) and sessions(rig)[0][0]["prompt"] == "My key is [masked key]"


@pytest.mark.slow
def test_a_clients_retry_is_the_same_step_and_a_dead_server_is_an_error(rig):
    with Chat() as mock:
        mock.faults, mock.script[:] = lambda body: iter(()), [failure(503, "Busy.")]
        assert watch(rig, f"{POST}print(ask('Hi.').status_code, ask('Hi.').status_code)", mock) == "503 200\n"
    assert watch(rig, f"{POST}print(ask('Hi.').status_code)") == "502\n"
    retried, dead = sessions(rig)
    assert of(retried, "request", "step") == [1, 1] and of(retried, "retry", "attempt") == [1]
    assert of(retried, "run_end", "stop_reason") == ["no_tool_call"] and of(dead, "run_end", "stop_reason") == ["error"]


@pytest.mark.slow
def test_a_conversation_on_the_side_does_not_take_the_main_ones_results(rig):
    rig.model.script[:] = [call("task"), say("Main done.")]
    program = """
tools = [{"type": "function", "function": {"name": "task"}}]
said = ask("Main.", tools=tools).json()["choices"][0]["message"]
ask("Side.")
ask("Main.", said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Did it."}, tools=tools)
ask("Unrelated.")
"""
    watch(rig, POST + program)
    main, side = sessions(rig)
    assert of(main, "tool_result", "observation") == ["Did it."] and of(side, "run_start", "prompt") == ["Side."]
    assert of(main, "run_start", "prompt") == ["Main.", "Unrelated."] and len(of(main, "history_edit", "hidden")) == 1


def played(rig, kind, path, *pairs):
    """The one session that these requests and their answers make."""
    with kind() as mock:
        mock.faults = lambda body: iter(())
        mock.script[:] = [answer if isinstance(answer, Raw) else Raw(json.dumps(answer)) for _, answer in pairs]
        watch(rig, POST + "".join(f"post({path!r}, **{request!r})\n" for request, _ in pairs), mock)
    (events,) = sessions(rig)
    assert not of(events, "error", "code")
    return events


def user(text):
    return {"role": "user", "content": text}


def chosen(**message):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}]}


def output(*items):
    return {"id": "resp_1", "status": "completed", "output": list(items)}


def message(text):
    return {"id": "msg_1", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


@pytest.mark.slow
@pytest.mark.parametrize("bad", [{"content": "Oops."}, {"tool_calls": [{"id": "c", "function": {"name": "nosuch"}}]}])
def test_a_client_that_drops_a_bad_answer_and_asks_again_keeps_its_conversation(rig, bad):
    first, again = {"messages": [user("Go.")]}, {"messages": [user("Go."), user("Use the tool.")]}
    events = played(rig, Chat, "/chat/completions", (first, chosen(**bad)), (again, chosen(content="Done.")))
    assert of(events, "history_edit", "hidden") == [of(events, "parsed", "seq")[:1]]
    assert of(events, "run_start", "prompt") + of(events, "steering", "text") == ["Go.", "Use the tool."]


@pytest.mark.slow
@pytest.mark.parametrize(("opening", "written"), [("", "<think>Hm.</think>Hi."), ("Well,", " hi."), ("", "<")])
def test_an_answer_is_known_again_with_its_thinking_or_its_opening(rig, opening, written):
    first = [user("One."), *([{"role": "assistant", "content": opening}] if opening else [])]
    second = [user("One."), {"role": "assistant", "content": opening + written}, user("Two.")]
    pairs = [({"messages": messages}, chosen(content=written)) for messages in (first, second)]
    events = played(rig, Chat, "/chat/completions", *pairs)
    assert not of(events, "history_edit", "hidden") and of(events, "run_end", "reply")[0] == written.split(">")[-1]


@pytest.mark.slow
def test_a_stream_with_two_choices_and_no_finish_reason(rig):
    chunks = [{"choices": [{"index": n % 2, "delta": {"content": text}}]} for n, text in enumerate("aXbY")]
    events = played(rig, Chat, "/chat/completions", ({"messages": [user("Go.")]}, stream(*chunks, "data: [DONE]")))
    assert of(events, "run_end", "reply") == ["ab"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offer", "called", "result"),
    [
        (
            {"tools": [{"type": "custom", "custom": {"name": "sql"}}]},
            {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}]},
            {"role": "tool", "tool_call_id": "c"},
        ),
        (
            {"functions": [{"name": "sql"}]},
            {"function_call": {"name": "sql", "arguments": '{"input": "SELECT 1"}'}},
            {"role": "function", "name": "sql"},
        ),
    ],
)
def test_custom_tools_and_the_older_functions(rig, offer, called, result):
    history = [user("Go."), {"role": "assistant", **called}, result | {"content": "1"}]
    pairs = (offer | {"messages": history[:1]}, chosen(**called)), (offer | {"messages": history}, chosen(content="."))
    events = played(rig, Chat, "/chat/completions", *pairs)
    assert [tool["name"] for tools in of(events, "instructions", "tools") for tool in tools] == ["sql"]
    assert of(events, "tool_call", "name") == ["sql"] and of(events, "tool_result", "observation") == ["1"]
    assert of(events, "tool_call", "arguments") == [{"input": "SELECT 1"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("both", "before"),
    [({"conversation": {"id": "conv_1"}}, []), ({}, [user("One."), {"type": "item_reference", "id": "msg_1"}])],
)
def test_a_history_that_the_provider_keeps_is_one_conversation(rig, both, before):
    refusal = message("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    pairs = (
        (both | {"input": "One."}, output(message("Hi."))),
        (both | {"input": [*before, user("Two.")]}, output(refusal)),
    )
    events = played(rig, Responses, "/responses", *pairs)
    assert not of(events, "history_edit", "hidden") and of(events, "run_end", "reply") == ["Hi.", "No."]


@pytest.mark.slow
def test_the_providers_own_kinds_of_call_and_result(rig):
    calls = [
        {"type": f"{kind}_call", "call_id": kind} for kind in ("shell", "local_shell", "apply_patch", "tool_search")
    ]
    hosted = [{"type": "shell_call", "call_id": "hosted"}, {"type": "shell_call_output", "call_id": "hosted"}]
    results = [
        {"type": "shell_call_output", "call_id": "shell", "output": [{"stdout": "a"}]},
        {"type": "local_shell_call_output", "id": "local_shell", "output": "b"},
        {"type": "apply_patch_call_output", "call_id": "apply_patch", "status": "failed", "output": "c"},
        {"type": "tool_search_output", "call_id": "tool_search", "tools": [{"type": "function"}]},
    ]
    tools = [{"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]}]
    pairs = ({"input": "Go.", "tools": tools}, output(*hosted, *calls)), ({"input": results}, output(message(".")))
    events = played(rig, Responses, "/responses", *pairs)
    assert of(events, "tool_result", "observation") == ['{"stdout": "a"}', "b", "c", "[function]"]
    assert of(events, "tool_result", "outcome") == ["ok", "ok", "failed", "ok"]
    assert [tool["name"] for tool in of(events, "instructions", "tools")[0]] == ["find"]


@pytest.mark.slow
def test_blocks_that_are_streamed_in_turns_are_told_apart(rig):
    starts = [
        {"type": "content_block_start", "index": n, "content_block": {"type": "tool_use", "id": f"t{n}", "name": "f"}}
        for n in (0, 1)
    ]
    deltas = [{"type": "content_block_delta", "index": n, "delta": {"partial_json": f'{{"n": {n}}}'}} for n in (0, 1)]
    answer = stream(*starts, *deltas, {"type": "message_stop"})
    events = played(rig, Anthropic, "/messages", ({"messages": [user("Go.")]}, answer))
    assert of(events, "tool_call", "arguments") == [{"n": 0}, {"n": 1}]


def test_the_proxy_answers_only_at_the_childs_address(rig):
    guessed = "URL.rsplit('/', 3)[0] + '/openai/v1'"
    program = f"{POST}for url in ({guessed}, URL): print(httpx2.get(url + '/models').status_code)"
    assert watch(rig, program) == "404\n200\n"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["signal", "command"])
def test_a_stop_reaches_the_child(rig, how):
    process = rig.start(*watching(rig, f"{POST}ask('Hi.'); __import__('time').sleep(60)", "-m", "scripted"))
    assert soon(lambda: rig.cli("sessions").stdout)
    process.terminate() if how == "signal" else rig.cli("stop", rig.cli("sessions").stdout.split()[0])
    assert process.wait(20) == 128 + signal.SIGTERM and "Recorded session" in process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status", "said"), [([], 2, "COMMAND"), (["--", "no-such-program"], 1, "no-such-program")]
)
def test_a_missing_command_is_named(rig, words, status, said):
    done = rig.cli("watch", "-m", "scripted", *words)
    assert done.returncode == status and said in done.stderr and "Traceback" not in done.stderr


@pytest.mark.weights
def test_a_local_model_answers_to_any_name_with_its_tokens(rig):
    lend_hub(rig)
    program = f"{POST}MODEL = 'gpt'; ask('Hi.', max_tokens=3)"
    assert rig.cli(*watching(rig, program, "-m", "smollm2-135m"), timeout=300).returncode == 0
    assert len(of(sessions(rig)[0], "token", "id")) == 3
