"""Graphs that resemble a fused pattern, and must give MXNet's results all the same."""

import numpy as np
import pytest

from convertkit import passes
from convertkit.backends import cpu
from convertkit.ir.verifier import verify
from convertkit.passes.packing import WeightFormat
from tests.attention_graphs import gluonnlp_1
from tests.graphs import Graph, assert_close
from tests.programs import imported


def masked_layer(mask, queries=lambda g, x: x, finish=lambda g, y: y):
    """Self-attention and a dense layer. `mask` takes the graph, both positions and an integer."""
    g = Graph()
    x, given = g.input(g.normal(3, 6, 8), "batch,seq,8"), g.input(np.int32([5, 2, 3]), "batch")
    n = g._npx_reshape(g.Cast(given, dtype="float32"), newshape=(-2, 1, 1))
    i, j = (
        g._npx_reshape(g._contrib_arange_like(x, axis=1), newshape=shape)
        for shape in ((1, -1, 1), (1, 1, -1))
    )
    scores = g.batch_dot(queries(g, x), x, transpose_b=True)
    context = g.batch_dot(g.masked_softmax(scores, mask(g, i, j, n)), x)
    return g.returning(finish(g, g.dense(context, 8, 8)))


def pads_its_output(g):
    """Whether skipping padding would zero any position. This stops short of compiling."""
    function = imported(g)
    options = passes.Options(WeightFormat(16), largest_head=512, skip_padding=True)
    passes.optimize([function], cpu.PASSES, options, lambda _: verify(function))
    return bool(function.padded)


def keys_below(g, i, j, n):
    return g._npi_less(j, n)


LENGTH_MASKS = {
    "keys": keys_below,
    "queries": lambda g, i, j, n: g._npi_greater(n, i),
    "causal": lambda g, i, j, n: g._npi_logical_and(g._npi_less(j, n), g._npi_less_equal(j, i)),
}
OTHER_MASKS = {
    "last index": lambda g, i, j, n: g._npi_less_equal(j, n),
    "last query": lambda g, i, j, n: g._npi_less_equal(i, n),
    "look-ahead": lambda g, i, j, n: g._npi_less_equal(g._npi_subtract(j, i), n),
    "count of pads": lambda g, i, j, n: g._npi_greater_equal(g.reverse(j, axis=2), n),
    "padded on the left": lambda g, i, j, n: g._npi_greater_equal(i, n),
    "another sequence's": lambda g, i, j, n: g._npi_less(j, g.reverse(n, axis=0)),
    "prefix": lambda g, i, j, n: g._npi_logical_or(g._npi_less(j, n), g._npi_less_equal(j, i)),
    "some queries see all": lambda g, i, j, n: g._npi_logical_or(
        g._npi_less(i, n), g._npi_greater_scalar(i, scalar=3)
    ),
}


@pytest.mark.parametrize("name", [*LENGTH_MASKS, *OTHER_MASKS])
def test_only_a_valid_length_makes_padding(name):
    g = masked_layer((LENGTH_MASKS | OTHER_MASKS)[name])
    assert pads_its_output(g) == (name in LENGTH_MASKS)


def test_positions_that_are_not_the_keys_are_not_padding():
    assert not pads_its_output(masked_layer(keys_below, queries=lambda g, x: g.reverse(x, axis=1)))
    longer = masked_layer(keys_below, finish=lambda g, y: g.Concat(y, g.ones_like(y), num_args=2))
    assert not pads_its_output(longer)


def test_lengths_out_of_range_are_computed_in_full():
    g = gluonnlp_1()
    inputs = {"x0": g.normal(5, 7, 30), "x1": np.int32([0, -3, 8, 2**31 - 1, -(2**31)])}
    assert_close(g.model(skip_padding=True)(**inputs), g.expected(**inputs))


def test_scores_of_two_products_that_are_joined():
    g = Graph()
    q, near, far = (g.input(g.normal(2, n, 4), f"b,n{n},4") for n in (7, 5, 3))
    parts = (g.batch_dot(q, keys, transpose_b=True) for keys in (near, far))
    weights = g.softmax(g.Concat(*parts, dim=2, num_args=2))
    g.returning(g.batch_dot(weights, g.Concat(near, far, dim=1, num_args=2)))
    assert "attention" not in {x["kind"] for x in g.check().manifest["kernels"].values()}


def test_a_packed_weight_has_other_readers():
    g = Graph()
    table = g.weight(20, 8)
    g.returning(g.FullyConnected(g.input(g.normal(3, 8), "b,8"), table, num_hidden=20, no_bias=1))
    g.returning(g.dense(table, 8, 4), table, g.sum(table, axis=0), g.sort(table, axis=0)).check()
