"""Operators that look values up: `nonzero` and interpolation, and the binary search behind them."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape, Symbol
from convertkit.ir.expr import Expr, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.arithmetic import remainder
from convertkit.ops.registry import converter
from convertkit.ops.tensor.ordering import picked


def measured(name: str, value: Expr, most: Dim) -> Dim:
    """A size that data decides. The caller keeps `value` from 0 to `most`."""
    return Symbol(name, 0, most, build.compute([1], lambda _: expr.cast(value, "int64"))).dim


def halvings(size: Dim) -> int:
    """How often the largest value of `size` can be halved before nothing is left."""
    return dims.interval(size)[1].bit_length()


def count_up_to(ascending: Tensor, queries: Tensor) -> Tensor:
    """For each query, how many items of a sorted vector are at most that, as int64."""
    (size,) = ascending.shape
    none = build.full(queries.shape, 0, "int64")
    if size == 0:
        return none

    def bisect(_: Dim, bounds: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def narrowed(low: Expr, high: Expr, query: Expr) -> tuple[Expr, Expr]:
            middle = (low + high) / 2
            reached = ascending[build.position(middle, size)] <= query
            # A symbolic size may be 0, and then nothing can be read.
            above = expr.branch(expr.below(0, size), reached, expr.const(False, "bool"))
            above &= low < high
            return select(above, middle + 1, low), select(above, high, middle)

        lows = build.elementwise(lambda *x: narrowed(*x)[0], *bounds, queries)
        highs = build.elementwise(lambda *x: narrowed(*x)[1], *bounds, queries)
        return [], [lows, highs]

    everything = build.view(queries.shape, lambda _: expr.number(size))
    _, (counts, _) = build.loop(halvings(size), [none, everything], bisect)
    return counts


def sorted_with_order(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each row in ascending order, and where its items came from."""
    order = build.top_k(values, values.shape[-1])
    return picked(values, order), order


def run_starts(ascending: Tensor, count: Dim) -> Tensor:
    """Where the runs of 0, 1, ... `count` begin in a sorted vector of int64."""
    return count_up_to(ascending, build.view([count + 1], lambda at: expr.number(at[0] - 1)))


def occurrences(ids: Tensor, count: Dim) -> Tensor:
    """How often each number below `count` is in a vector of int64. Others are left out."""
    starts = run_starts(sorted_with_order(ids)[0], count)
    return build.compute([count], lambda at: starts[at[0] + 1] - starts[at])


@converter("_npx_nonzero", "_npi_nonzero")
def nonzero(data: Tensor) -> Tensor:
    """One row of indices for each element that is not zero. A scalar counts as a vector."""
    shape = data.shape or (1,)
    found = build.true_positions(build.cast(build.ravel(data), "bool"))

    def element(at: Shape) -> Expr:
        *leading, last = dims.unflatten(build.position(found[at[0]], data.count), shape)
        result = expr.number(last)
        for axis, index in reversed(list(enumerate(leading))):
            result = select(expr.below(at[1], axis + 1), expr.number(index), result)
        return result

    return build.compute([*found.shape, len(shape)], element)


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
