"""Writes tests/fixtures/llm: tiny random models, and what transformers generates with them.

    python3 scripts/make_llm_fixtures.py [tiny] [families] [perplexity] [rounded] [smollm2]

It needs torch, transformers, peft, gguf and pyarrow.

A case's model is the files of `tokenizer/` and of its `model` folder, with `config`, if it has
one, in place of config.json; or else the GGUF file that `model` names.
"""

from __future__ import annotations

import itertools
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import peft
import pyarrow.parquet
import to_gguf
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

OUT = Path(__file__).resolve().parent.parent / "tests/fixtures/llm"
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
MARGIN = 2e-3  # a smaller lead could be lost to rounding on another CPU
ROUNDED_MARGIN = 0.15  # quantised products round their activations too, and transformers does not
SENTENCE = "the quick brown fox jumps over the lazy dog, and then the other foxes rest in the café"
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|turn|>' + message['role'] + '\\n' + message['content'] + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"
)
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 300,
    "max_position_embeddings": 256,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **SHAPE}
MISTRAL = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], **SHAPE}
# As in published Qwen2 configs, there is a window, and it is switched off.
QWEN2 = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], **SHAPE}
QWEN2.update(sliding_window=8, use_sliding_window=False, max_window_layers=2)
QWEN3 = {**QWEN2, "model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "head_dim": 24}
# Its sixth layer is the first that sees beyond the window.
GEMMA3 = {
    **{key: value for key, value in SHAPE.items() if key != "hidden_act"},
    "model_type": "gemma3_text",
    "architectures": ["Gemma3ForCausalLM"],
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 7,
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "sliding_window": 8,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    "tie_word_embeddings": False,
}
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 64}
ROPES: dict[str, dict[str, Any]] = {
    "linear": {"factor": 4.0},
    "llama3": {**STRETCH, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": STRETCH,
}
FLOAT_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
BLOCK_TYPES = {"q8_0": gguf.GGMLQuantizationType.Q8_0, "q4_0": gguf.GGMLQuantizationType.Q4_0}
PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
PROMPTS = [
    "Fix this function:\n\ndef factorial(n):\n    return n * factorial(n)",
    "Why is the sky blue?",
    "Write a short story about a lighthouse keeper.",
    "List 3 ways to make a loop over 1,000,000 rows faster.",
    "Décris la ville de Paris en été, s'il te plaît.",
]


def write(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def write_cases(path: Path, cases: dict[str, Any]) -> None:
    """One case to a line."""
    lines = [f'"{name}": {json.dumps(case, ensure_ascii=False)}' for name, case in cases.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def write_tokenizer() -> None:
    library: Any = tokenizers  # the 0.x that transformers needs, not the 1.x that mypy may find
    byte_level = library.pre_tokenizers.ByteLevel
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    trainer = library.trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<s>", "</s>", "<|turn|>"],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([SENTENCE], trainer)
    assert tokenizer.get_vocab_size() == 300
    tokenizer.post_processor = library.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    write(OUT / "tokenizer/tokenizer_config.json", settings)
    tokenizer.save(str(OUT / "tokenizer/tokenizer.json"), pretty=False)


def write_model(name: str, config: dict[str, Any], dtype: Any, sharded: bool = False) -> None:
    write(OUT / name / "config.json", config)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(OUT / name)
    )
    torch.manual_seed(sum(name.encode()))
    weights = {}
    for key, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape)
        weights[key] = (1 + 0.3 * noise if "norm" in key else 0.2 * noise).to(dtype)
    files = {
        key: f"model-0000{1 + index % 2}-of-00002.safetensors" if sharded else "model.safetensors"
        for index, key in enumerate(weights)
    }
    for file in set(files.values()):
        shard = {key: value for key, value in weights.items() if files[key] == file}
        save_file(shard, OUT / name / file, {"format": "pt"})
    if sharded:
        size = sum(value.nbytes for value in weights.values())
        index = {"metadata": {"total_size": size}, "weight_map": files}
        write(OUT / name / "model.safetensors.index.json", index)


def load(source: Path | str, **options: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, **options)


def write_adapter(name: str, model: Any, base: str, spread: float, **options: Any) -> Any:
    torch.manual_seed(sum(name.encode()))
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options))
    for key, parameter in adapted.named_parameters():
        if "lora_B" in key:
            parameter.normal_(std=spread)
    adapted.save_pretrained(OUT / name, save_embedding_layers=False)
    (OUT / name / "README.md").unlink(missing_ok=True)
    config = to_gguf.read(OUT / name / "adapter_config.json")
    config.update(base_model_name_or_path=base, target_modules=sorted(config["target_modules"]))
    write(OUT / name / "adapter_config.json", config)
    return adapted.eval()


def greedy(model: Any, tokenizer: Any, prompt: str, settings: dict[str, Any]) -> dict[str, Any]:
    chat = settings.get("chat", False)
    text = prompt
    if chat:
        messages = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    ids = tokenizer.encode(text, add_special_tokens=not chat)[: settings.get("truncate")]
    tokens: list[int] = []
    logprobs = []
    margins = []
    cache = None
    for _ in range(settings["max_new_tokens"]):
        step = model(torch.tensor([tokens[-1:] or ids]), cache=cache, use_cache=True)
        best = step.logits[0, -1].log_softmax(-1).topk(2)
        cache = step.cache
        tokens.append(int(best.indices[0]))
        logprobs.append(round(float(best.values[0]), 6))
        margins.append(float(best.values[0] - best.values[1]))
    return {
        "prompt": prompt,
        "settings": settings,
        "prompt_tokens": ids,
        "generated_tokens": tokens,
        "logprobs": logprobs,
        "generated_text": tokenizer.decode(tokens, skip_special_tokens=True),
        "first_margin": round(margins[0], 4),
        "least_margin": round(min(margins), 4),
    }


def tiny_case(
    model: str,
    config: dict[str, Any] | None = None,
    lora: str | None = None,
    gguf_kind: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    case: dict[str, Any] = {"model": model, "config": config, "lora": lora}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for source in (model, "tokenizer"):
            shutil.copytree(OUT / source, folder, dirs_exist_ok=True)
        if config:
            write(folder / "config.json", config)
        if gguf_kind:
            case = {"model": f"{model}-{gguf_kind}.gguf", "config": None, "lora": None}
            to_gguf.convert(folder, OUT / case["model"], gguf_kind)
        network = peft.PeftModel.from_pretrained(load(folder), OUT / lora) if lora else load(folder)
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(OUT / "tokenizer")
        settings = {"max_new_tokens": 24, "ignore_eos": True, **settings}
        loose = gguf_kind == "q8_0"
        for attempt in range(100):
            found = greedy(network, tokenizer, f"{attempt + 12} times {SENTENCE}", settings)
            varied = len(set(found["generated_tokens"])) >= 12
            if varied and found["least_margin"] > MARGIN and found["first_margin"] > 0.5 * loose:
                return {**case, "loose": loose, **found}
    raise SystemExit(f"no prompt gives clear and varied tokens for {case}")


def tiny() -> None:
    write_tokenizer()
    write_model("llama", LLAMA, torch.bfloat16)
    biased = {"tie_word_embeddings": False, "attention_bias": True, "mlp_bias": True}
    write_model("sharded", {**LLAMA, **biased}, torch.bfloat16, sharded=True)
    write_model("head-dim", {**LLAMA, "head_dim": 24}, torch.bfloat16)
    write_model("narrow", {**LLAMA, "intermediate_size": 80}, torch.float16)
    write_model("qwen2", QWEN2, torch.float16)
    options = {"r": 4, "lora_alpha": 6, "target_modules": PROJECTIONS}
    write_adapter("lora", load(OUT / "llama"), "llama", 0.2, **options)
    write_adapter("rslora", load(OUT / "llama"), "llama", 0.2, use_rslora=True, **options)

    cases = {name: tiny_case(name) for name in ("llama", "sharded", "head-dim", "narrow", "qwen2")}
    cases["mistral"] = tiny_case("llama", {**MISTRAL, "sliding_window": 8})
    unrotated = {key: value for key, value in LLAMA.items() if key != "rope_theta"}
    for kind, keys in ROPES.items():
        # Configs of the time of linear scaling call the key `type`.
        old = {"type" if kind == "linear" else "rope_type": kind, **keys}
        new = {"rope_type": kind, "rope_theta": LLAMA["rope_theta"], **keys}
        cases[f"{kind}-old"] = tiny_case("llama", {**LLAMA, "rope_scaling": old})
        cases[f"{kind}-new"] = tiny_case("llama", {**unrotated, "rope_parameters": new})
        assert cases[f"{kind}-old"]["logprobs"] == cases[f"{kind}-new"]["logprobs"]
    for name in ("lora", "rslora"):
        cases[name] = tiny_case("llama", lora=name)
    cases["chat"] = tiny_case("llama", chat=True)
    cases["truncate"] = tiny_case("llama", truncate=9)
    for name, case in cases.items():
        assert name == "llama" or case["generated_tokens"] != cases["llama"]["generated_tokens"]
    cases["gguf-llama3"] = tiny_case("llama", cases["llama3-old"]["config"], gguf_kind="f16")
    cases["gguf-qwen2"] = tiny_case("qwen2", gguf_kind="f16", chat=True)
    cases["gguf-q8_0"] = tiny_case("llama", gguf_kind="q8_0")
    write_cases(OUT / "expected.json", cases)


def families() -> None:
    """Writes the cases of Qwen3 and Gemma 3, and those of a penalty and of a longer chat."""
    write_model("qwen3", QWEN3, torch.bfloat16)
    write_model("gemma3", GEMMA3, torch.bfloat16)
    cases = {name: tiny_case(name) for name in ("qwen3", "gemma3")}
    changes = {"query_pre_attn_scalar": 9, "sliding_window_pattern": 2, "rope_local_base_freq": 50}
    cases["gemma3-old"] = tiny_case("gemma3", {**GEMMA3, **changes})
    # This is the layout in which transformers 5 saves the same config.
    saved = transformers.AutoConfig.for_model(**{**GEMMA3, **changes}).to_diff_dict()
    cases["gemma3-new"] = tiny_case("gemma3", saved)
    for name in ("qwen3", "gemma3"):
        cases[f"gguf-{name}"] = tiny_case(name, gguf_kind="f16")
    write_cases(OUT / "families.json", cases)

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(OUT / "tokenizer")
    ids = torch.tensor([tokenizer.encode(SENTENCE)])
    settings: dict[str, Any] = {
        "max_new_tokens": 24,
        "do_sample": False,
        "eos_token_id": None,
        "pad_token_id": 0,
    }
    settings["attention_mask"] = torch.ones_like(ids)
    tokens = load(OUT / "llama").generate(ids, repetition_penalty=1.5, **settings)
    assert not torch.equal(tokens, load(OUT / "llama").generate(ids, **settings))
    turns = {"system": "be brief", "assistant": "the fox", "user": "and then"}
    chat = [{"role": role, "content": content} for role, content in turns.items()]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    cases = {
        "penalty": {"prompt": SENTENCE, "generated_tokens": tokens[0, ids.shape[1] :].tolist()},
        "chat": {"messages": chat, "ids": tokenizer.encode(text, add_special_tokens=False)},
    }
    write_cases(OUT / "prompts.json", cases)


def perplexity() -> None:
    """Scores the start of the shipped corpus with `llama`, and with its adapter."""
    context = 128
    table = pyarrow.parquet.read_table(OUT.parents[2] / "specs/assets/corpus.parquet")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(OUT / "tokenizer")
    ids = tokenizer.encode("\n\n".join(table["text"].to_pylist()[:150]))
    windows = torch.tensor(ids[: len(ids) // context * context]).view(-1, context)
    windows[:, 0] = tokenizer.bos_token_id
    adapted = peft.PeftModel.from_pretrained(load(OUT / "llama"), OUT / "lora")
    base, tuned = (
        model(windows).logits[:, context // 2 : -1].double().log_softmax(-1)
        for model in (load(OUT / "llama"), adapted)
    )
    scored = windows[:, context // 2 + 1 :, None]
    figures = {
        "windows": len(windows),
        "base": float((-base.gather(2, scored).mean()).exp()),
        "tuned": float((-tuned.gather(2, scored).mean()).exp()),
        "kl_divergence": float((base.exp() * (base - tuned)).sum(-1).mean()),
        "top1_agreement": float((base.argmax(-1) == tuned.argmax(-1)).double().mean()),
    }
    write(OUT / "perplexity.json", figures)


def load_rounded(folder: Path, kind: str) -> Any:
    """The model, with each matrix rounded to `kind` and back to f32."""
    model = load(folder)
    for matrix in model.parameters():
        if matrix.ndim != 2:
            continue
        if kind in FLOAT_TYPES:
            matrix.copy_(matrix.to(FLOAT_TYPES[kind]))
        else:
            blocks = gguf.quants.quantize(matrix.detach().numpy(), BLOCK_TYPES[kind])
            matrix.copy_(torch.from_numpy(gguf.quants.dequantize(blocks, BLOCK_TYPES[kind])))
    return model


def largest_difference(first: dict[str, Any], second: dict[str, Any]) -> float:
    pairs = zip(first["logprobs"], second["logprobs"], strict=True)
    return float(max(abs(one - other) for one, other in pairs))


def rounded() -> None:
    """Writes one case for each way of storing the matrices, all with one model and one prompt.

    The model is saved in f32, since rounding a narrower one to f16 would change nothing.
    """
    write_model("f32", {**LLAMA, "hidden_size": 32, "intermediate_size": 64}, torch.float32)
    models = {kind: load_rounded(OUT / "f32", kind) for kind in [*FLOAT_TYPES, *BLOCK_TYPES]}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(OUT / "tokenizer")
    settings = {"max_new_tokens": 8, "ignore_eos": True}
    for attempt in range(5000):
        prompt = f"{SENTENCE} {attempt}"
        cases = {}
        for kind, model in models.items():
            case = greedy(model, tokenizer, prompt, settings)
            if case["least_margin"] < ROUNDED_MARGIN or len(set(case["generated_tokens"])) < 4:
                break
            cases[kind] = {"model": "f32", **case}
        else:
            for first, second in itertools.combinations(cases, 2):
                # Otherwise a test could pass with the weights stored as another kind.
                assert largest_difference(cases[first], cases[second]) > 1e-3, (first, second)
            write_cases(OUT / "rounded.json", cases)
            return
    raise SystemExit("no prompt gives clear and varied tokens for every rounding")


def smollm2() -> None:
    model = load(REAL, revision=REVISION)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(REAL, revision=REVISION)
    settings = {"max_new_tokens": 64, "ignore_eos": True, "chat": True}
    options = {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [3, 11, 19, 27]}
    cases = {}
    for variant in ("base", "lora"):
        if variant == "lora":
            model = write_adapter("smollm2-lora", model, REAL, 0.3, r=2, lora_alpha=8, **options)
        for index, prompt in enumerate(PROMPTS):
            case = cases[f"{variant}/p{index}"] = greedy(model, tokenizer, prompt, settings)
            if case["least_margin"] <= MARGIN:
                print(f"{variant}/p{index} has a near tie: change its prompt", file=sys.stderr)
    write_cases(OUT / "smollm2.json", cases)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    parts = {part.__name__: part for part in (tiny, families, perplexity, rounded, smollm2)}
    for name in sys.argv[1:] or parts:
        parts[name]()
