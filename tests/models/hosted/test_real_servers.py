"""Turns on a real Ollama and a real llama-server. SmolLM2-135M can show that an exchange works, but talks no sense."""

import json

import pytest

from support.model_servers import smollm2_gguf
from support.rig import lines
from support.scripted import call, say

pytestmark = pytest.mark.servers
DIGITS = "1234567890" * 70  # a token each, which is four times our estimate
BARE = ("-a", "mini", "--set", "use_tools=false", "--set", "compaction_strategy=truncation")


def add_model(rig, server, kind, name="smol", **fields):
    file = rig.home / "extra_models.json"
    entry = {"type": kind, "name": name, "custom_endpoint": {"url": f"{server.url}/v1"}, **fields}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"real": entry}))


def turn(rig, prompt, *flags, tokens=8):
    sampling = ("--set", f"max_new_tokens={tokens}", "--set", "temperature=0")
    done = rig.cli("-p", prompt, "-m", "real", "--json", *sampling, *flags, timeout=600)
    return lines(done.stdout)


def of(events, kind):
    return [event for event in events if event["type"] == kind]


def tokens_read(events):
    """Of a turn that went well."""
    assert not of(events, "error") + of(events, "retry")
    assert events[-1]["stop_reason"] in ("no_tool_call", "max_new_tokens")
    assert events[-1]["reply"].strip()
    return of(events, "model_end")[-1]["usage"]["input_tokens"]


@pytest.mark.parametrize("kind", ["custom_openai", "custom_anthropic", "custom_openai_responses"])
@pytest.mark.parametrize("server", ["ollama", "llama_server"])
def test_a_turn_and_a_resume_on_each_protocol(rig, request, server, kind):
    """The history begins with another model's call, so that the server must read a call and its result too."""
    rig.turn(call("list_files"), say("It is empty."), flags="--yes -a mini")
    add_model(rig, request.getfixturevalue(server), kind, context_length=4096)
    first = tokens_read(turn(rig, "Say hello.", "-c"))
    assert first > 50
    assert tokens_read(turn(rig, "Say goodbye.", "-c")) > first


@pytest.mark.parametrize("tools", ["true", "false"])
@pytest.mark.parametrize("server", ["ollama", "llama_server"])
def test_probabilities_come_unasked(rig, request, server, tools):
    add_model(rig, request.getfixturevalue(server), server)
    events = turn(rig, "Say hello.", "-a", "mini", "--set", f"use_tools={tools}")
    tokens = [token for delta in of(events, "delta") for token in delta.get("tokens", ())]
    assert tokens_read(events)
    assert "".join(token["text"] for token in tokens) == events[-1]["reply"]
    for token in tokens:
        assert 0 < token["probability"] <= 1
        assert token["probability"] == pytest.approx(token["top"][0]["probability"], rel=1e-3)
        assert len(token["top"]) == 5


def test_ollamas_window_is_raised_as_far_as_the_model_allows(rig, ollama):
    ollama.unload()
    add_model(rig, ollama, "ollama")
    events = turn(rig, "Say hello.", *BARE)
    assert tokens_read(events)
    assert [notice["code"] for notice in of(events, "notice")] == ["models.ollama_raised"]
    assert ollama.loaded() == {"smol:latest-glasshound-8192": 8192}

    loads = ollama.log.count("llama runner started")
    assert tokens_read(turn(rig, "Say goodbye.", "-c", *BARE))
    assert ollama.log.count("llama runner started") == loads > 0
    assert rig.cli("replay", events[0]["session"]).returncode == 0


def test_a_small_window_on_ollama_is_kept_to_by_compacting(rig, ollama):
    ollama.create("small", "smol", num_ctx=640)
    rig.turn(say(DIGITS), flags="-a mini")
    add_model(rig, ollama, "ollama", "small")
    events = turn(rig, "Say hello.", "-c", *BARE)
    assert tokens_read(events) < 640
    assert [notice["data"]["window"] for notice in of(events, "notice")] == [640]
    assert [start["cause"] for start in of(events, "compaction_start")] == ["window_full"]
    assert len(of(events, "request")) == 1  # the one that Ollama would have cut was never sent


@pytest.mark.parametrize(("server", "window", "times"), [("ollama", 640, 1), ("llama_server", 4096, 6)])
def test_a_task_larger_than_the_window_fails_aloud(rig, request, server, window, times):
    running = request.getfixturevalue(server)
    if server == "ollama":
        running.create("small", "smol", num_ctx=window)
    add_model(rig, running, server, "small" if server == "ollama" else "smol")
    done = rig.cli("-p", DIGITS * times, "-m", "real", "--set", "max_new_tokens=1", *BARE, timeout=600)
    assert done.returncode == 1
    assert str(window) in done.stderr
    assert "Trying again" not in done.stderr
    assert not done.stdout


def test_a_long_answer_on_ollama_ends_before_the_prompt_is_forgotten(rig, ollama):
    ollama.create("tiny", "smol", num_ctx=192)
    add_model(rig, ollama, "ollama", "tiny")
    events = turn(rig, "Count from 1 to 1000: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,", *BARE, tokens=1000)
    (end,) = of(events, "model_end")
    assert 180 < end["usage"]["input_tokens"] + end["usage"]["output_tokens"] < 192
    assert events[-1]["stop_reason"] == "max_new_tokens"
    assert end["cost"] == 0
    assert rig.cli("replay", events[0]["session"]).returncode == 0


def test_a_small_cut_by_a_server_whose_window_is_unknown_is_noticed(rig, ollama):
    ollama.create("hidden", "smol", num_ctx=1024)
    add_model(rig, ollama, "custom_openai", "hidden")
    done = rig.cli("-p", "The cat sat on a mat. " * 160, "-m", "real", "--set", "max_new_tokens=1", *BARE, timeout=600)
    assert done.returncode == 1
    assert "1,024" in done.stderr


def test_a_picture_for_a_text_only_model_on_llama_server_is_left_out(rig, llama_server):
    from support.media import picture

    rig.write("a.png", picture())
    add_model(rig, llama_server, "custom_openai", vision=True)
    events = turn(rig, "Say hello.", "--attach", "a.png", *BARE)
    assert tokens_read(events)
    assert of(events, "media_dropped")


def test_a_real_tool_call(rig, ollama):
    ollama.create("larger", smollm2_gguf("smollm2"))
    add_model(rig, ollama, "ollama", "larger", context_length=4096)
    flags = ("-a", "mini", "--tools", "calculator", "--set", "max_steps=3")
    events = turn(rig, "What is 1234 * 5678?", *flags, tokens=60)
    assert of(events, "tool_call")[0]["name"] == "calculator"
    assert "7006652" in of(events, "tool_result")[0]["observation"]
    assert "7006652" in events[-1]["reply"].replace(",", "")
