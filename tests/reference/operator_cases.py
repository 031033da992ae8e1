"""ONNX's own operator test cases, as one spec with Python's onnxruntime as the reference.

`write(step)` takes every `step`th case into the working folder. To try them all:
`ONNX_CASE_STEP=1 cargo test --profile full operator_cases -- --nocapture`.
"""

import hashlib
import json
import os
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases


def numeric(value):
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    plain = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf"
    return np.asarray(value) if plain and value.dtype.isbuiltin == 1 else None


def reference(case):
    """The inputs by name and the outputs' digests, if onnxruntime runs it on numeric arrays."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    given, published = ([numeric(value) for value in side] for side in case.data_sets[0])
    if any(value is None for value in given + published):
        return None
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        inputs = dict(zip([info.name for info in session.get_inputs()], given, strict=True))
        outputs = [numeric(value) for value in session.run(None, inputs)]
    except Exception:  # noqa: BLE001 - whatever the reference cannot run is left out
        return None
    if any(value is None for value in outputs):
        return None
    digests = [[o.dtype.name, o.shape, hashlib.sha256(o.tobytes()).hexdigest()] for o in outputs]
    return inputs, digests


def write(step):
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    spec, expected = ["task = 'infer'"], {}
    for case in collect_testcases(None)[::step]:
        found = reference(case)
        if found is None:
            continue
        name = case.name
        inputs, expected[name] = found
        os.mkdir(name)
        onnx.save(case.model, f"{name}/m.onnx")
        spec.append(f"[models.{name}]\nbackend = 'onnx'\npath = '{name}/m.onnx'")
        spec.append(f"inputs = ['{name}']\n[inputs.{name}]\n{'' if inputs else 'random = true'}")
        for position, (tensor, value) in enumerate(inputs.items()):
            np.save(f"{name}/{position}.npy", value)
            spec.append(f"npy.{json.dumps(tensor)} = '{name}/{position}.npy'")
    with open("spec.toml", "w") as file:
        file.write("\n".join(spec))
    print(json.dumps(expected))
