"""Top-k and running sums on a GPU."""

from __future__ import annotations

from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.ordering import precedes, scan_row
from convertkit.ir import dims, expr
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Scan, TopK, extents


def top_k(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    return Match(b, lambda _: _write_top_k(b, op)) if isinstance(op, TopK) else None


def scan(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    return Match(b, lambda _: _write_scan(b, op)) if isinstance(op, Scan) else None


def _write_scan(b: GpuBuilder, op: Scan) -> None:
    with b.each(dims.product(extents(op.rows))) as row:
        scan_row(b, op, row)


def _write_top_k(b: GpuBuilder, op: TopK) -> None:
    """Each element counts those before it, and stops once it is out of the wanted few."""
    axes, count = (*op.rows, op.over), b.output.shape[-1]
    with b.each(dims.product(extents(axes))) as number:
        at = assigned(axes, number)
        own, position = b.hold(substitute(op.key, at)), b.hold_dim(at[op.over])
        place, other = (b.variable(expr.const(0, "int32")) for _ in range(2))
        before, j = expr.to_dim(place), expr.to_dim(other)
        with b.repeating(expr.below(j, op.over.extent) & expr.below(before, count)):
            key = b.hold(substitute(op.key, {**at, op.over: j}))
            ahead = precedes(op, key, own) | (expr.below(j, position) & ~precedes(op, own, key))
            b.store(place, place + expr.cast(ahead, "int32"))
            b.store(other, other + 1)
        with b.when(expr.below(before, count)):
            b.store(
                b.result([*(at[axis] for axis in op.rows), before]), expr.number(position, "int32")
            )
