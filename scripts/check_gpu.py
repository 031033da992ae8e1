"""Checks each GPU road against the CPU's answers, on a seeded model, in a few minutes.

    python3 scripts/check_gpu.py RUNNER [--device cpu]

RUNNER is the binary, from `scripts/build_cuda.sh` if the candle backend is to be checked. This needs
torch, transformers and peft, and no network. A road whose library or device is missing is "not run".
`--device cpu` tries the script itself, and those roads that a CPU has too.
"""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent

# Each is a parity's tolerance. A model with random weights has many near ties for its best token.
SAME = "{ top1_agreement = 0.95, logprob_difference = 2e-3, kl_divergence = 1e-5 }"
EIGHT_BITS = "{ top1_agreement = 0.7, logprob_difference = 0.05, kl_divergence = 2e-3 }"
# Its answer loops, so one near tie that four bits turn is counted at most steps.
FOUR_BITS = "{ top1_agreement = 0.01, logprob_difference = 0.3, kl_divergence = 0.05 }"
# TF32 should not meet this.
FLOAT32 = "{ atol = 1e-4, rtol = 1e-5 }"

# The exported program makes a tensor of its own, on the device that it was exported for.
MODULE_SOURCE = """
import torch

class Module(torch.nn.Conv1d):
    def forward(self, x):
        return 10 * super().forward(x) + torch.ones(30, device=x.device)

def build():
    torch.manual_seed(0)
    return Module(64, 64, 3)
"""

LANGUAGE_MODEL = """
task = "generate"
inputs.words = { prompt_tokens = 64, max_new_tokens = 64 }
models.cpu = { backend = "candle", path = "model" }
"""
MODULE = """
task = "infer"
inputs.x = { random = true, shape = [8, 64, 32] }
models.cpu = { backend = "worker", builtin = "torch", files.model = "module.py" }
"""
CLASSIFIER = f"""
task = "infer"
inputs.x.image = "{ROOT}/specs/assets/pictures"
models.cpu = {{ backend = "onnx", path = "{ROOT}/specs/assets/shapes.onnx" }}
"""


def roads(device: str) -> dict[str, tuple[str, str, str]]:
    """Each road's spec with its reference, its own model's keys, and its tolerance."""
    candle = "backend = 'candle', path = 'model', device = 'cuda'"
    worker = "backend = 'worker', builtin = 'transformers', files.model = 'model'"
    placed = f"{worker}, options.device = '{device}'"
    budget = "options.max_memory = { 0 = '2MB', cpu = '1GB' }"
    module = "backend = 'worker', builtin = 'torch', files.model = 'module.py'"
    exported = module.replace("module.py", "module.pt2")
    onnx = f"backend = 'onnx', path = '{ROOT}/specs/assets/shapes.onnx'"
    language_models = {
        "candle": (candle, SAME),
        "candle, f16": (f"{candle}, dtype = 'f16'", EIGHT_BITS),
        "candle, q8_0": (f"{candle}, quantize = 'q8_0'", EIGHT_BITS),
        "candle, q8_0, offloaded": (f"{candle}, quantize = 'q8_0', gpu_layers = 2", EIGHT_BITS),
        "transformers": (placed, SAME),
        "transformers, int8": (f"{placed}, options.quantize = 'int8'", EIGHT_BITS),
        "transformers, nf4": (f"{placed}, options.quantize = 'nf4'", FOUR_BITS),
        "transformers, offloaded": (f"{worker}, {budget.replace('2MB', '8MB')}", SAME),
        "transformers, int8, offloaded": (
            f"{worker}, {budget}, options.quantize = 'int8'",
            EIGHT_BITS,
        ),
    }
    return {
        **{name: (LANGUAGE_MODEL, *road) for name, road in language_models.items()},
        "torch": (MODULE, f"{module}, options.device = '{device}'", FLOAT32),
        "torch, exported": (MODULE, f"{exported}, options.device = '{device}'", FLOAT32),
        "torch, second GPU": (MODULE, f"{module}, options.device = 'cuda:1'", FLOAT32),
        "onnx, cuda": (CLASSIFIER, f"{onnx}, provider = 'cuda'", FLOAT32),
        "onnx, tensorrt": (CLASSIFIER, f"{onnx}, provider = 'tensorrt'", FLOAT32),
    }


def write_models(folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=300,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=6,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.04,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder / "model")
    shutil.copytree(ROOT / "tests/fixtures/llm/tokenizer", folder / "model", dirs_exist_ok=True)
    # Its update is about 1 % of the weights, which is far less than a step of four bits.
    lora = peft.LoraConfig(
        r=8, lora_alpha=0.2, target_modules="all-linear", init_lora_weights=False
    )
    peft.get_peft_model(model, lora).save_pretrained(folder / "adapter")
    (folder / "module.py").write_text(MODULE_SOURCE)
    module = runpy.run_path(str(folder / "module.py"))["build"]()
    torch.export.save(torch.export.export(module, (torch.zeros(8, 64, 32),)), folder / "module.pt2")


def check(runner: Path, folder: Path, spec: str, keys: str, tolerance: str) -> tuple[str, str]:
    """The road's verdict, and what was found."""
    (folder / "road.toml").write_text(
        f"{spec}models.road = {{ {keys}, optional = true }}\n"
        f"parity = [{{ reference = 'cpu', candidate = 'road', tolerance = {tolerance} }}]\n"
    )
    shutil.rmtree(folder / "reports", ignore_errors=True)
    command = [str(runner), "road.toml", "--verify"]
    env = {**os.environ, "PYTHON": sys.executable}
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    if not (folder / "reports/road.json").exists():
        return "not run", ran.stderr
    report = json.loads((folder / "reports/road.json").read_text())
    for cell in report["cells"]:
        if cell["status"] != "ok":
            return "not run" if cell["status"] == "skipped" else "fail", cell["reason"]
    return report["verdict"], report["checks"][0]["message"]


def check_adapter(runner: Path, folder: Path, device: str) -> tuple[str, str]:
    """Holds an adapter on nf4 weights against PEFT itself, since rounding would hide its loss."""
    keys = (
        "backend = 'worker', builtin = 'transformers', files.model = 'model', "
        f"files.lora = 'adapter', options.quantize = 'nf4', options.device = '{device}'"
    )
    verdict, finding = check(runner, folder, LANGUAGE_MODEL, keys, FOUR_BITS)
    if verdict == "not run":
        return verdict, finding
    cells = json.loads((folder / "reports/road.json").read_text())["cells"]
    output = next(cell.get("output") for cell in cells if cell["model"] == "road")
    if output is None:
        return verdict, finding
    tokens = output["generated_tokens"]
    ids = torch.tensor([output["prompt_tokens"] + tokens[:-1]], device=device)
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    base = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "model", quantization_config=nf4, device_map=device
    )

    def distance(model: Any) -> float:
        rows = model(ids).logits[0, -len(tokens) :].detach().log_softmax(-1).cpu()
        own = rows[range(len(tokens)), tokens]
        return float((own - torch.tensor(output["logprobs"])).abs().mean())

    from_base = distance(base)
    from_adapted = distance(peft.PeftModel.from_pretrained(base, folder / "adapter"))
    finding = f"{from_adapted:.2g} nats from PEFT's answer, and {from_base:.2g} from the base's"
    return "pass" if from_adapted < from_base / 4 else "fail", finding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", type=Path)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    verdicts = set()
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder))
        for name, road in roads(arguments.device).items():
            verdict, finding = check(arguments.runner.resolve(), Path(folder), *road)
            verdicts.add(verdict)
            print(f"{verdict}: {name}: {finding.strip()}", flush=True)
        verdict, finding = check_adapter(arguments.runner.resolve(), Path(folder), arguments.device)
        verdicts.add(verdict)
        print(f"{verdict}: transformers, nf4, with an adapter: {finding.strip()}")
    sys.exit(0 if verdicts - {"not run"} == {"pass"} else 1)


if __name__ == "__main__":
    main()
