"""Factories whose block is not hybrid, under MXNet 2.0 and 1.9.1."""

import numpy as np
import pytest

import convertkit
from convertkit.tracer.environments import GLUONNLP_0

FACTORY = """
import mxnet as mx, numpy
old = mx.__version__.startswith("1.")
F = mx.nd if old else mx.np
if not old:
    mx.npx.set_np()

class Net(mx.gluon.Block):
    def __init__(self):
        super().__init__()
        self.dense = mx.gluon.nn.Dense(4, flatten=False, weight_initializer="ones")
        self.shift = F.array([1.0, 2.0, 3.0, 4.0])

    def forward(self, x):
        {}

def build():
    net = Net()
    net.initialize()
    net.hybridize()
    return net, [numpy.arange(30, dtype="float32").reshape(2, 3, 5) / 30]
"""
SUMMED_STEPS = """total = self.dense(x[:, 0])
        for t in range(1, x.shape[1]):
            total = total * 0.5 + self.dense(x[:, t]).detach()
        total = total * (total * 0 + 1 if old else F.ones(total.shape))
        scale = float(self.shift.asnumpy()[1])
        return total * scale + self.shift * F.array([1.0, 0.0, 1.0, 0.0]), [x.reshape(-1, 5)]"""

either_mxnet = pytest.mark.parametrize(
    "old", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.network])]
)


def convert(folder, forward, old, shape="batch,3,5", verify=True):
    (folder / "net.py").write_text(FACTORY.format(forward))
    return convertkit.convert(
        f"{folder / 'net.py'}:build",
        output=folder / "out",
        inputs=[f"data={shape}:float32"],
        verify=verify,
        python=GLUONNLP_0.python() if old else None,
    )


@either_mxnet
def test_a_python_loop_is_unrolled_and_the_batch_stays_open(tmp_path, old):
    result = convert(tmp_path, SUMMED_STEPS, old, verify=old)
    x = np.random.default_rng(0).standard_normal((7, 3, 5), np.float32)
    total, rows = convertkit.load(result)(x)
    expected = 2 * (x.sum(2) @ [0.25, 0.5, 1])[:, None] + [1, 0, 3, 0]
    np.testing.assert_allclose(total, expected, atol=1e-5)
    np.testing.assert_array_equal(rows, x.reshape(-1, 5))


@pytest.mark.slow
def test_a_length_that_tracing_froze_gives_no_bundle(tmp_path):
    with pytest.raises(convertkit.CheckFailed, match=r"traced on data \(2, 3, 5\).*freezes"):
        convert(tmp_path, SUMMED_STEPS, False, "batch,seq,5")
    assert not (tmp_path / "out").exists()


@either_mxnet
@pytest.mark.parametrize(
    "forward",
    [
        "return x if x.sum() > 0 else -x",
        pytest.param("y = x + 1; y[0, 1] = 0; return y", marks=pytest.mark.slow),
    ],
)
def test_the_line_that_stops_tracing_is_named(tmp_path, old, forward):
    with pytest.raises(convertkit.BadInput, match=r"net\.py, line 15\b"):
        convert(tmp_path, forward, old)
