"""Top-k and running sums, a row to a task.

A small k is found by insertion into a short list, and a larger one by a stable merge sort.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.ordering import precedes, scan_row
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import branch, const, number, to_dim
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Scan, Tensor, TopK, extents

_SHORT = 64


def top_k(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    return (
        _by_rows(b, op.rows, lambda row: _top_k_row(b, op, row)) if isinstance(op, TopK) else None
    )


def scan(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    return _by_rows(b, op.rows, lambda row: scan_row(b, op, row)) if isinstance(op, Scan) else None


def _by_rows(b: CpuBuilder, rows: Sequence[Axis], write_row: Callable[[Dim], None]) -> Match:
    def write(_: Choices) -> None:
        with b.tasks(dims.product(extents(rows))) as row:
            write_row(row)

    return Match(b, write)


def _top_k_row(b: CpuBuilder, op: TopK, row: Dim) -> None:
    at = assigned(op.rows, row)
    size, count = op.over.extent, b.output.shape[-1]
    keys, order = b.scratch([size], op.key.dtype), b.scratch([2, size], "int32")
    b.assign(op.over, keys[op.over.index], substitute(op.key, at))
    side = b.variable(const(0, "int32"))
    b.either(
        expr.below(count, _SHORT + 1),
        lambda: _insert(b, op, keys, order, count),
        lambda: _merge(b, op, keys, order, side),
    )
    with b.loop(count) as n:
        b.store(b.result([*at.values(), n]), order[to_dim(side), n])


def _insert(b: CpuBuilder, op: TopK, keys: Tensor, order: Tensor, count: Dim) -> None:
    with b.loop(keys.count) as j:
        free = b.variable(number(dims.minimum(j, count), "int32"))
        slot = to_dim(free)
        with b.repeating(
            branch(free > 0, precedes(op, keys[j], keys[to_dim(order[0, slot - 1])]), False)
        ):
            # The one that is pushed out lands just past the list.
            b.store(order[0, slot], order[0, slot - 1])
            b.store(free, free - 1)
        b.store(order[0, slot], number(j, "int32"))


def _merge(b: CpuBuilder, op: TopK, keys: Tensor, order: Tensor, side: expr.Expr) -> None:
    """Merges runs of doubling length between the rows of `order`. `side` holds the result."""
    size, source = keys.count, to_dim(side)
    with b.loop(size) as j:
        b.store(order[0, j], number(j, "int32"))
    run = b.variable(const(1, "int64"))
    with b.repeating(run < number(size)):
        length = b.hold_dim(dims.maximum(to_dim(run), 1))
        with b.loop(dims.ceil_div(size, 2 * length)) as pair:
            start, middle, stop = (
                b.hold_dim(dims.minimum((2 * pair + n) * length, size)) for n in range(3)
            )
            left, right = b.variable(number(start, "int32")), b.variable(number(middle, "int32"))
            first, second = order[source, to_dim(left)], order[source, to_dim(right)]
            with b.loop(stop - start) as n:
                compared = precedes(op, keys[to_dim(second)], keys[to_dim(first)])
                from_right = b.hold(
                    branch(
                        expr.below(to_dim(right), stop),
                        branch(expr.below(to_dim(left), middle), compared, True),
                        False,
                    )
                )
                b.store(order[1 - source, start + n], branch(from_right, second, first))
                b.store(right, right + expr.cast(from_right, "int32"))
                b.store(left, left + expr.cast(~from_right, "int32"))
        b.store(side, 1 - side)
        b.store(run, run * 2)
