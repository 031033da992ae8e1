"""llama.cpp on the CPU, greedy, through `llama-cpp-python`'s C bindings. files.model: a GGUF file.

options.flash_attn: true by default, as in llama.cpp's own programs.
It reports no log-probabilities, so that its figures hold next to no work of Python's.
"""

from __future__ import annotations

import ctypes
from typing import Any

import runner_worker

BATCH = 512


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import llama_cpp
            import numpy
            from llama_cpp.llama_chat_format import Jinja2ChatFormatter
        except ImportError as cause:
            raise runner_worker.Unavailable("needs: pip install llama-cpp-python") from cause
        if cell.input["temperature"] > 0 or cell.input.get("repetition_penalty", 1) != 1:
            raise ValueError("this worker is greedy: remove `temperature` and `repetition_penalty`")
        cell.versions["llama-cpp-python"] = llama_cpp.__version__
        cell.notes.append(llama_cpp.llama_print_system_info().decode().strip(" |"))
        self.cell, self.api, self.numpy = cell, llama_cpp, numpy

        # The vocabulary comes first, so that the KV cache is no larger than the call needs.
        self.llama = llama_cpp.Llama(cell.files["model"], vocab_only=True, verbose=False)
        metadata = self.llama.metadata
        self.template: Any = None
        if any(cell.messages() for _ in cell.each_prompt()):
            bos, eos = (
                self.llama.detokenize([token], special=True).decode() if token >= 0 else ""
                for token in (self.llama.token_bos(), self.llama.token_eos())
            )
            self.template = Jinja2ChatFormatter(metadata["tokenizer.chat_template"], eos, bos)
        length = max(len(self.encode()) for _ in cell.each_prompt())
        context = int(metadata[metadata["general.architecture"] + ".context_length"])
        limit = min(context, cell.input.get("max_length") or context)
        if length >= limit:
            raise ValueError(f"{length} prompt tokens fill max_length or the context: {limit}")
        self.limit = min(limit, length + cell.input["max_new_tokens"])
        self.llama = llama_cpp.Llama(
            cell.files["model"],
            n_ctx=max(self.limit, cell.input.get("context", 0)),
            n_batch=BATCH,
            n_threads=cell.threads,
            n_threads_batch=cell.threads,
            flash_attn=bool(cell.options.get("flash_attn", True)),
            verbose=False,
        )
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.llama.model)
        self.width = self.llama.n_vocab()

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.llama.ctx), True)

    def encode(self) -> list[int]:
        messages = self.cell.messages()
        text = self.template(messages=messages).prompt if messages else self.cell.prompt()
        ids = self.llama.tokenize(text.encode(), add_bos=not messages, special=True)
        return list(ids[: self.cell.input.get("truncate")])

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

    def next_token(self, tokens: list[int]) -> int:
        for start in range(0, len(tokens), BATCH):
            self.feed(tokens[start : start + BATCH])
        return int(self.logits(-1).argmax())

    def score(self, prompt_tokens: list[int], tokens: list[int]) -> Any:
        if len(prompt_tokens) > 1:
            self.next_token(prompt_tokens[:-1])
        given = [prompt_tokens[-1], *tokens[:-1]]
        rows = self.numpy.empty((len(given), self.width), "float32")
        for start in range(0, len(given), BATCH):
            part = given[start : start + BATCH]
            self.feed(part, keeps_all_logits=True)
            for index in range(len(part)):
                shifted = self.logits(index) - self.logits(index).max()
                rows[start + index] = shifted - self.numpy.log(self.numpy.exp(shifted).sum())
        return rows

    def call(self) -> dict[str, Any]:
        prompt, stops = self.encode(), not self.cell.input["ignore_eos"]
        tokens = [self.next_token(prompt)]
        self.cell.first_token()
        most = min(self.cell.input["max_new_tokens"], self.limit - len(prompt))
        while len(tokens) < most:
            if stops and self.api.llama_vocab_is_eog(self.vocabulary, tokens[-1]):
                break
            tokens.append(self.next_token(tokens[-1:]))
        text = self.llama.detokenize(tokens).decode(errors="replace")
        return {"prompt_tokens": prompt, "generated_tokens": tokens, "generated_text": text}


runner_worker.serve(Model)
