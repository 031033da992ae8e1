"""Exports the four S3 speech tokenizers from the `s3tokenizer` package, with seeded weights.

    python3 scripts/make_s3.py tiny specs/assets/s3      # needs torch, s3tokenizer, onnxruntime
    python3 scripts/make_s3.py full target/benchmarks/s3 [--safetensors] [--variant v2_25hz]

Nodes and initialisers are named as in the published files. Each file is then read back by the
package's own loader, strictly, and run in ONNX Runtime against the package.
"""

from __future__ import annotations

import argparse
import io
import re
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import onnxruntime
import s3tokenizer
import torch
from s3tokenizer import model as v1
from s3tokenizer import model_v2 as v2
from s3tokenizer import model_v3 as v3

HEAD = 64
# To keep the files small, no model has both several heads and several blocks.
TINY = {
    "v1": {"n_audio_state": 64, "n_audio_layer": 1, "n_codebook_size": 384},
    "v1_25hz": {
        "n_audio_state": 64,
        "n_audio_layer": 2,
        "n_codebook_size": 256,
        "n_audio_ctx": 750,
    },
    "v2_25hz": {"n_audio_state": 128, "n_audio_layer": 1},
    "v3_25hz": {"n_audio_state": 64, "n_audio_layer": 3},
}
ROTARY = ("v2_25hz", "v3_25hz")
CONVOLUTIONS = {
    "v1": [f"onnx::Conv_{number}" for number in range(1519, 1523)],
    "v1_25hz": [f"encoders.conv{n}.{part}" for n in (1, 2) for part in ("weight", "bias")],
    "v2_25hz": [f"onnx::Conv_{number}" for number in range(2216, 2220)],
    "v3_25hz": [f"conv{n}.{part}" for n in (1, 2) for part in ("weight", "bias")],
}
CODEBOOK = "/quantizer/rq/model/layers.0/_codebook"


def build(variant: str, sizes: dict[str, int]) -> Any:
    configure, kind = {
        "v2_25hz": (v2.ModelConfig, v2.S3TokenizerV2),
        "v3_25hz": (v3.ModelConfigV3, v3.S3TokenizerV3),
    }.get(variant, (v1.ModelConfig, v1.S3Tokenizer))
    config = configure(**sizes)
    config.n_audio_head = config.n_audio_state // HEAD
    return kind(f"speech_tokenizer_{variant}", config).eval()


def seed(model: Any, number: int) -> None:
    """Weights under which every layer bears on the tokens, and steady sound gives many of them."""
    generator = torch.Generator().manual_seed(number)
    depth = len(model.encoder.blocks) ** -0.5
    gains = {
        "conv1": 6.0,
        "conv2": 1.5,
        "query": 1.5,
        "key": 1.5,
        "out": 0.6 * depth,
        "fsmn_block": 0.7,
        "value": 1.0 if isinstance(model, v1.S3Tokenizer) else 0.7,
        "2": depth,
        "project_down": 0.7 * depth**0.5,
    }
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        layer, part = name.split(".")[-2:]
        if part == "positional_embedding":
            # Not the plain sinusoids, which a loader could compute without reading them.
            values = 0.3 * tensor + 0.1 * noise
        elif part == "bias":
            values = 0.1 * noise
        elif layer.endswith("_ln"):
            values = 1 + 0.2 * noise
        else:
            values = gains.get(layer, 1.0) * noise / noise[0].numel() ** 0.5
        if name == "encoder.conv1.weight":
            # Mostly a difference in time: the steady part of a spectrum would drown the rest.
            values -= 0.97 * values.mean(dim=2, keepdim=True)
        elif part == "weight" and layer in ("conv2", "2"):
            # Likewise the mean of the GELU before these.
            values -= values.mean(dim=1, keepdim=True)
        elif part == "embed":
            # Rows of nearly one length, so that many are used, yet nearest is not most parallel.
            values /= values.norm(dim=1, keepdim=True)
            values *= 1 + 0.2 * noise[:, :1] / noise.shape[1] ** 0.5
        tensor.copy_(values)


class Graph(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """One window through the package's encoder and quantiser."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoders, self.quantizer = model.encoder, model.quantizer

    def forward(self, mel: Any, length: Any) -> Any:
        rotary = hasattr(self.encoders, "freqs_cis")
        if rotary:
            # ONNX has no complex numbers, and the whole table would add 1 MB to the file.
            steps = torch.tensor([10000 ** (-2 * pair / HEAD) for pair in range(HEAD // 2)] * 2)
            angles = torch.arange(mel.shape[2]).float().unsqueeze(1) * steps
            self.encoders.freqs_cis = torch.stack([angles.cos(), angles.sin()], dim=2)
        tokens = self.quantizer.encode(self.encoders(mel, length)[0])
        return tokens if rotary else tokens.unsqueeze(0)


def traceable_mask(lengths: Any, longest: Any = None) -> Any:
    """The package's mask takes its length as a Python number, which a trace would freeze."""
    return torch.arange(lengths.max() if longest is None else longest) < lengths.unsqueeze(1)


def trace(model: Any, variant: str) -> Any:
    """The model as ONNX. Afterwards only its weights are of use."""
    file, rotary = io.BytesIO(), variant in ROTARY
    with (
        mock.patch.object(v1, "make_non_pad_mask", traceable_mask),
        mock.patch.object(v2, "make_non_pad_mask", traceable_mask),
        mock.patch.object(v3, "make_non_pad_mask", traceable_mask),
        mock.patch.object(torch, "view_as_real", lambda pairs: pairs),
        # Left three-dimensional, the projection is a MatMul and an Add, as published, not a Gemm.
        mock.patch.object(v2.FSQCodebook, "preprocess", lambda _, frames: frames),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.onnx.export(
            Graph(model),
            (torch.zeros(1, 128, 50), torch.tensor([50], dtype=torch.int32)),
            file,
            input_names=["feats", "feats_length"],
            output_names=["indices"],
            dynamic_axes={"feats": {2: "T"}, "indices": {1 if rotary else 2: "tokens"}},
            # LayerNormalization is one node from opset 17 on, and arithmetic before it.
            opset_version=17 if variant == "v2_25hz" else 14,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def rename(graph: Any, variant: str) -> None:
    """Gives the published names to what the package finds by name, and generated ones to the rest."""
    stored = {tensor.name for tensor in graph.initializer}
    names: dict[str, str] = {}
    for index, node in enumerate(graph.node):
        if node.name.startswith(("/encoders/blocks.", "/encoders/conv")):
            node.name = node.name.removeprefix("/encoders")
        weights = [name for name in node.input if name in stored]
        if node.name in ("/conv1/Conv", "/conv2/Conv"):
            first = 0 if node.name == "/conv1/Conv" else 2
            wanted = CONVOLUTIONS[variant][first : first + 2]
        elif weights == ["encoders.positional_embedding"]:
            wanted = weights
        elif variant == "v3_25hz" and node.name.endswith("/fsmn_block/Conv"):
            wanted = [weights[0].removeprefix("encoders.")]
        elif not weights or node.name.startswith("/blocks."):
            wanted = [f"onnx::{node.op_type}_{3000 + 2 * index + n}" for n in range(len(weights))]
        elif variant in ROTARY:
            node.name = f"/quantizer/project_in/{node.op_type}"
            wanted = ["onnx::MatMul_2536", "quantizer.project_in.bias"]
            wanted = [wanted[node.op_type == "Add"]]
        else:
            node.name = f"{CODEBOOK}/{'Pow_1' if node.op_type == 'Pow' else node.op_type}"
            wanted = ["onnx::Pow_1600"]
        names.update(zip(weights, wanted, strict=True))
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]


def store_biases_as_constants(graph: Any) -> None:
    """v3's converter looks for biases in Constant nodes too, so the odd blocks keep theirs so."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        if re.fullmatch(r"/blocks\.\d*[13579]/.*/Add(_1)?", node.name):
            for name in sorted(stored.keys() & node.input):
                constant = onnx.helper.make_node("Constant", [], [name], value=stored[name])
                graph.node.insert(0, constant)
                graph.initializer.remove(stored[name])


def prove(path: Path, model: Any, blank: Any) -> None:
    read = s3tokenizer.onnx2torch_v3 if "v3" in model.name else s3tokenizer.onnx2torch
    blank.load_state_dict(read(str(path)), strict=True)
    for name, tensor in model.state_dict().items():
        assert torch.equal(blank.state_dict()[name], tensor), name
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for frames in (1, 203):  # not the length that was traced
        mel = 0.3 * torch.randn(1, 128, frames, generator=torch.Generator().manual_seed(0))
        length = torch.tensor([frames], dtype=torch.int32)
        (tokens,) = session.run(None, {"feats": mel.numpy(), "feats_length": length.numpy()})
        assert tokens.ravel().tolist() == blank.quantize(mel, length)[0][0].tolist(), frames


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports S3 tokenizers with seeded weights.")
    parser.add_argument("size", choices=["tiny", "full"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--variant", choices=TINY, action="append", help="default: all four")
    parser.add_argument("--safetensors", action="store_true", help="also write the state_dict")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for variant in arguments.variant or TINY:
        sizes = TINY[variant] if arguments.size == "tiny" else {}
        model, path = build(variant, sizes), arguments.folder / f"speech_tokenizer_{variant}.onnx"
        seed(model, list(TINY).index(variant))
        exported = trace(model, variant)
        rename(exported.graph, variant)
        if variant == "v3_25hz":
            store_biases_as_constants(exported.graph)
        onnx.save(exported, path)
        del exported
        prove(path, model, build(variant, sizes))
        if arguments.safetensors:
            from safetensors.torch import save_file

            save_file(model.state_dict(), path.with_suffix(".safetensors"))
        print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
