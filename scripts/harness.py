"""What every benchmark needs: the binary, its peers' packages, and a way to run a spec."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RUNNER = ROOT / "target/release/runner"
OUT = ROOT / "target/benchmarks"

Report = dict[str, Any]


def packages(name: str, *requirements: str) -> dict[str, str]:
    """The environment in which Python finds these packages, installed on first use."""
    folder = ROOT / "target/tmp" / name
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*pip, *requirements], check=True)
    return {"PYTHON": sys.executable, "PYTHONPATH": str(folder)}


def light_peers() -> dict[str, str]:
    return packages("python", "-r", str(ROOT / "requirements.txt"))


def torch_peers() -> dict[str, str]:
    heavy = [
        "torch",
        "torchaudio",
        "transformers",
        "peft",
        "gguf",
        "ml-dtypes",
        "s3tokenizer",
        "onnx",
        "onnxruntime",
        "soundfile",
    ]
    return packages("python-torch", *heavy)


def llama_peer() -> dict[str, str]:
    return packages("python-llama", "llama-cpp-python")


def run(spec: Path, env: dict[str, str], *flags: str, show: bool = True) -> Report:
    """Runs a spec, and returns its report. With `show`, what it printed is passed on."""
    with tempfile.TemporaryDirectory() as out:
        command = [str(RUNNER), str(spec), "--out", out, *flags]
        ran = subprocess.run(
            command, env={**os.environ, **env}, capture_output=True, text=True, check=False
        )
        written = list(Path(out).glob("*.json"))
        if not written:
            sys.exit(ran.stderr)
        if show:
            print(ran.stdout, flush=True)
        text = written[0].read_text()
        (OUT / written[0].name).write_text(text)
    report: Report = json.loads(text)
    return report


def python(code: str, folder: str, env: dict[str, str]) -> None:
    subprocess.run([sys.executable, "-c", code], cwd=folder, env={**os.environ, **env}, check=True)
