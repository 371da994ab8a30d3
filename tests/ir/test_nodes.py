"""The set of operations is closed."""

import dataclasses

import pytest

from convertkit.ir import expr, nodes
from convertkit.ir.dims import Axis
from convertkit.ir.nodes import node
from convertkit.ir.rewrite import find
from tests.programs import placeholder

AXIS = Axis(4)
X = placeholder("x", 4)[AXIS.index]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: expr.binary("mull", X, X), "'mull' is not one of: add"),
        (lambda: expr.compare("greater", X, X), "'greater' is not one of: less"),
        (lambda: expr.reduce("mean", X, AXIS), "'mean' is not one of: sum"),
    ],
)
def test_what_is_not_an_operation_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_every_operation_is_documented_and_immutable():
    assert all(not x.__doc__.startswith(f"{x.__name__}(") for x in nodes.OPERATIONS.values())
    with pytest.raises(dataclasses.FrozenInstanceError):
        X.dtype = "int32"


def test_a_node_is_rebuilt_from_its_op_and_args():
    whole = expr.reduce("max", expr.select(X < 1, expr.call("pow", X, X), -X), AXIS)
    parts = find(expr.Expr, whole)
    assert len({type(x) for x in parts}) == 7
    assert all(node(x.op, x.dtype, *x.args) is x for x in parts)


def test_constants_that_compare_equal_stay_apart():
    assert expr.const(0.0, "float32") is not expr.const(-0.0, "float32")
    assert expr.const(float("nan"), "float32") is expr.const(float("nan"), "float32")
