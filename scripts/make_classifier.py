"""Train the sample shape classifier and write it, with its pictures, to specs/assets.

    pip install tensorflow-cpu==2.22.0 keras==3.16.0 onnx==1.24.0 numpy==2.4.6 pillow==13.0.0
    python scripts/make_classifier.py [--out DIR]

It takes a few minutes on one core and about 3 GB of memory. Every random choice is seeded, but
another processor or library version may round differently and so train other weights.

Both models come from the same float weights, take RGB pixels from 0 to 255 as `image`, and give
one of their `probabilities` for each line of shapes.txt:

    shapes.tflite  full-integer; uint8 [1, 224, 224, 3] in (scale 1, zero point 0), uint8 out
    shapes.onnx    float32 [1, 3, 224, 224] in, float32 out
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from draw_shapes import ASSETS, LABELS, SIDE, dataset, write_samples
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TRAINING_SEED = 1
HELD_OUT_SEED = 2
TRAINING_PICTURES = 9600
HELD_OUT_PICTURES = 1200
CALIBRATION_PICTURES = 300
STEPS = 1400
BATCH = 32
MIN_ACCURACY = 0.97

# The first convolution reads 4x4 patches: shrinking early is what makes training cheap.
PATCH = 4
STEM_CHANNELS = 24
# (stride, output channels) of each depthwise-separable block.
BLOCKS = ((2, 48), (2, 128), (1, 128), (1, 128), (2, 256), (1, 256), (1, 384), (1, 384))
# Training sees pixel / MID_GREY - 1.
MID_GREY = 127.5

Floats = NDArray[np.float32]
Pictures = NDArray[np.uint8]
Labels = NDArray[np.int64]


@dataclass(frozen=True)
class Conv:
    """A trained convolution, with its kernel in TensorFlow's (height, width, in, out) order."""

    kernel: Floats
    bias: Floats
    stride: int = 1
    depthwise: bool = False


@dataclass(frozen=True)
class Weights:
    """The network: convolutions with ReLU6, global average pooling, a 1x1 head and softmax."""

    body: list[Conv]
    head: Conv


def build_network() -> keras.Sequential:
    layers = keras.layers
    convs = [layers.Conv2D(STEM_CHANNELS, PATCH, PATCH, use_bias=False)]
    for stride, channels in BLOCKS:
        convs.append(layers.DepthwiseConv2D(3, stride, padding="same", use_bias=False))
        convs.append(layers.Conv2D(channels, 1, use_bias=False))
    stack = [keras.Input((SIDE, SIDE, 3)), layers.Rescaling(1 / MID_GREY, -1)]
    for conv in convs:
        stack += [conv, layers.BatchNormalization(momentum=0.9), layers.ReLU(6)]
    return keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(len(LABELS))])


def batches(pictures: Pictures, labels: Labels) -> Iterator[tuple[Pictures, Labels]]:
    """Yield random batches for ever, half of them as negatives and half upside down."""
    rng = np.random.default_rng(TRAINING_SEED)
    while True:
        chosen = rng.choice(len(labels), BATCH, replace=False)
        batch = pictures[chosen]
        if rng.random() < 0.5:
            batch = ~batch
        if rng.random() < 0.5:
            batch = batch[:, ::-1]
        yield batch, labels[chosen]


def train(pictures: Pictures, labels: Labels) -> keras.Sequential:
    network = build_network()
    warmup = STEPS // 20
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, STEPS - warmup, warmup_target=4e-3, warmup_steps=warmup
    )
    optimizer = keras.optimizers.Adam(rate)

    def step(batch: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        # Smoothed labels keep the logits in a narrow range, which 8 bits resolve well.
        with tf.GradientTape() as tape:
            logits = network(tf.cast(batch, tf.float32), training=True)
            losses = keras.losses.categorical_crossentropy(
                tf.one_hot(truth, len(LABELS)), logits, from_logits=True, label_smoothing=0.02
            )
            loss = tf.reduce_mean(losses)
        variables = network.trainable_variables
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    traced_step = tf.function(step)
    source = batches(pictures, labels)
    for done in range(1, STEPS + 1):
        loss = traced_step(*next(source))
        if done % 100 == 0:
            print(f"step {done}/{STEPS}: loss {float(loss):.3f}", flush=True)
    return network


def fold(network: keras.Sequential) -> Weights:
    """Merge the input scaling and every batch normalisation into the convolutions."""
    body = []
    for conv, norm in zip(network.layers, network.layers[1:], strict=False):
        if not isinstance(norm, keras.layers.BatchNormalization):
            continue
        (kernel,) = conv.get_weights()
        gamma, beta, mean, variance = norm.get_weights()
        gain = gamma / np.sqrt(variance + norm.epsilon)
        depthwise = isinstance(conv, keras.layers.DepthwiseConv2D)
        kernel = kernel * (gain[:, None] if depthwise else gain)
        body.append(Conv(kernel, beta - mean * gain, conv.strides[0], depthwise))
    # Exact, because the first convolution has no padding.
    stem = body[0]
    body[0] = replace(
        stem, kernel=stem.kernel / MID_GREY, bias=stem.bias - stem.kernel.sum(axis=(0, 1, 2))
    )
    kernel, bias = network.layers[-1].get_weights()
    return Weights(body, Conv(kernel[None, None], bias))


def to_tflite(weights: Weights, calibration: Pictures) -> bytes:
    """Quantise to a model that needs only operators which the Edge TPU supports."""

    def convolve(x: tf.Tensor, conv: Conv) -> tf.Tensor:
        operator = tf.nn.depthwise_conv2d if conv.depthwise else tf.nn.conv2d
        strides = [1, conv.stride, conv.stride, 1]
        return tf.nn.bias_add(operator(x, conv.kernel, strides, "SAME"), conv.bias)

    def classify(image: tf.Tensor) -> dict[str, tf.Tensor]:
        x = image
        for conv in weights.body:
            x = tf.nn.relu6(convolve(x, conv))
        x = convolve(tf.nn.avg_pool2d(x, x.shape[1], 1, "VALID"), weights.head)
        return {"probabilities": tf.nn.softmax(tf.reshape(x, [1, len(LABELS)]))}

    # The converter takes the input's scale from the range that it sees.
    if (calibration.min(), calibration.max()) != (0, 255):
        raise ValueError("the calibration pictures must span 0 to 255")
    module = tf.Module()
    module.classify = tf.function(
        classify, input_signature=[tf.TensorSpec([1, SIDE, SIDE, 3], tf.float32, "image")]
    )
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=module.classify)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: (
            [picture[None].astype(np.float32)] for picture in calibration
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
        converter.inference_output_type = tf.uint8
        return bytes(converter.convert())


def to_onnx(weights: Weights) -> bytes:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(name: str, value: Floats) -> str:
        constants.append(numpy_helper.from_array(value, name))
        return name

    def node(operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolve(name: str, x: str, conv: Conv) -> str:
        size, _, channels, _ = conv.kernel.shape
        kernel = conv.kernel.transpose((2, 3, 0, 1) if conv.depthwise else (3, 2, 0, 1))
        # TensorFlow's SAME padding, given that each stride divides the side that it meets.
        padding = size - conv.stride
        return node(
            "Conv",
            name,
            x,
            constant(f"{name}_kernel", kernel),
            constant(f"{name}_bias", conv.bias),
            kernel_shape=[size] * 2,
            strides=[conv.stride] * 2,
            pads=[padding // 2] * 2 + [padding - padding // 2] * 2,
            group=channels if conv.depthwise else 1,
        )

    zero = constant("zero", np.array(0, np.float32))
    six = constant("six", np.array(6, np.float32))
    x = "image"
    for i, conv in enumerate(weights.body):
        x = node("Clip", f"relu{i}", convolve(f"conv{i}", x, conv), zero, six)
    x = convolve("head", node("GlobalAveragePool", "pool", x), weights.head)
    x = node("Softmax", "probabilities", node("Flatten", "logits", x), axis=1)
    graph = helper.make_graph(
        nodes,
        "shapes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, len(LABELS)])],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


def accuracy(tflite: bytes, pictures: Pictures, labels: Labels) -> float:
    classify = tf.lite.Interpreter(model_content=tflite).get_signature_runner()
    answers = [classify(image=picture[None])["probabilities"].argmax() for picture in pictures]
    return float(np.mean(labels == answers))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and write the sample shape classifier.")
    parser.add_argument("--out", type=Path, default=ASSETS, help="default: specs/assets")
    out = parser.parse_args().out

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(TRAINING_SEED)

    pictures, labels = dataset(TRAINING_SEED, TRAINING_PICTURES)
    weights = fold(train(pictures, labels))
    tflite = to_tflite(weights, pictures[:CALIBRATION_PICTURES])
    score = accuracy(tflite, *dataset(HELD_OUT_SEED, HELD_OUT_PICTURES))
    print(f"held-out accuracy after quantising: {score:.2%}")
    if score < MIN_ACCURACY:
        raise SystemExit(f"accuracy is below {MIN_ACCURACY:.0%}, so nothing was written")

    write_samples(out)
    (out / "shapes.tflite").write_bytes(tflite)
    (out / "shapes.onnx").write_bytes(to_onnx(weights))


if __name__ == "__main__":
    main()
