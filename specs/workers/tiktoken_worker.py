"""Python's `tiktoken`, through its batch call. options.encoding: such as "o200k_base"."""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from typing import Any

import runner_worker


def load(cell: runner_worker.Cell) -> Callable[[], Any]:
    try:
        import tiktoken
    except ImportError as cause:
        raise runner_worker.Unavailable("no tiktoken: pip install tiktoken") from cause
    cell.versions["tiktoken"] = metadata.version("tiktoken")
    cell.notes.append("tiktoken keeps no cache of words, so a corpus that it has seen is no faster")
    encoding = tiktoken.get_encoding(cell.options["encoding"])
    documents = cell.documents()

    def call() -> Any:
        try:
            return encoding.encode_ordinary_batch(documents, num_threads=cell.threads)
        except BaseException:
            # Its panics are no `Exception`, and do not say which document caused them.
            for index, document in enumerate(documents):
                try:
                    encoding.encode(document, disallowed_special=())
                except ValueError as cause:
                    raise ValueError(f"cannot encode document {index} (counting from 0)") from cause
            raise

    return call


runner_worker.serve(load)
