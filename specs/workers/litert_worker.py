"""A TFLite model on Python's `ai_edge_litert`, or on the older `tflite_runtime`.

files.model: the .tflite file. options.delegate, options.delegate_options: an external delegate.
"""

from __future__ import annotations

import importlib
from typing import Any

import runner_worker


def open_model(cell: runner_worker.Cell) -> Any:
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            runtime = importlib.import_module(package + ".interpreter")
        except ImportError:
            continue
        version = getattr(importlib.import_module(package), "__version__", "unknown")
        cell.versions[package.replace("_", "-")] = version
        break
    else:
        raise runner_worker.Unavailable("no TFLite runtime: pip install ai-edge-litert")
    delegates = []
    library = cell.files.get("delegate") or cell.options.get("delegate")
    if library:
        try:
            options = cell.options.get("delegate_options", {})
            delegates.append(runtime.load_delegate(library, options))
        except (OSError, ValueError) as cause:
            message = f"cannot load the delegate {library}, or it found no device: {cause}"
            raise runner_worker.Unavailable(message.strip()) from cause
    interpreter = runtime.Interpreter(
        model_path=cell.files["model"], num_threads=cell.threads, experimental_delegates=delegates
    )
    # XNNPACK joins only when tensors are allocated, so a delegate node here is the user's.
    if delegates and not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
        raise RuntimeError(f"the delegate {library} took none of the graph")
    return interpreter


def by_name(interpreter: Any, side: str) -> dict[str, Any]:
    """Details of the `inputs` or `outputs`, by their names in the signature where there is one."""
    signatures: dict[str, Any] = getattr(interpreter, "_get_full_signature_list", dict)()
    first: dict[str, Any] = next(iter(signatures.values()), {})
    named = first.get(side, {})
    names = {index: name for name, index in named.items()}
    details = getattr(interpreter, f"get_{side[:-1]}_details")()
    return {names.get(tensor["index"], tensor["name"]): tensor for tensor in details}


def describe(cell: runner_worker.Cell) -> dict[str, Any]:
    def info(name: str, tensor: Any) -> dict[str, Any]:
        scale, zero_point = tensor["quantization"]
        shape = tensor.get("shape_signature", tensor["shape"])
        return {
            "name": name,
            "alias": tensor["name"],
            "dtype": tensor["dtype"].__name__,
            "shape": [int(size) if size >= 0 else "" for size in shape],
            "quantization": {"scale": scale, "zero_point": zero_point} if scale else None,
        }

    inputs = by_name(open_model(cell), "inputs")
    return {"inputs": [info(name, tensor) for name, tensor in inputs.items()]}


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        self.interpreter = open_model(cell)
        self.tensors = cell.tensors()
        inputs = by_name(self.interpreter, "inputs")
        self.indices = {name: tensor["index"] for name, tensor in inputs.items()}
        self.shapes = {name: tuple(tensor["shape"]) for name, tensor in inputs.items()}
        self.interpreter.allocate_tensors()
        self.call = self.interpreter.invoke

    def reset(self) -> None:
        for name, array in self.tensors.items():
            if array.shape != self.shapes[name]:
                self.shapes[name] = array.shape
                self.interpreter.resize_tensor_input(self.indices[name], array.shape)
                self.interpreter.allocate_tensors()
        self.interpreter.reset_all_variables()
        for name, array in self.tensors.items():
            self.interpreter.set_tensor(self.indices[name], array)

    def output(self) -> dict[str, Any]:
        outputs = {}
        for name, tensor in by_name(self.interpreter, "outputs").items():
            array = self.interpreter.get_tensor(tensor["index"])
            scale, zero_point = tensor["quantization"]
            outputs[name] = runner_worker.Quantized(array, scale, zero_point) if scale else array
        return outputs


runner_worker.serve(Model, describe)
