"""Cases: a model's own files, and what its makers' library makes of them.

A folder of cases has `cases.jsonl`, `arrays.npz` and the inputs that the cases share.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PICTURES = {"wide": (151, 70), "tall": (61, 83), "small": (23, 19)}

Array = NDArray[Any]


@dataclass
class Case:
    # "processor", "timm", "detector" or "encoder".
    kind: str
    # The class, family or pooling that it is of, and which of that one's cases it is.
    subject: str
    variant: str
    # JSON files that lie beside the model, and the entries of its ONNX metadata.
    files: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    # The model's input, where it fixes that, and its keys in the spec, as TOML.
    shape: list[int] | None = None
    keys: str = ""
    # Each picture's tensor's shape. There is none where runner has to refuse the case.
    shapes: dict[str, list[int]] = field(default_factory=dict)
    # By how much one level of 255 moves an element.
    level: float = 0.0
    # Whether runner may refuse it, although other cases of its subject agree.
    may_be_refused: bool = False
    # Samples of tensors, a detector's outputs and boxes, or an encoder's vectors.
    arrays: dict[str, Array] = field(default_factory=dict)


def sample(tensor: Array, count: int) -> Array:
    """So many of a tensor's elements. A smaller sample is the start of a larger one."""
    flat = tensor.reshape(-1)
    # Multiples of the golden ratio spread evenly, and meet no row's length.
    picked: Array = flat[(np.arange(count) * 0.6180339887498949 % 1 * len(flat)).astype(int)]
    return picked


def save(cases: list[Case], folder: Path) -> None:
    lines = []
    values: list[Array] = []
    for case in cases:
        entry = {key: own for key, own in asdict(case).items() if key != "arrays" and own}
        entry["arrays"] = {name: list(array.shape) for name, array in case.arrays.items()}
        lines.append(json.dumps(entry, separators=(",", ":")) + "\n")
        values += [array.astype(np.float32).reshape(-1) for array in case.arrays.values()]
    (folder / "cases.jsonl").write_text("".join(lines))
    np.savez_compressed(folder / "arrays.npz", values=np.concatenate(values))


def load(folder: Path) -> list[Case]:
    values = np.load(folder / "arrays.npz")["values"]
    cases = []
    for line in (folder / "cases.jsonl").read_text().splitlines():
        entry = json.loads(line)
        for name, shape in entry["arrays"].items():
            array, values = np.split(values, [int(np.prod(shape))])
            entry["arrays"][name] = array.reshape(shape)
        cases.append(Case(**entry))
    return cases
