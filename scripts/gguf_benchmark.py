"""The benchmark of `benchmark.py` that sets the candle backend against llama.cpp, on GGUF files."""

import statistics
import subprocess
from pathlib import Path

from harness import OUT, ROOT, Report, llama_peer, python, run, torch_peers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = ("Q8_0", "Q4_0", "Q4_K_M", "Q6_K")
# Layers, and the widths of the model, its MLP and its keys.
SIZES = {"smollm2": (30, 576, 1536, 192), "wide": (4, 2048, 8192, 512)}

# "wide" has seeded weights, and four layers of the size that a model of 1B parameters has.
CONVERT = """
import pathlib, tempfile, huggingface_hub, to_gguf, torch, transformers
folder = huggingface_hub.snapshot_download('{source}', allow_patterns=['*.json', '*.safetensors'])
with tempfile.TemporaryDirectory() as wide:
    if '{model}' == 'wide':
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(
            folder, hidden_size=2048, intermediate_size=8192, num_hidden_layers=4,
            num_attention_heads=32, num_key_value_heads=8, head_dim=64)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(wide)
        transformers.PreTrainedTokenizerFast.from_pretrained(folder).save_pretrained(wide)
        folder = wide
    to_gguf.convert(pathlib.Path(folder), pathlib.Path('{out}'), 'f16')
"""

QUANTISE = """
import llama_cpp, llama_cpp._logger
llama_cpp._logger.set_verbose(False)
settings = llama_cpp.llama_model_quantize_default_params()
settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_{kind}
assert llama_cpp.llama_model_quantize(b'{source}', b'{out}', settings) == 0
"""


def gguf_file(model: str, kind: str) -> Path:
    """Makes the file on first use. llama.cpp's own quantiser makes all but F16."""
    out = OUT / f"{model}-{kind.lower()}.gguf"
    if out.exists():
        return out
    if kind == "F16":
        code = CONVERT.format(source=SMOLLM2, model=model, out=out)
        python(code, str(ROOT / "scripts"), torch_peers())
    else:
        code = QUANTISE.format(source=gguf_file(model, "F16"), kind=kind, out=out)
        python(code, str(OUT), llama_peer())
    return out


def machine_limit(name: str, threads: int) -> float:
    """What one of the C programs here measures: bytes streamed, or products made, in a second."""
    program = OUT / name
    source = ROOT / f"scripts/{name}.c"
    subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", program], check=True)
    return float(subprocess.check_output([program, str(threads)]))


def products_of_a_token(model: str) -> int:
    """In prefill. The last layer makes only queries, keys and values for all but the last token."""
    layers, width, inner, keys = SIZES[model]
    attention_input = width * (width + 2 * keys)
    return layers * attention_input + (layers - 1) * width * (width + 3 * inner)


def median_ratios(ours: Report, theirs: Report) -> list[float]:
    """Of prefill's speed and of decoding's, over the rounds in which the two took turns."""

    def stages(process: Report) -> list[float]:
        prefill = sum(process["first_token_ms"])
        return [prefill, sum(process["samples_ms"]) - prefill]

    rounds = list(zip(ours["processes"], theirs["processes"], strict=True))
    return [
        statistics.median(stages(other)[stage] / stages(own)[stage] for own, other in rounds)
        for stage in range(2)
    ]


def compare(model: str, kind: str, *flags: str) -> None:
    file = gguf_file(model, kind)
    env = {**llama_peer(), "GGUF": str(file)}
    cells = run(ROOT / "specs/peers/gguf.toml", env, *flags, show=False)["cells"]
    for threads in (1, 2):
        theirs, ours = (cell for cell in cells if cell["axes"]["threads"] == threads)
        ratios = median_ratios(ours, theirs)
        rates = [ours["metrics"][f"{stage}_tokens_per_s"] for stage in ("prefill", "decode")]
        memory = [cell["metrics"]["peak_rss_bytes"] / 2**20 for cell in (ours, theirs)]
        # Both models use their embedding as the output matrix, so each token reads the whole file.
        share = rates[1] * file.stat().st_size / machine_limit("stream_memory", threads)
        of_peak = (
            rates[0] * products_of_a_token(model) / (threads * machine_limit("peak_products", 1))
        )
        print(
            f"{model} {kind}, {len(ours['output']['prompt_tokens'])} tokens, {threads} threads: "
            f"prefill {rates[0]:.0f}/s, {ratios[0]:.2f}x, {of_peak:.0%} of the peak; "
            f"decoding {rates[1]:.1f}/s, "
            f"{ratios[1]:.2f}x, {share:.0%} of streaming; {memory[0]:.0f} MiB against {memory[1]:.0f}",
            flush=True,
        )


def gguf() -> None:
    """pip compiles llama.cpp for this CPU, which takes some minutes the first time."""
    for name in ("stream_memory", "peak_products"):
        print(f"{name}, in 10⁹ a second:", [round(machine_limit(name, n) / 1e9) for n in (1, 2)])
    deep = ["--set=inputs.words.prompt_tokens=2048", "--warmup=0", "--timed=1", "--processes=2"]
    for model in SIZES:
        for kind in KINDS:
            compare(model, kind)
        compare(model, "Q4_K_M", *deep)
