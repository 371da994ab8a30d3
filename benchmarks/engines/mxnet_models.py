"""Exports a convolutional or recurrent model with seeded weights, as MXNet's files and as ONNX.

It runs in the environment of requirements-mxnet.txt, and takes NAME PREFIX SIZE...
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np
import onnx
from mxnet.gluon import nn, rnn

# The exporter writes the operators of opset 13, but labels them with the newest that onnx knows.
OPSET, IR_VERSION = 13, 7


def sequence(*blocks: Any) -> Any:
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def language_model() -> Any:
    return sequence(nn.Embedding(33278, 650), rnn.LSTM(650, 2), nn.Dense(33278, flatten=False))


def text_cnn() -> Any:
    windows = mx.gluon.contrib.nn.HybridConcurrent(axis=1)
    for width in (3, 4, 5):
        largest = nn.HybridLambda(lambda F, x: F.max(x, axis=2))
        windows.add(sequence(nn.Conv1D(100, width, activation="relu"), largest))
    channels_first = nn.HybridLambda(lambda F, x: F.transpose(x, axes=(0, 2, 1)))
    return sequence(nn.Embedding(20000, 300), channels_first, windows, nn.Dense(2))


MODELS: dict[str, Callable[[], Any]] = {
    "resnet50_v1": mx.gluon.model_zoo.vision.resnet50_v1,
    "mobilenetv2_1.0": mx.gluon.model_zoo.vision.mobilenet_v2_1_0,
    "gru": lambda: sequence(rnn.GRU(256, input_size=256)),
    "lstm-lm": language_model,
    "two-way-lstm": lambda: sequence(rnn.LSTM(256, 2, bidirectional=True, input_size=300)),
    "text-cnn": text_cnn,
}


def seeded(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Values that keep activations near 1, and leave no bias or BatchNorm an identity."""
    if name.endswith("gamma"):
        return random.uniform(0.5, 1.1, shape)
    if name.endswith("running_var"):
        return random.uniform(0.5, 1.5, shape)
    if len(shape) == 1:
        return random.normal(0, 0.1, shape)
    if "embedding" in name:
        return random.normal(0, 1, shape)
    gain = 2 if len(shape) > 2 else 1  # a ReLU follows a convolution, and halves the variance
    return random.normal(0, np.sqrt(gain / np.prod(shape[1:])), shape)


def export(name: str, prefix: str, shape: tuple[int, ...]) -> None:
    net, random = MODELS[name](), np.random.default_rng(0)
    dtype = np.int32 if len(shape) == 2 else np.float32
    example = mx.nd.zeros(shape, dtype=dtype)
    net.initialize()
    net.hybridize()
    net(example).wait_to_read()
    for key, parameter in net.collect_params().items():
        parameter.set_data(mx.nd.array(seeded(key, parameter.shape, random)))
    net.export(prefix)
    files = f"{prefix}-symbol.json", f"{prefix}-0000.params"
    try:
        path = mx.onnx.export_model(*files, [shape], [dtype], f"{prefix}.onnx")
    except NotImplementedError as error:
        print(f"{name} has no ONNX form: {error}", file=sys.stderr)
        return
    model = onnx.load(path)
    model.opset_import[0].version, model.ir_version = OPSET, IR_VERSION
    # An initializer that is also an input may be overridden, so the peers would not fold it.
    inputs = [x for x in model.graph.input if x.name == "data"]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    onnx.save(model, path)


if __name__ == "__main__":
    export(sys.argv[1], sys.argv[2], tuple(map(int, sys.argv[3:])))
