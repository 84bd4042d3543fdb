"""Real SmolLM2 weights, against transformers' own way of running them."""

import asyncio
import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants, hf_hub_download
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from glasshound.core.messages import ModelMessage, PromptSection, UserMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ModelRequest
from glasshound.models.local.model import LocalModel
from support.rig import lines

pytestmark = pytest.mark.weights
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = [PromptSection("agent:test", "You are brief.")]
LONG = "Here is a list:\n\n" + ", ".join(map(str, range(60))) + ".\nDescribe it."


@pytest.fixture
def model():
    return LocalModel(SMALL, Settings(device="cpu", dtype="float32"))


@pytest.fixture(scope="module")
def reference():
    return AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)


def templated(text):
    """The ids that the checkpoint's own chat template gives."""
    folder = Path(hf_hub_download(SMALL, "tokenizer_config.json")).parent
    hf_hub_download(SMALL, "tokenizer.json")
    chat = [{"role": "system", "content": SYSTEM[0].text}, {"role": "user", "content": text}]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize("text", ["What is the capital of France?", "Write 森林 twice.", LONG], ids=["a", "b", "long"])
def test_greedy_output_equals_generate(model, reference, ask, text):
    prompt = templated(text)
    step = ask(model, text, system=SYSTEM, max_new_tokens=30)
    expected = reference.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=30)[0, len(prompt) :]
    assert step.one("context").tokens == len(prompt)
    assert step.ids == expected.tolist()


def test_figures_match_a_plain_forward_pass(model, reference, ask):
    prompt = templated("Tell a story.")
    step = ask(model, "Tell a story.", system=SYSTEM, max_new_tokens=16, temperature=1.3, top_k=40, seed=3)
    with torch.inference_mode():
        rows = reference(torch.tensor([prompt + step.ids])).logits[0, len(prompt) - 1 : -1].softmax(-1)
    assert any(token.rank > 1 for token in step.all("token"))
    for token, row in zip(step.all("token"), rows, strict=True):
        assert token.probability == pytest.approx(row[token.id].item(), rel=1e-3)
        assert token.rank == row.argsort(descending=True).tolist().index(token.id) + 1
        assert [other.id for other in token.top] == row.topk(5).indices.tolist()
        assert [other.probability for other in token.top] == pytest.approx(row.topk(5).values.tolist(), rel=1e-3)


def test_seeds_reproduce(model, ask):
    one, again, other = (ask(model, "Tell a story.", temperature=1.2, seed=seed).ids for seed in (1, 1, 2))
    assert one == again != other


def test_a_later_step_prefills_only_what_is_new_and_equals_a_cold_run(model, ask):
    first = ask(model, "Name a colour.", system=SYSTEM, temperature=1.5, seed=0)
    parsed, usage = first.one("parsed"), first.one("model_end").usage
    history = ["Name a colour.", ModelMessage(parsed.reply, author=parsed.author, echo=parsed.echo), "And another."]
    warm = ask(model, *history, system=SYSTEM)
    known = usage.input_tokens + usage.output_tokens - 1  # the last token was written but never read
    assert warm.one("prefill").cached == warm.one("model_end").usage.cache_read_tokens == known
    assert warm.one("prefill").tokens == warm.one("context").tokens - known
    assert warm.one("context").text.startswith(first.one("context").text)

    ask(model, "Something else.")
    cold = ask(model, *history, system=SYSTEM)
    assert cold.one("prefill").cached == 1
    assert cold.ids == warm.ids


def test_stop_during_prefill_ends_the_work_and_leaves_the_cache_sound(model, ask):
    text = "Count on: " + " ".join(map(str, range(300)))

    async def interrupt():
        stream = model.stream(ModelRequest((), [UserMessage(text)]))
        async for event in stream:
            if event.type == "progress" and event.stage == "prefill":
                await asyncio.sleep(0.1)
                await stream.aclose()

    ask(model, "Something else.")
    asyncio.run(interrupt())
    resumed = ask(model, text)
    assert resumed.one("prefill").tokens > resumed.one("prefill").cached
    ask(model, "Something else.")
    cold = ask(model, text).all("token")
    assert [token.id for token in cold] == resumed.ids
    assert cold[0].probability == pytest.approx(resumed.all("token")[0].probability, rel=1e-3)


def test_a_real_turn_reads_a_file(rig):
    rig.env = {**os.environ, **rig.env, "GLASSHOUND_HOME": str(rig.home), "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    rig.write("notes.txt", "quillomar\n")
    prompt, model = "Read notes.txt and tell me the word in it.", "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
    done = rig.cli("-p", prompt, "-m", model, "-a", "mini", "--json", timeout=1200)
    assert done.returncode == 0, done.stderr
    events = lines(done.stdout)
    call = next(event for event in events if event["type"] == "tool_call")
    assert (call["name"], call["arguments"]["file_path"]) == ("read_file", "notes.txt")
    assert "read_file" in "".join(e["text"] for e in events if e["type"] == "token" and e["channel"] == "tool_call")
    assert "quillomar" in events[-1]["reply"]
