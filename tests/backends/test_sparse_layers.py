"""A dense layer after a ReLU leaves out its zeros, and still gives the dense kernel's bits."""

import ml_dtypes
import numpy as np
import pytest

from convertkit import passes
from convertkit.backends import cpu
from convertkit.ir.printer import function_text
from convertkit.passes.packing import WeightFormat
from tests.graphs import Graph, assert_close
from tests.programs import imported

INPUTS, OUTPUTS = 522, 263  # neither is a multiple of a vector


def layer(activation="relu", inputs=INPUTS, outputs=OUTPUTS):
    """The layer after an activation, and the same layer on the plain input."""
    g = Graph()
    x = g.input(g.normal(2, 3, inputs), f"batch,seq,{inputs}", "x")
    weights = g.weight(outputs, inputs), g.weight(outputs)
    g.weights["w0"] = g.weights["w0"].astype(ml_dtypes.bfloat16).astype(np.float32)
    for rows in (g.node(activation, x), x):
        g.returning(g.FullyConnected(rows, *weights, num_hidden=outputs, flatten=False))
    return g


@pytest.fixture(
    scope="module",
    params=[
        {},
        pytest.param({"target": "x86-64-v3", "precision": "bf16"}, marks=pytest.mark.slow),
        pytest.param({"target": "x86-64"}, marks=pytest.mark.slow),
    ],
)
def model(request):
    """In bf16, AVX2 has float32 activations and two weights to a word, as a decoder may."""
    return layer().model(**request.param)


def with_nonzeros(counts):
    """A sequence whose rows have so many positive inputs each, and zeros elsewhere."""
    random = np.random.default_rng(0)
    rows = random.permuted(np.arange(INPUTS) < np.array(counts, int)[:, None], axis=1)
    return np.float32(rows * random.uniform(0.1, 2, rows.shape))[None]


@pytest.mark.parametrize(
    "counts",
    [
        [],
        [0],
        [20],
        [INPUTS],
        [5] * 40 + [INPUTS, 0, INPUTS - 1, 16],  # full rows among the listed ones
        [9, 40] * 201,  # several blocks
        [300] * 201,
    ],
    ids=len,
)
def test_any_share_of_zeros_gives_the_dense_kernels_bits(model, counts):
    x = with_nonzeros(counts)
    skipping, plain = model(x=x)
    assert skipping.tobytes() == plain.tobytes()
    if counts:
        negative = np.where(x == 0, np.float32(-1), x)
        assert_close(model(x=negative), layer().expected(x=negative))


def test_odd_values_are_not_taken_for_zeros(model):
    x = with_nonzeros([3] * 5)
    x[0, range(5), [0, 1, -2, -1, 7]] = np.nan, np.inf, np.inf, np.nan, -0.0
    x[0, 4] *= np.float32(1e-40)
    skipping, plain = model(x=x)
    np.testing.assert_array_equal(skipping, plain)
    assert np.isfinite(skipping[0]).any(axis=1).tolist() == [False] * 4 + [True]


def skips(g, weights=WeightFormat(16)):  # noqa: B008
    function = imported(g)
    passes.optimize([function], cpu.PASSES, passes.Options(weights, 512), lambda _: None)
    return function_text(function).count("sparse_dot")


def test_only_a_large_float_layer_after_a_relu_is_marked():
    assert skips(layer()) == 1
    assert skips(layer(), WeightFormat(16, "bfloat16", group=2)) == 1
    assert not skips(layer("tanh"))
    assert not skips(layer(inputs=500))
    assert not skips(layer(outputs=200))
    assert not skips(layer(), WeightFormat(16, "bfloat16", "bfloat16", group=2))
    assert not skips(layer(), WeightFormat(16, "int8"))
    assert not skips(layer(), WeightFormat(16, "int8", "uint8", group=4))


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_keeps_its_zeros(value):
    g = layer()
    g.weights["w0"][-1, -1] = value
    assert not skips(g)
