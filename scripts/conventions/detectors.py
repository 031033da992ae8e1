"""Each family of detectors, small and seeded: its outputs, and the boxes that its library finds."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
import ultralytics
from cases import Array, Case
from pictures import Pictures, Transform, of_torch, record
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES
from ultralytics.cfg import get_cfg
from ultralytics.data.augment import classify_transforms
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo.detect.val import DetectionValidator
from ultralytics.nn.tasks import yaml_model_load

NAMES = {0: "apple", 1: "bird's nest", 2: "plum"}
DETR = 'detection = { boxes = "pred_boxes", logits = "logits", format = "cxcywh" }'

# The processor that each family's published models name.
PROCESSORS = {
    "conditional_detr": "ConditionalDetr",
    "d_fine": "RTDetr",
    "dab-detr": "ConditionalDetr",
    "deformable_detr": "DeformableDetr",
    "deimv2": "RTDetr",
    "detr": "Detr",
    "lw_detr": "DeformableDetr",
    "rf_detr": "RfDetr",
    "rt_detr": "RTDetr",
    "rt_detr_v2": "RTDetr",
    "table-transformer": "Detr",
    "yolos": "Yolos",
}


def seeded_detr(family: str) -> Any:
    torch.manual_seed(0)
    needed = {"projector_scale_factors": [1.0]} if family == "lw_detr" else {}
    config = transformers.AutoConfig.for_model(family, id2label=NAMES, **needed)
    small = {
        "encoder_layers": 1,
        "decoder_layers": 2,
        "num_queries": 40,
        "num_detection_tokens": 40,
    }
    for key, value in (small | {"num_hidden_layers": 1}).items():
        if key in config.to_dict():
            setattr(config, key, value)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    # A head that was just made gives every query the same answer.
    for name, weight in model.named_parameters():
        if any(word in name for word in ("class", "bbox", "query", "detection_tokens")):
            torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    return model.eval()


def of_transformers(picture: Image.Image) -> Iterator[Case]:
    for family in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
        case = Case("detector", family, "default", keys=DETR)
        case.files["config.json"] = {"model_type": family, "id2label": NAMES}
        case.shape = [1, 3, 32, 32]
        if family not in PROCESSORS:
            # These find text or a page's layout, with steps of their own. runner must refuse them.
            case.arrays = {"logits": np.zeros((1, 5, 3)), "pred_boxes": np.zeros((1, 5, 4))}
            yield case
            continue
        model = seeded_detr(family)
        # These two cut a picture into windows of whole patches.
        side = {"lw_detr": 256, "rf_detr": 168}.get(family, 128)
        processor = getattr(transformers, f"{PROCESSORS[family]}ImageProcessor")(
            size={"height": side, "width": side}
        )
        with torch.no_grad():
            outputs = model(pixel_values=processor(picture, return_tensors="pt")["pixel_values"])
        # Queries with the very same score could be kept in either order.
        outputs.logits += torch.linspace(0, 0.5, outputs.logits.shape[1])[None, :, None]
        sizes = torch.tensor([[picture.height, picture.width]])
        (found,) = processor.post_process_object_detection(outputs, 0.0, sizes)
        boxes = torch.column_stack([found["boxes"], found["scores"], found["labels"]]).numpy()
        case.arrays = {name: outputs[name].numpy() for name in ("logits", "pred_boxes")}
        case.arrays["boxes"] = boxes
        yield case


# Each is a model's description, and how it is exported.
EXPORTS: dict[str, tuple[str, dict[str, Any]]] = {
    "YOLOv8": ("yolov8n.yaml", {}),
    "YOLOv8 with open sizes": ("yolov8n.yaml", {"dynamic": True}),
    "YOLOv8 with its suppression": ("yolov8n.yaml", {"nms": True, "max_det": 40}),
    "YOLOv10": ("yolov10n.yaml", {"max_det": 40}),
    "YOLO11, oblong": ("yolo11n.yaml", {"imgsz": [32, 64]}),
    "YOLO26": ("yolo26n.yaml", {"max_det": 40}),
    "RT-DETR": ("rtdetr-resnet50.yaml", {"imgsz": 128}),
    "YOLO's classifier": ("yolo11n-cls.yaml", {}),
    "YOLO's turned boxes": ("yolo11n-obb.yaml", {}),
    "YOLO's poses": ("yolo11n-pose.yaml", {}),
    "YOLO's masks": ("yolo11n-seg.yaml", {}),
}


def export(description: str, options: dict[str, Any]) -> str:
    torch.manual_seed(0)
    ultralytics.utils.YAML.save(description, yaml_model_load(description) | {"nc": len(NAMES)})
    model = (ultralytics.RTDETR if "rtdetr" in description else ultralytics.YOLO)(description)
    model.model.names = NAMES
    for name, weight in model.model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    # Without statistics of its own, an untrained network gives every anchor the same answer.
    for module in model.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.model.train()(torch.rand(4, 3, 128, 128))
    return str(model.export(format="onnx", simplify=False, **{"imgsz": 64} | options))


def validator(metadata: dict[str, str], pictures: Path, size: list[int]) -> Any:
    """Ultralytics' own validator, with the pictures as its data set."""
    kind = RTDETRValidator if metadata["head"] == "RTDETRDecoder" else DetectionValidator
    own = kind(args=get_cfg(overrides={"rect": False, "conf": 0.05}))
    own.args.imgsz = size
    own.data, own.stride, own.nc = {"names": NAMES, "channels": 3}, 32, len(NAMES)
    own.end2end = metadata["end2end"] == "True"
    own.device = torch.device("cpu")
    own.dataset = own.build_dataset(str(pictures), mode="val", batch=1)
    return own


def by_loader(dataset: Any, scratch: Path) -> Transform:
    def transform(picture: Image.Image) -> tuple[Array, None]:
        picture.save(scratch)
        dataset.im_files[0] = dataset.labels[0]["im_file"] = str(scratch)
        return (dataset[0]["img"][None] / 255).numpy(), None

    return transform


def of_ultralytics(pictures: Pictures) -> Iterator[Case]:
    for subject, (description, options) in EXPORTS.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            yield of_export(subject, export(description, options), pictures)


def of_export(subject: str, path: str, pictures: Pictures) -> Case:
    session = onnxruntime.InferenceSession(path)
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    for key in ("date", "description", "docs", "license"):
        del metadata[key]
    size = [int(side) for side in metadata["imgsz"].strip("[]").split(",")]
    case = Case("detector", subject, "default", metadata=metadata)
    case.shape = None if "open" in subject else [1, 3, *size]
    if metadata["task"] == "classify":
        return record(case, of_torch(classify_transforms(size[0])), pictures)
    case.keys = 'detection = "yolo"'
    Path("images").mkdir()
    pictures["wide"].save("images/wide.png")
    own = validator(metadata, Path("images"), size)
    batch = own.dataset.collate_fn([own.dataset[0]])
    output = session.run(None, {"images": (batch["img"] / 255).numpy()})[0]
    if metadata["task"] != "detect":
        case.arrays["output0"] = output
        return case
    (found,) = own.postprocess(torch.from_numpy(output.copy()))
    found = own.scale_preds(found, own._prepare_batch(0, batch))
    record(case, by_loader(own.dataset, Path("images/other.png")), pictures)
    case.arrays["output0"] = output
    case.arrays["boxes"] = torch.column_stack(
        [found[key] for key in ("bboxes", "conf", "cls")]
    ).numpy()
    return case
