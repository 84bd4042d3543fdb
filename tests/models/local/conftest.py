"""A test that uses `tiny`, `member` or `members` needs the `torch` marker. They import PyTorch only when used."""

import asyncio
import json
from functools import cache

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from glasshound.core.messages import ModelRequest, Sampling, UserMessage
from glasshound.models.local.families.smollm2.format import SMOLLM2

TEMPLATES = ("gemma4_v5", "gemma4_v10", "qwen3_5_think", "qwen3_5_nothink")


def write_smollm2_tokenizer(folder):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(sorted(SMOLLM2.control_tokens))
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture
def weightless(tmp_path):
    """A SmolLM2 checkpoint for a scripted backend: a token for each byte, and an empty file for the weights."""
    write_smollm2_tokenizer(folder := tmp_path / "weightless")
    (folder / "config.json").write_text(json.dumps({"model_type": SMOLLM2.model_type}))
    (folder / "model.safetensors").touch()
    return folder


@pytest.fixture
def tiny(tmp_path):
    """A SmolLM2 checkpoint with random weights, and a token for each byte."""
    from support.checkpoints import write_smollm2_weights

    write_smollm2_tokenizer(folder := tmp_path / "tiny")
    write_smollm2_weights(folder)
    return folder


@pytest.fixture
def reconfigure(tiny):
    def change(**values):
        config = tiny / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | values))

    return change


@pytest.fixture(scope="session")
def members(tmp_path_factory):
    from support.checkpoints import Member

    return cache(lambda name, media=False: Member(name, tmp_path_factory.mktemp(name), media))


@pytest.fixture(scope="session", params=TEMPLATES)
def member(request, members):
    return members(request.param)


class Step(list):
    """The events of one step."""

    def all(self, type):
        return [event for event in self if event.type == type]

    def one(self, type):
        (event,) = self.all(type)
        return event

    @property
    def ids(self):
        return [token.id for token in self.all("token")]


@pytest.fixture
def ask():
    def run(model, *messages, system=(), tools=(), files=None, **sampling):
        messages = [UserMessage(message) if isinstance(message, str) else message for message in messages]
        request = ModelRequest(system, messages, tools, Sampling(**{"max_new_tokens": 8} | sampling), files)

        async def collect():
            return Step([event async for event in model.stream(request)])

        return asyncio.run(collect())

    return run
