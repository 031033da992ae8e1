"""A model of each kind that can be scored. options: its `kind`, and any `defect`."""

import os
import time
import zlib

import numpy as np

VECTORS = np.random.default_rng(0).normal(size=(200, 24)).astype("f4")


def answer(kind, x):
    """The sound model's output on its first input."""
    if kind == "classes":
        return (3 * x[:, :3]).round(1)
    if kind == "binary":
        return x[:, :1].round(1)
    if kind == "numbers":
        return x[:, :1] - 2 * x[:, 1:2]
    if kind == "speech":
        return "".join(chr(round(sample * 32768)) for sample in x)
    if kind == "masks":
        return x[:, ::2, ::2].astype("f4")
    if kind == "search":
        return VECTORS[x]
    words = x[0].tolist()
    return np.float32([[len(words) - len(set(words))]])


def spoilt(kind, x):
    if kind in ("search", "pairs"):
        return (x + np.arange(x.size) * 7) % 200
    return np.roll(x, 1, -1) if kind == "masks" else x[..., ::-1]


def load(cell):
    kind, defect, tensors = cell.options["kind"], cell.options.get("defect"), cell.tensors()
    name = next(iter(tensors))
    first, calls = tensors[name].copy(), []
    with open("loads", "a") as file:
        file.write(f"{defect}\n")

    def call():
        x = tensors[name]
        calls.append(x.shape)
        draw = zlib.crc32(x.tobytes()) % 100
        if defect == "counted":
            with open("calls", "a") as file:
                file.write("x")
            time.sleep(0.001)
            if len(calls) == 4500 and os.path.exists("interrupt"):
                os.remove("interrupt")
                os.kill(os.getppid(), 2)
        if defect == "constant":
            x = first if kind != "search" else np.full_like(x, 5)
        is_late = defect == "late" and len(calls) > 70
        if is_late or (defect == "half" and draw < 50) or (defect == "slice" and x[0, 3] > 1.3):
            x = spoilt(kind, x)
        if defect == "blind":
            return answer(kind, x) * [1, 1, 0] - [0, 0, 1]
        if defect == "nan" and draw < 10:
            return "" if kind == "speech" else answer(kind, x) * np.nan
        return answer(kind, x)

    return call


if __name__ == "__main__":
    import runner_worker

    runner_worker.serve(load)
