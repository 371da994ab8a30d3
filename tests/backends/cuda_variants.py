"""`python -m tests.backends.cuda_variants FOLDER PRECISION NAME...` runs checks on the emulator.

A NAME such as `wgmma=1` sets that knob for the checks after it.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import convertkit
from convertkit.runtime.verify import tiles
from convertkit.runtime.verify.tiles import numbers
from tests.backends.gpus import assert_close_with_each_tile, open_gpu
from tests.graphs import Graph, assert_close, launches

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


def _halves(array):
    """Values that float16 holds. Products of them differ from MXNet's only in the order."""
    return array.astype(np.float16).astype(np.float32)


def _model(g, precision):
    g.weights = {name: _halves(x) for name, x in g.weights.items()}
    return g.model(target="cuda", precision=precision)


def dense(precision):
    """The depth outlasts the stages of each pipeline, and no size fills its last tile.

    137 columns are stored one by one, and 136 as vectors.
    """
    g = Graph()
    x, residual = g.input(g.normal(1, 531), "rows,531"), g.input(g.normal(1, 136), "rows,136")
    odd, even = g.dense(x, 531, 137), g.dense(g.negative(x), 531, 136)
    gelu = g.LeakyReLU(g.elemwise_add(even, residual), act_type="gelu")
    model = _model(g.returning(g.relu(odd), gelu), precision)
    for rows in (1, 4, 5, 37, 131):
        inputs = {"x0": _halves(g.normal(rows, 531)), "x1": 3 * g.normal(rows, 136)}
        assert_close_with_each_tile(model, inputs, g.expected(**inputs), 1e-5)


def exactness(precision):
    """Float32 on tensor cores loses no more than float32 does, and keeps its infinities."""
    g = Graph()
    x = g.input(g.normal(1, 2048), "rows,2048")
    g.returning(g.FullyConnected(x, g.weight(8, 2048), num_hidden=8, no_bias=True))
    matrix = g.weights["w0"] = np.abs(g.weights["w0"])  # so that truncated sums would drift
    matrix[0], matrix[1] = -matrix[0], _halves(matrix[1])
    x = np.abs(g.normal(70, 2048))
    x[1, 5], x[2, 2047], x[3, :2], x[4, 9] = np.inf, -np.inf, (np.inf, -np.inf), np.nan
    with np.errstate(invalid="ignore"):
        want = (x.astype(np.float64) @ matrix.T).astype(np.float32)
    model = g.model(target="cuda", precision=precision)
    assert_close_with_each_tile(model, {"x0": x}, [want], 2e-6)


def choice(precision):
    """Verification forces every tile, so it finds a fault in one that only many rows reach."""
    from convertkit.backends.cuda import dense as rule

    g = Graph()
    g.returning(g.dense(g.input(g.normal(1, 64), "rows,64"), 64, 8))
    store = rule._Layer._store

    def faulty(layer, result, tile, top, *rest):
        store(layer, result, tile, top + (tile.height == 128), *rest)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(tiles, "numbers", numbers):
        options = {"target": "cuda", "precision": precision, "verify": True, "dims": ["rows=1..9"]}
        result = g.convert(Path(folder), **options)
        assert result.manifest["verification"]["status"] == "passed"
        with (
            mock.patch.object(rule._Layer, "_store", faulty),
            pytest.raises(convertkit.CheckFailed),
        ):
            g.convert(Path(folder), force=True, **options)
        # Built where there is no GPU, it is refused by the first machine that loads it.
        with (
            mock.patch.object(rule._Layer, "_store", faulty),
            mock.patch("convertkit.runtime.model.gpu_obstacle", lambda *_: "there is no GPU"),
        ):
            unverified = g.convert(Path(folder), force=True, **options)
        assert unverified.manifest["verification"]["status"] == "not_run"
        with pytest.raises(convertkit.CheckFailed, match="is wrong on this machine"):
            convertkit.load(unverified.bundle)


def fleet(precision):
    """The target that a machine with no GPU builds, which has all three levels."""
    g = Graph()
    g.returning(g.dense(g.input(g.normal(9, 8)), 8, 8))
    with mock.patch("convertkit.backends.cuda.local_gpu", lambda: None):
        assert g.check(target="cuda", precision=precision).manifest["target"]["ptx"] == 75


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
    for batch, *sides in ((1, 2, 2), (1, 5, 6), (1, 7, 7), (2, 7, 9), (2, 11, 10)):
        x0, x1 = (_halves(g.normal(batch, channels, *sides)) for channels in (3, 72))
        assert_close_with_each_tile(model, {"x0": x0, "x1": x1}, g.expected(x0=x0, x1=x1), 1e-4)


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


def narrow_gated_attention(precision):
    _attention(precision, 20, 37, gated=True)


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


def choosing(**chosen):
    """A patch under which every kernel takes these choices, as if tuning had made them."""
    from convertkit.codegen import backend

    completed = backend.completed
    return mock.patch.object(backend, "completed", lambda knobs, _: completed(knobs, chosen))


if __name__ == "__main__":
    folder, precision, *checks = sys.argv[1:]
    open_gpu(folder)
    for check in checks:
        name, is_knob, value = check.partition("=")
        if is_knob:
            choosing(**{name: int(value)}).start()
        else:
            globals()[name](precision)
