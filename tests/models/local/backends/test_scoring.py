"""Why on local weights: the recorded tokens are scored again, with and without each source."""

import asyncio
import json
import shutil
from contextlib import closing
from math import log

import pytest
import torch

import glasshound
from glasshound.core.messages import Sampling
from glasshound.core.settings import Settings
from glasshound.insight.why.ablation import Ablation, WhyRequest
from glasshound.journal.store import Journal
from glasshound.models.local.backends.base import GenerateRequest
from glasshound.models.local.backends.llama_cpp.backend import open_llama_cpp
from glasshound.models.local.backends.transformers.load import open_transformers
from glasshound.models.local.model import _weights_cache
from support.backends import IDLE
from support.gguf_files import write_gguf
from support.media import picture
from support.vllm_mock import MockVllm

pytestmark = pytest.mark.torch
LONG = list(range(20, 120))
PLAIN = {"device": "cpu", "dtype": "float32", "use_tools": False, "disabled_plugins": "permission_rules"}


def turn(rig, model, prompt, **options):
    clerk = {"name": "clerk", "description": "Answers", "system_prompt": "Be brief.", "tools": []}
    rig.write(rig.home / "agents/clerk.json", json.dumps(clerk))
    options = PLAIN | {"max_new_tokens": 6} | options
    events = list(glasshound.run(prompt, model=model, agent="clerk", folder=rig.project, **options))
    assert events[-1].stop_reason != "error", events[-2].worded("en")
    return events


def ask_why(events, tell=lambda progress: None):
    async def decline(why):
        return False

    with Journal() as journal:
        ablation = Ablation(journal, WhyRequest(events[-1].session, events[-1].step))
        asyncio.run(ablation.run(decline, tell))
    return ablation.why


@pytest.mark.llama_cpp
@pytest.mark.parametrize("name", ["gemma4_v5", "qwen3_5_nothink"])
@pytest.mark.parametrize("gguf", [False, True], ids=["transformers", "llama.cpp"])
def test_scores_equal_one_plain_pass_whatever_the_cache_holds(members, tmp_path, name, gguf):
    member, settings = members(name), Settings(device="cpu", dtype="float32")
    source = write_gguf(member.folder, tmp_path / "tiny.gguf") if gguf else member.folder
    with closing((open_llama_cpp if gguf else open_transformers)(str(source), settings, IDLE).backend) as backend:
        for prompt, ids in [(LONG, LONG[:70]), (LONG[:50] + LONG[60:], LONG[:34]), (LONG, [30]), (LONG[5:], LONG[:2])]:
            scored = backend.score(GenerateRequest(prompt, Sampling(), len(ids), frozenset(), settings), ids, IDLE)
            with torch.inference_mode():
                rows = member.reference(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
            expected = rows[range(len(ids)), ids].tolist()
            assert scored.log_probabilities == pytest.approx(expected, abs=0.05 if gguf else 1e-3)


@pytest.mark.parametrize("name", ["gemma4_v5", "qwen3_5_nothink"])
def test_with_nothing_left_out_a_step_scores_as_recorded_and_a_picture_is_a_source(rig, members, name):
    model = f"local:{members(name, True).folder}"
    first = turn(rig, model, "Look.", attach=rig.write("p.png", picture()))
    rig.write(rig.home / "glasshound.cfg", "thinking = high")
    events = turn(rig, model, "Again.", session=first[-1].session, seed=1)
    rig.write(rig.home / "glasshound.cfg", "thinking = off")  # today's setting must not count
    why = ask_why(events)
    recorded = [log(event.probability) for event in events if event.type == "token"]
    assert [token.log_probability for token in why.tokens] == pytest.approx(recorded, abs=1e-3)
    (seen,) = [finding for finding in why.findings if finding.source.name == "p.png"]
    assert max(map(abs, seen.falls)) > 0.01 and not why.notes
    assert [finding.fall for finding in why.findings] == sorted((f.fall for f in why.findings), reverse=True)


def test_other_weights_under_the_same_name_are_pointed_out(rig, members, tmp_path):
    member = members("gemma4_v5")
    folder = shutil.copytree(member.folder, tmp_path / "copy")
    events = turn(rig, f"local:{folder}", "Hi", temperature=0)
    _weights_cache().clear()
    torch.manual_seed(1)
    type(member.reference)(member.reference.config).save_pretrained(folder)
    assert [note.code for note in ask_why(events).notes] == ["why.drift"]


@pytest.mark.vllm
@pytest.mark.parametrize("flags", [(), ("--enable-scale-out",), ("--logprobs-mode=raw_logits",)])
def test_vllm_scores_an_echoed_prompt_or_else_offers_to_resample(rig, members, monkeypatch, flags):
    folder = members("qwen3_5_nothink").folder
    with closing(MockVllm(folder, str(folder), "--served-model-name=served", *flags)) as mock:
        monkeypatch.setenv("VLLM_URL", mock.url)
        mock.script += ["Hi<|im_end|>", *"aaaaa"]
        events = turn(rig, "vllm:served", "0123456789ab")
        why = ask_why(events)
        _weights_cache().clear()
    assert not mock.faults
    if "logits" in str(flags):
        assert (why.method, why.findings, why.notes[0].code) == ("resampling", [], "why.vllm_logits")
        return
    (read,) = [event.tokens for event in events if event.type == "context"]
    assert [token.log_probability for token in why.tokens] == [-place / 100 for place in range(read, read + 3)]
    (prompt,) = [finding for finding in why.findings if finding.source.kind == "prompt"]
    assert prompt.falls == pytest.approx([-0.14] * 3)  # its 12 letters, and the blank line after the orientation


@pytest.mark.weights
def test_real_weights_trace_a_code_to_its_file_on_the_cached_prefix(rig):
    files = [rig.write("a.txt", "The garage code is 58314."), rig.write("b.txt", "Lunch is at noon.")]
    events = turn(rig, "smollm2-135m", "What is the garage code?", attach=files, max_new_tokens=12)
    assert "58314" in events[-1].reply
    heard = []
    first, *others = ask_why(events, heard.append).findings
    assert (first.source.name, first.fell_most[0].text.strip(" .\n")) == ("a.txt", "58314")
    (lunch,) = [finding for finding in others if finding.source.name == "b.txt"]
    assert first.fall > 5 > lunch.fall and lunch.cached_tokens > first.cached_tokens > 20
    shares = [progress.done / progress.total for progress in heard]
    assert len(shares) > len(others) and shares == sorted(shares)
