"""Writes a transformers checkpoint of a known family as a GGUF file."""

import json

import gguf
import torch
from gguf import GGMLQuantizationType, TokenType
from safetensors.torch import load_file
from transformers import AutoConfig

from glasshound.models.local.tokenizer import ONE_BYTE

# llama.cpp's converter leaves these of Gemma's unflagged, and then llama.cpp finds them in any text.
UNFLAGGED = {
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    '<|"|>',
}


def write_gguf(folder, path, changes=None, tensors_a_part=0, eight_bits=False):
    """In float32, or with its matrices in Q8_0. `changes` replace metadata, and None removes a key."""
    config = AutoConfig.from_pretrained(folder)
    architecture, text = config.model_type.replace("_", ""), config.get_text_config()
    weights = {
        name.replace("language_model.", "").replace("model.model.", "model."): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
        if "vision" not in name and "visual" not in name
    }
    shape = {
        "block_count": text.num_hidden_layers,
        "context_length": text.max_position_embeddings,
        "embedding_length": text.hidden_size,
        "feed_forward_length": text.intermediate_size,
        "attention.head_count": text.num_attention_heads,
        "attention.head_count_kv": text.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": text.rms_norm_eps,
    }
    shape |= {"llama": _llama, "gemma4": _gemma4, "qwen35": _qwen35}[architecture](text, weights)
    metadata = {f"{architecture}.{key}": value for key, value in shape.items()} | _vocabulary(folder, architecture)

    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_a_part)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if eight_bits else gguf.LlamaFileType.ALL_F32)
    for key, value in (metadata | (changes or {})).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    member = next(member for member, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(member, text.num_hidden_layers)
    for name, tensor in weights.items():
        kind = GGMLQuantizationType.Q8_0 if eight_bits and tensor.ndim == 2 else GGMLQuantizationType.F32
        data = gguf.quantize(tensor.float().contiguous().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _vocabulary(folder, architecture):
    tokenizer, template = json.loads((folder / "tokenizer.json").read_text()), folder / "chat_template.jinja"
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {content: token["id"] for content, token in added.items()}
    tokens = sorted(ids, key=ids.get)

    def kind(token):
        if token in added:
            return TokenType.CONTROL if added[token]["special"] and token not in UNFLAGGED else TokenType.USER_DEFINED
        return TokenType.BYTE if architecture == "gemma4" and ONE_BYTE.fullmatch(token) else TokenType.NORMAL

    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    return {
        "tokenizer.ggml.model": "gemma4" if architecture == "gemma4" else "gpt2",
        "tokenizer.ggml.pre": "smollm" if architecture == "llama" else architecture,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(kind(token)) for token in tokens],
        "tokenizer.ggml.merges": merges or ["never met"],  # llama.cpp wants at least one
        "tokenizer.chat_template": template.read_text() if template.exists() else None,
    }


def _llama(text, weights):
    for name, tensor in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
            weights[name] = tensor.unflatten(0, (-1, 2, text.head_dim // 2)).transpose(1, 2).flatten(0, 2)
    return {"rope.freq_base": float(text.rope_parameters["rope_theta"]), "rope.dimension_count": text.head_dim}


def _gemma4(text, weights):
    """For a checkpoint whose heads are all of one size."""
    full, sliding = text.rope_parameters["full_attention"], text.rope_parameters["sliding_attention"]
    head = len(weights["model.layers.0.self_attn.q_norm.weight"])
    for name in [name for name in weights if name.endswith("layer_scalar")]:
        weights[f"{name}.weight"] = weights.pop(name)
    turning = torch.arange(head // 2) < head * full["partial_rotary_factor"] // 2
    weights["rope_freqs.weight"] = torch.where(turning, 1.0, 1e30)
    sizes = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    return {f"{size}{kind}": head for size in sizes for kind in ("", "_swa")} | {
        "attention.sliding_window": text.sliding_window,
        "attention.sliding_window_pattern": [kind == "sliding_attention" for kind in text.layer_types],
        "attention.shared_kv_layers": text.num_kv_shared_layers,
        "embedding_length_per_layer_input": text.hidden_size_per_layer_input,
        "final_logit_softcapping": text.final_logit_softcapping or 0.0,
        "rope.freq_base": float(full["rope_theta"]),
        "rope.freq_base_swa": float(sliding["rope_theta"]),
    }


def _qwen35(text, weights):
    """For a checkpoint whose linear layers have as many key heads as value heads."""
    for name, tensor in list(weights.items()):
        if name.endswith("A_log"):
            weights[name] = -tensor.float().exp()
        elif name.endswith("dt_bias"):
            weights[name.replace("dt_bias", "dt_proj.bias")] = weights.pop(name)
        elif "conv1d" in name:
            weights[name] = tensor.squeeze()
        elif name.endswith("norm.weight") and "linear_attn" not in name:
            weights[name] = tensor.float() + 1
    return {
        "attention.key_length": text.head_dim,
        "attention.value_length": text.head_dim,
        "full_attention_interval": text.layer_types.index("full_attention") + 1,
        "rope.freq_base": float(text.rope_parameters["rope_theta"]),
        "rope.dimension_count": int(text.head_dim * text.rope_parameters["partial_rotary_factor"]),
        "rope.dimension_sections": [1, 1, 1, 0],  # text is at the same place in each
        "ssm.conv_kernel": text.linear_conv_kernel_dim,
        "ssm.state_size": text.linear_key_head_dim,
        "ssm.group_count": text.linear_num_key_heads,
        "ssm.time_step_rank": text.linear_num_value_heads,
        "ssm.inner_size": text.linear_value_head_dim * text.linear_num_value_heads,
    }
