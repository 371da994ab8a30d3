"""`python -m tests.backends.cuda_variants FOLDER PRECISION NAME...` runs checks on the emulator.

The emulated GPU counts as one multiprocessor, so the rows alone choose among the tiles.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import convertkit
from convertkit.runtime.verify import tiles
from tests.backends.gpus import open_gpu
from tests.graphs import Graph, assert_close, launches

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


def _halves(array):
    """Values that float16 holds. Products of them differ from MXNet's only in the order."""
    return array.astype(np.float16).astype(np.float32)


def _model(g, precision):
    g.weights = {name: _halves(x) for name, x in g.weights.items()}
    return g.model(target="cuda", precision=precision)


def dense(precision):
    """The depth outlasts the stages of each pipeline, and no size fills its last tile."""
    g = Graph()
    x = g.input(g.normal(1, 403), "rows,403")
    model = _model(g.returning(g.relu(g.dense(x, 403, 137))), precision)
    for rows in (1, 4, 5, 37, 70, 131):
        x = _halves(g.normal(rows, 403))
        assert_close(model(x), g.expected(x0=x), 1e-4)


def choice(precision):
    """Split-K sums in another order than a whole tile does, which shows in the last bits."""
    from convertkit.verify.stored import verify_bundle

    g = Graph()
    g.returning(g.dense(g.input(g.normal(1, 256), "rows,256"), 256, 8))
    with tempfile.TemporaryDirectory() as folder:
        result = g.convert(Path(folder), target="cuda", precision=precision, verify=True)
        model, x = convertkit.load(result), g.normal(130, 256)
        (split,), (whole,) = model(x[:9]), model(x[:129])
        assert not np.array_equal(whole[:9], split)
        with tiles.assuming(model, 132):
            np.testing.assert_array_equal(model(x)[0][:9], split)
            assert tiles.multiprocessors(model) == 132
            assert verify_bundle(result.bundle)["status"] == "passed"
            assert tiles.multiprocessors(model) == 1  # so it went on to the large tiles


def knobs(precision):
    """Each knob's last option, in place of the built-in one."""
    from convertkit.codegen import backend

    def last(knobs, _):
        return {name: options[-1] for name, options in knobs.items()}

    with mock.patch.object(backend, "completed", last):
        dense(precision)
        attention(precision)


def convolutions(precision):
    """A first layer, which stays in float32, and one with groups, strides and dilation."""
    g = Graph()
    image = g.input(g.normal(1, 3, 2, 2), "batch,3,height,width")
    planes = g.input(g.normal(1, 72, 2, 2), "batch,72,height,width")
    window = {"kernel": (3, 3), "pad": (1, 1)}
    g.returning(g.Convolution(image, g.weight(20, 3, 3, 3), g.weight(20), num_filter=20, **window))
    window = {"kernel": (3, 2), "pad": (2, 1), "dilate": (2, 1), "stride": (1, 2), "num_group": 2}
    grouped = g.Convolution(planes, g.weight(80, 36, 3, 2), g.weight(80), num_filter=80, **window)
    model = _model(g.returning(g.relu(grouped)), precision)
    assert launches(model.manifest)["convolution"] == 2
    for batch, *sides in ((1, 2, 2), (1, 5, 6), (2, 7, 9), (2, 11, 10)):
        x0, x1 = (_halves(g.normal(batch, channels, *sides)) for channels in (3, 72))
        assert_close(model(x0, x1), g.expected(x0=x0, x1=x1), 1e-4)


def attention_graph(d, e, gated):
    """With a length for each query. A gate comes with a bias and a mask that are data."""
    g = Graph()
    q, k, v = (
        g.input(g.normal(1, 1, size), f"batch,{name},{size}")
        for name, size in (("i", d), ("j", d), ("j", e))
    )
    lengths = g.input(np.ones((1, 1), np.int32), "batch,i")
    scores = g.batch_dot(g._mul_scalar(q, scalar=d**-0.5), k, transpose_b=True)
    if not gated:
        return g.returning(g.batch_dot(g.softmax(scores, lengths, use_length=True), v))
    bias, gate = (g.input(g.normal(1, 1, 1), "batch,i,j") for _ in range(2))
    scores = g._npi_where_rscalar(g.relu(bias), g.elemwise_add(scores, bias), scalar=-1e18)
    weights = g.softmax(scores, lengths, use_length=True, temperature=0.7)
    return g.returning(g.batch_dot(g.elemwise_mul(weights, gate), v))


def _attention(precision, d, e, gated):
    g = attention_graph(d, e, gated)
    model = g.model(target="cuda", precision=precision)
    assert launches(model.manifest) == {"attention": 1}
    for batch, queries, keys in ((2, 1, 150), (1, 5, 3), (2, 6, 9), (1, 70, 135)):
        values = [g.normal(batch, *shape) for shape in ((queries, d), (keys, d), (keys, e))]
        values.append(g.random.integers(0, keys + 1, (batch, queries), np.int32))
        values[-1][0, 0] = keys
        values += [g.normal(batch, queries, keys) for _ in range(2 * gated)]
        inputs = dict(zip(g.inputs, values, strict=True))
        assert_close(model(**inputs), g.expected(**inputs), TOLERANCES[precision])
        if gated and queries == 6:
            _beyond_float16(g, model, inputs, TOLERANCES[precision])


def attention(precision):
    _attention(precision, 64, 64, gated=False)


def gated_attention(precision):
    _attention(precision, 20, 128, gated=True)


def _beyond_float16(g, model, inputs, tolerance):
    for size in (1e-9, 1e9):
        scaled = inputs | {"x5": inputs["x5"] * np.float32(size)}
        assert_close([model(**scaled)[0] / size], [g.expected(**scaled)[0] / size], tolerance)
    huge = {name: inputs[name] * np.float32(1e6) for name in ("x0", "x1", "x2")}
    assert np.isfinite(model(**inputs | huge)[0]).all()


def infinities(precision):
    """Eight queries, so that a tile takes them. test_edges.py has the same rows for fewer."""
    rows = [[-np.inf] * 3, [-np.inf, -np.inf, 1], [0, -np.inf, 1], [3e38, 3e38, 0]]
    g = Graph()
    q, k = g.input(np.zeros((1, 8, 2), np.float32), "1,i,2"), g.input(g.normal(1, 3, 2), "1,j,2")
    bias = g.input(np.float32([rows * 2]), "1,i,j")
    mask = g.input(np.arange(3) < np.int32([[2, 2, 2, 2, 0, 3, 3, 3]])[..., None], "1,i,j")
    scores = g._npi_add(g.batch_dot(q, k, transpose_b=True), bias)
    g.returning(g.batch_dot(g.masked_softmax(scores, mask), k))
    low = 1 / (1 + np.e)
    weights = [[np.nan] * 3, [0, 0, 0], [1, 0, 0], [0.5, 0.5, 0]]
    weights += [[0, 0, 0], [0, 0, 1], [low, 0, 1 - low], [0.5, 0.5, 0]]
    model = g.model(target="cuda", precision=precision)
    assert launches(model.manifest) == {"attention": 1}
    assert_close(model(**g.inputs), [np.float32(weights) @ g.inputs["x1"]], TOLERANCES[precision])


if __name__ == "__main__":
    folder, precision, *checks = sys.argv[1:]
    open_gpu(folder, one_multiprocessor=True)
    for check in checks:
        globals()[check](precision)
