"""Faults to plant in an ONNX file, and NumPy's own account of a pair's errors."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

FAULTS = ("negated", "bias", "padding")


def plant(source, target, name, fault):
    """Returns whether the convolution can have that fault. One of 1 x 1 has no padding to move."""
    model = onnx.load(source)
    node = next(node for node in model.graph.node if node.name == name)
    if fault == "padding":
        pads = next(attribute.ints for attribute in node.attribute if attribute.name == "pads")
        if not any(pads):
            return False
        pads[:] = [pads[0] + pads[2], pads[1] + pads[3], 0, 0]
    else:
        wanted = node.input[1 if fault == "negated" else 2]
        tensor = next(tensor for tensor in model.graph.initializer if tensor.name == wanted)
        values = numpy_helper.to_array(tensor).copy()
        values[::4] = -values[::4] if fault == "negated" else values[::4] + 3
        tensor.CopyFrom(numpy_helper.from_array(values, wanted))
    onnx.save(model, target)
    return True


def run(model, feeds, names):
    """Runs a model with no optimisation, and gives these tensors."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = onnxruntime.InferenceSession(copy.SerializeToString(), options)
    feeds = {one.name: feeds[one.name] for one in session.get_inputs()}
    return dict(zip(names, session.run(names, feeds), strict=True))


def scale_of(model, name):
    """The scale and zero point of a quantised tensor, or else None."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        quantised = {"QuantizeLinear": node.output, "DequantizeLinear": node.input}
        if name in quantised.get(node.op_type, [])[:1]:
            return [numpy_helper.to_array(constants[one]) for one in node.input[1:]]
    return None


def error(model, name, reference, candidate):
    scale, zero = scale_of(model, name) or (1, 0)
    real = (candidate.astype(np.float64) - zero) * scale
    return float(np.linalg.norm(reference - real) / np.linalg.norm(reference.astype(np.float64)))


def errors(reference_file, candidate_file, feeds, layers):
    """The accumulated error of each layer of an explanation."""
    reference, candidate = onnx.load(reference_file), onnx.load(candidate_file)
    expected = run(reference, feeds, [layer["reference"] for layer in layers])
    actual = run(candidate, feeds, [layer["candidate"] for layer in layers])
    pairs = [(layer["candidate"], expected[layer["reference"]]) for layer in layers]
    return [error(candidate, name, values, actual[name]) for name, values in pairs]


def local_errors(reference_file, candidate_file, feeds, layers, chosen):
    """Cuts each chosen layer out as a model of its own, and feeds it the reference's tensors."""
    reference, candidate = onnx.load(reference_file), onnx.load(candidate_file)
    expected = run(reference, feeds, [layer["reference"] for layer in layers])
    known = {layer["candidate"]: expected[layer["reference"]] for layer in layers}
    producers = {name: node for node in candidate.graph.node for name in node.output}
    found = []
    for name in (layer["candidate"] for layer in chosen):
        nodes, given, pending = {}, {}, [name]
        while pending:
            tensor = pending.pop()
            if tensor in known and tensor != name:
                given[tensor] = known[tensor]
                if scales := scale_of(candidate, tensor):
                    limits = np.iinfo(scales[1].dtype)
                    stored = np.rint(known[tensor].astype(np.float64) / scales[0]) + scales[1]
                    given[tensor] = stored.clip(limits.min, limits.max).astype(limits.dtype)
            elif tensor in feeds:
                given[tensor] = feeds[tensor]
            elif tensor in producers and tuple(producers[tensor].output) not in nodes:
                nodes[tuple(producers[tensor].output)] = producers[tensor]
                pending.extend(producers[tensor].input)
        read = {one for node in nodes.values() for one in node.input}
        weights = [tensor for tensor in candidate.graph.initializer if tensor.name in read]
        types = {key: onnx.helper.np_dtype_to_tensor_dtype(one.dtype) for key, one in given.items()}
        inputs = [onnx.helper.make_tensor_value_info(key, types[key], None) for key in given]
        graph = onnx.helper.make_graph(nodes.values(), "layer", inputs, [], weights)
        layer = onnx.helper.make_model(graph, opset_imports=candidate.opset_import, ir_version=10)
        found.append(error(candidate, name, known[name], run(layer, given, [name])[name]))
    return found


def quantise(source, target, batches, exclude=()):
    """Static quantisation, as ONNX Runtime's own tool does it by default."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    remaining = iter(batches)
    quantization.quantize_static(source, target, Reader(), nodes_to_exclude=list(exclude))
