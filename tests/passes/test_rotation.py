"""Which int8 layers are rotated or kept wider, and what is stored for them. Nothing is compiled."""

import dataclasses

import numpy as np
import pytest

from convertkit.backends.devices import backend_for, backends_for
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.targets import find_target
from convertkit.errors import CheckFailed
from convertkit.ir.verifier import verify
from convertkit.passes import rotation
from tests.backends.test_kernels import layer
from tests.backends.test_recurrent import fused
from tests.graphs import Graph
from tests.programs import imported


def module_of(g, precision="int8", **options):
    function, backend = imported(g), backend_for(find_target("x86-64-v3"), precision)
    backend.optimize([function], after=lambda _: verify(function), **options)
    return ModuleWriter([function])


def kernel_texts(g, precision="int8", **options):
    return "\n".join(x.text for x in module_of(g, precision, **options).kernels.values())


@pytest.mark.parametrize(
    ("precision", "inputs", "outputs", "rotated", "sums"),
    [
        ("int8", 128, 16, True, "int32"),
        ("int8x16", 131, 16, True, "int32"),
        ("int8", 127, 16, False, "int32"),
        ("int8", 128, 15, False, "float32"),
        ("bf16", 128, 16, False, "float32"),
    ],
)
def test_each_layer_gets_a_format_by_its_shape(precision, inputs, outputs, rotated, sums):
    text = kernel_texts(layer(inputs, outputs), precision)
    assert ("rotated<" in text) == rotated
    assert f"dot<{sums}>" in text


def test_one_kernel_prepares_a_rotated_input():
    kinds = [x.kind for x in module_of(layer(200, 32)).kernels.values()]
    assert sorted(kinds) == ["dense", "reduce"]


def test_padded_rows_are_not_rotated_if_they_may_be_skipped():
    g = Graph()
    x, lengths = g.input(g.normal(2, 5, 128), "b,n,128"), g.input(np.int32([3, 5]), "b")
    each = g.broadcast_like(g.expand_dims(lengths, axis=1), x, lhs_axes=(1,), rhs_axes=(1,))
    weights = g.softmax(g.batch_dot(x, x, transpose_b=True), each, use_length=True)
    g.returning(g.dense(g.batch_dot(weights, x), 128, 16))
    kernels = module_of(g, skip_padding=True).kernels.values()
    (kernel,) = (x for x in kernels if "rotated<" in x.text)
    assert kernel.op.place is not None


def test_a_recurrent_loop_stays_one_kernel():
    kernels = module_of(fused("lstm", 128)).kernels.values()
    (loop,) = (x for x in kernels if x.kind == "loop")
    assert "dot<int32>" in loop.text and "rotated<" not in loop.text


def test_mxnets_own_int8_products_are_left_exact():
    g = Graph()
    weight = g._contrib_intgemm_prepare_weight(g.weight(16, 128), g.weight(1))
    x = g.input(g.normal(2, 128), "n,128")
    g.returning(
        g._contrib_intgemm_fully_connected(x, weight, g.weight(1), num_hidden=16, no_bias=True)
    )
    assert kernel_texts(g, "int8") == kernel_texts(g, "fp32")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_refused(value):
    g = layer(130, 16)
    g.weights["w0"][3, 5] = value
    with pytest.raises(CheckFailed, match="'w0' has values that int8 cannot hold"):
        for weight in module_of(g).weights:
            weight.op.make()


@pytest.mark.parametrize("inputs", [128, 129, 255, 512, 600])
def test_rotating_both_operands_keeps_their_product(inputs):
    rng = np.random.default_rng(0)
    matrix = np.float32(rng.normal(size=(20, inputs)) * rng.lognormal(size=inputs))
    matrix[:, 7] = 0
    x, factors = rng.normal(size=inputs), rotation.input_factors(matrix)
    row, size = x.copy(), factors.shape[1]
    hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(size)] for i in range(size)])
    starts = [*range(0, inputs - size, size), inputs - size]
    for start, its_factors in zip(starts, factors, strict=True):
        row[start : start + size] = hadamard @ (row[start : start + size] * its_factors)
    got = rotation.rotated_weights(matrix, factors) @ row
    np.testing.assert_allclose(got, matrix @ x, atol=1e-4)


def test_a_feature_that_a_norm_amplifies_is_damped():
    g = Graph()
    x = g.LayerNorm(g.input(g.normal(2, 128), "n,128"), g.weight(128), g.weight(128))
    g.returning(g.dense(x, 128, 16))
    g.weights["w0"][:], g.weights["w2"][:] = 1, 1
    g.weights["w0"][[3, 4]] = -20, 0.01
    (factors,) = (x for x in module_of(g).weights if x.name == "w2.factors")
    sizes = np.abs(factors.op.make()[0])
    np.testing.assert_allclose(sizes[[3, 4]] / sizes[0], [1 / 20, 1], rtol=1e-6)


@pytest.mark.parametrize(("target", "words"), [("x86-64-v3", 2), ("x86-64", 1)])
def test_no_input_overflows_a_16_bit_sum(target, words):
    rng = np.random.default_rng(0)
    matrix = np.float32([*rng.normal(size=(200, 136)), np.ones(136), -np.ones(136), np.zeros(136)])
    backends = backends_for(find_target(target), "int8")
    layouts = [dataclasses.replace(x.weights, rotated=True) for x in backends]
    codes = layouts[0].quantize(matrix)
    assert all(np.array_equal(x.quantize(matrix), codes) for x in layouts)
    assert np.median(np.abs(codes).max(axis=1)) > 63 and np.abs(codes).max() <= 127
    by_sum = codes.reshape(len(codes), -1, words, 2, 2)  # the last two: halves of a word, and bytes
    for sign in (1, -1):
        largest = np.maximum(sign * by_sum, 0).sum(axis=(2, 4)).max()
        assert 32000 < largest * layouts[0].levels(136) < 2**15


def test_rotated_weights_do_not_depend_on_the_order_of_additions():
    matrix = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    factors = rotation.input_factors(matrix)
    signs = rotation._hadamard(256).astype(np.longdouble)
    exact = (matrix / factors.astype(np.longdouble))[:, ::-1] @ signs[::-1] / 256
    assert np.array_equal(rotation.rotated_weights(matrix, factors), exact.astype(np.float32))
