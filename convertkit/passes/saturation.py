"""Recognises a value that is clamped to float16's range and then rounded to it."""

from __future__ import annotations

from convertkit.ir import expr
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Cast, Select

LARGEST_HALF = 65504.0


def _unclamped(x: Expr, limit: float) -> Expr | None:
    """The operand, if `x` clamps it at `limit` in either of the two spellings that keep NaN."""
    if not isinstance(x, Select):
        return None
    nearer = expr.minimum if limit > 0 else expr.maximum
    if x is nearer(x.then, limit):
        return x.then
    beyond = x.otherwise > limit if limit > 0 else x.otherwise < limit
    return x.otherwise if x is expr.select(beyond, limit, x.otherwise) else None


def before_saturation(x: Expr) -> Expr | None:
    """The float32 operand, if `x` is a saturating cast to float16."""
    if not isinstance(x, Cast) or (x.source.dtype, x.dtype) != ("float32", "float16"):
        return None
    for limit in (LARGEST_HALF, -LARGEST_HALF):
        inner = _unclamped(x.source, limit)
        if inner is not None and (value := _unclamped(inner, -limit)) is not None:
            return value
    return None
