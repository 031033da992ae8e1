"""The tensors that each picture processor of transformers gives, and each crop mode of timm."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import transformers
from cases import Array, Case, sample
from PIL import Image

MOST_ELEMENTS = 20_000

# What a class raises when it lacks an argument or cannot use a key, or gives no `pixel_values`.
REFUSALS = (AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError)

Pictures = dict[str, Image.Image]
Settings = dict[str, Any]
# Gives a picture's tensor, and its mask if there is one.
Transform = Callable[[Image.Image], tuple[Array, Array | None]]

# Keys that any class accepts, and that only some of them follow.
CHANGES: list[Settings] = [
    {"size": 40},
    {"size": [40, 56]},
    {"size": {"height": 40, "width": 56}},
    {"size": {"shortest_edge": 40}},
    {"size": {"shortest_edge": 40, "longest_edge": 70}},
    {"size": {"max_height": 40, "max_width": 56}},
    {"do_center_crop": True, "crop_size": {"height": 27, "width": 33}},
    {"do_pad": True, "pad_size": {"height": 200, "width": 210}},
    {"resample": 0},
    {"resample": 1},
    {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.6, 0.5, 0.4], "do_normalize": True},
]


def record(case: Case, transform: Transform, pictures: Pictures) -> Case:
    """Gives the case the library's tensors, if each picture becomes one tensor of pixels."""
    for name, picture in pictures.items():
        # GLPN rounds each side down to a multiple of 32, which leaves nothing of this one.
        if name == "small" and case.subject.startswith("GLPN"):
            continue
        tensor, mask = transform(picture)
        if tensor.shape[:2] != (1, 3) or tensor.ndim != 4:
            case.shapes.clear()
            case.arrays.clear()
            return case
        case.shapes[name] = list(tensor.shape)
        case.arrays[name] = sample(tensor, MOST_ELEMENTS)
        if mask is not None:
            case.arrays[f"{name} mask"] = sample(mask, MOST_ELEMENTS)
    dark, light = (transform(Image.new("RGB", (40, 40), (own,) * 3))[0] for own in (0, 255))
    case.level = float(np.abs(light - dark).max() / 255) if dark.shape == light.shape else 0.0
    return case


def class_names() -> list[str]:
    files = (Path(transformers.__file__).parent / "models").glob("*/image_processing_*.py")
    found = (
        re.findall(r"^class (\w+ImageProcessor)\(", own.read_text(), re.MULTILINE) for own in files
    )
    return sorted({name for names in found for name in names} - {"AutoImageProcessor"})


def shrunk(settings: Settings) -> Settings:
    """The settings that a class saves, with every size so small that pictures are scaled down."""
    small = dict(settings)
    sizes = [settings.get(key) for key in ("size", "crop_size", "pad_size")]
    sides = [side for size in sizes if isinstance(size, dict) for side in size.values()]
    for key in ("size", "crop_size", "pad_size"):
        if isinstance(settings.get(key), dict):
            small[key] = {
                name: max(side * 64 // max(sides), 1) for name, side in small[key].items()
            }
    if "resize_short" in small:
        small["resize_short"] = 64
    if small.get("size_divisor", 1) > 8:
        small["size_divisor"] = 8
    return small


def variants(name: str, saved: Settings) -> Iterator[tuple[str, Settings]]:
    small = shrunk(saved)
    yield "small", small
    for key, value in small.items():
        if isinstance(value, bool):
            yield f"with {key} = {not value}", small | {key: not value}
    for change in CHANGES:
        yield f"with {json.dumps(change)}", small | change
    # These are the forms in which published models have their files.
    published: dict[str, Settings] = {
        "ConvNext": {"size": 32, "crop_pct": 0.875},
        "Detr": {"size": 40, "max_size": 70, "pad_size": {"height": 72, "width": 72}},
        "DPT": {"keep_aspect_ratio": True, "ensure_multiple_of": 14, "size": 42},
        "EfficientNet": {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0},
        "Llava": {"do_pad": True},
        "RTDetr": {
            "size": {"max_height": 48, "max_width": 48},
            "do_pad": True,
            "pad_size": {"height": 48, "width": 48},
        },
    }
    if change := published.get(name.removesuffix("ImageProcessor"), {}):
        yield "published", small | change
    if name.startswith("DPT"):
        yield "padded", small | {"do_resize": False, "do_pad": True, "size_divisor": 14}


def of_processor(name: str, variant: str, settings: Settings, pictures: Pictures) -> Case:
    def transform(picture: Image.Image) -> tuple[Array, Array | None]:
        made = processor(picture, return_tensors="pt")
        mask = made.get("pixel_mask")
        return made["pixel_values"].float().numpy(), None if mask is None else mask.numpy()

    case = Case("processor", name, variant, {"preprocessor_config.json": settings})
    case.may_be_refused = variant.startswith("with ")
    # Reading the words in a picture needs Tesseract, and leaves the tensor as it is.
    without_ocr = {"apply_ocr": False} if name.startswith("LayoutLM") else {}
    processor = getattr(transformers, name).from_dict(settings | without_ocr)
    return record(case, transform, pictures)


def of_transformers(pictures: Pictures) -> Iterator[Case]:
    for name in class_names():
        bare = {"image_processor_type": name}
        try:
            default = of_processor(name, "default", bare, pictures)
        except REFUSALS:
            # It needs more than a picture, so runner must refuse it.
            default = Case("processor", name, "default", {"preprocessor_config.json": bare})
        yield default
        if not default.shapes:
            continue
        saved = json.loads(getattr(transformers, name)().to_json_string())
        for variant, settings in variants(name, saved) if name in followed() else []:
            try:
                yield of_processor(name, variant, settings, pictures)
            except REFUSALS as refusal:
                print(f"transformers refuses {name} {variant}: {str(refusal)[:60]!r}")


def followed() -> set[str]:
    """The classes that the docs list. The others are refused by name, whatever their keys."""
    docs = (Path(__file__).resolve().parents[2] / "docs/conventions.md").read_text()
    listed = docs.partition("These classes are followed:")[2].partition(".")[0]
    return {f"{name}ImageProcessor" for name in re.findall(r"\w+", listed)}


def of_timm(pictures: Pictures) -> Iterator[Case]:
    usual = {
        "input_size": [3, 32, 32],
        "test_input_size": [3, 40, 40],
        "interpolation": "bicubic",
        "crop_pct": 0.9,
        "test_crop_pct": 1.0,
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }
    sizes: dict[str, Settings] = {"square": {}, "oblong": {"input_size": [3, 40, 24]}, "test": {}}
    for mode in ("center", "squash", "border"):
        for variant, change in sizes.items():
            settings = usual | change | {"crop_mode": mode}
            is_test = variant == "test"
            data = timm.data.resolve_data_config(pretrained_cfg=settings, use_test_size=is_test)
            case = Case("timm", mode, variant, {"config.json": {"pretrained_cfg": settings}})
            case.shape = [1, 3, 40, 40] if is_test else None
            yield record(case, of_torch(timm.data.create_transform(**data)), pictures)


def of_torch(transform: Callable[[Image.Image], Any]) -> Transform:
    return lambda picture: (transform(picture)[None].numpy(), None)
