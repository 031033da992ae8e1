"""A TFLite model on Python's `ai_edge_litert`, or on the older `tflite_runtime`.

files.model: the .tflite file. options.delegate, options.delegate_options: an external delegate.
options.signature: which signature runs; by default the only one, or "serving_default".
"""

from __future__ import annotations

import importlib
import json
import zipfile
from typing import Any

import runner_worker


def signatures(interpreter: Any) -> dict[str, Any]:
    """Each signature's tensors, by its key. An old runtime knows of none."""
    found: dict[str, Any] = getattr(interpreter, "_get_full_signature_list", dict)()
    return found


def choose_signature(interpreter: Any, cell: runner_worker.Cell) -> str | None:
    """The key of the one to run, where there is a choice. The first may only reset a state."""
    keys = list(signatures(interpreter))
    if "signature" not in cell.options and len(keys) <= 1:
        return None
    wanted: str = cell.options.get("signature", "serving_default")
    if wanted not in keys:
        remedy = f"set options.signature to one of `{'`, `'.join(keys)}`"
        if not keys:
            remedy = "remove options.signature"
        raise ValueError(f"{cell.files['model']} has no signature `{wanted}`: {remedy}")
    cell.notes.append(f"the signature `{wanted}` ran")
    return wanted if len(keys) > 1 else None


class Subgraph:
    """One signature of several, with the methods of an interpreter, which runs only the first.

    The package's own signature runner would allocate and copy tensors inside the timed call.
    """

    def __init__(self, interpreter: Any, key: str) -> None:
        self.signature = {key: signatures(interpreter)[key]}
        self.runner = interpreter.get_signature_runner(key)
        self.native = interpreter._interpreter
        self.index: int = self.native.GetSubgraphIndexFromSignature(key)
        self.reset_all_variables = interpreter.reset_all_variables

    def _get_full_signature_list(self) -> dict[str, Any]:
        return self.signature

    def get_input_details(self) -> list[Any]:
        return list(self.runner.get_input_details().values())

    def get_output_details(self) -> list[Any]:
        return list(self.runner.get_output_details().values())

    def resize_tensor_input(self, tensor: int, shape: tuple[int, ...]) -> None:
        # Where there is no runtime, NumPy may be missing too, and that must not be the error.
        sizes = importlib.import_module("numpy").array(shape, "int32")
        self.native.ResizeInputTensor(tensor, sizes, False, self.index)

    def allocate_tensors(self) -> None:
        self.native.AllocateTensors(self.index)

    def set_tensor(self, tensor: int, array: Any) -> None:
        self.native.SetTensor(tensor, array, self.index)

    def invoke(self) -> None:
        self.native.Invoke(self.index)

    def get_tensor(self, tensor: int) -> Any:
        return self.native.GetTensor(tensor, self.index)


def open_model(cell: runner_worker.Cell) -> Any:
    runner_worker.refuse_other_options(cell, "delegate", "delegate_options", "signature")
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
    signature = choose_signature(interpreter, cell)
    subgraph = None if signature is None else Subgraph(interpreter, signature)
    if delegates and subgraph and subgraph.index != 0:
        raise ValueError(
            f"Python cannot tell whether {library} takes any of the signature `{signature}`: "
            'use backend = "tflite", or convert that signature alone'
        )
    # XNNPACK joins only when tensors are allocated, so a delegate node here is the user's.
    if delegates and not any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details()):
        raise RuntimeError(f"the delegate {library} took none of the graph")
    return subgraph or interpreter


def by_name(interpreter: Any, side: str) -> dict[str, Any]:
    """Details of the `inputs` or `outputs`, by their names in the signature where there is one."""
    signature: dict[str, Any] = next(iter(signatures(interpreter).values()), {})
    named = signature.get(side, {})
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
    described = [info(name, tensor) for name, tensor in inputs.items()]
    return {"inputs": described, "metadata": read_metadata(cell.files["model"])}


def read_metadata(path: str) -> dict[str, str]:
    """What Ultralytics appends to a model, as a zip archive. Most files have none."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = json.loads(archive.read("metadata.json"))
    except (zipfile.BadZipFile, KeyError):
        return {}
    return {key: own if isinstance(own, str) else json.dumps(own) for key, own in entries.items()}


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
