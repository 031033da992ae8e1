"""An ONNX model on Python's `onnxruntime`, on the CPU. files.model: the .onnx file."""

from __future__ import annotations

from typing import Any

import runner_worker

try:
    import onnxruntime
except ImportError:
    onnxruntime = None


def open_session(cell: runner_worker.Cell) -> Any:
    runner_worker.refuse_other_options(cell)
    if onnxruntime is None:
        raise runner_worker.Unavailable("no onnxruntime: pip install onnxruntime")
    cell.versions["onnxruntime"] = onnxruntime.__version__
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cell.threads
    return onnxruntime.InferenceSession(cell.files["model"], options, ["CPUExecutionProvider"])


def describe(cell: runner_worker.Cell) -> dict[str, Any]:
    def info(tensor: Any) -> dict[str, Any]:
        element = tensor.type[len("tensor(") : -1]
        dtype = {"float": "float32", "double": "float64"}.get(element, element)
        shape = ["" if size is None else size for size in tensor.shape]
        return {"name": tensor.name, "dtype": dtype, "shape": shape}

    session = open_session(cell)
    metadata = dict(sorted(session.get_modelmeta().custom_metadata_map.items()))
    return {"inputs": [info(tensor) for tensor in session.get_inputs()], "metadata": metadata}


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        self.session = open_session(cell)
        self.names = [tensor.name for tensor in self.session.get_outputs()]
        self.tensors = cell.tensors()

    def call(self) -> Any:
        return self.session.run(self.names, self.tensors)

    def output(self, result: list[Any]) -> dict[str, Any]:
        return {name: result[position] for position, name in enumerate(self.names)}


runner_worker.serve(Model, describe)
