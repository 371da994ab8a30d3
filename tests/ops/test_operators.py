import ctypes
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import convertkit
from convertkit.ops.registry import BUILT_IN, CONVERTERS
from tests.graphs import Graph, assert_close, run_mxnet, small_net
from tests.ops.operator_table import ROWS, TESTED_ELSEWHERE, batches
from tests.ops.rows import real


def pytest_generate_tests(metafunc):
    if "rows" in metafunc.fixturenames:
        groups = batches(ROWS, 24)
        if wanted := metafunc.config.getoption("--rows"):
            groups = {
                f"{n}-{row}": [row]
                for n, row in enumerate(ROWS)
                if re.search(wanted, f"{row.family} {row}")
            }
        metafunc.parametrize("rows", groups.values(), ids=groups)


def test_matches_mxnet(rows):
    """`pytest tests/ops/test_operators.py --rows PATTERN` runs the matching rows one by one."""
    expected = [row.expected() for row in rows]
    for symbolic in {False, *(row.symbolic for row in rows)}:
        g = Graph(rows[0].numpy_shapes)
        for row in rows:
            row.add_to(g, symbolic=symbolic and row.symbolic)
        results = iter(g.model()(**g.inputs))
        for row, want in zip(rows, expected, strict=True):
            try:
                assert_close([next(results) for _ in want], want, row.tolerance)
            except AssertionError as error:
                error.add_note(f"in the row {row}, with {symbolic=}")
                raise


def test_every_converter_has_a_row():
    covered = {id(BUILT_IN[name]) for name in (*(row.op for row in ROWS), *TESTED_ELSEWHERE)}
    assert {x.name for x in BUILT_IN.values() if id(x) not in covered} == set()


def test_names_that_mxnet_treats_as_one_all_convert():
    small_net().expected()
    from mxnet.base import _LIB

    count, names, operators = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)(), {}
    _LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names))
    for name in names[: count.value]:
        handle = ctypes.c_void_p()
        _LIB.NNGetOpHandle(name, ctypes.byref(handle))
        operators.setdefault(handle.value, set()).add(name.decode())
    halves = [
        group - CONVERTERS.keys() for group in operators.values() if group & CONVERTERS.keys()
    ]
    assert set().union(*halves) == set()


@pytest.mark.parametrize(
    ("op", "attrs", "cause"),
    [
        ("Pooling", {"kernel": (2,), "pool_type": "lp", "p_value": 5}, "p_value=5"),
        ("Dropout", {"mode": "always"}, "random"),
        ("softmax", {"axsi": 1}, "Did you mean 'axis'"),
        ("softmax", {"axis": "last"}, "expected an integer"),
        ("softmax", {"axis": 3}, "out of range"),
        ("Activation", {}, "lacks the attributes act_type"),
        ("argsort", {"dtype": "uint8"}, "exact up to 255"),
        ("topk", {"k": 400}, "k=400"),
        ("Reshape", {"shape": (7, -1)}, "must be equal"),
        ("_npx_foreach", {}, "in_data_locs"),
        ("rellu", {}, "Did you mean 'relu'"),
    ],
)
def test_refusals_name_the_node_and_the_cause(op, attrs, cause):
    g = Graph()
    g.returning(g.node(op, g.input(real(2, 3, 300)), name="culprit", **attrs))
    with pytest.raises(convertkit.CheckFailed, match=f"node 'culprit' \\({op}\\).*{cause}"):
        g.model()


def test_an_index_dtype_is_checked_against_a_symbolic_axis():
    g = Graph()
    model = g.returning(g.argsort(g.input(real(9), "n"), dtype="uint8")).model()
    x = real(255)
    np.testing.assert_array_equal(model(x)[0], np.argsort(x).astype(np.uint8))
    with pytest.raises(convertkit.BadInput, match="exact up to 255"):
        model(real(256))


def test_spellings_that_mxnet_writes_but_cannot_read():
    g, x = Graph(), real(3, 4)
    data = g.input(x)
    joined = g._npi_concatenate(data, data, axis=None, num_args=2)
    g.returning(g._npi_around(data, decimal=1), g.sort(data, axis=0, is_ascend_s=1), joined)
    assert_close(g.model()(x), [x.round(1), np.sort(x, axis=0), np.append(x, x)])


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_no_index_reads_out_of_bounds(dtype):
    g, table = Graph(), real(5, 3)
    wild = np.array(
        [np.nan, np.inf, -np.inf, 3e38]
        if dtype == "float32"
        else [np.iinfo(dtype).min, np.iinfo(dtype).max, -6, 5],
        dtype,
    )
    data, index = g.input(table, "n,3"), g.input(wild)
    g.returning(
        g.take(data, index),
        g.take(data, index, mode="wrap"),
        g.take(data, g.Cast(index, dtype="int32")),
    )
    model = g.returning(g.gather_nd(data, g.expand_dims(index, axis=0))).model()
    assert all(np.isin(result, table).all() for result in model(table, wild))
    with pytest.raises(convertkit.BadInput, match="empty axis"):
        model(table[:0], wild)


def test_integer_division_cannot_trap():
    g = Graph()
    a, b = g.input(np.int32([-(2**31), 7, 7])), g.input(np.int32([-1, 0, -2]))
    quotient, rest = g.returning(g.broadcast_div(a, b), g.broadcast_mod(a, b)).model()(**g.inputs)
    assert (quotient.tolist(), rest.tolist()) == ([-(2**31), 0, -3], [0, 0, -1])


def test_a_symbolic_size_that_is_at_most_one():
    g = Graph()
    g.returning(g.slice(g.input(g.normal(2), "n"), begin=(0,), end=(None,), step=(-1,))).check()


DTYPES = st.sampled_from(["float16", "float32", "float64", "int8", "int32", "int64", "uint8"])
SHAPES = arrays.array_shapes(min_dims=1, max_dims=4, max_side=5)


@given(st.data(), st.sampled_from(["add", "multiply", "subtract", "less", "equal"]))
def test_broadcasting_and_promotion(data, op):
    g = Graph()
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=9))
    values = [
        g.input(np.asarray(g.random.integers(0, 9, shape), data.draw(DTYPES)))
        for shape in shapes.input_shapes
    ]
    g.returning(g.node(f"_npi_{op}", *values)).check()


@given(st.data(), SHAPES, st.booleans())
def test_chains_of_views(data, shape, symbolic):
    """NumPy follows along, since it agrees with MXNet on these and knows the shapes in between."""
    g = Graph()
    array = g.normal(*shape)
    x = g.input(
        array, ",".join(f"n{size}" if symbolic and size > 1 else str(size) for size in shape)
    )
    for _ in range(data.draw(st.integers(1, 5))):
        axis = data.draw(st.integers(0, array.ndim - 1))
        step = data.draw(
            st.sampled_from(["transpose", "merge", "slice", "repeat", "concat", "sum"])
        )
        if step == "transpose":
            order = tuple(data.draw(st.permutations(range(array.ndim))))
            x, array = g.transpose(x, axes=order), array.transpose(order)
        elif step == "merge" and array.ndim > 1:
            x, array = g._npx_reshape(x, newshape=(-5, -4)), array.reshape(-1, *array.shape[2:])
        elif step == "slice" and array[cut := data.draw(st.slices(len(array)))].size:
            x, array = g.slice(x, begin=(cut.start,), end=(cut.stop,), step=(cut.step,)), array[cut]
        elif step == "repeat":
            x, array = g.repeat(x, repeats=2, axis=axis), array.repeat(2, axis)
        elif step == "concat":
            x, array = (
                g.Concat(x, g.negative(x), dim=axis, num_args=2),
                np.concatenate([array, -array], axis),
            )
        elif step == "sum":
            x, array = g.sum(x, axis=axis, keepdims=True), array.sum(axis, keepdims=True)
    assert_close(g.returning(x).model()(**g.inputs), [array])


@given(
    st.data(), SHAPES, st.sampled_from(["sum", "mean", "max", "min"]), st.booleans(), st.booleans()
)
def test_reduction_attributes(data, shape, op, keepdims, exclude):
    g = Graph()
    axes = data.draw(
        arrays.valid_tuple_axes(len(shape), min_size=1, max_size=max(len(shape) - exclude, 1))
    )
    axes = (len(shape) - 1,) if exclude else axes  # MXNet fails on others here
    x = g.input(g.normal(*shape))
    g.returning(
        g.node(op, x, axis=axes, keepdims=keepdims, exclude=exclude and len(shape) > 1)
    ).check()


def test_sequence_lengths_in_an_rnn_equal_separate_runs():
    """MXNet has this option on GPUs only."""
    lengths, data, state, weights = np.int32([2, 5]), real(5, 2, 3), real(2, 2, 4), real(216) / 4

    def gru(*inputs, **attrs):
        g = Graph()
        node, _ = g.RNN(
            *map(g.input, inputs),
            mode="gru",
            state_size=4,
            num_layers=1,
            bidirectional=True,
            state_outputs=True,
            **attrs,
        )
        return g.returning((node, 0), (node, 1))

    g = gru(data, weights, state, lengths, use_sequence_length=True)
    outputs, final = g.model()(**g.inputs)
    for n, length in enumerate(lengths):
        alone = gru(data[:length, n : n + 1], weights, state[:, n : n + 1])
        assert_close(
            [outputs[:length, n : n + 1], final[:, n : n + 1]],
            run_mxnet(alone.document(), alone.inputs),
        )
        assert not outputs[length:, n].any()
