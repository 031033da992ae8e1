"""Python's `tiktoken`, through its batch call. options.encoding: such as "o200k_base"."""

from __future__ import annotations

from importlib import metadata
from typing import Any

import runner_worker


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import tiktoken
        except ImportError as cause:
            raise runner_worker.Unavailable("no tiktoken: pip install tiktoken") from cause
        runner_worker.refuse_other_options(cell, "encoding")
        cell.versions["tiktoken"] = metadata.version("tiktoken")
        self.encoding = tiktoken.get_encoding(cell.options["encoding"])
        self.documents = cell.documents()
        self.threads = cell.threads

    def reset(self) -> None:
        """tiktoken keeps no cache of words, so there is nothing to empty."""

    def call(self) -> Any:
        try:
            return self.encoding.encode_ordinary_batch(self.documents, num_threads=self.threads)
        except BaseException:
            # Its panics are no `Exception`, and do not say which document caused them.
            for index, document in enumerate(self.documents):
                try:
                    self.encoding.encode(document, disallowed_special=())
                except ValueError as cause:
                    raise ValueError(f"cannot encode document {index} (counting from 0)") from cause
            raise


runner_worker.serve(Model)
