"""Converts a model's folder with a byte-level tokenizer to GGUF, as llama.cpp lays it out.

pip install gguf huggingface_hub ml-dtypes safetensors
python3 scripts/to_gguf.py FOLDER_OR_REPOSITORY OUT.gguf --kind q8_0
"""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 - It gives NumPy the type bfloat16.
import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gemma3": gguf.MODEL_ARCH.GEMMA3,
}
KINDS = {
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}


def read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def interleave(rows: Any, heads: int) -> Any:
    """llama.cpp's Llama rotates neighbouring pairs, where transformers rotates a head's halves."""
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def llama3_divisors(rope: dict[str, Any], head_dim: int) -> Any:
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low = rope["low_freq_factor"]
    high = rope["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return (1 / ((1 - kept) / rope["factor"] + kept)).astype(np.float32)


def pre_tokenizer_name(pre: dict[str, Any]) -> str:
    steps = pre.get("pretokenizers", [pre])
    kinds = [step["type"] for step in steps]
    if kinds == ["ByteLevel"]:
        return "gpt-2"
    if kinds == ["Digits", "ByteLevel"]:
        return "smollm"
    if kinds == ["Split", "ByteLevel"]:
        pattern = steps[0]["pattern"].get("Regex", "")
        for digits, name in [(r"|\p{N}{1,3}|", "llama-bpe"), (r"|\p{N}|", "qwen2")]:
            if digits in pattern:
                return name
    raise SystemExit(f"this pre-tokenizer is not supported: {pre}")


def add_tokenizer(writer: Any, folder: Path, size: int) -> None:
    tokenizer = read(folder / "tokenizer.json")
    settings = read(folder / "tokenizer_config.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer_name(tokenizer["pre_tokenizer"] or {"type": None}))
    tokens = [f"[PAD{index}]" for index in range(size)]
    types = [gguf.TokenType.UNUSED] * size
    for token, index in tokenizer["model"]["vocab"].items():
        tokens[index] = token
        types[index] = gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"]
        types[added["id"]] = kind
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    for name in ("bos", "eos"):
        if token := settings.get(f"{name}_token"):
            index = tokens.index(token if isinstance(token, str) else token["content"])
            writer.add_uint32(f"tokenizer.ggml.{name}_token_id", index)
    post = tokenizer["post_processor"] or {}
    steps = post.get("processors", [post])
    writer.add_add_bos_token(any("SpecialToken" in step.get("single", [{}])[0] for step in steps))
    template = folder / "chat_template.jinja"
    if template.exists():
        writer.add_chat_template(template.read_text(encoding="utf-8"))
    elif "chat_template" in settings:
        writer.add_chat_template(settings["chat_template"])


def convert(folder: Path, out: Path, kind: str) -> None:
    config = read(folder / "config.json")
    family = config["model_type"].removesuffix("_text")
    layers = config["num_hidden_layers"]
    if family not in ARCHITECTURES:
        raise SystemExit(f"model_type {family} is not supported")
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    rope = {"rope_theta": config.get("rope_theta", 10000.0)}
    rope.update(config.get("rope_parameters") or config.get("rope_scaling") or {})
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling not in ("default", "linear", "llama3"):
        raise SystemExit(f"rope_type {scaling} is not supported")

    writer = gguf.GGUFWriter(out, family)
    writer.add_file_type(KINDS[kind][1])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])
    if scaling == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if family == "gemma3":
        writer.add_sliding_window(config["sliding_window"])
    add_tokenizer(writer, folder, config["vocab_size"])

    if scaling == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(rope, head_dim))
    names = gguf.get_tensor_name_map(ARCHITECTURES[family], layers)
    for shard in sorted(folder.glob("*.safetensors")):
        for name, tensor in sorted(load_file(shard).items()):
            values = tensor.astype(np.float32)
            if family == "llama" and (".q_proj." in name or ".k_proj." in name):
                values = interleave(values, heads if ".q_proj." in name else kv_heads)
            if family == "gemma3" and name.endswith("norm.weight"):
                values = values + 1
            target = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if target is None:
                raise SystemExit(f"GGUF has no name for the tensor {name}")
            stored = KINDS[kind if values.ndim == 2 else "f32"][0]
            writer.add_tensor(target, gguf.quants.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def find(source: Path) -> Path:
    if source.is_dir():
        return source
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.jinja", "*.safetensors"]
    return Path(snapshot_download(str(source), allow_patterns=patterns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--kind", choices=KINDS, default="q8_0")
    arguments = parser.parse_args()
    convert(find(arguments.folder), arguments.out, arguments.kind)
