"""Tiny checkpoints with random weights. Importing this takes PyTorch."""

import json
from importlib.metadata import distribution

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import (
    Gemma4Config,
    Gemma4ForConditionalGeneration,
    LlamaConfig,
    LlamaForCausalLM,
    Qwen3_5Config,
    Qwen3_5ForConditionalGeneration,
)
from transformers.utils.chat_template_utils import render_jinja_template

from glasshound.core.messages import ModelMessage, ToolMessage
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import Folder

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
SHAPE |= {"max_position_embeddings": 8192, "initializer_range": 0.2}  # weights large enough for the past to matter
KINDS = ("image", "audio", "video")
QWEN_PATCHES = {"patch_size": 16, "temporal_patch_size": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
PROCESSORS = {
    "gemma4": {
        "processor_config.json": {
            "image_processor": {"max_soft_tokens": 140},
            "feature_extractor": {"sampling_rate": 16_000},
            "video_processor": {"num_frames": 3},
        }
    },
    "qwen3_5": {
        "preprocessor_config.json": QWEN_PATCHES | {"size": {"shortest_edge": 4096, "longest_edge": 2**20}},
        "video_preprocessor_config.json": QWEN_PATCHES | {"size": {"shortest_edge": 4096, "longest_edge": 2**20}},
    },
}


def write_smollm2_weights(folder):
    """Write a config and weights that fit the tokenizer in the folder."""
    size = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size()
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=size, max_position_embeddings=1000, **shape)).save_pretrained(folder)


def tiny_gemma4(media=False):
    """Its vocabulary has letters and single bytes, and merges that arrive at a control token."""
    special = '<pad> <eos> <bos> <unk> <|turn> <turn|> <|think|> <|channel> <channel|> <|tool> <tool|> <|"|> <|image|>'
    special = [*special.split(), "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"]
    special += ["<|audio|>", "<|video|>", "<|image>", "<image|>", "<|audio>", "<audio|>"] if media else []
    merges = [("<", "|"), ("<|", '"'), ("|", ">"), ('<|"', "|>")]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *map(chr, range(33, 127)), "▁", "\n", "é"]
    pieces += ["<|", '<|"', "|>", "call:list_files{}"]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(special)
    text = SHAPE | {"vocab_size": len(pieces), "vocab_size_per_layer_input": len(pieces), "global_head_dim": 16}
    text |= {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 16}
    text |= {"num_kv_shared_layers": 2, "hidden_size_per_layer_input": 8, "tie_word_embeddings": False}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "position_embedding_size": 16}
    vision |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}
    modalities = {f"{kind}_token_id": tokenizer.token_to_id(f"<|{kind}|>") for kind in KINDS if media}
    if media:
        text["use_bidirectional_attention"], vision["position_embedding_size"] = "vision", 128
        audio = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "output_proj_dims": 16}
        modalities["audio_config"] = audio | {"subsampling_conv_channels": [128, 4], "initializer_range": 0.2}
        modalities["initializer_range"] = vision["initializer_range"] = 0.2
    config = Gemma4Config(text_config=text, vision_config=vision, tie_word_embeddings=False, **modalities)
    return tokenizer, Gemma4ForConditionalGeneration(config)


def tiny_qwen3_5(media=False):
    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ċ<function=list_files>Ċ</function>Ċ"]
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|image_pad|>"])
    tokenizer.add_tokens([f"<{end}{tag}>" for tag in ("think", "tool_call", "tool_response") for end in ("", "/")])
    tokenizer.add_special_tokens(["<|video_pad|>", "<|vision_start|>", "<|vision_end|>"] if media else [])
    text = SHAPE | {"vocab_size": tokenizer.get_vocab_size(), "num_hidden_layers": 3}
    text |= {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "linear_num_value_heads": 2}
    text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 32}
    modalities = {f"{kind}_token_id": tokenizer.token_to_id(f"<|{kind}_pad|>") for kind in ("image", "video") if media}
    if media:  # frequencies for time, row and column, all high enough to matter
        text["rope_parameters"] = {"rope_theta": 10.0, "partial_rotary_factor": 1.0, "mrope_section": [3, 3, 2]}
        text["rope_parameters"]["rope_type"], vision["initializer_range"] = "default", 0.2
    return tokenizer, Qwen3_5ForConditionalGeneration(
        Qwen3_5Config(text_config=text, vision_config=vision, **modalities)
    )


class Member:
    """A checkpoint of Gemma 4 or Qwen3.5 with random weights, and one of the real chat templates."""

    def __init__(self, name, folder, media=False):
        self.name, self.folder = name, folder
        torch.manual_seed(0)
        self.tokenizer, self.reference = (tiny_gemma4 if name.startswith("gemma4") else tiny_qwen3_5)(media)
        if media:  # so that it never stops by chance
            self.reference.lm_head.weight.data[list(self.tokenizer.get_added_tokens_decoder())] = 0
        self.reference.eval().save_pretrained(folder)
        self.tokenizer.save(str(folder / "tokenizer.json"))
        self.template = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()
        (folder / "chat_template.jinja").write_text(self.template)
        for file, settings in PROCESSORS[self.reference.config.model_type].items() if media else ():
            (folder / file).write_text(json.dumps(settings))
        checkpoint = open_checkpoint(Folder(str(folder)))
        self.family, self.vocabulary = checkpoint.family, checkpoint.vocabulary

    def templated(self, request):
        """The text that the real template gives."""
        chat = [{"role": "system", "content": request.system_text}] if request.system else []
        tools = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in request.tools
        ]
        thinking = request.sampling.thinking
        (text,), _ = render_jinja_template(
            [[*chat, *map(self._chat_message, request.messages)]],
            tools=tools,
            chat_template=self.template,
            add_generation_prompt=True,
            bos_token="<bos>",
            **({"enable_thinking": thinking != "off"} if thinking else {}),
        )
        return text

    def _chat_message(self, message):
        if isinstance(message, ToolMessage):
            return {"role": "tool", "tool_call_id": message.call_id, "content": content_of(message)}
        if isinstance(message, ModelMessage):
            calls = [{"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in message.calls]
            reply = "" if calls and self.family.key == "gemma4" else message.reply
            return {"role": "assistant", "content": reply, "reasoning_content": message.thinking, "tool_calls": calls}
        return {"role": "user", "content": content_of(message)}


def content_of(message):
    if not message.media:
        return message.text
    text, parts = [{"type": "text", "text": message.text}], []
    for media in message.media:
        parts += [{"type": "text", "text": f"[{media.name}]"}] * (len(message.media) > 1) + [{"type": media.kind}]
    return text + parts if isinstance(message, ToolMessage) else parts + text
