"""`transformers`, through `generate`, on any device.

files.model: a model's folder. files.lora: a PEFT adapter's folder, merged at load (optional).
options.device: "cpu" (the default), "cuda", ... options.dtype: "f32" (the default), "f16", "bf16".
"""

from __future__ import annotations

from datetime import datetime
from typing import Any

import runner_worker

DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import torch
            import transformers
        except ImportError as cause:
            raise runner_worker.Unavailable("needs: pip install torch transformers") from cause
        cell.versions.update(torch=torch.__version__, transformers=transformers.__version__)
        torch.set_num_threads(cell.threads)
        torch.set_grad_enabled(False)
        self.cell, self.torch = cell, torch
        self.device = torch.device(cell.options.get("device", "cpu"))
        try:
            torch.zeros(1, device=self.device)
        except (AssertionError, ImportError, RuntimeError) as cause:
            raise runner_worker.Unavailable(f"torch has no {self.device}: {cause}") from cause
        dtype = cell.options.get("dtype", "f32")
        dtype = DTYPES.get(dtype, dtype)
        if dtype not in DTYPES.values():
            raise ValueError(f"options.dtype is `{dtype}`, not one of {', '.join(DTYPES)}")

        folder = cell.files["model"]
        # This class takes tokenizer.json as it is; a model's own class may rebuild parts of it.
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        if "lora" in cell.files:
            try:
                import peft
            except ImportError as cause:
                raise runner_worker.Unavailable("needs: pip install peft") from cause
            cell.versions["peft"] = peft.__version__
            model = peft.PeftModel.from_pretrained(model, cell.files["lora"]).merge_and_unload()
        self.model = model.to(self.device).eval()

        # Replaced whole, so that a model's own penalties and cut-offs do not apply.
        settings = cell.input
        sampling = {"temperature": settings["temperature"], "top_p": settings["top_p"], "top_k": 0}
        self.model.generation_config = transformers.GenerationConfig(
            eos_token_id=None if settings["ignore_eos"] else model.generation_config.eos_token_id,
            pad_token_id=0,
            do_sample=settings["temperature"] > 0,
            output_logits=True,
            return_dict_in_generate=True,
            **(sampling if settings["temperature"] > 0 else {}),
        )

    def reset(self) -> None:
        self.torch.manual_seed(self.cell.seed)

    def encode(self) -> list[int]:
        text, chat = self.cell.prompt(), self.cell.input["chat"]
        if chat:
            text = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": text}],
                add_generation_prompt=True,
                tokenize=False,
                # This is the `candle` backend's date, so that the prompt is the same every day.
                strftime_now=datetime(2024, 7, 26).strftime,
            )
        ids = self.tokenizer.encode(text, add_special_tokens=not chat)
        return list(ids[: self.cell.input.get("truncate")])

    def call(self) -> dict[str, Any]:
        prompt, settings = self.encode(), self.cell.input
        context = self.model.config.max_position_embeddings
        limit = min(context, settings.get("max_length") or context)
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
        greedy = result.logits if settings["temperature"] == 0 else []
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
        ids = self.torch.tensor([[*prompt_tokens, *tokens[:-1]]], device=self.device)
        logits = self.model(ids, use_cache=False, logits_to_keep=len(tokens)).logits[0]
        return logits.float().log_softmax(-1).cpu().numpy()

    def metrics(self) -> dict[str, int]:
        if self.device.type != "cuda":
            return {}
        return {"peak_device_bytes": self.torch.cuda.max_memory_allocated(self.device)}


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
