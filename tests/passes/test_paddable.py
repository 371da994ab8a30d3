"""Which sizes may be padded. MXNet shows that each near miss does depend on its padding."""

import numpy as np
import pytest

from convertkit import passes
from convertkit.backends import cuda
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.ir.dims import single_atom
from convertkit.ir.program import Check
from convertkit.ir.verifier import verify
from convertkit.passes.packing import WeightFormat
from tests.attention_graphs import SPELLINGS
from tests.graphs import Graph
from tests.programs import imported


def optimized(function, skip_padding=False):
    options = passes.Options(WeightFormat(32), 128, skip_padding, winograd=False)
    passes.optimize([function], cuda.PASSES, options, lambda _: verify(function))
    return function


def paddable(g):
    """Each size that may be padded, with the input of lengths that this relies on."""
    found = optimized(imported(g)).paddable
    return {size.name: x.lengths and x.lengths.name for size, x in found.items()}


def masked(g, x, lengths, value=0):
    return g.SequenceMask(x, lengths, use_sequence_length=True, axis=1, value=value)


def attended(g, x, sees):
    i, j = (
        g._npx_reshape(g._contrib_arange_like(x, axis=1), newshape=shape)
        for shape in ((1, -1, 1), (1, 1, -1))
    )
    weights = g.masked_softmax(g.batch_dot(x, x, transpose_b=True), sees(i, j))
    return g.batch_dot(weights, x)


def per_text(g, n):
    return g._npx_reshape(g.Cast(n, dtype="float32"), newshape=(-2, 1, 1))


BATCH, BOTH = {"batch": None}, {"batch": None, "seq": "x1"}
# Each takes the graph, states of (batch, seq, 4), and the lengths.
CASES = {
    "masked sum": (lambda g, x, n: g.sum(masked(g, x, n), axis=1), BOTH),
    "first token": (lambda g, x, n: g.slice_axis(x, axis=1, begin=0, end=1), BATCH | {"seq": None}),
    "last token": (lambda g, x, n: g.SequenceLast(x, n, use_sequence_length=True, axis=1), BOTH),
    "masked keys": (
        lambda g, x, n: attended(g, x, lambda i, j: g._npi_less(j, per_text(g, n))),
        BOTH,
    ),
    "causal": (
        lambda g, x, n: attended(g, x, lambda i, j: g._npi_less_equal(j, i)),
        BATCH | {"seq": None},
    ),
    "plain sum": (lambda g, x, n: g.sum(x, axis=1), BATCH),
    "mean over the padded size": (lambda g, x, n: g.mean(masked(g, x, n), axis=1), BATCH),
    "masked with ones": (lambda g, x, n: g.sum(masked(g, x, n, 1), axis=1), BATCH),
    "reversed": (lambda g, x, n: g.reverse(x, axis=1), BATCH),
    "one key too many": (
        lambda g, x, n: attended(g, x, lambda i, j: g._npi_less_equal(j, per_text(g, n))),
        BATCH,
    ),
    "looks ahead": (lambda g, x, n: attended(g, x, lambda i, j: g._npi_greater_equal(j, i)), BATCH),
    "softmax over positions": (lambda g, x, n: g.softmax(x, axis=1), BATCH),
    "softmax over the batch": (lambda g, x, n: g.softmax(x, axis=0), {"seq": None}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_size_is_paddable_exactly_if_mxnet_ignores_its_padding(name):
    build, want = CASES[name]
    g = Graph()
    x, lengths = g.normal(2, 5, 4), np.int32([5, 3])
    g.returning(build(g, g.input(x, "batch,seq,4"), g.input(lengths, "batch")))
    assert paddable(g) == want
    (plain,) = g.expected()
    padded = {
        "batch": {"x0": np.concatenate([x, g.normal(1, 5, 4)]), "x1": np.int32([5, 3, 2])},
        "seq": {"x0": np.concatenate([x, g.normal(2, 3, 4)], axis=1)},
    }
    for size, inputs in padded.items():
        (result,) = g.expected(**inputs)
        unchanged = np.allclose(result[tuple(map(slice, plain.shape))], plain, atol=1e-5)
        assert unchanged == (size in want)


def test_a_text_must_be_masked_by_its_own_length():
    g = Graph()
    x, lengths = g.input(g.normal(2, 5, 4), "batch,seq,4"), g.input(np.int32([5, 3]), "batch")
    assert not paddable(g.returning(g.sum(masked(g, x, g.reverse(lengths, axis=0)), axis=1)))


@pytest.mark.parametrize("name", ["batch first", "time first", "interleaved"])
def test_a_transformer_layer_is_paddable_and_skips_padding_without_the_host(name):
    assert paddable(SPELLINGS[name]()) == BOTH
    function = optimized(imported(SPELLINGS[name]()), skip_padding=True)
    assert function.skips_rows
    assert ModuleWriter([function]).is_straight_line


def test_run_time_checks_limit_the_padding():
    def largest(slack):
        g = Graph()
        function = imported(g.returning(g.tanh(g.input(g.normal(2, 5), "batch,seq"))))
        batch, seq = function.inputs[0].shape
        function.checks.append(Check(slack(batch, seq), "a limit"))
        found = optimized(function).paddable.get(single_atom(seq))
        return found and found.largest

    assert largest(lambda batch, seq: 99 - 2 * seq) == 49
    assert largest(lambda batch, seq: 99 - seq - batch) is None
    assert largest(lambda batch, seq: -(seq % 5)) is None
