"""Make tests/fixtures/preprocessing: small configs, and the tensors that their own libraries give.

pip install torch torchvision timm transformers pillow
python scripts/make_preprocessing.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import transformers
from numpy.typing import NDArray
from PIL import Image

OUT = Path(__file__).resolve().parent.parent / "tests/fixtures/preprocessing"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}

# These have the keys of the published ResNet, ViT and DETR configs, at a smaller size.
TIMM = {
    "input_size": [3, 32, 32],
    "interpolation": "bicubic",
    "crop_pct": 0.95,
    "crop_mode": "center",
    "mean": IMAGENET["image_mean"],
    "std": IMAGENET["image_std"],
}
PROCESSORS: dict[str, dict[str, Any]] = {
    "resnet": {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": 32,
        "crop_pct": 0.875,
        "resample": 3,
        **IMAGENET,
    },
    "vit": {
        "image_processor_type": "ViTImageProcessor",
        "size": 32,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.5, 0.5, 0.5],
    },
    "detr": {
        "image_processor_type": "DetrImageProcessor",
        "size": {"shortest_edge": 30, "longest_edge": 50},
        **IMAGENET,
    },
}


def draw_pictures() -> dict[str, Image.Image]:
    """Blocks of colour have the sharp edges on which a shift of half a pixel shows."""
    rng = np.random.default_rng(0)
    pictures = {}
    for name, size in {"wide": (151, 70), "tall": (61, 83), "small": (23, 19)}.items():
        blocks = Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8))
        pictures[name] = blocks.resize(size, Image.Resampling.NEAREST)
        pictures[name].save(OUT / f"{name}.png")
    return pictures


def save(name: str, file: str, config: dict[str, Any]) -> Path:
    (OUT / name).mkdir(exist_ok=True)
    (OUT / name / file).write_text(json.dumps(config, indent=2) + "\n")
    return OUT / name


def main() -> None:
    OUT.mkdir(exist_ok=True)
    pictures = draw_pictures()
    expected: dict[str, NDArray[np.float32]] = {}
    save("timm", "config.json", {"pretrained_cfg": TIMM})
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=TIMM))
    for name, picture in pictures.items():
        expected[f"timm-{name}"] = transform(picture)[None].numpy()
    for model, config in PROCESSORS.items():
        folder = save(model, "preprocessor_config.json", config)
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        for name, picture in pictures.items():
            expected[f"{model}-{name}"] = processor(picture, return_tensors="np")["pixel_values"]
    np.savez_compressed(OUT / "expected.npz", allow_pickle=False, **expected)


if __name__ == "__main__":
    main()
