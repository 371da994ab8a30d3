"""Conditionals inside and around loops, beside the same computation in NumPy."""

import numpy as np
import pytest

from convertkit.codegen.schedule import Choose, Launch, Schedule
from convertkit.ir import build, expr
from convertkit.ops.registry import CONVERTERS, converter
from convertkit.passes.softmax import expand_softmax
from tests.graphs import Graph
from tests.ops.test_control_flow import choice
from tests.programs import imported


@pytest.fixture
def run():
    """Compiles a function of one vector, as the converter of a graph's only node."""

    def compiled(function):
        converter("UnderTest")(function)
        g = Graph()
        return g.returning(g.UnderTest(g.input(g.normal(3), "n"))).model()

    yield compiled
    del CONVERTERS["UnderTest"]


def total_is_positive(x):
    return build.compute([1], lambda _: build.over("sum", x.shape, x.__getitem__) > 0)


def scaled(x, factor, shift=0):
    return build.elementwise(lambda value: value * factor + shift, x)


VECTORS = [np.float32(x) for x in ([1, 2, 3], [-1, 0.5], [-9], [0.25], [])]


def test_a_conditional_in_a_loop(run):
    def function(x):
        def body(_, states):
            (now,) = states
            return [], build.conditional(
                total_is_positive(now), [scaled(now, -2, 1)], [scaled(x, 3)]
            )

        return build.loop(4, [x], body)[1]

    model = run(function)
    for x in VECTORS:
        want = x
        for _ in range(4):
            want = want * -2 + 1 if want.sum() > 0 else x * 3
        np.testing.assert_array_equal(model(x)[0], want)


def test_a_loop_and_a_conditional_in_a_conditional(run):
    def function(x):
        shared = scaled(x, 2, 1)
        _, grown = build.loop(3, [shared], lambda _, states: ([], [scaled(*states, 2)]))
        inner = build.conditional(total_is_positive(shared), [x], [scaled(shared, -1)])
        (chosen,) = build.conditional(total_is_positive(x), grown, inner)
        return build.elementwise(expr.Expr.__add__, chosen, shared)

    model = run(function)
    for x in VECTORS:
        shared = x * 2 + 1
        chosen = shared * 8 if x.sum() > 0 else x if shared.sum() > 0 else -shared
        np.testing.assert_array_equal(model(x)[0], chosen + shared)


def test_sizes_that_data_decides_within_a_side_and_across_it(run):
    def function(x):
        kept = build.true_positions(build.elementwise(lambda value: value > 0, x))
        dropped = build.true_positions(build.elementwise(lambda value: value < 0, x))
        count = expr.number(dropped.count, "int32")
        return build.conditional(
            total_is_positive(x), [kept], [build.elementwise(lambda at: at + count, kept)]
        )

    model = run(function)
    for x in VECTORS:
        want = np.flatnonzero(x > 0) + (0 if x.sum() > 0 else (x < 0).sum())
        np.testing.assert_array_equal(model(x)[0], want)


def test_only_what_both_sides_need_runs_before_the_choice():
    function = imported(choice(1))
    expand_softmax(function, None)
    steps = Schedule(function).steps
    (choose,) = (step for step in steps if isinstance(step, Choose))
    names = [
        {step.kernel.tensor.name for step in block if isinstance(step, Launch)}
        for block in (steps, choose.then, choose.otherwise)
    ]
    assert names == [{"_greater_scalar1", "_cond3", "exp2"}, {"softmax1"}, {"negative1"}]
