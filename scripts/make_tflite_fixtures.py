"""Writes the tiny models in tests/fixtures/tflite.

To run it:
    pip install tensorflow-cpu
    python scripts/make_tflite_fixtures.py
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "tflite"

Shape = list[int | None]
Function = Callable[..., dict[str, Any]]


def converter(function: Function, state: Any = None, **inputs: Shape) -> Any:
    """A converter for a function of named float inputs; `state` is a variable that it updates."""
    module = tf.Module()
    module.state = state
    specs = [tf.TensorSpec(shape, tf.float32, name) for name, shape in inputs.items()]
    module.call = tf.function(function, input_signature=specs, autograph=False)
    return tf.lite.TFLiteConverter.from_concrete_functions(
        [module.call.get_concrete_function()], module
    )


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def classifier(*, quantized: bool) -> bytes:
    """Convolution, mean and softmax. Classes 0 to 3 win for red, green, blue and grey pictures."""
    colours = np.array([[4, -2, -2, 1], [-2, 4, -2, 1], [-2, -2, 4, 1]], np.float32)
    kernel = np.tile(colours / 9, (3, 3, 1, 1))

    def classify(image: Any) -> dict[str, Any]:
        features = tf.nn.conv2d(image, kernel, strides=1, padding="VALID")
        return {"scores": tf.nn.softmax(tf.reduce_mean(features, axis=[1, 2]))}

    def corners_of_the_colour_cube() -> Iterator[list[Any]]:
        for colour in np.ndindex(2, 2, 2):
            yield [np.full((1, 16, 16, 3), colour, np.float32)]

    conversion = converter(classify, image=[1, 16, 16, 3])
    if quantized:
        conversion.optimizations = [tf.lite.Optimize.DEFAULT]
        conversion.representative_dataset = corners_of_the_colour_cube
        conversion.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        conversion.inference_input_type = conversion.inference_output_type = tf.int8
    return bytes(conversion.convert())


def two() -> bytes:
    """The signature lists a, b and difference, sum; the graph has both pairs reversed."""
    conversion = converter(lambda a, b: {"sum": a + b, "difference": a - b}, a=[1, 4], b=[1, 4])
    model = schema.ModelT.InitFromPackedBuf(conversion.convert())
    graph, signature = model.subgraphs[0], model.signatureDefs[0]
    graph.inputs = [entry.tensorIndex for entry in reversed(signature.inputs)]
    graph.outputs = [entry.tensorIndex for entry in reversed(signature.outputs)]
    return pack(model)


def flatten(x: Any) -> dict[str, Any]:
    """Reshapes as Keras does, so that the output's shape settles only during the call."""
    return {"doubled": 2 * tf.nn.relu(tf.reshape(x, [tf.shape(x)[0], -1]))}


def stateful() -> bytes:
    """Adds its input to a resource variable that starts at one."""
    total = tf.Variable(tf.ones([1, 4]))
    return bytes(converter(lambda x: {"total": total.assign_add(x)}, total, x=[1, 4]).convert())


def tensor(name: str, dtype: int, shape: list[int], **fields: Any) -> Any:
    return schema.TensorT(name=name, type=dtype, shape=shape, **fields)


def one_node(code: Any, node: Any, tensors: list[Any], weights: list[Any]) -> bytes:
    """A model without a signature, from the first of `tensors` to the last."""
    graph = schema.SubGraphT(
        tensors=tensors, inputs=[0], outputs=[len(tensors) - 1], operators=[node]
    )
    buffers = [schema.BufferT()]
    buffers += [schema.BufferT(data=values.ravel().view(np.uint8)) for values in weights]
    return pack(schema.ModelT(version=3, operatorCodes=[code], subgraphs=[graph], buffers=buffers))


def operator_code(builtin: int, **fields: Any) -> Any:
    return schema.OperatorCodeT(builtinCode=builtin, deprecatedBuiltinCode=builtin, **fields)


def custom(operator: str) -> bytes:
    """One custom node, as the Edge TPU compiler leaves of a whole network."""
    uint8 = schema.TensorType.UINT8
    steps = schema.QuantizationParametersT(scale=[1 / 256], zeroPoint=[0])
    tensors = [
        tensor("image", uint8, [1, 8, 8, 3], quantization=steps),
        tensor("scores", uint8, [1, 4], quantization=steps),
    ]
    code = operator_code(schema.BuiltinOperator.CUSTOM, customCode=operator)
    return one_node(code, schema.OperatorT(inputs=[0], outputs=[1]), tensors, [])


def rnn() -> bytes:
    """Adds its input to a variable tensor, the state that fused LSTMs also keep."""
    float32 = schema.TensorType.FLOAT32
    tensors = [
        tensor("x", float32, [1, 4]),
        tensor("weights", float32, [4, 4], buffer=1),
        tensor("bias", float32, [4], buffer=2),
        tensor("state", float32, [1, 4], isVariable=True),
        tensor("total", float32, [1, 4]),
    ]
    node = schema.OperatorT(
        inputs=[0, 1, 1, 2, 3],
        outputs=[4],
        builtinOptionsType=schema.BuiltinOptions.RNNOptions,
        builtinOptions=schema.RNNOptionsT(),
    )
    weights = [np.eye(4, dtype=np.float32), np.zeros(4, np.float32)]
    return one_node(operator_code(schema.BuiltinOperator.RNN), node, tensors, weights)


def main() -> None:
    models = {
        "float": classifier(quantized=False),
        "int8": classifier(quantized=True),
        "two": two(),
        "dynamic": converter(lambda x: {"doubled": 2 * x}, x=[None, 4]).convert(),
        "flatten": converter(flatten, x=[None, 2, 2]).convert(),
        "where": converter(lambda x: {"positive": tf.where(x > 0)}, x=[1, 4]).convert(),
        "complex": converter(lambda x: {"z": tf.cast(x, tf.complex64)}, x=[1, 4]).convert(),
        "stateful": stateful(),
        "rnn": rnn(),
        "edgetpu": custom("edgetpu-custom-op"),
        "custom": custom("no-such-op"),
    }
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, content in models.items():
        (FOLDER / f"{name}.tflite").write_bytes(content)


if __name__ == "__main__":
    main()
