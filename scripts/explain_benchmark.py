"""The benchmarks of `benchmark.py` for `runner explain`: is it right, and what does it cost?

Each runs this file again, in a Python that has the packages which it needs.
"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from harness import OUT, ROOT, RUNNER, Report, light_peers, packages

ASSETS = ROOT / "specs/assets"
WORK = OUT / "explain"
PICTURES = f"image = '{ASSETS}/pictures'"

EXPORT = """
import timm, torch
model = timm.create_model('{name}.a1_in1k', pretrained=True).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), '{out}', input_names=['image'], dynamo=False)
"""


def explain(reference: Path, candidate: Path, keys: str, tolerance: str = "atol = 0") -> Report:
    """The explanation, with the seconds and the MiB of the largest process that it took."""
    spec = WORK / "pair.toml"
    models = [
        f"[models.{name}]\nbackend = '{path.suffix[1:]}'\npath = '{path}'\n"
        for name, path in zip("ab", (reference, candidate), strict=True)
    ]
    parity = f"[[parity]]\nreference = 'a'\ncandidate = 'b'\ntolerance = {{ {tolerance} }}"
    spec.write_text(f"task = 'infer'\n{''.join(models)}[inputs.x]\n{keys}\n{parity}")
    # A process's peak of memory starts at its parent's, so a small parent measures it.
    code = "import os, sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[2][2])"
    command = [sys.executable, "-S", "-c", code, str(RUNNER), "explain", str(spec), f"--out={WORK}"]
    (WORK / "pair.explain.json").unlink(missing_ok=True)
    start = time.perf_counter()
    printed = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    cost = {"seconds": time.perf_counter() - start, "mib": int(printed.split()[-1]) / 1024}
    return {**json.loads((WORK / "pair.explain.json").read_text()), **cost}


def print_coverage(name: str, found: Report) -> None:
    for profile in found["profiles"]:
        share = sum(one["ms"] for one in profile["operators"]) / profile["call_ms"]
        print(f"{name} {profile['cell']}: operators are {share:.1%} of {profile['call_ms']:.3g} ms")


def planted() -> None:
    import faults

    sound = explain(ASSETS / "shapes.onnx", ASSETS / "shapes.tflite", PICTURES, "atol = 0.02")
    print("the sound pair's blame:", sound["pairs"][0]["blame"])
    print_coverage("the classifier", sound)
    faulty = WORK / "faulty.onnx"
    results = []
    for node in [f"conv{index}" for index in range(17)] + ["head"]:
        for fault in faults.FAULTS:
            if not faults.plant(ASSETS / "shapes.onnx", faulty, node, fault):
                continue
            pair = explain(faulty, ASSETS / "shapes.tflite", PICTURES, "atol = 0.02")["pairs"][0]
            blamed = (pair["blame"] or {}).get("nodes", [])
            results.append("unseen" if pair["parity"] == "pass" else str(node in blamed))
            if node not in blamed:
                print(f"{node}, {fault}: parity {pair['parity']}: {pair['summary']}", flush=True)
    right, unseen = results.count("True"), results.count("unseen")
    print(f"of {len(results)} faults, {unseen} passed parity, and {right} were blamed rightly")


def resnet(name: str) -> tuple[Path, dict[str, Any], list[dict[str, Any]]]:
    """The model's file, a picture to run on, and others to calibrate on."""
    import numpy as np
    from PIL import Image

    out = WORK / f"{name}.onnx"
    if not out.exists():
        env = {**os.environ, **packages("python-timm", "timm", "onnx")}
        subprocess.run(
            [sys.executable, "-c", EXPORT.format(name=name, out=out)], env=env, check=True
        )
    batches = []
    for path in sorted((ASSETS / "labelled").glob("*/*"))[::15]:
        pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224)), np.float32) / 255
        batches.append({"image": ((pixels - 0.45) / 0.225).transpose(2, 0, 1)[None].copy()})
    return out, batches[0], batches


def check_quantised(
    name: str, source: Path, twin: Path, feeds: dict[str, Any], quantise: Any
) -> None:
    import faults
    import numpy as np
    import onnx

    for key, values in feeds.items():
        np.save(WORK / f"{key}.npy", values)
    found = explain(source, twin, "\n".join(f"npy.{key} = '{key}.npy'" for key in feeds))
    print_coverage(name, found)
    pair = found["pairs"][0]
    layers = [layer for layer in pair["layers"] if not layer["is_input"]]
    worst = sorted(layers, key=lambda layer: -(layer["harm"] or 0))[:32]
    for key, chosen, expected in [
        ("error", layers, faults.errors(source, twin, feeds, layers)),
        ("local_error", worst, faults.local_errors(source, twin, feeds, layers, worst)),
    ]:
        off = max(abs(layer[key] - one) for layer, one in zip(chosen, expected, strict=True))
        print(f"{name}: {key} of {len(chosen)} layers, up to {max(expected):.3f}: off by {off:.2g}")

    model = onnx.load(source)
    output = model.graph.output[0].name
    reference = faults.run(model, feeds, [output])[output]

    def error_without(nodes: list[str]) -> float:
        quantise(WORK / "spared.onnx", nodes)
        spared = faults.run(onnx.load(WORK / "spared.onnx"), feeds, [output])[output]
        return float(np.linalg.norm(reference - spared) / np.linalg.norm(reference))

    products = [
        one
        for one in layers
        if one["is_quantised"] and {"Conv", "MatMul", "Gemm"} & set(one["operators"])
    ]
    draws = [random.Random(seed).sample(products, 3) for seed in range(5)]
    at_random = [error_without([node for one in draw for node in one["nodes"]]) for draw in draws]
    print(
        f"{name}: the output's error is {error_without([]):.4f}; with the three worst in float "
        f"{error_without(pair['leave_in_float']):.4f}; at random {np.round(at_random, 4)}"
    )


def quantised() -> None:
    import faults
    import huggingface_hub
    import numpy as np
    import tokenizers
    from onnxruntime.quantization import quantize_dynamic

    names = ["onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json"]
    source, twin, vocabulary = (
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names
    )
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    sentences = ["A small boat crossed the harbour before the storm."]
    ids = np.array([tokenizer.compile().encode_batch(sentences, padding=None)[0].ids])
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    def dynamically(target: Path, nodes: list[str]) -> None:
        quantize_dynamic(
            source, target, per_channel=True, reduce_range=True, nodes_to_exclude=nodes
        )

    check_quantised("MiniLM", Path(source), Path(twin), feeds, dynamically)

    model, picture, batches = resnet("resnet18")

    def statically(target: Path, nodes: list[str]) -> None:
        faults.quantise(model, target, batches, nodes)

    statically(WORK / "resnet18-int8.onnx", [])
    check_quantised("ResNet-18", model, WORK / "resnet18-int8.onnx", picture, statically)


def chain(nodes: int, prefix: str, nudge: float) -> Path:
    """A seeded chain of matrix products and tanh. Two with other prefixes share no name."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    seeded = np.random.default_rng(0)
    steps, weights = [], []
    for index in range(nodes // 2):
        rotation = np.linalg.qr(seeded.normal(size=(32, 32)))[0] * (1.1 + nudge * (index == 7))
        weights.append(numpy_helper.from_array(rotation.astype(np.float32), f"w{index}"))
        steps.append(
            helper.make_node("MatMul", [f"{prefix}{index}", f"w{index}"], [f"{prefix}m{index}"])
        )
        steps.append(helper.make_node("Tanh", [f"{prefix}m{index}"], [f"{prefix}{index + 1}"]))
    ends = [helper.make_tensor_value_info(f"{prefix}{at}", 1, [64, 32]) for at in (0, nodes // 2)]
    graph = helper.make_graph(steps, "chain", ends[:1], ends[1:], weights)
    path = WORK / f"{prefix}.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path
    )
    return path


def cost() -> None:
    import faults

    model, _, batches = resnet("resnet50")
    faults.quantise(model, WORK / "resnet50-int8.onnx", batches)
    found = explain(model, WORK / "resnet50-int8.onnx", PICTURES)
    layers = len(found["pairs"][0]["layers"])
    print(f"ResNet-50, {layers} layers: {found['seconds']:.1f} s, {found['mib']:.0f} MiB")
    print_coverage("ResNet-50", found)
    for nodes in (400, 4000):
        found = explain(chain(nodes, "a", 0), chain(nodes, "b", 0.5), "random = true")
        print(f"a chain of {nodes}: {found['seconds']:.1f} s; {found['pairs'][0]['summary']}")


def again(part: str) -> None:
    folders = [light_peers(), packages("python-hub", "sympy")]
    path = os.pathsep.join([str(ROOT / "tests/reference"), *(one["PYTHONPATH"] for one in folders)])
    subprocess.run(
        [sys.executable, __file__, part], env={**os.environ, "PYTHONPATH": path}, check=True
    )


def explain_planted() -> None:
    again("planted")


def explain_quantised() -> None:
    again("quantised")


def explain_cost() -> None:
    again("cost")


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    {"planted": planted, "quantised": quantised, "cost": cost}[sys.argv[1]]()
