"""Every special token, file and switch has a note, in both languages."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.menu import menu_item
from glasshound.models.local.notes import FAMILIES_FOLDER, file_note, help_for, token_note

KEYS = [family.key for family in FAMILIES]
GEMMA4 = """<bos> <eos> <|turn> <turn|> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|>
<|tool_response> <tool_response|> <|"|> <|image|> <|audio|> <|video|> <|image> <image|> <|audio> <audio|> <pad> <unk>
<mask>"""
QWEN3_5 = """<|im_start|> <|im_end|> <|endoftext|> <think> </think> <tool_call> </tool_call> <tool_response>
</tool_response> <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <|vision_pad|> <|object_ref_start|>
<|object_ref_end|> <|box_start|> <|box_end|> <|quad_start|> <|quad_end|> <|audio_start|> <|audio_end|> <|audio_pad|>
<tts_pad> <tts_text_bos> <tts_text_eod> <tts_text_bos_single> <|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|fim_pad|>
<|repo_name|> <|file_sep|>"""
QWENS_PLAIN_TAGS = {"<tools>", "</tools>", "</function>", "</parameter>", "<IMPORTANT>", "</IMPORTANT>"}
FILES = """config.json generation_config.json model.safetensors model.safetensors.index.json tokenizer.json
model-00001-of-00002.safetensors model.safetensors-00001-of-00001.safetensors tokenizer_config.json vocab.json
merges.txt special_tokens_map.json added_tokens.json chat_template.jinja chat_template.json processor_config.json
preprocessor_config.json video_preprocessor_config.json README.md LICENSE Model-Q4_K_M.GGUF q8/m-00001-of-00002.gguf"""


def without_note(key, tokens):
    return [token for token in tokens if not (token_note(key, token, "en") and token_note(key, token, "zh-TW"))]


@pytest.mark.parametrize("file", sorted(FAMILIES_FOLDER.rglob("notes.toml")), ids=lambda file: file.parent.name)
def test_each_note_has_both_languages(file):
    tables = tomllib.loads(file.read_text())
    assert tables.pop("like", KEYS[0]) in KEYS and set(tables) <= {"tokens", "files", "drafter_files", "help"}
    for note in (note for table in tables.values() for note in table.values()):
        assert set(note) == {"en", "zh"}
        assert re.search("[一-鿿]", note["zh"]) and not re.search("[一-鿿]", note["en"])


@pytest.mark.parametrize(("key", "tokens", "count"), [("gemma4", GEMMA4, 24), ("qwen3_5", QWEN3_5, 33)])
def test_each_special_token_has_a_note_of_its_own(key, tokens, count):
    assert len({token_note(key, token, "en") for token in tokens.split()} - {None}) == count


@pytest.mark.torch
@pytest.mark.parametrize("name", ["gemma4_v5", "gemma4_v10", "qwen3_5_think", "qwen3_5_nothink"])
def test_every_special_token_of_a_real_template_has_a_note(name):
    template = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()
    tokens = set(re.findall(r'<[\w/|"]+>', template)) - QWENS_PLAIN_TAGS
    assert len(tokens) > 10 and not without_note(name.rpartition("_")[0], tokens)


@pytest.mark.weights
@pytest.mark.parametrize(("key", "name"), [("smollm2", "smollm2-135m"), ("smolvlm", "smolvlm")])
def test_every_special_token_of_a_real_tokenizer_has_a_note(key, name):
    item = menu_item(name)
    tokenizer = json.loads(Path(hf_hub_download(item.hub_id, "tokenizer.json", revision=item.revision)).read_text())
    tokens = [token["content"] for token in tokenizer["added_tokens"]]
    assert len(tokens) > 10 and not without_note(key, tokens)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.model_type)
def test_a_family_has_notes_on_its_tokens_files_and_switches(family):
    assert not without_note(family.key, [*family.control_tokens, *family.stops])
    for drafter in (False, True):
        assert [name for name in FILES.split() if not file_note(family.key, name, drafter, "zh-TW")] == []
    for topic in ("thinking", "tools", "grammar", "speculation", "sampling", "media", "backend"):
        assert help_for(family.key, topic, "en")


def test_the_most_particular_note_wins():
    assert "shard" in file_note("gemma4", "model-00001-of-00002.safetensors", False, "en")
    assert "drafter" in file_note("smolvlm", "model.safetensors", True, "en")
    assert "MTP" in file_note("gemma4", "config.json", True, "en")
    assert token_note("smolvlm", "<|im_end|>", "en") != token_note("smollm2", "<|im_end|>", "en")
    assert token_note("smolvlm", "<filename>", "en") == token_note("smollm2", "<filename>", "en")


def test_what_is_unknown_has_no_note_and_an_unknown_family_has_the_common_ones():
    assert token_note("gemma4", "<think>", "en") is token_note("gemma4", "*", "en") is None
    assert file_note("gemma4", "holiday.jpg", True, "en") is help_for("gemma4", "weather", "en") is None
    assert token_note("../families/gemma4", "<bos>", "en") is None and file_note("later", "config.json", False, "en")


def test_notes_need_nothing_heavy():
    script = "import sys; from glasshound.models.local import notes; notes.help_for('', '', 'en'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "tokenizers", "numpy", "huggingface_hub"} & set(loaded)
