"""What a GPU computes in one launch, and what it must not. test_cuda_results.py runs these."""

import numpy as np
import pytest

from convertkit import passes
from convertkit.backends import cuda
from convertkit.backends.cuda.epilogue import Epilogue
from convertkit.codegen.schedule import Choose, Repeat, Schedule, launches
from convertkit.ir import build, expr
from convertkit.ir.dims import Axis
from convertkit.ir.printer import function_text
from convertkit.ir.tensor import Constant
from convertkit.ir.verifier import verify
from convertkit.passes.packing import WeightFormat
from tests.graphs import Graph
from tests.programs import imported
from tests.projection_graphs import (
    CASES,
    DEPTH,
    gated,
    graph_of,
    packed_with_copies,
    recurrent_siblings,
    times,
)


def optimized(function, listed=cuda.PASSES, **options):
    options = passes.Options(WeightFormat(32, depth_multiple=8), 128, **options)
    passes.optimize([function], listed, options, lambda _: verify(function))
    return function


def kinds(g):
    return [launch.kernel.kind for launch in launches(Schedule(optimized(imported(g))).steps)]


def weight_count(function):
    return sum(x.count for x in function.tensors() if isinstance(x.op, Constant))


@pytest.mark.parametrize("case", CASES)
def test_launches_are_as_few_as_can_be_proved_and_no_weight_is_stored_twice(case):
    function = optimized(imported(graph_of(case)))
    assert len(list(launches(Schedule(function).steps))) == CASES[case]
    unfused = optimized(imported(graph_of(case)), passes.LAYER_PASSES)
    assert weight_count(function) <= weight_count(unfused)


def test_several_results_are_printed_under_their_kernel():
    text = function_text(optimized(imported(graph_of(packed_with_copies))))
    lines = [line.strip() for line in text.splitlines()]
    start = lines.index("result 1: float32[batch, 3, seq, 8] = map(i < batch, j < seq, k < 24)")
    assert lines[start + 1 : start + 3] == [
        "dot<float32>(l < 40: %x0[i, j, l], %w0 column k + 24) + %w1[k + 24]",
        "stored at [i, k // 8, j, k % 8]",
    ]
    assert sum("= result" in line for line in lines) == 3


def test_eight_aligned_columns_give_whole_elements():
    (launch,) = launches(Schedule(optimized(imported(graph_of(gated)))).steps)
    epilogue, row, vector = Epilogue(launch.kernel), Axis(2), Axis(18)
    asked = []

    def accumulator(column):
        asked.append(column - 8 * vector.dim)
        return expr.const(1, "float32")

    (result,) = epilogue.results
    firsts = [8 * vector.dim + n for n in range(0, 8, result.step)]
    for column in firsts:
        result.value(row.dim, column, accumulator)
    assert asked == list(range(8))
    targets = [result.target(row.dim, column) for column in firsts]
    assert [x.indices[-1] - 4 * vector.dim for x in targets] == [0, 1, 2, 3]


def test_many_siblings_form_groups_that_share_a_kernel():
    g = graph_of(lambda g, x: [g.dense(x, DEPTH, 8) for _ in range(12)])
    first, second = launches(Schedule(optimized(imported(g))).steps)
    assert (first.kernel.key, len(first.outputs)) == (second.kernel.key, 6)


def test_the_siblings_of_unrolled_steps_share_a_kernel():
    g = Graph()
    x, weights = g.input(g.normal(10, 2, DEPTH)), [g.weight(8, DEPTH) for _ in range(2)]
    for step in range(1, 10):
        rows = g.slice_axis(x, axis=0, begin=step, end=step + 1)
        g.returning(*(times(g, rows, weight, 8) for weight in weights))
    found = list(launches(Schedule(optimized(imported(g))).steps))
    assert (len(found), len({launch.kernel.key for launch in found})) == (9, 1)


def test_a_reshape_of_a_layer_is_not_stored_again():
    g = graph_of(lambda g, x: [y := g.dense(x, DEPTH, 8), g._npx_reshape(y, newshape=(-1, 8))])
    assert kinds(g) == ["dense", "map"]  # a caller may write to either result


def two_siblings():
    function = imported(graph_of(lambda g, x: [g.dense(x, DEPTH, 8) for _ in range(2)]))
    return function, *function.outputs


def test_a_layer_that_only_one_side_of_a_conditional_needs_stays_there():
    function, first, second = two_siblings()
    positive = build.compute([1], lambda _: function.inputs[0][0, 0, 0] > 0)
    function.outputs = [first, *build.conditional(positive, [second], [first])]
    steps = Schedule(optimized(function)).steps
    (choice,) = (step for step in steps if isinstance(step, Choose))
    assert [x.kernel.kind for x in launches(choice.then)] == ["dense", "map"]


def test_siblings_in_a_loop_are_merged_within_it():
    steps = Schedule(optimized(imported(recurrent_siblings()))).steps
    (loop,) = (step for step in steps if isinstance(step, Repeat))
    assert [len(x.outputs) for x in launches(loop.body) if x.kernel.kind == "dense"] == [2]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda g, x: x, ["reduce"]),
        (lambda g, x: g._mul_scalar(x, scalar=3), ["map", "reduce"]),
        (lambda g, x: g.tanh(x), ["map", "reduce"]),
    ],
    ids=["sum", "product", "call"],
)
def test_only_a_plain_lookup_goes_into_its_norm(change, expected):
    g = Graph()
    ids = g.input(np.int32([[1, 5]]), "batch,seq")
    words, types = (g.Embedding(ids, g.weight(9, 64), input_dim=9, output_dim=64) for _ in "ab")
    x = change(g, g.elemwise_add(words, types))
    assert kinds(g.returning(g.LayerNorm(x, g.weight(64), g.weight(64)))) == expected


def test_a_map_of_indices_goes_into_its_gather():
    g = Graph()
    last = g._minus_scalar(g.input(np.int32([2, 3]), "batch"), scalar=1)
    assert kinds(g.returning(g.take(g.input(g.normal(3, 8), "seq,8"), last))) == ["map"]
