"""SmolVLM: its real weights, and its real tokenizer, template and processor on tiny random ones.

cat.jpg is "Chelsea the cat" by Stefan van der Walt, CC0, from scikit-image's samples.
"""

import io
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from transformers import AutoProcessor, Idefics3Config, Idefics3ForConditionalGeneration

from glasshound.core.messages import Media, ModelMessage, PromptSection, UserMessage
from glasshound.core.settings import Settings
from glasshound.models.local.hub import locate
from glasshound.models.local.model import LocalModel
from support.backends import IDLE
from support.media import picture
from support.rig import lines

pytestmark = pytest.mark.weights
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_smolvlm_describes_a_photograph(rig):
    rig.env = {**os.environ, **rig.env, "GLASSHOUND_HOME": str(rig.home), "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    shutil.copy(Path(__file__).with_name("cat.jpg"), rig.project / "photo.jpg")
    prompt = "Describe this picture in one sentence."
    done = rig.cli("-p", prompt, "-m", f"local:{SMOLVLM}", "-a", "mini", "--attach", "photo.jpg", "--json", timeout=600)
    assert done.returncode == 0, done.stderr
    events = lines(done.stdout)
    context = next(event for event in events if event["type"] == "context")
    assert (context["media_tokens"], context["media"][0]["name"]) == (67, "photo.jpg")
    assert "cat" in events[-1]["reply"].lower().replace(".", " ").split()


def test_tiles_and_turns_equal_those_of_transformers(tmp_path, ask):
    source, folder = locate(SMOLVLM, Settings(), IDLE), tmp_path / "tiny"
    folder.mkdir()
    for name in ("config", "tokenizer", "tokenizer_config", "preprocessor_config", "chat_template"):
        shutil.copy(source.fetch(f"{name}.json"), folder)
    (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 4}))
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    shape["initializer_range"] = 0.2
    text, vision = shape | {"model_type": "llama", "vocab_size": 49280}, shape | {"image_size": 512, "patch_size": 128}
    torch.manual_seed(0)
    config = Idefics3Config(text_config=text, vision_config=vision, image_token_id=49190, pad_token_id=2)
    reference = Idefics3ForConditionalGeneration(config).eval()
    reference.save_pretrained(folder)

    data = picture(size=(1400, 600))
    messages = [UserMessage("Look.", (Media("a.png", "image/png", "01"),)), ModelMessage("Dots."), "And?"]
    model = LocalModel(str(folder), Settings(device="cpu", dtype="float32"))
    step = ask(model, *messages, system=[PromptSection("agent:a", "Be brief.")], files=lambda _: data)

    processor = AutoProcessor.from_pretrained(folder)
    said = [("system", "Be brief."), ("user", [{"type": "image"}, {"type": "text", "text": "Look."}])]
    chat = [{"role": role, "content": content} for role, content in [*said, ("assistant", "Dots."), ("user", "And?")]]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor([Image.open(io.BytesIO(data))], prompt, size={"longest_edge": 1536}, return_tensors="pt")
    context, length = step.one("context"), inputs["input_ids"].shape[1]
    assert (context.text, context.tokens) == (processor.decode(inputs["input_ids"][0]), length)
    assert "<row_2_col_3>" in context.text
    assert step.ids == reference.generate(**inputs, do_sample=False, max_new_tokens=8)[0, length:].tolist()
    best = reference(**inputs).logits[0, -1].softmax(-1).max().item()
    assert step.all("token")[0].probability == pytest.approx(best, rel=1e-3)
