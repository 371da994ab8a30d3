"""One transformer layer, in the spellings that GluonNLP's releases export."""

import numpy as np

from tests.graphs import Graph

HEADS, UNITS = 3, 30
LENGTHS = np.int32([23, 1, 9])


def _feed_forward(g, context, x):
    def norm(y):
        return g.LayerNorm(y, g.weight(UNITS), g.weight(UNITS))

    x = norm(g.elemwise_add(g.dense(context, UNITS, UNITS), x))
    hidden = g.LeakyReLU(g.dense(x, UNITS, 70), act_type="gelu")
    return norm(g.elemwise_add(g.dense(hidden, 70, UNITS), x))


def gluonnlp_1(time_first=False, causal=False, cross=False, bias=False):
    """batch_dot and masked_softmax, under a mask that is built as a product of floats."""
    g = Graph()

    def sequence(name, size):
        shape, dims = ((size, 3), f"{name},batch") if time_first else ((3, size), f"batch,{name}")
        return g.input(g.normal(*shape, UNITS), f"{dims},{UNITS}")

    def heads(y):
        split = g._npx_reshape(y, newshape=(-2, -2, HEADS, -1))
        return g._npi_transpose(split, axes=(1, 2, 0, 3) if time_first else (0, 2, 1, 3))

    def steps(y, shape):
        return g._npx_reshape(g._contrib_arange_like(y, axis=int(not time_first)), newshape=shape)

    x, lengths = sequence("seq", 23), g.input(LENGTHS, "batch")
    memory = sequence("src", 40) if cross else x
    if cross:
        q, k, v = (g.dense(y, UNITS, UNITS) for y in (x, memory, memory))
    else:
        node, _ = g._split_v2(g.dense(x, UNITS, 3 * UNITS), indices=(), sections=3, axis=-1)
        q, k, v = ((node, n) for n in range(3))
    length = g._npx_reshape(g.Cast(lengths, dtype="float32"), newshape=(-2, 1, 1))
    i, j = steps(x, (1, -1, 1)), steps(memory, (1, 1, -1))
    seen = g._npi_less_equal(j, i) if causal else g._npi_less(j, length)
    mask = g._npi_multiply(*(g.Cast(y, dtype="float32") for y in (seen, g._npi_less(i, length))))
    scores = g.batch_dot(heads(q), heads(k), transpose_b=True)
    if bias:
        distance = g.clip(g._npi_add_scalar(g._npi_subtract(j, i), scalar=4), a_min=0, a_max=8)
        scores = g._npi_add(
            scores, g._npi_transpose(g.take(g.weight(9, HEADS), distance), axes=(0, 3, 1, 2))
        )
    weights = g.masked_softmax(
        scores, g.expand_dims(g.Cast(mask, dtype="bool"), axis=1), temperature=3
    )
    context = g._npi_transpose(
        g.batch_dot(weights, heads(v)), axes=(2, 0, 1, 3) if time_first else (0, 2, 1, 3)
    )
    return g.returning(_feed_forward(g, g._npx_reshape(context, newshape=(-2, -2, -1)), x))


def gluonnlp_0():
    """interleaved_matmul and softmax with a length, on weights that the graph itself joins."""
    g = Graph(numpy_shapes=False)
    x, lengths = (
        g.input(g.normal(23, 3, UNITS), f"seq,batch,{UNITS}"),
        g.input(np.float32(LENGTHS), "batch"),
    )
    parts = [g.Reshape(g.weight(UNITS, UNITS), shape=(HEADS, -1, 0), reverse=True) for _ in "qkv"]
    joined = g.Reshape(g.Concat(*parts, dim=-2, num_args=3), shape=(-1, 0), reverse=True)
    packed = g.FullyConnected(x, joined, num_hidden=3 * UNITS, flatten=False, no_bias=True)
    zeros = g.Reshape(g.zeros_like(g._contrib_arange_like(x, axis=0)), shape=(1, -1))
    limit = g.expand_dims(
        g.Cast(g.broadcast_add(g.Reshape(lengths, shape=(-1, 1)), zeros), dtype="int32"), axis=1
    )
    limit = g.Reshape(g.broadcast_axis(limit, axis=1, size=HEADS), shape=(-1, 0), reverse=True)
    weights = g.softmax(
        g._contrib_interleaved_matmul_selfatt_qk(packed, heads=HEADS), limit, use_length=True
    )
    context = g._contrib_interleaved_matmul_selfatt_valatt(packed, weights, heads=HEADS)
    return g.returning(_feed_forward(g, context, x))


def arbitrary_mask():
    """A mask that is data, applied by adding a large negative number and multiplying afterwards."""
    g = Graph()
    q, k, v = (
        g.input(g.normal(2, size, 20), f"batch,{name},20")
        for size, name in ((9, "i"), (21, "j"), (21, "j"))
    )
    mask = g.input(np.float32(g.normal(2, 9, 21) > 0), "batch,i,j")
    scores = g._npi_where_rscalar(mask, g.batch_dot(q, k, transpose_b=True), scalar=-1e18)
    return g.returning(g.batch_dot(g.elemwise_mul(g.softmax(scores), mask), v))


SPELLINGS = {
    "batch first": gluonnlp_1,
    "time first": lambda: gluonnlp_1(time_first=True),
    "causal with a bias": lambda: gluonnlp_1(causal=True, bias=True),
    "cross": lambda: gluonnlp_1(cross=True),
    "interleaved": gluonnlp_0,
}
