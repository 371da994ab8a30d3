"""NumPy's `interp`: linear interpolation in a table of points."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.searching import count_up_to, picked, sorted_with_order
from convertkit.ops.elementwise.arithmetic import remainder
from convertkit.ops.registry import converter


def _between(x: Expr, x0: Expr, x1: Expr, y0: Expr, y1: Expr) -> Expr:
    share = (x - x0) / (x1 - x0)
    return y0 * (1 - share) + y1 * share


def _interpolate(
    x: Tensor, xp: Tensor, fp: Tensor, left: float | None, right: float | None
) -> Tensor:
    (size,) = xp.shape

    def element(value: Expr, passed: Expr) -> Expr:
        before, after = build.position(passed - 1, size), build.position(passed, size)
        inner = _between(value, xp[before], xp[after], fp[before], fp[after])
        exact = expr.equal(value, xp[before]) | expr.equal(passed, expr.number(size))
        result = select(exact, fp[before], inner)
        result = select(value < xp[0], fp[0] if left is None else left, result)
        return select(value > xp[size - 1], fp[size - 1] if right is None else right, result)

    return build.elementwise(element, x, count_up_to(xp, x))


def _interpolate_periodic(x: Tensor, xp: Tensor, fp: Tensor, period: float) -> Tensor:
    def wrapped(values: Tensor) -> Tensor:
        return build.elementwise(lambda v: remainder(v, expr.const(period, v.dtype)), values)

    (size,) = xp.shape
    x, (xp, order) = wrapped(x), sorted_with_order(wrapped(xp))
    fp = picked(fp, order)

    def element(value: Expr, passed: Expr) -> Expr:
        count = build.position(passed, size + 1)
        before, after = (count - 1) % size, count % size
        x0 = select(expr.below(count, 1), xp[before] - period, xp[before])
        x1 = select(expr.below(count, size), xp[after], xp[after] + period)
        return _between(value, x0, x1, fp[before], fp[after])

    return build.elementwise(element, x, count_up_to(xp, x))


@converter("_npi_interp")
def interp(
    xp: Tensor,
    fp: Tensor,
    x: Tensor | None = None,
    *,
    left: float | None = None,
    right: float | None = None,
    period: float | None = None,
    x_scalar: float = 0.0,
    x_is_scalar: bool = False,
) -> Tensor:
    if x_is_scalar != (x is None):
        raise Refusal("it takes a third input exactly when x_is_scalar is false")
    if period == 0:
        raise Refusal("period must not be 0")
    build.expect_ndim(xp, 1)
    build.expect_shape(fp, xp.shape)
    require(xp.count - 1, "interpolation needs at least one point")
    x = build.full((), x_scalar, "float64") if x is None else x
    x, xp, fp = (build.cast(values, "float64") for values in (x, xp, fp))
    if period is None:
        return _interpolate(x, xp, fp, left, right)
    return _interpolate_periodic(x, xp, fp, period)
