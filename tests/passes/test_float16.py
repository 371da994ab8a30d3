"""What is stored in float16 when dense layers multiply in it, and what must not be."""

import math

import numpy as np
import pytest

from convertkit import passes
from convertkit.backends import cuda
from convertkit.codegen.schedule import Schedule, launches
from convertkit.ir.tensor import Constant
from convertkit.ir.verifier import verify
from convertkit.passes.magnitudes import Magnitudes
from convertkit.passes.packing import WeightFormat
from tests.float16_graphs import WIDTH, attend, layer_norm, rms_norm, rows
from tests.graphs import Graph
from tests.programs import imported

FP16 = WeightFormat(32, "float16", "float16", depth_multiple=64)
FP32 = WeightFormat(32, depth_multiple=8)


def optimized(g, weights=FP16):
    function = imported(g)
    options = passes.Options(weights, 128)
    listed = cuda.FP16_PASSES if weights.activations == "float16" else cuda.PASSES
    passes.optimize([function], listed, options, lambda _: verify(function))
    return function


def stored(g, weights=FP16):
    """The width in bits of each tensor that the launches write."""
    steps = Schedule(optimized(g, weights)).steps
    return [8 * np.dtype(x.dtype).itemsize for launch in launches(steps) for x in launch.outputs]


def with_residual(g, x):
    return g.elemwise_add(g.dense(x, WIDTH, WIDTH), x)


@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_a_norm_is_one_launch_whose_result_a_dense_layer_and_its_residual_share(norm):
    g = Graph()
    assert stored(g.returning(with_residual(g, norm(g, rows(g))))) == [16, 32]


@pytest.mark.parametrize("scale", [1e5, 1e-5, np.inf, np.nan])
def test_a_norm_whose_scale_float16_cannot_hold_stays_wide_for_its_residual(scale):
    g = Graph()
    normal = layer_norm(g, rows(g))
    g.weights = {name: array * np.float32(scale) for name, array in g.weights.items()}
    assert stored(g.returning(with_residual(g, normal))) == [32, 16, 32]


def test_a_residual_stream_with_no_bound_stays_wide():
    g = Graph()
    stream = with_residual(g, rows(g))
    assert stored(g.returning(with_residual(g, stream))) == [16, 32, 16, 32]


@pytest.mark.parametrize(
    "other",
    [
        lambda g, x: x,
        lambda g, x: g.argmax(x, axis=-1),
        lambda g, x: g.floor(g._mul_scalar(x, scalar=1000)),
        lambda g, x: g.elemwise_add(x, rows(g)),
        lambda g, x: g.elemwise_mul(g.dense(x, WIDTH, WIDTH), x),
    ],
    ids=["output", "argmax", "floor", "plain sum", "gate"],
)
def test_a_norm_stays_wide_for_any_other_reader(other):
    g = Graph()
    normal = layer_norm(g, rows(g))
    assert stored(g.returning(g.dense(normal, WIDTH, WIDTH), other(g, normal)))[:2] == [32, 16]


def test_attention_between_dense_layers_needs_no_copy():
    g = Graph()
    g.returning(g.dense(attend(g, layer_norm(g, rows(g))), WIDTH, WIDTH))
    assert stored(g) == [16, 16, 16, 16, 16, 32]


def test_projections_of_rows_with_no_bound_stay_wide():
    g = Graph()
    g.returning(g.dense(attend(g, rows(g)), WIDTH, WIDTH))
    assert stored(g) == [16, 32, 32, 32, 16, 32]  # the three share one rounded copy


def test_a_projection_whose_weights_could_overflow_stays_wide():
    g = Graph()
    g.returning(attend(g, layer_norm(g, rows(g))))
    values = [name for name, array in g.weights.items() if array.ndim == 2][-1]
    g.weights[values] *= np.float32(5e4)
    assert stored(g) == [16, 16, 16, 32, 32]


@pytest.mark.parametrize(("begin", "step", "copies"), [(64, 1, 0), (1, 1, 1), (0, 2, 1)])
def test_only_aligned_and_contiguous_rows_are_read_in_place(begin, step, copies):
    g = Graph()
    normal = layer_norm(g, rows(g, 2 * WIDTH), 2 * WIDTH)
    part = g.slice(
        normal, begin=(None, None, begin), end=(None, None, begin + step * WIDTH), step=(1, 1, step)
    )
    assert stored(g.returning(g.dense(part, WIDTH, WIDTH))) == [16, *[16] * copies, 32]


def test_a_statistic_of_columns_keeps_its_own_launch():
    g = Graph()
    x = g.input(g.normal(WIDTH, WIDTH))
    assert stored(g.returning(g.broadcast_div(x, g.sum(x, axis=0, keepdims=True)))) == [32, 32]


def test_a_tied_embedding_is_stored_once():
    g = Graph()
    table = g.weight(96, WIDTH)
    x = g.Embedding(g.input(np.int32([1, 5])), table, input_dim=96, output_dim=WIDTH)
    g.returning(g.FullyConnected(g.tanh(x), table, num_hidden=96, no_bias=True))
    weights = [x for x in optimized(g).tensors() if isinstance(x.op, Constant)]
    assert [(x.dtype, x.count) for x in weights] == [("float16", 96 * WIDTH)]


def test_a_gpu_in_fp32_fuses_norms_and_narrows_nothing():
    g = Graph()
    g.returning(g.dense(rms_norm(g, rows(g)), WIDTH, WIDTH))
    assert stored(g, FP32) == [32, 32]


def test_a_gpu_in_fp32_computes_equal_operands_once():
    g = Graph()
    x = rows(g)
    g.returning(*(g.dense(g.tanh(x), WIDTH, WIDTH) for _ in range(2)))
    assert stored(g, FP32) == [32, 32, 32]


def largest(g):
    function = optimized(g)
    return Magnitudes().largest(function.outputs[0])


@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_the_bound_of_a_projection_holds_for_the_worst_rows_and_is_near_them(norm):
    g = Graph()
    g.returning(g.dense(norm(g, rows(g)), WIDTH, WIDTH))
    (matrix,) = (array for array in g.weights.values() if array.ndim == 2)
    g.weights["w0"][:] = 3  # the norm's scale
    aligned = np.stack([matrix, -matrix]) * np.float32(1e6)
    reached = np.abs(g.expected(x0=aligned)[0]).max()
    assert reached <= largest(g) <= 1.5 * reached


@pytest.mark.parametrize("change", ["other rows", "no epsilon", "no square"])
def test_what_only_resembles_a_norm_has_no_bound(change):
    g = Graph()
    x = rows(g)
    measured = rows(g) if change == "other rows" else x
    terms = g.abs(measured) if change == "no square" else g.square(measured)
    mean = g.mean(terms, axis=-1, keepdims=True)
    root = g.sqrt(g._plus_scalar(mean, scalar=0 if change == "no epsilon" else 1e-6))
    assert largest(g.returning(g.broadcast_div(x, root))) == math.inf
