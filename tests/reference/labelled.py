"""A labelled set of small pictures, linear classifiers for it, and what NumPy says of them."""

import os

import numpy as np
import onnx
from PIL import Image

NAMES = ["ant", "bee", "cat", "dog", "elk", "fox", "gnu", "hen"]

rng = np.random.default_rng(0)
patterns = rng.integers(-12, 13, (len(NAMES), 4, 4, 3))
truths = np.arange(400) % len(NAMES)
pictures = (128 + patterns[truths] + rng.integers(-40, 41, (400, 4, 4, 3))).astype("uint8")
files = [f"{NAMES[truth]}/{index:03}.png" for index, truth in enumerate(truths)]

sound = patterns.reshape(len(NAMES), -1).T + rng.normal(0, 0.01, (48, len(NAMES)))
WEIGHTS = {
    "sound": sound,
    "rough": sound + rng.normal(0, 3, sound.shape),
    "shifted": np.roll(sound, 1, axis=1),
}


def write():
    for file, picture in zip(files, pictures, strict=True):
        os.makedirs(f"pictures/{os.path.dirname(file)}", exist_ok=True)
        Image.fromarray(picture).save(f"pictures/{file}")
    with open("labels.txt", "w") as labels:
        labels.write("\n".join(NAMES))
    for name, weights in WEIGHTS.items():
        write_model(name, weights, "centred = Sub(flat, middle)")
    # It subtracts the mean of the whole batch, as dynamic quantisation takes its scale from it.
    write_model("batchwise", sound, "mean = ReduceMean(flat)\ncentred = Sub(flat, mean)")


def write_model(name, weights, centring):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[batch, 4, 4, 3] pixels) => (float[batch, {len(NAMES)}] logits) {{
            middle = Constant<value_float = 128.0>()
            flat = Flatten(pixels)
            {centring}
            logits = MatMul(centred, weights)
        }}"""
    )
    stored = onnx.numpy_helper.from_array(exact(weights).astype("float32"), "weights")
    model.graph.initializer.append(stored)
    onnx.save(model, f"{name}.onnx")


def exact(weights):
    """Sums of these are exact in float32, in whatever order a runtime makes them."""
    return np.round(weights * 256) / 256


def hits(name, best=1):
    """Whether each picture's class is among the model's best."""
    flat = pictures.reshape(len(pictures), -1).astype(float)
    if name == "batchwise":
        logits = (flat - flat.mean(1, keepdims=True)) @ exact(sound)
    else:
        logits = (flat - 128) @ exact(WEIGHTS[name])
    return (np.argsort(-logits)[:, :best] == truths[:, None]).any(1)
