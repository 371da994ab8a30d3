"""`python gluon_exports.py FOLDER` exports blocks as users write them, in MXNet 2.0 or 1.9.

Exports spell some names and attributes differently from the symbol API. Each group of calls becomes
one block, saved with what it gave once hybridized. This file imports nothing of ours.
"""

import sys
from pathlib import Path

import numpy

vars(numpy).setdefault("bool", bool)  # MXNet still uses this alias

import mxnet as mx  # noqa: E402
from mxnet.gluon import HybridBlock, nn, rnn  # noqa: E402

VERSION_2 = mx.__version__.startswith("2")


def numpy_shapes(np, npx, x, i):
    # Joining with no axis flattens its operands in MXNet's shape inference, so they are its own.
    return [
        *(
            np.copy(x),
            x.astype("int32"),
            x.transpose(),
            x.swapaxes(1, 2),
            x.flatten(),
            x.reshape(-1, 4),
        ),
        *(
            np.expand_dims(x, -1),
            np.squeeze(np.expand_dims(x, 1)),
            np.tile(x, 2),
            np.flip(x),
            np.tril(x),
        ),
        *(np.repeat(x, 2), np.repeat(x, 2, axis=1), np.stack([x, x], axis=-1)),
        *(np.concatenate([x, -x], axis=-1), np.concatenate([2 * x, 3 * x], axis=None)),
        *(np.append(4 * x, 5 * x), np.append(x, -x, axis=1), np.split(x, 2, axis=-1)[1]),
        *(np.split(x, [1, 3], axis=2)[1], np.array_split(x, 2, axis=1)[0]),
        *(np.zeros_like(x), np.full_like(i, 2), x + np.full((3, 4), 2.5), x + np.arange(1, 3, 0.5)),
        np.pad(x, ((0, 0), (1, 2), (1, 0)), mode="constant", constant_values=2),
        npx.reshape(x, (-1, -2), reverse=True),
        npx.arange_like(x, start=1, step=2, axis=-1),
    ]


def numpy_values(np, npx, x, i):
    return [
        *(
            1 - x,
            2 / x,
            x % 2,
            2**x,
            np.abs(x),
            i / 2,
            x > 0,
            np.maximum(0, x),
            np.clip(x, None, 1),
        ),
        *(np.around(x, 1), np.where(x > 0, x, -1e18), np.where(x > 0, 1.5, 2.5)),
        *(x.sum((0, 2), keepdims=True), x.mean(-1), x.max(), x.std(1, ddof=1), x.argmin(1)),
        *(np.all(x > 0), np.any(x > 0, axis=1), np.amax(x, 1)),
        *(np.cumsum(x, 1), np.sort(x, axis=0), np.argsort(x), np.argsort(x, axis=None)),
        *(np.take(x, i, axis=1, mode="wrap"), np.einsum("bij,bkj->bik", x, x)),
        *(npx.softmax(x, axis=1, temperature=2), npx.topk(x, k=2), npx.one_hot(i, 3)),
        *(npx.batch_dot(x, x, transpose_b=True), npx.leaky_relu(x, act_type="gelu")),
    ]


def numpy_functions(np, npx, x, i):
    # hstack and dstack change their operands in MXNet's shape inference, so they are their own.
    matrix, vector = x.sum(0), x.sum((0, 1))
    return [
        *(np.roll(x, 2), np.roll(x, (1, -1), axis=(0, 2)), np.moveaxis(x, 0, -1), np.rot90(x)),
        *(np.hstack([2 * x, 3 * x]), np.vstack([x, -x]), np.dstack([4 * x, 5 * x])),
        *(np.column_stack([matrix, -matrix]), np.hsplit(x, 3)[1], np.hsplit(x, [1])[1]),
        *(np.dsplit(x, 2)[1], np.dsplit(x, [1, 3])[1], np.atleast_3d(matrix)),
        *(np.diag(vector, 1), np.diagflat(vector), np.diagonal(x, 1, 1, 2), np.trace(x)),
        *(x + np.eye(3, 4, 1), vector + np.identity(4), vector + np.eye(4)),
        *(x + np.linspace(0, 1, 4), x + np.linspace(0.5, 2.5, 4, endpoint=False)),
        *(x + np.logspace(0, 1, 4), x + np.hanning(4), np.indices((3, 4), "int32")),
        *(np.isfinite(x), np.nan_to_num(np.log(x), nan=2), np.hypot(x, 2), np.arctan2(2, x)),
        *(np.ldexp(x, 2), np.lcm(i + 2, 4), np.diff(x, 2), np.ediff1d(x, to_end=1.5)),
        *(np.polyval(vector, x), np.percentile(x, 30, axis=1), np.average(x, 1)),
        np.average(x, 2, np.abs(vector), returned=True)[1],
    ]


def numpy_of_version_2(np, npx, x, i):
    return [
        *(
            x.copy(),
            x[-1],
            x[:, 1],
            x[:, -2:, ::2],
            x[i[0, 0], i[0, 1]],
            x // 2,
            i + 1.5,
            (x > 0) & (x < 1),
        ),
        *(np.argsort(x, descending=True), np.sort(x, descending=True), np.triu(x, 1)),
        *(npx.masked_softmax(x, x > 0, temperature=3), npx.masked_log_softmax(x, x > 0)),
        *(npx.activation(x, act_type="log_sigmoid"), npx.pick(x, i[:, :, 0])),
        npx.softmax(x, i[:, :, 0] + 1, use_length=True),
        *(npx.broadcast_like(x[:, :1], x), np.rollaxis(x, 2), x + np.tri(3, 4), np.fmax(x, 0.5)),
        np.insert(x, 1, x.sum(1), axis=1),
        npx.sequence_mask(x, i[:, 0, 0] + 1, use_sequence_length=True, axis=1, value=-1),
    ]


def legacy(F, x, i):
    first = F.slice_axis(x, axis=1, begin=0, end=1)
    return [
        *(1 - x, 2 / x, x % 2, x**2, x > 0, F.maximum(x, 0), x.clip(-1, 1), x.astype("int32")),
        *(x.reshape((0, -1)), x.reshape((-1, 0), reverse=True), x.transpose(), x.swapaxes(1, 2)),
        *(x.slice(begin=(None, 1), end=(None, None)), x.split(2, axis=2)[1], first.squeeze()),
        *(F.split_v2(x, (1,), axis=1)[1], F.concat(x, -x), F.stack(x, -x, axis=-1), x.flip(1)),
        *(F.broadcast_like(first, x), F.broadcast_axes(first, axis=1, size=5), x.tile((2, 1))),
        *(
            x.sum(),
            x.mean(axis=1, exclude=True),
            x.norm(axis=1),
            x.argmax(axis=1),
            x.argsort(axis=2),
        ),
        *(
            x.sort(axis=1, is_ascend=False),
            x.topk(k=2, ret_typ="value"),
            x.take(i, axis=1),
            i.one_hot(3),
        ),
        *(F.amp_cast(i, dtype="float16"), F.cast(x, dtype=numpy.float64), F.identity(x)),
        *(F.broadcast_add(x, F.arange(4)), F.broadcast_add(x, F.full((3, 4), 2.5))),
        *(F.softmax(x, temperature=2), F.batch_dot(x, x, transpose_b=True), F.stop_gradient(x)),
    ]


def layers():
    """Those for a sequence, and those for an image."""
    return [
        *(nn.Dense(5, "relu"), nn.Dropout(0.5), nn.BatchNorm(), nn.LayerNorm(), nn.Flatten()),
        *(nn.InstanceNorm(), nn.PReLU(), nn.ELU(), nn.GELU(), nn.Swish()),
        *(nn.Conv1DTranspose(2, 3, strides=2, output_padding=1), nn.GlobalMaxPool1D()),
        nn.AvgPool1D(3, 2, 1, ceil_mode=True, count_include_pad=False),
        rnn.GRU(5, layout="NTC"),
    ], [
        *(nn.Conv2D(2, 2, strides=2), nn.Conv2DTranspose(2, 2, padding=1)),
        *(nn.MaxPool2D(2, ceil_mode=True), nn.GlobalAvgPool2D(), nn.ReflectionPad2D(1)),
    ]


class Calls(HybridBlock):
    """`function(F, x, i)` gives the outputs. `F` is MXNet itself in 2.0."""

    def __init__(self, function, children=()):
        super().__init__()
        self.function = function
        for child in children:
            self.register_child(child)

    def hybrid_forward(self, F, x, i):
        return [*self.function(F, x, i), -i]  # an export drops an input that nothing reads

    if VERSION_2:
        del hybrid_forward

        def forward(self, x, i):
            return [*self.function(mx, x, i), -i]


def export(folder, name, block, array):
    random = numpy.random.RandomState(0)
    inputs = random.randn(2, 3, 4).astype("float32"), random.randint(0, 2, (2, 3, 4), "int32")
    arguments = [array(x, dtype=x.dtype) for x in inputs]
    block.initialize(mx.init.Normal(0.5))
    block(*arguments)  # settles the shapes of the weights
    block.hybridize()
    outputs = [y.asnumpy() for y in block(*arguments)]
    block.export(str(folder / name))
    numpy.savez(folder / f"{name}-inputs.npz", *inputs)
    numpy.savez(folder / f"{name}-outputs.npz", *outputs)


def with_layers():
    for_sequences, for_images = layers()

    def function(F, x, i):
        image = x.reshape((1, 2, 3, 4))
        return [layer(x) for layer in for_sequences] + [layer(image) for layer in for_images]

    return Calls(function, for_sequences + for_images)


def main(folder):
    mx.random.seed(0)
    if not VERSION_2:
        export(folder, "legacy", Calls(legacy), mx.nd.array)
        export(folder, "layers", with_layers(), mx.nd.array)
    mx.npx.set_np()
    for group in (numpy_shapes, numpy_values, numpy_functions, *[numpy_of_version_2] * VERSION_2):
        block = Calls(lambda F, x, i, group=group: group(F.np, F.npx, x, i))
        export(folder, group.__name__, block, mx.np.array)
    if VERSION_2:
        export(folder, "layers", with_layers(), mx.np.array)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
