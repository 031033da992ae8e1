"""`transformers`, through `generate`, on any device.

files.model: a model's folder. files.lora: a PEFT adapter's folder, merged at load (optional).
options.device: "cpu" (the default), "cuda", ... options.dtype: "f32" (the default), "f16", "bf16".
options.quantize: "int8", "nf4" or "fp4", by bitsandbytes.
options.device_map, options.max_memory: in place of `device`, spread the model as accelerate does.
"""

from __future__ import annotations

import importlib
from collections import Counter
from datetime import datetime
from typing import Any

import runner_worker

DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
QUANTISATIONS: dict[str, dict[str, Any]] = {
    "int8": {"load_in_8bit": True},
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    "fp4": {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"},
}
OPTIONS = ("device", "dtype", "quantize", "device_map", "max_memory")


def need(package: str, cell: runner_worker.Cell) -> Any:
    try:
        module = importlib.import_module(package)
    except ImportError as cause:
        raise runner_worker.Unavailable(f"needs: pip install {package}") from cause
    cell.versions[package] = module.__version__
    return module


def check_options(options: dict[str, Any]) -> None:
    for name in set(options) - set(OPTIONS):
        raise ValueError(f"options.{name} is not one of {', '.join(OPTIONS)}")
    if "device" in options and ("device_map" in options or "max_memory" in options):
        raise ValueError("options.device cannot go with `device_map` or `max_memory`: keep one")
    if options.get("dtype", "f32") not in [*DTYPES, *DTYPES.values()]:
        raise ValueError(f"options.dtype is `{options['dtype']}`, not one of {', '.join(DTYPES)}")
    if options.get("quantize", "int8") not in QUANTISATIONS:
        kinds = ", ".join(QUANTISATIONS)
        raise ValueError(f"options.quantize is `{options['quantize']}`, not one of {kinds}")


def placement(cell: runner_worker.Cell, torch: Any) -> dict[str, Any]:
    """The arguments that put the model on its devices, all of which must be there."""
    options = cell.options
    # TOML's keys are text, and accelerate knows a GPU by its number.
    budgets = options.get("max_memory", {}).items()
    max_memory = {int(name) if name.isdigit() else name: size for name, size in budgets}
    device_map = options.get("device_map", "auto" if max_memory else None)
    if isinstance(device_map, dict):
        devices = [*device_map.values(), *max_memory]
    elif device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        # With no GPU, these would put everything on the CPU, under an offloaded model's name.
        devices = [*max_memory] or ["cuda"]
    else:
        devices = [options.get("device", "cpu") if device_map is None else device_map]
    for device in set(devices) - {"disk"}:
        try:
            torch.zeros(1, device=device)
        except (AssertionError, ImportError, RuntimeError) as cause:
            raise runner_worker.Unavailable(f"torch has no {device}: {cause}") from cause
    if device_map is None and "quantize" not in options:
        return {}
    need("accelerate", cell)
    return {
        "device_map": devices[0] if device_map is None else device_map,
        "max_memory": max_memory or None,
    }


def load_model(cell: runner_worker.Cell, torch: Any, transformers: Any) -> Any:
    options = cell.options
    dtype = options.get("dtype", "f32")
    arguments = {"dtype": DTYPES.get(dtype, dtype), **placement(cell, torch)}
    if "quantize" in options:
        need("bitsandbytes", cell)
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(
            bnb_4bit_compute_dtype=arguments["dtype"],
            llm_int8_enable_fp32_cpu_offload="device_map" in options or "max_memory" in options,
            **QUANTISATIONS[options["quantize"]],
        )
    model = transformers.AutoModelForCausalLM.from_pretrained(cell.files["model"], **arguments)
    if "lora" in cell.files:
        adapted = need("peft", cell).PeftModel.from_pretrained(model, cell.files["lora"])
        model = adapted.merge_and_unload()
    if "device_map" not in arguments:
        return model.to(options.get("device", "cpu")).eval()
    cell.notes.append(describe_placement(model, "quantize" in options))
    return model.eval()


def describe_placement(model: Any, should_be_quantised: bool) -> str:
    """Layers that are offloaded stay in floats, so the report says how many were quantised."""
    linear = [layer for layer in model.modules() if hasattr(layer, "in_features")]
    quantised = sum(type(layer).__module__.startswith("bitsandbytes") for layer in linear)
    if should_be_quantised and not quantised:
        raise ValueError("options.quantize left every layer as it was: give the GPU more memory")
    devices = Counter(str(layer.weight.device).replace("meta", "offloaded") for layer in linear)
    places = ", ".join(f"{count} {device}" for device, count in devices.items())
    return f"of {len(linear)} linear layers, {quantised} are quantised; by place: {places}"


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import torch
            import transformers
        except ImportError as cause:
            raise runner_worker.Unavailable("needs: pip install torch transformers") from cause
        cell.versions.update(torch=torch.__version__, transformers=transformers.__version__)
        check_options(cell.options)
        torch.set_num_threads(cell.threads)
        torch.set_grad_enabled(False)
        self.cell = cell
        self.torch = torch
        # This class takes tokenizer.json as it is; a model's own class may rebuild parts of it.
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(cell.files["model"])
        self.model = load_model(cell, torch, transformers)
        self.device = "cpu" if self.model.device.type == "meta" else self.model.device
        config = self.model.config.get_text_config()
        self.context = getattr(config, "max_position_embeddings", None) or 2**31

        # Replaced whole, so that a model's own penalties and cut-offs do not apply.
        settings = cell.input
        end_tokens = self.model.generation_config.eos_token_id
        sampling = {name: settings.get(name, 0) for name in ("temperature", "top_p", "top_k")}
        self.model.generation_config = transformers.GenerationConfig(
            eos_token_id=None if settings["ignore_eos"] else end_tokens,
            pad_token_id=0,
            do_sample=settings["temperature"] > 0,
            repetition_penalty=float(settings.get("repetition_penalty", 1)),
            output_logits=True,
            output_scores=True,
            return_dict_in_generate=True,
            **(sampling if settings["temperature"] > 0 else {}),
        )

    def reset(self) -> None:
        self.torch.manual_seed(self.cell.seed)

    def encode(self) -> list[int]:
        messages = self.cell.messages()
        if messages:
            text = self.tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=True,
                tokenize=False,
                # This is the `candle` backend's date, so that the prompt is the same every day.
                strftime_now=datetime(2024, 7, 26).strftime,
            )
        else:
            text = self.cell.prompt()
        ids = self.tokenizer.encode(text, add_special_tokens=not messages)
        return list(ids[: self.cell.input.get("truncate")])

    def tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, split_special_tokens=True))

    def call(self) -> dict[str, Any]:
        prompt, settings = self.encode(), self.cell.input
        limit = min(self.context, settings.get("max_length") or self.context)
        if len(prompt) >= limit:
            raise ValueError(f"{len(prompt)} prompt tokens fill max_length or the context: {limit}")
        ids = self.torch.tensor([prompt], device=self.device)
        result = self.model.generate(
            ids,
            attention_mask=self.torch.ones_like(ids),
            max_new_tokens=min(settings["max_new_tokens"], limit - len(prompt)),
            streamer=FirstToken(self.cell),
        )
        tokens = result.sequences[0, len(prompt) :].tolist()
        greedy = result.scores if settings["temperature"] == 0 else []
        return {
            "prompt_tokens": prompt,
            "generated_tokens": tokens,
            "logprobs": [
                float(logits[0].float().log_softmax(-1)[token])
                for logits, token in zip(result.logits, tokens, strict=True)
            ],
            "margins": [-float(logits[0].topk(2).values.diff()) for logits in greedy],
            "generated_text": self.tokenizer.decode(tokens, skip_special_tokens=True),
        }

    def score(self, prompt_tokens: list[int], tokens: list[int]) -> Any:
        """Log-probabilities, [len(tokens), vocabulary]: `tokens[i]` is drawn from row i."""
        if len(prompt_tokens) + len(tokens) > self.context:
            raise ValueError(f"the model's context is only {self.context}: lower `context`")
        ids = self.torch.tensor([[*prompt_tokens, *tokens[:-1]]], device=self.device)
        logits = self.model(ids, use_cache=False, logits_to_keep=len(tokens)).logits[0]
        return logits[-len(tokens) :].float().log_softmax(-1).cpu().numpy()

    def metrics(self) -> dict[str, int]:
        cuda = self.torch.cuda
        if not cuda.is_initialized():
            return {}
        peaks = [cuda.max_memory_allocated(device) for device in range(cuda.device_count())]
        return {"peak_device_bytes": sum(peaks)}


class FirstToken:
    """A streamer. It is given the prompt, then each new token once that has reached the host."""

    def __init__(self, cell: runner_worker.Cell) -> None:
        self.cell, self.prompted = cell, False

    def put(self, _: Any) -> None:
        if self.prompted:
            self.cell.first_token()
        self.prompted = True

    def end(self) -> None:
        pass


runner_worker.serve(Model)
