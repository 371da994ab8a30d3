"""What the sorts and running sums of all devices share."""

from __future__ import annotations

from convertkit.codegen.builder import Builder, assigned
from convertkit.ir import expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, is_nan
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Scan, TopK


def precedes(op: TopK, a: Expr, b: Expr) -> Expr:
    """Whether `a` sorts strictly before `b`. NaN counts as largest."""
    a, b = (b, a) if op.descending else (a, b)
    return (a < b) | (is_nan(b) & ~is_nan(a))


def scan_row(b: Builder, op: Scan, row: Dim) -> None:
    at = assigned(op.rows, row)
    total = b.variable(expr.const(0, op.body.dtype))
    with b.loop(op.over.extent) as position:
        b.store(total, total + substitute(op.body, {**at, op.over: position}))
        b.store(b.result([*at.values(), position]), total)
