"""Ask the makers' libraries how each kind of model is fed and read, and write that down as cases.

pip install torch torchvision transformers timm sentence-transformers ultralytics onnx onnxslim
python scripts/conventions/make.py FOLDER && python scripts/conventions/check.py FOLDER

This also writes the compact copy in tests/fixtures/conventions, which the tests run.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cases
import detectors
import encoders
import numpy as np
import pictures
from PIL import Image

FIXTURE = Path(__file__).resolve().parents[2] / "tests/fixtures/conventions"
SAMPLED = 48


def draw_pictures(folder: Path) -> dict[str, Image.Image]:
    """Small blocks of colour have the sharp edges on which a shift of half a pixel shows."""
    rng = np.random.default_rng(0)
    drawn = {}
    (folder / "pictures").mkdir()
    for name, size in cases.PICTURES.items():
        blocks = Image.fromarray(rng.integers(0, 256, (13, 17, 3), np.uint8))
        drawn[name] = blocks.resize(size, Image.Resampling.NEAREST)
        drawn[name].save(folder / f"pictures/{name}.png")
    return drawn


def compact(all_cases: list[cases.Case]) -> list[cases.Case]:
    """Keeps a few elements of each tensor, and leaves out the cases that change one key."""
    kept = []
    for case in all_cases:
        if case.variant.startswith("with "):
            continue
        arrays = dict(case.arrays)
        for name in arrays.keys() & {*cases.PICTURES, *(f"{own} mask" for own in cases.PICTURES)}:
            arrays[name] = arrays[name][:SAMPLED]
        kept.append(replace(case, arrays=arrays))
    return kept


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True)
    drawn = draw_pictures(folder)
    made = [
        *pictures.of_transformers(drawn),
        *pictures.of_timm(drawn),
        *detectors.of_transformers(drawn["wide"]),
        *detectors.of_ultralytics(drawn),
        *encoders.of_sentence_transformers(folder),
    ]
    cases.save(made, folder)
    shutil.rmtree(FIXTURE, ignore_errors=True)
    shutil.copytree(folder, FIXTURE)
    cases.save(compact(made), FIXTURE)


if __name__ == "__main__":
    main()
