"""llama.cpp on the CPU, greedy, through `llama-cpp-python`'s C bindings. files.model: a GGUF file.

options.flash_attn: true by default, as in llama.cpp's own programs.
It reports no log-probabilities, so that its figures hold next to no work of Python's.
"""

from __future__ import annotations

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
        if cell.input["temperature"] > 0:
            raise ValueError("this worker is greedy: set `temperature = 0`")
        cell.versions["llama-cpp-python"] = llama_cpp.__version__
        cell.notes.append(llama_cpp.llama_print_system_info().decode().strip(" |"))
        self.cell, self.api, self.numpy = cell, llama_cpp, numpy

        # The vocabulary comes first, so that the KV cache is no larger than the call needs.
        self.llama = llama_cpp.Llama(cell.files["model"], vocab_only=True, verbose=False)
        metadata = self.llama.metadata
        self.template: Any = None
        if cell.input["chat"]:
            bos, eos = (
                self.llama.detokenize([token], special=True).decode() if token >= 0 else ""
                for token in (self.llama.token_bos(), self.llama.token_eos())
            )
            self.template = Jinja2ChatFormatter(metadata["tokenizer.chat_template"], eos, bos)
        length = len(self.encode())
        context = int(metadata[metadata["general.architecture"] + ".context_length"])
        limit = min(context, cell.input.get("max_length") or context)
        if length >= limit:
            raise ValueError(f"{length} prompt tokens fill max_length or the context: {limit}")
        self.new_tokens = min(cell.input["max_new_tokens"], limit - length)
        self.llama = llama_cpp.Llama(
            cell.files["model"],
            n_ctx=length + self.new_tokens,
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
        text = self.cell.prompt()
        if self.template:
            text = self.template(messages=[{"role": "user", "content": text}]).prompt
        ids = self.llama.tokenize(text.encode(), add_bos=not self.template, special=True)
        return list(ids[: self.cell.input.get("truncate")])

    def next_token(self, tokens: list[int]) -> int:
        for start in range(0, len(tokens), BATCH):
            part = tokens[start : start + BATCH]
            ids = (self.api.llama_token * len(part))(*part)
            batch = self.api.llama_batch_get_one(ids, len(part))
            if status := self.api.llama_decode(self.llama.ctx, batch):
                raise RuntimeError(f"llama_decode returned {status}")
        logits = self.api.llama_get_logits_ith(self.llama.ctx, -1)
        return int(self.numpy.ctypeslib.as_array(logits, (self.width,)).argmax())

    def call(self) -> dict[str, Any]:
        prompt, stops = self.encode(), not self.cell.input["ignore_eos"]
        tokens = [self.next_token(prompt)]
        self.cell.first_token()
        while len(tokens) < self.new_tokens:
            if stops and self.api.llama_vocab_is_eog(self.vocabulary, tokens[-1]):
                break
            tokens.append(self.next_token(tokens[-1:]))
        text = self.llama.detokenize(tokens).decode(errors="replace")
        return {"prompt_tokens": prompt, "generated_tokens": tokens, "generated_text": text}


runner_worker.serve(Model)
