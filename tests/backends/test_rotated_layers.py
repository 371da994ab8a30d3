"""Compiled int8 layers whose operands are rotated, against NumPy's plain product."""

import numpy as np
import pytest

from convertkit.runtime.host import cpu_flags
from tests.graphs import Graph

INPUTS = 331  # no multiple of a block, a vector or a word
OUTLIERS = [5, 130, 329]


@pytest.fixture(
    scope="module",
    params=[
        ("cpu", "int8"),
        ("x86-64-v3", "int8"),
        ("generic", "int8"),
        pytest.param(("cpu", "int8x16"), marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def layers(request, tmp_path_factory):
    """Gives a function of rows: the results of a wide layer and of a head, each with NumPy's."""
    target, precision = request.param
    if target == "generic":
        target = tmp_path_factory.mktemp("profile") / "generic.yml"
        target.write_text("device: cpu\ncpu: generic\n")
    elif target != "cpu" and "avx2" not in cpu_flags():
        pytest.skip("needs AVX2")
    g = Graph()
    x = g.input(g.normal(1, INPUTS), f"rows,{INPUTS}")
    g.returning(
        *(g.FullyConnected(x, g.weight(n, INPUTS), num_hidden=n, no_bias=True) for n in (200, 3))
    )
    g.weights["w0"][:, OUTLIERS] /= 30
    model = g.model(target=target, precision=precision)

    def run(rows):
        rows = np.float32(rows)
        with np.errstate(invalid="ignore"):
            wanted = [np.float64(rows) @ g.weights[name].T for name in ("w0", "w1")]
        return list(zip(model(rows), wanted, strict=True))

    return run


def normal_rows():
    return np.random.default_rng(0).normal(size=(9, INPUTS))


def worst_row(got, want):
    return (np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max()


@pytest.mark.parametrize(("scale", "mean"), [(1, 0), (1, 1000), (1e-20, 0), (1e30, 0)])
def test_the_error_depends_on_neither_scale_nor_mean(layers, scale, mean):
    assert worst_row(*layers(normal_rows() * scale + mean)[0]) < 0.025


def test_outliers_do_not_spoil_a_row(layers):
    rows = normal_rows()
    rows[:, OUTLIERS] = 30, -30, 30
    assert worst_row(*layers(rows)[0]) < 0.025


def test_a_head_keeps_float32(layers):
    assert worst_row(*layers(normal_rows())[1]) < 1e-5


def test_zeros_and_no_rows(layers):
    assert not layers(np.zeros((2, INPUTS)))[0][0].any()
    assert layers(np.zeros((0, INPUTS)))[0][0].shape == (0, 200)


def test_what_is_not_finite_reaches_its_own_row_only(layers):
    rows = normal_rows()
    for row, column in enumerate([0, 100, 300, INPUTS - 1] * 2):
        rows[row, column] = [np.nan, np.inf, -np.inf][row % 3]
    got, want = layers(rows)[0]
    assert not np.isfinite(got[:8]).any()
    assert worst_row(got[8:], want[8:]) < 0.025
