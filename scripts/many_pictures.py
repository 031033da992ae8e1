"""The benchmarks of `benchmark.py` that score two models on many labelled pictures."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness import OUT, ROOT, RUNNER, light_peers, python

ASSETS = ROOT / "specs/assets"
ROUNDS = 5

DRAW = """
import os, random, draw_shapes
rng = random.Random(7)
for number in range({count}):
    label = draw_shapes.LABELS[number % 6]
    os.makedirs(f'{folder}/{{label}}', exist_ok=True)
    picture = draw_shapes.random_picture(rng, label, 500).crop((0, 62, 500, 437))
    picture.save(f'{folder}/{{label}}/{{number}}.jpg', quality=90)
"""

SPEC = """
task = "infer"
matrix.threads = [1]
infer.labels = "{assets}/shapes.txt"
inputs.pictures = {{ image = "{folder}", truth = "folders" }}
models.onnx = {{ backend = "onnx", path = "{assets}/shapes.onnx" }}
models.tflite = {{ backend = "tflite", path = "{assets}/shapes.tflite" }}
"""

# This is the script that a user would write. It decodes and resizes each picture only once.
LOOP = """
import glob, numpy, onnxruntime
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
labels = open('{assets}/shapes.txt').read().split()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession('{assets}/shapes.onnx', options)
name = session.get_inputs()[0].name
lite = Interpreter('{assets}/shapes.tflite', num_threads=1)
lite.allocate_tensors()
source, result = lite.get_input_details()[0]['index'], lite.get_output_details()[0]['index']
hits = []
for path in glob.glob('{folder}/*/*.jpg'):
    pixels = numpy.asarray(Image.open(path).convert('RGB').resize((224, 224), Image.BILINEAR))[None]
    floats = session.run(None, {{name: pixels.transpose(0, 3, 1, 2).astype('float32')}})[0]
    lite.set_tensor(source, pixels)
    lite.invoke()
    truth = labels.index(path.split('/')[-2])
    hits.append([floats.argmax() == truth, lite.get_tensor(result).argmax() == truth])
print('the loop: top-1', numpy.mean(hits, 0))
"""


class Cost(NamedTuple):
    seconds: float
    memory_bytes: int
    scratch_bytes: int


def memory_of_tree(pid: int) -> int:
    """The resident bytes of a process and its descendants, or 0 once it has ended."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for path in lists for child in path.read_text().split()]
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(memory_of_tree, children))
    return 0


def size_of_folder(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.stat(os.path.join(parent, name)).st_size
    return total


def run_spec(spec: Path, is_watched: bool, *flags: str) -> Cost:
    """Watching takes CPU time, so the seconds of a watched run mean little."""
    command = [str(RUNNER), str(spec), "--out", str(OUT), *flags]
    memory = scratch = 0
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while is_watched and child.poll() is None:
        memory = max(memory, memory_of_tree(child.pid))
        scratch = max(scratch, size_of_folder(OUT / ".runner"))
        time.sleep(0.02)
    if child.wait():
        sys.exit(f"{spec} did not pass: see {OUT}")
    return Cost(time.perf_counter() - start, memory, scratch)


def pictures(count: int) -> Path:
    folder = OUT / f"pictures-{count}"
    if not folder.exists():
        python(DRAW.format(count=count, folder=folder), str(ROOT / "scripts"), light_peers())
    return folder


def many_pictures() -> None:
    """JPEG files of 500 by 375 pixels, as ImageNet's mostly are, for two models of 224 by 224."""
    for count in (1_000, 10_000):
        folder = pictures(count)
        spec = OUT / "many-pictures.toml"
        spec.write_text(SPEC.format(assets=ASSETS, folder=folder))
        watched = run_spec(spec, is_watched=True)
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(run_spec(spec, False, "--verify").seconds)
            start = time.perf_counter()
            python(LOOP.format(assets=ASSETS, folder=folder), str(OUT), light_peers())
            theirs.append(time.perf_counter() - start)
        cells = json.loads(spec.with_suffix(".json").read_text())["cells"]
        print("runner: top-1", [cell["quality"]["top1"]["value"] for cell in cells])
        print(
            f"{count} pictures: {statistics.median(ours):.1f} s against "
            f"{statistics.median(theirs):.1f} s; {watched.memory_bytes / 2**20:.0f} MiB in all "
            f"processes; {watched.scratch_bytes / 1e6:.0f} MB of scratch",
            flush=True,
        )


# Each has 8,400 slots of 80 classes, like YOLOv8 at 640 pixels, and finds the most boxes that count.
DETECTORS = """
import glob, json, numpy as np, onnx
rng = np.random.default_rng(0)
slots = np.concatenate([rng.uniform(100, 540, (2, 8400)), rng.uniform(20, 200, (2, 8400))])
slots = np.concatenate([slots, rng.uniform(0, 1e-4, (80, 8400))]).astype('float32')
classes = rng.integers(0, 80, 500)
slots[4 + classes, np.arange(500)] = np.geomspace(0.9, 0.002, 500)
graph = 'g (float[1, 3, 640, 640] images) => (float[1, 84, 8400] output0) {{ \\
    mean = ReduceMean <keepdims = 0> (images) shift = Mul(mean, step) output0 = Add(slots, shift) }}'
for name, pixels in ('a', 4), ('b', 5):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
    step = np.float32([pixels] * 2 + [0] * 82)[:, None]
    for key, value in ('slots', slots[None]), ('step', step):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, key))
    onnx.save(model, f'detector-{{name}}.onnx')
files = sorted(glob.glob('*/*.jpg', root_dir='{folder}'))
found = (slots[:4, :7].T - [0, 80, 0, 0]) * 500 / 640
boxes = [[x - w / 2, y - h / 2, w, h] for x, y, w, h in found.tolist()]
json.dump(dict(
    images=[dict(id=at, file_name=file, width=500, height=375) for at, file in enumerate(files)],
    categories=[dict(id=at, name=str(at)) for at in range(80)],
    annotations=[dict(image_id=at, category_id=int(own), bbox=box)
        for at in range(len(files)) for own, box in zip(classes, boxes)],
), open('detectors-truth.json', 'w'))
"""

DETECTORS_SPEC = """
task = "infer"
matrix.threads = [1]
infer = {{ detection = "yolo", fit = "letterbox", antialias = false, std = 255 }}
inputs.pictures = {{ image = "{folder}", truth = "detectors-truth.json" }}
models.a = {{ backend = "onnx", path = "detector-a.onnx" }}
models.b = {{ backend = "onnx", path = "detector-b.onnx" }}
parity = [{{ reference = "a", candidate = "b" }}]
"""


def many_boxes() -> None:
    """Two detectors are scored and held against each other, on 5,000 pictures."""
    folder = pictures(5_000)
    python(DETECTORS.format(folder=folder), str(OUT), light_peers())
    spec = OUT / "many-boxes.toml"
    spec.write_text(DETECTORS_SPEC.format(folder=folder))
    watched = run_spec(spec, is_watched=True)
    report = spec.with_suffix(".json")
    cells = json.loads(report.read_text())["cells"]
    worker = max(cell["metrics"]["peak_rss_bytes"] for cell in cells)
    print("mAP", [cell["quality"]["map"]["value"] for cell in cells])
    print(
        f"{watched.seconds:.0f} s; {watched.memory_bytes / 2**20:.0f} MiB in all processes, of which "
        f"a model's takes {worker / 2**20:.0f}; {watched.scratch_bytes / 1e6:.0f} MB of scratch; "
        f"a report of {report.stat().st_size / 1e6:.1f} MB"
    )
