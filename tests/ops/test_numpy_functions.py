"""What the rows in tables/numpy_functions.py cannot say."""

import numpy as np
import pytest

import convertkit
from tests.graphs import Graph, assert_close, small_net
from tests.ops.rows import real, truths


def test_assignment_through_a_mask():
    """MXNet computes it only in place, so it needs a node before it and one after."""
    g = Graph()

    def add(op, shape, *others, **attrs):
        data = g.negative(g.input(real(*shape), ",".join(f"n{size}" for size in shape)))
        g.returning(g.negative(g.node(op, data, *map(g.input, others), **attrs)))

    add("_npi_boolean_mask_assign_scalar", (2, 3), truths(2, 3), value=-2.5, start_axis=0)
    mask = np.array([True, False, True])
    for values in (real(), real(2, 4), real(2, 1, 4), real(2, 2, 4)):
        add("_npi_boolean_mask_assign_tensor", (2, 3, 4), mask, values, start_axis=1)
    g.check()


def test_operators_that_mxnet_runs_only_imperatively():
    small_net().expected()
    import mxnet as mx

    g, expected = Graph(), []
    for name, x, scalar in [
        ("copysign", np.float32([1.5, -2, 0, np.nan]), -3.0),
        ("bitwise_left_shift", np.int32([-77, 5, 2**30]), 3),
        ("bitwise_right_shift", np.int8([-77, 5, 127]), 2),
    ]:
        g.returning(g.node(f"_npi_{name}_scalar", g.input(x), scalar=scalar))
        expected.append(getattr(mx.np, name)(mx.np.array(x, x.dtype), scalar).asnumpy())
    for shape, values, wrap in [
        ((8, 3), [1, 2.5], False),
        ((8, 3), [1, 2.5, 3, 4], True),
        ((3, 3, 3), [7], False),
    ]:
        x = real(*shape)
        data = g.input(x, ",".join(f"n{size}" for size in shape))
        g.returning(g._npi_fill_diagonal(data, val=values, wrap=wrap))
        mx.np.fill_diagonal(filled := mx.np.array(x), values, wrap)
        expected.append(filled.asnumpy())
    assert_close(g.model()(**g.inputs), expected)


@pytest.mark.slow
def test_sizes_that_data_decides_are_verified(tmp_path):
    g = Graph()
    x = g.input(real(5, 3), "n,3")
    positive = g._npi_greater_scalar(x, scalar=0)
    ids = g.Cast(g.clip(x, a_min=0, a_max=9), dtype="int32")
    unique, _ = g._npi_unique(ids, return_counts=True)
    g.returning(g._npx_nonzero(positive), (unique, 0), (unique, 1))
    g.returning(g._contrib_boolean_mask(x, g._npi_any(positive, axis=1)))
    g.returning(g._npi_bincount(g.Reshape(ids, shape=-1)))
    result = g.convert(tmp_path, verify=True, strict=True)
    assert result.manifest["verification"]["status"] == "passed"
    model = convertkit.load(result)
    negative = -np.abs(real(4, 3))
    assert [y.shape for y in model(negative)] == [(0, 2), (1,), (1,), (0, 3), (1,)]
    assert [y.shape for y in model(negative[:0])] == [(0, 2), (0,), (0,), (0, 3), (0,)]


def test_data_that_breaks_a_constraint_stops_the_call():
    g = Graph()
    g.returning(g._npx_constraint_check(g.input(truths(3), "n"), msg="scale must be positive"))
    model = g.returning(g._npi_bincount(g.input(np.int64([1, 2])))).model()
    with pytest.raises(convertkit.BadInput, match="scale must be positive"):
        model(np.array([True, False]), np.int64([1, 2]))
    with pytest.raises(convertkit.BadInput, match="must be below 16,777,216"):
        model(np.array([True]), np.int64([1, 2**62]))


@pytest.mark.slow
def test_no_index_reads_out_of_bounds():
    g, x, wild = Graph(), np.float32([1, 2, 3]), np.int64([2**63 - 1, -(2**63)])
    data, indices = g.input(x), g.input(wild)
    g.returning(g._npi_insert_tensor(data, indices, val=9), g._npi_delete(data, indices))
    g.returning(g._npi_percentile(data, g.Cast(indices, dtype="float32"), interpolation="lower"))
    results = [y.tolist() for y in g.model()(x, wild)]
    assert results == [[9, 1, 2, 3, 9], [1, 2, 3], [3, 1]]
