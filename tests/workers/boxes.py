"""A detector that gives stored boxes. A picture's red value is its place in `options.boxes`."""

import json

import numpy as np
import runner_worker


def load(cell):
    with open(cell.options["boxes"]) as file:
        stored = json.load(file)

    def call():
        # Each row is left, top, width, height, score and class.
        rows = np.array(stored[int(cell.tensors()["input"].flat[0])], float).reshape(-1, 6)
        return {"boxes": rows[:, :4], "scores": rows[:, 4], "classes": rows[:, 5]}

    return call


runner_worker.serve(load)
