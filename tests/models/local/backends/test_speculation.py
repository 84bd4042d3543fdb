"""A drafter changes how many passes an output takes, and never the output."""

import json
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Gemma4AssistantConfig, Gemma4AssistantForCausalLM

import glasshound
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ModelMessage, Sampling, ToolMessage
from glasshound.core.settings import Settings
from glasshound.models.local.backends.base import GenerateRequest
from glasshound.models.local.backends.decoding import Lookup, decode
from glasshound.models.local.backends.transformers.backend import TransformersBackend
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import Folder
from glasshound.models.local.model import LocalModel
from glasshound.models.local.worker import Stopped
from support.backends import IDLE

pytestmark = pytest.mark.torch
BOTH = pytest.mark.parametrize("member", ["gemma4_v5", "qwen3_5_nothink"], indirect=True)
PROMPT = list(range(30, 70))  # longer than Gemma's sliding window


def on_cpu(**settings):
    return Settings(device="cpu", dtype="float32", **settings)


def backend_of(member):
    return TransformersBackend(open_checkpoint(Folder(str(member.folder))), torch.device("cpu"), "float32", IDLE)


def asking(limit, sampling=Sampling(), stops=(), **settings):  # noqa: B008
    return GenerateRequest(PROMPT, sampling, limit, frozenset(stops), on_cpu(**settings))


def drafting(guess, length=4):
    return SimpleNamespace(length=length, guess=lambda ids, most, job: guess(ids)[:most])


@pytest.fixture
def blurred(member, tmp_path):
    """The same checkpoint with a little noise, so that it agrees often and not always."""
    folder = shutil.copytree(member.folder, tmp_path / "blurred")
    torch.manual_seed(1)
    weights = load_file(folder / "model.safetensors")
    noisy = {name: part + 0.02 * torch.randn_like(part) if "mlp" in name else part for name, part in weights.items()}
    save_file(noisy, folder / "model.safetensors")
    return str(folder)


@pytest.fixture
def assistant(members, tmp_path):
    text = members("gemma4_v5").reference.config.text_config.to_dict()
    text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 4}
    torch.manual_seed(0)
    model = Gemma4AssistantForCausalLM(Gemma4AssistantConfig(text_config=text, backbone_hidden_size=32))
    model.eval().save_pretrained(tmp_path / "assistant")
    return SimpleNamespace(folder=str(tmp_path / "assistant"), model=model)


@BOTH
@pytest.mark.parametrize("right", range(5))
def test_any_number_of_guesses_can_be_taken_back(member, right):
    _, _, *plain = backend_of(member).generate(asking(30), IDLE)
    whole = PROMPT + [token.id for token in plain]
    drafter = drafting(lambda ids: [(id + (n >= right)) % 200 for n, id in enumerate(whole[len(ids) :])])

    backend = backend_of(member)
    *tokens, drafts = decode(backend, backend.prefill(PROMPT, IDLE)[1], asking(30), drafter, IDLE)
    assert [token.id for token in tokens] == whole[len(PROMPT) :]
    assert [token.probability for token in tokens] == pytest.approx([token.probability for token in plain], rel=1e-3)
    assert drafts.kept == sum(token.guess == token.id for token in tokens) <= drafts.drafted
    assert backend.prefill([*whole, 40], IDLE)[0] == len(whole) - 1  # the cache holds no guess, and lost no token


@BOTH
def test_a_stop_among_the_guesses_ends_the_output(member):
    _, _, *plain = backend_of(member).generate(asking(12), IDLE)
    ids = [token.id for token in plain]
    end = next(place for place in (2, 3, 1) if ids[place] not in ids[:place])
    backend, drafter = backend_of(member), drafting(lambda read: ids[len(read) - len(PROMPT) :], length=8)
    logits = backend.prefill(PROMPT, IDLE)[1]
    *tokens, _ = decode(backend, logits, asking(12, stops=[ids[end]]), drafter, IDLE)
    assert [token.id for token in tokens] == ids[: end + 1]
    cached, logits = backend.prefill(PROMPT + ids[: end + 1], IDLE)
    assert (cached, logits.argmax()) == (len(PROMPT) + end, ids[end + 1])


@BOTH
@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 0.1, "seed": 5}], ids=["greedy", "sampled"])
def test_a_draft_model_gives_the_same_steps_and_marks_its_guesses(member, blurred, ask, sampling):
    def two_steps(settings):
        model = LocalModel(str(member.folder), settings)
        first = ask(model, "Count.", max_new_tokens=24, **sampling)
        said = ModelMessage("So.", author=first.one("parsed").author, echo=first.one("parsed").echo)
        return first, ask(model, "Count.", said, ToolMessage("1", "f", "42"), max_new_tokens=24, **sampling)

    plain, drafted = two_steps(on_cpu()), two_steps(on_cpu(speculation="draft_model", draft_model=blurred))
    assert [step.ids for step in drafted] == [step.ids for step in plain]
    assert drafted[1].one("prefill").tokens == plain[1].one("prefill").tokens
    guessed = [token for step in drafted for token in step.all("token") if token.draft]
    assert {(token.draft.kept, token.draft.id == token.id) for token in guessed} == {(True, True), (False, False)}
    assert sum(step.one("model_end").drafts_kept for step in drafted) == sum(token.draft.kept for token in guessed)
    assert any(file.drafter for file in drafted[0].one("model_info").files)
    assert (plain[0].one("model_end").drafted, plain[0].all("token")[1].draft) == (None, None)


def test_gemmas_drafter_guesses_as_in_transformers_and_changes_nothing(members, assistant):
    member, passes = members("gemma4_v5"), []
    _, _, *plain = backend_of(member).generate(asking(20), IDLE)
    backend = backend_of(member)
    ask = asking(20, speculation="mtp", draft_model=assistant.folder)
    _, _, *tokens, drafts = backend.generate(ask, IDLE)
    assert [token.id for token in tokens] == [token.id for token in plain]
    assert drafts.drafted > 20

    def fresh_guess(ids):
        backend.prefill(ids[:-1], IDLE)
        return backend._drafting[1].guess(ids, 3, IDLE)

    # Guesses that were turned down leave nothing behind.
    whole = PROMPT + [token.id for token in tokens]
    places = [place for place in range(len(PROMPT) + 1, len(whole)) if tokens[place - len(PROMPT)].guess is not None]
    assert [tokens[place - len(PROMPT)].guess for place in places] == [fresh_guess(whole[:n])[0] for n in places]

    assistant.model.register_forward_hook(lambda _, __, output: passes.append(int(output.logits.argmax())))
    assistant.model.generation_config.num_assistant_tokens = 3
    options = {"do_sample": False, "max_new_tokens": 8, "eos_token_id": None, "assistant_model": assistant.model}
    member.reference.generate(torch.tensor([PROMPT]), **options)
    assert fresh_guess(whole[: len(PROMPT) + 1]) == passes[:3]


@BOTH
def test_a_whole_turn_with_lookup(member, blurred, rig, monkeypatch):
    weights = load_file(f"{blurred}/model.safetensors")
    head = next(tensor for name, tensor in weights.items() if name.endswith("lm_head.weight"))
    head[80], head[81] = 50 * head[80], -50 * head[80]  # with only two tokens to choose from, it repeats itself
    save_file(weights, f"{blurred}/model.safetensors")
    monkeypatch.setenv("GLASSHOUND_HOME", str(rig.home))
    rig.write(
        rig.home / "agents/bare.json",
        json.dumps({"name": "bare", "description": "Talks.", "system_prompt": "Talk.", "tools": []}),
    )

    def turn(speculation):
        options = {"temperature": 0, "max_new_tokens": 60, "speculation": speculation, "folder": rig.project}
        return list(glasshound.run("Go.", model=f"local:{blurred}", agent="bare", **options))

    drafted, plain = ([event for event in turn(kind) if event.type == "token"] for kind in ("lookup", "off"))
    assert [token.id for token in drafted] == [token.id for token in plain]
    assert {token.draft.kept for token in drafted if token.draft} == {True, False}


def test_a_drafter_that_does_not_fit_is_named(members, assistant, ask):
    gemma, qwen = str(members("gemma4_v5").folder), str(members("qwen3_5_nothink").folder)
    cases = [
        (gemma, {"speculation": "draft_model"}, "local.no_drafter"),
        (gemma, {"speculation": "draft_model", "draft_model": qwen}, "local.other_vocabulary"),
        (gemma, {"speculation": "mtp"}, "local.no_mtp"),
        (qwen, {"speculation": "mtp", "draft_model": assistant.folder}, "local.no_mtp"),
    ]
    for source, settings, code in cases:
        with pytest.raises(GlasshoundError) as raised:
            ask(LocalModel(source, on_cpu(**settings)), "Hi")
        assert raised.value.code == code, json.dumps(settings)


@pytest.mark.parametrize(
    ("text", "guess"),
    [("abcdefg-abc", "def"), ("abcdefghijk-abcde", "fghij"), ("abcx-zabcy-zabc", "y-zab"), ("abcd-bc", ""), ("a", "")],
)
def test_lookup_follows_the_longest_match(text, guess):
    assert bytes(Lookup().guess(list(text.encode()), 8, IDLE)).decode() == guess


class Chain:
    """A model whose next token depends on the last alone, with these chances."""

    CHANCES = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6], [0.5, 0.4, 0.1]])

    def feed(self, ids, job):
        return np.log(self.CHANCES[ids])

    def take_back(self, count):
        pass


def test_sampled_output_keeps_its_distribution():
    runs, seen, kept = 3000, Counter(), 0
    for seed in range(runs):
        ask = asking(4, Sampling(temperature=1, seed=seed))
        *tokens, drafts = decode(Chain(), np.log(Chain.CHANCES[0]), ask, drafting(lambda _: [1, 2]), IDLE)
        seen[tuple(token.id for token in tokens)] += 1
        kept += drafts.kept
    expected = {
        path: runs * prod(Chain.CHANCES[pair] for pair in zip((0, *path), path, strict=False))
        for path in product(range(3), repeat=4)
    }
    chi_squared = sum((seen[path] - count) ** 2 / count for path, count in expected.items())
    assert kept > runs / 2
    assert chi_squared < 124.8  # with 80 degrees of freedom, chance exceeds this once in 1,000 times


@BOTH
def test_a_stop_at_any_moment_leaves_a_cache_that_later_steps_can_trust(member, blurred):
    """Each step is broken off, within a pass or among guesses, and the next keeps more or less of it."""
    chance, backend, ids = random.Random(1), backend_of(member), PROMPT
    for checks in range(1, 60, 4):
        left = iter(range(checks))

        def check(*_, left=left):
            if next(left, None) is None:
                raise Stopped

        ask = replace(asking(8, speculation="draft_model", draft_model=blurred), ids=ids)
        backend.describe(ask.settings, IDLE)  # loads the drafter
        tokens = []
        with suppress(Stopped):
            for token in islice(backend.generate(ask, SimpleNamespace(check=check, progress=check)), 2, 2 + ask.limit):
                tokens.append(token)
                check()
        whole = [*ids, *(token.id for token in tokens)]
        with torch.inference_mode():
            chances = member.reference(torch.tensor([whole])).logits[0, len(ids) - 1 : -1].softmax(-1)
        assert [token.probability for token in tokens] == pytest.approx(chances.amax(-1).tolist(), rel=1e-3)
        ids = whole[: len(whole) - chance.choice([0, 0, 1, 3])] + PROMPT[: chance.choice([0, 1, 12])]
