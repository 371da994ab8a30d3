"""What the attention kernels of all devices share."""

from __future__ import annotations

import numpy as np

from convertkit.codegen.builder import Builder
from convertkit.ir import expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, const, select
from convertkit.ir.rewrite import replace, substitute
from convertkit.ir.tensor import PRODUCT, Attention
from convertkit.passes.attention import can_mask


def normalizer(b: Builder, op: Attention, i: Dim, total: Expr) -> Expr:
    """The factor that normalises the softmax weights of query `i`, given their sum.

    The sum is 0 if the query sees no key, or only scores of minus infinity. `Softmax` says which of
    those rows are zeros and which are NaN.
    """
    kept = expr.below(op.j.dim, op.limit) & op.mask

    def any_key(condition: Expr) -> Expr:
        found = expr.reduce("max", substitute(condition, {op.i: i}), op.j)
        return b.resolved(found, b.serial_reduce)

    factor = b.variable(select(expr.equal(total, 0), 0, 1 / total))
    with b.when(expr.equal(total, 0) & expr.below(0, substitute(op.limit, {op.i: i}))):
        undefined = any_key(kept)
        if op.masked and can_mask(op.score):
            # Products of masked keys are never computed. Any finite value serves in their place.
            score = replace(op.score, {PRODUCT: const(1, "float32")})
            undefined &= ~any_key(~kept & ~expr.equal(score, -np.inf))
        b.store(factor, select(undefined, const(np.nan, "float32"), 0))
    return b.hold(factor)
