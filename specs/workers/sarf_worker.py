"""`SARFTokenizer`, from `deeplatent-nlp`. files.vocabulary: its folder.

For a tokenizer class of your own, copy this file and change `reset` and `call`.
It needs `pip install deeplatent-nlp 'tokenizers<1'`, in an environment of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from typing import Any

import runner_worker


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            from deeplatent import SARFTokenizer
        except ImportError as cause:
            raise runner_worker.Unavailable("needs: pip install deeplatent-nlp") from cause
        cell.versions["deeplatent-nlp"] = metadata.version("deeplatent-nlp")
        cell.notes.append("it is loaded anew before each call, which empties its cache of words")
        self.open: Callable[[], Any] = lambda: SARFTokenizer.from_pretrained(
            cell.files["vocabulary"]
        )
        self.documents = cell.documents()
        self.reset()

    def reset(self) -> None:
        """Untimed. A tokenizer that has seen the corpus would be measured on its memory of it."""
        self.tokenizer = self.open()

    def call(self) -> Any:
        """Timed. Returns one list of ids per document."""
        return self.tokenizer.encode_batch(self.documents, add_special_tokens=False)


runner_worker.serve(Model)
