"""llama.cpp on the CPU, greedy, through `llama-cpp-python`'s C bindings. files.model: a GGUF file.

options.flash_attn: true by default, as in llama.cpp's own programs.
It reports no log-probabilities, so that its figures hold next to no work of Python's.
"""

from __future__ import annotations

import ctypes
from datetime import datetime
from typing import Any

import runner_worker

BATCH = 512

# A file's settings, sorted as the `candle` backend's decoding.rs sorts them.
PREFIX = "general.sampling."
HARMLESS = "min_p mirostat_eta mirostat_tau temp top_k top_p xtc_threshold"
OFF_AT_0 = "mirostat xtc_probability"
LAST_TOKENS = 64


def is_accepted(name: str, text: str) -> bool:
    """Whether a setting of the file's is followed, or leaves a greedy answer as it is."""
    if name == "penalty_repeat":
        return float(text) > 0
    if name == "penalty_last_n":
        return text.isdigit()
    return float(text) == 0 if name in OFF_AT_0.split() else name in HARMLESS.split()


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import llama_cpp
            import numpy
            from llama_cpp.llama_chat_format import Jinja2ChatFormatter
        except ImportError as cause:
            raise runner_worker.Unavailable("needs: pip install llama-cpp-python") from cause
        runner_worker.refuse_other_options(cell, "flash_attn")
        if "lora" in cell.files:
            raise ValueError("this worker applies no adapter: merge it, or remove files.lora")
        if cell.input["temperature"] > 0:
            raise ValueError("this worker is greedy: remove `temperature`")
        cell.versions["llama-cpp-python"] = llama_cpp.__version__
        cell.notes.append(llama_cpp.llama_print_system_info().decode().strip(" |"))
        self.cell, self.api, self.numpy = cell, llama_cpp, numpy

        # The vocabulary comes first, so that the KV cache is no larger than the call needs.
        self.llama = llama_cpp.Llama(cell.files["model"], vocab_only=True, verbose=False)
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.llama.model)
        metadata = self.llama.metadata
        causal = metadata["general.architecture"] + ".attention.causal"
        if metadata.get(causal) == "false":
            raise ValueError(f"`{causal}` is false, as an encoder's: give a model that generates")
        own = self.own_penalty() if cell.input.get("generation_config", True) else None
        written = cell.input.get("repetition_penalty")
        self.penalty = {"value": written} if written else own
        self.template: Any = None
        if any(cell.messages() for _ in cell.each_prompt()):
            bos, eos = (
                self.piece(token, shows_special=True).decode() if token >= 0 else ""
                for token in (self.llama.token_bos(), self.llama.token_eos())
            )
            self.template = Jinja2ChatFormatter(metadata["tokenizer.chat_template"], eos, bos)
            # This is the `candle` backend's date, so that the prompt is the same every day.
            self.template.strftime_now = datetime(2024, 7, 26).strftime
        length = max(len(self.encode()) for _ in cell.each_prompt())
        self.context = int(metadata[metadata["general.architecture"] + ".context_length"])
        limit = min(self.context, cell.input.get("max_length") or self.context)
        if length >= limit:
            raise ValueError(f"{length} prompt tokens fill max_length or the context: {limit}")
        self.limit = min(limit, length + cell.input["max_new_tokens"])
        self.open(max(self.limit, cell.input.get("context", 0)))

    def open(self, positions: int) -> None:
        cell = self.cell
        self.llama.close()
        self.llama = self.api.Llama(
            cell.files["model"],
            n_ctx=positions,
            n_batch=BATCH,
            n_threads=cell.threads,
            n_threads_batch=cell.threads,
            flash_attn=bool(cell.options.get("flash_attn", True)),
            # The library's defaults keep a whole cache for layers that see only a window, which
            # llama.cpp's programs do not, and let a build for a GPU run large products there.
            swa_full=False,
            op_offload=False,
            verbose=False,
        )
        self.vocabulary = self.api.llama_model_get_vocab(self.llama.model)
        self.width = self.llama.n_vocab()
        # For `score_next`: the tokens that the cache holds.
        self.seen: list[int] = []

    def own_penalty(self) -> dict[str, Any] | None:
        """The repetition penalty that the file gives. Fails if it asks for more than that."""
        metadata = self.llama.metadata
        settings = {key[len(PREFIX) :]: metadata[key] for key in metadata if key.startswith(PREFIX)}
        refused = [PREFIX + name for name, text in settings.items() if not is_accepted(name, text)]
        # `metadata` has no lists, and an older library does not know this one.
        suppressed = ctypes.c_int32()
        if hasattr(self.api, "llama_vocab_get_suppress_tokens"):
            self.api.llama_vocab_get_suppress_tokens(self.vocabulary, ctypes.byref(suppressed))
        if suppressed.value:
            refused.append("tokenizer.ggml.suppress_tokens")
        if refused:
            raise ValueError(
                f"{self.cell.files['model']} sets `{'`, `'.join(refused)}`, which may change the "
                "model's answers and cannot be followed\nhelp: set `generation_config = false` "
                "under [generate], to generate by the spec's settings alone"
            )
        value = float(settings.get("penalty_repeat", 1))
        last_tokens = int(settings.get("penalty_last_n", LAST_TOKENS))
        if value == 1 or last_tokens == 0:
            return None
        return {"value": value, "last_tokens": last_tokens, "file": "the GGUF file"}

    def piece(self, token: int, shows_special: bool = False) -> bytes:
        """A token's text. The package's own `detokenize` drops one of over 32 bytes."""
        size = 32
        while True:
            buffer = ctypes.create_string_buffer(size)
            length = self.api.llama_token_to_piece(
                self.vocabulary, token, buffer, size, 0, shows_special
            )
            if length >= 0:
                return buffer.raw[:length]
            size = -length

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.llama.ctx), True)

    def encode(self) -> list[int]:
        messages = self.cell.messages()
        text = self.render(messages) if messages else self.cell.prompt()
        return self.tokenize_prompt(text, bool(messages))[: self.cell.input.get("truncate")]

    def render(self, messages: list[dict[str, str]]) -> str:
        return str(self.template(messages=messages).prompt)

    def tokenize_prompt(self, text: str, is_chat: bool) -> list[int]:
        return list(self.llama.tokenize(text.encode(), add_bos=not is_chat, special=True))

    def text_of(self, tokens: list[int]) -> str:
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def tokenize(self, text: str) -> list[int]:
        return list(self.llama.tokenize(text.encode(), add_bos=True, special=False))

    def feed(self, tokens: list[int], keeps_all_logits: bool = False) -> None:
        """Takes at most BATCH tokens."""
        ids = (self.api.llama_token * len(tokens))(*tokens)
        batch = self.api.llama_batch_get_one(ids, len(tokens))
        if keeps_all_logits:
            batch.logits = (ctypes.c_int8 * len(tokens))(*[1] * len(tokens))
        if status := self.api.llama_decode(self.llama.ctx, batch):
            raise RuntimeError(f"llama_decode returned {status}")

    def logits(self, index: int) -> Any:
        row = self.api.llama_get_logits_ith(self.llama.ctx, index)
        return self.numpy.ctypeslib.as_array(row, (self.width,))

    def feed_all(self, tokens: list[int]) -> None:
        for start in range(0, len(tokens), BATCH):
            self.feed(tokens[start : start + BATCH])

    def choose(self, so_far: list[int]) -> int:
        logits = self.logits(-1)
        if self.penalty and self.penalty["value"] != 1:
            value = self.penalty["value"]
            seen = so_far[-self.penalty.get("last_tokens", len(so_far)) :]
            own = logits[seen]
            logits[seen] = self.numpy.where(own < 0, own * value, own / value)
        return int(logits.argmax())

    def score(self, prompt_tokens: list[int], tokens: list[int]) -> Any:
        self.feed_all(prompt_tokens[:-1])
        given = [prompt_tokens[-1], *tokens[:-1]]
        rows = self.numpy.empty((len(given), self.width), "float32")
        for start in range(0, len(given), BATCH):
            part = given[start : start + BATCH]
            self.feed(part, keeps_all_logits=True)
            for index in range(len(part)):
                shifted = self.logits(index) - self.logits(index).max()
                rows[start + index] = shifted - self.numpy.log(self.numpy.exp(shifted).sum())
        return rows

    def score_next(self, prompt_tokens: list[int], tokens: list[int]) -> Any:
        """The given tokens' own. What the last sequence started with too is not run again."""
        length = len(prompt_tokens) + len(tokens)
        if length > self.context:
            raise ValueError(f"the model's context is only {self.context}: use fewer `shots`")
        if length > self.llama.n_ctx():
            self.open(min(2 * length, self.context))
        kept = runner_worker.shared_start(self.seen, prompt_tokens[:-1])
        memory = self.api.llama_get_memory(self.llama.ctx)
        # A sliding window or a recurrent state cannot be wound back.
        is_whole = self.api.llama_memory_seq_pos_min(memory, 0) == 0
        if not (is_whole and self.api.llama_memory_seq_rm(memory, 0, kept, -1)):
            kept = 0
            self.reset()
        self.seen = [*prompt_tokens, *tokens[:-1]]
        return self.score(prompt_tokens[kept:], tokens)[range(len(tokens)), tokens]

    def has_ended(self, tokens: list[int]) -> bool:
        if self.cell.input["ignore_eos"]:
            return False
        if self.api.llama_vocab_is_eog(self.vocabulary, tokens[-1]):
            return True
        return "stop" in self.cell.input and self.cell.has_stop(self.text_of(tokens))

    def call(self) -> dict[str, Any]:
        prompt = self.encode()
        self.feed_all(prompt)
        so_far = [*prompt, self.choose(prompt)]
        self.cell.first_token()
        length = min(len(prompt) + self.cell.input["max_new_tokens"], self.limit)
        while len(so_far) < length and not self.has_ended(so_far[len(prompt) :]):
            self.feed(so_far[-1:])
            so_far.append(self.choose(so_far))
        tokens = so_far[len(prompt) :]
        return {
            "prompt_tokens": prompt,
            "generated_tokens": tokens,
            "generated_text": self.text_of(tokens),
            "cut": not self.has_ended(tokens),
            "penalty": self.penalty,
        }


runner_worker.serve(Model)
