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


def classifier(path, classes, *, columns=None, has_map=True, change=0.0):
    """As skl2onnx writes a logistic regression on 4 features. Class i is best where x[i] is.

    `columns` lists the same classes in another order, each still with its own weights.
    """
    columns = columns or range(len(classes))
    listed = [classes[column] for column in columns]
    weights = np.eye(len(classes), 4)[list(columns)] * (1 + change)
    are_strings = isinstance(classes[0], str)
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["best", "scores"],
            domain="ai.onnx.ml",
            coefficients=weights.ravel().tolist(),
            intercepts=[0.0] * len(classes),
            post_transform="SOFTMAX",
            **{"classlabels_strings" if are_strings else "classlabels_ints": listed},
        ),
        helper.make_node("Identity", ["best"], ["label"]),
        helper.make_node("Identity", ["scores"], ["probability"]),
    ]
    if has_map:
        keys = {"classlabels_strings" if are_strings else "classlabels_int64s": listed}
        nodes[2] = helper.make_node(
            "ZipMap", ["scores"], ["probability"], domain="ai.onnx.ml", **keys
        )
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, 4])],
        [helper.make_empty_tensor_value_info(name) for name in ("label", "probability")],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def chain(path, *, shift=0, scaled=None, damping=1.0, **options):
    """Eight rotations, whose results are t0 to t7. `shift` Identities in front move those names.

    `scaled` is a rotation's place and a factor for it. The output is x + `damping` * the last.
    """
    seeded = np.random.default_rng(0)
    weights = {f"w{at}": np.linalg.qr(seeded.normal(size=(16, 16)))[0] for at in range(8)}
    if scaled:
        weights[f"w{scaled[0]}"] *= scaled[1]
    steps = ["Identity({})"] * shift + [f"MatMul({{}}, {name})" for name in weights]
    sources = ["x"] + [f"t{at}" for at in range(len(steps))]
    nodes = " ".join(f"t{at} = {step.format(sources[at])}" for at, step in enumerate(steps))
    weights["damping"] = np.array(damping)
    end = f"damped = Mul({sources[-1]}, damping) y = Add(x, damped)"
    text = f"g (float[4, 16] x) => (float[4, 16] y) {{ {nodes} {end} }}"
    save(path, text, {name: value.astype("f4") for name, value in weights.items()}, **options)
