"""Dense layers that a GPU can compute in one kernel, and near misses.

Each function takes a graph and rows of `DEPTH` features, and gives outputs. `CASES` pairs it with
the launches that it needs in float32.
"""

from tests.graphs import Graph

DEPTH = 40


def times(g, x, weight, outputs):
    return g.FullyConnected(x, weight, num_hidden=outputs, no_bias=True, flatten=False)


def columns(g, x, begin, end, step=1):
    return g.slice(x, begin=(None, None, begin), end=(None, None, end), step=(1, 1, step))


def heads_first(g, x, heads):
    return g.transpose(g._npx_reshape(x, newshape=(-2, -2, heads, -1)), axes=(0, 2, 1, 3))


def siblings(g, x):
    """No width fills its last panel, and each layer has an epilogue of its own."""
    return g.dense(x, DEPTH, 37), g.relu(g.dense(x, DEPTH, 70)), g.tanh(g.dense(x, DEPTH, 1))


def packed_with_copies(g, x):
    packed = g.dense(x, DEPTH, 72)
    return packed, *(heads_first(g, columns(g, packed, n, n + 24), 3) for n in (24, 48))


def heads_only(g, x):
    return (heads_first(g, g.dense(x, DEPTH, 24), 3),)


def gated(g, x):
    return (g.elemwise_mul(g.sigmoid(g.dense(x, DEPTH, 75)), g.dense(x, DEPTH, 75)),)


def gated_halves(g, x):
    both = g.dense(x, DEPTH, 42)
    return (g.elemwise_mul(columns(g, both, 0, 21), g.sigmoid(columns(g, both, 21, 42))),)


def gated_with_a_sibling(g, x):
    return g.dense(x, DEPTH, 9), *gated(g, x)


def other_rows(g, x):
    return g.dense(x, DEPTH, 8), g.dense(g.reverse(x, axis=1), DEPTH, 8)


def needs_its_sibling(g, x):
    shares = g.softmax(g.dense(x, DEPTH, 8), axis=-1)
    return shares, g.elemwise_add(g.dense(x, DEPTH, 8), shares)


def shared_weight(g, x):
    weight = g.weight(8, DEPTH)
    return times(g, x, weight, 8), g.dense(x, DEPTH, 8), times(g, g.reverse(x, axis=1), weight, 8)


def unaligned_copy(g, x):
    packed = g.dense(x, DEPTH, 24)
    return packed, columns(g, packed, 4, 12)


def strided_copy(g, x):
    packed = g.dense(x, DEPTH, 24)
    return packed, columns(g, packed, 0, 24, step=2)


def reversed_copy(g, x):
    packed = g.dense(x, DEPTH, 24)
    return packed, g.reverse(packed, axis=1)


def repeated_copy(g, x):
    packed = g.dense(x, DEPTH, 8)
    return packed, g.tile(packed, reps=(1, 1, 2))


def gate_of_other_rows(g, x):
    gate = g.sigmoid(g.dense(g.reverse(x, axis=1), DEPTH, 8))
    return (g.elemwise_mul(gate, g.dense(x, DEPTH, 8)),)


def gate_of_other_columns(g, x):
    gate = g.sigmoid(g.reverse(g.dense(x, DEPTH, 8), axis=2))
    return (g.elemwise_mul(gate, g.dense(x, DEPTH, 8)),)


def gate_that_is_an_output(g, x):
    gate = g.dense(x, DEPTH, 8)
    return gate, g.elemwise_mul(g.sigmoid(gate), g.dense(x, DEPTH, 8))


def gate_with_a_shared_weight(g, x):
    weight = g.weight(8, DEPTH)
    product = g.elemwise_mul(g.sigmoid(times(g, x, weight, 8)), g.dense(x, DEPTH, 8))
    return product, times(g, g.reverse(x, axis=1), weight, 8)


def overlapping_halves(g, x):
    both = g.dense(x, DEPTH, 24)
    return (g.elemwise_mul(columns(g, both, 0, 16), columns(g, both, 8, 24)),)


FUSED = (siblings, packed_with_copies, heads_only, gated, gated_halves, gated_with_a_sibling)
NEAR_MISSES = {
    other_rows: 2,
    needs_its_sibling: 3,
    shared_weight: 3,
    unaligned_copy: 2,
    strided_copy: 2,
    reversed_copy: 2,
    repeated_copy: 2,
    gate_of_other_rows: 2,
    gate_of_other_columns: 2,
    gate_that_is_an_output: 2,
    gate_with_a_shared_weight: 3,
    overlapping_halves: 2,
}
CASES = dict.fromkeys(FUSED, 1) | NEAR_MISSES


def graph_of(*cases):
    """Each case has an input of its own."""
    g = Graph()
    for case in cases:
        g.returning(*case(g, g.input(g.normal(2, 3, DEPTH), f"batch,seq,{DEPTH}")))
    return g


def recurrent_siblings():
    """A loop in which one product of the state is emitted, and another is the next state."""
    body, g = Graph(), Graph()
    state, a, row, b = map(body.variable, ("state", "a", "row", "b"))
    body.returning(body.elemwise_add(body.dot(state, a), row), body.tanh(body.dot(state, b)))
    inputs = g.input(g.normal(3, 2, 8)), g.input(g.normal(2, 8)), g.weight(8, 8), g.weight(8, 8)
    places = {"in_data_locs": [2], "in_state_locs": [0], "remain_locs": [1, 3]}
    node, _ = g._foreach(
        *inputs, subgraphs=[body], num_args=5, num_outputs=2, num_out_data=1, **places
    )
    return g.returning((node, 0), (node, 1))
