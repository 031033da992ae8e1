"""Applies a user's own `function(output, truth)` to items, on the workers' protocol."""

from __future__ import annotations

import importlib.util
import json
import math
import numbers
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

# Importing it keeps what the user's code prints out of the protocol.
from runner_worker import Refusal, _readable, _send


def load(path: str, name: str) -> Callable[[Any, Any], Any]:
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location("runner_users_score", path)
    if spec is None or spec.loader is None:
        raise Refusal(f"{path} is no Python file\nhelp: end its name in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[[Any, Any], Any] | None = getattr(module, name, None)
    if not callable(function):
        raise Refusal(f"{path} has no function `{name}`\nhelp: define `{name}(output, truth)`")
    return function


def read(value: Any, data: bytes) -> Any:
    """A tensor as an array of its real values, and anything else as it is."""
    if not isinstance(value, dict):
        return value
    import numpy

    array = numpy.frombuffer(data, value["dtype"], math.prod(value["shape"]), value["offset"])
    return array.reshape(value["shape"]).copy()


def apply(function: Callable[[Any, Any], Any], item: dict[str, Any], data: bytes) -> float:
    output = item["output"]
    if isinstance(output, dict):
        output = {name: read(value, data) for name, value in output.items()}
    try:
        value = function(output, read(item["truth"], data))
    except (Exception, SystemExit) as cause:
        inner = cause.__traceback__ and cause.__traceback__.tb_next
        told = "".join(traceback.format_exception(type(cause), cause, inner))
        raise Refusal(f"on {item['name']}, it raised:\n{told}") from cause
    if math.prod(getattr(value, "shape", [0])) == 1:
        value = value.item()
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise Refusal(f"on {item['name']}, it gave {value!r:.200}\nhelp: return one finite number")
    return float(value)


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    try:
        function = load(request["file"], request["function"])
        with open(request["bytes"], "rb") as file, open(request["items"], "rb") as items:
            data = file.read()
            _send("output", output=[apply(function, json.loads(item), data) for item in items])
    except Refusal as refusal:
        _send("error", message=_readable(str(refusal).rstrip()))
    except Exception:  # noqa: BLE001 - whatever the user's code raised goes to the report
        _send("error", message=_readable(traceback.format_exc().rstrip()))


if __name__ == "__main__":
    main()
