"""Writes arrays and texts as the files that a spec names. Start at `write_input`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy

from ._program import SpecError

# For each task of texts: the input's key, and the column that it reads.
_TEXT_KEYS = {"tokenize": ("corpus", "text"), "generate": ("prompts", "prompt")}


def write_input(
    name: str, data: Any, truth: Sequence[Any] | None, task: str, folder: Path
) -> dict[str, Any]:
    """Returns the input's keys."""
    folder.mkdir()
    try:
        if isinstance(data, Mapping) and not any(map(_is_array, data.values())):
            if truth is not None:
                raise ValueError("it is a dict of keys, so its `truth` belongs among them")
            return dict(data)
        if task == "infer":
            return _write_arrays(data, truth, folder)
        if task in _TEXT_KEYS:
            return _write_texts(data, truth, task, folder)
        raise ValueError(f"the task `{task}` takes a dict of an input's keys, and no data")
    except (TypeError, ValueError) as cause:
        raise SpecError(f"the input `{name}`: {cause}") from cause


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, numpy.generic)


def _write_arrays(data: Any, truth: Sequence[Any] | None, folder: Path) -> dict[str, Any]:
    is_list = isinstance(data, (list, tuple))
    if is_list and not data:
        raise ValueError("it is empty")
    has_items = is_list and all(_is_array(item) or isinstance(item, Mapping) for item in data)
    items = [
        item if isinstance(item, Mapping) else {"input": item}
        for item in (data if has_items else [data])
    ]
    # With one length, the names sort as the items do.
    files = [f"{index:0{len(str(len(items)))}}.npy" for index in range(len(items))]
    folders = {tensor: folder / str(position) for position, tensor in enumerate(items[0])}
    for file, item in zip(files, items):
        if item.keys() != folders.keys():
            raise ValueError(f"one item has the arrays {list(folders)}, and another {list(item)}")
        for tensor, value in item.items():
            if numpy.ma.is_masked(value):
                raise ValueError("an array's mask would be lost; pass it as an array of its own")
            array = numpy.asarray(value)
            if array.dtype.kind not in "biuf":
                raise ValueError(f"`infer` takes arrays of real numbers, not {value!r:.100}")
            folders[tensor].mkdir(exist_ok=True)
            numpy.save(folders[tensor] / file, array)
    keys: dict[str, Any] = {"npy": folders["input"] if list(folders) == ["input"] else folders}
    if truth is not None:
        rows = ({"file": file, "label": label} for file, label in _with_truth(files, truth))
        keys["truth"] = _write_rows(rows, folder / "truth.jsonl")
        # Numbers in a file would be scored by their ranks, which a model that is always wrong can match.
        keys["score"] = ["rmse", "mae"] if numpy.asarray(truth).dtype.kind == "f" else ["top1"]
    return keys


def _write_texts(data: Any, truth: Sequence[Any] | None, task: str, folder: Path) -> dict[str, Any]:
    texts = [data] if isinstance(data, str) else list(data)
    if not all(texts):
        raise ValueError("it has an empty text, which `runner` would skip")
    key, column = _TEXT_KEYS[task]
    file = folder / "texts.jsonl"
    if truth is None:
        return {key: _write_rows(({column: text} for text in texts), file)}
    rows = ({column: text, "truth": answer} for text, answer in _with_truth(texts, truth))
    return {key: _write_rows(rows, file), "truth": "truth"}


def _with_truth(items: list[Any], truth: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    if len(truth) != len(items):
        raise ValueError(
            f"it has {len(items)} items, and `truth` has {len(truth)}\n"
            "help: an array is one item; `list(array[:, None])` makes an item of each row"
        )
    return zip(items, (own.tolist() if hasattr(own, "tolist") else own for own in truth))


def _write_rows(rows: Iterable[dict[str, Any]], file: Path) -> Path:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return file
