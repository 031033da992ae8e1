"""A TFLite model with a loop, written without TensorFlow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Operator = schema.BuiltinOperator


def write(path, steps):
    """y = -tanh(tanh(... tanh(x))), with so many steps in a WHILE."""
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []

    def tensor(name, kind, shape, value=None):
        made = schema.TensorT()
        made.name, made.type, made.shape = name, kind, shape
        if value is not None:
            made.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.array([value], np.int32).view(np.uint8)
        return made

    def count(name, value=None):
        return tensor(name, schema.TensorType.INT32, [1], value)

    def values(name):
        return tensor(name, schema.TensorType.FLOAT32, [1, 8])

    def operator(code, inputs, outputs):
        made = schema.OperatorT()
        made.opcodeIndex, made.inputs, made.outputs = len(model.operatorCodes), inputs, outputs
        model.operatorCodes.append(schema.OperatorCodeT())
        model.operatorCodes[-1].builtinCode = model.operatorCodes[-1].deprecatedBuiltinCode = code
        return made

    def graph(tensors, inputs, outputs, operators):
        made = schema.SubGraphT()
        made.tensors, made.inputs, made.outputs, made.operators = (
            tensors,
            inputs,
            outputs,
            operators,
        )
        return made

    loop = operator(Operator.WHILE, [1, 0], [2, 3])
    loop.builtinOptionsType = schema.BuiltinOptions.WhileOptions
    loop.builtinOptions = schema.WhileOptionsT()
    loop.builtinOptions.condSubgraphIndex, loop.builtinOptions.bodySubgraphIndex = 1, 2
    main = [values("x"), count("zero", 0), count("n"), values("looped"), values("y")]
    goes_on = tensor("goes_on", schema.TensorType.BOOL, [1])
    condition = [count("i"), values("v"), count("steps", steps), goes_on]
    body = [count("i"), values("v"), count("one", 1), count("j"), values("w")]
    step = [operator(Operator.ADD, [0, 2], [3]), operator(Operator.TANH, [1], [4])]
    model.subgraphs = [
        graph(main, [0], [4], [loop, operator(Operator.NEG, [3], [4])]),
        graph(condition, [0, 1], [3], [operator(Operator.LESS, [0, 2], [3])]),
        graph(body, [0, 1], [3, 4], step),
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    with open(path, "wb") as file:
        file.write(builder.Output())
