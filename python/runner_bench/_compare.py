"""Turns functions and data into a spec. Start at `compare`."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._functions import write_function
from ._inputs import write_input
from ._program import SpecError, run
from ._report import Report


def compare(
    models: Mapping[str, Callable[..., Any] | str | Mapping[str, Any]],
    task: str = "infer",
    *,
    inputs: Any,
    truth: Sequence[Any] | None = None,
    score: Sequence[Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Report:
    """Times each model in fresh processes, and holds its answers against the baseline's.

    A model is a function, the text "module:name", or a dict of a model's keys. `inputs` is one
    input's data, or a dict of inputs by name, each of which is data or a dict of an input's keys.
    `truth` has the right answer for each item, and `score` the metrics. `keys` are the spec's
    other keys, and `flags` are those of `run`.
    """
    if not isinstance(models, Mapping) or not models:
        raise SpecError('`models` must be a dict by name, such as {"before": f, "after": g}')
    if isinstance(inputs, Mapping):
        _refuse_arguments_as_inputs(models, inputs)
    else:
        inputs = {"data": inputs}
    if truth is not None and len(inputs) > 1:
        raise SpecError("`truth` is that of one input, and there are several")
    baseline = keys.get("baseline", next(iter(models)))
    parity = [{"reference": baseline, "candidate": name} for name in models if name != baseline]
    spec: dict[str, Any] = {"task": task, "parity": parity, **keys, "models": {}, "inputs": {}}
    flags = dict(flags or {})
    # Behind a launcher, the workers see `out`, and maybe not this machine's temporary folder.
    parent = Path(flags["out"]) if flags.get("out") else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".runner-", dir=parent) as temporary:
        folder = Path(temporary).absolute()
        for number, (name, model) in enumerate(models.items()):
            spec["models"][name] = _model_keys(name, model, folder / f"runner_model_{number}")
        for number, (name, data) in enumerate(inputs.items()):
            spec["inputs"][name] = write_input(name, data, truth, task, folder / f"input-{number}")
            if score is not None:
                spec["inputs"][name]["score"] = score
        return run(spec, **flags)


def _refuse_arguments_as_inputs(models: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
    """Each would go into the first parameter, in a cell of its own."""
    for model in models.values():
        with suppress(TypeError):  # it is no Python function
            later = set(inspect.getfullargspec(model).args[1:]) & set(inputs)
            if later:
                raise SpecError(
                    f"a dict of `inputs` is of separate workloads, but `{min(later)}` is also a parameter\n"
                    'help: for the arguments of one call, pass a list: `inputs=[{"a": a, "b": b}]`'
                )


def _model_keys(name: str, model: Any, stem: Path) -> dict[str, Any]:
    keys = dict(model) if isinstance(model, Mapping) else {"function": model}
    if "function" not in keys:
        return keys
    if not isinstance(keys["function"], str):
        keys["function"] = write_function(name, keys["function"], stem)
    return {"backend": "worker", **keys}
