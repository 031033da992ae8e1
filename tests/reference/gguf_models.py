"""Writes small GGUF models with the `gguf` package, which also says what their weights are."""

import gguf
import numpy as np

WIDTH, VOCABULARY = 256, 300
MATRICES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]

# Where each kind's block has its 16-bit floats.
HALF_FLOATS = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
HALF_FLOATS.update(Q2_K=[80, 82], Q3_K=[108])


def random_blocks(rng, rows, kind):
    """Blocks in which every bit is random, but for scales that keep the weights small."""
    size, length = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (rows * WIDTH // size, length), "uint8")
    offsets = HALF_FLOATS.get(kind.name, [0])

    def weights(*factors):
        for offset, factor in zip(offsets, factors, strict=False):
            blocks[:, offset : offset + 2] = np.float16([factor]).view("uint8")
        return gguf.quants.dequantize(blocks, kind)

    scaled = weights(1, 0)
    scale = 0.05 / scaled.std()
    # The second float, where there is one, centres the weights.
    weights(scale, -scale * scaled.mean() / weights(0, 1).mean() if len(offsets) > 1 else 0)
    return blocks.reshape(rows, -1)


def write(path, kind, dequantised=False, tokenizer=None, **options):
    """A Llama of one layer. `kind` may also be a function from a matrix's name to its kind."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    if tokenizer:
        tokenizer(writer)
    rng = np.random.default_rng(0)
    for name in ["token_embd", "output", *(f"blk.0.{matrix}" for matrix in MATRICES)]:
        own = gguf.GGMLQuantizationType[kind(name) if callable(kind) else kind]
        blocks = random_blocks(rng, WIDTH if name.startswith("blk") else VOCABULARY, own)
        if dequantised:
            writer.add_tensor(f"{name}.weight", gguf.quants.dequantize(blocks, own))
        else:
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=own)
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, "float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def sentencepiece_metadata(model, adds_a_space):
    """What llama.cpp's converter writes of a SentencePiece model."""

    def kind(id):
        kinds = {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
        return next((number for number, test in kinds.items() if test(id)), 1)

    def add(writer):
        ids = range(model.get_piece_size())
        writer.add_tokenizer_model("llama")
        writer.add_token_list([model.id_to_piece(id) for id in ids])
        writer.add_token_scores([model.get_score(id) for id in ids])
        writer.add_token_types([kind(id) for id in ids])
        writer.add_bos_token_id(model.bos_id())
        writer.add_add_space_prefix(adds_a_space)

    return add


def byte_level_metadata(pre="gpt-2", texts=None, keys=None):
    """A token for each byte, one for "12", and fillers. `texts` renames some, by their ids."""
    alphabet = gguf.vocab.bytes_to_unicode()
    tokens = [alphabet[byte] for byte in range(256)] + ["12"]
    tokens += [f"t{id}" for id in range(len(tokens), VOCABULARY)]
    for id, text in (texts or {}).items():
        tokens[id] = text

    def add(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(tokens)
        writer.add_token_merges(["1 2"])
        writer.add_bos_token_id(257)
        writer.add_eos_token_id(258)
        for key, value in (keys or {}).items():
            kind = gguf.GGUFValueType.get_type(value)
            is_id = key.endswith("_token_id")
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_id else kind)

    return add
