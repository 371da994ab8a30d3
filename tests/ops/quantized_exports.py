"""Writes networks that MXNet 1.9.1 has fused and quantised. It runs under that release."""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.contrib import quantization

S = mx.sym


def convolutional(x):
    def unit(x, name, **settings):
        settings = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 16, **settings}
        x = S.Convolution(x, name=name, **settings)
        return S.BatchNorm(x, name=f"{name}_norm", fix_gamma=False)

    def relu(x):
        return S.Activation(x, act_type="relu")

    x = S.Pooling(relu(unit(x, "stem")), kernel=(2, 2), stride=(2, 2), pool_type="max")
    inner = unit(relu(unit(x, "depthwise", num_group=16, no_bias=True)), "expand")
    x = relu(unit(x, "shortcut", kernel=(1, 1), pad=(0, 0)) + inner)
    x = S.concat(x, S.clip(unit(x, "branch"), 0, 6))
    x = S.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg")
    return S.FullyConnected(S.flatten(x), num_hidden=10, name="classes")


def transformer(x):
    def dense(x, size, name):
        return S.FullyConnected(x, num_hidden=size, flatten=False, name=name)

    projections = dense(x, 96, "projections")
    weights = S.softmax(S.contrib.interleaved_matmul_selfatt_qk(projections, heads=4))
    attended = S.contrib.interleaved_matmul_selfatt_valatt(projections, weights, heads=4)
    x = S.LayerNorm(dense(attended, 32, "output") + x, name="first")
    hidden = S.LeakyReLU(dense(x, 64, "up"), act_type="gelu")
    return S.LayerNorm(dense(hidden, 32, "down") + x, name="second")


def export(prefix, network, shape, **options):
    random, symbol = np.random.RandomState(0), network(S.var("data"))
    argument_shapes, _, state_shapes = symbol.infer_shape(data=shape)
    weights = {
        name: mx.nd.array(random.randn(*size) / np.sqrt(np.prod(size[1:])))
        for name, size in zip(symbol.list_arguments(), argument_shapes, strict=True)
        if name != "data"
    }
    states = {
        name: mx.nd.array(random.uniform(0.5, 1.5, size))
        for name, size in zip(symbol.list_auxiliary_states(), state_shapes, strict=True)
    }
    if options:
        batches = mx.io.NDArrayIter(mx.nd.array(random.randn(*shape)), batch_size=shape[0])
        symbol, weights, states = quantization.quantize_model_mkldnn(
            symbol, weights, states, label_names=(), calib_data=batches, **options
        )
    else:
        symbol = symbol.get_backend_symbol("MKLDNN")
    mx.model.save_checkpoint(str(prefix), 0, symbol, weights, states)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    calibrated = {"calib_mode": "naive", "quantized_dtype": "auto"}
    export(folder / "fused", convolutional, (2, 3, 8, 8))
    export(folder / "convolutional", convolutional, (2, 3, 8, 8), **calibrated)
    by_channel = {"quantize_mode": "smart", "quantize_granularity": "channel-wise"}
    export(folder / "transformer", transformer, (6, 2, 32), **calibrated, **by_channel)
