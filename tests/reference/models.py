"""Small ONNX models for the tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def save(path, text, weights=None, **options):
    """Saves a graph written in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    for name, value in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    onnx.save(model, path, **options)


def linear(path, change=0.0, **options):
    """y = x @ w, with `change` added to the weight that feeds y[:, 2] from x[:, 1]."""
    weights = np.arange(1, 13, dtype="f4").reshape(3, 4)
    weights[1, 2] += change
    text = "g (float[batch, 3] x) => (float[batch, 4] y) { y = MatMul(x, w) }"
    save(path, text, {"w": weights}, **options)


def constant(path, **outputs):
    """Takes a picture, and gives these arrays."""
    shapes = ", ".join(f"float{list(value.shape)} {name}" for name, value in outputs.items())
    nodes = " ".join(f"{name} = Identity({name}_value)" for name in outputs)
    weights = {f"{name}_value": value.astype("f4") for name, value in outputs.items()}
    save(path, f"g (float[1, 3, 64, 64] x) => ({shapes}) {{ {nodes} }}", weights)


def with_a_map_output(path):
    graph = helper.make_graph(
        [
            helper.make_node("Neg", ["x"], ["y"]),
            helper.make_node(
                "ZipMap", ["x"], ["z"], domain="ai.onnx.ml", classlabels_int64s=[0, 1]
            ),
        ],
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 2])],
        [helper.make_empty_tensor_value_info(name) for name in "zy"],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
