"""Every comparison with a peer, and runner's own overheads: `python3 scripts/benchmark.py [NAME…]`.

It builds runner, installs each peer under `target/`, and prints the figures that
`docs/performance.md` holds. Run it on an idle machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import noise
import tiktoken_cache
from accuracy_benchmark import accuracy, accuracy_gguf, accuracy_memory
from explain_benchmark import explain_cost, explain_planted, explain_quantised
from gguf_benchmark import gguf
from harness import OUT, ROOT, RUNNER, Report, light_peers, python, run, torch_peers
from many_items import many_documents, many_rows
from many_pictures import many_boxes, many_pictures
from search_benchmark import capacity, search_errors, search_time
from served_benchmark import served_chunks, served_client, served_peer, served_truth

OTHER_TOKENIZERS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]


def median_ratios(report: Report) -> None:
    medians = {
        cell["id"]: cell["latency_ms"]["median"] for cell in report["cells"] if cell["output"]
    }
    for pair in report["comparisons"]:
        ours, theirs = medians[pair["cell"]], medians[pair["baseline"]]
        print(f"{pair['cell']}: median {ours:.4g} ms against {theirs:.4g}: {ours / theirs:.3f}x")


def tflite() -> None:
    median_ratios(run(ROOT / "specs/peers/tflite.toml", light_peers()))


def overheads() -> None:
    loop = ["cargo", "test", "--profile=full", "--quiet", "--lib", "benchmark_the_timing_loop"]
    subprocess.run([*loop, "--", "--ignored", "--nocapture"], cwd=ROOT, check=True)
    model = ROOT / "tests/fixtures/tflite/float.tflite"
    head = f"task = 'infer'\n[models.m]\nbackend = 'tflite'\npath = '{model}'\n[inputs.x]\n"
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "overheads.toml")
        spec.write_text(head + "random = true\n[run]\nwarmup = 0\ntimed = 1\nprocesses = 500")
        start = time.perf_counter()
        processes = run(spec, {})["cells"][0]["processes"]
        each = (time.perf_counter() - start) * 1000 / len(processes)
        loading = statistics.mean(process["load_ms"] for process in processes)
        print(f"a process: {each:.2f} ms, of which loading is {loading:.2f}")

        axes = f"[matrix]\na = {list(range(100))}\nb = {list(range(100))}"
        spec.write_text(head + "random = true\nshape = ['{{ a }}', '{{ b }}']\n" + axes)
        start = time.perf_counter()
        subprocess.run([RUNNER, "plan", spec], check=True, stdout=subprocess.DEVNULL)
        print(f"planning 10,000 cells: {time.perf_counter() - start:.2f} s")


def onnx() -> None:
    for model in ("minilm", "tiny"):
        median_ratios(run(ROOT / f"specs/peers/onnx-{model}.toml", light_peers()))


def cost(spec: Path, *flags: str) -> str:
    """The wall time of a run, and the peak memory of the largest of its processes."""
    start = time.perf_counter()
    command = [str(RUNNER), str(spec), "--out", str(OUT), *flags]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{spec} did not pass: see {OUT}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def large_parity() -> None:
    with tempfile.TemporaryDirectory() as folder:
        graph = "g (float[5000, 1] a, float[1, 5000] b) => (float[5000, 5000] y) { y = Add(a, b) }"
        text = '<ir_version: 10, opset_import: ["": 21]> ' + graph
        python(
            f"import onnx; onnx.save(onnx.parser.parse_model({text!r}), 'm.onnx')",
            folder,
            light_peers(),
        )
        spec = Path(folder, "large.toml")
        models = "".join(f"[models.{name}]\nbackend = 'onnx'\npath = 'm.onnx'\n" for name in "ab")
        parity = "[[parity]]\nreference = 'a'\ncandidate = 'b'"
        spec.write_text(f"task = 'infer'\n{models}[inputs.x]\nrandom = true\n{parity}")
        print(f"parity on a 100 MB output: {cost(spec, '--verify')}", end="")
        print(f", and a report of {(OUT / 'large.json').stat().st_size} bytes")


def million_documents() -> Path:
    corpus = OUT / "million.parquet"
    if not corpus.exists():
        make = [sys.executable, str(ROOT / "scripts/make_corpus.py"), str(corpus), "1000000"]
        subprocess.run(make, env={**os.environ, **light_peers()}, check=True)
    return corpus


def tokenize() -> None:
    env = {**light_peers(), "TIKTOKEN_CACHE_DIR": str(tiktoken_cache.fill())}
    larger = [f"--set=inputs.corpus={{corpus='{million_documents()}',samples=100000}}"]
    runs = [("tiktoken", []), ("tokenizers", []), ("tokenizers", larger)]
    # A BPE that lacks some bytes, a WordPiece, and two Unigram vocabularies.
    for name in OTHER_TOKENIZERS:
        keys = ["models.python.files.tokenizer", "models.runner.path"]
        runs.append(("tokenizers", [f"--set={key}=hf://{name}/tokenizer.json" for key in keys]))
    for peer, flags in runs:
        report = run(ROOT / f"specs/peers/{peer}.toml", env, *flags)
        for pair in report["comparisons"] + report["scaling"]:
            print(f"{pair['cell']} over {pair['baseline']}: {pair['speedup']:.2f}x")
        for cell in report["cells"]:
            wall = sum(sum(process["samples_ms"]) for process in cell["processes"])
            cpu = sum(process["cpu_ms"] for process in cell["processes"])
            print(f"{cell['id']}: CPU time over wall time {cpu / wall:.2f}")


def large_corpus() -> None:
    flags = ["--threads=2", "--only=gpt2", "--only=o200k", "--timed=1"]
    flags += ["--processes=7", "--set=matrix.documents=[10, 100_000, 1_000_000]"]
    flags += [
        f"--set=inputs.corpus={{corpus='{million_documents()}',samples='{{{{ documents }}}}'}}"
    ]
    alone: dict[str, int] = {}
    for cell in run(ROOT / "specs/tokenizers.toml", {}, *flags)["cells"]:
        peak, output = cell["metrics"]["peak_rss_bytes"], cell["output"]
        beyond = peak - alone.setdefault(cell["model"], peak)
        print(
            f"{cell['id']}: {cell['metrics']['mb_per_s']:.1f} MB/s, memory "
            f"{beyond / (output['bytes'] + 4 * output['tokens']):.2f} x (corpus + ids)"
        )


def llm() -> None:
    for cell in run(ROOT / "specs/peers/llm.toml", torch_peers())["cells"]:
        rates = [cell["metrics"][f"{stage}_tokens_per_s"] for stage in ("prefill", "decode")]
        print(f"{cell['id']}: prefill {rates[0]:.0f}, decode {rates[1]:.1f} tokens/s")


def speech() -> None:
    torch, models = torch_peers(), OUT / "s3"
    if not models.exists():
        make = [sys.executable, str(ROOT / "scripts/make_s3.py"), "full", str(models)]
        subprocess.run(make, env={**os.environ, **torch}, check=True)
    env = {"TORCH_PACKAGES": torch["PYTHONPATH"], "PYTHON": sys.executable}
    run(ROOT / "specs/peers/s3.toml", env)


def long_audio() -> None:
    flags = ["--verify", "--set=matrix.variant=['v2_25hz']"]
    for seconds in (360, 3600):
        spent = cost(ROOT / "specs/s3-tiny.toml", *flags, f"--set=matrix.seconds=[{seconds}]")
        print(f"{seconds} s of audio, on both backends: {spent}")


def rendering() -> None:
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "large.toml")
        model = f"backend = 'onnx'\npath = '{ROOT}/specs/assets/tiny.onnx'\n"
        models = "".join(f"[models.m{index}]\n{model}" for index in range(10))
        inputs = "".join(f"[inputs.x{index}]\nrandom = true\n" for index in range(100))
        spec.write_text(f"task = 'infer'\n[run]\nprocesses = 1\ntimed = 1000\n{models}{inputs}")
        quiet = subprocess.DEVNULL
        subprocess.run([RUNNER, spec, "--out", folder], stdout=quiet, stderr=quiet, check=True)
        for kind in ("md", "json", "html", "csv", "junit", "md,json,html,csv,junit"):
            command = [str(RUNNER), "render", f"{folder}/large.json", "--out", folder]
            start = time.perf_counter()
            subprocess.run([*command, "--format", kind], stderr=quiet, check=True)
            print(f"1,000 cells of 1,000 samples as {kind}: {time.perf_counter() - start:.2f} s")


BENCHMARKS: list[Callable[[], None]] = [
    overheads,
    tflite,
    onnx,
    large_parity,
    many_pictures,
    many_boxes,
    many_rows,
    many_documents,
    tokenize,
    large_corpus,
    noise.twins,
    noise.hyperfine,
    noise.gate,
    noise.invented,
    noise.cost_of_turns,
    llm,
    gguf,
    accuracy,
    accuracy_gguf,
    accuracy_memory,
    served_truth,
    served_chunks,
    served_peer,
    served_client,
    capacity,
    search_errors,
    search_time,
    explain_planted,
    explain_quantised,
    explain_cost,
    speech,
    long_audio,
    rendering,
    noise.speed_golden,
]

if __name__ == "__main__":
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if set(sys.argv[1:]) - set(known):
        sys.exit(f"usage: benchmark.py [{' | '.join(known)}]...")
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    OUT.mkdir(exist_ok=True)
    names = sys.argv[1:] or list(known)
    if "speed_golden" in names:
        # It ages while the other benchmarks run.
        noise.bless_speed_golden()
    for name in names:
        print(f"\n== {name}\n", flush=True)
        known[name]()
