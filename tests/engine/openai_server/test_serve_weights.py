"""The endpoint on checkpoints that really run."""

import base64
import os
import signal
from tempfile import gettempdir

import openai
import pytest
from huggingface_hub import constants

from support.media import picture, sound, video
from support.serving import Serving

pytestmark = pytest.mark.torch
SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


def test_random_weights_follow_the_seed_and_reuse_what_they_wrote(rig, tiny):
    server = Serving(rig, f"local:{tiny}")
    one, other, again = (server.ask("Hi.", temperature=1, seed=seed, max_tokens=20) for seed in (1, 2, 1))
    assert one.choices == again.choices != other.choices
    # Random bytes are no UTF-8, so their text could never be tokenised back into the same ids.
    assert "\\x" in again.choices[0].message.content
    later = server.ask("Hi.", again.choices[0].message, "More.", max_tokens=2)
    assert later.usage.prompt_tokens_details.cached_tokens == again.usage.total_tokens - 1
    assert len(server.sessions()) == 3
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(timeout=30) == 130 and "Traceback" not in server.process.stderr.read()


def linked(kind, data):
    url = f"data:{kind}/any;base64,{base64.b64encode(data).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def test_media_reach_the_weights_and_a_damaged_file_is_refused(rig, members):
    server = Serving(rig, f"local:{members('gemma4_v10', media=True).folder}")

    def ask(*parts):
        content = [{"type": "text", "text": "What is this?"}, *parts]
        return server.ask({"role": "user", "content": content}, max_tokens=1)

    _, same, other = (ask(linked("image", picture(seed))).usage for seed in (1, 1, 2))
    assert same.prompt_tokens == other.prompt_tokens
    assert same.prompt_tokens_details.cached_tokens > other.prompt_tokens_details.cached_tokens

    heard = {"type": "input_audio", "input_audio": {"data": base64.b64encode(sound()).decode(), "format": "wav"}}
    usage = ask(linked("image", picture()), heard, linked("video", video())).usage
    events = {event["type"]: event for event in server.events()}
    assert [media["media_type"] for media in events["run_start"]["media"]] == ["image/png", "audio/wav", "video/mp4"]
    assert 0 < events["context"]["media_tokens"] < events["context"]["tokens"] == usage.prompt_tokens

    for kind in ("image", "audio", "video"):
        with pytest.raises(openai.BadRequestError, match=r"content\[1\]` cannot be read as") as raised:
            ask(linked(kind, b"no such file"))
        assert raised.value.param == "messages[0].content[1]" and gettempdir() not in raised.value.message
    assert len(server.sessions()) == 4


@pytest.mark.weights
def test_smollm2_answers_and_calls(rig):
    rig.env = {**os.environ, **rig.env, "GLASSHOUND_HOME": str(rig.home), "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    server = Serving(rig, SMALL)
    chunks = list(server.ask("What is the capital of France?", max_tokens=12, logprobs=True, stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    entries = [entry for chunk in chunks if (got := chunk.choices[0].logprobs) for entry in got.content]
    assert "Paris" in text and "".join(entry.token for entry in entries).strip() == text
    assert all(-10 < entry.logprob < 0 for entry in entries)

    city = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": city}}]
    first = server.ask("Weather in Oslo?", tools=tools, tool_choice="required", max_tokens=60)
    message = first.choices[0].message
    assert message.tool_calls[0].function.arguments == '{"city": "Oslo"}'
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Snow."} for call in message.tool_calls]
    second = server.ask("Weather in Oslo?", message, *results, tools=tools, max_tokens=4)
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1
