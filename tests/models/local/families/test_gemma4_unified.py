"""Gemma 4's 12B size has an architecture of its own. This is one with tiny random weights."""

import shutil

import pytest
import torch
from transformers import (
    Gemma4UnifiedAssistantConfig,
    Gemma4UnifiedAssistantForCausalLM,
    Gemma4UnifiedConfig,
    Gemma4UnifiedForConditionalGeneration,
)

from glasshound.core.settings import Settings
from glasshound.models.local.model import LocalModel

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("speculation", ["off", "mtp"])
def test_it_writes_what_generate_writes_and_reads_only_text(members, ask, tmp_path, speculation):
    related, folder, drafter = members("gemma4_v10"), tmp_path / "model", tmp_path / "assistant"
    text = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    text |= {"head_dim": 16, "global_head_dim": 16, "vocab_size": related.vocabulary.size, "initializer_range": 0.2}
    text |= {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 16}
    vision = {"mm_embed_dim": 16, "mm_posemb_size": 16, "output_proj_dims": 16}
    torch.manual_seed(0)
    config = Gemma4UnifiedConfig(text_config=text, vision_config=vision, tie_word_embeddings=False)
    (reference := Gemma4UnifiedForConditionalGeneration(config).eval()).save_pretrained(folder)
    config = Gemma4UnifiedAssistantConfig(text_config=text | {"num_kv_shared_layers": 4}, backbone_hidden_size=32)
    Gemma4UnifiedAssistantForCausalLM(config).save_pretrained(drafter)
    for name in ("tokenizer.json", "chat_template.jinja"):
        shutil.copy(related.folder / name, folder)

    model = LocalModel(str(folder), Settings(dtype="float32", speculation=speculation, draft_model=str(drafter)))
    step = ask(model, "Hi", temperature=0, max_new_tokens=20)
    prompt = related.tokenizer.encode(step.one("context").text).ids
    expected = reference.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=20, eos_token_id=None)
    assert step.ids == expected[0, len(prompt) :].tolist() and len(set(step.ids)) > 5
    assert any(token.draft for token in step.all("token")) == (speculation == "mtp")
    assert step.one("model_info").family == "gemma4" and not model.input_modalities
