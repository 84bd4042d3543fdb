"""Checkpoints for any test. One that uses `tiny` or `members` needs the `torch` marker."""

import json
from functools import cache

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from glasshound.models.local.families.smollm2.format import SMOLLM2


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


@pytest.fixture(scope="session")
def members(tmp_path_factory):
    from support.checkpoints import Member

    return cache(lambda name, media=False: Member(name, tmp_path_factory.mktemp(name), media))
