"""`transformers`, through `generate`, on any device.

files.model: a decoder's folder, or an encoder-decoder's.
files.lora: a PEFT adapter's folder (optional).
options.device: "cpu" (the default), "cuda", ... options.dtype: "f32" (the default), "f16", "bf16".
options.quantize: "int8", "nf4" or "fp4", by bitsandbytes.
options.device_map, options.max_memory: in place of `device`, spread the model as accelerate does.
options.tf32: true lets an NVIDIA GPU round float32 products to 10 bits.
options.trust_remote_code: true runs the Python code that the model's folder holds.
"""

from __future__ import annotations

import importlib
import json
import warnings
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import runner_worker

DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
QUANTISATIONS: dict[str, dict[str, Any]] = {
    "int8": {"load_in_8bit": True},
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    "fp4": {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"},
}
OPTIONS = ("device", "dtype", "quantize", "device_map", "max_memory", "tf32", "trust_remote_code")

# The keys of generation_config.json, sorted as the `candle` backend's decoding.rs sorts them.
HARMLESS = """
    bos_token_id decoder_start_token_id eos_token_id pad_token_id
    max_length max_new_tokens
    do_sample epsilon_cutoff eta_cutoff min_p temperature top_h top_k top_p typical_p
    diversity_penalty early_stopping length_penalty low_memory num_beam_groups
    assistant_confidence_threshold assistant_lookbehind attn_implementation cache_config
    compile_config disable_compile max_cache_len max_matching_ngram_size num_assistant_tokens
    num_assistant_tokens_schedule output_attentions output_hidden_states output_logits
    output_scores prefill_chunk_size prompt_lookup_num_tokens remove_invalid_values
    renormalize_logits return_dict_in_generate target_lookbehind transformers_version
    trust_remote_code use_cache"""
OFF_AT_0 = """
    encoder_no_repeat_ngram_size frequency_penalty min_length min_new_tokens no_repeat_ngram_size
    penalty_alpha presence_penalty"""
OFF_AT_1 = "encoder_repetition_penalty guidance_scale num_beams num_return_sequences"
ALWAYS_ON = """
    bad_words_ids begin_suppress_tokens constraints dola_layers exponential_decay_length_penalty
    force_words_ids forced_bos_token_id forced_eos_token_id max_time sequence_bias stop_strings
    suppress_tokens token_healing watermarking_config"""


def need(package: str, cell: runner_worker.Cell) -> Any:
    try:
        module = importlib.import_module(package)
    except ImportError as cause:
        raise runner_worker.Unavailable(f"needs: pip install {package}") from cause
    cell.versions[package] = module.__version__
    return module


def check_options(options: dict[str, Any]) -> None:
    if "device" in options and ("device_map" in options or "max_memory" in options):
        raise ValueError("options.device cannot go with `device_map` or `max_memory`: keep one")
    if options.get("dtype", "f32") not in [*DTYPES, *DTYPES.values()]:
        raise ValueError(f"options.dtype is `{options['dtype']}`, not one of {', '.join(DTYPES)}")
    if options.get("quantize", "int8") not in QUANTISATIONS:
        kinds = ", ".join(QUANTISATIONS)
        raise ValueError(f"options.quantize is `{options['quantize']}`, not one of {kinds}")
    for name in ("tf32", "trust_remote_code"):
        if not isinstance(options.get(name, False), bool):
            raise TypeError(f"options.{name} is {options[name]!r}, not true or false")


def is_accepted(key: str, value: Any) -> bool:
    """Whether a setting of the model's is followed, or leaves a greedy answer as it is."""
    if value is False or value in (None, [], {}):
        return True
    if key == "repetition_penalty":
        return type(value) in (int, float) and value > 0
    if key == "cache_implementation":
        return bool(value != "quantized")
    if key in OFF_AT_0.split():
        return bool(value == 0)
    if key in OFF_AT_1.split():
        return bool(value == 1)
    return key.startswith("_") or key in HARMLESS.split()


def own_penalty(folder: Path) -> dict[str, Any] | None:
    """The repetition penalty that the model's files give. Fails if they ask for more than that."""
    path = folder / "generation_config.json"
    if path.exists():
        settings = json.loads(path.read_bytes())
    else:
        path = folder / "config.json"
        known = f"repetition_penalty {OFF_AT_0} {OFF_AT_1} {ALWAYS_ON}".split()
        config = json.loads(path.read_bytes())
        settings = {key: value for key, value in config.items() if key in known}
    if refused := [key for key, value in settings.items() if not is_accepted(key, value)]:
        raise ValueError(
            f"{path} sets `{'`, `'.join(refused)}`, which may change the model's answers and "
            "cannot be followed\nhelp: set `generation_config = false` under [generate], to "
            "generate by the spec's settings alone"
        )
    value = settings.get("repetition_penalty") or 1
    return None if value == 1 else {"value": value, "file": path.name}


def choose_penalty(cell: runner_worker.Cell) -> dict[str, Any] | None:
    follows_files = cell.input.get("generation_config", True)
    own = own_penalty(Path(cell.files["model"])) if follows_files else None
    written = cell.input.get("repetition_penalty")
    return {"value": written} if written else own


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
    # Left unset, this is asked on standard input, which is the protocol's.
    arguments["trust_remote_code"] = options.get("trust_remote_code", False)
    try:
        config = transformers.AutoConfig.from_pretrained(
            cell.files["model"], trust_remote_code=arguments["trust_remote_code"]
        )
        kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        model = getattr(transformers, kind).from_pretrained(cell.files["model"], **arguments)
    except ValueError as cause:
        if "trust_remote_code=True" not in str(cause):
            raise
        raise ValueError(
            f"{cell.files['model']} runs only with the Python code that it holds\n"
            "help: read that code, and then set `options.trust_remote_code = true`"
        ) from None
    if "device_map" in arguments:
        cell.notes.append(describe_placement(model, "quantize" in options))
    if "quantize" in options:
        cell.weight_bytes = model.get_memory_footprint()
    if "lora" in cell.files:
        model = adapt(model, cell)
    if "device_map" not in arguments:
        model = model.to(options.get("device", "cpu"))
    return model.eval()


def adapt(model: Any, cell: runner_worker.Cell) -> Any:
    peft = need("peft", cell)
    with warnings.catch_warnings():
        # PEFT only warns of an adapter whose weights do not fit, and leaves those layers as they are.
        warnings.filterwarnings("error", "(?s).*(missing|unexpected) adapter keys")
        adapted = peft.PeftModel.from_pretrained(model, cell.files["lora"])
    config = adapted.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise ValueError(f"{cell.files['lora']} is no change to the weights: give a plain LoRA")
    if not getattr(model, "is_quantized", False):
        return adapted.merge_and_unload()
    # A merge would round the weights back to the same steps, and so lose the adapter.
    cell.notes.append("the adapter runs beside the quantised weights, and its time is included")
    return adapted.get_base_model()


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
        runner_worker.refuse_other_options(cell, *OPTIONS)
        check_options(cell.options)
        self.penalty = choose_penalty(cell)
        allows_tf32 = cell.options.get("tf32", False)
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allows_tf32
        torch.set_num_threads(cell.threads)
        torch.set_grad_enabled(False)
        self.cell = cell
        self.torch = torch
        self.transformers = transformers
        self.model = load_model(cell, torch, transformers)
        # This class takes tokenizer.json as it is; a model's own class may rebuild parts of it.
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(cell.files["model"])
        self.replays: dict[tuple[tuple[int, ...], ...], Replay] = {}
        self.device = "cpu" if self.model.device.type == "meta" else self.model.device
        config = self.model.config.get_text_config()
        self.context = getattr(config, "max_position_embeddings", None) or 2**31
        self.has_encoder = self.model.config.is_encoder_decoder
        # For `score_next`: the tokens that were run last, and their keys and values.
        self.seen: list[int] = []
        self.cache: Any = None

        # Replaced whole, since the spec alone says how tokens are sampled.
        settings = cell.input
        end_tokens = self.model.generation_config.eos_token_id
        sampling = {name: settings.get(name, 0) for name in ("temperature", "top_p", "top_k")}
        self.model.generation_config = transformers.GenerationConfig(
            eos_token_id=None if settings["ignore_eos"] else end_tokens,
            decoder_start_token_id=self.model.generation_config.decoder_start_token_id,
            pad_token_id=0,
            do_sample=settings["temperature"] > 0,
            repetition_penalty=float(self.penalty["value"] if self.penalty else 1),
            **(sampling if settings["temperature"] > 0 else {}),
        )

    def reset(self) -> None:
        self.torch.manual_seed(self.cell.seed)

    def render(self, messages: list[dict[str, str]]) -> str:
        text: str = self.tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=False,
            # This is the `candle` backend's date, so that the prompt is the same every day.
            strftime_now=datetime(2024, 7, 26).strftime,
        )
        return text

    def tokenize_prompt(self, text: str, is_chat: bool) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=not is_chat))

    def tokenize(self, text: str) -> list[int]:
        if self.has_encoder:
            raise ValueError("an encoder-decoder does not continue a text, so it has no perplexity")
        return list(self.tokenizer.encode(text, split_special_tokens=True))

    def decode_answer(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def call(self) -> dict[str, Any]:
        messages, settings = self.cell.messages(), self.cell.input
        text = self.render(messages) if messages else self.cell.prompt()
        prompt = self.tokenize_prompt(text, bool(messages))[: settings.get("truncate")]
        limit = min(self.context, settings.get("max_length") or self.context)
        if len(prompt) >= limit:
            raise ValueError(f"{len(prompt)} prompt tokens fill max_length or the context: {limit}")
        most = min(settings["max_new_tokens"], limit - len(prompt))

        def has_stop(ids: Any, *_: Any, **__: Any) -> Any:
            text = self.decode_answer(self.new_tokens(ids, prompt))
            return ids.new_full((1,), self.cell.has_stop(text), dtype=self.torch.bool)

        stops = self.transformers.StoppingCriteriaList([has_stop] if "stop" in settings else [])
        tokens = self.generate(
            prompt, max_new_tokens=most, streamer=FirstToken(self.cell), stopping_criteria=stops
        )
        ends = self.model.generation_config.eos_token_id
        has_ended = tokens[-1] in (ends if isinstance(ends, list) else [ends])
        return {
            "prompt_tokens": prompt,
            "generated_tokens": tokens,
            "generated_text": self.decode_answer(tokens),
            "cut": len(tokens) == most and not has_ended,
        }

    def ids(self, tokens: list[int]) -> Any:
        return self.torch.tensor([tokens], device=self.device)

    def new_tokens(self, ids: Any, prompt: list[int]) -> list[int]:
        """An encoder-decoder's answer follows its start token, and any other the prompt."""
        return list(ids[0, 1 if self.has_encoder else len(prompt) :].tolist())

    def generate(self, prompt: list[int], **arguments: Any) -> list[int]:
        ids = self.ids(prompt)
        sequences = self.model.generate(ids, attention_mask=self.torch.ones_like(ids), **arguments)
        return self.new_tokens(sequences, prompt)

    def output(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Adds the log-probabilities. Each distinct answer is decoded again for them, untimed."""
        if "first_item" in self.cell.input:
            return answer
        prompt, tokens = answer["prompt_tokens"], answer["generated_tokens"]
        key = tuple(prompt), tuple(tokens)
        if key not in self.replays:
            value = self.model.generation_config.repetition_penalty
            replay = Replay(tokens, self.transformers.RepetitionPenaltyLogitsProcessor(value))
            # Without its own penalty, `generate` hands on the model's logits as they are.
            self.generate(
                prompt,
                max_new_tokens=len(tokens),
                repetition_penalty=1.0,
                logits_processor=self.transformers.LogitsProcessorList([replay]),
            )
            self.replays[key] = replay
        replay = self.replays[key]
        margins = replay.margins if self.cell.input["temperature"] == 0 else []
        return {**answer, "logprobs": replay.logprobs, "margins": margins, "penalty": self.penalty}

    def score(self, prompt_tokens: list[int], tokens: list[int]) -> Any:
        """Log-probabilities, [len(tokens), vocabulary]: `tokens[i]` is drawn from row i."""
        self.check_length(prompt_tokens, tokens)
        if self.has_encoder:
            start = self.model.generation_config.decoder_start_token_id
            given = self.ids([start, *tokens[:-1]])
            output = self.model(self.ids(prompt_tokens), decoder_input_ids=given, use_cache=False)
        else:
            given = self.ids([*prompt_tokens, *tokens[:-1]])
            output = self.model(given, use_cache=False, logits_to_keep=len(tokens))
        return output.logits[0, -len(tokens) :].float().log_softmax(-1).cpu().numpy()

    def score_next(self, prompt_tokens: list[int], tokens: list[int]) -> Any:
        """The given tokens' own. What the last sequence started with too is not run again."""
        steps = range(len(tokens))
        if self.has_encoder:
            return self.score(prompt_tokens, tokens)[steps, tokens]
        self.check_length(prompt_tokens, tokens)
        kept = runner_worker.shared_start(self.seen, prompt_tokens[:-1])
        # A sliding window or a recurrent state cannot be wound back.
        layers = getattr(self.cache, "layers", [None])
        if kept and all(type(own) is self.transformers.DynamicLayer for own in layers):
            if kept < len(self.seen):
                self.cache.crop(kept - len(self.seen))
        else:
            kept, self.cache = 0, None
        self.seen = [*prompt_tokens, *tokens[:-1]]
        output = self.model(
            self.ids(self.seen[kept:]),
            past_key_values=self.cache,
            use_cache=True,
            logits_to_keep=len(tokens),
        )
        self.cache = getattr(output, "past_key_values", None)
        return output.logits[0, -len(tokens) :].float().log_softmax(-1)[steps, tokens]

    def check_length(self, prompt_tokens: list[int], tokens: list[int]) -> None:
        if len(prompt_tokens) + len(tokens) > self.context:
            raise ValueError(
                f"the model's context is only {self.context}: lower `context`, or `shots`"
            )

    def metrics(self) -> dict[str, int]:
        for devices in (self.torch.cuda, self.torch.xpu):
            if devices.is_initialized():
                peaks = map(devices.max_memory_allocated, range(devices.device_count()))
                return {"peak_device_bytes": sum(peaks)}
        return {}


class Replay:
    """A processor of logits. It forces an answer's tokens, and keeps two numbers of each step."""

    def __init__(self, tokens: list[int], penalise: Any) -> None:
        self.tokens, self.penalise = tokens, penalise
        self.logprobs: list[float] = []
        self.margins: list[float] = []

    def __call__(self, ids: Any, logits: Any) -> Any:
        token = self.tokens[len(self.logprobs)]
        self.logprobs.append(float(logits[0].log_softmax(-1)[token]))
        self.margins.append(-float(self.penalise(ids, logits)[0].topk(2).values.diff()))
        forced = logits.new_full(logits.shape, -float("inf"))
        forced[0, token] = 0
        return forced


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
