"""Only the rows that are read are computed: the work that is left, and MXNet's results."""

import numpy as np
import pytest

from convertkit import passes
from convertkit.backends import cpu
from convertkit.ir.nodes import Dot
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Attention, Constant
from convertkit.ir.verifier import verify
from convertkit.passes.packing import WeightFormat
from tests.attention_graphs import SPELLINGS, UNITS, gluonnlp_1
from tests.graphs import Graph, assert_close
from tests.passes.test_passes import check
from tests.programs import imported

SIZES = {"batch": 3, "seq": 23, "src": 40, "masks": 4}
QUERY, KEY_AND_VALUE = UNITS * UNITS, 2 * UNITS * UNITS  # multiply-adds for a row
AFTER_ATTENTION = UNITS * UNITS + 2 * UNITS * 70


def with_head(g, head):
    """The graph, with `head` of its output as the output."""
    ((*states, _),) = g.heads
    g.heads = []
    return g.returning(*head(g, tuple(states)))


def lengths(g):
    return next((n, 0) for n, node in enumerate(g.nodes) if node["name"] == "x1")


def sliced(begin, end, axis=1):
    return lambda g, x: [g.slice_axis(x, axis=axis, begin=begin, end=end)]


def last_token(g, x):
    return [g.SequenceLast(x, lengths(g), use_sequence_length=True, axis=1)]


def gathered(g, x):
    where = g.input(np.int32([[0, 22, 5, 5], [0, 7, -1, 3], [8, 9, 1, 0]]), "batch,masks")
    numbers = g.Cast(g._contrib_arange_like(x, axis=0), dtype="int32")
    rows = g.broadcast_like(g.expand_dims(numbers, axis=1), where)
    return [g.gather_nd(x, g.stack(rows, where, num_args=2))]


def masked_and_gathered(g, x):
    return gathered(g, g.SequenceMask(x, lengths(g), use_sequence_length=True, axis=1))


def optimized(g, chosen=cpu.PASSES, **options):
    function = imported(g)
    options = passes.Options(WeightFormat(2), 512, **options)
    passes.optimize([function], chosen, options, lambda _: verify(function))
    return function


def work(g, **sizes):
    """The multiply-adds of dense layers, the number of queries, and the number of weights."""
    function = optimized(g, (cpu.PASSES[0], *passes.LAYER_PASSES))
    values = {x: (SIZES | sizes)[x.name] for y in function.inputs for x in y.symbols()}
    tensors = function.tensors()
    return (
        sum(
            substitute(x.count * dot.axis.extent, values)
            for x in tensors
            for dot in find(Dot, *x.op.parts())
        ),
        sum(substitute(x.op.i.extent, values) for x in tensors if isinstance(x.op, Attention)),
        sum(x.count for x in tensors if isinstance(x.op, Constant)),
    )


def expected_work(g, rows, keys=23):
    return 3 * (keys * KEY_AND_VALUE + rows * (QUERY + AFTER_ATTENTION)), rows, work(g)[2]


def test_before_and_after():
    g = Graph()
    x = g.input(g.normal(3, 5, 8), "batch,5,8", "x")
    h = g.FullyConnected(x, g.weight(4, 8), num_hidden=4, flatten=False, no_bias=True, name="h")
    g.returning(g.tanh(g.slice_axis(h, axis=1, begin=2, end=3), name="y"))
    before = """
        %h: float32[batch, 5, 4] = map(i < batch, j < 5, k < 4)
          sum(l < 8: %x[i, j, l] * %w0[k, l])
          tanh(%h[i, 2, k])"""
    after = """
        %h: float32[batch, 4] = map(i < batch, j < 4)
          sum(k < 8: %x[i, 2, k] * %w0[j, k])
          tanh(%h[i, k])"""
    check("compute_read_rows", g, before, after)


@pytest.mark.parametrize("name", SPELLINGS)
def test_one_position_needs_only_the_keys_and_values_of_the_others(name):
    axis = int(name not in ("time first", "interleaved"))
    g = with_head(SPELLINGS[name](), sliced(2, 3, axis))
    assert work(g) == expected_work(SPELLINGS[name](), 1, keys=40 if name == "cross" else 23)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "axis"), [("causal with a bias", 1), ("interleaved", 0)])
def test_one_position_has_mxnets_values(name, axis):
    with_head(SPELLINGS[name](), sliced(2, 3, axis)).check()


def test_the_last_token_of_each_sequence():
    g = with_head(gluonnlp_1(causal=True), last_token)
    assert work(g) == expected_work(gluonnlp_1(), 1)
    g.check()


@pytest.mark.slow
@pytest.mark.parametrize("head", [gathered, masked_and_gathered])
def test_a_gather_never_computes_more_rows_than_there_are(head):
    g = with_head(gluonnlp_1(), head)
    for masks in (0, 4, 23, 50):
        assert work(g, masks=masks) == expected_work(gluonnlp_1(), min(masks, 23))
    model = g.model(skip_padding=head is masked_and_gathered)
    for masks in (4, 23, 50):
        where = g.random.integers(-23, 23, (3, masks), np.int32)
        inputs = g.inputs | {"x1": np.int32([23, 0, 9]), "x2": where}
        assert_close(model(**inputs), g.expected(**inputs))
    (none,) = model(**g.inputs | {"x2": np.zeros((3, 0), np.int32)})
    assert none.shape == (3, 0, UNITS)


@pytest.mark.parametrize("head", [sliced(0, 1), masked_and_gathered])
def test_padding_is_still_skipped_in_the_keys_and_values(head):
    assert optimized(with_head(gluonnlp_1(), head), skip_padding=True).skips_rows


def padded_in_front(g, x):
    """Its first row is read from `x` at -1, but for a branch."""
    return sliced(0, 1)(g, g.Concat(g.input(g.normal(3, 1, UNITS), f"batch,masks,{UNITS}"), x))


NEAR_MISSES = {
    "also an output": lambda g, x: [x, *sliced(0, 1)(g, x)],
    "also summed": lambda g, x: [g.sum(x, axis=1), *sliced(0, 1)(g, x)],
    "two positions": lambda g, x: [*sliced(0, 1)(g, x), *sliced(1, 2)(g, x)],
    "all but one": sliced(1, None),
    "reversed": lambda g, x: [g.reverse(x, axis=1)],
    "a column": sliced(0, 1, axis=2),
    "behind a branch": padded_in_front,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_computed_whole(name):
    assert work(with_head(gluonnlp_1(), NEAR_MISSES[name])) == work(gluonnlp_1())


def test_a_matrix_with_another_reader_is_not_split():
    def head(g, x):
        joint = next((n, 0) for n, node in enumerate(g.nodes) if node["name"] == "w0")
        first = sliced(0, 1)(g, x)[0]
        return [g.FullyConnected(first, joint, num_hidden=3 * UNITS, no_bias=True)]

    joint = QUERY + KEY_AND_VALUE
    assert work(with_head(gluonnlp_1(), head)) == (
        3 * (24 * joint + AFTER_ATTENTION),
        1,
        work(gluonnlp_1())[2],
    )
