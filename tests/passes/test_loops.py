"""Rolling steps into loops, hoisting their input products, and choosing the loops to fuse."""

import pytest

from convertkit import passes
from convertkit.backends import cpu, cuda
from convertkit.ir.nodes import Dot
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import find
from convertkit.ir.tensor import Loop
from convertkit.ir.verifier import verify
from convertkit.passes.packing import WeightFormat
from tests.graphs import assert_close
from tests.programs import imported
from tests.recurrent_graphs import FEATURES, product, resized, scanned, unrolled


def loops(g, device=cpu):
    """For each loop: its count, the kernels with a product in a step, and whether it is fused."""
    function = imported(g)
    options = passes.Options(WeightFormat(16), 512)
    passes.optimize([function], device.PASSES, options, lambda _: verify(function))
    regions = Regions(function)
    return [
        (str(op.count), sum(bool(find(Dot, *x.op.parts())) for x in regions.body(op)), op.fused)
        for op in (x.op for x in function.tensors())
        if isinstance(op, Loop)
    ]


def two_products_of_the_input(width):
    def cell(g, row, state, first, second, carried):
        fresh = product(g, g.relu(product(g, row, first, width)), second, 8)
        return g.tanh(g.elemwise_add(fresh, product(g, state, carried, 8)))

    return scanned(cell, 8, (width, FEATURES), (8, width), (8, 8))


def test_input_products_leave_the_loop():
    g = two_products_of_the_input(12)
    assert loops(g) == [("time", 1, True)]
    model = g.check()
    inputs = resized(g, 1, 2)
    assert_close(model(**inputs), g.expected(**inputs))


def test_a_product_that_is_too_large_to_keep_stays():
    assert loops(two_products_of_the_input(4000)) == [("time", 3, True)]


def test_a_device_without_the_kernel_keeps_its_graphs():
    assert loops(two_products_of_the_input(12), cuda) == [("time", 3, False)]
    assert loops(unrolled(range(8)), cuda) == []


def test_a_loop_with_a_product_of_activations_is_not_fused():
    def cell(g, row, state, weight):
        scores = g.dot(row, row, transpose_b=True)
        return g.tanh(product(g, g.dot(scores, state), weight, 8))

    assert loops(scanned(cell, 8, (8, 8))) == [("time", 1, False)]


def test_each_unrolled_layer_becomes_a_loop():
    g = unrolled(range(7, -1, -1), layers=2)
    assert loops(g) == [("7", 1, True)] * 2
    g.check()


def one_step_differs(g, step, state, history):
    return g._mul_scalar(state, scalar=0.25 if step == 6 else 0.5)


def one_step_skips_back(g, step, state, history):
    return history[3] if step == 6 else state


def each_step_reads_an_early_one(g, step, state, history):
    return g.elemwise_add(state, history[1]) if step > 1 else state


def each_step_reads_two_back(g, step, state, history):
    return g.elemwise_add(state, history[-2]) if step > 1 else state


# The counts of the loops. A loop's step ends in the input of the recurrent product, so it takes in
# what the next step does to its state.
NEAR_MISSES = {
    "a constant": (unrolled(range(12), one_step_differs), ["4", "5"]),
    "a state": (unrolled(range(12), one_step_skips_back), ["6"]),
    "a row": (unrolled([0, 1, 2, 3, 4, 5, 7, 6, 8]), ["5"]),
    "an early step": (unrolled(range(8), each_step_reads_an_early_one), ["5"]),
    "two steps back": (unrolled(range(8), each_step_reads_two_back), ["6"]),
    "too few": (unrolled(range(4)), []),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_only_steps_that_are_alike_are_rolled(name):
    g, counts = NEAR_MISSES[name]
    assert [count for count, *_ in loops(g)] == counts


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["a constant", "a state", "a row", "an early step", "two steps back"]
)
def test_a_partly_rolled_network_keeps_its_results(name):
    NEAR_MISSES[name][0].check()
