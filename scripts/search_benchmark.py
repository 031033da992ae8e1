"""The benchmarks of `benchmark.py` for `[choose]`, and for a server's capacity."""

import bisect
import json
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, Report, light_peers, python, run

RUNS = 60
CANDIDATES = 20
ROWS = 1800
NOISE = 0.03

Options = dict[str, float]

# Each is as accurate as the next, and each is wider, and so slower, than the last.
WIDE_MODELS = """
import numpy as np, onnx
from onnx import numpy_helper, parser
rng = np.random.default_rng(0)
rows, weights = rng.normal(size=(20_000, 16)), rng.normal(size=(16, 4))
labels = (rows @ weights + rng.normal(size=(20_000, 4))).argmax(1)
head = ",".join([*(f"x{at}" for at in range(16)), "label"])
np.savetxt("rows.csv", np.c_[rows, labels], "%.4g", ",", header=head, comments="")
for place in range(24):
    width = int(512 * 1.06**place)
    wide = np.linalg.qr(rng.normal(size=(width, 16)))[0].T
    # Every fourth is a bad conversion, the fastest among them.
    error = rng.normal(size=(16, 4)) * (0.5 if place % 4 == 0 else 0.001)
    model = parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
        g (float[1, 16] x) => (float[1, 4] y) { a = MatMul(x, A) b = MatMul(a, B) y = MatMul(b, C) }''')
    parts = {"A": wide, "B": np.eye(width), "C": wide.T @ (weights + error)}
    model.graph.initializer.extend(numpy_helper.from_array(v.astype("f4"), k) for k, v in parts.items())
    onnx.save(model, f"m{place}.onnx")
"""


def inline(options: Options) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in options.items()) + " }"


def simulate(seed: int, cases: list[Options]) -> Report:
    """One search among invented candidates, which may lose a point against a baseline of 10 ms."""
    command = json.dumps([sys.executable, "-S", str(ROOT / "tests/workers/contestant.py")])
    shared = f"backend = 'worker'\ncommand = {command}\noptions.seed = {seed}\n"
    shared += f"options.noise = {NOISE}\n"
    with tempfile.TemporaryDirectory() as folder:
        rows = "".join(f"{row},{row % 2}\n" for row in range(ROWS))
        Path(folder, "rows.csv").write_text("x,label\n" + rows)
        spec = Path(folder, "simulated.toml")
        spec.write_text(
            "task = 'infer'\nrun = { warmup = 0, timed = 2 }\nchoose.maximize = 'speedup'\n"
            f"matrix.case = {list(range(len(cases)))}\n"
            "limit = [{ metric = 'top1_change', min = -0.01 }]\n"
            "inputs.rows = { table = 'rows.csv', truth = 'label' }\n"
            f"[models.float]\n{shared}options.name = 'float'\n"
            f"[models.other]\n{shared}options.name = '{{{{ case }}}}'\n"
            f"options.cases = [{', '.join(map(inline, cases))}]"
        )
        return run(spec, {}, "--format=json", show=False)


def confirmed(cases: list[Options]) -> Iterator[Report]:
    """The searches that confirmed a candidate other than the baseline."""
    with ThreadPoolExecutor(2) as pool:
        for report in pool.map(lambda seed: simulate(seed, cases), range(RUNS)):
            choice = report["choice"]
            if choice and choice["confirmed"] and choice["model"] != "float":
                yield report


def search_errors() -> None:
    cases = [{"ms": 5 * 0.8**case, "loss": 0.02, "churn": 0.01} for case in range(CANDIDATES)]
    print(f"all lose two points: {len(list(confirmed(cases)))} of {RUNS} confirm one")

    truths = [2.2 if case == 13 else 2.0 for case in range(CANDIDATES)]
    for name, speedups in (("one is 10 % faster", truths), ("all are alike", [2.0] * CANDIDATES)):
        counts: Counter[str] = Counter()
        for report in confirmed([{"ms": 10 / own, "churn": 0.001} for own in speedups]):
            choice = report["choice"]
            truth = speedups[choice["axes"]["case"]]
            candidates = report["searches"][0]["candidates"]
            change = next(own for own in candidates if own["outcome"] == "chosen")["quality_change"]
            counts["confirm one"] += 1
            counts["choose the fastest"] += truth == max(speedups)
            counts["cover its speed-up"] += choice["ci95"][0] <= truth <= choice["ci95"][1]
            counts["cover its change"] += change["ci95"][0] <= 0 <= change["ci95"][1]
        print(f"{name}, of {RUNS}: {dict(counts)}")


def search_time() -> None:
    with tempfile.TemporaryDirectory() as folder:
        python(WIDE_MODELS, folder, light_peers())
        models = [f"models.m{at} = {{ backend = 'onnx', path = 'm{at}.onnx' }}" for at in range(24)]
        spec = Path(folder, "search.toml")
        spec.write_text(
            "task = 'infer'\nlimit = [{ metric = 'top1_change', min = -0.01 }]\n"
            "inputs.rows = { table = 'rows.csv', truth = 'label' }\n" + "\n".join(reversed(models))
        )
        start = time.perf_counter()
        whole = run(spec, {}, show=False)
        middle = time.perf_counter()
        choice = run(spec, {}, "--set=choose.maximize='speedup'", show=False)["choice"]
        searching, measuring = time.perf_counter() - middle, middle - start
    passed = [row for row in whole["decision"] if row["verdict"] == "pass"]
    fastest = max(passed, key=lambda row: row["speedup"] or 1)["model"]
    print(f"all 24: {measuring:.1f} s, and the fastest that passes is {fastest}")
    print(f"the search: {searching:.1f} s ({searching / measuring:.0%}), and {choice['model']}")


def capacity() -> None:
    """A request takes 400 ms, beside which the stand-in's own few milliseconds are nothing."""
    loads = [
        # With two callers for each slot a request takes 800 ms, and with more some take 1,200.
        ("concurrency = { search = [4, 100] }\nobjective.ttft_ms = 1000", 12, 24),
        ("rate = { search = [50, 1000] }\nobjective.ttft_ms = 460", 80, queue_capacity(80)),
    ]
    for settings, slots, truth in loads:
        server = [sys.executable, str(ROOT / "tests/workers/stand_in.py"), "--port", "${PORT}"]
        server += ["--ttft", "400", "--tpot", "0", "--slots", str(slots)]
        with tempfile.TemporaryDirectory() as folder:
            spec = Path(folder, "capacity.toml")
            spec.write_text(
                f"task = 'generate'\nrun.timed = {15 * slots}\n"
                f"[models.m]\nbackend = 'openai'\ncommand = {json.dumps(server)}\n"
                f"[inputs.x]\nprompt = 'The sea'\nmax_new_tokens = 2\n{settings}"
            )
            found = run(spec, {}, show=False)["cells"][0]["capacity"]
        print(f"{settings.split()[0]}: {found['value']:.1f} {found['ci95']}, truly {truth:.1f}")


def queue_capacity(slots: int) -> float:
    """The rate at which 95 % of a long stream of requests wait under 60 ms for a slot."""

    def holds(rate: float) -> bool:
        rng, now, free, late = random.Random(0), 0.0, [0.0] * slots, 0
        for request in range(200_000):
            now += rng.expovariate(rate)
            start = max(now, free[request % slots])
            free[request % slots] = start + 0.400
            late += start - now > 0.060
        return late <= 10_000

    return bisect.bisect(range(1, 1000), False, key=lambda rate: not holds(rate))
