"""Arithmetic at the edges. Each check takes the options of `convert`, so CUDA shares it."""

import numpy as np
import pytest

from tests.graphs import Graph, assert_close

INF, NAN = np.inf, np.nan


def rows_of_minus_infinity(**options):
    """Only the first two keys are kept, by a mask or by a length. The last row keeps none.

    MXNet's two masked kernels differ where the masked score is minus infinity too. oneDNN, its
    default, gives NaN; for a row that keeps nothing the other gives zeros, as documented.
    """
    bias = np.float32([[-INF, -INF, -INF], [-INF, -INF, 1], [0, -INF, 1], [-INF, -INF, -INF]])
    lengths = np.int32([2, 2, 2, 0])
    masked = np.float32([[NAN, NAN, NAN], [0, 0, 0], [1, 0, 0], [0, 0, 0]])
    by_length = np.float32([[NAN, NAN, 0], [NAN, NAN, 0], [1, 0, 0], [0, 0, 0]])
    plain = np.float32([[NAN] * 3, [0, 0, 1], [1 / (1 + np.e), 0, np.e / (1 + np.e)], [NAN] * 3])

    g = Graph()
    q, k = g.input(np.zeros((1, 4, 2), np.float32), "1,i,2"), g.input(g.normal(1, 3, 2), "1,j,2")
    scores = g._npi_add(g.batch_dot(q, k, transpose_b=True), g.input(bias[None], "1,i,j"))
    limit = g.input(lengths[None], "1,i")
    mask = g.input((np.arange(3) < lengths[:, None])[None], "1,i,j")
    softmaxes = g.masked_softmax(scores, mask), g.softmax(scores, limit, use_length=True)
    for weights in (*softmaxes, g.softmax(scores)):
        g.returning(weights, g.batch_dot(weights, k))
    model = g.model(**options)
    assert (
        sum(x["uses"] for x in model.manifest["kernels"].values() if x["kind"] == "attention") == 3
    )
    expected = [y for x in (masked, by_length, plain) for y in (x[None], x @ g.inputs["x1"])]
    assert_close(model(**g.inputs), expected)


def huge_scores(**options):
    g = Graph()
    rows = np.float32([[-1e18] * 3, [-3.4e38] * 3, [3e38, 3e38, 0], [1e7, 1e7 + 1, 1e7 - 2]])
    bias = g.input(rows[None], "1,i,j")
    q, k = g.input(np.zeros((1, 4, 2), np.float32), "1,i,2"), g.input(g.normal(1, 3, 2), "1,j,2")
    scores, expected = g._npi_add(g.batch_dot(q, k, transpose_b=True), bias), []
    for temperature in (3, 0.7):
        shifted = (rows.astype(float) - rows.max(1, keepdims=True)) / temperature
        log = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        g.returning(g.softmax(bias, temperature=temperature))
        g.returning(g.exp(g.log_softmax(bias, temperature=temperature)))
        g.returning(g.batch_dot(g.softmax(scores, temperature=temperature), k))
        expected += [np.exp(log)[None], np.exp(log)[None], np.exp(log) @ g.inputs["x2"]]
    assert_close(g.model(**options)(**g.inputs), [np.float32(x) for x in expected])


def long_sums(**options):
    g = Graph()
    values = np.float32(2000 + g.random.random((1, 100_000, 3)))
    x, wide = g.input(values, "1,n,3"), values.astype(float)
    pooled = g.Pooling(g.transpose(x, axes=(0, 2, 1)), global_pool=True, pool_type="avg")
    g.returning(g._npi_var(x, axis=(1,)), pooled, g.batch_dot(x, x, transpose_a=True))
    variance, mean, product = g.model(**options)(values)
    np.testing.assert_allclose(variance, wide.var(1), rtol=1e-4)
    np.testing.assert_allclose(mean[..., 0], wide.mean(1), rtol=1e-6)
    np.testing.assert_allclose(product[0], wide[0].T @ wide[0], rtol=1e-6)


def large_integers(**options):
    g = Graph()
    small = g.input(np.int32([2**24 + 1, 123456789, -(2**24) - 3, 4097, 1]))
    large = g.input(np.int64([2**31 + 5, -(2**33) - 1, 2**40 + 3, 2**60 + 1, 4097]))
    for x in (small, large):
        g.returning(*(g.node(op, x) for op in ("floor", "round", "abs", "square", "_npi_sin")))
        g.returning(g._mod_scalar(x, scalar=7), g._rdiv_scalar(x, scalar=2**24 + 1))
        g.returning(g.take(g.weight(7), x, mode="wrap"), g.one_hot(x, depth=2))
    g.returning(g._unravel_index(g.abs(large), shape=(2**21, 2**21, 2**20)))
    g.check(**options)


def division_by_zero(**options):
    g = Graph()
    x = g.input(np.float32([1, 0, -2]), "n")
    zeros = g.zeros_like(x)
    g.returning(g._div_scalar(x, scalar=0), g.elemwise_div(x, zeros), g.reciprocal(zeros))
    g.check(**options)


CHECKS = [division_by_zero, rows_of_minus_infinity, huge_scores, long_sums, large_integers]


@pytest.mark.parametrize("check", CHECKS)
def test_on_the_cpu(check):
    check()


def test_old_pooling_pads_with_zeros_and_divides_by_the_whole_window():
    """MXNet 2.0 no longer has this operator."""
    g = Graph(numpy_shapes=False)
    image = -np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    x, window = g.input(image), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}
    g.returning(g.Pooling_v1(x, pool_type="max", **window))
    g.returning(g.Pooling_v1(x, pool_type="avg", pooling_convention="full", **window))
    largest = [[0, 0], [0, -6]]
    sums = [[-14, -30, -12], [-57, -99, -36], [-27, -45, -16]]
    assert_close(g.model()(image), [np.float32([[largest]]), np.float32([[sums]]) / 9])


def test_ranges_of_one_name_each_infer_their_own_length():
    g = Graph(numpy_shapes=False)
    for size in ("n", "m"):
        steps = g._arange(start=2, stop=None, step=3, infer_range=True, name="steps")
        g.returning(g.elemwise_add(steps, g.input(np.zeros(1, np.float32), size)))
    got = g.model()(np.zeros(3, np.float32), np.ones(2, np.float32))
    assert_close(got, [np.float32([2, 5, 8]), np.float32([3, 6])])


def test_a_falling_range_times_other_data():
    g = Graph()
    steps = g._contrib_arange_like(g.input(g.normal(3)), axis=0, step=-1)
    g.returning(g._npi_multiply(steps, g.sort(steps, axis=0))).check()
