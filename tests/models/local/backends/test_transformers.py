"""Gemma 4 and Qwen3.5 on tiny random checkpoints, against transformers' own way of running them."""

import json
import shutil
import subprocess
import sys
from itertools import count, pairwise
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ModelMessage, Sampling, ToolMessage
from glasshound.core.settings import Settings
from glasshound.models.local.backends.base import GenerateRequest
from glasshound.models.local.backends.transformers.backend import (
    TransformersBackend,
    cards_to_share,
    fastest_dtype,
    load_weights,
)
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import Folder
from glasshound.models.local.model import LocalModel
from glasshound.models.local.worker import Stopped
from support.backends import IDLE
from support.rig import lines

pytestmark = pytest.mark.torch
QUESTION = "Count: " + " ".join(map(str, range(60)))  # longer than a chunk, and than the sliding window


def assert_as_generate(member, prompt, tokens):
    batch = torch.tensor([prompt])
    options = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
    expected = member.reference.generate(
        batch, attention_mask=torch.ones_like(batch), max_new_tokens=len(tokens), **options
    )
    assert [token.id for token in tokens] == expected.sequences[0, len(prompt) :].tolist()
    chances = [logits.softmax(-1).max().item() for logits in expected.logits]
    assert [token.probability for token in tokens] == pytest.approx(chances, rel=1e-3)


@pytest.fixture
def folder(member, tmp_path):
    """A copy, so that no other test's cache is at hand."""
    return shutil.copytree(member.folder, tmp_path / "copy")


def test_steps_and_turns_reuse_the_cache_and_equal_generate(member, folder, ask):
    model = LocalModel(str(folder), Settings(device="cpu", dtype="float32"))
    first = ask(model, QUESTION, temperature=0, thinking="high")
    prompt = member.tokenizer.encode(first.one("context").text).ids
    assert_as_generate(member, prompt, first.all("token"))
    assert (first.one("prefill").cached, model.window) == (0, 8192)

    parsed = first.one("parsed")
    history = [
        QUESTION,
        ModelMessage("So.", "Hm.", author=parsed.author, echo=parsed.echo),
        ToolMessage("1", "f", "42"),
    ]
    second = ask(model, *history, temperature=0, thinking="high")
    read = prompt + parsed.echo["ids"]
    added = second.one("context").text.removeprefix(member.vocabulary.decode(read))
    assert_as_generate(member, read + member.tokenizer.encode(added).ids, second.all("token"))
    assert second.one("prefill").cached == len(prompt) + len(first.ids) - 1  # the last was never read back

    third = ask(model, *history, "Again.", temperature=0, thinking="high")
    prefill, context = third.one("prefill"), third.one("context")
    assert_as_generate(member, member.tokenizer.encode(context.text).ids, third.all("token"))
    assert "Hm." not in context.text
    assert prefill.cached == len(prompt) - (8 if member.family.key == "qwen3_5" else 0)
    assert prefill.cached + prefill.tokens == context.tokens


def test_going_back_any_distance_or_after_a_stop_equals_generate(member):
    backend = TransformersBackend(open_checkpoint(Folder(str(member.folder))), torch.device("cpu"), "float32", IDLE)
    long = list(range(20, 120))

    def cached(prompt):
        _, prefill, *tokens = backend.generate(GenerateRequest(prompt, Sampling(), 3, frozenset(), Settings()), IDLE)
        assert_as_generate(member, prompt, tokens)
        return prefill.cached

    def stop_between_layers(checks=count()):  # noqa: B008
        if next(checks) == 2:
            raise Stopped

    found = [cached(prompt) for prompt in (long, long, long[:95] + long, long[:40] + long[:5], long[:3], long)]
    assert found == ([0, 92, 92, 0, 0, 0] if member.family.key == "qwen3_5" else [0, 99, 95, 40, 2, 3])
    backend.prefill(long, IDLE)
    with pytest.raises(Stopped):
        backend.prefill(long * 2, SimpleNamespace(check=stop_between_layers))
    assert cached(long * 2) == (92 if member.family.key == "qwen3_5" else 100)


def test_tied_embeddings_load_as_in_the_small_real_checkpoints(member, folder, ask):
    config, weights = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    config["tie_word_embeddings"] = config["text_config"]["tie_word_embeddings"] = True
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor for name, tensor in weights.items() if "lm_head" not in name}, folder / "model.safetensors")
    step = ask(LocalModel(str(folder), Settings(device="cpu", dtype="float32")), "Hi", temperature=0)
    tied = SimpleNamespace(reference=type(member.reference).from_pretrained(folder))
    assert_as_generate(tied, member.tokenizer.encode(step.one("context").text).ids, step.all("token"))


def test_the_template_is_needed_to_tell_the_sizes_apart(folder, ask):
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(GlasshoundError, match=r"has no chat_template\.jinja"):
        ask(LocalModel(str(folder), Settings()), "Hi")


def teach(member, folder, *chains):
    """Make each token of a chain lead to the next, whatever came before."""
    weights = load_file(folder / "model.safetensors")
    embedding = next(tensor for name, tensor in weights.items() if name.endswith("embed_tokens.weight"))
    head = next(tensor for name, tensor in weights.items() if name.endswith("lm_head.weight")).zero_()
    for place, (token, following) in enumerate(pair for chain in chains for pair in pairwise(chain)):
        embedding[member.tokenizer.token_to_id(token)] = 1000 * torch.eye(head.shape[1])[place]
        head[member.tokenizer.token_to_id(following), place] = 10
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize("member", ["gemma4_v5", "qwen3_5_nothink"], indirect=True)
def test_a_whole_turn_with_a_call(member, folder, rig):
    if gemma := member.family.key == "gemma4":
        call = ["\n", "<|tool_call>", "call:list_files{}", "<tool_call|>", "<|tool_response>"]
        teach(member, folder, call, ["<tool_response|>", "<0xE6>", "<0xA3>", "<0xAE>", "<turn|>"])
    else:  # its prompts all end alike, so it calls until its steps run out
        function = "Ċ<function=list_files>Ċ</function>Ċ"
        teach(member, folder, ["Ċ", "<tool_call>", function, "</tool_call>", "<|im_end|>"])
    rig.write("found.txt", "")
    done = rig.cli("-p", "Look.", "-m", f"local:{folder}", "-a", "mini", "--json", "--max-steps", "2", timeout=120)
    events = lines(done.stdout)

    def all_of(type):
        return [event for event in events if event["type"] == type]

    assert "found.txt" in all_of("tool_result")[0]["observation"]
    first, second = all_of("prefill")
    assert second["cached"] == first["tokens"] + 3
    assert (all_of("parsed")[-1]["reply"], all_of("run_end")[0]["stop_reason"]) == (
        ("森", "no_tool_call") if gemma else ("", "max_steps")
    )


def test_transformers_warnings_stay_off_the_terminal(members, rig):
    """Qwen3.5 warns of its missing kernels. It takes a new process, where transformers is imported late."""
    folder = members("qwen3_5_nothink").folder
    command = [sys.executable, "-m", "glasshound", "-p", "Hi", "-m", f"local:{folder}", "--agent", "mini"]
    command += ["--set", "max_new_tokens=2"]
    done = subprocess.run(command, cwd=rig.project, env=rig.env, capture_output=True, text=True)
    assert "Loading the model" in done.stderr
    assert "[transformers]" not in done.stderr


def raising(message):
    def fail(*_, **__):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize("method", ["to", "__call__"], ids=["loading", "running"])
@pytest.mark.parametrize(
    "exhaust",
    [
        raising("MPS backend out of memory (MPS allocated: 9.05 GB, other allocations: 384.00 KB)"),
        raising("Invalid buffer size: 14.19 GB"),
        lambda *_, **__: torch.empty(1 << 58),
    ],
    ids=["Apple's total", "Apple's largest buffer", "the CPU"],
)
def test_too_little_memory_is_not_called_damage(tiny, ask, monkeypatch, method, exhaust):
    monkeypatch.setattr(torch.nn.Module, method, exhaust)
    with pytest.raises(GlasshoundError) as raised:
        ask(LocalModel(str(tiny), Settings(device="cpu")), "Hi")
    assert raised.value.code == "local.out_of_memory"


@pytest.mark.parametrize(("macos", "dtype"), [(13, torch.float16), (14, torch.bfloat16)])
def test_an_apple_gpu_gets_bfloat16_where_it_has_it(monkeypatch, macos, dtype):
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: macos >= major)
    assert fastest_dtype(torch.device("mps"), 1) == dtype


def test_cards_are_shared_only_if_one_is_too_small_and_none_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: ((1000, 500)[card], 2000))
    assert cards_to_share(torch.device("cuda"), 1000) == {0: 900, 1: 450}
    assert cards_to_share(torch.device("cuda"), 900) is None
    assert cards_to_share(torch.device("cuda:0"), 1000) is None


def test_weights_that_the_shared_devices_cannot_hold_are_refused(tiny):
    """The CPU stands in for the cards."""
    arguments = tiny, torch.device("cpu"), torch.float32, IDLE
    assert load_weights(*arguments, cards={"cpu": 1 << 30}).device.type == "cpu"
    with pytest.raises(GlasshoundError) as raised:
        load_weights(*arguments, cards={"cpu": 1000})
    assert raised.value.code == "local.out_of_memory"
