"""LocalModel on a tiny random checkpoint."""

import asyncio
import shutil
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Sampling, UserMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError, ModelRequest
from glasshound.models.local.model import LocalModel

pytestmark = pytest.mark.torch


def model_of(folder, **settings):
    return LocalModel(str(folder), Settings(**settings))


def request(text, tokens=8):
    return ModelRequest((), [UserMessage(text)], sampling=Sampling(max_new_tokens=tokens))


def test_a_step_in_order_and_in_silence(tiny, ask, capfd):
    capfd.readouterr()
    model = model_of(tiny)
    step = ask(model, "x" * 300, max_new_tokens=2)
    types = [event.type for event in step if event.type != "progress"]
    assert types == ["model_info", "context", "prefill", "token", "token", "model_end", "parsed"]
    assert {event.stage for event in step.all("progress")} == {"load", "prefill"}
    assert (step.one("parsed").author, model.window) == (f"local:{tiny}", 1000)
    assert capfd.readouterr() == ("", "")


def test_weights_are_shared_and_only_the_latest_are_kept(tiny, ask, monkeypatch):
    other = shutil.copytree(tiny, tiny.with_name("other"))
    monkeypatch.setenv("HOME", str(tiny.parent))
    loads = [bool(ask(model_of(source), "Hi").all("progress")) for source in (tiny, "~/tiny/", other, tiny)]
    assert loads == [True, False, True, True]


def test_sharded_weights_give_the_same_tokens(tiny, ask):
    sharded = tiny.with_name("sharded")
    AutoModelForCausalLM.from_pretrained(tiny).save_pretrained(sharded, max_shard_size="40KB")
    shutil.copy(tiny / "tokenizer.json", sharded)
    assert not (sharded / "model.safetensors").exists()
    assert ask(model_of(sharded), "Hi").ids == ask(model_of(tiny), "Hi").ids


def test_two_streams_take_turns(tiny, ask):
    async def ids(text):
        return [event.id async for event in model_of(tiny).stream(request(text)) if event.type == "token"]

    async def both():
        return await asyncio.gather(ids("one"), ids("another"))

    assert asyncio.run(both()) == [ask(model_of(tiny), text).ids for text in ("one", "another")]


@pytest.mark.parametrize("letters", [950, 50_000_000])
def test_a_prompt_that_leaves_no_room(tiny, ask, letters):
    with pytest.raises(ContextOverflowError) as raised:
        ask(model_of(tiny), "x" * letters, max_new_tokens=None)
    assert raised.value.window == 1000


def test_the_answer_ends_with_the_window(tiny, ask):
    end = ask(model_of(tiny), "x" * 900, max_new_tokens=None).one("model_end")
    assert (end.finish, end.usage.input_tokens + end.usage.output_tokens) == ("length", 1000)


def failure(ask, model):
    with pytest.raises(GlasshoundError) as raised:
        ask(model, "Hi")
    assert not any(raised.value.worded(lang).startswith("local.") for lang in ("en", "zh-TW"))
    return raised.value.code


@pytest.mark.parametrize("source", ["", "~nobody-here/x", "/no/such/folder", "./gone", "a/b/c", "a--b/c", __file__])
def test_a_source_that_is_nothing(ask, source):
    assert failure(ask, model_of(source)) == "local.no_folder"


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file(tiny, ask, file):
    (tiny / file).write_bytes((tiny / file).read_bytes()[:-100])
    assert failure(ask, model_of(tiny)) == "local.damaged"
    (tiny / file).unlink()
    assert failure(ask, model_of(tiny)) == ("local.missing_file" if file.endswith("json") else "local.no_weights")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"model_type": "mamba"}, "local.unknown_family"),
        ({"num_hidden_layers": 3}, "local.unfit_weights"),
        ({"intermediate_size": 48}, "local.unfit_weights"),
        ({"hidden_size": "wide"}, "local.damaged"),
    ],
)
def test_a_config_that_does_not_fit(tiny, ask, reconfigure, change, code):
    reconfigure(**change)
    assert failure(ask, model_of(tiny)) == code


def test_another_llama_is_not_taken_for_smollm2(tiny, ask):
    tokenizer = tiny / "tokenizer.json"
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b"<jupyter_script>", b"<other>"))
    assert failure(ask, model_of(tiny)) == "local.unknown_family"


def test_weights_that_are_not_numbers(tiny, ask):
    file = tiny / "model.safetensors"
    save_file({name: tensor * float("nan") for name, tensor in load_file(file).items()}, file)
    assert failure(ask, model_of(tiny)) == "local.not_finite"


@pytest.mark.parametrize("device", ["abacus", "cuda:99", "meta", "hpu"])
def test_a_bad_device(tiny, ask, device):
    assert failure(ask, model_of(tiny, device=device)) == "local.bad_device"


def test_dtype_can_be_chosen(tiny, ask):
    wide, narrow = (ask(model_of(tiny, dtype=dtype), "Hi").all("token")[0] for dtype in ("float32", "bfloat16"))
    assert wide.probability != narrow.probability == pytest.approx(wide.probability, rel=0.05)


def test_nothing_heavy_is_imported_early_and_a_missing_extra_is_named():
    script = """
import asyncio, sys
from glasshound.models.base import ModelRequest
from glasshound.core.settings import Settings
from glasshound.models.local.model import LocalModel
model = LocalModel(".", Settings())
print(sorted({"torch", "numpy", "transformers", "huggingface_hub"} & set(sys.modules)))
sys.modules["torch"] = None
async def main():
    await anext(model.stream(ModelRequest((), ())))
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n"
    assert "the `local` extra, and torch is not installed" in done.stderr
