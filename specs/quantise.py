"""Builds one 8-bit MiniLM for `choose.toml`: `quantise.py SCALES LAYERS OUT`.

SCALES is `tensor` or `channel`, for which each scale stands. LAYERS says whose matrix products
are quantised. The others stay in float.
"""

import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantType, quantize_dynamic

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
COMMIT = "751bff37182d3f1213fa05d7196b954e230abad9"


def is_quantised(node: str, layers: str) -> bool:
    is_attention = "/attention/" in node
    return {"all": True, "attention": is_attention, "feed-forward": not is_attention}[layers]


def main(scales: str, layers: str, out: str) -> None:
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx", revision=COMMIT))
    products = [node.name for node in model.graph.node if node.op_type == "MatMul"]
    Path(out).parent.mkdir(exist_ok=True)
    quantize_dynamic(
        model,
        out,
        per_channel={"tensor": False, "channel": True}[scales],
        weight_type=QuantType.QInt8,
        nodes_to_quantize=[node for node in products if is_quantised(node, layers)],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
