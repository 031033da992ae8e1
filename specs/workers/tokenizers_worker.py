"""Python's `tokenizers` 1.0, through its batch call. files.tokenizer: a tokenizer.json."""

from __future__ import annotations

from typing import Any

import runner_worker


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import tokenizers

            tokenizers.set_max_threads(cell.threads)
        except (ImportError, AttributeError) as cause:
            raise runner_worker.Unavailable("needs: pip install 'tokenizers>=1'") from cause
        runner_worker.refuse_other_options(cell)
        cell.versions["tokenizers (Python)"] = tokenizers.__version__
        cell.notes.append("it is compiled anew before each call, which empties its cache of words")
        self.source = tokenizers.Tokenizer.from_file(cell.files["tokenizer"])
        self.documents = cell.documents()
        self.reset()

    def reset(self) -> None:
        self.tokenizer: Any = None
        self.tokenizer = self.source.compile()

    def call(self) -> Any:
        return self.tokenizer.encode_batch(
            self.documents,
            add_special_tokens=False,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        )


runner_worker.serve(Model)
