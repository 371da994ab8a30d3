"""What is read from an export's structure: its position table, and its own softmax."""

import numpy as np
import pytest

import convertkit
from convertkit.graph.specs import parse_dims, parse_inputs
from convertkit.lowering.program import lower
from convertkit.lowering.signature import settle
from convertkit.sources import exported
from convertkit.sources.source import Request
from tests.graphs import Graph


def lowered(g, folder, dims=()):
    path = g.save(folder)
    source = exported.load(Request(str(path), folder), path)
    source, signature = settle(source, parse_inputs(g.specs), parse_dims(dims), "net")
    return source, signature, lower(source, signature)


def looked_up(g, ids, rows):
    return g.Embedding(ids, g.weight(rows, 4), input_dim=rows, output_dim=4)


def counted(g, x):
    return g._contrib_arange_like(x, axis=1)


def encoder(positions, shape="batch,seq"):
    g = Graph()
    x = looked_up(g, g.input(np.ones((2, 3), np.float32), shape, "ids"), 30)
    return g.returning(g.broadcast_add(x, positions(g, x)))


def plain(g, x):
    return looked_up(g, counted(g, x), 16)


def after_a_past(g, x):
    both = g.Concat(g.input(np.ones((2, 1, 4), np.float32), "batch,past,4"), x, dim=1)
    return g.mean(looked_up(g, counted(g, both), 16), axis=0)


def relative(g, x):
    at = counted(g, x)
    distances = g.broadcast_sub(g.expand_dims(at, axis=1), g.expand_dims(at, axis=0))
    return g.sum(looked_up(g, distances, 16), axis=1)


TABLES = {
    "embedding": (plain, {"seq": 16}),
    "take": (
        lambda g, x: g.take(g.weight(16, 4), g.Cast(counted(g, x), dtype="int32")),
        {"seq": 16},
    ),
    "offset": (lambda g, x: looked_up(g, g._plus_scalar(counted(g, x), scalar=2), 16), {"seq": 14}),
    "sliced": (lambda g, x: g.slice_like(g.weight(1, 16, 4), x, axes=(1,)), {"seq": 16}),
    "past": (after_a_past, {"past+seq": 16}),
    "relative": (relative, {}),
    "cyclic": (lambda g, x: g.take(g.weight(16, 4), counted(g, x), mode="wrap"), {}),
    "clipped on purpose": (
        lambda g, x: looked_up(g, g.clip(counted(g, x), a_min=0, a_max=15), 16),
        {},
    ),
    "given": (lambda g, x: looked_up(g, g.input(np.ones((2, 3), np.int32), "batch,seq"), 16), {}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_only_a_table_of_positions_bounds_the_length(tmp_path, kind):
    positions, want = TABLES[kind]
    source, signature, _ = lowered(encoder(positions), tmp_path)
    assert source.bounds == want
    assert signature.bounds["seq"][1] == min(want.values(), default=2**24)


@pytest.mark.parametrize(
    ("shape", "dims"), [("batch,seq", ["seq=1..17"]), ("batch,seq", ["seq=17"]), ("batch,17", [])]
)
def test_a_length_past_the_table_is_refused(tmp_path, shape, dims):
    with pytest.raises(convertkit.BadInput, match=r"at most 16, the size of the model's position"):
        lowered(encoder(plain, shape), tmp_path, dims)


def by_hand(g, x):
    powers = g.exp(x)
    return g.broadcast_div(powers, g.sum(powers, axis=1, keepdims=True))


PROBABILITIES = [
    lambda g, x: g.SoftmaxOutput(x, g.variable("softmax_label")),
    lambda g, x: g.LogisticRegressionOutput(x, g.variable("label")),
    lambda g, x: g.Cast(g.Reshape(g.softmax(x), shape=(-1, 1, 3)), dtype="float16"),
    lambda g, x: g.slice_axis(g.BlockGrad(g.SoftmaxActivation(x)), axis=1, begin=1, end=2),
    lambda g, x: g.Activation(x, act_type="sigmoid"),
    lambda g, x: g.Concat(g.sigmoid(x), g.softmax(x), dim=1),
    lambda g, x: g.exp(g.log_softmax(x)),
    by_hand,
]
LOGARITHMS = [
    lambda g, x: g.Flatten(g.log_softmax(x, temperature=2)),
    lambda g, x: g.log(g.softmax(x)),
    lambda g, x: g.Activation(x, act_type="log_sigmoid"),
]
LOGITS = [
    lambda g, x: x,
    lambda g, x: g.tanh(x),
    lambda g, x: g.dense(g.softmax(x), 3, 3),
    lambda g, x: g.elemwise_mul(x, g.sigmoid(x)),
    lambda g, x: g.Concat(g.sigmoid(x), x, dim=1),
]


@pytest.mark.parametrize(
    ("endings", "want"),
    [(PROBABILITIES, "probabilities"), (LOGARITHMS, "log-probabilities"), (LOGITS, None)],
)
def test_an_exports_own_softmax_or_sigmoid_is_found(tmp_path, endings, want):
    g = Graph()
    x = g.dense(g.input(g.normal(2, 4), "batch,4"), 4, 3)
    g.returning(*(ending(g, x) for ending in endings))
    found = lowered(g, tmp_path)[2].holds
    assert [found.get(n) for n in range(len(endings))] == [want] * len(endings)
