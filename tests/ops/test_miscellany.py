"""What rows cannot say about the operators of `tables/miscellany.py`."""

import json

import numpy as np
import pytest

import convertkit
from convertkit.graph.symbol import parse_graph
from tests.graphs import Graph, assert_close, small_net
from tests.ops.rows import real, truths, whole

F = np.float32


def test_operators_that_need_sparse_inputs():
    g = Graph()
    matrix = g.input(real(4, 5) * truths(4, 5), "n,m")
    csr, rows = (g.cast_storage(matrix, stype=stype) for stype in ("csr", "row_sparse"))
    u, v = g.input(F([0, 1, 2, 3, 3, 0]), "k"), g.input(F([0, 1, 2, 3, 4, 9]), "k")
    g.returning(
        g._contrib_getnnz(csr),
        g._contrib_getnnz(csr, axis=1),
        g._contrib_edge_id(csr, u, v),
        g._square_sum(rows, axis=0),
        g._square_sum(rows, axis=1, keepdims=True),
        g._sparse_retain(rows, g.input(np.int64([1, 3]))),
    ).check()


def test_the_stored_elements_of_a_weight_are_not_guessed():
    g = Graph()
    g.returning(g.relu(g.input(real(1))), g._contrib_getnnz(g.weight(3, 3)))
    with pytest.raises(convertkit.CheckFailed, match="stored zeros"):
        g.model()


def test_training_layers_pass_their_data_on():
    g, x = Graph(), real(4, 3)
    data = g.IdentityAttachKLSparseReg(g.input(x), g.weight(3), penalty=0.1)
    g.returning(g.SVMOutput(data, g.variable("label"), use_linear=True)).check()


def test_operators_that_mxnet_runs_only_imperatively():
    small_net().expected()
    import mxnet as mx

    x, values, columns, places = real(3, 4), real(3), F([3, 0, 1]), F([[2, 0, 1], [1, 3, 1]])
    g = Graph()
    data, new, chosen = g.input(x, "n,4"), g.input(values, "n"), g.input(columns, "n")
    g.returning(
        g.fill_element_0index(data, new, chosen),
        g._onehot_encode(chosen, data),
        g._scatter_set_nd(data, new, g.input(places), shape=(3, 4)),
        g._CrossDeviceCopy(data),
    )
    filled, hot, written = (mx.nd.array(x) for _ in range(3))
    values, columns, places = map(mx.nd.array, (values, columns, places))
    mx.nd.fill_element_0index(mx.nd.array(x), values, columns, out=filled)
    mx.nd._internal._onehot_encode(columns, hot, out=hot)
    mx.nd._internal._scatter_set_nd(written, values, places, shape=(3, 4), out=written)
    assert_close(g.model()(**g.inputs), [filled.asnumpy(), hot.asnumpy(), written.asnumpy(), x])


def test_writes_that_repeat_or_miss_at_any_size():
    """MXNet stops at an index out of range, and its order of repeated writes varies."""
    g = Graph()
    inputs = g.input(real(3), "n"), g.input(F([0, 1]), "k"), g.input(real(2), "k")
    model = g.returning(g._npx_index_add(*inputs), g._npx_index_update(*inputs)).model()
    for size, count in ((5, 0), (0, 3), (1, 1), (4, 64), (300, 257)):
        data, values, indices = real(size), real(count), whole(count, dtype=F, lo=-1, hi=size + 1)
        indices[5:9] = [np.nan, np.inf, -np.inf, 3e38][: len(indices[5:9])]
        values[10:11] = np.nan
        added, updated = data.copy(), data.copy()
        for index, value in zip(indices, values, strict=True):
            if 0 <= index < size:
                added[int(index)] += value
                updated[int(index)] = value
        assert_close(model(data, indices, values), [added, updated])


def test_a_shape_that_is_data():
    g, x = Graph(), real(2, 3, 4)
    data, shape = g.input(x, "n,3,4"), g.input(np.int32([0, -1]), name="shape")
    g.weights["fixed"] = np.int32([-3, -4, 2, -1])
    g.returning(g._contrib_dynamic_reshape(data, shape))
    model = g.returning(g._contrib_dynamic_reshape(data, g.variable("fixed"))).check()
    for codes in ([8, 3], [-1, 0], [1, -1]):
        assert_close(model(x, np.int32(codes)), g.expected(shape=np.int32(codes)))
    for codes in ([5, -1], [-1, -1], [-3, 4], [2**31 - 1, 2**31 - 1], [2, 3]):
        with pytest.raises(convertkit.BadInput, match="the shape must fit the data"):
            model(x, np.int32(codes))


def test_a_cached_op_in_both_spellings():
    """Partitioning writes `subgraphs`, and MXNet reads only the attribute `subgraph`."""
    inner = Graph()
    b, a = inner.variable("b"), inner.variable("a")
    inner.returning(inner.elemwise_sub(b, a), inner.relu(a))
    x, y = real(3), real(3)

    def outer(**holding):
        g = Graph()
        node, _ = g._CachedOp(g.input(x), g.input(y), static_alloc=True, **holding)
        return g.returning((node, 0), (node, 1))

    embedded = outer(subgraph=json.dumps(inner.document()))
    embedded.check()
    assert parse_graph(outer(subgraphs=[inner]).document()) == parse_graph(embedded.document())
    with pytest.raises(convertkit.BadInput, match="not valid JSON"):
        parse_graph(outer(subgraph="{").document())
