"""The benchmarks of `benchmark.py` that ask how far a speed verdict can be trusted."""

import json
import math
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness import OUT, ROOT, RUNNER, Report, light_peers, python, run

SCHEDULES = ("turns", "processes")
ASSETS = ROOT / "specs/assets"
CLASSIFIER = f"backend = 'tflite', path = '{ASSETS}/shapes.tflite'"
RANDOM_INPUT = "task = 'infer'\ninputs.x.random = true"
PICTURE = f"task = 'infer'\ninputs.x.image = '{ASSETS}/triangle.png'"

NEIGHBOUR = """
import random, sys, time
random.seed(int(sys.argv[1]))
while True:
    end = time.monotonic() + random.uniform(0.5, 3)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0.5, 3))
"""

# Each has its usual time, and the share and the time of its slow processes.
INVENTED_CASES = {
    "twins": (1.0, 0.0, 0.0),
    "on the bound": (1 / 0.9, 0.0, 0.0),
    "one process in five is 3x as slow": (1.0, 0.2, 3.0),
}

# Each process takes the first time that is left in its file. A shell starts faster than Python.
INVENTED_WORKER = r"""
read -r request
case $request in *'"describe"'*) echo '{"event":"signature","inputs":[]}'; exit ;; esac
read -r ms rest < "$1"
echo "$rest" > "$1"
echo '{"event":"loaded","versions":{}}'
echo '{"event":"samples","samples_ms":['$ms'],"load_ms":1,"cpu_ms":1,"peak_rss_bytes":1}'
tensor='{"name":"y","dtype":"float32","shape":[1],"values":[1]}'
echo '{"event":"output","output":{"items":[['$tensor']]}}'
"""


class Subject(NamedTuple):
    name: str
    head: str
    model: str
    runs: int


def subjects() -> list[Subject]:
    minilm = "hf://Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9/onnx/model.onnx"
    smollm2 = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
    prompt = "inputs.x = { prompt = 'Benchmarks are', max_new_tokens = 16, ignore_eos = true }"
    return [
        Subject("the classifier", RANDOM_INPUT, CLASSIFIER, 30),
        Subject(
            "MiniLM",
            f"{RANDOM_INPUT}\ninputs.x.shape = [1, 16]",
            f"backend = 'onnx', path = '{minilm}'",
            10,
        ),
        Subject(
            "tiktoken",
            f"task = 'tokenize'\ninputs.x.corpus = '{ASSETS}/corpus.parquet'",
            "backend = 'tiktoken', encoding = 'gpt2'",
            10,
        ),
        Subject(
            "SmolLM2",
            f"task = 'generate'\n{prompt}",
            f"backend = 'candle', path = '{smollm2}', quantize = 'q8_0'",
            10,
        ),
    ]


def write_pair(head: str, first: str, second: str) -> Path:
    spec = OUT / "pair.toml"
    spec.write_text(f"{head}\nmodels.a = {{ {first} }}\nmodels.b = {{ {second} }}\n")
    return spec


def run_scheduled(spec: Path, schedule: str, seed: int, *flags: str) -> Report:
    settings = [f"--set=run.schedule={schedule}", f"--set=run.seed={seed}"]
    return run(spec, {}, *settings, *flags, show=False)


def describe_errors(name: str, ratios: list[tuple[float, float, float]]) -> None:
    """Each ratio is of twins, and comes with the ends of its interval."""
    error = math.sqrt(statistics.mean((ratio - 1) ** 2 for ratio, _, _ in ratios))
    reach = statistics.median((high - low) / 2 for _, low, high in ratios)
    covering = sum(low <= 1 <= high for _, low, high in ratios)
    print(
        f"{name}: RMS error {error:.2%}, median interval ±{reach:.1%}, "
        f"1 inside {covering} of {len(ratios)}",
        flush=True,
    )


def twins() -> None:
    """The same model twice, at default counts, so that the true speed-up is 1."""
    for subject in subjects():
        spec = write_pair(subject.head, subject.model, subject.model)
        ratios: dict[str, list[tuple[float, float, float]]] = {name: [] for name in SCHEDULES}
        for seed in range(subject.runs):
            for schedule in SCHEDULES:
                (pair,) = run_scheduled(spec, schedule, seed)["comparisons"]
                ratios[schedule].append((pair["speedup"], *pair["ci95"]))
        for schedule in SCHEDULES:
            describe_errors(f"{subject.name}, {schedule}", ratios[schedule])


def hyperfine() -> None:
    """The classifier's twins as two commands: five processes each, of the same 110 calls."""
    if not shutil.which("hyperfine"):
        print("NOT RUN: hyperfine is not installed")
        return
    spec = write_pair(RANDOM_INPUT, CLASSIFIER, CLASSIFIER)
    ratios = []
    with tempfile.TemporaryDirectory() as out:
        exported = Path(out, "hyperfine.json")
        one_process = f"{RUNNER} {spec} --processes 1 --format csv --out {out} --only"
        command = ["hyperfine", "-N", "--runs=5", "--warmup=1", f"--export-json={exported}"]
        for _ in range(30):
            both = [*command, f"{one_process} a", f"{one_process} b"]
            subprocess.run(both, capture_output=True, check=True)
            first, second = json.loads(exported.read_text())["results"]
            ratio = first["mean"] / second["mean"]
            # This is the ± that it prints.
            spread = ratio * math.hypot(*(one["stddev"] / one["mean"] for one in (first, second)))
            ratios.append((ratio, ratio - spread, ratio + spread))
    describe_errors("the classifier, hyperfine", ratios)


def chain_of_products(length: int) -> str:
    """The keys of a model whose work is so many like matrix products."""
    path = OUT / f"chain-{length}.onnx"
    steps = " ".join(f"x{step + 1} = MatMul(x{step}, w)" for step in range(length))
    graph = f"g (float[96, 96] x0, float[96, 96] w) => (float[96, 96] x{length}) {{ {steps} }}"
    text = '<ir_version: 10, opset_import: ["": 21]> ' + graph
    code = f"import onnx; onnx.save(onnx.parser.parse_model({text!r}), {str(path)!r})"
    python(code, str(OUT), light_peers())
    return f"backend = 'onnx', path = '{path}'"


@contextmanager
def busy_neighbours() -> Iterator[None]:
    neighbours = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR, seed]) for seed in "12"]
    try:
        yield
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()


def gate() -> None:
    """`speedup >= 0.95`, beside two neighbours that are busy for random seconds at a time."""
    head = f"{RANDOM_INPUT}\nlimit = [{{ metric = 'speedup', min = 0.95 }}]"
    reference = chain_of_products(20)
    candidates = {"unchanged": reference, "10 % more work": chain_of_products(22)}
    with busy_neighbours():
        for case, candidate in candidates.items():
            spec = write_pair(head, reference, candidate)
            verdicts: dict[str, Counter[str]] = {name: Counter() for name in SCHEDULES}
            for seed in range(50):
                for schedule in SCHEDULES:
                    verdicts[schedule][run_scheduled(spec, schedule, seed)["verdict"]] += 1
            for schedule in SCHEDULES:
                print(f"{case}, {schedule}: {dict(verdicts[schedule])}", flush=True)


def invented_gate(spec: Path, times_ms: list[float]) -> tuple[str, float]:
    """The verdict when the candidate's processes take these times, and the slowest that ran."""
    for model, times in (("a", [1.0] * len(times_ms)), ("b", times_ms)):
        (OUT / f"{model}.times").write_text(" ".join(map(str, times)) + "\n")
    report = run(spec, {}, "--format=json", show=False)
    return report["verdict"], report["cells"][1]["latency_ms"]["max"]


def invented() -> None:
    """`speedup >= 0.9` on invented timings with 3 % of noise, so that the truth is known."""
    (OUT / "invented.sh").write_text(INVENTED_WORKER)
    limit = "limit = [{ metric = 'speedup', min = 0.9 }]"
    keys = [f"backend = 'worker', command = ['sh', 'invented.sh', '{m}.times']" for m in "ab"]
    spec = write_pair(f"{RANDOM_INPUT}\nrun = {{ warmup = 0, timed = 1 }}\n{limit}", *keys)
    for case, (usual_ms, share, slow_ms) in INVENTED_CASES.items():
        rng = random.Random(0)
        verdicts: Counter[str] = Counter()
        after_a_slow_one: Counter[str] = Counter()
        for _ in range(400):
            means = [slow_ms if rng.random() < share else usual_ms for _ in range(20)]
            verdict, slowest_ms = invented_gate(spec, [ms * rng.gauss(1, 0.03) for ms in means])
            verdicts[verdict] += 1
            if slowest_ms > 1.5:
                after_a_slow_one[verdict] += 1
        print(f"{case}: {dict(verdicts)}; after a slow one: {dict(after_a_slow_one)}", flush=True)


def bless_speed_golden() -> Path:
    """Blesses the classifier's speed, unless that was done, and returns the spec."""
    spec = OUT / "speed-golden.toml"
    golden = "golden = { path = 'speed.json', check = ['speed'] }"
    spec.write_text(f"{RANDOM_INPUT}\n{golden}\nmodels.a = {{ {CLASSIFIER} }}")
    if not (OUT / "speed.same.json").exists():
        run(spec, {}, "--platform=same", "--bless", show=False)
    return spec


def speed_golden() -> None:
    """A golden that is at least 30 minutes old, with its probes and without them."""
    spec = bless_speed_golden()
    blessed = OUT / "speed.same.json"
    time.sleep(max(0, blessed.stat().st_mtime + 30 * 60 - time.time()))
    # Against a golden a quarter faster, the same processes are at 0.8 times its throughput.
    for case, scale in [("unchanged", 1.0), ("slower", 1.25)]:
        golden = json.loads(blessed.read_text())
        (figures,) = golden["cells"].values()
        figures["throughput"] = [rate * scale for rate in figures["throughput"]]
        (OUT / f"speed.{case}-probed.json").write_text(json.dumps(golden))
        del figures["probes"]
        (OUT / f"speed.{case}-plain.json").write_text(json.dumps(golden))
    platforms = [
        f"{case}-{kind}" for kind in ("probed", "plain") for case in ("unchanged", "slower")
    ]
    verdicts: dict[str, Counter[str]] = {name: Counter() for name in [*platforms, "probes alike"]}
    for platform in platforms * 50:
        report = run(spec, {}, "--platform", platform, show=False)
        verdicts[platform][report["verdict"]] += 1
        if "a machine like the golden's" in report["checks"][0]["message"]:
            verdicts["probes alike"][report["verdict"]] += 1
    for name, counts in verdicts.items():
        print(f"{name}: {dict(counts)}")


def cost_of_turns() -> None:
    """A model's latency in turns over that of the same model alone, in 60 rounds of one run."""
    for backend in ("tflite", "onnx"):
        model = f"backend = '{backend}', path = '{ASSETS}/shapes.{backend}'"
        alone = f"models.alone = {{ {model}, run.schedule = 'processes' }}"
        spec = write_pair(f"{PICTURE}\nbaseline = 'a'\n{alone}", model, model)
        for threads in (1, 2):
            report = run(spec, {}, "--processes=60", f"--threads={threads}", show=False)
            means = {
                cell["model"]: [statistics.mean(own["samples_ms"]) for own in cell["processes"]]
                for cell in report["cells"]
            }
            ratios = sorted(a / b for a, b in zip(means["a"], means["alone"], strict=True))
            # Of 60, these two ranks bound the median at 95 %.
            low, high = ratios[21], ratios[38]
            median = statistics.median(ratios)
            print(f"{backend} on {threads}: {median:.3f}x ({low:.3f}-{high:.3f})", flush=True)
