"""The benchmarks of `benchmark.py` for served models: against a known truth, and against AIPerf."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from gguf_benchmark import SMOLLM2, gguf_file
from harness import ROOT, RUNNER, Report, packages, run

STAND_IN = [sys.executable, str(ROOT / "tests/workers/stand_in.py")]


@contextmanager
def serving(*command: str) -> Iterator[str]:
    """Starts a server on loopback, and gives its address once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = subprocess.DEVNULL
    server = subprocess.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet)
    address = f"http://127.0.0.1:{port}"
    try:
        for _ in range(600):
            try:
                urllib.request.urlopen(f"{address}/v1/models", timeout=5).close()
                break
            except OSError:
                time.sleep(0.1)
        yield address
    finally:
        server.kill()
        server.wait()


def write_spec(folder: str, address: str, requests: int, settings: str, keys: str = "") -> Path:
    spec = Path(folder, "served.toml")
    spec.write_text(
        f"task = 'generate'\n[run]\nprocesses = 1\nwarmup = 0\ntimed = {requests}\n"
        f"[models.m]\nbackend = 'openai'\nurl = '{address}/v1'\n{keys}\n[inputs.x]\n{settings}"
    )
    return spec


def measure(address: str, requests: int, settings: str, keys: str = "") -> Report:
    with tempfile.TemporaryDirectory() as folder:
        report = run(write_spec(folder, address, requests, settings, keys), {}, show=False)
    cell: Report = report["cells"][0]
    return cell


def served_truth() -> None:
    """The stand-in has four slots, and takes 100 ms and then 10 ms a token: 10 requests a second.

    The truth is worked out from that alone, and from when the stand-in saw each request arrive.
    """
    for load in ("concurrency = 1", "concurrency = 4", "concurrency = 8", "rate = 6", "rate = 15"):
        with tempfile.NamedTemporaryFile("r") as log:
            flags = ["--ttft=100", "--tpot=10", "--slots=4", f"--log={log.name}"]
            with serving(*STAND_IN, *flags) as address:
                settings = "prompt = 'Hello'\nchat = true\nmax_new_tokens = 31\n"
                settings += f"objective = {{ ttft_ms = 1000, attainment = 0.001 }}\n{load}"
                metrics = measure(address, 120, settings)["metrics"]
            lines = [json.loads(line) for line in log]
        arrivals = [line["at"] for line in lines if "logprobs" not in line["body"]]
        truth = queue_figures(
            load, [at - arrivals[-1] + 120 / float(load.split()[-1]) for at in arrivals]
        )
        errors = {name: metrics[name] / value - 1 for name, value in truth.items()}
        worst = max(errors, key=lambda name: abs(errors[name]))
        print(f"{load}: the worst of {len(errors)} figures is {worst}, at {errors[worst]:+.1%}")


def served_chunks() -> None:
    """The stand-in makes a token every 10 ms, and sends them in each way that real servers do."""
    running = "extra_body.stream_options = { include_usage = true, continuous_usage_stats = true }"
    ways = {
        "one a chunk": ("", ""),
        "8 words, and then special tokens": ("--special-after=8", ""),
        "32 hidden tokens of reasoning first": ("--hidden=32", ""),
        "8 a chunk": ("--per-chunk=8", ""),
        "8 a chunk, each with its count": ("--per-chunk=8", running),
        "through a buffer of 20 chunks": ("--buffer-chunks=20", ""),
        "all at the end": ("--buffer", ""),
    }
    settings = "prompt = 'Hello'\nchat = true\nmax_new_tokens = 64\nignore_eos = true"
    for way, (flags, keys) in ways.items():
        with serving(*STAND_IN, "--ttft=50", "--tpot=10", *flags.split()) as address:
            per_token = measure(address, 5, settings, keys)["metrics"].get("tpot_ms")
        print(f"{way}: tpot_ms is {'absent' if per_token is None else f'{per_token:.2f}'}")


def queue_figures(load: str, arrivals: list[float]) -> dict[str, float]:
    """Plays the stand-in's queue. In a closed loop, a request arrives when an earlier one ends."""
    callers = int(load.split()[-1]) if load.startswith("concurrency") else 0
    ends: list[float] = []
    waits = []
    for index, arrival in enumerate(arrivals):
        if callers:
            arrival = ends[index - callers] if index >= callers else 0
        start = max(arrival, ends[index - 4] if index >= 4 else 0)
        ends.append(start + 0.4)
        waits.append(1000 * (start - arrival))
    rate = len(ends) / ends[-1]
    good = sum(wait + 100 <= 1000 for wait in waits)
    figures = {"tokens_per_s": 31 * rate, "requests_per_s": rate, "goodput": good / ends[-1]}
    figures |= {"ttft_ms": statistics.mean(waits) + 100, "tpot_ms": 10}
    for percent in (50, 95, 99):
        wait = statistics.quantiles(waits, n=100, method="inclusive")[percent - 1]
        figures[f"ttft_p{percent}_ms"] = wait + 100
        figures[f"tpot_p{percent}_ms"] = 10
        figures[f"latency_p{percent}_ms"] = wait + 400
    return figures


def spend(command: list[str], env: dict[str, str]) -> tuple[float, float]:
    """The CPU seconds of a program and its children, and the MiB of the largest of them."""
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(command, env={**os.environ, **env}, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"this failed: {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def aiperf(
    address: str, callers: int, requests: int, tokens: int, seed: int
) -> tuple[Report, float]:
    """Its report, and its CPU seconds."""
    env = packages("python-aiperf", "aiperf")
    with tempfile.TemporaryDirectory() as out:
        flags = {
            "model": "toy",
            "tokenizer": SMOLLM2,
            "url": address,
            "endpoint-type": "completions",
            "concurrency": callers,
            "request-count": requests,
            "isl": 32,
            "osl": tokens,
            "extra-inputs": "ignore_eos:true",
            "random-seed": seed,
            "artifact-dir": out,
            "ui": "none",
        }
        command = [sys.executable, "-m", "aiperf", "profile", "--streaming"]
        command += ["--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"]
        command += ["--extra-inputs=temperature:0"]
        seconds, _ = spend(command + [f"--{name}={value}" for name, value in flags.items()], env)
        return json.loads(Path(out, "profile_export_aiperf.json").read_text()), seconds


def is_busy(address: str) -> bool:
    with urllib.request.urlopen(f"{address}/slots", timeout=60) as slots:
        return any(slot["is_processing"] for slot in json.load(slots))


def served_peer() -> None:
    """Both tools at once, as one caller each of one llama-server, which must be on the PATH.

    On a small machine AIPerf's own processes slow the server, so runs apart would not compare.
    The server has one slot, so each request waits for one of the other tool's.
    """
    names = {
        "tokens_per_s": ("output_token_throughput", "avg"),
        "ttft_p50_ms": ("time_to_first_token", "p50"),
        "tpot_p50_ms": ("inter_token_latency", "p50"),
        "latency_p50_ms": ("request_latency", "p50"),
    }
    model = str(gguf_file("smollm2", "Q8_0"))
    figures: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    with (
        serving("llama-server", "-m", model, "-np", "1", "-t", "1", "-c", "1024") as address,
        ThreadPoolExecutor() as pool,
    ):
        for seed in range(3):
            peer = pool.submit(aiperf, address, 1, 14, 16, seed)
            while not (is_busy(address) or peer.done()):
                time.sleep(0.1)
            ours = measure(address, 12, "prompt_tokens = 32\nmax_new_tokens = 16")
            theirs, _ = peer.result()
            for name, (their_name, figure) in names.items():
                figures[name].append((ours["metrics"][name], theirs[their_name][figure]))
    for name, pairs in figures.items():
        sides = [", ".join(f"{value:.1f}" for value in side) for side in zip(*pairs, strict=True)]
        print(f"{name}: runner {sides[0]}; AIPerf {sides[1]}")


def served_client() -> None:
    """The cost of a chunk is the difference between two runs, which leaves out each tool's start."""
    tokens = 256
    counts = (512, 2048)
    chunks = tokens * (counts[1] - counts[0])
    settings = f"prompt_tokens = 32\nmax_new_tokens = {tokens}\nconcurrency = 256"
    with (
        serving(*STAND_IN, "--ttft=0", "--tpot=0") as address,
        tempfile.TemporaryDirectory() as out,
    ):
        ours = []
        for count in counts:
            spec = write_spec(out, address, count, settings)
            ours.append(spend([str(RUNNER), str(spec), "--out", out], {}))
        theirs = [aiperf(address, 256, count, tokens, 0)[1] for count in counts]
    rates = [chunks / (ours[1][0] - ours[0][0]), chunks / (theirs[1] - theirs[0])]
    print(
        f"chunks a CPU second: runner {rates[0]:.0f}, in {ours[1][1]:.0f} MiB; AIPerf {rates[1]:.0f}"
    )
