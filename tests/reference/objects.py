"""Pictures for `tests/workers/boxes.py`, seeded COCO files, and what pycocotools says of them."""

import contextlib
import io
import json
import os

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def seeded(seed):
    """A truth and results with crowds, tied scores, empty pictures and a class with no truth."""
    rng = np.random.default_rng(seed)
    images = [{"id": 3 * n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in range(80)]
    annotations, results = [], []
    for image in images:
        for _ in range(rng.integers(5)):
            box = np.r_[rng.uniform(0, 20, 2), rng.uniform(8, 25, 2)]
            found = {"image_id": image["id"], "category_id": int(rng.choice([1, 2, 5]))}
            extra = {"id": len(annotations) + 1, "iscrowd": int(rng.random() < 0.1), "area": 100}
            annotations.append({**found, **extra, "bbox": box.tolist()})
            for _ in range(rng.integers(4)):
                result = {**found, "bbox": abs(box + rng.normal(0, 1.2, 4)).tolist()}
                if rng.random() < 0.1:
                    result["category_id"] = 7
                results.append({**result, "score": round(rng.random(), 1)})
    categories = [{"id": id, "name": f"thing {id}"} for id in (1, 2, 5, 7)]
    return {"images": images, "annotations": annotations, "categories": categories}, results


def write(truth, results):
    """Writes the pictures, `truth.json` and `a.json`. Returns mAP, and mAP at an IoU of 0.5."""
    os.makedirs("pictures", exist_ok=True)
    stored = []
    for place, image in enumerate(truth["images"]):
        picture = Image.new("RGB", (image["width"], image["height"]), (place, 0, 0))
        picture.save(f"pictures/{image['file_name']}", "PNG")
        own = [result for result in results if result["image_id"] == image["id"]]
        stored.append([[*one["bbox"], one["score"], one["category_id"]] for one in own])
    for name, content in {"truth.json": {"info": {}, **truth}, "a.json": stored}.items():
        with open(name, "w") as file:
            json.dump(content, file)
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO("truth.json")
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:2].tolist()
