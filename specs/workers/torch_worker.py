"""A PyTorch module, for `infer`. It is called with the input's tensors, in their order.

files.model: a `.pt2` file from `torch.export.save`, a TorchScript file, or a `.py` file whose
function `build` returns the module. options.function: another name for that function.
options.device: "cpu" (the default), "cuda", ... options.compile: true runs `torch.compile`.
options.tf32: true lets an NVIDIA GPU round float32 products to 10 bits.
"""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import runner_worker

OPTIONS = ("device", "compile", "function", "tf32")


def open_module(cell: runner_worker.Cell, torch: Any, device: Any) -> Any:
    path = cell.files["model"]
    if path.endswith(".pt2"):
        from torch.export.passes import move_to_device_pass

        # An exported program has its devices and its mode built in: `to` moves only its weights,
        # and it refuses `eval`.
        return move_to_device_pass(torch.export.load(path), device).module()
    if not path.endswith(".py"):
        return torch.jit.load(path, map_location="cpu").eval().to(device)
    sys.path.insert(0, os.path.dirname(path))
    function = cell.options.get("function", "build")
    defined = runpy.run_path(path)
    if function not in defined:
        raise ValueError(f"{path} has no function `{function}`: set options.function")
    return defined[function]().eval().to(device)


class Model:
    def __init__(self, cell: runner_worker.Cell) -> None:
        try:
            import torch
        except ImportError as cause:
            raise runner_worker.Unavailable("needs: pip install torch") from cause
        runner_worker.refuse_other_options(cell, *OPTIONS)
        cell.versions["torch"] = torch.__version__
        torch.set_num_threads(cell.threads)
        torch.set_grad_enabled(False)
        torch.manual_seed(cell.seed)
        allows_tf32 = cell.options.get("tf32", False)
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allows_tf32
        self.torch = torch
        self.device = torch.device(cell.options.get("device", "cpu"))
        try:
            # This also gives "cuda" its index.
            self.device = torch.zeros(1, device=self.device).device
        except (AssertionError, ImportError, RuntimeError) as cause:
            raise runner_worker.Unavailable(f"torch has no {self.device}: {cause}") from cause
        # `torch.cuda`, or its like for another kind of device.
        self.devices: Any = None if self.device.type == "cpu" else getattr(torch, self.device.type)
        if self.devices and hasattr(self.devices, "set_device"):
            self.devices.set_device(self.device)
        self.module = open_module(cell, torch, self.device)
        if cell.options.get("compile"):
            self.module = torch.compile(self.module)
        self.arrays = cell.tensors()
        self.inputs: list[Any] = []

    def reset(self) -> None:
        arrays = self.arrays.values()
        self.inputs = [self.torch.from_numpy(array).to(self.device) for array in arrays]

    def call(self) -> Any:
        result = self.module(*self.inputs)
        # The helper waits only for the kinds of device that it knows.
        if self.devices:
            self.devices.synchronize()
        return result

    def output(self, result: Any) -> Any:
        arrays = {".".join(keys): self.to_array(own) for keys, own in self.tensors_in(result, [])}
        if isinstance(result, Mapping):
            return arrays
        return {f"output_{position}": own for position, own in enumerate(arrays.values())}

    def tensors_in(self, result: Any, keys: list[str]) -> Iterator[tuple[list[str], Any]]:
        """Each tensor at any depth, in order, with the keys that lead to it."""
        if self.torch.is_tensor(result):
            yield keys, result
        elif isinstance(result, (Mapping, list, tuple, Iterator)):
            for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
                yield from self.tensors_in(part, [*keys, str(key)])

    def to_array(self, tensor: Any) -> Any:
        # NumPy has no bfloat16.
        widened = tensor.float() if tensor.dtype == self.torch.bfloat16 else tensor
        return widened.detach().cpu().numpy()

    def metrics(self) -> dict[str, int]:
        if not (self.devices and hasattr(self.devices, "max_memory_allocated")):
            return {}
        return {"peak_device_bytes": self.devices.max_memory_allocated(self.device)}


runner_worker.serve(Model)
