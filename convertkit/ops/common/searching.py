"""Sorting and binary search, on which operators build their look-ups and counts."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, select
from convertkit.ir.tensor import Tensor


def picked(rows: Tensor, order: Tensor) -> Tensor:
    """The items of each row at the positions in the same row of `order`."""
    size = rows.shape[-1]
    return build.compute(order.shape, lambda at: rows[*at[:-1], build.position(order[at], size)])


def halvings(size: Dim) -> int:
    """The most steps that a binary search, or a doubling, takes to cover `size` items."""
    return dims.interval(size)[1].bit_length()


def count_up_to(ascending: Tensor, queries: Tensor) -> Tensor:
    """For each query, how many items of a sorted vector are no larger than it, as int64."""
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
