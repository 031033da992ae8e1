"""Writes the data of specs/table.toml and specs/retrieval.toml, and the table's two models.

pip install onnx onnxruntime scikit-learn skl2onnx
"""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
from make_pairs import PARTS, sentence
from onnxruntime.quantization import quantize_dynamic
from skl2onnx import to_onnx
from sklearn.neural_network import MLPRegressor

ASSETS = Path(__file__).resolve().parent.parent / "specs/assets"
ROWS = 1000
WHEN = [
    ("At dawn", "early in the morning"),
    ("At night", "after dark"),
    ("In winter", "in January"),
]


def write_table(folder: Path) -> None:
    """Invented flats, with each feature scaled from 0 to 1."""
    rng = np.random.default_rng(0)
    x = rng.random((5 * ROWS, 3)).round(2).astype("float32")
    price = 1 + 4 * x[:, 0] * (1 - x[:, 1] / 2) - x[:, 2] + rng.normal(0, 0.2, len(x))
    model = MLPRegressor(hidden_layer_sizes=(64, 64), random_state=0).fit(x[ROWS:], price[ROWS:])
    (folder / "float.onnx").write_bytes(to_onnx(model, x[:1]).SerializeToString())
    # With the full range, products saturate on an x86 CPU that lacks VNNI.
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", reduce_range=True)
    places = np.where(x[:, 1] < 0.3, "centre", "outskirts")
    with (folder / "rows.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["size", "distance", "age", "place", "price"])
        writer.writerows(zip(*x[:ROWS].T, places, price.round(2), strict=False))


def write_retrieval(folder: Path) -> None:
    """A query says what one document says, in none of its words."""
    queries, documents, qrels = [], [], ["query-id\tcorpus-id\tscore"]
    for number, (when, *parts) in enumerate(itertools.product(WHEN, *PARTS)):
        documents.append({"_id": f"d{number}", "title": f"{when[0]}:", "text": sentence(parts, 0)})
        queries.append({"_id": f"q{number}", "text": sentence([*parts, when], 1)})
        qrels.append(f"q{number}\td{number}\t1")
    (folder / "qrels.tsv").write_text("\n".join(qrels) + "\n")
    for name, rows in ("queries", queries), ("corpus", documents):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    for name, write in ("table", write_table), ("retrieval", write_retrieval):
        (ASSETS / name).mkdir(exist_ok=True)
        write(ASSETS / name)


if __name__ == "__main__":
    main()
