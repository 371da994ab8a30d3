"""Every index in every kernel rests on these simplifications, so they are checked on numbers."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from convertkit.ir import dims
from convertkit.ir.rewrite import substitute

N = dims.Symbol("n", 1, 4)
ATOMS = N, dims.Axis(N.dim), dims.Axis(3), dims.Axis(N.dim * 2)
POINTS = [
    (n, *rest) for n in range(1, 5) for rest in itertools.product(range(n), range(3), range(2 * n))
]

LEAVES = st.sampled_from(range(4)).map(lambda n: lambda values: values[n]) | st.integers(-9, 9).map(
    lambda n: lambda _: n
)
DIVISORS = st.sampled_from(
    [
        lambda _: 2,
        lambda _: 6,
        lambda values: values[0],
        lambda values: 3 * values[0],
        lambda values: values[0] + 1,
    ]
)


def _applied(op, left, right):
    return lambda values: op(left(values), right(values))


def _grown(children):
    plain = st.sampled_from([operator.add, operator.sub, operator.mul, dims.minimum, dims.maximum])
    return st.builds(_applied, plain, children, children) | st.builds(
        _applied, st.sampled_from([operator.floordiv, operator.mod]), children, DIVISORS
    )


@settings(max_examples=300)
@given(st.recursive(LEAVES, _grown, max_leaves=7))
def test_simplification_and_bounds_agree_with_arithmetic(formula):
    dim = formula([atom.dim for atom in ATOMS])
    values = [formula(point) for point in POINTS]
    assert [substitute(dim, dict(zip(ATOMS, point, strict=True))) for point in POINTS] == values
    lo, hi = dims.interval(dim)
    assert lo <= min(values) <= max(values) <= hi
    assert not dims.nonnegative(dim - min(values) - 1)
    assert not dims.nonnegative(max(values) - 1 - dim)


def test_an_offset_survives_being_taken_apart():
    shape = (dims.Symbol("batch").dim, dims.Symbol("seq").dim + 1, 12, 64)
    offset = dims.Axis(dims.product(shape)).dim
    assert dims.flatten(dims.unflatten(offset, shape), shape) == offset
