"""Convolutions get their own kernels and keep their channels last, with MXNet's results."""

import numpy as np
import pytest

import convertkit
from convertkit import passes
from convertkit.backends import cpu
from convertkit.ir.printer import function_text
from convertkit.passes.packing import WeightFormat
from tests.graphs import Graph, assert_close, launches
from tests.programs import imported


def weights(g, *shape):
    """Scaled so that a layer's outputs are about as large as its inputs."""
    node = g.weight(*shape)
    g.weights[g.nodes[-1]["name"]] /= np.float32(np.prod(shape[1:-1]) ** 0.5)
    return node


def conv(g, x, channels, filters, kernel, groups=1, **attrs):
    arrays = weights(g, filters, channels // groups, *kernel), g.weight(filters)
    return g.Convolution(x, *arrays, kernel=kernel, num_filter=filters, num_group=groups, **attrs)


def deconv(g, x, channels, filters, kernel, groups=1, **attrs):
    array = weights(g, channels, filters // groups, *kernel)
    return g.Deconvolution(x, array, kernel=kernel, num_filter=filters, num_group=groups, **attrs)


def norm(g, x, channels, variance=0.5, **attrs):
    vectors = [g.weight(channels) for _ in range(4)]
    g.weights[g.nodes[-1]["name"]] = np.full(channels, variance, np.float32)
    return g.BatchNorm(x, *vectors, fix_gamma=False, **attrs)


def text(g):
    function = imported(g)
    passes.optimize([function], cpu.PASSES, passes.Options(WeightFormat(16), 512), lambda _: None)
    return function_text(function)


def network(dims="batch,3,h,w"):
    """A stem, a residual block, an inverted residual, a join and a classifier."""
    g = Graph()
    x = conv(g, g.input(g.normal(2, 3, 37, 45), dims), 3, 40, (3, 3), stride=(2, 2), pad=(1, 1))
    x = g.Pooling(g.relu(norm(g, x, 40)), kernel=(3, 3), pad=(1, 1))
    x = g.relu(g.elemwise_add(norm(g, conv(g, x, 40, 40, (3, 3), pad=(1, 1)), 40), x))
    y = g.clip(norm(g, conv(g, x, 40, 72, (1, 1)), 72), a_min=0, a_max=6)
    y = g.relu(norm(g, conv(g, y, 72, 72, (3, 3), groups=72, pad=(1, 1)), 72))
    x = g.Concat(x, y, dim=1, num_args=2)
    pooled = g.Pooling(x, global_pool=True, pool_type="avg")
    return g.returning(g.dense(g.Flatten(pooled), 112, 10), x)


@pytest.mark.parametrize("target", ["cpu", "x86-64-v3"])
def test_a_network_at_several_sizes(target):
    g = network()
    model = g.check(target=target)
    for shape in [(1, 3, 1, 1), (3, 3, 16, 5), (1, 3, 8, 64)]:
        x = g.normal(*shape)
        assert_close(model(x), g.expected(x0=x))
    assert model(g.normal(0, 3, 9, 9))[0].shape == (0, 10)
    # Of the maps, one pads the image, one joins, and one transposes the second output.
    assert launches(model.manifest) == {"convolution": 3, "reduce": 5, "map": 3, "dense": 1}


@pytest.mark.parametrize("target", ["cpu", "x86-64-v3"])
@pytest.mark.parametrize(
    ("precision", "error"), [("bf16", 0.01), ("int8", 0.06), ("int8x16", 0.02)]
)
def test_lower_precisions(target, precision, error):
    g = Graph()
    x = g.input(g.normal(2, 70, 9, 8), "batch,70,h,8")
    x = g.relu(conv(g, x, 70, 34, (3, 3), groups=2, pad=(1, 1)))
    g.returning(conv(g, x, 34, 70, (1, 1), stride=(2, 1)))
    (got,), (want,) = g.model(target=target, precision=precision)(**g.inputs), g.expected()
    assert 1e-4 < np.linalg.norm(got - want) / np.linalg.norm(want) < error


# The input's shape, the layer, its filters and window, and its other attributes.
LAYERS = [
    ((2, 24, 50), conv, 100, (5,), {"dilate": (2,), "stride": (3,)}),
    ((2, 1, 12, 30), conv, 20, (3, 30), {}),
    ((2, 1, 12, 11), conv, 9, (3, 3), {}),
    ((1, 9, 4, 5, 6), conv, 17, (2, 3, 2), {"pad": (1, 0, 1)}),
    ((3, 32, 1, 1), conv, 8, (1, 1), {}),
    ((1, 32, 6, 7), conv, 32, (3, 3), {"groups": 8}),
    ((1, 8, 6, 7), conv, 40, (2, 2), {"groups": 8}),
    ((1, 48, 6, 7), conv, 3, (3, 1), {"groups": 3}),
    ((1, 33, 13, 15), conv, 35, (3, 3), {}),
    ((1, 300, 3, 3), conv, 90, (3, 3), {"pad": (1, 1)}),
    ((2, 16, 5, 4), deconv, 24, (4, 3), {"stride": (2, 3), "pad": (1, 0), "adj": (0, 1)}),
    ((1, 16, 9), deconv, 10, (3,), {"stride": (2,), "dilate": (2,), "groups": 2}),
]


def test_every_kind_of_layer():
    g = Graph()
    for shape, layer, filters, kernel, attrs in LAYERS:
        g.returning(layer(g, g.input(g.normal(*shape)), shape[1], filters, kernel, **attrs))
    assert launches(g.check().manifest)["convolution"] == len(LAYERS)


@pytest.mark.parametrize(
    ("attrs", "winograd"),
    [({}, True), ({"stride": (2, 1)}, False), ({"dilate": (1, 2)}, False), ({"groups": 2}, False)],
)
def test_only_a_plain_3_by_3_uses_winograd(attrs, winograd):
    g = Graph()
    g.returning(conv(g, g.input(g.normal(1, 64, 30, 30)), 64, 64, (3, 3), **attrs))
    assert ("winograd" in text(g)) == winograd


def test_batch_norm_is_folded_only_where_nothing_else_needs_the_sum():
    g = Graph()
    x = g.input(g.normal(1, 8, 8, 8))
    alone, shared, by_row, infinite = (conv(g, x, 8, 8, (1, 1)) for _ in range(4))
    g.returning(norm(g, alone, 8), norm(g, shared, 8), shared, norm(g, by_row, 8, axis=2))
    g.returning(norm(g, infinite, 8, variance=0, eps=0))
    assert text(g).count(".shift: ") == 1
    g.check()


def test_filters_that_two_layers_share_are_stored_once(tmp_path):
    g = Graph()
    shared, attrs = weights(g, 64, 64, 1, 1), {"kernel": (1, 1), "num_filter": 64, "no_bias": True}
    x = g.Convolution(g.input(g.normal(1, 64, 3, 3)), shared, **attrs)
    result = g.returning(g.Convolution(g.tanh(x), shared, **attrs)).convert(tmp_path)
    assert result.manifest["weights"]["bytes"] < 1.5 * 64 * 64 * 4
    assert_close(convertkit.load(result)(**g.inputs), g.expected())
