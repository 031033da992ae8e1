"""Hold runner against the cases that make.py wrote. Each must agree or be refused; none may differ.

python scripts/conventions/check.py [FOLDER [RUNNER]]

This needs only NumPy and onnx. By default it checks the compact cases of tests/fixtures.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cases import Case, load, sample

ROOT = Path(__file__).resolve().parents[2]

# Resizing goes in two passes, and two libraries may round a pixel each way in both.
MOST_LEVELS = 2.01
MEAN_LEVELS = 0.4


def write_graph(case: Case, path: Path) -> None:
    """A model that takes a picture and a mask, and gives a detector's recorded outputs."""
    shape = ", ".join(map(str, case.shape)) if case.shape else "1, 3, height, width"
    inputs = f"float[{shape}] pixel_values, int64[1, rows, columns] pixel_mask"
    outputs = case.arrays.keys() & {"logits", "pred_boxes", "output0"}
    nodes = [f"{name} = Identity(recorded_{name})" for name in outputs] or ["y = Shape(pixel_mask)"]
    declared = [f"float{list(case.arrays[name].shape)} {name}" for name in outputs]
    graph = f"g ({inputs}) => ({', '.join(declared) or 'int64[3] y'}) {{ {' '.join(nodes)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    for name in outputs:
        recorded = onnx.numpy_helper.from_array(case.arrays[name], f"recorded_{name}")
        model.graph.initializer.append(recorded)
    onnx.helper.set_model_props(model, case.metadata)
    onnx.save(model, path)


def write_project(case: Case, source: Path, project: Path) -> None:
    for name, content in case.files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(json.dumps(content))
    if case.kind == "encoder":
        shutil.copy(source / "encoder.onnx", project / "model.onnx")
        shutil.copy(source / "tokenizer.json", project)
        heading, *rows = (source / "pairs.csv").read_text().splitlines()
        truths = case.arrays.get("similarities", range(len(rows)))
        scored = [f"{row},{truth}" for row, truth in zip(rows, truths, strict=True)]
        (project / "pairs.csv").write_text("\n".join([f"{heading},score", *scored]))
        keys = "text = 'pairs.csv'\ncolumn = ['first', 'second']\ntruth = 'score'\ntokenizer = '.'"
    else:
        write_graph(case, project / "model.onnx")
        keys = f"image = {json.dumps(str(source / 'pictures'))}"
    (project / "spec.toml").write_text(
        "task = 'infer'\nmatrix.threads = [1]\n"
        f"[models.m]\nbackend = 'onnx'\npath = 'model.onnx'\n{case.keys}\n[inputs.x]\n{keys}\n"
    )


def tensor_fault(case: Case, saved: Path) -> str | None:
    for name, shape in case.shapes.items():
        tensor = np.load(saved / f"{name}.png/inputs/pixel_values.npy")
        if list(tensor.shape) != shape:
            return f"{name} has the shape {list(tensor.shape)}, not {shape}"
        expected = case.arrays[name]
        levels = np.abs(sample(tensor, len(expected)) - expected) / case.level
        if not (levels.max() <= MOST_LEVELS and levels.mean() <= MEAN_LEVELS):
            return f"{name} is up to {levels.max():.2f} levels off, {levels.mean():.2f} on average"
        mask = np.load(saved / f"{name}.png/inputs/pixel_mask.npy")
        expected = case.arrays.get(f"{name} mask", np.zeros(0))
        if not np.array_equal(sample(mask, len(expected)), expected):
            return f"{name} has another mask"
    return None


def box_fault(case: Case, output: dict[str, Any]) -> str | None:
    (item,) = (item for item in output["items"] if item["name"] == "wide.png")
    found = np.array([[*own["box"], own["score"], own["index"]] for own in item["detections"]])
    expected = case.arrays["boxes"]
    if len(expected) < 5 or found.shape != expected.shape:
        return f"it finds {len(found)} boxes, and the library {len(expected)}"
    distances = np.abs(found[:, None] - expected[None]).max(-1)
    worst = max(distances.min(0).max(), distances.min(1).max())
    if any(own["label"] is None for own in item["detections"]):
        return "its boxes have no labels"
    return None if worst < 1e-3 else f"a box is {worst:.3g} off"


def vector_fault(case: Case, cell: dict[str, Any], saved: Path) -> str | None:
    expected = case.arrays["vectors"].reshape(-1, case.arrays["vectors"].shape[-1])
    for row, vector in enumerate(expected):
        (path,) = saved.glob(f"*row {row // 2 + 1}{'ab'[row % 2]}%29/outputs/*.npy")
        own = np.load(path)[0, : len(vector)]
        # runner saves a vector as it was pooled, and normalises it only to compare a pair.
        own = own / np.linalg.norm(own) if "normalised" in case.subject else own
        if own.shape != vector.shape or np.abs(own - vector).max() > 1e-4:
            return f"the text {row} has another vector"
    spearman = cell["quality"]["spearman"]["value"]
    return None if spearman > 1 - 1e-9 else f"its similarities are in another order: {spearman}"


def outcome(case: Case, source: Path, runner: str) -> tuple[str, str]:
    """Whether the case "agrees", is "refused" or "differs", and how."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        write_project(case, source, project)
        command = [runner, "spec.toml", "--verify", "--save-outputs", "saved"]
        ran = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
        if ran.returncode not in (0, 1):
            return "differs", f"it exits with {ran.returncode}: {ran.stderr}"
        (cell,) = json.loads((project / "reports/spec.json").read_text())["cells"]
        if cell["status"] != "ok":
            return "refused", cell["reason"].partition("\n")[0].replace(folder, "")
        saved = project / "saved/spec/m/x/threads=1"
        if not case.shapes and not case.arrays.keys() & {"boxes", "vectors"}:
            return "differs", "it runs, and the library gives nothing of that form"
        fault = tensor_fault(case, saved)
        if "boxes" in case.arrays:
            fault = fault or box_fault(case, cell["output"])
        if "vectors" in case.arrays:
            fault = vector_fault(case, cell, saved)
        return ("differs", fault) if fault else ("agrees", "")


def main() -> None:
    source = Path(sys.argv[1] if sys.argv[1:] else ROOT / "tests/fixtures/conventions").resolve()
    runner = sys.argv[2] if sys.argv[2:] else str(ROOT / "target/release/runner")
    outcomes: dict[tuple[str, str], set[str]] = defaultdict(set)
    totals: Counter[str] = Counter()
    cases = load(source)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda case: outcome(case, source, runner), cases))
    for case, (result, cause) in zip(cases, results, strict=True):
        totals[result] += 1
        if result != "refused" or not case.may_be_refused:
            outcomes[case.kind, case.subject].add(result)
        if result == "differs" or (result == "refused" and case.variant != "default"):
            print(f"{case.subject}, {case.variant}: {result}: {cause}", file=sys.stderr)
    summary: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (kind, subject), seen in outcomes.items():
        worst = next(own for own in ("differs", "refused", "agrees") if own in seen)
        summary[kind][worst].append(subject.removesuffix("ImageProcessor"))
    print(json.dumps(summary))
    print(f"cases: {dict(totals)}", file=sys.stderr)
    sys.exit(1 if totals["differs"] else 0)


if __name__ == "__main__":
    main()
